//! Deletes what replicas no longer use, and the leavings of runs that died.

mod rules;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;

use self::rules::{LivePaths, Record};
use crate::config::Replication;
use crate::replica::iceberg::INDEX;
use crate::replica::ledger::{
    Ledger, OPEN, PENDING, PREVIOUS_LOCATIONS, QUERIES, RETIRED, RUNS, SLICES, is_own_manifest,
    run_of,
};
use crate::replica::ownership::{Claim, Owner, recorded_owner};
use crate::replica::{Expiry, Replica};
use crate::run::{Run, Work, catch_panic};
use crate::store::{Inlet, Object, UnfinishedUpload};
use crate::table::location::Location;
use crate::table::state::ReplicaState;

/// What was never published waits this long, since its run may be alive. Runs publish nothing
/// that is older than half of it.
pub const ABANDONED_AFTER: Duration = Duration::from_hours(24);

const CONCURRENT_REQUESTS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub dry_run: bool,
    /// List all that we ever wrote, even if no record says that a run died.
    pub thorough: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    pub source: String,
    pub replica: String,
    /// In a dry run, what would be deleted.
    pub deleted: Vec<String>,
    pub files_deleted: u64,
    pub bytes_deleted: u64,
    pub uploads_aborted: u64,
    pub error: Option<String>,
}

pub async fn housekeep(
    run: &Arc<Run>,
    work: impl Stream<Item = Work>,
    options: Options,
) -> Vec<TableReport> {
    let task = |run: Arc<Run>, item: Work| async move {
        let mut report = TableReport::default();
        let outcome = match item {
            Ok(job) => {
                (report.source, report.replica) = (job.source.to_string(), job.replica.to_string());
                run.unless_stopped(catch_panic(keep_table(&run, &job, options, &mut report))).await
            }
            Err(unusable) => {
                (report.source, report.replica) = (unusable.source, unusable.replica);
                Err(unusable.error)
            }
        };
        TableReport { error: outcome.err().map(|error| format!("{error:#}")), ..report }
    };
    let (mut reports, staging) = tokio::join!(
        run.for_each_table(work, task),
        run.unless_stopped(clear_staging(run, options))
    );
    if let Err(error) = staging {
        tracing::warn!("cannot clear what dead runs left in `staging-location`: {error:#}");
    }
    if run.options.tables.is_empty() {
        match run.unless_stopped(clean_dropped_replicas(run, options)).await {
            Ok(dropped) => reports.extend(dropped),
            Err(error) => tracing::warn!(
                "cannot delete the files of replicas dropped under a glob: {error:#}"
            ),
        }
    }
    reports
}

/// No entry selects a replica that was dropped after its table left a glob.
async fn clean_dropped_replicas(run: &Run, options: Options) -> Result<Vec<TableReport>> {
    let mut reports = Vec::new();
    let jobs = run.list_dropped_replicas().await?;
    for job in jobs.iter().filter(|job| run.options.shard.leads(&job.replica)) {
        let (source, replica) = (job.source.to_string(), job.replica.to_string());
        let mut report = TableReport { source, replica, ..TableReport::default() };
        let result = keep_table(run, job, options, &mut report).await;
        report.error = result.err().map(|error| format!("{error:#}"));
        if !options.dry_run
            && report.error.is_none()
            && find_due(run, job, true).await?.is_some_and(|due| due.pending.is_empty())
        {
            run.forget_dropped_replica(job).await?;
        }
        reports.push(report);
    }
    Ok(reports)
}

/// A bucket that bqferry made empties itself. A user's own has only this.
async fn clear_staging(run: &Run, options: Options) -> Result<()> {
    let Some(folder) = run.staging.configured_folder().filter(|_| !options.dry_run) else {
        return Ok(());
    };
    let mut files = run.gcs.list(&folder).await?;
    files.retain(|file| {
        run.gcs.age(file) >= ABANDONED_AFTER
            && file.name.rsplit('/').nth(1).is_some_and(|job| job.starts_with("bqferry_"))
    });
    Ok(run.gcs.delete(&files).await?)
}

/// What a table's records say is waiting.
struct Due {
    owner: Owner,
    pending: Vec<Object>,
    dead_runs: Vec<String>,
    stale_notes: Vec<String>,
}

