//! What a change of the row filter means for a replica that has rows.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::blueprint::Blueprint;
use super::selection::Role;
use crate::config::Strategy;
use crate::table::digest::digest;
use crate::table::state::{LiveSlice, RowFilterDigests};

impl Blueprint {
    /// `None` if no term filters rows.
    pub fn get_row_filter_digests(&self) -> Option<RowFilterDigests> {
        let terms = self.selection.terms(Role::FiltersRows).map(|term| &term.text).collect_vec();
        let options = &self.job.options;
        (!terms.is_empty()).then(|| RowFilterDigests {
            template: digest(
                &options.filter_template.as_ref().or(options.partition_filter.as_ref()),
            ),
            terms: digest(&terms),
        })
    }

    /// Whether there is a row filter that no earlier run is known to have used. `is_same`
    /// compares it with the last one recorded.
    fn is_row_filter_new(
        &self,
        live: &[LiveSlice],
        is_same: impl Fn(&RowFilterDigests, &RowFilterDigests) -> bool,
    ) -> bool {
        let Some(current) = self.get_row_filter_digests() else { return false };
        let recorded = self.definition.history.row_filter.as_ref();
        let mut copies = live.iter().filter_map(|slice| slice.provenance.as_ref());
        !(recorded.is_some_and(|recorded| is_same(recorded, &current))
            || copies.any(|copy| copy.shape == self.shape))
    }

    /// Whether the row filter's text was edited, as opposed to its placeholders' values.
    pub fn is_row_filter_edited(&self, live: &[LiveSlice]) -> bool {
        self.is_row_filter_new(live, |a, b| a.template == b.template || a.terms == b.terms)
    }

    /// Rejects what looks like an attempt to append increments to an unpartitioned replica.
    pub fn check_upsert_filter(&self, live: &[LiveSlice]) -> Result<()> {
        let is_explicit = self.job.options.strategy == Some(Strategy::Upsert)
            && !self.job.options.is_strategy_inherited;
        if !is_explicit || self.overwrites || !self.selection.keys.is_empty() {
            return Ok(());
        }
        let reads_clock =
            self.selection.terms(Role::FiltersRows).any(|term| term.reads_the_clock());
        let has_changed =
            !live.is_empty() && self.is_row_filter_new(live, |a, b| a.terms == b.terms);
        ensure!(
            !(reads_clock || has_changed),
            "`replication-strategy: UPSERT` keeps partitions, not rows: the replica is unpartitioned, so \
             the rows that match `partition-filter` would replace all that it has. To replicate \
             increments, set `partition-by` and filter on its key; to hold only the matching rows, \
             remove `replication-strategy`"
        );
        Ok(())
    }
}
