//! The rules for partitions of which the replica may have the only copy.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::civil::DateTime;

use super::blueprint::Blueprint;
use super::expiry::EXPIRING_YEARS;
use super::slices::Slice;
use super::steps::{Conditions, Decision, Steps, Survey, Why};
use crate::config::{ReplicationMode, Strategy};
use crate::table::retention::{Expiry, Retention};
use crate::table::state::LiveSlice;
use crate::table::value::SliceKey;

/// How many of a replica partition's rows a new copy must have in order to replace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// For an archive.
    All,
    /// For a partition that may have been emptied and refilled unseen: an edited one keeps rows.
    Half,
    /// For a coarser partition that may have lost its first days at the source, and whose record of
    /// its days is lost. It is archived if the copy has only rows that it has too.
    Nested { allow_data_loss: bool },
}

impl Overlap {
    /// What happens to the replica's partition instead, if the copy may not replace it.
    pub fn find_rejection(
        self,
        replica_rows: u64,
        copy_rows: u64,
        common_rows: u64,
    ) -> Option<Decision> {
        match self {
            _ if common_rows >= replica_rows => None,
            Self::Half if common_rows >= replica_rows.div_ceil(2) => None,
            Self::All | Self::Half => {
                Some(Decision::Conflict(Conflict::Reappeared, Retention::Archived))
            }
            Self::Nested { .. } if common_rows == copy_rows => {
                Some(Decision::Skip(Retention::PartlyArchived))
            }
            Self::Nested { allow_data_loss } => (!allow_data_loss)
                .then_some(Decision::Conflict(Conflict::Grown, Retention::PartlyArchived)),
        }
    }
}

/// Why a partition can be neither brought up to date nor left without failing the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Conflict {
    Reappeared,
    Grown,
    Damaged,
}

impl Blueprint {
    /// Whether the user has said that the replica is to lose what the source loses.
    pub fn propagates_deletes(&self) -> bool {
        self.job.options.strategy == Some(Strategy::PropagateDeletes)
            || self.job.options.mode == ReplicationMode::FullOverwrite
    }

    /// A purge must not erase, from the `rewritten` partitions, a column that was only renamed.
    pub fn check_purge(&self, rewritten: Vec<&SliceKey>, allow_data_loss: bool) -> Result<()> {
        let renamed =
            self.possible_renames.iter().find(|(old, _)| self.definition.withdrawn.contains(old));
        let is_partitioned = !self.replica_keys.is_empty();
        let Some((old, new)) = renamed.filter(|_| is_partitioned && !allow_data_loss) else {
            return Ok(());
        };
        ensure!(
            rewritten.is_empty(),
            "column `{old}` is no longer replicated, and may have been renamed to `{new}`; purging it \
             could erase its only copy, in {}, which this run does not copy again. Go on replicating \
             `{old}` to keep those values, or run once with --allow-data-loss to purge them",
            self.format_partitions(rewritten)
        );
        Ok(())
    }

    /// Fails, with each partition's name and the remedy, if there is a conflict.
    pub fn check_conflicts(&self, conflicts: &[(SliceKey, Conflict)]) -> Result<()> {
        let groups = conflicts.iter().map(|(key, conflict)| (*conflict, key)).into_group_map();
        let format = |(conflict, keys): (Conflict, Vec<&SliceKey>)| {
            let partitions = self.format_partitions(keys);
            match conflict {
                Conflict::Reappeared => format!(
                    "the source has rows for the archived {partitions}, but not all that the replica has; \
                     restore the archived rows to the source or delete the new ones, or run once with \
                     --allow-data-loss to replace the archive"
                ),
                Conflict::Grown => format!(
                    "the archived {partitions} lost its first days at the source and has gained or changed \
                     rows since, so keeping it and replacing it would each lose rows; replicate to a table \
                     partitioned as the source is, or let the old days go with --allow-data-loss or \
                     `replication-strategy: PROPAGATE_DELETES`"
                ),
                Conflict::Damaged => format!(
                    "a file of the archived {partitions} is missing or resized, and the source cannot \
                     replace it; restore the file, or run once with --allow-data-loss to give up the archive"
                ),
            }
        };
        ensure!(groups.is_empty(), "{}", groups.into_iter().sorted().map(format).join(". Also, "));
        Ok(())
    }
}

pub struct ArchiveRules<'a> {
    plan: &'a Blueprint,
    survey: &'a Survey,
    conditions: &'a Conditions,
    /// The start of the oldest partition that the source is known to have had all along.
    oldest_surviving: Option<DateTime>,
}

