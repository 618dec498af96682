//! The main workflow: describe, survey, plan, reshape, transfer and publish, for each table.

mod archive;
pub mod describe;
mod emptied;
mod execute;
mod history;
pub mod inspect;
pub mod integrity;
mod marker;
mod pipeline;
pub mod preview;
mod protection;
mod publisher;
mod purge;
pub mod queries;
mod recheck;
mod recovery;
mod relay;
mod reshape;
mod source;
mod stream;
pub mod survey;
mod table;
mod transfer;
pub mod values;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::mpsc::UnboundedSender;
use futures::future::{maybe_done, pending};
use serde::Serialize;

use crate::config::Replication;
use crate::housekeep;
use crate::notify::{Ending, TableEvent};
use crate::run::{Run, Work, catch_panic};
use crate::table::key::Key;
use crate::table::value::SliceKey;

/// How often a table is planned afresh because something changed under its plan.
const MAX_ROUNDS: usize = 4;
/// An unchanged table that takes longer is waiting its turn.
const WAITING: Duration = Duration::from_millis(300);

/// The facts that a plan was made from no longer hold.
#[derive(Debug, thiserror::Error)]
#[error("{0}; run again")]
pub struct Replan(pub String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Replicated,
    #[default]
    Unchanged,
    Failed,
}

/// What was published, which may be something even for a table that then failed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    pub source: String,
    pub replica: String,
    pub status: Status,
    /// An unpartitioned table counts as one.
    pub partitions_copied: u64,
    pub partitions_skipped: u64,
    pub partitions_dropped: u64,
    /// Those of the skipped that are archived or kept, and so have rows that the source lacks.
    pub partitions_archived: u64,
    /// From their own files, to purge a column or to move an archive.
    pub partitions_rewritten: u64,
    pub schema_changes: Vec<String>,
    pub rows: u64,
    pub bytes_copied: u64,
    pub bytes_billed: u64,
    /// The logical size of each slice for which a read session was opened.
    pub read_bytes: u64,
    pub seconds: f64,
    /// Under `--shard`: the table cannot be divided, and is another process's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_to_another_shard: bool,
    /// The source table no longer exists under the glob that made the replica.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_glob: bool,
    pub error: Option<String>,
    #[serde(skip)]
    pub keys: Vec<Key>,
    #[serde(skip)]
    pub modified: Vec<SliceKey>,
    /// Its mark showed that nothing had changed, so nothing was written.
    #[serde(skip)]
    pub was_settled: bool,
}

impl From<&TableReport> for Ending {
    fn from(report: &TableReport) -> Self {
        Self {
            keys: report.keys.clone(),
            modified: report.modified.clone(),
            rows: report.rows,
            bytes_copied: report.bytes_copied,
            bytes_billed: report.bytes_billed,
            took: Duration::from_secs_f64(report.seconds),
            error: report.error.clone(),
        }
    }
}

/// Is told how tables are getting on.
pub trait Observer: Send + Sync {
    fn planned(&self, replica: &str, partitions: u64);

    fn published(&self, so_far: &TableReport);

    fn finished(&self, report: &TableReport);
}

/// When its work is over, each table that this process may have to tidy goes to `to_keep`.
pub async fn replicate(
    run: &Arc<Run>,
    work: &[Work],
    observer: Arc<dyn Observer>,
    to_keep: Option<UnboundedSender<Replication>>,
) -> Vec<TableReport> {
    let task = |run: Arc<Run>, index: usize| {
        let (observer, to_keep, event) = (observer.clone(), to_keep.clone(), event(&work[index]));
        let item = work[index].as_ref().cloned().map_err(|unusable| TableReport {
            source: unusable.source.clone(),
            replica: unusable.replica.clone(),
            status: Status::Failed,
            error: Some(format!("{:#}", unusable.error)),
            ..TableReport::default()
        });
        async move {
            run.notifier.table_event(&event, None).await;
            let report = match item {
                Ok(job) => match to_keep.filter(|_| run.options.shard.leads(&job.replica)) {
                    Some(to_keep) => {
                        replicate_and_hand_on(&run, job, observer.as_ref(), to_keep).await
                    }
                    None => replicate_table(&run, &job, observer.as_ref()).await,
                },
                Err(report) => report,
            };
            run.notifier.table_event(&event, Some(&(&report).into())).await;
            observer.finished(&report);
            report
        }
    };
    let reports = run.for_each_table(futures::stream::iter(0..work.len()), task).await;
    run.chores.close();
    let endings: Vec<_> =
        reports.iter().map(|report| (report.replica.clone(), report.into())).collect();
    let shard = (!run.options.shard.is_alone()).then(|| run.options.shard.name());
    tokio::join!(run.chores.wait(), run.notifier.run_ended(&endings, shard.as_deref()));
    reports
}

fn event(item: &Work) -> TableEvent {
    let (source, replica, location) = match item {
        Ok(job) => (job.source.to_string(), job.replica.to_string(), job.location.to_string()),
        Err(unusable) => (unusable.source.clone(), unusable.replica.clone(), String::new()),
    };
    // Circus Train names a source without its project.
    let project_end = source.rmatch_indices('.').nth(1).map_or(0, |(at, _)| at + 1);
    TableEvent {
        source: source[project_end..].to_owned(),
        replica,
        location,
        started: jiff::Timestamp::now(),
    }
}

/// On a quiet night, housekeeping's two reads pass while the table waits for BigQuery's quota.
async fn replicate_and_hand_on(
    run: &Arc<Run>,
    job: Replication,
    observer: &dyn Observer,
    to_keep: UnboundedSender<Replication>,
) -> TableReport {
    let look = async {
        tokio::time::sleep(WAITING).await;
        catch_panic(housekeep::is_due(run, &job).map(Ok)).await.unwrap_or(true)
    };
    let mut is_due = pin!(maybe_done(look));
    let report = tokio::select! {
        report = replicate_table(run, &job, observer) => report,
        never = is_due.as_mut().then(|()| pending()) => never,
    };
    if !report.was_settled || is_due.take_output() != Some(false) {
        let _ = to_keep.unbounded_send(job.clone());
    }
    report
}

async fn replicate_table(
    run: &Arc<Run>,
    job: &Replication,
    observer: &dyn Observer,
) -> TableReport {
    let started = Instant::now();
    let mut table = table::TableRun::new(run, job, observer);
    let mut outcome = catch_panic(table.round()).await;
    for _ in 1..MAX_ROUNDS {
        let Some(reason) = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Replan>())
        else {
            break;
        };
        tracing::info!("{}: planning again, because {}", job.replica, reason.0);
        outcome = catch_panic(table.round()).await;
    }
    let mut report = table.into_report();
    report.seconds = started.elapsed().as_secs_f64();
    if let Err(error) = outcome {
        (report.status, report.error) = (Status::Failed, Some(format!("{error:#}")));
    }
    report
}
