//! Digests of settings, sources and schemas.

use serde_json::json;

use super::inputs::*;
use crate::plan::blueprint::{Source, basis};
use crate::plan::selection::Window;
use crate::plan::shard::Shard;
use crate::replica::iceberg::index::paths_digest;
use crate::table::name::ReplicaName;
use crate::table::state::settled_mark;
use crate::table::value::SliceKey;

fn compute_shape(settings: &[(&str, &str)]) -> String {
    build_blueprint(settings, build_source(build_daily_table())).shape
}

fn compute_basis(settings: &[(&str, &str)], source: &Source, window: Window) -> String {
    let replication = build_replication(settings);
    basis(&replication, source, &build_selection(&replication, source, window)).unwrap()
}

#[test]
fn shape_of_settings_is_stable() {
    let shapes = [
        compute_shape(&[]),
        compute_shape(&[("replica-table.format", "avro")]),
        compute_shape(&[("replica-table.format", "iceberg")]),
        compute_shape(&[("replica-table.types.timestamp", "string")]),
        compute_shape(&[("replica-table.partition-by", "none")]),
        compute_shape(&[("replica-table.partition-by", "Country, MOD(id, 4) AS bucket")]),
        compute_shape(&[("source-table.columns", "id, Day, country")]),
        compute_shape(&[("source-table.exclude-columns", "user.email, TOTAL")]),
        compute_shape(&[("source-table.partition-filter", "id > 1 AND day > '2024-01-01'")]),
    ];
    assert_eq!(
        shapes,
        [
            "08089fa58304218e3a833b2c94c44eef",
            "d452fecf0918dcb81cca66ed3d96633e",
            "08089fa58304218e3a833b2c94c44eef",
            "495ea8e9321d14ee279aae4e48e44d40",
            "07559d7d9eacdab3a2fbaad855de901d",
            "10723e06486cbd2a23aa173ae48be5fe",
            "28dc318d3478a2b2a62a5c7e9a06d28d",
            "4803ba3dbb5fe43264468474a8b693b9",
            "de5ba54cc35ee4d101f4c9a511d5b4a0"
        ]
    );
}

#[test]
fn shape_of_each_native_partitioning_is_stable() {
    let range = json!({"start": "0", "end": "100", "interval": "10"});
    let shapes = [
        json!({"timePartitioning": {"type": "HOUR", "field": "ts"}}),
        json!({"timePartitioning": {"type": "DAY", "field": "ts"}}),
        json!({"timePartitioning": {"type": "MONTH", "field": "day"}}),
        json!({"timePartitioning": {"type": "YEAR", "field": "day"}}),
        json!({"timePartitioning": {"type": "DAY"}}),
        json!({"rangePartitioning": {"field": "id", "range": range}}),
    ]
    .map(|partitioning| build_blueprint(&[], build_source(build_table("t", partitioning))).shape);
    assert_eq!(
        shapes,
        [
            "95d75909d1e0d03b3d1958769486af27",
            "2893d508c0cbd57e366cb20e57322c0c",
            "102819a0b795dba35476b9919bad096c",
            "020058ad6eb85fefda083e1caadb71bd",
            "ff6b8dc163fc532782e77cbbe18a1086",
            "883704cfd772f0e6bf4fbaab351578ad"
        ]
    );
}

