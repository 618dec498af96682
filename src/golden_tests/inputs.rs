//! Builds the inputs of the golden tests. Changing a value here invalidates their literals.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bigquery::{self, Row, wire};
use crate::config::{self, Entry, Inputs, Replication};
use crate::plan::blueprint::{Blueprint, Existing, Source};
use crate::plan::keys;
use crate::plan::selection::{Selection, Window};
use crate::table::name::TableRef;
use crate::table::source::{SourcePartition, SourceTable};
use crate::table::value::SliceKey;

#[track_caller]
pub fn parse_json<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).unwrap()
}

pub fn build_key(value: &str) -> SliceKey {
    SliceKey::single(Some(value.to_owned()))
}

/// The entry that replicates `p.d.t` to `lake.t`. `settings` are its dotted keys and their values.
pub fn build_replication(settings: &[(&str, &str)]) -> Replication {
    let yaml = "\
source-catalog: {hive-metastore-uris: bigquery://p}
replica-catalog: {hive-metastore-uris: thrift://localhost}
table-replications:
- source-table: {database-name: d, table-name: t}
  replica-table: {database-name: lake, table-location: s3://bucket/t}
";
    let overrides = settings
        .iter()
        .map(|(key, value)| (format!("table-replications[0].{key}"), value.to_string()));
    let inputs = Inputs {
        files: vec![("golden.yml".to_owned(), yaml.into())],
        overrides: overrides.collect(),
        profiles: Vec::new(),
        environment: Default::default(),
        now: jiff::Timestamp::UNIX_EPOCH,
    };
    match config::load(&inputs).unwrap().config.entries.remove(0) {
        Entry::Table(replication) => replication,
        Entry::Glob(glob) => panic!("expected a table, got the glob {}", glob.source),
    }
}

/// The table `p.d.{name}`. `overrides` replace top-level members of its `tables.get` response.
pub fn build_table(name: &str, overrides: Value) -> SourceTable {
    let name = TableRef::new("p", "d", name);
    let mut resource = json!({
        "tableReference": name,
        "type": "TABLE",
        "location": "US",
        "description": "Orders",
        "creationTime": "1700000000000",
        "lastModifiedTime": "1700000500000",
        "numRows": "30",
        "numBytes": "2400",
        "schema": {"fields": [
            {"name": "id", "type": "INTEGER", "mode": "REQUIRED", "description": "Order number"},
            {"name": "day", "type": "DATE"},
            {"name": "ts", "type": "TIMESTAMP"},
            {"name": "Country", "type": "STRING", "maxLength": "2"},
            {"name": "total", "type": "NUMERIC", "precision": "10", "scale": "2"},
            {"name": "user", "type": "RECORD", "fields": [
                {"name": "email", "type": "STRING"},
                {"name": "tags", "type": "STRING", "mode": "REPEATED"},
            ]},
        ]},
    });
    resource.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    SourceTable { name, ..serde_json::from_value::<wire::Table>(resource).unwrap().into() }
}

pub fn build_daily_table() -> SourceTable {
    build_table("t", json!({"timePartitioning": {"type": "DAY", "field": "day"}}))
}

/// A row of `INFORMATION_SCHEMA.PARTITIONS`.
pub fn build_partition(id: &str, row_count: u64) -> SourcePartition {
    let cells = [
        id.to_owned(),
        row_count.to_string(),
        (row_count * 80).to_string(),
        "1700000400000".into(),
    ];
    bigquery::partition(&Row(cells.map(Some).into())).unwrap()
}

pub fn build_source(table: SourceTable) -> Source {
    Source { table, shards: None, has_row_policies: false }
}

/// The date shards `t_20240101` and `t_20240102`.
pub fn build_sharded_source() -> Source {
    let [older, newer] = ["t_20240101", "t_20240102"].map(|name| build_table(name, json!({})));
    Source { shards: Some(vec![older, newer.clone()]), ..build_source(newer) }
}

pub fn build_selection(replication: &Replication, source: &Source, window: Window) -> Selection {
    let keys = keys::requested(replication, &source.table, None).unwrap();
    Selection::new(replication, &source.table, keys, window).unwrap()
}

/// The blueprint of a first run.
pub fn build_blueprint(settings: &[(&str, &str)], source: Source) -> Blueprint {
    build_next_blueprint(settings, source, None)
}

pub fn build_next_blueprint(
    settings: &[(&str, &str)],
    source: Source,
    existing: Option<Existing>,
) -> Blueprint {
    let replication = build_replication(settings);
    let selection = build_selection(&replication, &source, Window::default());
    Blueprint::new(replication, source, selection, existing, false).unwrap()
}
