//! The one job that changes the table.
//!
//! Its attempts have ids that follow from the load's, and the next starts only when the last is
//! known to have failed. So neither a repeated request nor, under one `load-id`, a repeated
//! command loads twice.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::shape::Shape;
use super::stage::{ReadFile, Staged};
use super::statements::{self, Bounds, PARTITIONS_PER_STATEMENT, Rows};
use super::{Task, explain};
use crate::bigquery::wire::Job;
use crate::bigquery::{JobRef, JobStatusUnknown};
use crate::config::loads::LoadMode;
use crate::google::GoogleError;
use crate::retry::retry;
use crate::table::digest::digest;
use crate::table::name::TableRef;
use crate::table::schema::{Field, walk};

/// How long BigQuery gets to say what became of a job that was given up on.
const LAST_WORD_WAIT: Duration = Duration::from_secs(15);

/// The job may yet succeed, or may have.
#[derive(Debug, thiserror::Error)]
#[error(
    "it is not known whether job {0} has loaded the rows; look at it with `bq show -j` before you append again. With --load-id, running again is always safe"
)]
pub struct Unknown(String);

pub struct Commit<'a> {
    /// Without a decorator.
    pub name: &'a TableRef,
    pub table: &'a Shape,
    pub within: Option<Bounds>,
    pub staged: &'a [Staged],
    pub rows: Rows,
    pub files: &'a [ReadFile],
}

