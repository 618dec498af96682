//! Replica partitions that the source lacks, when no expiration accounts for them.

use serde_json::json;

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::{daily, flat};

#[test]
fn rows_moved_out_of_the_oldest_partition_are_not_duplicated() {
    let fixture = Fixture::new(&[daily("t"), flat("unpartitioned")].concat());
    let entries = [
        Entry::new("t"),
        Entry::from_source("unpartitioned", "generated").with_key("day"),
        Entry::from_source("t", "mirror").with_propagate_deletes(),
    ];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(
        &["t", "unpartitioned"],
        "UPDATE @ SET day = '2024-01-03', v = 'moved' WHERE id = 1",
    );

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[
        ("t", "1:a 2:b 3:c"),
        ("generated", "1:a 2:b 3:c"),
        ("mirror", "1:moved 2:b 3:c"),
    ]);
    report
        .assert_strategy_required("t", "day=2024-01-01")
        .assert_strategy_required("generated", "day=2024-01-01")
        .assert_fields(
            "mirror",
            json!({"partitions_copied": 1, "partitions_dropped": 1, "partitions_archived": 0}),
        );
    fixture
        .verify_entries(&entries)
        .assert_difference("t", "extra", "day=2024-01-01")
        .assert_difference("generated", "extra", "day=2024-01-01")
        .assert_fields("mirror", json!({"status": "matches", "replica_rows": 3}));
    fixture
        .run_command(&["run", "--allow-data-loss"], &entries[..1])
        .assert_strategy_required("t", "day=2024-01-01");
}

#[test]
fn deleted_rows_are_not_archived_because_of_their_age() {
    let shards = "CREATE TABLE intraday_20240101 AS SELECT 1 AS id, 'a' AS v;
        CREATE TABLE intraday_20240102 AS SELECT 2 AS id, 'b' AS v";
    let tables = ["erased", "truncated", "replaced"].map(daily).concat();
    let fixture = Fixture::new(&(tables + shards));
    let entries = [
        Entry::new("erased"),
        Entry::new("truncated"),
        Entry::new("replaced"),
        Entry::from_source("intraday_YYYYMMDD", "intraday"),
    ];
    let names = ["erased", "truncated", "replaced", "intraday"];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(
        "DELETE erased WHERE id = 1; TRUNCATE TABLE truncated; DROP TABLE intraday_20240101;
         CREATE OR REPLACE TABLE replaced PARTITION BY day AS
           SELECT 4 AS id, 'd' AS v, DATE '2024-01-04' AS day",
    );

    let (report, verification) = (fixture.run_entries(&entries), fixture.verify_entries(&entries));
    let statuses = names.map(|name| &report.get_tables(name)[0]["status"]);
    assert_eq!(statuses, ["failed"; 4], "{names:?}");
    for name in names {
        let key = if name == "intraday" { "shard_day=2024-01-01" } else { "day=2024-01-01" };
        report.assert_strategy_required(name, key);
        verification.assert_difference(name, "extra", key);
    }

    let entries = entries.map(Entry::with_propagate_deletes);
    let report = fixture.run_entries(&entries);
    for (name, dropped_count) in names.into_iter().zip([1, 3, 3, 1]) {
        report.assert_fields(name, json!({"partitions_dropped": dropped_count}));
    }
    fixture.assert_rows(&[
        ("erased", "2:b 3:c"),
        ("truncated", ""),
        ("replaced", "4:d"),
        ("intraday", "2:b"),
    ]);
    fixture.assert_converged(&entries);
}

#[test]
fn propagate_deletes_empties_the_replica_while_no_date_shard_exists() {
    let fixture = Fixture::new("CREATE TABLE t_20240101 AS SELECT 1 AS id, 'a' AS v");
    let entries = [Entry::from_source("t_YYYYMMDD", "t").with_propagate_deletes()];
    fixture.run_entries(&entries).assert_success();

    fixture.execute_sql("DROP TABLE t_20240101");
    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[("t", "")]);
    report.assert_fields("t", json!({"partitions_dropped": 1}));
    fixture.assert_converged(&entries);

    fixture.execute_sql("CREATE TABLE t_20240102 AS SELECT 2 AS id, 'b' AS v");
    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_copied": 1}));
    fixture.assert_rows(&[("t", "2:b")]);
}

