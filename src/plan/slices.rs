//! The source cut into slices, each with a fingerprint taken before any export.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::blueprint::Blueprint;
use super::fingerprint::Fingerprint;
use super::keys;
use super::selection::shard_suffix;
use crate::table::digest::digest;
use crate::table::key::{Key, Rule};
use crate::table::name::TableRef;
use crate::table::source::{NULL_PARTITION, SourcePartition, SourceTable};
use crate::table::value::SliceKey;

/// One replica partition, or an unpartitioned replica, as the source has it now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    pub key: SliceKey,
    pub fingerprint: String,
    /// The JSON of what `fingerprint` covers about the source's rows.
    pub facts: String,
    /// Before any row filter, unless the slice was counted by a query.
    pub rows: u64,
    /// BigQuery's logical bytes, where its metadata has them.
    pub bytes: Option<u64>,
    /// The table or partition that holds exactly these rows, if it can be exported as it is.
    pub export: Option<TableRef>,
    /// The one of the source's tables that feeds the slice, if only one does.
    pub table: Option<usize>,
    /// What a query knows the slice's rows by.
    pub id: String,
    /// Slices with consecutive ranks have none of the source's partitions between them.
    pub rank: Option<usize>,
    /// Its partition in a frozen copy of the source.
    pub bucket: u64,
    pub feeds: Option<String>,
}

impl Blueprint {
    /// Tells, for two slices in temporary tables, whether one can stand in for the other.
    pub fn identifier(&self) -> impl Fn(&Slice) -> String + use<> {
        let fields = digest(&self.staged_fields());
        move |slice| digest(&(&fields, &slice.key, &slice.fingerprint))
    }

    /// One slice for each shard, or one for the whole table. `run_id` stands in for the
    /// streaming buffer, of which metadata has only estimates.
    pub fn table_slices(&self, run_id: &str) -> Vec<Slice> {
        let slice = |(index, table): (usize, &SourceTable)| {
            let buffer = table.buffered_since_ms.map(|_| run_id);
            let is_free = buffer.is_none() && self.query_reasons(table).is_empty();
            Slice {
                key: self.shard_key(&table.name).unwrap_or_default(),
                rows: table.rows,
                bytes: Some(table.bytes),
                export: is_free.then(|| table.name.clone()),
                table: Some(index),
                ..self.build_slice(
                    &(&table.name, table.created_ms, table.modified_ms, table.rows, buffer),
                    table.bytes,
                )
            }
        };
        let tables = self.source.tables().iter().enumerate();
        let has_rows = |table: &SourceTable| table.rows > 0 || table.buffered_since_ms.is_some();
        tables
            .filter(|(_, table)| self.source.shards.is_none() || has_rows(table))
            .map(slice)
            .collect()
    }

    pub fn shard_key(&self, shard: &TableRef) -> Option<SliceKey> {
        let suffix = shard_suffix(self.job.source.shard_prefix()?, &shard.table_id)?;
        Some(SliceKey::single(self.selection.keys.first()?.value_of_partition(suffix)))
    }

    /// One slice for each key, oldest first. `counts` are a query's rows by key, needed when
    /// some rows are outside their partition; the slices that those touch cannot be exported.
    pub fn partition_slices(
        &self,
        partitions: &[SourcePartition],
        counts: &[(SliceKey, u64)],
    ) -> Result<Vec<Slice>> {
        let (table, key) = (&self.source.table, &self.selection.keys[0]);
        let is_free = self.query_reasons(table).is_empty();
        let mut slices = HashMap::new();
        for partition in
            partitions.iter().filter(|partition| partition.rows > 0 && !partition.holds_strays())
        {
            let value = (partition.id != NULL_PARTITION)
                .then(|| {
                    key.value_of_partition(&partition.id)
                        .with_context(|| format!("`{}` is not a partition id", partition.id))
                })
                .transpose()?;
            let slice = Slice {
                rows: partition.rows,
                bytes: Some(partition.bytes),
                export: is_free.then(|| table.name.partition(&partition.id)),
                ..self.build_slice(
                    &(table.created_ms, &partition.id, partition.modified_ms, partition.rows),
                    partition.bytes,
                )
            };
            ensure!(
                slices.insert(SliceKey::single(value), slice).is_none(),
                "BigQuery lists partition `{}` twice; run again",
                partition.id
            );
        }
        let unplaced = partitions.iter().filter(|partition| partition.id == "__UNPARTITIONED__");
        let strays = (
            unplaced.map(|p| (p.modified_ms, p.rows)).sorted().collect_vec(),
            table.buffered_since_ms,
        );
        for (key, rows) in counts {
            let slice = slices.entry(key.clone()).or_default();
            if slice.rows != *rows {
                let placed = Fingerprint::parse(&slice.fingerprint).map(|placed| placed.rows);
                let facts = (table.created_ms, key, placed, rows, &strays);
                *slice = Slice { rows: *rows, ..self.build_slice(&facts, 0) };
            }
        }
        let ordered =
            slices.into_iter().sorted_by_cached_key(|(slice, _)| order(key, slice.value(0)));
        let finish = |(rank, (key, slice)): (usize, (SliceKey, Slice))| Slice {
            id: key.value(0).unwrap_or(NULL_PARTITION).to_owned(),
            key,
            table: Some(0),
            rank: Some(rank),
            ..slice
        };
        Ok(ordered.enumerate().map(finish).collect())
    }

