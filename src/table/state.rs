//! What a replica remembers about itself.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::circus_train::Inheritance;
use super::column::Column;
use super::digest::digest;
use super::key::Key;
use super::location::Location;
use super::mapping::Format;
use super::retention::Retention;
use super::schema::{Field, MaxLengths};
use super::source::Partitioning;
use super::value::SliceKey;

/// The version of everything that bqferry stores in a replica.
pub const FORMAT_VERSION: u32 = 1;

/// Higher, so that a release without Iceberg refuses such a table and does not take it for Hive's.
pub const ICEBERG_FORMAT_VERSION: u32 = 2;

/// Both sides' schemas, as stored under `_bqferry/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSchema {
    pub columns: Vec<Column>,
    pub description: Option<String>,
    pub source_fields: Vec<Field>,
    pub source_partitioning: Option<Partitioning>,
    /// Counts the schema changes that gave stored values another name, such as renames.
    pub epoch: u32,
    #[serde(default, skip_serializing_if = "MaxLengths::is_empty")]
    pub max_lengths: MaxLengths,
}

impl StoredSchema {
    pub fn id(&self) -> String {
        digest(self)
    }
}

/// What a replica is, apart from its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub format: Format,
    pub keys: Vec<Key>,
    pub schema: StoredSchema,
    /// Columns that are no longer replicated but may still be in some partition's files.
    pub withdrawn: Vec<String>,
    pub history: SettingsHistory,
    pub properties: BTreeMap<String, String>,
}

/// What later runs must know about the settings of earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SettingsHistory {
    /// Digests of the exclusions that have purged a column. They stay valid if the source lacks it.
    pub purged: BTreeSet<String>,
    /// The row filter of the last successful run.
    pub row_filter: Option<RowFilterDigests>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowFilterDigests {
    /// Of `partition-filter` before `#{...}` and `${...}` are substituted.
    pub template: String,
    /// Of the terms that filter rows, after substitution.
    pub terms: String,
}

/// An existing replica, as its catalog describes it.
#[derive(Clone, Debug)]
pub struct ReplicaState {
    pub uuid: String,
    pub source: String,
    pub location: Location,
    pub format: Format,
    pub keys: Vec<Key>,
    pub schema_id: String,
    pub withdrawn: Vec<String>,
    pub history: SettingsHistory,
    /// Every parameter, ours or not.
    pub properties: BTreeMap<String, String>,
    /// See [`settled_mark`].
    pub settled: Option<String>,
    /// Set until a table of Circus Train's is first published to. Its `keys` are unknown till then.
    pub inheritance: Option<Inheritance>,
    pub iceberg: Option<IcebergState>,
    /// Every partition, or the one empty key of an unpartitioned table.
    pub slices: Vec<SliceKey>,
}

#[derive(Clone, Debug, Default)]
pub struct IcebergState {
    /// Where the table's files lie, if its catalog decides that.
    pub chosen_location: Option<Location>,
    /// Why the table can only be replaced whole.
    pub obstacle: Option<String>,
}

impl ReplicaState {
    pub fn chosen_location(&self) -> Option<&Location> {
        self.iceberg.as_ref()?.chosen_location.as_ref()
    }

    pub fn is_partitioned(&self) -> bool {
        !self.keys.is_empty()
            || self.inheritance.as_ref().is_some_and(|inherited| inherited.key.is_some())
    }
}

/// What a finished run leaves on a table: while the source, the settings (together, `basis`) and
/// the list of partitions stay the same, the next run has nothing to do. It is only a cache.
pub fn settled_mark(basis: &str, slices: &[SliceKey]) -> String {
    let mut sorted: Vec<_> = slices.iter().collect();
    sorted.sort_unstable();
    digest(&(basis, sorted))
}

/// Where a slice's data came from, and how much of it there is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub run_id: String,
    /// When BigQuery read the source, by its own clock.
    pub read_ms: u64,
    pub fingerprint: String,
    /// A digest of the settings that shape the data.
    pub shape: String,
    /// For a slice that several source partitions feed, the oldest and the newest, as `a/b`.
    pub feeds: Option<String>,
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Provenance {
    /// Whether another engine has changed the slice's rows since, which voids its fingerprint.
    pub fn was_altered(&self) -> bool {
        self.fingerprint.is_empty()
    }
}

/// A slice that the catalog points to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveSlice {
    pub key: SliceKey,
    pub location: String,
    /// `None` if someone else put it there.
    pub provenance: Option<Provenance>,
    pub retention: Retention,
}
