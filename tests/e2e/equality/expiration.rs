//! Partition and table expiration as evidence that a missing partition is an archive.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::{daily, wait_until};
use crate::support::{clear_expiration_sql, expire_partitions_sql, schedule_expiration_sql};

#[test]
fn present_expiration_accounts_only_for_keys_derived_from_the_partition_column() {
    let fixture = Fixture::new(
        "CREATE TABLE t (id INT64, v STRING, day DATE, due DATE) PARTITION BY day;
         INSERT t VALUES (1, 'a', '2024-01-01', '2023-01-01'), (2, 'b', '2024-01-02', '2023-01-02'),
           (3, 'c', '2024-01-03', '2023-01-03');
         CREATE VIEW t_view AS SELECT * FROM src.t",
    );
    let entries = [
        Entry::new("t"),
        Entry::from_source("t", "mirror").with_propagate_deletes(),
        Entry::from_source("t", "other_column").with_key("due"),
        Entry::new("t_view").with_key("day"),
    ];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(&expire_partitions_sql("t", "2024-01-01"));

    fixture
        .run_entries(&entries)
        .assert_strategy_required("other_column", "due=2023-01-01")
        .assert_strategy_required("t_view", "day=2024-01-01")
        .assert_fields("t", json!({"partitions_archived": 1, "partitions_skipped": 3}))
        .assert_fields("mirror", json!({"partitions_archived": 0, "partitions_dropped": 1}));
    fixture.assert_rows(&[("t", "1:a 2:b 3:c"), ("mirror", "2:b 3:c")]);
    fixture.assert_converged(&entries[..2]).assert_fields(
        "t",
        json!({"partitions": 2, "replica_rows": 2, "partitions_archived": 1, "archived_rows": 1}),
    );

    // The second day is deleted 12 hours before its expiry time.
    fixture.execute_sql("DELETE t WHERE id = 2");
    fixture.run_entries(&entries[..1]).assert_strategy_required("t", "day=2024-01-02");
}

const EXPIRING_TABLES: [&str; 3] = ["expired", "late_row", "restored"];

/// Replicates tables and shards whose first day expires after `lifetime`, and waits for that.
/// Returns `None` if the run that records the expiry times did not finish within `lifetime`.
fn record_expiry_times(entries: &[Entry], lifetime: SignedDuration) -> Option<Fixture> {
    let fixture = Fixture::new(&EXPIRING_TABLES.map(daily).concat());
    fixture.execute_for_tables(
        &["shards", "dropped_shards"],
        "CREATE TABLE @_20240101 AS SELECT 1 AS id, 'a' AS v;
         CREATE TABLE @_20240102 AS SELECT 2 AS id, 'b' AS v",
    );
    fixture.run_entries(entries).assert_success();

    let expiry_time = Timestamp::now() + lifetime;
    for table in EXPIRING_TABLES {
        fixture.execute_sql(&schedule_expiration_sql(table, "2024-01-01", expiry_time));
    }
    fixture.execute_sql(&format!(
        "ALTER TABLE shards_20240101 SET OPTIONS (expiration_timestamp = TIMESTAMP_MILLIS({}));
         ALTER TABLE dropped_shards_20240101 SET OPTIONS (expiration_timestamp = TIMESTAMP '2200-01-01')",
        expiry_time.as_millisecond()
    ));
    let report = fixture.run_entries(entries);
    if Timestamp::now() >= expiry_time {
        return None;
    }
    report.assert_success();
    wait_until("the first day has expired", || {
        Timestamp::now() > expiry_time + SignedDuration::from_millis(100)
    });
    Some(fixture)
}

#[test]
fn recorded_expiry_time_is_evidence_after_the_source_metadata_is_gone() {
    let mut entries = EXPIRING_TABLES.map(Entry::new).to_vec();
    entries.push(Entry::from_source("shards_YYYYMMDD", "shards"));
    entries.push(Entry::from_source("dropped_shards_YYYYMMDD", "dropped_shards"));
    let fixture = [5, 25, 100]
        .into_iter()
        .find_map(|seconds| record_expiry_times(&entries, SignedDuration::from_secs(seconds)))
        .expect("no run finished before the expiry time");
    // The emulator removes expired partitions when their table is next written.
    fixture.execute_for_tables(&EXPIRING_TABLES, "UPDATE @ SET v = 'x' WHERE id = 3");
    fixture.execute_for_tables(&EXPIRING_TABLES, &clear_expiration_sql("@"));
    fixture.execute_sql(
        "INSERT late_row VALUES (4, 'late', '2024-01-01');
         INSERT restored VALUES (1, 'a', '2024-01-01'), (4, 'late', '2024-01-01');
         DROP TABLE dropped_shards_20240101",
    );

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[
        ("expired", "1:a 2:b 3:x"),
        ("late_row", "1:a 2:b 3:x"),
        ("restored", "1:a 2:b 3:x 4:late"),
        ("shards", "1:a 2:b"),
    ]);
    report
        .assert_fields("expired", json!({"partitions_copied": 1, "partitions_archived": 1}))
        .assert_failed("late_row", &["day=2024-01-01", "--allow-data-loss"])
        .assert_fields("restored", json!({"partitions_copied": 2, "partitions_archived": 0}))
        .assert_fields("shards", json!({"partitions_archived": 1}))
        .assert_strategy_required("dropped_shards", "shard_day=2024-01-01");
    let archived = json!({"status": "matches", "partitions_archived": 1, "archived_rows": 1});
    fixture
        .verify_entries(&entries)
        .assert_fields("expired", archived.clone())
        .assert_fields("shards", archived)
        .assert_fields("late_row", json!({"status": "differs"}))
        .assert_difference("dropped_shards", "extra", "shard_day=2024-01-01");
}

