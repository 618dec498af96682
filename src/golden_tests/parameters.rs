//! The `bqferry.*` parameters of tables and partitions.

use super::inputs::{build_key, parse_json};
use crate::catalog::{HiveTable, Parameters, Storage};
use crate::replica::hive::layout;
use crate::table::mapping::Format;
use crate::table::name::ReplicaName;
use crate::table::state::{Provenance, ReplicaState};

/// The state of the replica of `build_daily_table`, whose table also has `extra_parameters`.
pub fn build_replica_state(extra_parameters: &[(&str, &str)]) -> ReplicaState {
    let keys = r#"[{"name":"day","rule":{"period":{"column":"day","column_kind":"date","unit":"DAY"}},"kind":"date","hive_type":"date"}]"#;
    let parameters = [
        ("bqferry.format.version", "1"),
        ("bqferry.table.uuid", "uuid"),
        ("bqferry.source.table", "p.d.t"),
        ("bqferry.location", "s3://bucket/t"),
        ("bqferry.keys", keys),
        ("bqferry.schema", "schema-id"),
        ("bqferry.settled", "mark"),
    ];
    let parameters = parameters.iter().chain(extra_parameters);
    let table = HiveTable {
        table_type: "EXTERNAL_TABLE".to_owned(),
        parameters: parameters.map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        ..HiveTable::default()
    };
    layout::state(&ReplicaName::new("lake", "t").unwrap(), &table).unwrap()
}

#[test]
fn required_table_parameters_are_read() {
    let state = build_replica_state(&[]);
    assert_eq!(state.uuid, "uuid");
    assert_eq!(state.source, "p.d.t");
    assert_eq!(state.location.to_string(), "s3://bucket/t");
    assert_eq!(state.keys[0].name, "day");
    assert_eq!(state.schema_id, "schema-id");
    assert_eq!(state.settled.as_deref(), Some("mark"));
    assert_eq!(state.format, Format::Parquet);
    assert_eq!(layout::CREATED_BY, "bqferry.created.by.run");
}

#[test]
fn optional_table_parameters_are_read() {
    let withdrawn = build_replica_state(&[("bqferry.withdrawn", "ssn,user.email")]).withdrawn;
    assert_eq!(withdrawn, ["ssn", "user.email"]);
    assert_eq!(build_replica_state(&[("bqferry.plain.avro", "true")]).format, Format::PlainAvro);
    assert_eq!(build_replica_state(&[("bqferry.half.altered", "true")]).settled, None);
}

#[test]
fn partition_parameters_are_read() {
    let parameters: Parameters = parse_json(
        r#"{"bqferry.run.id": "run", "bqferry.read.time": "1700000000000",
            "bqferry.fingerprint": "f-80-0-0", "bqferry.shape": "s",
            "bqferry.feeds": "2024-01-01/2024-01-31", "bqferry.rows.files.bytes": "[10,2,900]"}"#,
    );
    let storage =
        Storage { location: "s3://bucket/t/run-0/month=2024-01".to_owned(), ..Storage::default() };
    let expected: Provenance = parse_json(
        r#"{"run_id": "run", "read_ms": 1700000000000, "fingerprint": "f-80-0-0", "shape": "s",
            "feeds": "2024-01-01/2024-01-31", "rows": 10, "files": 2, "bytes": 900}"#,
    );
    let partition = layout::live_slice(build_key("2024-01"), &storage, &parameters);
    assert_eq!(partition.provenance, Some(expected));
}
