//! What a replica keeps beside its data, under `_bqferry/`:
//!
//! ```text
//! owner.json                       the table that owns the location
//! <uuid>/schemas/<id>.json         both sides' schemas
//! <uuid>/runs/<run id>             the folders `<run id>-<attempt>/` are ours
//! <uuid>/empty.json                a cache of slices that a row filter emptied
//! <uuid>/empty/<I>-of-<N>.json     the same, for one shard
//! <uuid>/slices/<id>.json.gz       where each slice of an Iceberg table came from
//! <uuid>/pending/open/<run id>     a run that has not tidied up after itself
//! <uuid>/pending/retired/<id>.json folders that were unused when this was written
//! <uuid>/pending/queries/<job id>  a query that a later run can take over
//! <uuid>/pending/locations/<id>    an earlier `table-location` that still has files
//! ```

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Object, Store};
use crate::table::circus_train::is_event_folder;
use crate::table::digest::digest;
use crate::table::location::Location;
use crate::table::state::{LiveSlice, StoredSchema};

pub const ROOT: &str = "_bqferry";
pub const RUNS: &str = "runs/";
pub const EMPTY: &str = "empty.json";
pub const EMPTY_BY_SHARD: &str = "empty/";
pub const SLICES: &str = "slices/";
pub const PENDING: &str = "pending/";
pub const OPEN: &str = "pending/open/";
pub const RETIRED: &str = "pending/retired/";
pub const QUERIES: &str = "pending/queries/";
pub const PREVIOUS_LOCATIONS: &str = "pending/locations/";

/// The first three groups of a UUID.
const UUID_HALF: usize = 18;

/// JSON documents in one folder of a store.
#[derive(Clone)]
pub struct Documents {
    pub store: Arc<dyn Store>,
    pub folder: Location,
}

impl Documents {
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let body = self.store.get(&self.folder.key(name), None).await?;
        let parsed = body.map(|body| serde_json::from_slice(&body)).transpose();
        parsed.with_context(|| {
            format!(
                "{} is not as bqferry wrote it; restore it, or run again",
                self.folder.join(name)
            )
        })
    }

    pub async fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.store.put(&self.folder.key(name), json(value)).await
    }

    pub async fn write_if_absent(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.store.put_if_absent(&self.folder.key(name), json(value)).await
    }

    /// With keys relative to the folder.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let start = self.folder.key("").len();
        let objects = self.store.list(&self.folder.key(prefix)).await?;
        Ok(objects
            .into_iter()
            .map(|object| Object { key: object.key[start..].to_owned(), ..object })
            .collect())
    }

    pub async fn delete(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let keys: Vec<_> = names.into_iter().map(|name| self.folder.key(name.as_ref())).collect();
        self.store.delete(&keys).await
    }
}

fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("documents have string keys").into()
}

/// One table's records at one location.
#[derive(Clone)]
pub struct Ledger {
    /// The table's whole location.
    pub data: Documents,
    pub records: Documents,
}

impl Ledger {
    pub fn new(store: Arc<dyn Store>, location: &Location, uuid: &str) -> Self {
        let records = Documents { store: store.clone(), folder: location.join(ROOT).join(uuid) };
        Self { data: Documents { store, folder: location.clone() }, records }
    }

    /// For a table whose files lie where its catalog chose.
    pub fn with_data_in(self, store: Arc<dyn Store>, folder: &Location) -> Self {
        let folder = if folder.is_managed() { folder.join("data") } else { folder.clone() };
        Self { data: Documents { store, folder }, ..self }
    }

    pub async fn find_schema(&self, id: &str) -> Result<Option<StoredSchema>> {
        self.records.read(&get_schema_name(id)).await
    }

    pub async fn schema(&self, id: &str) -> Result<StoredSchema> {
        self.find_schema(id).await?.with_context(|| {
            let path = self.records.folder.join(&get_schema_name(id));
            format!("{path} is missing; `bqferry run` rebuilds it")
        })
    }

    /// Has housekeeping delete the table's unused files at `location` too.
    pub async fn record_previous_location(&self, location: &Location) -> Result<()> {
        let location = location.to_string();
        self.records.write(&format!("{PREVIOUS_LOCATIONS}{}", digest(&location)), &location).await
    }

    pub async fn save_schema(&self, id: &str, schema: &StoredSchema) -> Result<()> {
        self.records.write(&get_schema_name(id), schema).await
    }

