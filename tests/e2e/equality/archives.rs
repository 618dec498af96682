//! An archived partition holds the only copy of its rows, and is destroyed only on request.

use serde_json::json;

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::{daily, world_with};
use crate::support::{Running, clear_expiration_sql, expire_partitions_sql, variable};

const DATA_LOSS_ERROR: &[&str] = &["day=2024-01-01", "--allow-data-loss"];

/// Replicates `entries`, deletes the first day of `tables`, and archives it with an UPSERT run.
#[track_caller]
pub fn archive_first_day(fixture: &Fixture, tables: &[&str], entries: &[Entry]) {
    let entries: Vec<_> = entries.iter().cloned().map(Entry::with_upsert).collect();
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(tables, "DELETE @ WHERE day = '2024-01-01'");
    fixture.run_entries(&entries).assert_success();
}

#[test]
fn late_row_does_not_replace_an_archived_partition() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [
        Entry::new("t").with_upsert(),
        Entry::from_source("t", "filtered").with_upsert().with_filter("v != 'late'"),
    ];
    archive_first_day(&fixture, &["t"], &entries);
    fixture.execute_sql("INSERT t VALUES (4, 'late', '2024-01-01'), (5, 'e', '2024-01-03')");

    let report = fixture.run_entries(&entries);
    fixture.run_housekeeping(&entries);
    fixture.assert_rows(&[("t", "1:a 2:b 3:c 5:e"), ("filtered", "1:a 2:b 3:c 5:e")]);
    report
        .assert_failed("t", DATA_LOSS_ERROR)
        .assert_fields_match("t", json!({"partitions_copied": 1}))
        .assert_fields("filtered", json!({"partitions_copied": 1, "partitions_archived": 1}));
    fixture
        .verify_entries(&entries)
        .assert_fields("t", json!({"status": "differs"}))
        .assert_fields("filtered", json!({"status": "matches", "archived_rows": 1}));
    fixture.run_command(&["run", "--force"], &entries[..1]).assert_failed("t", DATA_LOSS_ERROR);

    fixture
        .run_command(&["run", "--allow-data-loss"], &entries[..1])
        .assert_fields("t", json!({"partitions_copied": 1, "partitions_archived": 0}));
    fixture.assert_rows(&[("t", "2:b 3:c 4:late 5:e")]);
    fixture.assert_converged(&entries);
}

#[test]
fn reappearing_partition_replaces_its_archive_only_if_it_includes_every_archived_row() {
    let names = ["superset", "added_column", "fewer_duplicates", "dropped_column"];
    let create_table = |name| {
        format!(
            "CREATE TABLE {name} (id INT64, v STRING, day DATE, flag BOOL) PARTITION BY day;
             INSERT {name} VALUES (1, 'a', '2024-01-01', TRUE), (1, 'a', '2024-01-01', TRUE),
               (2, 'b', '2024-01-02', TRUE);"
        )
    };
    let fixture = Fixture::new(&names.map(create_table).concat());
    let entries = names.map(Entry::new);
    archive_first_day(&fixture, &names, &entries);
    fixture.execute_for_tables(
        &names,
        "INSERT @ VALUES (1, 'a', '2024-01-01', TRUE), (3, 'c', '2024-01-01', TRUE)",
    );
    fixture.execute_sql(
        "INSERT superset VALUES (1, 'a', '2024-01-01', TRUE);
         ALTER TABLE added_column ADD COLUMN amount FLOAT64;
         INSERT added_column VALUES (1, 'a', '2024-01-01', TRUE, 1.5);
         ALTER TABLE dropped_column DROP COLUMN flag;
         INSERT dropped_column VALUES (1, 'a', '2024-01-01')",
    );

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[
        ("superset", "1:a 1:a 2:b 3:c"),
        ("added_column", "1:a 1:a 2:b 3:c"),
        ("fewer_duplicates", "1:a 1:a 2:b"),
        ("dropped_column", "1:a 1:a 2:b"),
    ]);
    let replaced = json!({"partitions_copied": 1, "partitions_archived": 0});
    report
        .assert_fields("superset", replaced.clone())
        .assert_fields("added_column", replaced)
        .assert_failed("fewer_duplicates", DATA_LOSS_ERROR)
        .assert_failed("dropped_column", DATA_LOSS_ERROR);

    // The replaced partition is no longer archived, so it can lose rows.
    fixture.execute_sql("DELETE superset WHERE id = 1");
    fixture.run_entries(&entries[..1]).assert_fields("superset", json!({"rows": 1}));
    fixture.assert_converged(&entries[..2]);
}

