//! What happens to each partition: it is copied, skipped, dropped or rewritten, and why.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail};
use itertools::Itertools;
use jiff::civil::DateTime;

use super::archive::{ArchiveRules, Conflict, Overlap};
use super::blueprint::{Blueprint, Route};
use super::fingerprint::{Fingerprint, is_current};
use super::selection::Role;
use super::slices::Slice;
use crate::table::location::Location;
use crate::table::retention::Retention;
use crate::table::state::{LiveSlice, Provenance};
use crate::table::value::SliceKey;

/// What the source has.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The partitions that the replica is to have, in the order of their keys: those selected, and
    /// those that it has already and that the filter cannot rule out by their keys.
    pub slices: Vec<Slice>,
    /// Keys that the source has and the run did not select, as far as they are known.
    pub unselected: Vec<SliceKey>,
    /// The replica's partitions that the run could select and for which the source has no row.
    pub vanished: Vec<SliceKey>,
    /// The replica's partitions in which no row passes the row filter, with the source's row counts.
    pub filtered_out: Vec<(SliceKey, u64)>,
    /// Fingerprints of slices in which the row filter is known to keep nothing.
    pub known_empty: HashSet<String>,
    /// The start of each time partition or date shard, and when it was last written to.
    /// Listed only where several can feed one replica partition.
    pub source_periods: BTreeMap<DateTime, u64>,
    /// The dataset's default lifetime for tables. Read only if a date shard is missing.
    pub shard_lifetime_ms: Option<u64>,
    /// When the keys change: the replica's partitions of which no row would be copied again.
    pub not_copied_again: Vec<SliceKey>,
}

/// The flags, time and storage state under which one plan is made.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub run_id: String,
    pub now_ms: u64,
    pub force: bool,
    pub archive_missing: bool,
    pub allow_data_loss: bool,
    /// Partitions with a missing or resized file.
    pub damaged: HashSet<SliceKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    New,
    Changed,
    /// The schema has changed, and only a comparison of values tells whether the copy is valid.
    Doubtful,
    Forced,
    Damaged,
    Reappeared,
    Unchanged,
    /// An earlier attempt of this run published it.
    AlreadyCopied,
    NoRowsMatch,
    Archived,
    Kept,
    Vanished,
    Overwritten,
    Purged,
    Relocated,
}

impl Why {
    pub fn describe(self) -> &'static str {
        match self {
            Self::New => "not in the replica",
            Self::Changed => "changed",
            Self::Doubtful => "a column was dropped or renamed; copied if its values differ",
            Self::Forced => "forced",
            Self::Damaged => "a file is missing or resized",
            Self::Reappeared => "archived and back at the source; replaced if no row is lost",
            Self::Unchanged | Self::AlreadyCopied => "unchanged",
            Self::NoRowsMatch => "no row matches the filter",
            Self::Archived => "archived",
            Self::Kept => "gone from the source, and kept until it reappears",
            Self::Vanished => "gone from the source",
            Self::Overwritten => "not selected, and overwritten",
            Self::Purged => "may hold an excluded column",
            Self::Relocated => "archived in the previous table-location",
        }
    }

    /// The reason for skipping a partition that has `retention`.
    pub fn from_retention(retention: Retention) -> Self {
        match retention {
            Retention::Archived | Retention::PartlyArchived => Self::Archived,
            Retention::Kept => Self::Kept,
            Retention::Live(_) | Retention::Unrecorded => Self::Unchanged,
        }
    }
}

/// What happens to one partition that the replica has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Copy(Why),
    /// Copy it, and publish the copy only if it has enough of the replica's rows.
    CopyAndCompare(Why, Overlap),
    /// Leave its files, and record this retention.
    Skip(Retention),
    Drop(Why),
    /// As `Skip`, and fail the table once the rest is published.
    Conflict(Conflict, Retention),
    /// Keeping it and dropping it may both be wrong: fail the table before publishing.
    Ambiguous,
}

#[derive(Clone, Debug, Default)]
pub struct Steps {
    /// Newest first.
    pub copies: Vec<(Slice, Why)>,
    pub skips: Vec<(SliceKey, Why)>,
    pub drops: Vec<(LiveSlice, Why)>,
    /// Skipped partitions whose recorded retention changes.
    pub retention_updates: Vec<(LiveSlice, Retention)>,
    /// Unchanged partitions whose source partitions have been written to since they were read. Their
    /// read time advances, so that only a later write can count as a change once they are archived.
    pub reread: HashSet<SliceKey>,
    /// Copies that are compared with the partition that they would replace.
    pub comparisons: HashMap<SliceKey, (LiveSlice, Overlap)>,
    /// Copies that may replace an archived partition.
    pub replaced_archives: HashSet<SliceKey>,
    pub conflicts: Vec<(SliceKey, Conflict)>,
    /// What happens to a partition if the row filter turns out to pass no row of its copy.
    pub if_empty: HashMap<SliceKey, (LiveSlice, Decision)>,
}

