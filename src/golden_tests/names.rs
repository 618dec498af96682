//! Paths in a replica's location, and names in other systems. Those that only a running command
//! builds are in tests/e2e/released/names.rs.

use super::inputs::{build_key, parse_json};
use crate::bigquery::BigQuery;
use crate::catalog::thrift::lock;
use crate::plan::shard::Shard;
use crate::replica::{iceberg, ledger};
use crate::table::key::Key;
use crate::table::name::ReplicaName;
use crate::table::value::SliceKey;

#[test]
fn metadata_paths_are_stable() {
    assert_eq!(ledger::ROOT, "_bqferry");
    assert_eq!(ledger::RUNS, "runs/");
    assert_eq!(ledger::EMPTY, "empty.json");
    assert_eq!(ledger::EMPTY_BY_SHARD, "empty/");
    assert_eq!(Shard { index: 1, count: 4 }.name(), "1-of-4");
    assert_eq!(ledger::SLICES, "slices/");
    assert_eq!(ledger::OPEN, "pending/open/");
    assert_eq!(ledger::RETIRED, "pending/retired/");
    assert_eq!(ledger::QUERIES, "pending/queries/");
    assert_eq!(iceberg::INDEX, "bqferry.slices");
}

#[test]
fn data_paths_are_stable() {
    assert_eq!(ledger::attempt_folder("run", 2), "run-2");
    assert_eq!(ledger::data_file_name(3, "parquet"), "part-00003.parquet");
    let keys: Vec<Key> = parse_json(
        r#"[{"name":"k","rule":{"column":{"column":"k"}},"kind":"string","hive_type":"string"}]"#,
    );
    assert_eq!(SliceKey::single(None).folder(&keys), "k=__HIVE_DEFAULT_PARTITION__");
    assert_eq!(build_key("a/b=c").folder(&keys), "k=a%2Fb%3Dc");
    let truncated = build_key(&"x".repeat(250)).folder(&keys);
    assert_eq!(
        truncated.replace(&"x".repeat(165), "..."),
        "k=...-62e671db7f23a31825211fb836b8b765"
    );
}

#[test]
fn manifest_names_start_with_half_of_the_table_uuid() {
    let table_uuid = "01234567-89ab-4def-8123-456789abcdef";
    let manifest = "metadata/01234567-89ab-4def-9999-999999999999-m0.avro";
    assert!(ledger::is_own_manifest(manifest, table_uuid));
    assert!(ledger::manifest_name(table_uuid, None).starts_with("metadata/01234567-89ab-4def-"));
    let manifest_list = ledger::manifest_name(table_uuid, Some(7));
    assert!(manifest_list.starts_with("metadata/snap-7-1-01234567-89ab-4def-"));
}

#[test]
fn lock_name_is_stable() {
    assert_eq!(
        lock::stand_in(&ReplicaName::new("lake", "t").unwrap()),
        "bqferry_8ca5d81566f88badd698137ac629cbf9"
    );
}

#[test]
fn staging_dataset_name_is_stable() {
    assert_eq!(BigQuery::default_staging_dataset("Europe-West2"), "bqferry_staging_europe_west2");
}
