//! Which columns leave BigQuery, and under what names.

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use super::support::{assert_refused, by, declared, filter, replica, run};
use crate::support::World;

const PEOPLE: &str = "CREATE TABLE t (id INT64, day DATE, email STRING, homes ARRAY<STRUCT<city STRING, street STRING>>) PARTITION BY day;
    INSERT t VALUES (1, '2024-01-01', 'secret-1', [('Leeds', 'secret-2')]), (2, '2024-01-02', 'secret-3', [])";

/// Every value in every file under `prefix`, declared or not.
fn file_contents(world: &World, prefix: &str) -> String {
    let rows = |key: String| {
        let file = SerializedFileReader::new(bytes::Bytes::from(world.s3.get(&key))).unwrap();
        file.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect::<String>()
    };
    world.s3.data_files(prefix).into_iter().map(rows).collect()
}

#[test]
pub fn what_is_not_chosen_is_in_no_file_and_in_no_extract() {
    let world = World::new();
    world.sql(PEOPLE);
    let except = json!({"exclude-columns": ["EMAIL", "homes.street"], "partition-filter": "email LIKE 'secret%'"});
    run(
        &world,
        &[
            replica(&world, "t", "listed", json!({"columns": ["homes.city", "id"]}), json!({})),
            replica(&world, "t", "rest", except, json!({})),
            replica(
                &world,
                "t",
                "hashed",
                json!({"columns": ["homes.city", "id"]}),
                by(&["LENGTH(email) AS n"]),
            ),
        ],
    )
    .succeeds();
    for table in ["listed", "rest"] {
        assert_eq!(
            declared(&world, table),
            ["id bigint", "homes array(row(city varchar))", "day date"]
        );
    }
    let contents = file_contents(&world, "");
    assert!(contents.matches("Leeds").count() == 3 && !contents.contains("secret"), "{contents}");
    assert!(
        world.jobs("extract").iter().all(|job| !job["source"].as_str().unwrap().contains(".src."))
    );
}

#[test]
pub fn an_exclusion_that_would_not_hold_fails_the_table() {
    let world = World::new();
    world.sql(PEOPLE);
    let except = |name: &str| json!({"exclude-columns": [name]});
    let outcome = run(
        &world,
        &[
            replica(&world, "t", "typo", except("emial"), json!({})),
            replica(&world, "t", "keyed", except("email"), by(&["email"])),
            replica(&world, "t", "nested", except("email"), by(&["(email) AS e"])),
        ],
    );
    assert_refused(&outcome, "typo", &["`emial`", "did you mean `email`"]);
    assert_refused(&outcome, "keyed", &["`email` is excluded", "partition key"]);
    assert_refused(&outcome, "nested", &["`email` is excluded", "partition key"]);
}

#[test]
pub fn a_column_excluded_later_must_leave_every_live_partition() {
    let world = World::new();
    world.sql(PEOPLE);
    world.run(&world.config("t", json!({}))).succeeds();
    let mut from = filter("day = '2024-01-02'");
    from["exclude-columns"] = json!(["email"]);
    let some = world.run(&world.config("t", json!({"source-table": from})));
    let report = some.succeeds();
    assert_eq!([&report["partitions_copied"], &report["partitions_rewritten"]], [1, 1]);
    assert_eq!(world.column("SELECT id FROM t ORDER BY id"), json!([1, 2]));
    let contents = file_contents(&world, &format!("t/{}", some.json["run_id"].as_str().unwrap()));
    assert!(contents.contains("Leeds") && !contents.contains("email"), "{contents}");
    assert!(world.try_trino("SELECT email FROM t").is_err());
    world
        .run(&world.config("t", json!({"source-table": {"exclude-columns": ["email"]}})))
        .succeeds();
    world.run(&world.config("t", json!({"source-table": from}))).succeeds();
}

#[test]
pub fn names_that_hive_cannot_hold_are_mapped_and_collisions_refused() {
    let world = World::new();
    world.sql(
        "CREATE TABLE `My-Table` (`Unit Price-%` INT64, `2fa` BOOL, `größe` STRUCT<`a b` INT64>, `select` INT64, `the key` STRING);
         INSERT `My-Table` VALUES (1, TRUE, STRUCT(2), 3, 'k'); CREATE TABLE twice (`a b` INT64, `a-b` INT64);
         CREATE TABLE city AS SELECT 'Leeds' AS city, TIME '01:00:00' AS seen",
    );
    let mut unnamed = world.entry("mine", json!({}));
    unnamed["source-table"]["table-name"] = "My-Table".into();
    let outcome = run(
        &world,
        &[
            unnamed,
            replica(
                &world,
                "My-Table",
                "avro",
                json!({}),
                json!({"format": "avro", "partition-by": ["the key"]}),
            ),
            world.entry("twice", json!({})),
            world.entry("city", json!({})),
        ],
    );
    assert_refused(&outcome, "twice", &["`a b` and `a-b`", "`a_b`"]);
    for table in ["my_table", "avro"] {
        assert_eq!(
            world.trino(&format!(
                "SELECT unit_price__, _2fa, gru00f6u00dfe.a_b, \"select\", the_key FROM {table}"
            )),
            json!([[1, true, 2, 3, "k"]])
        );
    }
    assert_eq!(world.column("SELECT city FROM city"), json!(["Leeds"]));
    // In BigQuery a table's name hides a column of the same name, and the stand-in does not model it.
    assert!(
        world
            .jobs("query")
            .iter()
            .any(|job| job["query"].as_str().unwrap().contains("`city` AS `bqferry_source`"))
    );
}
