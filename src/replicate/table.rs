//! One table, from its description to its last publication.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anyhow::{Result, ensure};

use super::describe::{Described, Study, describe};
use super::execute::Execution;
use super::history::ValueComparer;
use super::publisher::Publisher;
use super::queries::Queries;
use super::recheck::confirm_schema;
use super::reshape::Reshaper;
use super::survey::{Surveyed, Surveyor};
use super::transfer::Transfer;
use super::values::FileIndex;
use super::{Observer, Replan, Status, TableReport, protection};
use crate::config::{Replication, ReplicationMode, Strategy};
use crate::google::GoogleError;
use crate::plan::archive::Conflict;
use crate::plan::blueprint::Route;
use crate::plan::steps::{Conditions, Steps, Why};
use crate::replica::ledger::Ledger;
use crate::replica::ownership::Claim;
use crate::replica::{PartitionUpdate, Replica};
use crate::run::Run;
use crate::table::state::{LiveSlice, ReplicaState};
use crate::table::value::SliceKey;

pub const EMPTY_SELECTION: &str =
    "the run selects no partition of the source; check `partition-filter`, --from and --to";

struct ExecutionPlan {
    steps: Steps,
    /// See [`Execution::confirmed`].
    confirmed: Vec<PartitionUpdate>,
    live: Vec<LiveSlice>,
    conditions: Conditions,
    as_of_ms: Option<u64>,
}

pub struct TableRun<'a> {
    run: &'a Arc<Run>,
    job: &'a Replication,
    observer: &'a dyn Observer,
    replica: Box<dyn Replica>,
    attempts: AtomicU32,
    read_bytes: AtomicU64,
    report: TableReport,
}

impl<'a> TableRun<'a> {
    pub fn new(run: &'a Arc<Run>, job: &'a Replication, observer: &'a dyn Observer) -> Self {
        let report = TableReport {
            source: job.source.to_string(),
            replica: job.replica.to_string(),
            ..TableReport::default()
        };
        let (attempts, read_bytes) = Default::default();
        Self { run, job, observer, replica: run.replica(job), attempts, read_bytes, report }
    }

    pub fn into_report(self) -> TableReport {
        TableReport { read_bytes: self.read_bytes.into_inner(), ..self.report }
    }

    /// Plans the table and carries the plan out. What an earlier round published is not copied again.
    pub async fn round(&mut self) -> Result<()> {
        let (run, job) = (self.run, self.job);
        let mut study = match run
            .unless_stopped(describe(run, job, self.replica.as_ref(), !run.options.force))
            .await?
        {
            Described::Settled { state, archived_count } => {
                self.report.partitions_archived = archived_count;
                self.report.partitions_skipped = state.slices.len() as u64;
                self.report.keys = state.keys;
                self.report.was_settled = self.attempts.load(Ordering::Relaxed) == 0;
                return Ok(());
            }
            Described::Gone(state) => return self.remove(&state).await,
            Described::LeftGlob(state) => return self.handle_left_glob(&state).await,
            Described::AnotherShards => {
                self.report.left_to_another_shard = true;
                return Ok(());
            }
            Described::Ready(study) => study,
        };
        self.report.keys = study.blueprint.selection.keys.clone();
        if study.blueprint.route != Route::Metadata {
            self.check_protection(&mut study).await?;
        }
        if !run.unless_stopped(study.claim.stake()).await? {
            return Err(Replan("another run has just claimed the location".into()).into());
        }
        for change in study.list_schema_changes().iter().filter(|_| study.state.is_some()) {
            tracing::info!("{}: {change}", job.replica);
        }
        let ledger = study.ledger(run).await;
        if study.is_schema_lost {
            tracing::warn!("{}: rebuilding its lost `_bqferry/` from the catalog", job.replica);
            let schema = &study.blueprint.definition.schema;
            run.unless_stopped(ledger.save_schema(&schema.id(), schema)).await?;
        }
        let must_exist_first = study.state.is_none() && self.replica.chooses_location();
        if must_exist_first || job.options.mode == ReplicationMode::MetadataUpdate {
            if let Some(risk) = study.blueprint.exclusion_risks.first() {
                return Err(risk.to_error());
            }
            // The run that purges the column could no longer tell that it may have been renamed.
            let partitions = study.state.iter().flat_map(|state| &state.slices);
            study.blueprint.check_purge(partitions.collect(), run.options.allow_data_loss)?;
            if study.is_redefined() {
                Publisher::new(
                    run,
                    &study,
                    (self.replica.as_ref(), Vec::new()),
                    &ledger,
                    self.observer,
                    &mut self.report,
                )
                .publish(&[])
                .await?;
            }
            ensure!(
                !must_exist_first,
                Replan("the catalog has chosen the table's location".into())
            );
            return Ok(());
        }
        let queries = Queries::new(
            run,
            job,
            &study.blueprint.source.table.location,
            Some(ledger.records.clone()),
        );
        let outcome = self.synchronise(&mut study, &ledger, &queries).await;
        let outcome = outcome.map_err(|error| queries.replan_if_table_is_gone(error));
        queries.clean().await;
        self.report.bytes_billed += queries.bytes_billed();
        let cause = outcome.as_ref().err().and_then(|error| error.downcast_ref::<GoogleError>());
        if cause.is_some_and(|cause| cause.reason() == "invalidQuery")
            && study.blueprint.source.shards.is_none()
        {
            // A query fails if a column has been dropped since the schema was read.
            confirm_schema(run, &study.blueprint.source.table).await?;
        }
        outcome
    }