/// Creates each of `tables` with three days in January and one in February.
fn create_two_months(tables: &[&str]) -> Fixture {
    let fixture = Fixture::new(&tables.iter().copied().map(daily).collect::<String>());
    fixture.execute_for_tables(tables, "INSERT @ VALUES (4, 'd', '2024-02-01')");
    fixture
}

fn create_monthly_entry(source: &str, name: &str) -> Entry {
    Entry::from_source(source, name).with_key("DATE_TRUNC(day, MONTH) AS month")
}

#[test]
fn month_whose_first_days_expired_is_archived_and_fails_if_its_other_days_change() {
    let tables = ["stable", "new_day", "new_row", "modified"];
    let fixture = create_two_months(&tables);
    let mut entries = tables.map(|table| create_monthly_entry(table, table)).to_vec();
    entries.push(create_monthly_entry("new_day", "mirror").with_propagate_deletes());
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(&tables, &expire_partitions_sql("@", "2024-01-01"));
    fixture.execute_for_tables(&tables, "UPDATE @ SET v = 'x' WHERE id = 4");
    fixture.execute_sql(
        "INSERT new_day VALUES (5, 'e', '2024-01-20'); INSERT new_row VALUES (5, 'e', '2024-01-03');
         UPDATE modified SET v = 'y' WHERE id = 2",
    );

    let report = fixture.run_entries(&entries);
    let mut expected = tables.map(|table| (table, "1:a 2:b 3:c 4:x")).to_vec();
    expected.push(("mirror", "2:b 3:c 4:x 5:e"));
    fixture.assert_rows(&expected);
    report.assert_fields("stable", json!({"partitions_copied": 1, "partitions_archived": 1}));
    let verification = fixture.verify_entries(&entries);
    verification.assert_fields(
        "stable",
        json!({"status": "matches", "partitions_archived": 1, "archived_rows": 3}),
    );
    for table in &tables[1..] {
        report.assert_failed(table, &["month=2024-01"]);
        verification.assert_fields(table, json!({"status": "differs"}));
    }
}

#[test]
fn month_whose_first_days_were_deleted_is_archived_only_under_upsert() {
    let fixture = create_two_months(&["t"]);
    let entries =
        [create_monthly_entry("t", "t"), create_monthly_entry("t", "upsert").with_upsert()];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id = 1");

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[("t", "2:b 3:c 4:d"), ("upsert", "1:a 2:b 3:c 4:d")]);
    report
        .assert_fields("t", json!({"partitions_copied": 1, "partitions_archived": 0}))
        .assert_fields("upsert", json!({"partitions_copied": 0, "partitions_archived": 1}));
    fixture.assert_converged(&entries);
}

#[test]
fn only_a_write_after_the_last_run_makes_a_partly_archived_month_fail() {
    let fixture = Fixture::new(&daily("t"));
    fixture.execute_sql(
        "CREATE TABLE s_20240101 AS SELECT id, 'a' AS v FROM UNNEST([1, 2]) AS id;
         CREATE TABLE s_20240102 AS SELECT 3 AS id, 'b' AS v",
    );
    let entries = [
        Entry::new("t").with_key("DATE_TRUNC(day, MONTH) AS month"),
        Entry::from_source("s_YYYYMMDD", "s")
            .with_key("DATE_TRUNC(shard_day, MONTH) AS month")
            .with_upsert(),
    ];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("UPDATE t SET v = v WHERE day = '2024-01-03'");
    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_copied": 0}));
    fixture.execute_sql(&expire_partitions_sql("t", "2024-01-01"));
    fixture.execute_sql("DROP TABLE s_20240101; INSERT s_20240102 VALUES (4, 'late')");

    fixture
        .run_entries(&entries)
        .assert_fields("t", json!({"partitions_archived": 1}))
        .assert_failed("s", &["month=2024-01-01", "--allow-data-loss"]);
    fixture.assert_rows(&[("t", "1:a 2:b 3:c"), ("s", "1:a 2:a 3:b")]);
}
