//! The seam between the workflows and a kind of table in a catalog.

mod either;
pub mod hive;
pub mod iceberg;
pub mod ledger;
pub mod ownership;
mod parameters;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use self::either::Either;
use self::hive::HiveReplica;
use self::iceberg::IcebergReplica;
use self::iceberg::commit::{Commits, OpenStore};
use crate::catalog::Catalog;
use crate::config::Replication;
use crate::files::StoredFile;
use crate::table::column::Column;
use crate::table::location::Location;
use crate::table::name::ReplicaName;
use crate::table::retention::{self, Retention};
use crate::table::state::{Definition, LiveSlice, Provenance, ReplicaState};
use crate::table::value::SliceKey;

/// A slice whose files are in the store and have been verified.
#[derive(Clone, Debug)]
pub struct FinishedSlice {
    pub key: SliceKey,
    pub folder: Location,
    pub provenance: Provenance,
    pub files: Vec<StoredFile>,
    pub retention: Retention,
    /// If false, a partition that another run has archived in the meantime is not replaced.
    pub may_replace_archive: bool,
    /// For a rewrite: the partition that it was made from, and the only one that it may replace.
    pub rewritten_from: Option<Box<LiveSlice>>,
}

impl FinishedSlice {
    pub fn new(
        key: SliceKey,
        folder: Location,
        provenance: Provenance,
        files: Vec<StoredFile>,
    ) -> Self {
        let retention = Retention::Live(retention::Expiry::NEVER);
        Self {
            key,
            folder,
            provenance,
            files,
            retention,
            may_replace_archive: false,
            rewritten_from: None,
        }
    }

    /// Whether `live` takes precedence: it was read from BigQuery later, has been archived, or is not
    /// what was rewritten. `None` stands for a partition that the replica lacks.
    pub fn is_superseded_by(&self, live: Option<&LiveSlice>) -> bool {
        if let Some(original) = &self.rewritten_from {
            return live != Some(original);
        }
        let Some(live) = live else { return false };
        live.provenance.as_ref().is_some_and(|stored| stored.read_ms > self.provenance.read_ms)
            || live.retention.is_archived() && !self.may_replace_archive
    }
}

/// A change to what the catalog records about a partition whose files stay as they are.
#[derive(Clone, Debug)]
pub struct PartitionUpdate {
    /// The update is made only if the partition is still like this.
    pub expected: LiveSlice,
    pub retention: Retention,
    /// A new fingerprint, for a partition whose values were compared with the source's.
    pub fingerprint: Option<String>,
    /// A later time at which the source was found to have the same rows.
    pub read_ms: Option<u64>,
}

impl PartitionUpdate {
    /// The partition after the update.
    pub fn apply(&self) -> LiveSlice {
        let mut updated = LiveSlice { retention: self.retention, ..self.expected.clone() };
        if let Some(stored) = &mut updated.provenance {
            stored.read_ms = stored.read_ms.max(self.read_ms.unwrap_or(0));
            if let Some(fingerprint) = &self.fingerprint {
                stored.fingerprint.clone_from(fingerprint);
            }
        }
        updated
    }
}

/// The replica as a run wants it to be.
#[derive(Clone, Debug)]
pub struct Target {
    pub uuid: String,
    pub source: String,
    pub location: Location,
    pub definition: Definition,
    pub schema_id: String,
    pub run_id: String,
    /// The existing partitions cannot stay beside the new ones, so a Hive table is dropped first.
    pub recreate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    pub target: &'a Target,
    /// The id of the schema that the run last saw on the table; `None` if there was no table.
    pub seen_schema: Option<&'a str>,
    pub slices: &'a [FinishedSlice],
    pub updates: &'a [PartitionUpdate],
    /// Each is dropped only if it is still as it was seen.
    pub drops: &'a [LiveSlice],
    /// A [`crate::table::state::settled_mark`] to leave, unless a slice gives way to a later one.
    pub settle: Option<&'a str>,
}

#[derive(Debug)]
pub enum Outcome {
    /// `unused` are slices that the catalog no longer points to, or never will.
    /// `is_complete` is false if another run's change took precedence over any part.
    Committed { unused: Vec<LiveSlice>, is_complete: bool },
    /// Someone else changed the table's definition, so the plan no longer holds.
    Conflict,
    /// The catalog may point to any of the slices, so their files must stay.
    Unknown(anyhow::Error),
}

