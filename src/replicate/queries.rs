//! The billed queries of one table: within the budget, and never paid for twice.
//!
//! Each query is noted in the replica before it starts, and the note is removed with its table.
//! Notes that remain are a killed run's, and the next run takes over those queries.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{Replan, protection};
use crate::bigquery::{BigQuery, JobRef, JobStatusUnknown, Row};
use crate::config::Replication;
use crate::google::{GoogleError, found};
use crate::housekeep::ABANDONED_AFTER;
use crate::plan::reshape::Staged;
use crate::replica::ledger::{Documents, QUERIES};
use crate::retry::retry;
use crate::run::Run;
use crate::table::name::TableRef;

const CONCURRENT_REQUESTS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub job_id: String,
    pub table: Option<TableRef>,
    /// Digests of what the result holds, each equal only if the source and the settings are.
    pub contents: Vec<String>,
    /// When the source was read, if that was before the job: see [`Queries::read_as_of`].
    pub as_of_ms: Option<u64>,
}

/// A temporary table that is ready.
#[derive(Clone, Debug)]
pub struct StagedTable {
    pub name: TableRef,
    pub read_ms: u64,
}

pub struct Queries<'a> {
    run: &'a Run,
    job: &'a Replication,
    location: String,
    /// `None` if the replica must not be written to.
    records: Option<Documents>,
    billed: AtomicU64,
    as_of_ms: OnceLock<u64>,
    inherited: OnceCell<Vec<Note>>,
    to_remove: Mutex<Vec<Note>>,
}

impl<'a> Queries<'a> {
    pub fn new(
        run: &'a Run,
        job: &'a Replication,
        location: &str,
        records: Option<Documents>,
    ) -> Self {
        let (billed, as_of_ms, inherited, to_remove) = Default::default();
        let location = location.to_owned();
        Self { run, job, location, records, billed, as_of_ms, inherited, to_remove }
    }

    /// Says that the queries from now on see the source as it was at an earlier time.
    pub fn read_as_of(&self, read_ms: u64) {
        self.as_of_ms.get_or_init(|| read_ms);
    }

    /// A run beside this one deletes a temporary table once it has published what that holds.
    pub fn replan_if_table_is_gone(&self, error: anyhow::Error) -> anyhow::Error {
        let own = self.to_remove.lock().expect("not poisoned");
        let notes = own.iter().chain(self.inherited.get().into_iter().flatten());
        let mut tables = notes.filter_map(|note| note.table.as_ref());
        match error.downcast_ref::<GoogleError>().filter(|cause| cause.is_not_found()) {
            Some(cause) if tables.any(|table| cause.words().contains(&table.table_id)) => {
                Replan(format!("a temporary table is gone ({})", cause.words())).into()
            }
            _ => error,
        }
    }

    pub fn bytes_billed(&self) -> u64 {
        self.billed.load(Ordering::Relaxed)
    }

    /// The rows of `query`. An earlier result is used if it has the same `identity`.
    pub async fn rows(&self, query: &str, identity: Option<String>) -> Result<Vec<Row>> {
        let contents = Vec::from_iter(identity);
        if let Some((note, _)) = self.take_over_same(&contents).await? {
            match self.run.bigquery.rows(&self.job_ref(&note)).await {
                Ok(rows) => return Ok(rows),
                Err(error) => tracing::debug!("an earlier query's result is gone: {error:#}"),
            }
        }
        let (note, _) = self.run_query(&Statement::Select(query), &contents).await?;
        self.run.unless_stopped(self.run.bigquery.rows(&self.job_ref(&note))).await
    }

    /// Makes a temporary table, unless an earlier run made one with the same `contents`.
    pub async fn stage(&self, staged: &Staged, contents: &[String]) -> Result<StagedTable> {
        let (note, read_ms) = match self.take_over_same(contents).await? {
            Some(earlier) => earlier,
            None => self.run_query(&Statement::Create(staged), contents).await?,
        };
        Ok(StagedTable { name: note.table.expect("its statement creates a table"), read_ms })
    }

    /// The notes that other runs have left.
    pub async fn inherited(&self) -> Result<&[Note]> {
        let Some(records) = self.records.as_ref().filter(|_| !self.run.options.force) else {
            return Ok(&[]);
        };
        let read = || async {
            let listed = records
                .list(QUERIES)
                .await?
                .into_iter()
                .filter(|note| note.age < ABANDONED_AFTER / 2);
            let notes = stream::iter(listed)
                .map(|note| async move { records.read::<Note>(&note.key).await });
            let notes: Vec<_> = notes.buffered(CONCURRENT_REQUESTS).try_collect().await?;
            anyhow::Ok(notes.into_iter().flatten().collect())
        };
        Ok(self.run.unless_stopped(self.inherited.get_or_try_init(read)).await?)
    }

    /// Waits for another run's query, and gives its read time if its result can be used.
    pub async fn take_over(&self, note: &Note) -> Result<Option<u64>> {
        let finished = self
            .run
            .unless_stopped(async { Ok(self.run.bigquery.attach(&self.job_ref(note)).await?) })
            .await?;
        let Some(finished) = finished.filter(|finished| finished.failure().is_none()) else {
            return Ok(None);
        };
        protection::check_job(self.job, &finished)?;
        if let Some(table) = &note.table
            && found(self.run.bigquery.table(table).await)?.is_none()
        {
            return Ok(None);
        }
        tracing::info!(
            "{}: using the result of query {}, which an earlier run paid for",
            self.job.replica,
            note.job_id
        );
        Ok(Some(note.as_of_ms.unwrap_or(finished.read_ms())))
    }

