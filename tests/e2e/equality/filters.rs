//! Equality under filters, expression keys and `partition-limit`.

use serde_json::json;

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::{daily, flat};

const TIMESTAMP_TABLE: &str =
    "CREATE TABLE t (id INT64, v STRING, ts TIMESTAMP) PARTITION BY DATE(ts);
    INSERT t VALUES (1, 'a', '2024-01-01 13:00:00'), (2, 'b', '2024-01-02 13:00:00'),
      (3, 'c', '2024-01-03 13:00:00');";

const MOVE_SECOND_ROW: &str = "UPDATE @ SET ts = '2024-01-03 13:00:00', v = 'moved' WHERE id = 2";

#[test]
fn row_moved_under_an_expression_key_and_a_filter_is_not_duplicated() {
    let fixture = Fixture::new(TIMESTAMP_TABLE);
    let create_entry = |name| {
        Entry::from_source("t", name)
            .with_key("DATE(ts, 'Asia/Tokyo') AS day")
            .with_filter("ts >= '2024-01-01'")
    };
    let entries = [create_entry("mirror").with_propagate_deletes(), create_entry("t")];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(&["t"], MOVE_SECOND_ROW);

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[("mirror", "1:a 2:moved 3:c"), ("t", "1:a 2:b 3:c")]);
    report
        .assert_fields("mirror", json!({"partitions_copied": 1, "partitions_dropped": 1}))
        .assert_strategy_required("t", "day=2024-01-02");
    fixture
        .verify_entries(&entries)
        .assert_fields("mirror", json!({"status": "matches", "replica_rows": 3}))
        .assert_difference("t", "extra", "day=2024-01-02");
}

#[test]
fn row_moved_out_of_a_partially_selected_day_is_not_duplicated() {
    let fixture = Fixture::new(&format!(
        "{TIMESTAMP_TABLE} CREATE TABLE morning PARTITION BY DATE(ts) AS SELECT * FROM t;
         INSERT morning VALUES (4, 'd', '2024-01-02 06:00:00')"
    ));
    let entries = [
        Entry::from_source("t", "mirror").with_propagate_deletes(),
        Entry::new("morning"),
        Entry::new("t"),
    ]
    .map(|entry| entry.with_filter("ts >= '2024-01-02 12:00:00'"));
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(&["t", "morning"], MOVE_SECOND_ROW);

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[
        ("mirror", "2:moved 3:c"),
        ("morning", "2:moved 3:c 4:d"),
        ("t", "2:b 3:c"),
    ]);
    report
        .assert_fields("mirror", json!({"partitions_copied": 1, "partitions_dropped": 1}))
        .assert_fields("morning", json!({"partitions_copied": 2, "partitions_dropped": 0}))
        .assert_strategy_required("t", "2024-01-02");
    fixture
        .verify_entries(&entries)
        .assert_fields("mirror", json!({"status": "matches", "replica_rows": 2}))
        .assert_fields("morning", json!({"status": "matches", "replica_rows": 3}))
        .assert_fields("t", json!({"status": "differs"}));
}

#[test]
fn row_moved_under_partition_limit_is_not_duplicated() {
    let later_days = "INSERT t VALUES (4, 'd', '2024-01-04'), (5, 'e', '2024-01-05')";
    let fixture = Fixture::new(&(daily("t") + later_days));
    let entries = [Entry::from_source("t", "mirror").with_propagate_deletes(), Entry::new("t")]
        .map(|entry| entry.with_setting("source-table.partition-limit", 3));
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("UPDATE t SET day = '2024-01-03', v = 'moved' WHERE id = 2");

    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[("mirror", "1:a 2:moved 3:c 4:d"), ("t", "1:a 2:b 3:c")]);
    report
        .assert_fields("mirror", json!({"partitions_copied": 2, "partitions_dropped": 1}))
        .assert_strategy_required("t", "day=2024-01-02");
    fixture.verify_entries(&entries[1..]).assert_difference("t", "extra", "day=2024-01-02");

    // An earlier day pushes the fourth beyond the limit, where it must still follow the source.
    fixture
        .execute_sql("INSERT t VALUES (0, 'z', '2023-12-31'); UPDATE t SET v = 'x' WHERE id = 4");
    fixture.run_entries(&entries[..1]).assert_fields("mirror", json!({"partitions_copied": 2}));
    fixture.assert_rows(&[("mirror", "0:z 1:a 2:moved 3:c 4:x")]);
    fixture.assert_converged(&entries[..1]).assert_fields("mirror", json!({"replica_rows": 5}));
}

#[test]
fn partitions_outside_the_selection_are_not_modified() {
    let fixture = Fixture::new(TIMESTAMP_TABLE);
    let entries = ["by_key", "by_range", "by_flag"]
        .map(|name| Entry::from_source("t", name).with_propagate_deletes());
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("DELETE t WHERE id = 1; UPDATE t SET v = 'x' WHERE TRUE");

    let [by_key, by_range, by_flag] = entries;
    let filtered = [
        by_key.with_filter("ts_day >= '2024-01-03'"),
        by_range.with_filter("ts >= '2024-01-03 06:00:00'"),
    ];
    fixture.run_entries(&filtered).assert_success();
    fixture.run_command(&["run", "--from", "2024-01-03"], &[by_flag]).assert_success();
    fixture.assert_rows(&["by_key", "by_range", "by_flag"].map(|name| (name, "1:a 2:b 3:x")));
    fixture.verify_entries(&filtered).assert_success();
}

