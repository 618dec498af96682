//! BigQuery columns have no identity, so a name can come to stand for other values.

use serde_json::json;

use super::archives::archive_first_day;
use super::entry::Entry;
use super::fixture::Fixture;
use crate::handover::legacy;
use crate::nightly::fixtures::{daily, flat};
use crate::support::World;

#[test]
fn column_renamed_to_a_dropped_name_has_the_new_values() {
    let fixture = Fixture::new(&[daily("t"), flat("unpartitioned")].concat());
    let tables = ["t", "unpartitioned"];
    fixture.execute_for_tables(
        &tables,
        "ALTER TABLE @ ADD COLUMN price INT64; ALTER TABLE @ ADD COLUMN price_v2 INT64;
         UPDATE @ SET price = id * 10, price_v2 = id * 100 WHERE TRUE",
    );
    let entries = [
        Entry::new("t"),
        Entry::new("unpartitioned"),
        Entry::from_source("unpartitioned", "generated").with_key("day"),
    ];
    let names = ["t", "unpartitioned", "generated"];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(
        &tables,
        "ALTER TABLE @ DROP COLUMN price; ALTER TABLE @ RENAME COLUMN price_v2 TO price",
    );

    let verification = fixture.verify_entries(&entries);
    let report = fixture.run_entries(&entries);
    fixture.assert_columns(&["id", "price"], &names.map(|name| (name, "1:100 2:200 3:300")));
    for name in names {
        verification.assert_fields(name, json!({"status": "differs"}));
        report.assert_fields(name, json!({"rows": 3})).assert_field_contains(
            name,
            "schema_changes",
            &["price_v2"],
        );
    }
    fixture.assert_converged(&entries);
}

#[test]
fn dropped_column_keeps_its_values_in_unchanged_partitions() {
    let fixture = Fixture::new(
        &(daily("t") + "ALTER TABLE t ADD COLUMN flag BOOL; UPDATE t SET flag = TRUE WHERE TRUE"),
    );
    let create_listed_entry = |columns: &[&str]| {
        Entry::from_source("t", "listed").with_setting("source-table.columns", columns)
    };
    let entries = [Entry::new("t"), create_listed_entry(&["id", "v", "flag"])];
    archive_first_day(&fixture, &["t"], &entries);
    fixture.execute_sql("ALTER TABLE t DROP COLUMN flag; UPDATE t SET v = 'x' WHERE id = 3");

    let entries = [Entry::new("t"), create_listed_entry(&["id", "v"])];
    let report = fixture.run_entries(&entries);
    report.assert_success();
    fixture.assert_columns(&["id", "v", "flag"], &[("t", "1:a:true 2:b:true 3:x:NULL")]);
    // A changed `columns` list may copy the second day again, but must not purge the archive.
    fixture.assert_columns(&["v", "IF(id = 1, flag)"], &[("listed", "a:true b:NULL x:NULL")]);
    report
        .assert_fields("t", json!({"partitions_copied": 1, "partitions_rewritten": 0}))
        .assert_fields("listed", json!({"partitions_rewritten": 0, "partitions_archived": 1}));
    fixture.assert_converged(&entries);
}

#[test]
fn archived_partitions_keep_a_renamed_column_under_its_old_name() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [Entry::new("t").with_upsert()];
    archive_first_day(&fixture, &["t"], &entries);
    fixture.execute_sql("ALTER TABLE t RENAME COLUMN v TO label");

    let report = fixture.run_entries(&entries);
    fixture.run_housekeeping(&entries);
    fixture.assert_columns(&["id", "v", "label"], &[("t", "1:a:NULL 2:NULL:b 3:NULL:c")]);
    report.assert_fields("t", json!({"partitions_copied": 2, "partitions_archived": 1}));
    fixture.assert_converged(&entries);
}

