//! Each way in which a replica can be wrong is reported, with its place.

use serde_json::json;

use super::{as_text, assert_has, differences, report};
use crate::support::{Service, World, expire_partitions_sql};

const DAYS: &str = "CREATE TABLE t (id INT64, day DATE) PARTITION BY day;
    INSERT t SELECT n, DATE_ADD(DATE '2024-01-01', INTERVAL n - 1 DAY) FROM UNNEST([1, 2, 3, 4, 5, 6, 7]) AS n";

fn file(world: &World, table: &str, day: u8) -> String {
    let files = world.s3.data_files(&format!("{table}/"));
    files.into_iter().find(|key| key.contains(&format!("day=2024-01-0{day}/"))).unwrap()
}

#[test]
pub fn damaged_files_are_found_in_both_formats() {
    for format in ["parquet", "avro"] {
        let world = World::new();
        world.sql(DAYS);
        let config = world.config("t", json!({"replica-table": {"format": format}}));
        world.run(&config).succeeds();
        let (s3, file) = (&world.s3, |day| file(&world, "t", day));
        s3.delete(&file(1));
        let whole = s3.get(&file(2));
        s3.put(&file(2), &whole[..whole.len() - 5]);
        s3.put(&format!("{}.copy", file(3)), s3.get(&file(3)));
        s3.put(&file(4), s3.get(&file(5)));
        // No reader looks at this.
        s3.put(&file(6).replace("part-", "_part-"), "");
        s3.put(&file(7), "");

        let found = differences(&world.bqferry(&["verify", "--deep"], &config), "t");
        let expected = [
            ("files", 1),
            ("rows", 1),
            ("files", 2),
            ("files", 2),
            ("files", 3),
            ("rows", 3),
            ("values", 4),
            ("files", 7),
            ("files", 7),
        ];
        let expected = expected.map(|(kind, day)| {
            format!("{kind} day=2024-01-0{day}{}", if kind == "values" { " id" } else { "" })
        });
        assert_eq!(found, expected, "{format}");

        let shallow = as_text(&world, &["verify"], &config);
        shallow.fails_with(&[
            &format!("day=2024-01-01: missing: part-00000.{format}"),
            &format!("day=2024-01-02: part-00000.{format} cannot be read"),
            &format!("day=2024-01-03: never published: part-00000.{format}.copy"),
            "day=2024-01-03: 2 in the files, 1 at the source",
            "FAILED: of 1 table, 0 matched, 1 differed",
        ]);
        world.bqferry(&["run", "--force"], &config).succeeds();
        world.bqferry(&["verify", "--deep"], &config).succeeds();
    }
}

#[test]
pub fn one_changed_value_is_traced_to_its_field() {
    let world = World::new();
    let row = |text: &str, number: &str, list: &str| {
        format!(
            "STRUCT(CAST({text} AS STRING) AS text, [STRUCT({number} AS number, {list} AS list)] AS items)"
        )
    };
    let cases = [
        ("null_for_empty", row("NULL", "0.1", "[1, 2]"), "s.text"),
        ("last_bit", row("''", "0.10000000000000002", "[1, 2]"), "s.items.number"),
        ("reordered", row("''", "0.1", "[2, 1]"), "s.items.list"),
    ];
    for (name, changed, _) in &cases {
        world.sql(&format!(
            "CREATE TABLE {name} PARTITION BY day AS SELECT DATE '2024-01-01' AS day, 7 AS id, {} AS s \
             UNION ALL SELECT DATE '2024-01-02', 7, {changed}",
            row("''", "0.1", "[1, 2]")
        ));
    }
    let config =
        world.config_of(&cases.each_ref().map(|case| world.entry(case.0, json!({}))), json!({}));
    world.run(&config).succeeds();
    for (name, ..) in &cases {
        world.s3.put(&file(&world, name, 1), world.s3.get(&file(&world, name, 2)));
    }
    let verified = world.bqferry(&["verify", "--deep"], &config);
    for (name, _, column) in cases {
        let mut found = differences(&verified, name);
        // Whether the size changes too is up to the compressor.
        found.retain(|found| !found.starts_with("files"));
        assert_eq!(found, [format!("values day=2024-01-01 {column}")]);
    }
}