/// Whether housekeeping after a run that changed nothing has anything to do, or cannot tell.
pub async fn is_due(run: &Run, job: &Replication) -> bool {
    !matches!(find_due(run, job, false).await, Ok(None))
}

async fn find_due(run: &Run, job: &Replication, thorough: bool) -> Result<Option<Due>> {
    if job.options.keep_orphans {
        return Ok(None);
    }
    let store = run.store(job, &job.location).await;
    let Some(owner) = recorded_owner(store.clone(), &job.location).await? else { return Ok(None) };
    let pending = Ledger::new(store, &job.location, &owner.uuid).records.list(PENDING).await?;
    let old = |prefix: &str, age: Duration| -> Vec<String> {
        pending
            .iter()
            .filter(|entry| entry.key.starts_with(prefix) && entry.age >= age)
            .map(|entry| entry.key.clone())
            .collect()
    };
    let (dead_runs, stale_notes) = (old(OPEN, ABANDONED_AFTER), old(QUERIES, ABANDONED_AFTER));
    let is_tidy = dead_runs.is_empty()
        && stale_notes.is_empty()
        && [RETIRED, PREVIOUS_LOCATIONS]
            .iter()
            .all(|prefix| old(prefix, run.config.grace).is_empty());
    Ok((thorough || !is_tidy || !owner.registered).then_some(Due {
        owner,
        pending,
        dead_runs,
        stale_notes,
    }))
}

async fn keep_table(
    run: &Run,
    job: &Replication,
    options: Options,
    report: &mut TableReport,
) -> Result<()> {
    let Some(due) = find_due(run, job, options.thorough).await? else { return Ok(()) };
    let Due { owner, pending, dead_runs, stale_notes } = due;
    let sweeps = options.thorough || !dead_runs.is_empty();
    let store = run.store(job, &job.location).await;

    // The files of a table that was renamed, or of another that came here, are not ours to judge.
    let replica = run.replica(job);
    let state = replica.state().await?;
    let mut claim = Claim::assess(job, store, replica.as_ref(), state.as_ref(), false)
        .await
        .context("nothing is deleted")?;
    if claim.owner.uuid != owner.uuid {
        return Ok(());
    }
    if claim.owner.registered && !options.dry_run {
        // A run that died just after creating the table has not recorded that it exists.
        claim.set_registered(true).await?;
    }
    let ledger = run.ledger(job, &owner.uuid, state.as_ref()).await;
    let mut keeper =
        Keeper { ledger, uuid: &owner.uuid, replica: replica.as_ref(), options, report };
    let mut records = keeper.read_records(&pending).await?;
    let mut spent = stale_notes;
    let iceberg = state.as_ref().filter(|state| state.iceberg.is_some());
    if let Some(state) = iceberg {
        spent.extend(keeper.old_indexes(state).await?);
    }
    let is_off = iceberg
        .and_then(|state| state.properties.get("gc.enabled"))
        .is_some_and(|on| on.eq_ignore_ascii_case("false"));
    if keeper.ledger.data.folder.is_managed() {
        spent.extend(records.into_iter().filter_map(|record| record.key).chain(dead_runs));
    } else if !is_off {
        // Others may have expired snapshots too, which leaves no record.
        if sweeps || iceberg.is_some() {
            let objects = keeper.ledger.data.list("").await?;
            let objects = keeper.expire_snapshots(objects, run.config.grace).await?;
            spent.extend(keeper.sweep(objects, &mut records, &dead_runs).await?);
        }
        spent.extend(keeper.delete_expired(&records, run.config.grace).await?);
        for record in pending.iter().filter(|entry| entry.key.starts_with(PREVIOUS_LOCATIONS)) {
            if keeper.clean_previous_location(run, job, &record.key).await? {
                spent.push(record.key.clone());
            }
        }
    }
    if !options.dry_run {
        keeper.ledger.records.delete(spent).await?;
    }
    Ok(())
}

/// At least those under `prefix`. MinIO takes a prefix for a whole key, but does list a bucket.
async fn unfinished_uploads(store: &dyn Inlet, prefix: &str) -> Result<Vec<UnfinishedUpload>> {
    let uploads = store.unfinished_uploads(prefix).await?;
    if !uploads.is_empty() {
        return Ok(uploads);
    }
    // Credentials that are confined to the prefix have had their answer.
    Ok(store.unfinished_uploads("").await.unwrap_or_default())
}