    async fn check_protection(&self, study: &mut Study) -> Result<()> {
        if std::mem::take(&mut study.protection_is_unchecked) {
            self.run
                .unless_stopped(protection::check(self.run, self.job, &study.blueprint.source))
                .await?;
        }
        Ok(())
    }

    async fn synchronise(
        &mut self,
        study: &mut Study,
        ledger: &Ledger,
        queries: &Queries<'_>,
    ) -> Result<()> {
        let run = self.run;
        if study.blueprint.route != Route::Metadata {
            // Now, because a census taken after this run's moment would vouch for rows it never saw.
            queries.inherited().await?;
        }
        let mut surveyed = Surveyor::survey(run, study, &ledger.records, Some(queries)).await?;
        let as_of_ms = read_time(study, &surveyed);
        if let Some(read_ms) = as_of_ms {
            queries.read_as_of(read_ms);
            surveyed.frozen.iter_mut().for_each(|frozen| frozen.read_ms = read_ms);
        }
        if surveyed.is_selection_empty {
            tracing::warn!("{}: {EMPTY_SELECTION}", self.job.replica);
        }
        let planned = self.plan_steps(study, ledger, queries, &surveyed, as_of_ms).await?;
        let ExecutionPlan { steps, live, .. } = &planned;
        let skipped = steps.skips.iter().filter(|(_, why)| *why != Why::AlreadyCopied);
        self.report.partitions_skipped = skipped.count() as u64;
        self.report.partitions_archived = steps.count_archived();
        let plan = &study.blueprint;
        if plan.would_overwrite_with_nothing(&surveyed.survey) && plan.recreates {
            return Ok(());
        }
        for (old, new) in plan.possible_renames.iter().filter(|_| steps.count_archived() > 0) {
            tracing::warn!(
                "{}: if `{old}` was renamed, `{new}` is NULL in the archived partitions, which have its values as `{old}`",
                self.job.replica
            );
        }
        let has_work = !(steps.copies.is_empty() && steps.drops.is_empty())
            || live.iter().any(|slice| plan.find_rewrite_reason(slice).is_some());
        if (has_work || !planned.confirmed.is_empty()) && plan.source.shards.is_none() {
            confirm_schema(run, &plan.source.table).await?;
        }
        if has_work {
            self.check_protection(study).await?;
            run.unless_stopped(ledger.open_run(&run.id)).await?;
            self.observer.planned(
                &self.report.replica,
                self.report.partitions_copied + steps.copies.len() as u64,
            );
        }
        let conflicts = self.execute_plan(study, ledger, queries, &mut surveyed, planned).await?;

        let (plan, survey) = (&study.blueprint, &surveyed.survey);
        // A run that was killed after its last publication has left only its temporary tables.
        if survey.slices.iter().any(|slice| slice.export.is_none()) {
            let own = survey.slices.iter().filter(|slice| study.share.holds(&slice.key));
            queries.adopt_finished(&own.map(plan.identifier()).collect()).await?;
        }
        if has_work && let Err(error) = ledger.close_run(&run.id).await {
            tracing::warn!("{}: {error:#}", self.job.replica);
        }
        plan.check_conflicts(&conflicts)
    }

    /// `as_of_ms` is when the source was as `surveyed` has it, if that is known.
    async fn plan_steps(
        &self,
        study: &Study,
        ledger: &Ledger,
        queries: &Queries<'_>,
        surveyed: &Surveyed,
        as_of_ms: Option<u64>,
    ) -> Result<ExecutionPlan> {
        let (run, plan, replica) = (self.run, &study.blueprint, self.replica.as_ref());
        let live = run.unless_stopped(study.live_slices(replica, &surveyed.survey)).await?;
        let conditions =
            run.unless_stopped(study.read_conditions(run, replica, ledger, &live)).await?;
        let mut steps = plan.steps(&surveyed.survey, &live, &conditions)?;
        study.share.narrow(&mut steps);
        // What another run has read since the survey is back in the source.
        let is_older = |slice: &LiveSlice| {
            as_of_ms
                .zip(slice.provenance.as_ref())
                .is_none_or(|(ours, stored)| stored.read_ms <= ours)
        };
        steps.drops.retain(|(slice, _)| is_older(slice));
        steps.retention_updates.retain(|(slice, _)| is_older(slice));
        let comparer =
            ValueComparer { run, plan, queries, reading: &surveyed.reading, replica, live: &live };
        for risk in &plan.exclusion_risks {
            comparer.rule_out_rename(risk, &surveyed.survey).await?;
        }
        let confirmed = comparer.skip_unchanged(&mut steps, as_of_ms).await?;
        Ok(ExecutionPlan { steps, confirmed, live, conditions, as_of_ms })
    }

