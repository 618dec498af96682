//! What the tables of one invocation share: clients, bounds, the budget and the way to stop.

mod budget;
mod clients;
mod collision;
mod expand;
mod gather;
pub mod large;
mod orphans;
mod panic;
mod staging;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Result;
use futures::{Stream, StreamExt};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::budget::{Budget, DEFAULT_MAX_COST};
pub use self::clients::{Stores, connect_google, new_run_id};
pub use self::expand::{Unusable, Work};
pub use self::panic::catch_panic;
pub use self::staging::Staging;
use crate::bigquery::{BigQuery, Interrupted, JobRef, Row, partition, partitions_sql};
use crate::catalog::Connected;
use crate::config::{Config, Replication, UploadOptions};
use crate::notify::Notifier;
use crate::plan::selection::Window;
use crate::plan::shard::Shard;
use crate::replica::iceberg::commit::{Commits, OpenStore, commits};
use crate::replica::{self, Replica};
use crate::retry::run_in_new_table_scope;
use crate::store::Store;
use crate::store::gcs::Gcs;
use crate::store::throttle::Throttle;
use crate::table::location::Location;
use crate::table::name::TableRef;
use crate::table::source::SourcePartition;

pub static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));

const STOP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// What the command line adds to a configuration.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `--table`; none means all.
    pub tables: Vec<String>,
    pub window: Window,
    pub force: bool,
    pub start_over: bool,
    pub archive_missing: bool,
    pub allow_data_loss: bool,
    pub max_cost: Option<f64>,
    pub shard: Shard,
}

pub struct Run {
    pub id: String,
    pub config: Config,
    pub options: Options,
    pub bigquery: BigQuery,
    pub gcs: Gcs,
    pub catalog: Connected,
    pub staging: Staging,
    pub budget: Budget,
    /// Slices between the start of their extract and the end of their copy.
    pub slices: Semaphore,
    pub extracts: Semaphore,
    pub copies: Semaphore,
    /// Comparisons of a copy with an archive. Each takes a core, and memory for row digests.
    pub comparisons: Semaphore,
    pub large_copies: large::Turns,
    pub gatherer: gather::Gatherer,
    /// Tidying that no slice should wait for, and that the run does.
    pub chores: TaskTracker,
    pub stop: CancellationToken,
    pub notifier: Notifier,
    throttles: Mutex<HashMap<u64, Throttle>>,
    stores: Arc<Stores>,
    jobs_started: AtomicU64,
    metadata_bytes: AtomicU64,
}

struct JobStores(Arc<Stores>, UploadOptions);

#[async_trait::async_trait]
impl OpenStore for JobStores {
    async fn open(&self, location: &Location) -> Arc<dyn Store> {
        self.0.open(location, &self.1).await
    }
}

impl Run {
    /// Makes no request.
    pub fn new(config: Config, options: Options) -> Result<Self> {
        crate::config::thrift::check_source_files(&config.source.site_files)?;
        let id = new_run_id();
        let (timeout, bounds) = (config.request_timeout, config.concurrency);
        let (bigquery, gcs) = connect_google(&config.source, timeout, &id)?;
        bigquery.google().share_quota(bounds.requests_per_second, options.shard.count as usize);
        Ok(Self {
            catalog: Connected::new(&config)?,
            staging: Staging::new(config.source.clone(), bigquery.clone(), gcs.clone()),
            budget: Budget::new(
                options.max_cost.unwrap_or(DEFAULT_MAX_COST),
                config.prices,
                bounds.queries,
            ),
            slices: Semaphore::new(bounds.extracts + bounds.copies),
            extracts: Semaphore::new(bounds.extracts),
            copies: Semaphore::new(bounds.copies),
            comparisons: Semaphore::new(2),
            large_copies: large::Turns::new(bounds.large_copies_per_core * *CORES),
            gatherer: Default::default(),
            chores: TaskTracker::new(),
            stop: CancellationToken::new(),
            notifier: Notifier::new(&config.events, &id)?,
            throttles: Mutex::default(),
            stores: Arc::new(Stores::new(gcs.clone(), timeout)),
            jobs_started: AtomicU64::new(0),
            metadata_bytes: AtomicU64::new(0),
            id,
            config,
            options,
            bigquery,
            gcs,
        })
    }

    pub fn replica(&self, job: &Replication) -> Box<dyn Replica> {
        replica::open(job, self.catalog.hive().cloned(), self.commits(job), self.stores(job))
    }

    pub fn commits(&self, job: &Replication) -> Arc<dyn Commits> {
        commits(&self.catalog, self.stores(job))
    }

    /// Any store, set up as `job` asks.
    pub fn stores(&self, job: &Replication) -> Arc<dyn OpenStore> {
        Arc::new(JobStores(self.stores.clone(), job.options.upload.clone()))
    }

    /// The store that holds `location`, set up as `job` asks.
    pub async fn store(&self, job: &Replication, location: &Location) -> Arc<dyn Store> {
        self.stores.open(location, &job.options.upload).await
    }

    /// Tables with the same limit share it.
    pub fn throttle(&self, job: &Replication) -> Option<Throttle> {
        let rate = job.options.upload.bytes_per_second()?;
        Some(
            self.throttles
                .lock()
                .expect("not poisoned")
                .entry(rate)
                .or_insert_with(|| Throttle::new(rate))
                .clone(),
        )
    }

    /// An id that no job has had. It also serves as the name of a table.
    pub fn new_job(&self, location: &str) -> JobRef {
        let number = self.jobs_started.fetch_add(1, Ordering::Relaxed);
        JobRef {
            id: format!("bqferry_{}_{number}", self.id.replace('-', "_")),
            location: location.to_owned(),
        }
    }

    /// Runs a query that reads no table's data, and so is outside the budget.
    pub async fn small_query(&self, query: &str, location: &str) -> Result<Vec<Row>> {
        let (rows, billed) = self.bigquery.small_query(query, location).await?;
        self.metadata_bytes.fetch_add(billed, Ordering::Relaxed);
        Ok(rows)
    }

    pub async fn partitions(
        &self,
        table: &TableRef,
        location: &str,
    ) -> Result<Vec<SourcePartition>> {
        self.small_query(&partitions_sql(table), location).await?.iter().map(partition).collect()
    }

    pub fn metadata_bytes_billed(&self) -> u64 {
        self.metadata_bytes.load(Ordering::Relaxed)
    }

    /// Abandons `work` when the run is stopped. Not for work that leaves something to tidy.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Interrupted.into()))
    }

    /// Gives `work` a few seconds to finish after the run is stopped, and then abandons it.
    pub async fn unless_stopped_for_long<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let patience = async {
            self.stop.cancelled().await;
            tokio::time::sleep(STOP_PATIENCE).await;
        };
        tokio::select! {
            outcome = work => outcome,
            () = patience => Err(Interrupted.into()),
        }
    }

    /// The outcome of `task` for each item, in order. Tasks run side by side, up to the bound on tables.
    ///
    /// `task` wraps its work in [`catch_panic`], so that a panic is reported as that table's error.
    pub async fn for_each_table<I, T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        self: &Arc<Self>,
        items: impl Stream<Item = I>,
        task: impl Fn(Arc<Self>, I) -> F,
    ) -> Vec<T> {
        let start = |(index, item)| {
            let running = tokio::spawn(run_in_new_table_scope(task(self.clone(), item)));
            async move {
                (
                    index,
                    running
                        .await
                        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
                )
            }
        };
        let running = items.enumerate().map(start).buffer_unordered(self.config.concurrency.tables);
        let mut outcomes: Vec<_> = running.collect().await;
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }
}