struct Keeper<'a> {
    ledger: Ledger,
    uuid: &'a str,
    replica: &'a dyn Replica,
    options: Options,
    report: &'a mut TableReport,
}

impl Keeper<'_> {
    async fn read_records(&self, pending: &[Object]) -> Result<Vec<Record>> {
        let entries: Vec<_> =
            pending.iter().filter(|entry| entry.key.starts_with(RETIRED)).cloned().collect();
        let read = |entry: Object| async move {
            let folders = self.ledger.records.read(&entry.key).await?.unwrap_or_default();
            anyhow::Ok(Record { key: Some(entry.key), age: entry.age, folders })
        };
        stream::iter(entries).map(read).buffered(CONCURRENT_REQUESTS).try_collect().await
    }

    /// Deletes the table's unused files in the earlier `table-location` that the record `name`
    /// holds. Returns whether none is left.
    async fn clean_previous_location(
        &mut self,
        run: &Run,
        job: &Replication,
        name: &str,
    ) -> Result<bool> {
        let Some(location) = self.ledger.records.read::<String>(name).await? else {
            return Ok(false);
        };
        let location: Location = location.parse()?;
        let store = run.store(job, &location).await;
        let owner = recorded_owner(store.clone(), &location).await?;
        let Some(owner) = owner.filter(|owner| owner.uuid == self.uuid && location != job.location)
        else {
            return Ok(true);
        };
        // A table that was copied with its parameters has the UUID of one that may still be there.
        if owner.table != job.replica
            && (self.replica.neighbour(&owner.table).await?)
                .is_some_and(|other| other.location.relative(&location) == Some(""))
        {
            return Ok(true);
        }
        let Self { uuid, replica, options, .. } = *self;
        let ledger = Ledger::new(store, &location, uuid);
        let mut previous = Keeper { ledger, uuid, replica, options, report: self.report };
        let pending = previous.ledger.records.list(PENDING).await?;
        let mut records = previous.read_records(&pending).await?;
        let objects = previous.ledger.data.list("").await?;
        let is_empty = !objects
            .iter()
            .any(|object| run_of(&object.key).is_some() && !object.key.ends_with('/'));
        let mut obsolete = previous.sweep(objects, &mut records, &[]).await?;
        obsolete.extend(previous.delete_expired(&records, run.config.grace).await?);
        if !options.dry_run {
            // The table may have moved there from a location that is not clean yet.
            for entry in pending.iter().filter(|entry| entry.key.starts_with(PREVIOUS_LOCATIONS)) {
                if let Some(earlier) = previous.ledger.records.read::<String>(&entry.key).await? {
                    self.ledger.record_previous_location(&earlier.parse()?).await?;
                    obsolete.push(entry.key.clone());
                }
            }
            previous.ledger.records.delete(obsolete).await?;
        }
        Ok(is_empty)
    }

    async fn live_paths(&self) -> Result<LivePaths> {
        let paths = self.replica.needed_paths().await?;
        Ok(LivePaths::new(&self.ledger.data.folder, paths.iter().map(String::as_str)))
    }

    /// A commit names its index within seconds of writing it, and a reader opens it as soon.
    async fn old_indexes(&self, state: &ReplicaState) -> Result<Vec<String>> {
        let mut all = self.ledger.records.list(SLICES).await?;
        all.retain(|index| {
            index.age >= ABANDONED_AFTER
                && state.properties.get(INDEX).is_some_and(|name| !index.key.ends_with(name))
        });
        Ok(all.into_iter().map(|index| index.key).collect())
    }

    /// Deletes what only expired snapshots needed, whoever wrote it. Gives the rest of `objects`.
    async fn expire_snapshots(
        &mut self,
        objects: Vec<Object>,
        grace: Duration,
    ) -> Result<Vec<Object>> {
        let folder = &self.ledger.data.folder;
        let manifests = objects.iter().filter(|object| object.key.starts_with("metadata/"));
        let ages = manifests.map(|object| (folder.join(&object.key), object.age)).collect();
        let released =
            self.replica.expire(&Expiry { grace, ages, dry_run: self.options.dry_run }).await?;
        let released: HashSet<_> =
            released.iter().filter_map(|location| folder.relative(location)).collect();
        let (doomed, rest) =
            objects.into_iter().partition(|object| released.contains(object.key.as_str()));
        self.delete(doomed).await.map(|()| rest)
    }

    /// Starts the grace period of what our runs wrote and nothing uses or records. Gives the
    /// markers that have served their purpose.
    async fn sweep(
        &mut self,
        mut objects: Vec<Object>,
        records: &mut Vec<Record>,
        dead_runs: &[String],
    ) -> Result<Vec<String>> {
        let (data, markers) = (&self.ledger.data, self.ledger.records.list(RUNS).await?);
        let runs: HashSet<_> = markers.iter().map(|marker| &marker.key[RUNS.len()..]).collect();
        let is_ours = |path: &str| {
            run_of(path).is_some_and(|run| runs.contains(run)) || is_own_manifest(path, self.uuid)
        };
        objects.retain(|object| is_ours(&object.key));

        let strays = rules::abandoned(&objects, records, &self.live_paths().await?);
        if !strays.is_empty() {
            let key = if self.options.dry_run { None } else { self.ledger.retire(&strays).await? };
            records.push(Record { key, age: Duration::ZERO, folders: strays });
        }
        let prefix = data.folder.key("");
        if let Some(inlet) = data.store.inlet() {
            for upload in unfinished_uploads(inlet, &prefix).await? {
                if upload.age >= ABANDONED_AFTER
                    && upload.key.strip_prefix(&prefix).is_some_and(is_ours)
                {
                    self.report.uploads_aborted += 1;
                    if !self.options.dry_run {
                        inlet.abort_upload(&upload.key, &upload.id).await?;
                    }
                }
            }
        }

        let runs_of = |objects: &mut dyn Iterator<Item = &Object>| -> BTreeSet<String> {
            objects.filter_map(|object| run_of(&object.key)).map(str::to_owned).collect()
        };
        let (with_files, active) = (
            runs_of(&mut objects.iter()),
            runs_of(&mut objects.iter().filter(|o| o.age < ABANDONED_AFTER)),
        );
        let emptied = markers
            .iter()
            .filter(|m| m.age >= 7 * ABANDONED_AFTER && !with_files.contains(&m.key[RUNS.len()..]));
        let silent = dead_runs.iter().filter(|marker| !active.contains(&marker[OPEN.len()..]));
        Ok(emptied.map(|marker| &marker.key).chain(silent).cloned().collect())
    }

    /// Gives the records that have served their purpose.
    async fn delete_expired(&mut self, records: &[Record], grace: Duration) -> Result<Vec<String>> {
        let due = records.iter().filter(|record| record.age >= grace);
        let spent: Vec<_> = due.filter_map(|record| record.key.clone()).collect();
        let folders = rules::expired(records, grace);
        if folders.is_empty() {
            return Ok(spent);
        }
        // Listed by attempt, since one holds thousands of partitions.
        let data = &self.ledger.data;
        let attempts: BTreeSet<_> = folders
            .iter()
            .filter_map(|folder| folder.split('/').next())
            .map(|name| format!("{name}/"))
            .collect();
        let listings =
            stream::iter(attempts).map(|attempt| async move { data.list(&attempt).await });
        let objects: Vec<Object> =
            listings.buffer_unordered(CONCURRENT_REQUESTS).try_concat().await?;
        // The catalog is read last, so that what it says is as fresh as can be.
        let doomed = rules::doomed(objects, &folders, &self.live_paths().await?);
        self.delete(doomed).await.map(|()| spent)
    }

    async fn delete(&mut self, doomed: Vec<Object>) -> Result<()> {
        let data = &self.ledger.data;
        if !self.options.dry_run && !doomed.is_empty() {
            data.delete(doomed.iter().map(|object| object.key.clone()).collect::<Vec<_>>()).await?;
        }
        let files = doomed.iter().filter(|object| !object.key.ends_with('/'));
        let emptied: BTreeSet<_> =
            files.clone().map(|object| rules::shown_as(&object.key)).collect();
        self.report
            .deleted
            .extend(emptied.into_iter().map(|folder| data.folder.join(folder).to_string()));
        self.report.files_deleted += files.count() as u64;
        self.report.bytes_deleted += doomed.iter().map(|object| object.size).sum::<u64>();
        Ok(())
    }
}