impl<'a> ArchiveRules<'a> {
    pub fn new(
        plan: &'a Blueprint,
        survey: &'a Survey,
        live: &HashMap<&SliceKey, &LiveSlice>,
        conditions: &'a Conditions,
    ) -> Self {
        let mut rules = Self { plan, survey, conditions, oldest_surviving: None };
        if live.values().any(|live| live.retention.is_unrecorded()) {
            let unchanged = (survey.slices.iter())
                .filter(|slice| live.get(&slice.key).is_some_and(|live| is_unchanged(slice, live)));
            let surviving = unchanged.map(|slice| &slice.key);
            let starts = surviving.filter_map(|key| rules.get_start(key));
            rules.oldest_surviving =
                starts.filter(|start| EXPIRING_YEARS.contains(&start.year())).min();
        }
        rules
    }

    /// For a partition that the source has, and that `why` would have copied again.
    pub fn decide_changed(&self, slice: &Slice, live: &LiveSlice, why: Why) -> Decision {
        if self.plan.overwrites || self.plan.propagates_deletes() || is_unchanged(slice, live) {
            return Decision::Copy(why);
        }
        let (is_allowed, is_damaged) = (self.conditions.allow_data_loss, self.is_damaged(live));
        if !is_damaged && self.may_have_lost_unrecorded_days(slice, live) {
            return Decision::CopyAndCompare(why, Overlap::Nested { allow_data_loss: is_allowed });
        }
        if self.has_lost_first_days(slice, live) {
            return match (is_damaged, self.has_grown(slice, live)) {
                (false, false) => Decision::Skip(Retention::PartlyArchived),
                _ if is_allowed => Decision::Copy(why),
                (true, _) => Decision::Conflict(Conflict::Damaged, Retention::PartlyArchived),
                (false, true) => Decision::Conflict(Conflict::Grown, Retention::PartlyArchived),
            };
        }
        match self.get_required_overlap(live).filter(|_| !is_allowed) {
            None => Decision::Copy(why),
            // Damaged files cannot be compared, which leaves the row counts.
            Some(Overlap::Half) if is_damaged && has_enough_rows(live, slice.rows) => {
                Decision::Copy(why)
            }
            Some(_) if is_damaged => Decision::Conflict(Conflict::Damaged, Retention::Archived),
            Some(overlap) if live.retention.is_archived() => {
                Decision::CopyAndCompare(Why::Reappeared, overlap)
            }
            Some(overlap) => Decision::CopyAndCompare(why, overlap),
        }
    }

    /// For a partition of which the source has no row, before any filter.
    pub fn decide_missing(&self, live: &LiveSlice) -> Decision {
        if self.plan.overwrites || self.plan.propagates_deletes() || self.is_null(&live.key) {
            return Decision::Drop(Why::Vanished);
        }
        let has_time_key = self.plan.selection.time_key().is_some();
        let retention = match self.keeps_missing() {
            _ if live.retention.is_archived()
                || self.get_expiry(live).last_ms <= self.conditions.now_ms =>
            {
                Retention::Archived
            }
            true if has_time_key => Retention::Archived,
            true => Retention::Kept,
            false if live.retention == Retention::Kept => Retention::Kept,
            false => return Decision::Ambiguous,
        };
        self.keep(live, retention)
    }

    /// For a partition of which the source has `source_rows` rows, and the row filter passes none.
    pub fn decide_filtered_out(&self, live: &LiveSlice, source_rows: u64) -> Decision {
        if self.plan.overwrites || self.plan.propagates_deletes() || self.is_null(&live.key) {
            return Decision::Drop(Why::NoRowsMatch);
        }
        let has_expired_rows = self.get_expiry(live).first_ms <= self.conditions.now_ms
            && self.has_older_rows_than_source(live);
        if live.retention.is_archived() {
            self.keep(live, live.retention)
        } else if has_expired_rows {
            self.keep(live, Retention::PartlyArchived)
        } else if self.get_required_overlap(live).is_some()
            && !(self.conditions.allow_data_loss || has_enough_rows(live, source_rows))
        {
            Decision::Conflict(Conflict::Reappeared, Retention::Archived)
        } else {
            Decision::Drop(Why::NoRowsMatch)
        }
    }

    fn keep(&self, live: &LiveSlice, retention: Retention) -> Decision {
        match (self.is_damaged(live), self.conditions.allow_data_loss) {
            (false, _) => Decision::Skip(retention),
            (true, true) => Decision::Drop(Why::Damaged),
            (true, false) => Decision::Conflict(Conflict::Damaged, retention),
        }
    }