    async fn take_over_same(&self, contents: &[String]) -> Result<Option<(Note, u64)>> {
        if contents.is_empty() {
            return Ok(None);
        }
        for note in self.inherited().await?.iter().filter(|note| note.contents == contents) {
            // A query that is still running when this run is stopped stays for the next.
            let taken = self.take_over(note).await?;
            self.to_remove.lock().expect("not poisoned").push(note.clone());
            if let Some(read_ms) = taken {
                return Ok(Some((note.clone(), read_ms)));
            }
        }
        Ok(None)
    }

    /// Takes on the removal of inherited results that hold nothing but what is `done`. The run
    /// that made one may be alive, and must not lose what it has yet to publish.
    pub async fn adopt_finished(&self, done: &HashSet<String>) -> Result<()> {
        let finished = self
            .inherited()
            .await?
            .iter()
            .filter(|note| note.contents.iter().all(|held| done.contains(held)));
        self.to_remove
            .lock()
            .expect("not poisoned")
            .extend(finished.filter(|note| !note.contents.is_empty()).cloned());
        Ok(())
    }

    async fn run_query(
        &self,
        statement: &Statement<'_>,
        contents: &[String],
    ) -> Result<(Note, u64)> {
        let has_reason = |error: &anyhow::Error, test: fn(&GoogleError) -> bool| {
            error.downcast_ref().is_some_and(test)
        };
        let is_over_limit = |error: &anyhow::Error| {
            has_reason(error, |error| error.reason() == "bytesBilledLimitExceeded")
        };
        let attempts = |everything| {
            retry(
                move || self.attempt(statement, contents, everything),
                move |error| has_reason(error, GoogleError::needs_new_job),
            )
        };
        match attempts(false).await {
            Err(error) if is_over_limit(&error) => match attempts(true).await {
                Err(error) if is_over_limit(&error) => bail!(
                    "a query would take the run past its --max-cost of ${}, so it was stopped free of charge; \
                     `bqferry plan` prices the run, and a higher --max-cost allows it. {}",
                    self.run.budget.max_cost,
                    error.downcast_ref().map(GoogleError::words).unwrap_or_default()
                ),
                outcome => outcome,
            },
            outcome => outcome,
        }
    }

    async fn attempt(
        &self,
        statement: &Statement<'_>,
        contents: &[String],
        everything: bool,
    ) -> Result<(Note, u64)> {
        let (run, job) = (self.run, self.run.new_job(&self.location));
        let (table, query) = match statement {
            Statement::Select(query) => (None, (*query).to_owned()),
            Statement::Create(staged) => {
                let table = run
                    .unless_stopped(run.staging.table(&self.job.source, &self.location, &job.id))
                    .await?;
                let query = staged.create_sql(&table, BigQuery::STAGING_HOURS);
                (Some(table), query)
            }
        };
        let as_of_ms = self.as_of_ms.get().copied();
        let note = Note { job_id: job.id.clone(), table, contents: contents.to_vec(), as_of_ms };
        let allowance =
            run.unless_stopped(async { Ok(run.budget.allow(everything).await) }).await?;
        self.to_remove.lock().expect("not poisoned").push(note.clone());
        if let Some(records) = self.records.as_ref().filter(|_| !contents.is_empty())
            && let Err(error) = records.write(&format!("{QUERIES}{}", job.id), &note).await
        {
            allowance.settle(0);
            return Err(error);
        }
        tracing::debug!("{}: query {}: {query}", self.job.replica, job.id);
        let finished = match run.bigquery.query(&job, &query, allowance.bytes, &run.stop).await {
            // After any other error the query may have run, so its whole allowance counts as spent.
            Err(error) if error.is::<GoogleError>() && !error.is::<JobStatusUnknown>() => {
                allowance.settle(0);
                return Err(error);
            }
            finished => finished?,
        };
        let billed = finished.statistics.query.total_bytes_billed.count();
        allowance.settle(billed);
        self.billed.fetch_add(billed, Ordering::Relaxed);
        if let Some(error) = finished.failure() {
            return Err(error.into());
        }
        protection::check_job(self.job, &finished)?;
        Ok((note, as_of_ms.unwrap_or(finished.read_ms())))
    }

    /// Deletes the temporary tables and their notes. What this misses expires by itself.
    pub async fn clean(&self) {
        let notes = std::mem::take(&mut *self.to_remove.lock().expect("not poisoned"));
        let cleaned = async {
            if let Some(records) = &self.records {
                let noted = notes.iter().filter(|note| !note.contents.is_empty());
                records
                    .delete(
                        noted.map(|note| format!("{QUERIES}{}", note.job_id)).collect::<Vec<_>>(),
                    )
                    .await?;
            }
            anyhow::Ok(())
        };
        let tables: Vec<_> = notes.iter().filter_map(|note| note.table.clone()).collect();
        let deletes = stream::iter(tables)
            .map(|table| async move { self.run.bigquery.delete_table(&table).await });
        let (noted, deleted) = tokio::join!(
            cleaned,
            deletes.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>()
        );
        if let Err(error) = noted.and(deleted.map_err(Into::into)) {
            tracing::warn!("{}: a temporary table is left to expire: {error:#}", self.job.replica);
        }
    }

    fn job_ref(&self, note: &Note) -> JobRef {
        JobRef { id: note.job_id.clone(), location: self.location.clone() }
    }
}

enum Statement<'a> {
    Select(&'a str),
    Create(&'a Staged),
}