#[test]
fn excluded_column_is_not_copied_under_a_new_name() {
    let fixture = Fixture::new(
        "CREATE TABLE t (id INT64, day DATE, email STRING) PARTITION BY day;
         INSERT t VALUES (1, '2024-01-01', 'a@example.com')",
    );
    let entries = [Entry::new("t").with_exclusions(&["email"])];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(
        "ALTER TABLE t RENAME COLUMN email TO email_old; ALTER TABLE t ADD COLUMN email STRING",
    );

    let extract_count = fixture.world.jobs("extract").len();
    let report = fixture.run_entries(&entries);
    for format in fixture.formats {
        let query = format!("TABLE {}", fixture.get_qualified_name("t", format));
        assert_eq!(fixture.world.trino(&query), json!([[1, "2024-01-01"]]), "{format}");
    }
    report.assert_rejected("t", &["`email`", "`email_old`", "exclude-columns"]);
    assert_eq!(fixture.world.jobs("extract").len(), extract_count);

    let entries = [Entry::new("t").with_exclusions(&["email", "email_old"])];
    fixture.run_entries(&entries).assert_success();
    fixture.assert_converged(&entries);
}

#[test]
fn null_member_added_to_json_is_copied_to_a_circus_train_table() {
    let world = World::new();
    world.sql(r#"CREATE TABLE t (k STRING, j JSON); INSERT t VALUES ('a', JSON '{"a":1}')"#);
    legacy::replicate(&world, "t", Some(("k", &[("a", "TRUE")])));
    let options = "  copier-options: {circustrain-bigquery-partition-by: k}";
    let config = legacy::configuration(&world, "t", options);
    world.run(&config).succeeds();
    world.sql(r#"UPDATE t SET j = JSON '{"a":1,"b":null}' WHERE TRUE"#);

    let report = world.run(&config).succeeds();
    assert_eq!(world.column("SELECT j FROM t"), json!([r#"{"a":1,"b":null}"#]));
    assert_eq!(report["partitions_copied"], 1);
    world.bqferry(&["verify", "--deep"], &config).succeeds();
}

#[test]
fn dropped_exclusion_is_told_from_a_rename_by_the_values_of_its_neighbour() {
    let tables = ["dropped", "renamed", "restarted"];
    let fixture = Fixture::new("SELECT 1");
    // The first day cannot tell the two columns apart.
    fixture.execute_for_tables(
        &tables,
        "CREATE TABLE @ (id INT64, day DATE, v STRING, email STRING) PARTITION BY day;
         INSERT @ VALUES (1, '2024-01-01', NULL, NULL), (2, '2024-01-02', 'b', 'b.example.com')",
    );
    fixture.run_entries(&tables.map(Entry::new)).assert_success();
    let entries = tables.map(|table| Entry::new(table).with_exclusions(&["email"]));
    fixture.run_entries(&entries[1..]).assert_success();
    fixture.execute_sql(
        "ALTER TABLE dropped DROP COLUMN email;
         ALTER TABLE renamed DROP COLUMN v; ALTER TABLE renamed RENAME COLUMN email TO v;
         ALTER TABLE restarted RENAME COLUMN email TO address",
    );

    fixture
        .run_entries(&entries[..2])
        .assert_rejected("renamed", &["`email` to `v`"])
        .assert_fields("dropped", json!({"status": "replicated"}));
    fixture
        .run_command(&["run", "--start-over", "--table", "restarted"], &entries)
        .assert_rejected("restarted", &["may have renamed the excluded column `email`"]);
    fixture.assert_rows(&tables.map(|table| (table, "1:NULL 2:b")));
    fixture.assert_converged(&entries[..1]);
}

#[test]
fn excluded_column_is_not_copied_under_the_name_of_the_partition_key() {
    let fixture = Fixture::new(
        "CREATE TABLE t (id INT64, v STRING, region STRING, ssn STRING, score INT64);
         INSERT t VALUES (1, 'a', 'north', 'secret', 0)",
    );
    let entries = [Entry::new("t").with_key("region").with_upsert().with_exclusions(&["ssn"])];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(
        "ALTER TABLE t DROP COLUMN region; ALTER TABLE t RENAME COLUMN ssn TO region;
         ALTER TABLE t ADD COLUMN ssn STRING",
    );

    fixture.run_entries(&entries).assert_rejected("t", &["`ssn` to `region`"]);
    fixture.assert_columns(&["id", "region"], &[("t", "1:north")]);
}