impl Steps {
    pub fn count_archived(&self) -> u64 {
        self.skips.iter().filter(|(_, why)| matches!(why, Why::Archived | Why::Kept)).count() as u64
    }

    /// The steps for copies that turned out `empty`, or that a comparison has `rejected`.
    pub fn resolve(&self, empty: &[Slice], rejected: &[(SliceKey, Decision)]) -> Self {
        let mut outcome = Self::default();
        for (live, decision) in empty.iter().filter_map(|slice| self.if_empty.get(&slice.key)) {
            outcome.add(live, None, *decision);
        }
        for (key, decision) in rejected {
            outcome.add(&self.comparisons[key].0, None, *decision);
        }
        outcome
    }

    /// `source` is `None` for a partition of which the source has no selected row.
    fn add(&mut self, live: &LiveSlice, source: Option<&Slice>, decision: Decision) {
        let key = || live.key.clone();
        match decision {
            Decision::Copy(why) | Decision::CopyAndCompare(why, _) => {
                self.copies.extend(source.map(|slice| (slice.clone(), why)));
                self.replaced_archives.extend(live.retention.is_archived().then(key));
                if let Decision::CopyAndCompare(_, overlap) = decision {
                    self.comparisons.insert(key(), (live.clone(), overlap));
                }
            }
            Decision::Skip(retention) | Decision::Conflict(_, retention) => {
                self.skips.push((key(), Why::from_retention(retention)));
                // An unpartitioned table is never archived.
                if (retention != live.retention || self.reread.contains(&live.key))
                    && !live.key.0.is_empty()
                {
                    self.retention_updates.push((live.clone(), retention));
                }
                if let Decision::Conflict(conflict, _) = decision {
                    self.conflicts.push((key(), conflict));
                }
            }
            Decision::Drop(why) => self.drops.push((live.clone(), why)),
            Decision::Ambiguous => {}
        }
    }
}

impl Blueprint {
    /// Whether [`Self::steps`] needs every live slice, and not only those that the survey names.
    pub fn concerns_every_slice(&self) -> bool {
        self.overwrites || !self.definition.withdrawn.is_empty() || self.previous_location.is_some()
    }

    pub fn steps(
        &self,
        survey: &Survey,
        live: &[LiveSlice],
        conditions: &Conditions,
    ) -> Result<Steps> {
        self.check_upsert_filter(live)?;
        let comparable = live.iter().filter(|_| self.has_same_keys);
        let by_key: HashMap<_, _> = comparable.map(|slice| (&slice.key, slice)).collect();
        let rules = ArchiveRules::new(self, survey, &by_key, conditions);
        let mut steps = Steps::default();
        if self.would_overwrite_with_nothing(survey) && self.recreates {
            return Ok(steps);
        }
        rules.check_start_over(live)?;

        for slice in survey.slices.iter().rev() {
            let Some(live) = by_key.get(&slice.key) else {
                match !conditions.force && survey.known_empty.contains(&slice.fingerprint) {
                    true => steps.skips.push((slice.key.clone(), Why::NoRowsMatch)),
                    false => steps.copies.push((slice.clone(), Why::New)),
                }
                continue;
            };
            match self.find_copy_reason(slice, live, conditions) {
                Why::AlreadyCopied => steps.skips.push((slice.key.clone(), Why::AlreadyCopied)),
                Why::Unchanged => {
                    let expiry = self.get_expiry(&slice.key, slice.feeds.as_deref());
                    if rules.was_written_since_read(slice, live) {
                        steps.reread.insert(slice.key.clone());
                    }
                    steps.add(live, None, Decision::Skip(Retention::Live(expiry)));
                }
                why => {
                    steps.add(live, Some(slice), rules.decide_changed(slice, live, why));
                    if self.selection.has(Role::FiltersRows) {
                        let decision = rules.decide_filtered_out(live, slice.rows);
                        steps.if_empty.insert(slice.key.clone(), ((*live).clone(), decision));
                    }
                }
            }
        }

        let mut ambiguous = Vec::new();
        if self.overwrites && !self.would_overwrite_with_nothing(survey) {
            let selected: HashSet<_> = survey.slices.iter().map(|slice| &slice.key).collect();
            let others = live.iter().filter(|slice| !selected.contains(&slice.key));
            steps.drops.extend(others.map(|slice| (slice.clone(), Why::Overwritten)));
        } else {
            for live in survey.vanished.iter().filter_map(|key| by_key.get(key)) {
                let decision = rules.decide_missing(live);
                ambiguous.extend((decision == Decision::Ambiguous).then_some(&live.key));
                steps.add(live, None, decision);
            }
            for (key, source_rows) in &survey.filtered_out {
                if let Some(live) = by_key.get(key) {
                    steps.add(live, None, rules.decide_filtered_out(live, *source_rows));
                }
            }
        }
        if !ambiguous.is_empty() {
            bail!(
                "the replica holds rows that are gone from the source, in {}, and no expiration accounts \
                 for that. Keeping them may show rows twice, and dropping them may lose the only copy; set \
                 `replication-strategy` to UPSERT to keep them or to PROPAGATE_DELETES to drop them, or run \
                 once with --archive-missing to keep only what is missing now",
                self.format_partitions(ambiguous)
            );
        }
        rules.check_purge(&steps, live)?;
        Ok(steps)
    }

