//! What each of a replica's partitions should hold, from the source, the configuration and the
//! catalog's archive marks. It shares no decision with `run`, so that it can find that command's errors.

use std::collections::{HashMap, HashSet};

use crate::config::{ReplicationMode, Strategy};
use crate::plan::blueprint::Blueprint;
use crate::plan::slices::Slice;
use crate::plan::steps::Survey;
use crate::table::retention::Retention;
use crate::table::state::LiveSlice;
use crate::table::value::SliceKey;

pub const ARCHIVED: &str = "archived";
const EXPIRED: &str = "expired at the source";
const KEPT: &str = "gone from the source, and kept";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// The source's selected rows.
    Equal,
    /// What was published, for this reason.
    Kept(&'static str),
    /// The replica should not have it.
    Absent,
    /// It is outside the selection.
    Unselected,
}

pub struct Expectations<'a> {
    plan: &'a Blueprint,
    survey: &'a Survey,
    at_source: HashMap<&'a SliceKey, &'a Slice>,
    missing: HashSet<&'a SliceKey>,
    filtered_out: HashSet<&'a SliceKey>,
    now_ms: u64,
}

impl<'a> Expectations<'a> {
    pub fn new(plan: &'a Blueprint, survey: &'a Survey, now_ms: u64) -> Self {
        Self {
            plan,
            survey,
            at_source: survey.slices.iter().map(|slice| (&slice.key, slice)).collect(),
            missing: survey.vanished.iter().collect(),
            filtered_out: survey.filtered_out.iter().map(|(key, _)| key).collect(),
            now_ms,
        }
    }

    pub fn get(&self, live: &LiveSlice) -> Expectation {
        if let Some(slice) = self.at_source.get(&live.key) {
            return match self.is_partial_archive(live, slice) {
                true => Expectation::Kept(ARCHIVED),
                false => Expectation::Equal,
            };
        }
        let reason = if self.missing.contains(&live.key) {
            self.find_reason_to_keep(live)
        } else if self.filtered_out.contains(&live.key) {
            self.keeps_archive(live).then_some(ARCHIVED)
        } else if self.plan.job.options.mode == ReplicationMode::FullOverwrite
            && !self.at_source.is_empty()
        {
            None
        } else {
            return Expectation::Unselected;
        };
        reason.map_or(Expectation::Absent, Expectation::Kept)
    }

    /// Whether `live` has an archive mark that the configuration honours.
    pub fn keeps_archive(&self, live: &LiveSlice) -> bool {
        self.may_keep() && live.retention.is_archived()
    }

    fn may_keep(&self) -> bool {
        let options = &self.plan.job.options;
        options.strategy != Some(Strategy::PropagateDeletes)
            && options.mode != ReplicationMode::FullOverwrite
    }

    fn is_upsert(&self) -> bool {
        self.plan.job.options.strategy == Some(Strategy::Upsert)
    }

    fn find_reason_to_keep(&self, live: &LiveSlice) -> Option<&'static str> {
        let is_null = live.key.0.iter().all(Option::is_none)
            || self.plan.selection.time_key().is_some_and(|index| live.key.value(index).is_none());
        if is_null || !self.may_keep() {
            None
        } else if live.retention.is_archived() {
            Some(ARCHIVED)
        } else if self.has_expired(live)[1] {
            Some(EXPIRED)
        } else {
            (self.is_upsert() || live.retention == Retention::Kept).then_some(KEPT)
        }
    }

    /// Whether its oldest rows, and its newest, have expired.
    fn has_expired(&self, live: &LiveSlice) -> [bool; 2] {
        let (plan, stored) = (self.plan, live.provenance.as_ref());
        let lifetime_ms = match &plan.source.shards {
            None => plan.source.table.partition_expiration_ms,
            Some(_) if live.retention.is_unrecorded() => self.survey.shard_lifetime_ms,
            Some(_) => None,
        };
        let range =
            plan.get_source_range(&live.key, stored.and_then(|stored| stored.feeds.as_deref()));
        let by_settings = range.map(|range| plan.add_lifetime(&range, lifetime_ms));
        let times = || by_settings.into_iter().chain([live.retention.get_expiry()]);
        [
            times().any(|time| time.first_ms <= self.now_ms),
            times().any(|time| time.last_ms <= self.now_ms),
        ]
    }

    /// Whether the source has only the later days of `live`, with nothing new in them.
    fn is_partial_archive(&self, live: &LiveSlice, slice: &Slice) -> bool {
        let plan = self.plan;
        let Some(stored) = &live.provenance else {
            return self.may_keep() && live.retention == Retention::PartlyArchived;
        };
        let ranges = plan
            .parse_source_range(stored.feeds.as_deref())
            .zip(plan.parse_source_range(slice.feeds.as_deref()));
        let Some((old, now)) = ranges.filter(|_| self.may_keep()) else { return false };
        let periods = &self.survey.source_periods;
        let is_accounted_for = match live.retention {
            Retention::PartlyArchived => true,
            Retention::Archived => false,
            _ => {
                self.has_expired(live)[0]
                    || self.is_upsert() && periods.range(..=old.start()).next().is_none()
            }
        };
        let was_written_since = plan.source.table.created_ms <= stored.read_ms
            && periods.range(now.clone()).any(|(_, time)| *time > Some(stored.read_ms));
        is_accounted_for
            && old.start() < now.start()
            && now.end() <= old.end()
            && (slice.rows < stored.rows || stored.shape != plan.shape)
            && !was_written_since
    }
}
