//! Compares replicas with their sources. It writes nothing to a replica.

mod compare;
mod expected;
mod schema;
mod table;

use std::sync::Arc;

use futures::stream;
use serde::Serialize;
use tokio::sync::{AcquireError, Semaphore, SemaphorePermit};

use crate::run::{CORES, Run, Work, catch_panic};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Matches,
    Differs,
    /// The comparison could not be finished.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Schema,
    Missing,
    Extra,
    Stale,
    Files,
    Rows,
    Values,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub kind: Kind,
    /// `None` for the table as a whole.
    pub partition: Option<String>,
    pub column: Option<String>,
    pub detail: String,
}

impl Difference {
    fn new(kind: Kind, detail: impl Into<String>) -> Self {
        Self { kind, partition: None, column: None, detail: detail.into() }
    }

    fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self }
    }

    /// An unpartitioned table's one slice has an empty name.
    fn in_partition(self, name: &str) -> Self {
        Self { partition: (!name.is_empty()).then(|| name.to_owned()), ..self }
    }
}

/// An archived or kept partition: the source no longer has it in full, and the replica is to keep it.
#[derive(Clone, Debug, Serialize)]
pub struct Kept {
    pub partition: String,
    pub reason: &'static str,
    pub rows: u64,
}

/// Archived and kept partitions have totals of their own. Extra ones are in none.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    pub source: String,
    pub replica: String,
    pub location: Option<String>,
    pub partition_filter: Option<String>,
    pub status: Status,
    /// An unpartitioned table counts as one.
    pub partitions: u64,
    pub source_rows: u64,
    pub replica_rows: u64,
    pub partitions_archived: u64,
    pub archived_rows: u64,
    /// The source table no longer exists under the glob that made the replica.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_glob: bool,
    pub files: u64,
    pub bytes: u64,
    /// Columns, and fields inside them, whose values were compared.
    pub columns_compared: u64,
    pub bytes_billed: u64,
    pub differences: Vec<Difference>,
    pub kept: Vec<Kept>,
    pub not_checked: Vec<String>,
    pub error: Option<String>,
}

/// Bounds the partitions and files that are open at once, over all tables.
struct Readers {
    /// Twice `copies`, so that some are listed while others are read.
    partitions: Semaphore,
    places: Semaphore,
    size: usize,
}

impl Readers {
    /// A footer takes about a megabyte for each thousand columns, so a wide file counts for more.
    async fn turn(&self, leaves: usize) -> Result<SemaphorePermit<'_>, AcquireError> {
        self.places.acquire_many((leaves / 1000).clamp(1, self.size) as u32).await
    }
}

/// With `deep`, every value is read and compared too.
pub async fn verify(run: &Arc<Run>, work: Vec<Work>, deep: bool) -> Vec<TableReport> {
    // Decoding keeps a core busy and holds a row group; reading a footer mostly waits.
    let copies = run.config.concurrency.copies;
    let size = if deep { copies.min(2 * *CORES) } else { copies };
    let readers = Arc::new(Readers {
        partitions: Semaphore::new(2 * copies),
        places: Semaphore::new(size),
        size,
    });
    let task = |run: Arc<Run>, item: Work| {
        let readers = readers.clone();
        async move {
            let mut report = TableReport::default();
            let outcome = match item {
                Ok(job) => {
                    report.source = job.source.to_string();
                    report.replica = job.replica.to_string();
                    report.location = Some(job.location.to_string());
                    report.partition_filter = job.options.partition_filter.clone();
                    catch_panic(table::verify_table(&run, &job, deep, &readers, &mut report)).await
                }
                Err(unusable) => {
                    (report.source, report.replica) = (unusable.source, unusable.replica);
                    Err(unusable.error)
                }
            };
            report.error = outcome.err().map(|error| format!("{error:#}"));
            report.status = match (&report.error, report.differences.is_empty()) {
                (Some(_), _) => Status::Failed,
                (None, false) => Status::Differs,
                (None, true) => Status::Matches,
            };
            tracing::info!("{}: compared", report.replica);
            report
        }
    };
    run.for_each_table(stream::iter(work), task).await
}
