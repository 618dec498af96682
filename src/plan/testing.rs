//! Facts for the planner's tests.

use anyhow::Result;

use super::blueprint::{Blueprint, Source};
use super::keys;
use super::selection::{Selection, Window};
use crate::config::{Replication, TableOptions};
use crate::table::name::{ReplicaName, TableRef};
use crate::table::period::Unit;
use crate::table::schema::{Field, Kind};
use crate::table::source::{Partitioning, SourceTable, TableKind};

pub fn job() -> Replication {
    Replication {
        source: TableRef::new("p", "d", "t"),
        replica: ReplicaName::new("lake", "t").unwrap(),
        location: "s3://bucket/t".parse().unwrap(),
        options: TableOptions::default(),
    }
}

pub fn table() -> SourceTable {
    let user =
        Kind::Struct(vec![Field::new("email", Kind::String), Field::new("age", Kind::Int64)]);
    SourceTable {
        name: job().source,
        kind: TableKind::Table,
        location: "US".into(),
        description: None,
        fields: vec![
            Field::new("id", Kind::Int64),
            Field::new("day", Kind::Date),
            Field::new("ts", Kind::Timestamp),
            Field::new("country", Kind::String),
            Field::new("user", user),
        ],
        max_lengths: Default::default(),
        partitioning: None,
        requires_partition_filter: false,
        partition_expiration_ms: None,
        expiry_ms: None,
        created_ms: 1,
        modified_ms: 2,
        rows: 3,
        bytes: 4,
        buffered_since_ms: None,
        has_pending_changes: false,
    }
}

pub fn by_time(column: &str, unit: Unit) -> SourceTable {
    SourceTable {
        partitioning: Some(Partitioning::Time { column: column.into(), unit }),
        ..table()
    }
}

pub fn selection(job: &Replication, table: &SourceTable, window: Window) -> Selection {
    Selection::new(job, table, keys::requested(job, table, None).unwrap(), window).unwrap()
}

pub fn try_blueprint(job: &Replication, table: &SourceTable) -> Result<Blueprint> {
    let source = Source { table: table.clone(), shards: None, has_row_policies: false };
    Blueprint::new(job.clone(), source, selection(job, table, Window::default()), None, false)
}

pub fn blueprint(job: &Replication, table: &SourceTable) -> Blueprint {
    try_blueprint(job, table).unwrap()
}
