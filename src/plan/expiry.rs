//! Which of the source's time partitions or date shards feed a replica partition, and when they expire.

use std::ops::RangeInclusive;

use jiff::civil::DateTime;

use super::blueprint::Blueprint;
use super::selection::shard_suffix;
use crate::table::key::{Key, Rule};
use crate::table::period::{EPOCH, Period, Unit};
use crate::table::retention::Expiry;
use crate::table::schema::same_name;
use crate::table::source::{Partitioning, SourceTable};
use crate::table::value::SliceKey;

/// Dates outside these years are in `__UNPARTITIONED__`, where nothing expires.
pub const EXPIRING_YEARS: std::ops::Range<i16> = 1960..2160;

/// The starts of the first and last source partition or shard that feed a replica partition.
pub type SourceRange = RangeInclusive<DateTime>;

impl Blueprint {
    /// The period of one source partition or shard, if the source is divided by time.
    pub fn get_source_unit(&self) -> Option<Unit> {
        match (&self.source.shards, &self.source.table.partitioning) {
            (Some(_), _) => Some(Unit::Day),
            (None, Some(Partitioning::Time { unit, .. })) => Some(*unit),
            _ => None,
        }
    }

    /// Parses [`super::slices::Slice::feeds`].
    pub fn parse_source_range(&self, feeds: Option<&str>) -> Option<SourceRange> {
        let (unit, (first, last)) = (self.get_source_unit()?, feeds?.split_once('/')?);
        Some(Period::parse(unit, first)?.start..=Period::parse(unit, last)?.start)
    }

    /// From `feeds`, or else from a key over the source's own partition column.
    pub fn get_source_range(&self, key: &SliceKey, feeds: Option<&str>) -> Option<SourceRange> {
        if feeds.is_some() {
            return self.parse_source_range(feeds);
        }
        let is_native_time =
            |key: &Key| match (&self.source.shards, &self.source.table.partitioning) {
                (Some(_), _) => key.rule == Rule::Shard,
                (None, native) => (key.column().zip(native.as_ref()))
                    .is_some_and(|(column, native)| same_name(column, native.column())),
            };
        let keys = self.selection.keys.iter().enumerate();
        let (index, finest) =
            keys.filter(|(_, key)| is_native_time(key)).min_by_key(|(_, key)| key.unit())?;
        let (unit, period) = (self.get_source_unit()?, finest.period(key.value(index)?)?);
        let get_start = |time: DateTime| Some(Period::parse(unit, &time.to_string())?.start);
        Some(get_start(period.start)?..=get_start(period.last())?)
    }

    /// When a partition's rows expire, by the source's present settings.
    pub fn get_expiry(&self, key: &SliceKey, feeds: Option<&str>) -> Expiry {
        let Some(range) = self.get_source_range(key, feeds) else { return Expiry::NEVER };
        let Some(shards) = &self.source.shards else {
            return self.add_lifetime(&range, self.source.table.partition_expiration_ms);
        };
        let start =
            shards.partition_point(|shard| self.get_shard_day(shard) < Some(*range.start()));
        let end = shards.partition_point(|shard| self.get_shard_day(shard) <= Some(*range.end()));
        let mut times = shards[start..end].iter().map(|shard| shard.expiry_ms.unwrap_or(u64::MAX));
        let Some(first_ms) = times.next() else { return Expiry::NEVER };
        Expiry { first_ms, last_ms: times.fold(first_ms, u64::max) }
    }

    /// BigQuery counts a partition's lifetime from the end of its period.
    pub fn add_lifetime(&self, range: &SourceRange, lifetime_ms: Option<u64>) -> Expiry {
        let get_time = |start: &DateTime| {
            let period = Period { unit: self.get_source_unit()?, start: *start };
            let end_ms = period.last().duration_since(EPOCH).as_millis() + 1;
            let time = (end_ms + i128::from(lifetime_ms?)).max(0);
            u64::try_from(time).ok().filter(|_| EXPIRING_YEARS.contains(&start.year()))
        };
        let [first_ms, last_ms] =
            [range.start(), range.end()].map(|start| get_time(start).unwrap_or(u64::MAX));
        Expiry { first_ms, last_ms }
    }

    pub fn get_shard_day(&self, shard: &SourceTable) -> Option<DateTime> {
        let suffix = shard_suffix(self.job.source.shard_prefix()?, &shard.name.table_id)?;
        Some(Period::parse(Unit::Day, suffix)?.start)
    }
}