#[test]
fn damaged_archive_fails_the_table_and_allow_data_loss_drops_only_that_archive() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [Entry::new("t").with_upsert()];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id < 3");
    fixture.run_entries(&entries).assert_success();
    for key in fixture.find_data_files("t", "day=2024-01-01") {
        fixture.world.s3.delete(&key);
    }

    fixture.run_entries(&entries).assert_rejected("t", DATA_LOSS_ERROR);
    fixture.verify_entries(&entries).assert_difference("t", "files", "day=2024-01-01");
    fixture.execute_sql("UPDATE t SET v = 'x' WHERE id = 3");
    fixture
        .run_entries(&entries)
        .assert_failed("t", DATA_LOSS_ERROR)
        .assert_fields_match("t", json!({"partitions_copied": 1}));

    fixture
        .run_command(&["run", "--allow-data-loss"], &entries)
        .assert_fields("t", json!({"partitions_dropped": 1, "partitions_archived": 1}));
    fixture.assert_rows(&[("t", "2:b 3:x")]);
    fixture.assert_converged(&entries);
}

#[test]
fn propagate_deletes_and_full_overwrite_drop_or_replace_archived_partitions() {
    let fixture = Fixture::new(&daily("t"));
    let [mirror, overwritten] = ["mirror", "overwritten"].map(|name| Entry::from_source("t", name));
    let entries = [mirror.clone().with_upsert(), overwritten.clone().with_upsert()];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id < 3");
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("INSERT t VALUES (4, 'late', '2024-01-01')");

    let entries = [
        mirror.with_propagate_deletes(),
        overwritten.with_setting("replication-mode", "FULL_OVERWRITE"),
    ];
    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[("mirror", "3:c 4:late"), ("overwritten", "3:c 4:late")]);
    let expected =
        json!({"partitions_copied": 1, "partitions_dropped": 1, "partitions_archived": 0});
    report.assert_fields("mirror", expected.clone()).assert_fields("overwritten", expected);
}

#[test]
fn row_dated_1970_does_not_invalidate_archived_partitions() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [Entry::new("t")];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(&expire_partitions_sql("t", "2024-01-01"));
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(&clear_expiration_sql("t"));
    fixture.execute_sql("INSERT t VALUES (0, 'epoch', '1970-01-01')");

    fixture
        .run_entries(&entries)
        .assert_fields("t", json!({"partitions_copied": 1, "partitions_archived": 1}));
    fixture.assert_rows(&[("t", "0:epoch 1:a 2:b 3:c")]);
    fixture.assert_converged(&entries).assert_fields("t", json!({"replica_rows": 3}));
}

#[test]
fn start_over_needs_allow_data_loss_for_partitions_that_it_does_not_copy_again() {
    let fixture = Fixture::new(&["t", "archived"].map(daily).concat());
    let window = Entry::from_source("t", "backfilled");
    let mut entries = [window.clone(), Entry::from_source("t", "complete"), Entry::new("archived")];
    archive_first_day(&fixture, &["archived"], &entries);
    entries[0] = window.with_filter("day >= '2024-01-03'");
    fixture.execute_for_tables(
        &["t", "archived"],
        "CREATE OR REPLACE TABLE @ PARTITION BY day AS SELECT id, id * 10 AS v, day FROM @",
    );
    fixture.run_entries(&entries[..1]).assert_rejected("backfilled", &["--start-over"]);

    let report = fixture.run_command(&["run", "--start-over", "--table", "*"], &entries);
    fixture.assert_rows(&[
        ("backfilled", "1:a 2:b 3:c"),
        ("complete", "1:10 2:20 3:30"),
        ("archived", "1:a 2:b 3:c"),
    ]);
    report
        .assert_rejected("backfilled", &["--allow-data-loss"])
        .assert_rejected("archived", &["--allow-data-loss"])
        .assert_fields("complete", json!({"partitions_copied": 3}));

    let arguments = ["run", "--start-over", "--allow-data-loss", "--table", "*"];
    fixture.run_command(&arguments, &entries).assert_success();
    fixture.assert_rows(&[("backfilled", "3:30"), ("archived", "2:20 3:30")]);
    fixture.assert_converged(&entries);
}

#[test]
fn copy_accepts_archive_missing_and_allow_data_loss() {
    let world = world_with(&daily("t"));
    let (id, metastore) = (&world.id, variable("SANDBOX_METASTORE"));
    let copy_table = |flags: &[&str]| {
        let mut command = world.command();
        command.args(["copy", &format!("{id}.src.t"), &format!("s3://{id}/t"), "--json"]);
        command.args(["--metastore", &metastore, "--as", &format!("{id}.t")]).args(flags);
        Running::start(&mut command).wait()
    };
    copy_table(&[]).succeeds();
    world.sql("DELETE t WHERE id = 1");
    assert_eq!(copy_table(&["--archive-missing"]).succeeds()["partitions_archived"], 1);

    world.sql("INSERT t VALUES (4, 'late', '2024-01-01')");
    copy_table(&[]).fails_with(DATA_LOSS_ERROR);
    assert_eq!(copy_table(&["--plan", "--allow-data-loss"]).succeeds()["partitions_to_copy"], 1);
    assert_eq!(copy_table(&["--allow-data-loss"]).succeeds()["partitions_archived"], 0);
    assert_eq!(world.column("SELECT id FROM t ORDER BY id"), json!([2, 3, 4]));
}