#[test]
fn rows_that_stop_matching_the_row_filter_are_removed() {
    let fixture = Fixture::new(&[daily("t"), flat("unpartitioned")].concat());
    let entries = [
        Entry::new("t"),
        Entry::from_source("t", "upsert").with_upsert(),
        Entry::from_source("unpartitioned", "generated").with_key("day"),
        Entry::new("unpartitioned"),
    ]
    .map(|entry| entry.with_filter("v != 'closed'"));
    let names = ["t", "upsert", "generated", "unpartitioned"];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_for_tables(&["t", "unpartitioned"], "UPDATE @ SET v = 'closed' WHERE TRUE");

    let verification = fixture.verify_entries(&entries);
    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&names.map(|name| (name, "")));
    for name in names {
        verification.assert_fields(name, json!({"status": "differs"}));
        let dropped_count = if name == "unpartitioned" { 0 } else { 3 };
        report.assert_fields(
            name,
            json!({"status": "replicated", "partitions_dropped": dropped_count, "partitions_archived": 0}),
        );
    }
    fixture.assert_converged(&entries);

    fixture.execute_for_tables(&["t", "unpartitioned"], "UPDATE @ SET v = 'open' WHERE id = 2");
    fixture.run_entries(&entries).assert_success();
    fixture.assert_rows(&names.map(|name| (name, "2:open")));
}

#[test]
fn changed_row_filter_that_matches_nothing_needs_allow_data_loss() {
    let fixture = Fixture::new(&[daily("t"), flat("unpartitioned")].concat());
    let names = ["t", "unpartitioned"];
    fixture.run_entries(&names.map(Entry::new)).assert_success();

    let entries = names.map(|name| Entry::new(name).with_filter("v = 'misspelled'"));
    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&names.map(|name| (name, "1:a 2:b 3:c")));
    for name in names {
        report.assert_rejected(name, &["--allow-data-loss"]);
    }

    fixture.run_command(&["run", "--allow-data-loss"], &entries).assert_success();
    fixture.assert_rows(&names.map(|name| (name, "")));
    fixture.assert_converged(&entries);
}

#[test]
fn substituted_placeholder_is_not_a_change_of_the_row_filter() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [Entry::new("t").with_filter("v = '${value}'")];
    fixture.run_command(&["run", "--value=a"], &entries).assert_fields("t", json!({"rows": 1}));
    let report = fixture.run_command(&["run", "--value=absent"], &entries);
    fixture.assert_rows(&[("t", "")]);
    report.assert_fields("t", json!({"partitions_dropped": 1}));
}

#[test]
fn filter_with_a_subquery_over_the_key_selects_its_partitions() {
    let fixture = Fixture::new(&daily("t"));
    let filter = "day IN (SELECT d FROM UNNEST([DATE '2024-01-01']) d)";
    let entries = [Entry::new("t").with_filter(filter)];
    let report = fixture.run_entries(&entries);
    fixture.assert_rows(&[("t", "1:a")]);
    report.assert_fields("t", json!({"partitions_copied": 1}));
    fixture.assert_converged(&entries).assert_fields("t", json!({"source_rows": 1}));
}

#[test]
fn upsert_with_a_row_filter_is_rejected_as_an_increment_of_an_unpartitioned_replica() {
    let fixture = Fixture::new(&flat("t"));
    let create_entry = |name| Entry::from_source("t", name).with_upsert();
    let constant = create_entry("constant").with_filter("id > 1");
    let entries =
        [create_entry("added"), create_entry("changed").with_filter("id > 1"), constant.clone()];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql("INSERT t VALUES (4, 'd', '2024-01-04')");

    let [added, changed] =
        ["added", "changed"].map(|name| create_entry(name).with_filter("id > 3"));
    let clock = create_entry("clock").with_filter("day < CURRENT_DATE()");
    let report = fixture.run_entries(&[added, changed, constant, clock]);
    fixture.assert_rows(&[
        ("added", "1:a 2:b 3:c"),
        ("changed", "2:b 3:c"),
        ("constant", "2:b 3:c 4:d"),
    ]);
    for name in ["added", "changed", "clock"] {
        report.assert_rejected(name, &["UPSERT"]);
    }
}

#[test]
fn selection_of_no_partitions_warns_and_changes_nothing() {
    let fixture = Fixture::new(&[daily("t"), flat("unpartitioned")].concat());
    let entries =
        [Entry::new("t"), Entry::from_source("unpartitioned", "generated").with_key("day")]
            .map(Entry::with_propagate_deletes);
    let count_warnings = |arguments: &[&str], entries: &[Entry]| {
        let report = fixture.run_command(arguments, entries);
        report.assert_success().outcome.stderr.matches("selects no partition").count()
    };
    assert_eq!(count_warnings(&["run"], &entries), 0);

    let replica_count = entries.len() * fixture.formats.len();
    let filtered = entries.clone().map(|entry| entry.with_filter("day > '2030-01-01'"));
    assert_eq!(count_warnings(&["run"], &filtered), replica_count);
    assert_eq!(count_warnings(&["run"], &filtered), replica_count, "in a repeated run");
    assert_eq!(count_warnings(&["run", "--from", "2030-01-01"], &entries), replica_count);
    fixture.assert_rows(&[("t", "1:a 2:b 3:c"), ("generated", "1:a 2:b 3:c")]);
}