impl Task<'_> {
    fn attempt(&self, number: u64) -> JobRef {
        let id = self.load.options.load_id.as_ref().unwrap_or(&self.name);
        let id = format!("bqferry_load_{}_{number}", digest(&(&self.load.destination, id)));
        JobRef { id, location: self.location.clone() }
    }

    /// The job by which an earlier command has made this load, if one has.
    pub async fn earlier_success(&self) -> Result<Option<String>> {
        while self.load.options.load_id.is_some() {
            let job = self.attempt(self.attempts.load(Ordering::Relaxed));
            match self.bigquery.attach(&job).await? {
                None => break,
                Some(earlier) if earlier.failure().is_none() => return Ok(Some(job.id)),
                Some(_) => self.attempts.fetch_add(1, Ordering::Relaxed),
            };
        }
        Ok(None)
    }

    pub async fn commit(&self, commit: &Commit<'_>) -> Result<()> {
        if let Some(files) = self.free_job(commit).await {
            match self.load_directly(commit, files).await {
                // Such as for more than 4,000 partitions. SQL can do more, or says better what is wrong.
                Err(error) if error.downcast_ref().is_some_and(is_refusal_of_load) => {
                    tracing::debug!("a load job cannot commit, so a query will: {error:#}");
                }
                outcome => return outcome,
            }
        }
        match self.insert(commit).await.map_err(anyhow::Error::downcast::<GoogleError>) {
            Ok(()) => Ok(()),
            Err(Ok(failure)) => {
                let search =
                    explain::failed_query(&failure, commit.files, &self.load.options.files);
                let explained = self.loader.stop.run_until_cancelled(search).await;
                Err(explained.unwrap_or_else(|| failure.into()))
            }
            Err(Err(other)) => Err(other),
        }
    }

    /// The load job that was tried on the temporary table, if the real one can take it as it is.
    async fn free_job(&self, commit: &Commit<'_>) -> Option<Value> {
        let options = &self.load.options;
        let [only] = commit.staged else { return None };
        let files = only.one_job.clone()?;
        if options.before_load.is_some()
            || commit.within.as_ref().is_some_and(|bounds| !bounds.is_partition)
            || !commit.rows.are_as_loaded
            || !are_alike(&only.fields, &commit.table.fields)
        {
            return None;
        }
        // A load brings a schema of its own, which has no policy tags.
        if walk(&commit.table.fields).iter().any(|(_, field)| field.protected) {
            return None;
        }
        // WRITE_TRUNCATE would remove them.
        let truncates = options.mode == LoadMode::Replace && commit.within.is_some();
        if truncates && self.bigquery.has_row_policies(commit.name).await.unwrap_or(true) {
            return None;
        }
        Some(files)
    }

    async fn load_directly(&self, commit: &Commit<'_>, files: Value) -> Result<()> {
        let disposition = match (self.load.options.mode, &commit.within) {
            (LoadMode::Append, _) => "WRITE_APPEND",
            (LoadMode::Replace, Some(_)) => "WRITE_TRUNCATE",
            // It keeps the schema, the policies and the constraints.
            (LoadMode::Replace, None) => "WRITE_TRUNCATE_DATA",
        };
        let once = || async {
            let job = self.attempt(self.attempts.fetch_add(1, Ordering::Relaxed));
            let outcome = self
                .bigquery
                .load(&job, files.clone(), (&self.load.destination, disposition), &self.loader.stop)
                .await;
            let finished = self.last_word(&job, outcome).await?;
            finished.failure().map_or(Ok(finished), |failure| Err(failure.into()))
        };
        let loaded = retry(once, needs_new_job).await?.statistics.load.output_rows.count();
        let expected = commit.staged[0].rows;
        ensure!(
            loaded == expected,
            "{loaded} rows went into the table and {expected} were checked, so a file changed meanwhile; look at the table"
        );
        Ok(())
    }

    async fn insert(&self, commit: &Commit<'_>) -> Result<()> {
        let Commit { name, table, within, staged, rows, .. } = commit;
        let may_need_several = within.as_ref().is_none_or(|bounds| !bounds.is_partition)
            && staged.iter().map(|group| group.rows).sum::<u64>() > PARTITIONS_PER_STATEMENT as u64;
        let mut starts = Vec::new();
        if let Some(query) = rows.partitions_sql(table).filter(|_| may_need_several) {
            let job = retry(|| self.query(&query, false), needs_new_job).await?;
            starts = self.unless_stopped(self.bigquery.rows(&job)).await?;
        }
        let starts = starts.iter().filter_map(|row| row.text(0)).collect_vec();
        let inserts = if staged.is_empty() {
            Vec::new()
        } else {
            rows.inserts(name, table, within.as_ref(), &starts)?
        };
        if inserts.len() > 1 {
            // BigQuery may hold each statement to the limit by itself.
            let allowance = self.loader.budget.allow(true).await;
            let fits = staged.iter().map(|group| group.bytes).sum::<u64>() * inserts.len() as u64
                <= allowance.bytes;
            allowance.settle(0);
            ensure!(fits, self.too_dear());
        }
        let statements = rows
            .clearing(name, table, within.as_ref(), &starts, &self.load.options)
            .into_iter()
            .chain(inserts)
            .collect_vec();
        if statements.is_empty() {
            return Ok(());
        }
        let script = statements::script(&statements);
        // A script can fail after its COMMIT.
        let may_repeat = |error: &anyhow::Error| statements.len() == 1 && needs_new_job(error);
        retry(|| self.query(&script, true), may_repeat).await.map(drop)
    }

    async fn query(&self, query: &str, commits: bool) -> Result<JobRef> {
        let job = if commits {
            self.attempt(self.attempts.fetch_add(1, Ordering::Relaxed))
        } else {
            self.new_job()
        };
        tracing::debug!("query {}: {query}", job.id);
        let allowance = self.loader.budget.allow(true).await;
        let mut outcome =
            self.bigquery.query(&job, query, allowance.bytes, &self.loader.stop).await;
        if commits {
            outcome = self.last_word(&job, outcome).await;
        }
        let billed =
            outcome.as_ref().map_or(0, |job| job.statistics.query.total_bytes_billed.count());
        self.billed.fetch_add(billed, Ordering::Relaxed);
        let may_be_billed =
            |error: &anyhow::Error| error.is::<Unknown>() || error.is::<JobStatusUnknown>();
        if !outcome.as_ref().is_err_and(may_be_billed) {
            allowance.settle(billed);
        }
        match outcome?.failure() {
            Some(failure) if failure.reason() == "bytesBilledLimitExceeded" => {
                bail!(self.too_dear())
            }
            Some(failure) => Err(failure.into()),
            None => Ok(job),
        }
    }

    fn too_dear(&self) -> String {
        format!(
            "converting the rows would cost more than the --max-cost of ${}, so the table is as it was; a higher --max-cost allows it",
            self.loader.budget.max_cost
        )
    }

    /// A job that was cancelled, or lost sight of, may have succeeded all the same.
    async fn last_word(&self, job: &JobRef, outcome: Result<Job>) -> Result<Job> {
        let Err(error) = outcome else { return outcome };
        match tokio::time::timeout(LAST_WORD_WAIT, self.bigquery.attach(job)).await {
            Ok(Ok(Some(finished))) if finished.failure().is_none() => Ok(finished),
            Ok(Ok(_)) => Err(error),
            _ => Err(anyhow::anyhow!("{error:#}")).context(Unknown(job.id.clone())),
        }
    }
}

fn needs_new_job(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(GoogleError::needs_new_job)
}

fn is_refusal_of_load(error: &GoogleError) -> bool {
    ["invalid", "resourcesExceeded", "quotaExceeded"].contains(&error.reason())
}

fn are_alike(loaded: &[Field], own: &[Field]) -> bool {
    let is_alike = |(loaded, own): (&Field, &Field)| {
        loaded.is_named(&own.name) && are_alike(loaded.children(), own.children())
    };
    loaded.len() == own.len() && loaded.iter().zip(own).all(is_alike)
}
