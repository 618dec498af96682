//! The survey of a source whose own partitions, shards or table are the replica's partitions.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

use super::Surveyor;
use crate::plan::fragment::Fragment;
use crate::plan::selection::Role;
use crate::plan::slices::Slice;
use crate::replicate::Replan;
use crate::table::value::SliceKey;

impl Surveyor<'_> {
    pub(super) async fn survey_by_metadata(&mut self) -> Result<()> {
        let plan = self.plan;
        if plan.selection.keys.is_empty() {
            self.found.survey.slices = plan.table_slices(&self.run.id);
            return Ok(());
        }
        let (slices, counted) = match plan.source.shards {
            Some(_) => (plan.table_slices(&self.run.id), None),
            None => self.find_native_slices().await?,
        };
        let present = slices.iter().map(|slice| &slice.key).chain(&self.study.other_shards);
        let present: HashSet<_> = present.collect();
        let missing = self.get_replica_keys().iter().filter(|key| !present.contains(key));
        let missing = missing.cloned().collect_vec();

        // Shards have been probed by their names already.
        let probed_count = if plan.source.shards.is_some() { 0 } else { slices.len() };
        let keys = slices[..probed_count].iter().map(|slice| &slice.key).chain(&missing);
        let is_selectable = self.probe(&keys.cloned().collect_vec()).await?;
        let (for_slices, for_missing) = is_selectable.split_at(probed_count);
        let mut vanished = (missing.into_iter().zip(for_missing))
            .filter(|(key, is_selectable)| **is_selectable || self.is_buffer_partition(key))
            .map(|(key, _)| key)
            .collect_vec();

        let existing: HashSet<_> = self.get_replica_keys().iter().collect();
        let mut selectable = Vec::new();
        for (index, slice) in slices.into_iter().enumerate() {
            // A count outranks the listing, which can lag behind a deletion.
            let is_absent = self.study.share.holds(&slice.key)
                && counted.as_ref().is_some_and(|counted| !counted.contains(&slice.key));
            if for_slices.get(index) == Some(&false) {
                self.found.survey.unselected.push(slice.key);
            } else if is_absent {
                vanished.extend(existing.contains(&slice.key).then_some(slice.key));
            } else {
                selectable.push(slice);
            }
        }
        // Rows that the listing does not show may be all that is left of a partition.
        if self.found.unknown.is_empty() {
            self.found.survey.vanished = vanished;
        }

        let by_rows = plan.selection.terms(Role::ChoosesByRows).collect_vec();
        let mut chosen = None;
        if !by_rows.is_empty() && !selectable.is_empty() {
            let what = "which partitions the filter chooses; all that it might are shown";
            chosen = self.count_own(&selectable, &by_rows, what).await?.map(collect_keys);
        }
        let with_choice = |slice: Slice| {
            let is_chosen = chosen.as_ref().is_none_or(|chosen| chosen.contains(&slice.key));
            (slice, is_chosen)
        };
        self.select(selectable.into_iter().map(with_choice).collect());
        Ok(())
    }

    /// The source's partitions, and the keys that have rows if the listing could not be trusted
    /// to show them all.
    async fn find_native_slices(&mut self) -> Result<(Vec<Slice>, Option<HashSet<SliceKey>>)> {
        let (plan, table) = (self.plan, &self.plan.source.table);
        let partitions = self.list_partitions().await?;
        let stored = partitions.iter().filter(|partition| !partition.id.starts_with("__STREAMING"));
        let listed_rows: u64 = stored.map(|partition| partition.rows).sum();
        if listed_rows == 0 && table.rows > 0 {
            let reason = format!("BigQuery lists no partitions for a table of {} rows", table.rows);
            return Err(Replan(reason).into());
        }
        self.found.is_unsettled = listed_rows != table.rows;
        let listed = plan.partition_slices(&partitions, &[])?;
        let has_unassigned_rows = table.buffered_since_ms.is_some()
            || partitions.iter().any(|partition| partition.holds_strays() && partition.rows > 0);
        let what = match (has_unassigned_rows, self.found.is_unsettled) {
            (true, _) => {
                "which partitions have rows in the streaming buffer or in __UNPARTITIONED__; those need a query"
            }
            (false, true) => {
                "which partitions have rows; BigQuery's listing disagrees with the table's row count"
            }
            (false, false) => return Ok((listed, None)),
        };
        Ok(match self.count_own(&listed, &[], what).await? {
            Some(counts) => {
                (plan.partition_slices(&partitions, &counts)?, Some(collect_keys(counts)))
            }
            None => (listed, None),
        })
    }

    /// Rows by the only key, without a scan of those of `listed` that other processes take.
    async fn count_own(
        &mut self,
        listed: &[Slice],
        terms: &[&Fragment],
        what: &'static str,
    ) -> Result<Option<Vec<(SliceKey, u64)>>> {
        let mut counts = Vec::new();
        for within in self.study.share.reach_sql(&self.plan.selection.keys[0], listed) {
            counts.extend(self.count(0, terms, within, what).await?);
        }
        Ok(self.queries.map(|_| counts.concat()))
    }
}

fn collect_keys(counts: Vec<(SliceKey, u64)>) -> HashSet<SliceKey> {
    counts.into_iter().map(|(key, _)| key).collect()
}