#[test]
fn basis_of_settings_is_stable() {
    let source = build_source(build_daily_table());
    let filter = ("source-table.partition-filter", "id > 1");
    let settings: [&[_]; 13] = [
        &[],
        &[("replica-table.partition-by", "Country")],
        &[filter],
        &[filter, ("source-table.filter-meaning", "partitions")],
        &[("source-table.partition-limit", "3")],
        &[("source-table.exclude-columns", "TOTAL")],
        &[("replica-table.format", "avro")],
        &[("replica-table.types.timestamp", "string")],
        &[("source-table.protected-data", "as-visible")],
        &[("replication-mode", "FULL_OVERWRITE")],
        &[("replication-strategy", "UPSERT")],
        &[("replication-strategy", "PROPAGATE_DELETES")],
        &[("transform-options.table-properties.team", "sales")],
    ];
    let digests = settings.map(|settings| compute_basis(settings, &source, Window::default()));
    assert_eq!(
        digests,
        [
            "d4f7731d4a19fe90573a326c8aab3b52",
            "fb083a862467deda94db2c31a5825ec4",
            "15080084b211cc25c3c1735e135aa615",
            "3c1202212f351f95bc2606fdc8f8a270",
            "686b52e5b4a1d843b4de33ec7c4f7251",
            "34777ef6f2ed5aaf90b64141fd321f42",
            "40e31607176fd3d2cd1f14450ba755ac",
            "3e00d4ef0bde85b573be88938534794f",
            "1ac89782859828196da345e1d510c78e",
            "4cc020c778cae657b6d7e8681fb3fc8b",
            "3a26633ace6e39ae670a6a8c12b50d03",
            "e26a61b3549cc1d8afd5c11f548af55c",
            "eac415400cc7c1288a24209c7d355d3e"
        ]
    );
}

#[test]
fn basis_of_date_range_and_date_shards_is_stable() {
    let window = Window { from: "2024-01-01".parse().ok(), to: "2024-01-31".parse().ok() };
    let shard_settings = [("source-table.table-name", "t_YYYYMMDD")];
    let digests = [
        compute_basis(&[], &build_source(build_daily_table()), window),
        compute_basis(&shard_settings, &build_sharded_source(), Window::default()),
    ];
    assert_eq!(digests, ["46baa23e4693d409a5c39ba1f3d81cfb", "089b26027b87d08b7bd096f37ea444a8"]);
}

#[test]
fn source_stamps_are_stable() {
    let stamps = [
        build_daily_table().stamp(),
        build_source(build_daily_table()).stamp().unwrap(),
        build_sharded_source().stamp().unwrap(),
    ];
    assert_eq!(
        stamps,
        [
            "c9583ad1c5cc17cd20932d2862740f48",
            "9c655c2a78b4f8ab7e0a3f826be73c10",
            "d2f542e75396f71e4d96451758203807"
        ]
    );
}

#[test]
fn schema_id_is_stable() {
    let schema_ids = [
        build_blueprint(&[], build_source(build_daily_table())),
        build_blueprint(&[], build_source(build_table("t", json!({"description": null})))),
        build_blueprint(&[("source-table.table-name", "t_YYYYMMDD")], build_sharded_source()),
    ]
    .map(|blueprint| blueprint.definition.schema.id());
    assert_eq!(
        schema_ids,
        [
            "9ef8c37eb3617b6ef2df67d97d81a307",
            "3f6c721ade4375fc27df7b98c9b98d04",
            "8ea708f107cd9b431630d9453e09fa72"
        ]
    );
}

#[test]
fn settled_mark_is_stable() {
    let unsorted_keys = [build_key("2024-01-02"), SliceKey::single(None), build_key("2024-01-01")];
    let marks = [
        settled_mark("basis", &[]),
        settled_mark("basis", &[SliceKey::default()]),
        settled_mark("basis", &unsorted_keys),
    ];
    assert_eq!(
        marks,
        [
            "5783a40d05daf10cdb0bc56746bf6462",
            "713e3334e07ecfb81a4c4cf4a80316a2",
            "1fee0e028710170e2e767bcd9da64458"
        ]
    );
}

#[test]
fn worker_shard_assignment_is_stable() {
    let table = ReplicaName::new("lake", "t").unwrap();
    let keys = ["[]", "[null]", r#"["2024-01-01"]"#, r#"["2024-01-02"]"#, r#"["GB","7"]"#];
    let owner_indexes = keys.map(|key| {
        let key = parse_json(key);
        (0..1000).find(|&index| Shard { index, count: 1000 }.owns(&table, &key)).unwrap()
    });
    assert_eq!(owner_indexes, [462, 104, 7, 108, 925]);
}

#[test]
fn iceberg_paths_digest_is_stable() {
    let unsorted_paths = ["s3://bucket/t/b.parquet", "s3://bucket/t/a.parquet"].map(String::from);
    assert_eq!(paths_digest(unsorted_paths.into_iter()), "0e99cb4b2953b2e3064f826054143395");
}
