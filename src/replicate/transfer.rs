//! One slice from BigQuery into a fresh folder of the replica, verified.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail};
use backon::Retryable;
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::archive::compare_with_archive;
use super::inspect::inspect;
use super::relay::relay;
use super::reshape::{Export, Reshaper};
use super::values::FileIndex;
use super::{Replan, protection};
use crate::bigquery::storage::Expired;
use crate::bigquery::wire::Job;
use crate::config::TransferBy;
use crate::files::statistics::is_bookkeeping;
use crate::files::{Contents, StoredFile, mismatch};
use crate::google::{GoogleError, found};
use crate::plan::blueprint::Blueprint;
use crate::plan::reshape::Reading;
use crate::plan::slices::Slice;
use crate::plan::steps::{Decision, Steps};
use crate::replica::FinishedSlice;
use crate::replica::ledger::{Documents, attempt_folder, data_file_name};
use crate::retry::{backoff, spawn_in_table_scope};
use crate::run::Run;
use crate::store::Damaged;
use crate::store::gcs::StagedFile;
use crate::store::throttle::Throttle;
use crate::table::location::Location;
use crate::table::name::file_column_name;
use crate::table::retention::Retention;
use crate::table::state::Provenance;
use crate::table::value::SliceKey;

/// Each uses one of the day's extract jobs, so there are fewer than for a mere request.
const MAX_JOB_RETRIES: usize = 3;

/// Only [`Transfer::take`] and a rewrite make one, so only what was verified can be published.
pub struct Verified {
    slice: FinishedSlice,
    started: SystemTime,
}

impl Verified {
    /// For files whose row count has been checked against those that they were made from.
    pub(super) fn from_rewrite(slice: FinishedSlice, started: SystemTime) -> Self {
        Self { slice, started }
    }

    /// Whether it was made from the partition's own files, and not from the source.
    pub fn is_rewrite(&self) -> bool {
        self.slice.rewritten_from.is_some()
    }

    pub fn slice(&self) -> &FinishedSlice {
        &self.slice
    }

    /// Roughly, in bytes.
    pub fn memory(&self) -> usize {
        self.slice.files.iter().map(StoredFile::memory).sum()
    }

    /// By the wall clock, which unlike a timer goes on while the machine sleeps.
    pub fn age(&self) -> std::time::Duration {
        self.started.elapsed().unwrap_or_default()
    }
}

/// An export that is whole in itself, and is not what the metadata promised.
#[derive(Debug, thiserror::Error)]
#[error("{0}, so it is not published; run again, and report it if it stays so")]
struct Differs(String);

#[derive(Debug, thiserror::Error)]
#[error("BigQuery reports {reported} files and the staging bucket has {found}; run again")]
struct FilesMissing {
    reported: u64,
    found: usize,
}

/// A file in the slice's folder, not yet checked against the source.
pub struct Arrived {
    pub location: Location,
    pub size: u64,
    pub contents: Contents,
}

/// When BigQuery read a slice, and the files that came of it.
pub type Copied = (u64, Vec<StoredFile>);

pub struct Transfer<'a> {
    pub run: &'a Arc<Run>,
    pub plan: &'a Blueprint,
    pub reshaper: &'a Reshaper<'a>,
    pub steps: &'a Steps,
    /// Read only if `steps` has comparisons.
    pub file_index: FileIndex,
    pub data: &'a Documents,
    /// The attempt that every slice begins with.
    pub first_attempt: u32,
    /// The last attempt that any slice of the table has made.
    pub attempts: &'a AtomicU32,
    /// See [`super::TableReport::read_bytes`].
    pub read_bytes: &'a AtomicU64,
}