#[test]
fn archive_missing_covers_only_the_partitions_that_are_missing_now() {
    let fixture = Fixture::new(&(daily("t") + "INSERT t VALUES (4, 'd', NULL)"));
    let entries = [Entry::new("t")];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id IN (2, 4)");

    fixture
        .run_command(&["plan", "--archive-missing"], &entries)
        .assert_success()
        .assert_field_contains("t", "skip", &["day=2024-01-02"]);
    fixture.run_entries(&entries).assert_strategy_required("t", "day=2024-01-02");
    fixture.run_command(&["run", "--archive-missing"], &entries).assert_fields(
        "t",
        json!({"partitions_archived": 1, "partitions_skipped": 3, "partitions_dropped": 1}),
    );
    fixture
        .assert_converged(&entries)
        .assert_fields(
            "t",
            json!({"replica_rows": 2, "partitions_archived": 1, "archived_rows": 1}),
        )
        .assert_field_contains("t", "kept", &["day=2024-01-02"]);
    fixture
        .run_command(&["run", "--from", "2024-01-03"], &entries)
        .assert_fields("t", json!({"partitions_archived": 0}));

    fixture.execute_sql("DELETE t WHERE id = 1");
    fixture.run_entries(&entries).assert_strategy_required("t", "day=2024-01-01");
    fixture.assert_rows(&[("t", "1:a 2:b 3:c")]);
}

#[test]
fn partition_under_a_non_time_key_is_kept_until_it_reappears() {
    let fixture = Fixture::new(&flat("t"));
    let entries = ["flag", "upsert"].map(|name| Entry::from_source("t", name).with_key("v"));
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id = 1");

    fixture
        .run_entries(&[entries[0].clone(), entries[1].clone().with_upsert()])
        .assert_strategy_required("flag", "v=a")
        .assert_fields("upsert", json!({"partitions_archived": 1}));
    fixture
        .run_command(&["run", "--archive-missing"], &entries[..1])
        .assert_fields("flag", json!({"partitions_archived": 1}));
    fixture
        .assert_converged(&entries)
        .assert_fields("flag", json!({"archived_rows": 1}))
        .assert_fields("upsert", json!({"archived_rows": 1}));

    fixture.execute_sql("INSERT t VALUES (4, 'a', '2024-01-04')");
    let expected = json!({"partitions_copied": 1, "partitions_archived": 0});
    fixture
        .run_entries(&entries)
        .assert_fields("flag", expected.clone())
        .assert_fields("upsert", expected);
    fixture.assert_rows(&[("flag", "2:b 3:c 4:a"), ("upsert", "2:b 3:c 4:a")]);
}

#[test]
fn partition_deleted_and_refilled_between_two_runs_is_an_ordinary_change() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [Entry::new("t"), Entry::from_source("t", "upsert").with_upsert()];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id = 1; INSERT t VALUES (4, 'd', '2024-01-01')");
    fixture.run_entries(&entries).assert_success();
    fixture.assert_rows(&[("t", "2:b 3:c 4:d"), ("upsert", "2:b 3:c 4:d")]);
}

#[test]
fn unpartitioned_replica_is_emptied_with_its_last_shard() {
    let fixture = Fixture::new("CREATE TABLE events_20240101 AS SELECT 1 AS id, 'a' AS v");
    let entries = [Entry::from_source("events_YYYYMMDD", "events").with_key("none")];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DROP TABLE events_20240101");

    fixture.verify_entries(&entries).assert_fields("events", json!({"status": "differs"}));
    fixture.run_entries(&entries).assert_success();
    fixture.assert_rows(&[("events", "")]);
    fixture.assert_converged(&entries);
}

#[test]
fn partition_limit_of_the_replica_ignores_keys_that_the_row_filter_removes() {
    let fixture = Fixture::new(
        "CREATE TABLE t AS SELECT id, IF(id < 3, 'in', 'out') AS v FROM UNNEST(GENERATE_ARRAY(1, 20)) AS id",
    );
    let entry = Entry::new("t").with_key("id").with_filter("v = 'in'");
    let entries = [entry.with_setting("replica-table.max-partitions", 5)];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("UPDATE t SET v = 'out' WHERE id = 2");

    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_dropped": 1}));
    fixture.assert_rows(&[("t", "1:in")]);
}