/// Columns with their types, as a definition calls for them and as the catalog has them.
pub struct Declaration {
    pub wanted: Vec<(String, String)>,
    pub found: Vec<(String, String)>,
    /// What else is not as it was published.
    pub damage: Option<&'static str>,
}

/// A file that a table names.
#[derive(Clone, Debug)]
pub struct HeldFile {
    pub path: String,
    pub bytes: u64,
    /// Otherwise it lists deleted rows.
    pub has_rows: bool,
}

pub struct Expiry {
    pub grace: Duration,
    /// Of the table's files, by the store's clock.
    pub ages: HashMap<Location, Duration>,
    pub dry_run: bool,
}

#[async_trait]
pub trait Replica: Send + Sync {
    /// Fails for a table that is not a replica.
    async fn state(&self) -> Result<Option<ReplicaState>>;

    /// Those of `keys` that the replica has.
    async fn slices(&self, keys: &[SliceKey]) -> Result<Vec<LiveSlice>>;

    /// Creates or alters the table, then switches each slice in one step. It reads first, and
    /// never replaces a slice with one that was read from BigQuery earlier.
    async fn publish(&self, publication: Publication<'_>) -> Outcome;

    /// Every slice that the catalog points to now.
    async fn live_slices(&self) -> Result<Vec<LiveSlice>>;

    /// Drops the table, and leaves its files.
    async fn remove(&self) -> Result<()>;

    /// Another table in the same catalog, without its slices, if it is a replica.
    async fn neighbour(&self, name: &ReplicaName) -> Result<Option<ReplicaState>>;

    async fn declaration(&self, definition: &Definition) -> Result<Option<Declaration>>;

    /// The columns that the catalog declares. Most of their BigQuery types are unknown.
    async fn get_declared_columns(&self) -> Result<Vec<Column>>;

    /// Each slice's files; `None` if they are whatever is in its folder.
    async fn files(&self) -> Result<Option<HashMap<SliceKey, Vec<HeldFile>>>> {
        Ok(None)
    }

    /// The folders or files that a reader can still be sent to.
    async fn needed_paths(&self) -> Result<Vec<String>> {
        Ok(self.live_slices().await?.into_iter().map(|slice| slice.location).collect())
    }

    /// Forgets the versions that were replaced a grace period ago, and gives the files that only they needed.
    async fn expire(&self, _expiry: &Expiry) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }

    /// Whether the table must exist before its files can be written.
    fn chooses_location(&self) -> bool {
        false
    }
}

/// The replica of `job`. `hive` is `None` for a catalog that holds only Iceberg tables.
pub fn open(
    job: &Replication,
    hive: Option<Arc<dyn Catalog>>,
    commits: Arc<dyn Commits>,
    stores: Arc<dyn OpenStore>,
) -> Box<dyn Replica> {
    let iceberg = IcebergReplica::new(commits, stores, job.replica.clone());
    let Some(catalog) = hive else { return Box::new(iceberg) };
    Box::new(Either::new(HiveReplica::new(catalog, job.replica.clone()), iceberg, &job.options))
}

impl From<&FinishedSlice> for LiveSlice {
    fn from(slice: &FinishedSlice) -> Self {
        Self {
            key: slice.key.clone(),
            location: slice.folder.to_string(),
            provenance: Some(slice.provenance.clone()),
            retention: slice.retention,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_replaces_only_the_partition_that_it_was_made_from() {
        let build_slice = |directory: &str| {
            let location = format!("s3://lake/t/{directory}").parse().unwrap();
            FinishedSlice::new(SliceKey::default(), location, Provenance::default(), Vec::new())
        };
        let original = LiveSlice::from(&build_slice("original"));
        let rewrite = FinishedSlice {
            rewritten_from: Some(Box::new(original.clone())),
            ..build_slice("rewritten")
        };

        assert!(!rewrite.is_superseded_by(Some(&original)));
        assert!(rewrite.is_superseded_by(Some(&LiveSlice::from(&build_slice("other")))));
        assert!(rewrite.is_superseded_by(None), "a dropped partition must not be restored");
        assert!(!build_slice("copied").is_superseded_by(None));
    }
}
