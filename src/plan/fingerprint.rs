//! What tells whether a slice has changed. It is stored in replicas, so its spelling must stay.

use std::fmt;

use itertools::Itertools;
use serde_json::value::RawValue;

use super::blueprint::Blueprint;
use super::slices::Slice;
use crate::table::column::Column;
use crate::table::digest::digest;
use crate::table::state::Provenance;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// A digest of the settings and of what is known about the rows.
    pub rows: String,
    pub bytes: u64,
    pub epoch: u32,
    /// How many of the replica's columns and fields were gone from the source.
    pub dropped: usize,
}

impl Fingerprint {
    pub fn parse(text: &str) -> Option<Self> {
        let (rows, bytes, epoch, dropped) = text.split('-').collect_tuple()?;
        Some(Self {
            rows: rows.to_owned(),
            bytes: bytes.parse().ok()?,
            epoch: epoch.parse().ok()?,
            dropped: dropped.parse().ok()?,
        })
    }

    /// BigQuery frees a dropped column's bytes at a time of its own, which changes no row.
    fn has_the_rows_of(&self, now: &Self) -> bool {
        self.rows == now.rows && (self.bytes == now.bytes || now.dropped > self.dropped)
    }
}

/// Whether a slice copied with the fingerprint `held` has the rows that `now` stands for.
pub fn is_current(held: &str, now: &str) -> bool {
    Fingerprint::parse(held)
        .zip(Fingerprint::parse(now))
        .is_some_and(|(held, now)| held.has_the_rows_of(&now))
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.rows, self.bytes, self.epoch, self.dropped)
    }
}

impl Slice {
    /// Whether the source's rows are provably those that `stored` was copied from, whatever has
    /// happened to the settings or the column names since.
    pub fn has_same_source_rows(&self, stored: &Provenance) -> bool {
        let facts = serde_json::from_str::<&RawValue>(&self.facts).ok();
        (Fingerprint::parse(&stored.fingerprint).zip(facts))
            .is_some_and(|(old, facts)| old.rows == digest(&(&stored.shape, old.epoch, facts)))
    }
}

impl Blueprint {
    /// A slice with only its fingerprint, made from facts about its rows and its size if known.
    pub(super) fn build_slice(&self, facts: &impl serde::Serialize, bytes: u64) -> Slice {
        let epoch = self.definition.schema.epoch;
        let rows = digest(&(&self.shape, epoch, facts));
        let fingerprint = Fingerprint { rows, bytes, epoch, dropped: self.dropped_columns().len() };
        Slice {
            fingerprint: fingerprint.to_string(),
            facts: serde_json::to_string(facts).expect("facts are plain data"),
            ..Slice::default()
        }
    }

    /// The paths of the replica's columns and fields that the source no longer has.
    pub fn dropped_columns(&self) -> Vec<String> {
        dropped(&self.definition.schema.columns)
    }
}

fn dropped(columns: &[Column]) -> Vec<String> {
    let paths = |column: &Column| {
        let inner = dropped(column.children()).into_iter();
        let inner = inner.map(|path| format!("{}.{path}", column.name));
        column.dropped.then(|| column.name.clone()).into_iter().chain(inner).collect_vec()
    };
    columns.iter().flat_map(paths).collect()
}

#[cfg(test)]
mod tests {
    use super::Fingerprint;

    #[test]
    fn a_size_counts_unless_a_column_was_dropped_since() {
        let held = Fingerprint::parse("a-80-0-0").unwrap();
        let same = ["a-80-0-0", "a-40-0-0", "a-40-0-1", "b-80-0-1"]
            .map(|now| held.has_the_rows_of(&Fingerprint::parse(now).unwrap()));
        assert_eq!(same, [true, false, true, false]);
    }
}
