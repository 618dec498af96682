//! The catalogs that replicas are published in.

pub mod glue;
pub mod hive_type;
pub mod rest;
pub mod thrift;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::config::{Config, ReplicaCatalog};
use crate::table::name::ReplicaName;
use crate::table::value::SliceKey;

pub fn connect(config: &Config) -> anyhow::Result<Arc<dyn Catalog>> {
    connect_to(&config.replica, config.request_timeout, config.concurrency.metastore_calls)
}

/// A catalog of Hive tables. Makes no request.
pub fn connect_to(
    catalog: &ReplicaCatalog,
    timeout: Duration,
    calls: usize,
) -> anyhow::Result<Arc<dyn Catalog>> {
    Ok(match catalog {
        ReplicaCatalog::Thrift(settings) => {
            Arc::new(thrift::Metastore::new(settings, timeout, calls)?)
        }
        ReplicaCatalog::Glue(settings) => Arc::new(glue::Glue::new(settings, timeout, calls)),
        ReplicaCatalog::Rest(_) => anyhow::bail!(
            "a REST catalog holds no Hive tables; name a metastore in `hive-metastore-uris` instead"
        ),
    })
}

/// The catalog that a configuration names.
#[derive(Clone)]
pub enum Connected {
    Thrift(Arc<dyn Catalog>),
    Glue(Arc<dyn Catalog>),
    Rest(Arc<rest::RestCatalog>),
}

impl Connected {
    /// Makes no request.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(match &config.replica {
            ReplicaCatalog::Thrift(_) => Self::Thrift(connect(config)?),
            ReplicaCatalog::Glue(_) => Self::Glue(connect(config)?),
            ReplicaCatalog::Rest(settings) => {
                Self::Rest(Arc::new(rest::RestCatalog::new(settings, config)?))
            }
        })
    }

    /// `None` for a catalog that holds only Iceberg tables.
    pub fn hive(&self) -> Option<&Arc<dyn Catalog>> {
        match self {
            Self::Thrift(catalog) | Self::Glue(catalog) => Some(catalog),
            Self::Rest(_) => None,
        }
    }

    pub async fn list_table_names(&self, database: &str) -> CatalogResult<Vec<String>> {
        match self {
            Self::Thrift(catalog) | Self::Glue(catalog) => catalog.list_table_names(database).await,
            Self::Rest(catalog) => Ok(catalog.list_table_names(database).await?),
        }
    }

    pub async fn has_database(&self, name: &str) -> CatalogResult<bool> {
        match self {
            Self::Thrift(catalog) | Self::Glue(catalog) => catalog.has_database(name).await,
            Self::Rest(catalog) => Ok(catalog.has_namespace(name).await?),
        }
    }
}

/// Marks a table between the two calls that some changes of type take.
pub const HALF_ALTERED: &str = "bqferry.half.altered";

pub type Parameters = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HiveColumn {
    pub name: String,
    pub hive_type: String,
    pub comment: Option<String>,
}

/// Where the files of a table or a partition are, and how to read them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    pub location: String,
    pub columns: Vec<HiveColumn>,
    pub input_format: String,
    pub output_format: String,
    pub serde: String,
    pub serde_parameters: Parameters,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HiveTable {
    pub table_type: String,
    pub owner: Option<String>,
    pub created: i32,
    /// Where the catalog has versions, an alter is refused unless this is still the latest.
    pub version: Option<String>,
    pub keys: Vec<HiveColumn>,
    pub storage: Storage,
    pub parameters: Parameters,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HivePartition {
    pub key: SliceKey,
    pub created: i32,
    pub storage: Storage,
    pub parameters: Parameters,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CatalogError {
    /// Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// A write may or may not have happened, or another writer came first: read before repeating
    /// it or cleaning up.
    #[error("{0}")]
    Unknown(String),
}

pub type CatalogResult<T> = Result<T, CatalogError>;

/// Keeps other bqferry processes from publishing to one table.
#[async_trait]
pub trait TableLock: Send + Sync {
    /// Fails if the lock has been lost.
    async fn confirm(&self) -> CatalogResult<()>;

    async fn release(self: Box<Self>);
}

/// For `replica-catalog.locking: none`.
struct NoLock;

#[async_trait]
impl TableLock for NoLock {
    async fn confirm(&self) -> CatalogResult<()> {
        Ok(())
    }

    async fn release(self: Box<Self>) {}
}

#[async_trait]
pub trait Renames: Send + Sync {
    /// Drops `name` and gives its name to `successor`. A kill leaves both done, or neither.
    async fn replace_table(&self, name: &ReplicaName, successor: &ReplicaName)
    -> CatalogResult<()>;
}

/// Reads are retried. Writes are sent once, and never delete data.
#[async_trait]
pub trait Catalog: Send + Sync {
    async fn has_database(&self, name: &str) -> CatalogResult<bool>;

    async fn ensure_database(&self, name: &str) -> CatalogResult<()>;

    /// Empty if the database does not exist.
    async fn list_table_names(&self, database: &str) -> CatalogResult<Vec<String>>;

    async fn table(&self, name: &ReplicaName) -> CatalogResult<Option<HiveTable>>;

    async fn create_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()>;

    /// Replaces the definition, whatever its column types were. Partitions keep their own.
    async fn alter_table(&self, name: &ReplicaName, table: &HiveTable) -> CatalogResult<()>;

    async fn drop_table(&self, name: &ReplicaName) -> CatalogResult<()>;

    /// `None` for a catalog that cannot rename a table.
    fn renames(&self) -> Option<&dyn Renames> {
        None
    }

    async fn partition_keys(&self, name: &ReplicaName) -> CatalogResult<Vec<SliceKey>>;

    /// Those of `wanted` that exist. `keys` are the names of the table's partition keys.
    async fn partitions(
        &self,
        name: &ReplicaName,
        keys: &[&str],
        wanted: &[SliceKey],
    ) -> CatalogResult<Vec<HivePartition>>;

    async fn add_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()>;

    async fn alter_partitions(
        &self,
        name: &ReplicaName,
        partitions: &[HivePartition],
    ) -> CatalogResult<()>;

    async fn drop_partitions(
        &self,
        name: &ReplicaName,
        keys: &[&str],
        dropped: &[SliceKey],
    ) -> CatalogResult<()>;

    async fn lock(&self, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>>;

    /// The lock that Iceberg's own clients hold while they commit.
    async fn iceberg_lock(&self, name: &ReplicaName) -> CatalogResult<Box<dyn TableLock>> {
        self.lock(name).await
    }
}