    async fn execute_plan(
        &mut self,
        study: &Study,
        ledger: &Ledger,
        queries: &Queries<'_>,
        surveyed: &mut Surveyed,
        ExecutionPlan { steps, confirmed, live, conditions, as_of_ms }: ExecutionPlan,
    ) -> Result<Vec<(SliceKey, Conflict)>> {
        let (run, plan, replica) = (self.run, &study.blueprint, self.replica.as_ref());
        let reshaper = Reshaper::new(run, plan, queries);
        let copies = steps.copies.iter().map(|(slice, _)| slice.clone()).collect();
        let exports = reshaper.sort(study, surveyed, copies).await?;
        let file_index = match steps.comparisons.is_empty() {
            true => FileIndex::default(),
            false => run.unless_stopped(FileIndex::read(replica)).await?,
        };
        let transfer = Transfer {
            run,
            plan,
            reshaper: &reshaper,
            steps: &steps,
            file_index,
            data: &ledger.data,
            first_attempt: self.attempts.fetch_add(1, Ordering::Relaxed) + 1,
            attempts: &self.attempts,
            read_bytes: &self.read_bytes,
        };
        let has_rows =
            |slice: &LiveSlice| slice.provenance.as_ref().is_none_or(|stored| stored.rows > 0);
        let execution = Execution {
            study,
            surveyed,
            steps: &steps,
            confirmed,
            as_of_ms,
            damaged: &conditions.damaged,
            must_match_a_row: !conditions.allow_data_loss
                && live.iter().any(has_rows)
                && plan.is_row_filter_edited(&live),
            replica,
            records: &ledger.records,
            queries,
            transfer: &transfer,
        };
        let mut publisher =
            Publisher::new(run, study, (replica, live), ledger, self.observer, &mut self.report);
        execution.execute(&mut publisher, exports).await
    }

    async fn handle_left_glob(&mut self, state: &ReplicaState) -> Result<()> {
        let (run, job) = (self.run, self.job);
        let partition_count = state.slices.len() as u64;
        (self.report.left_glob, self.report.partitions_archived) = (true, partition_count);
        if !should_drop_orphan(run, job)? {
            self.report.partitions_skipped = partition_count;
            return Ok(());
        }
        self.report.partitions_archived = 0;
        run.record_dropped_replica(job).await?;
        self.remove(state).await
    }

    /// Drops a replica whose source is gone. Its files get the usual grace period.
    async fn remove(&mut self, state: &ReplicaState) -> Result<()> {
        let (job, replica) = (self.job, self.replica.as_ref());
        let store = self.run.store(job, &job.location).await;
        let mut claim = Claim::assess(job, store.clone(), replica, Some(state), false).await?;
        let live = replica.live_slices().await?;
        claim.set_registered(false).await?;
        replica.remove().await?;
        tracing::warn!(
            "{}: dropped, because {} no longer exists and the strategy is PROPAGATE_DELETES",
            job.replica,
            job.source
        );
        (self.report.status, self.report.partitions_dropped) =
            (Status::Replicated, live.len() as u64);
        Ledger::new(store, &job.location, &state.uuid).retire_slices(&live).await
    }
}

/// Whether to drop a replica whose table has left its glob. Fails if it should go and may not.
pub fn should_drop_orphan(run: &Run, job: &Replication) -> Result<bool> {
    let should_drop = job.options.strategy == Some(Strategy::PropagateDeletes)
        && job.options.mode != ReplicationMode::MetadataUpdate
        && !run.options.window.is_set();
    ensure!(
        !should_drop || run.options.allow_data_loss,
        "{} no longer exists, and its replica may be the only copy; run once with --allow-data-loss \
         to drop the replica as PROPAGATE_DELETES asks, or list the table under `exclude` to keep it",
        job.source
    );
    Ok(should_drop)
}

/// When the source was as the survey saw it, if every later query sees it so too.
fn read_time(study: &Study, surveyed: &Surveyed) -> Option<u64> {
    let moment = surveyed.reading.moment.filter(|_| study.blueprint.can_be_read_twice());
    let moment_ms = moment.map(|micros| micros.unsigned_abs() / 1000);
    moment_ms.into_iter().chain(surveyed.frozen.as_ref().map(|frozen| frozen.read_ms)).min()
}
