//! Executes one table's plan: records, copies, rewrites and drops, in that order.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::describe::Study;
use super::pipeline::{Flowed, flow};
use super::publisher::{Changes, Publisher};
use super::purge::rewrite_partitions;
use super::queries::Queries;
use super::reshape::Exports;
use super::survey::Surveyed;
use super::transfer::{Transfer, Verified, discard};
use super::{emptied, recheck};
use crate::plan::archive::Conflict;
use crate::plan::blueprint::Route;
use crate::plan::selection::Role;
use crate::plan::steps::{Steps, Why};
use crate::replica::ledger::Documents;
use crate::replica::{PartitionUpdate, Replica};
use crate::table::value::SliceKey;

pub struct Execution<'a> {
    pub study: &'a Study,
    pub surveyed: &'a Surveyed,
    pub steps: &'a Steps,
    /// New fingerprints for partitions whose values were compared and are equal.
    pub confirmed: Vec<PartitionUpdate>,
    pub damaged: &'a HashSet<SliceKey>,
    /// The row filter's text has changed, and the replica has rows that it could take away.
    pub must_match_a_row: bool,
    pub replica: &'a dyn Replica,
    pub records: &'a Documents,
    pub queries: &'a Queries<'a>,
    pub transfer: &'a Transfer<'a>,
}

fn build_updates(steps: &Steps) -> impl Iterator<Item = PartitionUpdate> {
    let updates = steps.retention_updates.iter().cloned();
    updates.map(|(expected, retention)| PartitionUpdate { expected, retention, fingerprint: None })
}

impl Execution<'_> {
    /// Returns the conflicts that must fail the table now that the rest is published.
    pub async fn execute(
        mut self,
        publisher: &mut Publisher<'_>,
        exports: Exports,
    ) -> Result<Vec<(SliceKey, Conflict)>> {
        let (run, plan) = (self.transfer.run, self.transfer.plan);
        let mut updates = std::mem::take(&mut self.confirmed);
        updates.extend(build_updates(self.steps));
        let is_whole = plan.selection.keys.is_empty();
        let is_one_commit = is_whole || plan.overwrites;
        // Archives are recorded first, so that they are protected even if a copy fails.
        if !is_one_commit {
            run.unless_stopped_for_long(publisher.update(&std::mem::take(&mut updates))).await?;
        }
        let flowed = flow(self.transfer, publisher, exports, is_one_commit, is_whole).await?;
        let outcome = self.steps.resolve(&flowed.empty, &flowed.rejected);
        let prepared = self.prepare_last_commit(publisher, &flowed, &outcome).await;
        if prepared.is_err() {
            for verified in &flowed.held {
                discard(self.transfer.data, &verified.slice().folder).await;
            }
        }
        let mut conflicts = prepared?;
        conflicts.extend(self.steps.conflicts.iter().chain(&outcome.conflicts).cloned());
        publisher.report.partitions_skipped += outcome.skips.len() as u64;
        publisher.report.partitions_archived += outcome.count_archived();

        let filters_rows = plan.selection.has(Role::FiltersRows);
        // Each run repeats the warning about an empty selection.
        let is_up_to_date = conflicts.is_empty()
            && !(self.surveyed.is_unsettled || self.surveyed.is_selection_empty)
            && (filters_rows || flowed.empty.is_empty());
        let drops = self.steps.drops.iter().chain(&outcome.drops).map(|(slice, _)| slice.clone());
        let changes =
            Changes { slices: &flowed.held, updates: &updates, drops: &drops.collect_vec() };
        run.unless_stopped_for_long(publisher.finish(changes, is_up_to_date)).await?;
        Ok(conflicts)
    }

    /// `outcome` is what the copies have decided. Returns the partitions too damaged to rewrite.
    async fn prepare_last_commit(
        &self,
        publisher: &mut Publisher<'_>,
        flowed: &Flowed<'_>,
        outcome: &Steps,
    ) -> Result<Vec<(SliceKey, Conflict)>> {
        let (run, plan) = (self.transfer.run, self.transfer.plan);
        let existing =
            flowed.empty.iter().filter(|slice| publisher.get_partition(&slice.key).is_some());
        let existing = existing.collect_vec();
        if plan.route == Route::Metadata && !existing.is_empty() {
            run.unless_stopped(recheck::confirm_presence(run, plan, &existing)).await?;
        }
        self.check_edited_filter(flowed, outcome).await?;
        if plan.selection.has(Role::FiltersRows) && !flowed.empty.is_empty() {
            emptied::write(self.records, &self.study.share, &self.surveyed.survey, &flowed.empty)
                .await?;
        }
        run.unless_stopped_for_long(publisher.update(&build_updates(outcome).collect_vec()))
            .await?;

        let dropped = self.steps.drops.iter().chain(&outcome.drops).map(|(slice, _)| &slice.key);
        let replaced: HashSet<_> =
            flowed.held.iter().map(|copy| &copy.slice().key).chain(dropped).collect();
        let (damaged, intact): (Vec<_>, Vec<_>) = (publisher.get_partitions())
            .filter(|live| !replaced.contains(&live.key))
            .filter_map(|live| Some((live.clone(), plan.find_rewrite_reason(live)?)))
            .partition(|(live, _)| self.damaged.contains(&live.key));
        rewrite_partitions(self.transfer, self.replica, publisher, intact).await?;
        if !damaged.is_empty() {
            publisher.mark_incomplete();
        }
        Ok(damaged.into_iter().map(|(live, _)| (live.key, Conflict::Damaged)).collect())
    }

    /// A mistake in an edited row filter must not empty the replica.
    async fn check_edited_filter(&self, flowed: &Flowed<'_>, outcome: &Steps) -> Result<()> {
        let (plan, steps, survey) = (self.transfer.plan, self.steps, &self.surveyed.survey);
        let has_rows = |copy: &Verified| copy.slice().provenance.rows > 0;
        let is_unchanged =
            |(_, why): &(SliceKey, Why)| matches!(why, Why::Unchanged | Why::AlreadyCopied);
        let would_be_emptied = if plan.selection.keys.is_empty() {
            let is_source_empty = (plan.source.tables().iter())
                .all(|table| table.stamp_is_complete() && table.rows == 0);
            !(is_source_empty || flowed.held.is_empty() || flowed.held.iter().any(has_rows))
        } else {
            let is_filtered =
                !(flowed.empty.is_empty() && survey.filtered_out.is_empty() && plan.has_same_keys);
            let loses_rows =
                plan.recreates || !(steps.drops.is_empty() && outcome.drops.is_empty());
            is_filtered
                && loses_rows
                && flowed.empty.len() == steps.copies.len()
                && !steps.skips.iter().any(is_unchanged)
        };
        if !(self.must_match_a_row && would_be_emptied) {
            return Ok(());
        }
        ensure!(
            !self.study.share.is_whole() && recheck::has_matching_row(plan, self.queries).await?,
            "`partition-filter` has changed and matches no row, so it would empty a replica that has \
             rows; correct the filter, or run once with --allow-data-loss. The terms that filter rows are `{}`",
            plan.selection.terms(Role::FiltersRows).map(|term| &term.text).join(" AND ")
        );
        Ok(())
    }
}
