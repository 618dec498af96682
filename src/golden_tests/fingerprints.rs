//! Partition fingerprints. A changed recipe makes every replica be copied again.

use itertools::Itertools;
use serde_json::{Value, json};

use super::inputs::*;
use super::parameters::build_replica_state;
use crate::plan::blueprint::{Blueprint, Existing};
use crate::plan::slices::Slice;
use crate::table::schema::{Field, Kind};

fn collect_fingerprints(partitions: Vec<Slice>) -> Vec<String> {
    partitions.into_iter().map(|partition| partition.fingerprint).collect()
}

fn build_streaming_buffer() -> Value {
    json!({"oldestEntryTime": "1700000600000", "estimatedRows": "2"})
}

/// The fingerprint of one native partition after `change` is applied to a replicated table's fields.
fn compute_fingerprint_after(change: impl FnOnce(&mut Vec<Field>)) -> String {
    let mut table = build_daily_table();
    let definition = build_blueprint(&[], build_source(table.clone())).definition;
    let state = build_replica_state(&[]);
    change(&mut table.fields);
    let existing = Existing { state: &state, schema: Some(&definition.schema) };
    let blueprint = build_next_blueprint(&[], build_source(table), Some(existing));
    get_first_day(&blueprint).fingerprint
}

fn get_first_day(blueprint: &Blueprint) -> Slice {
    blueprint.partition_slices(&[build_partition("20240101", 10)], &[]).unwrap().remove(0)
}

#[test]
fn unpartitioned_table_fingerprint_is_stable() {
    let fingerprints =
        [json!({}), json!({"streamingBuffer": build_streaming_buffer()})].map(|overrides| {
            let blueprint = build_blueprint(&[], build_source(build_table("t", overrides)));
            blueprint.table_slices("run-1").remove(0).fingerprint
        });
    assert_eq!(
        fingerprints,
        ["d620658dcf25f72bf64172a6cd9f180b-2400-0-0", "bc8dbcf17903f49b6d55497a0712f03a-2400-0-0"]
    );
}

#[test]
fn date_shard_fingerprints_are_stable() {
    let blueprint =
        build_blueprint(&[("source-table.table-name", "t_YYYYMMDD")], build_sharded_source());
    assert_eq!(
        collect_fingerprints(blueprint.table_slices("run-1")),
        ["f3a459490a823cb990bfdc1c1ccbbc83-2400-0-0", "d2e7e6a001a28477b5bda41cd58f3c2b-2400-0-0"]
    );
}

#[test]
fn native_partition_fingerprints_are_stable() {
    let blueprint = build_blueprint(&[], build_source(build_daily_table()));
    let partitions = [build_partition("__NULL__", 20), build_partition("20240101", 10)];
    let partitions = blueprint.partition_slices(&partitions, &[]).unwrap();
    assert_eq!(
        collect_fingerprints(partitions),
        ["d0d36d8ef2f829dfc86540620d2db440-1600-0-0", "be2c054c420f408e46d7439346161ce6-800-0-0"]
    );
}

#[test]
fn buffered_partition_fingerprints_are_stable() {
    let overrides = json!({
        "timePartitioning": {"type": "DAY", "field": "day"},
        "streamingBuffer": build_streaming_buffer(),
    });
    let blueprint = build_blueprint(&[], build_source(build_table("t", overrides)));
    let partitions = [build_partition("20240101", 10), build_partition("__UNPARTITIONED__", 1)];
    let row_counts = [(build_key("2024-01-01"), 12), (build_key("2024-01-02"), 1)];
    let partitions = blueprint.partition_slices(&partitions, &row_counts).unwrap();
    assert_eq!(
        collect_fingerprints(partitions),
        ["3031267f80d6caeec6eba9f7f83bfad0-0-0-0", "b1e1f0cad20bb8d39080dbea3ae4d9c9-0-0-0"]
    );
}

#[test]
fn content_hash_fingerprint_is_stable() {
    let settings = [("replica-table.partition-by", "Country")];
    let blueprint = build_blueprint(&settings, build_source(build_daily_table()));
    let row: Vec<_> = parse_json(r#"["id", "10", "-12345678901234567890", "7", null, "GB"]"#);
    assert_eq!(
        blueprint.counted_slice(&row).unwrap().fingerprint,
        "b996448ca023e8cf55c8676a21f9db9b-0-0-0"
    );
}

/// The query's result is an input of the fingerprint, so its expression is a stored format too.
#[test]
fn content_hash_expression_is_stable() {
    let settings = [("replica-table.partition-by", "Country")];
    let blueprint = build_blueprint(&settings, build_source(build_daily_table()));
    let query = blueprint.census_sql(&Default::default(), 0);
    let start = query.find("CAST(SUM(").unwrap();
    let expression = query[start..].split_inclusive("AS STRING)").take(1).join("");
    assert_eq!(
        expression,
        "CAST(SUM(CAST(FARM_FINGERPRINT(REGEXP_REPLACE(TO_JSON_STRING(STRUCT(`id` AS `id`, `day` AS `day`, `ts` AS `ts`, `total` AS `total`, `user` AS `user`)), ',\"\\\\w+\":(null|\\\\[\\\\])', '')) AS NUMERIC)) AS STRING)"
    );
}

#[test]
fn fingerprints_after_schema_changes_are_stable() {
    let fingerprints = [
        compute_fingerprint_after(|fields| fields.push(Field::new("note", Kind::String))),
        compute_fingerprint_after(|fields| fields.retain(|field| field.name != "total")),
        compute_fingerprint_after(|fields| fields[3].name = "region".to_owned()),
    ];
    assert_eq!(
        fingerprints,
        [
            "be2c054c420f408e46d7439346161ce6-800-0-0",
            "be2c054c420f408e46d7439346161ce6-800-0-1",
            "4409746984b80115205668ff82b60c8a-800-1-1"
        ]
    );
}

#[test]
fn staged_partition_identifier_is_stable() {
    let blueprint = build_blueprint(&[], build_source(build_daily_table()));
    assert_eq!(
        blueprint.identifier()(&get_first_day(&blueprint)),
        "bd7e78ba7248965e411965186b8a4f6d"
    );
}
