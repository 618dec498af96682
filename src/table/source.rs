//! What BigQuery says about a source.

use serde::{Deserialize, Serialize};

use super::digest::digest;
use super::name::TableRef;
use super::period::Unit;
use super::schema::{Field, MaxLengths};

/// The column that holds the partition of a table partitioned by ingestion time.
pub const PARTITION_TIME: &str = "_PARTITIONTIME";
pub const NULL_PARTITION: &str = "__NULL__";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum TableKind {
    /// Also a clone.
    Table,
    Snapshot,
    View,
    MaterializedView,
    /// Also an Iceberg table that BigQuery manages.
    External,
}

impl TableKind {
    pub fn can_be_extracted(self) -> bool {
        matches!(self, Self::Table | Self::Snapshot)
    }

    pub fn is_view(self) -> bool {
        matches!(self, Self::View | Self::MaterializedView)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Table => "a table",
            Self::Snapshot => "a snapshot",
            Self::View => "a view",
            Self::MaterializedView => "a materialized view",
            Self::External => "an external table",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partitioning {
    /// `column` is [`PARTITION_TIME`] for ingestion time.
    Time {
        column: String,
        unit: Unit,
    },
    Range {
        column: String,
        start: i64,
        end: i64,
        interval: i64,
    },
}

impl Partitioning {
    pub fn column(&self) -> &str {
        match self {
            Self::Time { column, .. } | Self::Range { column, .. } => column,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceTable {
    pub name: TableRef,
    pub kind: TableKind,
    pub location: String,
    pub description: Option<String>,
    pub fields: Vec<Field>,
    pub max_lengths: MaxLengths,
    pub partitioning: Option<Partitioning>,
    pub requires_partition_filter: bool,
    /// How long after its end a time partition expires.
    pub partition_expiration_ms: Option<u64>,
    /// When the whole table expires.
    pub expiry_ms: Option<u64>,
    pub created_ms: u64,
    pub modified_ms: u64,
    pub rows: u64,
    pub bytes: u64,
    /// When the oldest row of the streaming buffer arrived, if there is one.
    pub buffered_since_ms: Option<u64>,
    /// May have change-data-capture rows that only a query applies.
    pub has_pending_changes: bool,
}

impl SourceTable {
    /// Changes whenever the stored rows or the schema do.
    pub fn stamp(&self) -> String {
        digest(&(self.created_ms, self.modified_ms, self.rows, self.bytes, &self.fields))
    }

    /// Whether an equal [`Self::stamp`] means equal rows.
    pub fn stamp_is_complete(&self) -> bool {
        self.kind.can_be_extracted()
            && self.buffered_since_ms.is_none()
            && !self.has_pending_changes
    }
}

/// A row of `INFORMATION_SCHEMA.PARTITIONS`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourcePartition {
    pub id: String,
    pub rows: u64,
    pub bytes: u64,
    pub modified_ms: u64,
}

impl SourcePartition {
    /// Holds rows that belong to other keys: out of range, or not yet placed.
    pub fn holds_strays(&self) -> bool {
        self.id.ends_with("UNPARTITIONED__")
    }
}