    /// `--start-over` needs `--allow-data-loss` to drop what it does not copy again.
    pub fn check_start_over(&self, live: &[LiveSlice]) -> Result<()> {
        let (plan, survey) = (self.plan, self.survey);
        let is_asked_for = self.conditions.allow_data_loss
            || plan.job.options.mode == ReplicationMode::FullOverwrite;
        if !plan.overwrites || is_asked_for {
            return Ok(());
        }
        let selected: HashMap<_, _> =
            survey.slices.iter().map(|slice| (&slice.key, slice)).collect();
        let vanished: HashSet<_> = survey.vanished.iter().collect();
        let not_copied: HashSet<_> = survey.not_copied_again.iter().collect();
        let is_lost = |live: &&LiveSlice| {
            if !plan.has_same_keys {
                let is_archive =
                    live.retention.is_archived_or_kept() || self.has_older_rows_than_source(live);
                return not_copied.contains(&live.key) || is_archive && !plan.propagates_deletes();
            }
            let Some(slice) = selected.get(&live.key) else {
                let is_dropped_anyway = plan.propagates_deletes() || self.is_null(&live.key);
                return !(is_dropped_anyway && vanished.contains(&live.key));
            };
            !(plan.propagates_deletes() || is_unchanged(slice, live))
                && (self.has_lost_first_days(slice, live)
                    || self.may_have_lost_unrecorded_days(slice, live)
                    || self.get_required_overlap(live).is_some_and(|overlap| {
                        overlap == Overlap::All || !has_enough_rows(live, slice.rows)
                    }))
        };
        let lost = live.iter().filter(is_lost).map(|live| &live.key).collect_vec();
        ensure!(
            lost.is_empty(),
            "--start-over would drop {}, whose rows it would not all copy again: they are archived, gone \
             from the source, or outside `partition-filter` or `partition-limit`; select them too, \
             replicate to another table and location, or add --allow-data-loss",
            plan.format_partitions(lost)
        );
        Ok(())
    }

    /// Checks the partitions that a purge would rewrite. Those outside the selection count too,
    /// since they may have expired unseen.
    pub fn check_purge(&self, steps: &Steps, live: &[LiveSlice]) -> Result<()> {
        let copied = steps.copies.iter().map(|(slice, _)| &slice.key);
        let replaced: HashSet<_> = (copied.filter(|key| !steps.comparisons.contains_key(key)))
            .chain(steps.drops.iter().map(|(slice, _)| &slice.key))
            .collect();
        let rewritten = live.iter().map(|slice| &slice.key).filter(|key| !replaced.contains(key));
        self.plan.check_purge(rewritten.collect(), self.conditions.allow_data_loss)
    }

    fn keeps_missing(&self) -> bool {
        self.conditions.archive_missing || self.plan.job.options.strategy == Some(Strategy::Upsert)
    }

    fn is_damaged(&self, live: &LiveSlice) -> bool {
        self.conditions.damaged.contains(&live.key)
    }

    /// NULL in the time key, or in every key.
    fn is_null(&self, key: &SliceKey) -> bool {
        self.plan.selection.time_key().is_some_and(|index| key.value(index).is_none())
            || key.0.iter().all(Option::is_none)
    }

    fn get_start(&self, key: &SliceKey) -> Option<DateTime> {
        let index = self.plan.selection.time_key()?;
        Some(self.plan.selection.keys[index].period(key.value(index)?)?.start)
    }

    /// The earlier of the recorded times and those that the source's present settings give.
    fn get_expiry(&self, live: &LiveSlice) -> Expiry {
        let (plan, feeds) = (self.plan, get_feeds(live));
        // A dataset's default says nothing about a shard that was seen without an expiry time.
        let shard_lifetime_ms =
            self.survey.shard_lifetime_ms.filter(|_| live.retention.is_unrecorded());
        let lifetime_ms = match plan.source.shards {
            Some(_) => shard_lifetime_ms,
            None => plan.source.table.partition_expiration_ms,
        };
        let range = plan.get_source_range(&live.key, feeds);
        let present = range.map_or(Expiry::NEVER, |range| plan.add_lifetime(&range, lifetime_ms));
        let recorded = live.retention.get_expiry();
        Expiry {
            first_ms: recorded.first_ms.min(present.first_ms),
            last_ms: recorded.last_ms.min(present.last_ms),
        }
    }