    /// A slice from one row of the census: see [`Self::census_sql`].
    pub fn counted_slice(&self, row: &[Option<String>]) -> Result<Slice> {
        let [id, rows, hash, bucket, feeds, values @ ..] = row else {
            anyhow::bail!("BigQuery gave a short row")
        };
        let number = |cell: &Option<String>| cell.as_deref().unwrap_or("0").parse::<u64>();
        Ok(Slice {
            key: SliceKey(values.to_vec()),
            rows: number(rows)?,
            id: id.clone().unwrap_or_default(),
            bucket: number(bucket)?,
            feeds: feeds.clone(),
            ..self.build_slice(&(rows, hash), 0)
        })
    }

    pub fn check_count(&self, partitions: usize) -> Result<()> {
        let (keys, limit) = (&self.selection.keys, self.max_partitions());
        ensure!(
            partitions <= limit,
            "partitioning by {} gives more than {limit} partitions; choose a coarser key such as \
             `DATE(ts) AS day`, select fewer with `partition-filter`, or raise `replica-table.max-partitions`",
            keys::describe(keys)
        );
        Ok(())
    }

    /// Refuses a set of slices that the replica could not hold.
    pub fn check_slices(&self, slices: &[Slice]) -> Result<()> {
        let keys = &self.selection.keys;
        self.check_count(slices.len())?;
        if let Some(twice) = slices.iter().map(|slice| &slice.key).duplicates().next() {
            anyhow::bail!("BigQuery gave partition {} twice; run again", twice.name(keys));
        }
        slices.iter().try_for_each(|slice| slice.key.check(keys))
    }
}

/// Sorts a key's values as their type does, NULL first.
pub fn order(key: &Key, value: Option<&str>) -> Option<(Option<i64>, String)> {
    let number =
        |text: &str| matches!(key.rule, Rule::Range { .. }).then(|| text.parse().ok()).flatten();
    value.map(|text| (number(text), text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{blueprint, by_time, job};
    use crate::table::period::Unit;

    fn partition(id: &str, rows: u64) -> SourcePartition {
        SourcePartition { id: id.into(), rows, bytes: rows * 8, modified_ms: 5 }
    }

    #[test]
    fn stray_rows_cost_only_the_slices_they_touch_their_free_export() {
        let plan = blueprint(&job(), &by_time("day", Unit::Day));
        let partitions = [
            partition("20240102", 2),
            partition("20240101", 1),
            partition("__NULL__", 1),
            partition("__UNPARTITIONED__", 2),
        ];
        let day = |text: &str| SliceKey::single(Some(text.into()));
        let counts = [(day("2024-01-01"), 1), (day("2024-01-02"), 3), (day("9999-12-31"), 1)];
        let slices = plan.partition_slices(&partitions, &counts).unwrap();
        let exports = slices
            .iter()
            .map(|s| (s.id.as_str(), s.export.as_ref().map(|t| t.table_id.as_str())))
            .collect_vec();
        assert_eq!(
            exports,
            [
                ("__NULL__", Some("t$__NULL__")),
                ("2024-01-01", Some("t$20240101")),
                ("2024-01-02", None),
                ("9999-12-31", None)
            ]
        );
        assert_eq!(
            slices[1].fingerprint,
            plan.partition_slices(&partitions, &[]).unwrap()[1].fingerprint
        );
    }

    #[test]
    fn a_fingerprint_sees_a_delete_that_left_the_time_alone_and_a_table_made_again() {
        let table = by_time("day", Unit::Day);
        let print = |table: &SourceTable, rows| {
            blueprint(&job(), table)
                .partition_slices(&[partition("20240101", rows)], &[])
                .unwrap()
                .remove(0)
                .fingerprint
        };
        assert_eq!(print(&table, 2), print(&SourceTable { modified_ms: 99, ..table.clone() }, 2));
        assert_ne!(print(&table, 2), print(&table, 1));
        assert_ne!(print(&table, 2), print(&SourceTable { created_ms: 99, ..table.clone() }, 2));
    }
}