#[test]
pub fn stale_missing_and_extra_partitions_fail_and_archived_ones_do_not() {
    let world = World::new();
    world.sql(&format!("{DAYS}; CREATE TABLE upserted CLONE t; CREATE TABLE unborn CLONE t"));
    let entries = [
        world.entry("t", json!({})),
        world.entry("upserted", json!({"replication-strategy": "UPSERT"})),
        world.entry("unborn", json!({})),
    ];
    world.run(&world.config_of(&entries[..2], json!({}))).succeeds();
    world.sql(&expire_partitions_sql("t", "2024-01-01"));
    world.sql(
        "DELETE t WHERE id = 3; UPDATE t SET id = 40 WHERE id = 4; INSERT t VALUES (8, '2024-01-08');
         DELETE upserted WHERE id = 3",
    );
    let config = world.config_of(&entries, json!({}));
    let verified = world.bqferry(&["verify"], &config);
    assert_eq!((verified.code, &verified.json["verdict"]), (Some(254), &json!("differs")));
    assert_eq!(
        differences(&verified, "t"),
        ["stale day=2024-01-04", "missing day=2024-01-08", "extra day=2024-01-03"]
    );
    let kept = report(&verified, "t")["kept"].as_array().unwrap();
    assert_eq!(
        json!([kept.len(), kept[0]["partition"], kept[0]["rows"]]),
        json!([1, "day=2024-01-01", 1])
    );
    assert_has(kept[0]["reason"].as_str().unwrap(), &["archived"]);
    assert_eq!(differences(&verified, "unborn"), ["missing"]);
    let upserted = report(&verified, "upserted");
    assert_eq!(
        json!([upserted["status"], upserted["kept"][0]["partition"]]),
        json!(["matches", "day=2024-01-03"])
    );

    world.s3.delete(&file(&world, "upserted", 3));
    let verified = world.bqferry(&["verify", "--table", "upserted"], &config);
    // An Iceberg table that lacks a file cannot be read at all, so its rows are not counted.
    let expected = ["files day=2024-01-03", "rows day=2024-01-03"];
    let kinds = if world.variant == crate::support::Variant::Iceberg { 1 } else { 2 };
    assert_eq!(differences(&verified, "upserted"), expected[..kinds]);
}

#[test]
pub fn a_schema_that_changed_on_either_side_is_a_difference() {
    let world = World::new();
    world.sql(&format!("{DAYS}; CREATE TABLE grown CLONE t"));
    let config =
        world.config_of(&["t", "grown"].map(|name| world.entry(name, json!({}))), json!({}));
    world.run(&config).succeeds();
    world.sql("ALTER TABLE grown ADD COLUMN note STRING");
    world.trino("ALTER TABLE t RENAME COLUMN id TO other");
    let verified = world.bqferry(&["verify"], &config);
    assert_eq!(differences(&verified, "t"), ["schema id", "schema other"]);
    assert_eq!(differences(&verified, "grown"), ["schema"]);
    assert_has(&report(&verified, "grown")["differences"].to_string(), &["note"]);
}

#[test]
pub fn a_file_that_the_store_will_not_serve_is_not_called_damaged() {
    let world = World::new();
    world.sql(DAYS);
    let config = world.config("t", json!({}));
    world.run(&config).succeeds();
    let _refusal = Service::S3.fault(json!({
        "match": format!("GET /{}/t/.*part-", world.id), "action": "error", "status": 403, "reason": "AccessDenied", "times": null,
    }));
    let verified = world.bqferry(&["verify"], &config);
    verified.fails_with(&["AccessDenied"]);
    assert_eq!(
        json!([verified.json["verdict"], report(&verified, "t")["differences"]]),
        json!(["failed", []])
    );
}