    /// `None` if nothing suggests that the source has ever lacked the partition.
    fn get_required_overlap(&self, live: &LiveSlice) -> Option<Overlap> {
        if live.retention.is_archived() {
            return Some(Overlap::All);
        }
        if !live.retention.is_unrecorded() {
            let has_expired = live.retention.get_expiry().last_ms <= self.conditions.now_ms;
            return has_expired.then_some(Overlap::Half);
        }
        // Earlier releases kept, with no record, any missing partition under UPSERT, and otherwise
        // those older than all that the source had.
        let start = self.get_start(&live.key).filter(|_| !self.plan.is_takeover)?;
        if self.plan.job.options.strategy != Some(Strategy::Upsert) {
            return self
                .oldest_surviving
                .is_none_or(|oldest| start < oldest)
                .then_some(Overlap::Half);
        }
        // They also kept the oldest coarser partition once it had lost its first days.
        let range = self.plan.parse_source_range(get_feeds(live));
        let oldest = self.survey.source_periods.keys().next();
        let is_oldest = range.zip(oldest).is_some_and(|(range, oldest)| range.contains(oldest));
        Some(if is_oldest { Overlap::All } else { Overlap::Half })
    }

    /// Whether `live` was copied from a source partition older than any that the source has now.
    fn has_older_rows_than_source(&self, live: &LiveSlice) -> bool {
        let range = self.plan.parse_source_range(get_feeds(live));
        range.zip(self.survey.source_periods.keys().next()).is_some_and(|(range, oldest)| {
            EXPIRING_YEARS.contains(&range.start().year()) && range.start() < oldest
        })
    }

    /// Whether a coarser partition is an archive of source partitions that have expired or are to stay.
    fn has_lost_first_days(&self, slice: &Slice, live: &LiveSlice) -> bool {
        let is_marked = live.retention == Retention::PartlyArchived;
        let stored = self.plan.parse_source_range(get_feeds(live));
        let Some((stored, now)) = stored.zip(self.plan.parse_source_range(slice.feeds.as_deref()))
        else {
            return is_marked;
        };
        stored.start() < now.start()
            && live.retention != Retention::Archived
            && (is_marked
                || self.get_expiry(live).first_ms <= self.conditions.now_ms
                || self.keeps_missing() && self.has_older_rows_than_source(live))
    }

    /// As [`Self::has_lost_first_days`], for a partition with no record of the days that it has.
    fn may_have_lost_unrecorded_days(&self, slice: &Slice, live: &LiveSlice) -> bool {
        let plan = self.plan;
        let now = plan.parse_source_range(slice.feeds.as_deref());
        let Some(now) =
            now.filter(|_| get_feeds(live).is_none() && live.retention != Retention::Archived)
        else {
            return false;
        };
        // An expression does not tell which days it covers, so the day before stands for them.
        let earliest = match plan.get_source_range(&live.key, None) {
            Some(range) => *range.start(),
            None => now.start().saturating_sub(jiff::Span::new().days(1)),
        };
        let expiry =
            plan.add_lifetime(&(earliest..=earliest), plan.source.table.partition_expiration_ms);
        let is_before_source = self.survey.source_periods.range(..=earliest).next().is_none();
        live.retention == Retention::PartlyArchived
            || earliest < *now.start()
                && (expiry.first_ms <= self.conditions.now_ms
                    || is_before_source && (self.keeps_missing() || plan.source.shards.is_some()))
    }

    /// Whether the source has rows that a partly archived partition lacks.
    fn has_grown(&self, slice: &Slice, live: &LiveSlice) -> bool {
        let plan = self.plan;
        let (Some(stored), Some(old), Some(now)) = (
            &live.provenance,
            plan.parse_source_range(get_feeds(live)),
            plan.parse_source_range(slice.feeds.as_deref()),
        ) else {
            return false;
        };
        old.end() < now.end()
            || stored.shape == plan.shape && slice.rows >= stored.rows
            || self.was_written_since_read(slice, live)
    }

    /// Whether a source partition that feeds `slice` has been written to since `live` was read.
    pub fn was_written_since_read(&self, slice: &Slice, live: &LiveSlice) -> bool {
        let (source, range) =
            (&self.plan.source, self.plan.parse_source_range(slice.feeds.as_deref()));
        range.zip(live.provenance.as_ref()).is_some_and(|(range, stored)| {
            // Recreating a table writes every partition, whether or not its rows change.
            (source.shards.is_some() || source.table.created_ms <= stored.read_ms)
                && self.survey.source_periods.range(range).any(|(_, time)| *time > stored.read_ms)
        })
    }
}

fn get_feeds(live: &LiveSlice) -> Option<&str> {
    live.provenance.as_ref()?.feeds.as_deref()
}

fn is_unchanged(slice: &Slice, live: &LiveSlice) -> bool {
    live.provenance.as_ref().is_some_and(|stored| slice.has_same_source_rows(stored))
}

/// Where rows cannot be compared: whether the source has at least as many as the replica.
fn has_enough_rows(live: &LiveSlice, source_rows: u64) -> bool {
    live.provenance.as_ref().is_some_and(|stored| source_rows >= stored.rows)
}

#[cfg(test)]
mod tests;
