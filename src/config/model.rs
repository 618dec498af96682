//! A configuration after it has been read and checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use globset::{GlobMatcher, GlobSet};
use serde::Serialize;

use super::rest::RestSettings;
use super::{EventSettings, GlueSettings, ThriftSettings};
use crate::table::location::Location;
use crate::table::mapping::{Codec, Format, TypeOptions};
use crate::table::name::{ReplicaName, TableRef};

#[derive(Clone, Debug)]
pub struct Config {
    pub source: SourceCatalog,
    pub replica: ReplicaCatalog,
    pub entries: Vec<Entry>,
    /// `housekeeping.expired-path-duration`.
    pub grace: Duration,
    pub events: EventSettings,
    pub prices: Prices,
    pub concurrency: Concurrency,
    /// How long a service may stay silent before its request is given up and retried.
    pub request_timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct SourceCatalog {
    pub project: String,
    pub billing_project: String,
    pub staging_location: Option<Location>,
    /// In the billing project.
    pub staging_dataset: Option<String>,
    /// `gcp-security.credential-provider`.
    pub credentials_file: Option<PathBuf>,
    /// `site-xml`, which is read only to refuse what must not be ignored.
    pub site_files: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum ReplicaCatalog {
    Thrift(Box<ThriftSettings>),
    Glue(GlueSettings),
    Rest(Box<RestSettings>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    pub query_usd_per_tib: f64,
    /// Of the Storage Read API.
    pub read_usd_per_tib: f64,
    pub egress_usd_per_gib: f64,
}

impl Default for Prices {
    fn default() -> Self {
        Self { query_usd_per_tib: 6.25, read_usd_per_tib: 1.10, egress_usd_per_gib: 0.12 }
    }
}

/// One bound for each stage, over all tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Concurrency {
    pub tables: usize,
    pub queries: usize,
    pub extracts: usize,
    pub copies: usize,
    pub large_copies_per_core: usize,
    pub metastore_calls: usize,
    /// To each of BigQuery's methods.
    pub requests_per_second: usize,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self {
            tables: 128,
            queries: 8,
            extracts: 300,
            copies: 64,
            large_copies_per_core: 4,
            metastore_calls: 8,
            requests_per_second: 100,
        }
    }
}

/// One item of `table-replications`.
#[derive(Clone, Debug)]
pub enum Entry {
    Table(Replication),
    Glob(GlobEntry),
}

#[derive(Clone, Debug)]
pub struct GlobEntry {
    /// The dataset, with the glob as the table's name.
    pub source: TableRef,
    pub include: GlobMatcher,
    pub exclude: GlobSet,
    pub replica_database: String,
    /// Each table gets a folder in it.
    pub parent: Location,
    pub options: TableOptions,
}

/// One source and its replica.
#[derive(Clone, Debug)]
pub struct Replication {
    pub source: TableRef,
    pub replica: ReplicaName,
    pub location: Location,
    pub options: TableOptions,
}

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub partition_by: PartitionBy,
    /// GoogleSQL.
    pub partition_filter: Option<String>,
    /// `partition_filter` before `#{...}` and `${...}` are substituted.
    pub filter_template: Option<String>,
    /// What a term of the filter does if it names columns beside those of the keys.
    pub filter_meaning: Option<FilterMeaning>,
    pub partition_limit: Option<usize>,
    /// `replica-table.max-partitions`, if not the default.
    pub max_partitions: Option<usize>,
    /// New partition keys are declared `string`, whatever their type.
    pub string_keys: bool,
    pub columns: ColumnChoice,
    /// Unset, an existing replica keeps its format and a new one is Parquet.
    pub format: Option<Format>,
    /// `format: iceberg`, whose files are Parquet.
    pub iceberg: bool,
    pub transfer: TransferBy,
    pub codec: Codec,
    pub types: TypeOptions,
    /// `protected-data: as-visible`.
    pub protected_as_visible: bool,
    pub mode: ReplicationMode,
    pub strategy: Option<Strategy>,
    /// `strategy` is the default for a table of Circus Train's, and was not configured.
    pub is_strategy_inherited: bool,
    /// `orphaned-data-strategy: NONE`.
    pub keep_orphans: bool,
    /// `transform-options.table-properties`.
    pub table_properties: BTreeMap<String, String>,
    pub upload: UploadOptions,
    /// The replica was made under a glob, and its source table no longer exists.
    pub has_left_glob: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionBy {
    /// The replica's own keys, or for a new one the source's partitioning.
    #[default]
    Default,
    /// Each is a column's name or `EXPRESSION AS name`. Empty for `none`.
    Keys(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransferBy {
    #[default]
    Extract,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FilterMeaning {
    /// Only matching rows are copied.
    Rows,
    /// A partition with a matching row is copied whole, as Circus Train did.
    Partitions,
}

/// Columns by name, or fields inside them by dotted path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnChoice {
    #[default]
    All,
    Only(Vec<String>),
    Except(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum ReplicationMode {
    #[default]
    Full,
    FullOverwrite,
    MetadataUpdate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Strategy {
    Upsert,
    PropagateDeletes,
}

/// The `copier-options` that concern S3.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UploadOptions {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub assume_role: Option<String>,
    /// `s3-server-side-encryption: true`. Unset, the bucket's own default applies.
    pub encrypt: bool,
    pub kms_key_id: Option<String>,
    /// As S3 spells it, such as `STANDARD_IA`.
    pub storage_class: Option<String>,
    /// As S3 spells it, such as `bucket-owner-full-control`.
    pub canned_acl: Option<String>,
    pub multipart_threshold: Option<u64>,
    pub multipart_chunk_size: Option<u64>,
    /// Bytes a second.
    pub bandwidth: Option<u64>,
    /// Circus Train's `task-bandwidth`, in MiB a second, and `max-maps`.
    pub map_bandwidth: Option<usize>,
    pub maps: Option<usize>,
}

impl UploadOptions {
    /// What Circus Train's limit for each map came to, unless a total is given.
    pub fn bytes_per_second(&self) -> Option<u64> {
        const DEFAULT_MAPS: usize = 20;
        let of_all_maps =
            |each: usize| (each as u64 * self.maps.unwrap_or(DEFAULT_MAPS) as u64) << 20;
        self.bandwidth.or(self.map_bandwidth.map(of_all_maps))
    }
}
