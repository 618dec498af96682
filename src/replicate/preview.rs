//! What `run` would do, and what it would cost. It writes nothing and scans no data.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use super::describe::{Described, describe};
use super::protection;
use super::survey::{Surveyed, Surveyor};
use super::table::{EMPTY_SELECTION, should_drop_orphan};
use crate::bigquery::DryRun;
use crate::config::{Replication, ReplicationMode, TransferBy};
use crate::plan::blueprint::{Blueprint, Route};
use crate::plan::reshape::Reading;
use crate::plan::selection::Role;
use crate::plan::slices::Slice;
use crate::plan::steps::{Steps, Why};
use crate::run::{Run, Work, catch_panic};
use crate::table::state::LiveSlice;
use crate::table::value::SliceKey;

/// BigQuery bills at least this for each table that a query reads.
const MINIMUM_BILLED: u64 = 10 << 20;

/// The most that is billed for scanning `bytes` of so many tables. Bills are in whole megabytes.
fn billed(bytes: u64, tables: usize) -> u64 {
    let others = tables.saturating_sub(1) as u64;
    bytes.next_multiple_of(1 << 20).max(MINIMUM_BILLED) + others * MINIMUM_BILLED
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Replicate,
    #[default]
    Unchanged,
    /// Only a query can tell.
    Unknown,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionStep {
    /// Empty for an unpartitioned table.
    pub partition: String,
    pub reason: &'static str,
}

/// Amounts are upper bounds. `None` is unknown.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    pub partitions_to_copy: Option<u64>,
    pub extract_jobs: Option<u64>,
    /// BigQuery's logical bytes, before compression and before any row filter.
    pub bytes_to_copy: Option<u64>,
    pub query_jobs: Option<u64>,
    pub query_bytes: Option<u64>,
    pub query_usd: Option<f64>,
    pub egress_usd: Option<f64>,
    pub read_sessions: Option<u64>,
    /// The part of `bytes_to_copy` that goes through the Storage Read API.
    pub read_bytes: Option<u64>,
    pub read_usd: Option<f64>,
    /// The other part.
    #[serde(skip)]
    pub extract_bytes: Option<u64>,
}