    /// Must precede the run's first file, or housekeeping could never tell that it is ours.
    pub async fn open_run(&self, run_id: &str) -> Result<()> {
        let (owned, open) = (format!("{RUNS}{run_id}"), format!("{OPEN}{run_id}"));
        tokio::try_join!(self.records.write(&owned, &run_id), self.records.write(&open, &run_id))
            .map(drop)
    }

    pub async fn close_run(&self, run_id: &str) -> Result<()> {
        self.records.delete([format!("{OPEN}{run_id}")]).await
    }

    /// Starts the grace period of those of `slices` whose folders we, or Circus Train, wrote here.
    pub async fn retire_slices(&self, slices: &[LiveSlice]) -> Result<()> {
        let mut folders = Vec::new();
        for slice in slices {
            let Ok(location) = slice.location.parse::<Location>() else { continue };
            let Some(folder) = self.data.folder.relative(&location) else { continue };
            if is_circus_trains(folder) {
                folders.push(folder.to_owned());
            }
            let Some(run) = run_of(folder).filter(|_| !is_circus_trains(folder)) else { continue };
            let is_ours = match &slice.provenance {
                Some(provenance) => provenance.run_id == run,
                // Someone may have pointed the slice back at an earlier copy.
                None => self.records.read::<String>(&format!("{RUNS}{run}")).await?.is_some(),
            };
            folders.extend(is_ours.then(|| folder.to_owned()));
        }
        self.retire(&folders).await.map(drop)
    }

    /// Has housekeeping look at the table after the grace period, even if no folder is retired.
    pub async fn note_snapshot(&self) -> Result<()> {
        self.write_retired(&[]).await.map(drop)
    }

    /// Gives the record's name, if there was anything to record.
    pub async fn retire(&self, folders: &[String]) -> Result<Option<String>> {
        if folders.is_empty() {
            return Ok(None);
        }
        self.write_retired(folders).await.map(Some)
    }

    async fn write_retired(&self, folders: &[String]) -> Result<String> {
        let name = format!("{RETIRED}{}.json", uuid::Uuid::new_v4());
        self.records.write(&name, &folders).await.map(|()| name)
    }
}

/// Relative to [`Ledger::records`].
pub fn get_schema_name(id: &str) -> String {
    format!("schemas/{id}.json")
}

/// The folder of one attempt of a run.
pub fn attempt_folder(run_id: &str, attempt: u32) -> String {
    format!("{run_id}-{attempt}")
}

/// The run id that a path below the table's location begins with.
pub fn run_of(path: &str) -> Option<&str> {
    let (run_id, attempt) = path.split('/').next()?.rsplit_once('-')?;
    attempt.parse::<u32>().ok().map(|_| run_id)
}

/// Whether a path below the table's location is in one of Circus Train's folders.
pub fn is_circus_trains(path: &str) -> bool {
    path.split('/').next().is_some_and(is_event_folder)
}

/// A fresh path below a table's location for a manifest, or for the list of `snapshot`. It has the
/// usual form, on which table buckets insist, with a UUID that begins as the table's does.
pub fn manifest_name(table_uuid: &str, snapshot: Option<i64>) -> String {
    let id = format!("{table_uuid:.UUID_HALF$}{}", &uuid::Uuid::new_v4().to_string()[UUID_HALF..]);
    match snapshot {
        Some(snapshot) => format!("metadata/snap-{snapshot}-1-{id}.avro"),
        None => format!("metadata/{id}-m0.avro"),
    }
}

/// Whether a path below a table's location is a manifest's or a manifest list's.
pub fn is_manifest(path: &str) -> bool {
    path.starts_with("metadata/") && path.ends_with(".avro")
}

pub fn is_own_manifest(path: &str, table_uuid: &str) -> bool {
    is_manifest(path) && path.contains(&format!("{table_uuid:.UUID_HALF$}"))
}

pub fn data_file_name(index: usize, extension: &str) -> String {
    format!("part-{index:05}.{extension}")
}

/// BigQuery, which names the files of a replica in Cloud Storage, pads the index further.
pub fn data_file_index(name: &str) -> Option<usize> {
    let (index, extension) = name.strip_prefix("part-")?.split_once('.')?;
    index.parse().ok().filter(|_| matches!(extension, "parquet" | "avro"))
}