    /// A selection of no partitions changes nothing, even where it would replace everything.
    pub fn would_overwrite_with_nothing(&self, survey: &Survey) -> bool {
        self.overwrites
            && survey.slices.is_empty()
            && survey.filtered_out.is_empty()
            && self.selection.choosing_terms().next().is_some()
    }

    /// [`Why::Unchanged`] only if metadata proves that `live` has the rows of `slice`.
    fn find_copy_reason(&self, slice: &Slice, live: &LiveSlice, conditions: &Conditions) -> Why {
        let Some(stored) = live.provenance.as_ref().filter(|_| !self.recreates) else {
            return Why::Changed;
        };
        if conditions.damaged.contains(&live.key) {
            Why::Damaged
        } else if self.needs_value_comparison(slice, stored, live.retention, conditions.force) {
            Why::Doubtful
        } else if !is_current(&stored.fingerprint, &slice.fingerprint) {
            Why::Changed
        } else if stored.run_id == conditions.run_id {
            Why::AlreadyCopied
        } else if conditions.force {
            Why::Forced
        } else {
            Why::Unchanged
        }
    }

    /// Whether the schema has changed and the rows may not have. Copying again would lose the
    /// values of a dropped column, so the remaining columns are compared first.
    fn needs_value_comparison(
        &self,
        slice: &Slice,
        stored: &Provenance,
        retention: Retention,
        force: bool,
    ) -> bool {
        let parsed =
            Fingerprint::parse(&stored.fingerprint).zip(Fingerprint::parse(&slice.fingerprint));
        let Some((old, new)) = parsed.filter(|_| stored.shape == self.shape) else { return false };
        if force
            || self.overwrites
            || self.source.shards.is_some()
            || self.selection.keys.is_empty()
        {
            return false;
        }
        let has_lost_column = old.dropped < new.dropped;
        match self.route {
            Route::Content(_) => {
                stored.rows == slice.rows && (has_lost_column || old.epoch != new.epoch)
            }
            Route::Metadata => {
                // Earlier releases took every drop at face value.
                let is_unverified =
                    retention.is_unrecorded() && has_lost_column && self.has_ambiguous_drop;
                slice.has_same_source_rows(stored) && (old.epoch != new.epoch || is_unverified)
            }
        }
    }

    /// Why a partition that is not copied again must be rewritten from its own files, if it must.
    pub fn find_rewrite_reason(&self, live: &LiveSlice) -> Option<Why> {
        let stored = live.provenance.as_ref();
        let is_elsewhere = || {
            let location = live.location.parse::<Location>();
            location.is_ok_and(|location| self.job.location.relative(&location).is_none())
        };
        if !self.definition.withdrawn.is_empty()
            && stored.is_none_or(|stored| stored.shape != self.shape)
        {
            Some(Why::Purged)
        } else {
            let is_movable = self.writes_to_table_location && stored.is_some();
            (is_movable && live.retention.is_archived_or_kept() && is_elsewhere())
                .then_some(Why::Relocated)
        }
    }

    /// `partition a` or `partitions a, b`, with at most five names.
    pub fn format_partitions<'a>(&self, keys: impl IntoIterator<Item = &'a SliceKey>) -> String {
        let keys = keys.into_iter().sorted().dedup().collect_vec();
        let names = keys.iter().take(5).map(|key| key.name(&self.replica_keys)).join(", ");
        match keys.len() {
            1 => format!("partition {names}"),
            2..=5 => format!("partitions {names}"),
            count => format!("partitions {names} and {} more", count - 5),
        }
    }
}