impl Default for Cost {
    fn default() -> Self {
        let (none, free) = (Some(0), Some(0.0));
        Self {
            partitions_to_copy: none,
            extract_jobs: none,
            bytes_to_copy: none,
            query_jobs: none,
            query_bytes: none,
            query_usd: free,
            egress_usd: free,
            read_sessions: none,
            read_bytes: none,
            read_usd: free,
            extract_bytes: none,
        }
    }
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        fn sum<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
            Some(a? + b?)
        }
        Self {
            partitions_to_copy: sum(self.partitions_to_copy, other.partitions_to_copy),
            extract_jobs: sum(self.extract_jobs, other.extract_jobs),
            bytes_to_copy: sum(self.bytes_to_copy, other.bytes_to_copy),
            query_jobs: sum(self.query_jobs, other.query_jobs),
            query_bytes: sum(self.query_bytes, other.query_bytes),
            query_usd: sum(self.query_usd, other.query_usd),
            egress_usd: sum(self.egress_usd, other.egress_usd),
            read_sessions: sum(self.read_sessions, other.read_sessions),
            read_bytes: sum(self.read_bytes, other.read_bytes),
            read_usd: sum(self.read_usd, other.read_usd),
            extract_bytes: sum(self.extract_bytes, other.extract_bytes),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TablePreview {
    pub source: String,
    pub replica: String,
    pub status: Verdict,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_to_another_shard: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_glob: bool,
    /// `extract`, `stream` or `query`, if anything may be copied.
    pub route: Option<&'static str>,
    /// How the rows leave BigQuery, after any query: `extract` or `stream`.
    pub transfer: Option<&'static str>,
    pub query_reasons: Vec<String>,
    pub chooses_partitions: Vec<String>,
    pub filters_rows: Vec<String>,
    pub schema_changes: Vec<String>,
    pub copy: Vec<PartitionStep>,
    pub skip: Vec<PartitionStep>,
    pub drop: Vec<PartitionStep>,
    /// From their own files.
    pub rewrite: Vec<PartitionStep>,
    /// Those of `skip` that are archived or kept.
    pub partitions_archived: u64,
    pub unknown: Vec<&'static str>,
    /// What reading a view once scans. The queries over its result come on top, and are unknown.
    pub view_scan_bytes: Option<u64>,
    #[serde(flatten)]
    pub cost: Cost,
    pub error: Option<String>,
}

pub async fn preview(run: &Arc<Run>, work: Vec<Work>) -> Vec<TablePreview> {
    let task = |run: Arc<Run>, item: Work| async move {
        let (source, replica, outcome) = match item {
            Ok(job) => (
                job.source.to_string(),
                job.replica.to_string(),
                run.unless_stopped(catch_panic(preview_table(&run, &job))).await,
            ),
            Err(unusable) => (unusable.source, unusable.replica, Err(unusable.error)),
        };
        let failed = |error| TablePreview {
            status: Verdict::Failed,
            error: Some(format!("{error:#}")),
            ..TablePreview::default()
        };
        TablePreview { source, replica, ..outcome.unwrap_or_else(failed) }
    };
    run.for_each_table(stream::iter(work), task).await
}

async fn preview_table(run: &Run, job: &Replication) -> Result<TablePreview> {
    let replica = run.replica(job);
    let all = |state: &crate::table::state::ReplicaState, why: Why| {
        let step = |key: &SliceKey| PartitionStep {
            partition: key.name(&state.keys),
            reason: why.describe(),
        };
        state.slices.iter().map(step).collect()
    };
    let study = match describe(run, job, replica.as_ref(), !run.options.force).await? {
        Described::Settled { state, archived_count } => {
            let mut skip = all(&state, Why::Unchanged);
            if archived_count > 0 {
                let live = replica.slices(&state.slices).await?;
                let step = |slice: &LiveSlice| PartitionStep {
                    partition: slice.key.name(&state.keys),
                    reason: Why::from_retention(slice.retention).describe(),
                };
                skip = live.iter().map(step).collect();
            }
            return Ok(TablePreview {
                skip,
                partitions_archived: archived_count,
                ..TablePreview::default()
            });
        }
        Described::LeftGlob(state) if !should_drop_orphan(run, job)? => {
            return Ok(TablePreview {
                left_glob: true,
                skip: all(&state, Why::Archived),
                partitions_archived: state.slices.len() as u64,
                ..TablePreview::default()
            });
        }
        Described::Gone(state) | Described::LeftGlob(state) => {
            let (drop, schema_changes) =
                (all(&state, Why::Vanished), vec!["the table is dropped".to_owned()]);
            return Ok(TablePreview {
                status: Verdict::Replicate,
                left_glob: job.options.has_left_glob,
                drop,
                schema_changes,
                ..TablePreview::default()
            });
        }
        Described::AnotherShards => {
            return Ok(TablePreview { left_to_another_shard: true, ..TablePreview::default() });
        }
        Described::Ready(study) => study,
    };
    let plan = &study.blueprint;
    if study.protection_is_unchecked {
        protection::check(run, job, &plan.source).await?;
    }
    let mut preview = TablePreview {
        status: if study.is_redefined() { Verdict::Replicate } else { Verdict::Unchanged },
        chooses_partitions: plan.selection.choosing_terms().map(|term| term.text.clone()).collect(),
        filters_rows: plan
            .selection
            .terms(Role::FiltersRows)
            .map(|term| term.text.clone())
            .collect(),
        schema_changes: study.list_schema_changes(),
        ..TablePreview::default()
    };
    if job.options.mode == ReplicationMode::MetadataUpdate {
        return Ok(preview);
    }
    let ledger = study.ledger(run).await;
    let surveyed = Surveyor::survey(run, &study, &ledger.records, None).await?;
    if surveyed.is_selection_empty {
        tracing::warn!("{}: {EMPTY_SELECTION}", job.replica);
    }
    let mut live = Vec::new();
    if plan.route == Route::Metadata || plan.selection.keys.is_empty() {
        live = study.live_slices(replica.as_ref(), &surveyed.survey).await?;
    }
    let mut steps = match plan.route {
        Route::Metadata => {
            let conditions = study.read_conditions(run, replica.as_ref(), &ledger, &live).await?;
            plan.steps(&surveyed.survey, &live, &conditions)?
        }
        Route::Content(_) => plan.check_upsert_filter(&live).map(|()| Steps::default())?,
    };
    study.share.narrow(&mut steps);
    let step = |key: &SliceKey, why: &Why| PartitionStep {
        partition: key.name(&plan.selection.keys),
        reason: why.describe(),
    };
    preview.copy = steps.copies.iter().map(|(slice, why)| step(&slice.key, why)).collect();
    preview.skip = steps.skips.iter().map(|(key, why)| step(key, why)).collect();
    preview.drop = steps.drops.iter().map(|(slice, why)| step(&slice.key, why)).collect();
    let copied = steps.copies.iter().map(|(slice, _)| &slice.key);
    let replaced: HashSet<_> =
        copied.chain(steps.drops.iter().map(|(slice, _)| &slice.key)).collect();
    preview.rewrite = (live.iter())
        .filter(|slice| plan.route == Route::Metadata && !replaced.contains(&slice.key))
        .filter_map(|slice| Some(step(&slice.key, &plan.find_rewrite_reason(slice)?)))
        .collect();
    preview.partitions_archived = steps.count_archived();
    preview.error = plan.check_conflicts(&steps.conflicts).err().map(|error| error.to_string());
    preview.unknown = surveyed.unknown.iter().map(|unknown| unknown.what).dedup().collect();
    if preview.error.is_some() {
        preview.status = Verdict::Failed;
    } else if !(preview.copy.is_empty() && preview.drop.is_empty() && preview.rewrite.is_empty()) {
        preview.status = Verdict::Replicate;
    } else if preview.status == Verdict::Unchanged && !preview.unknown.is_empty() {
        preview.status = Verdict::Unknown;
    }

    let queried = steps
        .copies
        .iter()
        .map(|(slice, _)| slice)
        .filter(|slice| slice.export.is_none())
        .cloned()
        .collect_vec();
    preview.query_reasons = query_reasons(plan, &queried);
    if !(preview.copy.is_empty() && preview.unknown.is_empty()) {
        let transfer = match job.options.transfer {
            TransferBy::Extract => "extract",
            TransferBy::Stream => "stream",
        };
        preview.transfer = Some(transfer);
        preview.route = Some(if preview.query_reasons.is_empty() { transfer } else { "query" });
    }
    (preview.cost, preview.view_scan_bytes) = cost(run, plan, &surveyed, &steps, &queried).await?;
    if let Some((reason, bytes)) = preview.query_reasons.first_mut().zip(preview.view_scan_bytes) {
        let usd = run.config.prices.query_usd(bytes);
        *reason += &format!("; reading it scans {} (${usd:.2})", bytesize::ByteSize(bytes));
    }
    Ok(preview)
}

fn query_reasons(plan: &Blueprint, queried: &[Slice]) -> Vec<String> {
    if plan.route != Route::Metadata {
        return plan.query_reasons(&plan.source.table);
    }
    let tables = queried
        .iter()
        .filter_map(|slice| slice.table)
        .unique()
        .map(|index| &plan.source.tables()[index]);
    let reasons = tables.flat_map(|table| {
        let buffer = table
            .buffered_since_ms
            .map(|_| "rows are in the streaming buffer, which extracts leave out".to_owned());
        plan.query_reasons(table).into_iter().chain(buffer)
    });
    reasons.unique().collect()
}

/// Also gives [`TablePreview::view_scan_bytes`].
async fn cost(
    run: &Run,
    plan: &Blueprint,
    surveyed: &Surveyed,
    steps: &Steps,
    queried: &[Slice],
) -> Result<(Cost, Option<u64>)> {
    let table = &plan.source.table;
    let spreads = plan
        .spreads(queried, &Reading::default())
        .into_iter()
        .flatten()
        .map(|spread| spread.staged.select);
    let queries =
        surveyed.unknown.iter().map(|unknown| unknown.query.clone()).chain(spreads).collect_vec();
    let dry_runs = stream::iter(queries.clone())
        .map(|query| async move { run.bigquery.dry_run(&query, &table.location).await });
    let scans: Vec<_> = dry_runs.buffered(run.config.concurrency.queries).try_collect().await?;
    // A dry run reports nothing for what it cannot see: external files, hidden rows, the buffer.
    let is_opaque = |scan: &DryRun| scan.bytes == 0 && plan.source.stamp().is_none();
    // A dry run names at most 50 tables.
    let at_once = if plan.route == Route::Metadata { 1 } else { plan.source.tables().len() };
    let bill = |scan: &DryRun| billed(scan.bytes, scan.tables.len().max(at_once));
    let scanned = (!scans.iter().any(is_opaque)).then(|| scans.iter().map(bill).sum::<u64>());

    let copies = steps.copies.len() as u64;
    let is_buffered = plan.source.tables().iter().any(|table| table.buffered_since_ms.is_some());
    let listed_bytes = steps.copies.iter().map(|(slice, _)| slice.bytes).sum::<Option<u64>>();
    let has_strays = surveyed.unknown.iter().any(|unknown| unknown.may_add_slices);
    let (mut cost, mut view_scan) = (Cost::default(), None);
    if plan.route != Route::Metadata {
        let is_whole = plan.selection.keys.is_empty();
        let is_stored = plan.source.tables().iter().all(|table| table.kind.can_be_extracted());
        cost.partitions_to_copy = is_whole.then_some(1);
        cost.query_jobs = is_whole.then_some(2);
        // A view can give out more than it reads, and later queries read what it gave.
        let (bounded, unbounded) = if is_stored { (scanned, None) } else { (None, scanned) };
        cost.query_bytes = bounded.map(|scan| scan * if is_whole { 2 } else { 3 });
        cost.bytes_to_copy = bounded.and(scans.first()).map(|scan| scan.bytes);
        view_scan = unbounded;
    } else if has_strays {
        // At worst they touch every partition.
        cost.query_bytes = scanned.map(|scan| scan + billed(table.bytes, 1));
        (cost.partitions_to_copy, cost.query_jobs, cost.bytes_to_copy) = (None, None, None);
    } else {
        cost.partitions_to_copy = Some(copies);
        (cost.query_jobs, cost.query_bytes, cost.bytes_to_copy) =
            (Some(queries.len() as u64), scanned, listed_bytes);
    }
    // BigQuery's sizes leave out the streaming buffer.
    cost.bytes_to_copy = cost.bytes_to_copy.filter(|_| !is_buffered);
    let prices = run.config.prices;
    let moved = (cost.partitions_to_copy, cost.bytes_to_copy);
    match plan.job.options.transfer {
        TransferBy::Extract => (cost.extract_jobs, cost.extract_bytes) = moved,
        TransferBy::Stream => (cost.read_sessions, cost.read_bytes) = moved,
    }
    let cost = Cost {
        read_usd: cost.read_bytes.map(|bytes| prices.read_usd(bytes)),
        query_usd: cost.query_bytes.map(|bytes| prices.query_usd(bytes)),
        egress_usd: cost.bytes_to_copy.map(|bytes| prices.egress_usd(bytes)),
        ..cost
    };
    Ok((cost, view_scan))
}