impl Transfer<'_> {
    /// `None` if the slice turns out to have no rows and is better left out.
    pub async fn take(&self, export: &Export) -> Result<Option<Verified>> {
        let outcome = match self.with_retries(export, self.first_attempt).await {
            Err(error) if self.is_suspect(&error) => self.retake(export, error).await,
            outcome => outcome.map(Some),
        };
        let name = export.slice.key.name(&self.plan.selection.keys);
        if name.is_empty() { outcome } else { outcome.with_context(|| format!("partition {name}")) }
    }

    /// `None` if `copy` may replace the replica's partition. Otherwise its files are deleted.
    pub async fn check_overlap(&self, copy: &Verified) -> Result<Option<Decision>> {
        let Some((live, overlap)) = self.steps.comparisons.get(&copy.slice.key) else {
            return Ok(None);
        };
        let compared = async {
            let _permit = self.run.comparisons.acquire().await?;
            compare_with_archive(
                self.run,
                self.plan,
                (live, &self.file_index),
                &copy.slice,
                *overlap,
            )
            .await
        };
        let result = self.run.unless_stopped(compared).await;
        if !matches!(result, Ok(None)) {
            discard(self.data, &copy.slice.folder).await;
        }
        result
    }

    /// The directory for one attempt at a partition.
    pub fn get_directory(&self, key: &SliceKey, attempt: u32) -> Location {
        let path = [attempt_folder(&self.run.id, attempt), key.folder(&self.plan.selection.keys)]
            .join("/");
        self.data.folder.join(path.trim_end_matches('/'))
    }

    fn is_suspect(&self, error: &anyhow::Error) -> bool {
        error.is::<Differs>() || error.downcast_ref().is_some_and(GoogleError::is_not_found)
    }

    /// Takes a slice of a busy table once more, from a copy that cannot change.
    async fn retake(&self, export: &Export, error: anyhow::Error) -> Result<Option<Verified>> {
        let run = self.run;
        let Some(before) = export
            .slice
            .table
            .filter(|_| export.read_ms.is_none())
            .map(|index| &self.plan.source.tables()[index])
        else {
            let is_gone = found(run.bigquery.table(&export.whole_table().0).await)?.is_none();
            return Err(if is_gone {
                Replan("a temporary table is gone".into()).into()
            } else {
                error
            });
        };
        let now = found(run.bigquery.table(&before.name).await)?;
        let Some(now) =
            now.filter(|now| (now.created_ms, &now.fields) == (before.created_ms, &before.fields))
        else {
            return Err(Replan(format!("{} was redefined while it was read", before.name)).into());
        };
        if now.stamp() == before.stamp() && now.stamp_is_complete() && before.stamp_is_complete() {
            return Err(error);
        }
        tracing::info!(
            "{}: the source changed under an export, so it is frozen and taken again",
            self.plan.job.replica
        );
        let spread = self
            .plan
            .spreads(std::slice::from_ref(&export.slice), &Reading::default())
            .into_iter()
            .flatten()
            .next();
        let frozen =
            self.reshaper.run(spread.context("one slice is one query")?, false).await?.pop();
        match frozen.filter(|frozen| frozen.rows > 0 || self.plan.selection.keys.is_empty()) {
            Some(frozen) => self.with_retries(&frozen, self.next_attempt()).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn next_attempt(&self) -> u32 {
        self.attempts.fetch_add(1, Ordering::Relaxed) + 1
    }

    async fn with_retries(&self, export: &Export, first_attempt: u32) -> Result<Verified> {
        let (mut first_attempt, first_read_ms) = (Some(first_attempt), OnceLock::new());
        let attempt = || {
            let number = first_attempt.take().unwrap_or_else(|| self.next_attempt());
            self.attempt(export, number, &first_read_ms)
        };
        let (is_streamed, mut has_expired) = (self.is_streamed(), false);
        let may_pass = |error: &anyhow::Error| {
            // A slice that outlasts two sessions would pay for its egress again and again.
            error.is::<Expired>() && !std::mem::replace(&mut has_expired, true)
                // An extracted file has had its own second tries.
                || error.is::<Damaged>() && is_streamed
                || error.is::<FilesMissing>()
                || error.downcast_ref().is_some_and(GoogleError::needs_new_job)
        };
        let notify = |error: &anyhow::Error, _| {
            let what = if is_streamed { "read session" } else { "extract" };
            tracing::warn!("{}: starting a new {what}: {error:#}", self.plan.job.replica)
        };
        attempt.retry(backoff().with_max_times(MAX_JOB_RETRIES)).when(may_pass).notify(notify).await
    }

    fn is_streamed(&self) -> bool {
        self.plan.job.options.transfer == TransferBy::Stream
    }

    /// Leaves nothing in staging, and nothing in the replica unless it succeeds.
    async fn attempt(
        &self,
        export: &Export,
        attempt: u32,
        first_read_ms: &OnceLock<u64>,
    ) -> Result<Verified> {
        let (folder, started) = (self.get_directory(&export.slice.key, attempt), SystemTime::now());
        let mut may_have_written = false;
        let copied = if self.is_streamed() {
            let copied = super::stream::copy(self, export, &folder, first_read_ms).await;
            may_have_written = first_read_ms.get().is_some();
            copied
        } else {
            self.extract(export, &folder, &mut may_have_written).await
        };
        let slice = copied.and_then(|copied| self.verify(export, &folder, copied));
        if slice.is_err() && may_have_written {
            discard(self.data, &folder).await;
        }
        Ok(Verified { slice: slice?, started })
    }

    fn verify(&self, export: &Export, folder: &Location, copied: Copied) -> Result<FinishedSlice> {
        let (read_ms, files) = copied;
        let rows = files.iter().map(|file| file.rows).sum();
        if rows != export.rows {
            bail!(Differs(format!(
                "the export has {rows} rows and the source has {}",
                export.rows
            )));
        }
        let provenance = Provenance {
            run_id: self.run.id.clone(),
            read_ms: export.read_ms.unwrap_or(read_ms),
            fingerprint: export.slice.fingerprint.clone(),
            shape: self.plan.shape.clone(),
            feeds: export.slice.feeds.clone(),
            rows,
            files: files.len() as u64,
            bytes: files.iter().map(|file| file.bytes).sum(),
        };
        let Slice { key, feeds, .. } = &export.slice;
        Ok(FinishedSlice {
            retention: Retention::Live(self.plan.get_expiry(key, feeds.as_deref())),
            may_replace_archive: self.steps.replaced_archives.contains(key),
            ..FinishedSlice::new(key.clone(), folder.clone(), provenance, files)
        })
    }

    async fn extract(
        &self,
        export: &Export,
        folder: &Location,
        may_have_written: &mut bool,
    ) -> Result<Copied> {
        let (run, plan) = (self.run, self.plan);
        let location = &plan.source.table.location;
        let job = run.new_job(location);
        let is_direct = self.data.store.inlet().is_none();
        let destination = if is_direct {
            folder.clone()
        } else {
            run.unless_stopped(run.staging.folder(location)).await?.join(&run.id).join(&job.id)
        };

        let mut staged = None;
        let outcome = async {
            let turn = run.unless_stopped(async { Ok(run.extracts.acquire().await?) }).await?;
            let finished = run
                .bigquery
                .extract(
                    &job,
                    &export.table,
                    &destination,
                    (plan.mapping.format, plan.job.options.codec),
                    &run.stop,
                )
                .await?;
            drop(turn);
            protection::check_job(&plan.job, &finished)?;
            let files = run.unless_stopped(async { Ok(run.gcs.list(&destination).await?) }).await?;
            run.unless_stopped(self.copy(export, &finished, staged.insert(files), folder)).await
        };
        let outcome = outcome.await;
        *may_have_written = is_direct || staged.is_some();
        if !is_direct {
            self.clear_staging(destination, staged);
        }
        outcome
    }

    async fn copy(
        &self,
        export: &Export,
        finished: &Job,
        files: &[StagedFile],
        folder: &Location,
    ) -> Result<Copied> {
        let (plan, format) = (self.plan, self.plan.mapping.format);
        if finished.files_written() != files.len() as u64 {
            bail!(FilesMissing { reported: finished.files_written(), found: files.len() });
        }
        // Each file is a task, so that one table can use every core.
        let start = |(index, file): (usize, StagedFile)| {
            let (run, store) = (self.run.clone(), self.data.store.clone());
            let location = match store.inlet() {
                Some(_) => folder.join(&data_file_name(index, format.extension())),
                None => Location { path: file.name.clone(), ..folder.clone() },
            };
            let throttle = run.throttle(&plan.job);
            AbortOnDropHandle::new(spawn_in_table_scope(async move {
                let _paced = OptionFuture::from(throttle.as_ref().map(Throttle::turn)).await;
                let relayed = store.inlet().map_or(0, |_| file.size);
                let large = run.large_copies.take(relayed).await;
                let _turn = run.copies.acquire().await?;
                let (gcs, key) = (run.gcs.throttled(throttle.clone()), &location.path);
                let contents = match store.inlet() {
                    Some(_) => relay(&gcs, &file, store.as_ref(), key, format, large).await?,
                    None => inspect(store.as_ref(), key, file.size, format).await?,
                };
                anyhow::Ok(Arrived { location, size: file.size, contents })
            }))
        };
        let mut copies = stream::iter(files.to_vec())
            .enumerate()
            .map(start)
            .buffer_unordered(self.run.config.concurrency.copies);
        let mut stored = Vec::new();
        while let Some(arrived) = copies.try_next().await.map_err(|error| anyhow!(error))? {
            stored.push(self.accept(export, arrived?)?);
        }
        Ok((finished.read_ms(), stored))
    }

    /// Checks a file's columns. Only Iceberg needs their statistics, which outweigh all the rest.
    pub fn accept(&self, export: &Export, mut file: Arrived) -> Result<StoredFile> {
        if !self.plan.job.options.iceberg {
            file.contents.statistics = Default::default();
        }
        match mismatch(&export.leaves, &file.contents.leaves, |path| self.is_spare(path)) {
            Some(difference) => bail!(Differs(difference)),
            None => Ok(file.contents.stored_at(file.location, file.size)),
        }
    }

    /// Columns that are in the files and not declared, and that no reader looks at.
    fn is_spare(&self, path: &str) -> bool {
        let mut key_columns = self.plan.selection.keys.iter().filter_map(|key| key.column());
        is_bookkeeping(path)
            || key_columns.any(|column| file_column_name(column).eq_ignore_ascii_case(path))
    }

    fn clear_staging(&self, folder: Location, listed: Option<Vec<StagedFile>>) {
        let gcs = self.run.gcs.clone();
        self.run.chores.spawn(async move {
            let cleared = async {
                let files = match listed {
                    Some(files) => files,
                    None => found(gcs.list(&folder).await)?.unwrap_or_default(),
                };
                gcs.delete(&files).await
            };
            if let Err(error) = cleared.await {
                tracing::warn!("{folder} is left for housekeeping: {error}");
            }
        });
    }
}

/// Deletes a folder that the catalog has never pointed to. Housekeeping gets what this misses.
pub async fn discard(data: &Documents, folder: &Location) {
    let discarded = async {
        let objects = data.store.list(&folder.key("")).await?;
        data.store.delete(&objects.into_iter().map(|object| object.key).collect::<Vec<_>>()).await
    };
    if let Err(error) = discarded.await {
        tracing::warn!("{folder} is left for housekeeping: {error:#}");
    }
}
