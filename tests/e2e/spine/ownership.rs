//! What bqferry stores, and what it leaves alone because it is not its own.

use serde_json::{Value, json};

use super::helpers::*;
use crate::support::World;

fn document(world: &World, key: &str) -> Value {
    serde_json::from_slice(&world.s3.get(key)).unwrap()
}

#[test]
pub fn the_stored_state_keeps_its_names_and_layout() {
    let world = world_with(&["whole"]);
    world.sql(
        "CREATE TABLE t (id INT64, day DATE) PARTITION BY day; INSERT t VALUES (1, '2024-01-01')",
    );
    let outcome = run(&world, &["t", "whole"]);
    outcome.succeeds();
    let (id, run_id) = (&world.id, text(&outcome.json["run_id"]));
    let names: Vec<_> = properties(&world, "whole")
        .keys()
        .filter_map(|key| Some(key.strip_prefix("bqferry.")?.to_owned()))
        .collect();
    assert_eq!(
        names.join(" "),
        "created.by.run fingerprint format.version keys location read.time retention rows.files.bytes \
         run.id schema settled shape source.table table.uuid"
    );
    let stored = properties(&world, "t");
    for (key, value) in [
        ("external", "TRUE"),
        ("bqferry.format.version", "1"),
        ("bqferry.source.table", &format!("{id}.src.t")),
        ("bqferry.location", &format!("s3://{id}/t")),
        ("bqferry.created.by.run", run_id),
        (
            "bqferry.keys",
            r#"[{"name":"day","rule":{"period":{"column":"day","column_kind":"date","unit":"DAY"}},"kind":"date","hive_type":"date"}]"#,
        ),
    ] {
        assert_eq!(stored[key], value);
    }
    let (uuid, schema) = (text(&stored["bqferry.table.uuid"]), text(&stored["bqferry.schema"]));
    let mut layout = [
        format!("t/{run_id}-1/day=2024-01-01/part-00000.parquet"),
        format!("t/_bqferry/{uuid}/runs/{run_id}"),
        format!("t/_bqferry/{uuid}/schemas/{schema}.json"),
        "t/_bqferry/owner.json".to_owned(),
    ];
    layout.sort();
    assert_eq!(world.s3.list("t/").into_keys().collect::<Vec<_>>(), layout);
    assert_eq!(
        document(&world, "t/_bqferry/owner.json"),
        json!({"format": 1, "uuid": uuid, "table": {"database": id, "table": "t"}, "registered": true})
    );
    let fields =
        &document(&world, &format!("t/_bqferry/{uuid}/schemas/{schema}.json"))["source_fields"];
    assert_eq!(
        [&fields[0]["name"], &fields[0]["kind"], &fields[1]["name"], &fields[1]["kind"]],
        ["id", "int64", "day", "date"]
    );
}

#[test]
pub fn a_table_that_someone_else_made_is_left_alone_even_when_starting_over() {
    let world = world_with(&["t", "seed"]);
    run(&world, &["seed"]).succeeds();
    world.s3.put("theirs/rows.txt", "9\n");
    world.trino(&format!("CREATE TABLE t (id bigint) WITH (format = 'TEXTFILE', external_location = 's3://{}/theirs')", world.id));
    for arguments in [&["run"][..], &["run", "--start-over"]] {
        world
            .bqferry(arguments, &config(&world, &["t"], json!({})))
            .fails_with(&["bqferry did not make it", "another name"]);
    }
    assert_eq!((ids(&world, "t"), world.s3.list("t/").len()), (json!([9]), 0));
}

#[test]
pub fn another_source_or_other_keys_need_start_over() {
    let world = world_with(&["t"]);
    world.sql("CREATE TABLE other AS SELECT 7 AS id");
    run(&world, &["t"]).succeeds();
    let other = world.config(
        "t",
        json!({"source-table": {"table-name": "other"}, "replica-table": {"table-name": "t"}}),
    );
    world.run(&other).fails_with(&[&format!("is a replica of {}.src.t", world.id), "--start-over"]);
    assert_eq!(ids(&world, "t"), json!([1, 2]));
    world.bqferry(&["run", "--start-over"], &other).succeeds();
    assert_eq!(ids(&world, "t"), json!([7]));

    world.sql("DROP TABLE other; CREATE TABLE other (id INT64, day DATE) PARTITION BY day; INSERT other VALUES (8, '2024-01-01')");
    let keyed = json!({"table-name": "t", "partition-by": ["day"]});
    let keyed =
        world.config("t", json!({"source-table": {"table-name": "other"}, "replica-table": keyed}));
    world.run(&keyed).fails_with(&["--start-over"]);
    world.bqferry(&["run", "--start-over"], &keyed).succeeds();
    // Iceberg has the values in a row of their own.
    let partitions = world.column(r#"SELECT * FROM "t$partitions""#);
    assert!([json!(["2024-01-01"]), json!([["2024-01-01"]])].contains(&partitions), "{partitions}");
}

#[test]
pub fn a_location_that_another_table_owns_is_refused_even_when_starting_over() {
    let world = world_with(&["a", "b"]);
    run(&world, &["a"]).succeeds();
    let before = world.s3.list("");
    let config = world
        .config("b", json!({"replica-table": {"table-location": format!("s3://{}/a", world.id)}}));
    for arguments in [&["run"][..], &["run", "--start-over"]] {
        world.bqferry(arguments, &config).fails_with(&[
            &format!("belongs to the table {}.a", world.id),
            "its own `table-location`",
        ]);
    }
    assert_eq!(world.s3.list(""), before);
}

#[test]
pub fn the_location_of_a_dropped_or_renamed_table_is_reused_only_on_request_and_its_files_stay() {
    let tables = ["dropped", "renamed"];
    let world = world_with(&tables);
    let config =
        config(&world, &tables, json!({"housekeeping": {"expired-path-duration": "PT0S"}}));
    world.run(&config).succeeds();
    world.trino("DROP TABLE dropped");
    world.trino("ALTER TABLE renamed RENAME TO archive");
    world.sql("INSERT dropped VALUES (3); INSERT renamed VALUES (3)");
    world.run(&config).fails_with(&["dropped or renamed", "--start-over"]);
    world.bqferry(&["run", "--start-over"], &config).fails_with(&["--table"]);
    world.bqferry(&["run", "--start-over", "--table", "*"], &config).succeeds();
    world.bqferry(&["housekeep"], &config).succeeds();
    let read = ["dropped", "renamed", "archive"].map(|table| ids(&world, table));
    assert_eq!(read, [json!([1, 2, 3]), json!([1, 2, 3]), json!([1, 2])]);
    assert_eq!(world.s3.data_files("").len(), 4);
}
