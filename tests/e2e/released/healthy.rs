//! Replicas that equal their sources stay readable, are not copied again, and receive changes.

use itertools::Itertools;
use serde_json::{Value, json};

use super::fixture::{Fixture, RowsByReplica, get_report};
use crate::support::Outcome;

const CASES: [&str; 8] = [
    "native_days",
    "upsert_days",
    "unpartitioned",
    "date_shards",
    "generated_key",
    "row_filter",
    "excluded_column",
    "dropped_column",
];

/// The source table that has the rows of `case` for `date_suffix`.
fn get_source_table(case: &str, date_suffix: &str) -> String {
    if case == "date_shards" { format!("{case}_{date_suffix}") } else { case.to_owned() }
}

fn read_source_rows(fixture: &Fixture, case: &str) -> Vec<String> {
    let tables = ["20240101", "20240102", "20240103"].map(|suffix| get_source_table(case, suffix));
    let filter = if case == "row_filter" { "country = 'GB'" } else { "TRUE" };
    let row = "CONCAT(CAST(id AS STRING), ' ', CAST(day AS STRING), ' ', CAST(amount AS STRING), \
               ' ', country, ' ', details.tags[OFFSET(1)])";
    let mut selects =
        tables.iter().dedup().map(|table| format!("SELECT {row} FROM {table} WHERE {filter}"));
    let response = fixture.world.sql(&selects.join(" UNION ALL "));
    let rows = response["rows"].as_array().unwrap().iter();
    rows.map(|row| row["f"][0]["v"].as_str().unwrap().to_owned()).sorted().collect()
}

#[track_caller]
fn assert_replicas_equal_sources(fixture: &Fixture) {
    let mut expected = RowsByReplica::new();
    for case in CASES {
        let rows = read_source_rows(fixture, case);
        expected.extend(fixture.list_replicas(case).into_iter().map(|name| (name, rows.clone())));
    }
    let row = "format('%s %s %s %s %s', id, day, amount, country, details.tags[2])";
    assert_eq!(fixture.read_replicas(&CASES, row), expected);
    let config = fixture.write_config(&CASES, json!({}));
    fixture.world.bqferry(&["verify", "--deep"], &config).succeeds();
}

#[track_caller]
fn assert_copied_count(fixture: &Fixture, outcome: &Outcome, case: &str, expected_count: u64) {
    for replica in fixture.list_replicas(case) {
        let report = get_report(outcome, &replica);
        assert_eq!(report["partitions_copied"], expected_count, "{report}");
        assert_eq!(report["partitions_dropped"], 0, "{report}");
    }
}

#[test]
fn unchanged_replicas_are_readable_and_not_copied_again() {
    let fixture = Fixture::restore("healthy");
    let world = &fixture.world;
    assert_replicas_equal_sources(&fixture);

    let extract_count = world.jobs("extract").len();
    // Another strategy invalidates `bqferry.settled`, so the second run compares each fingerprint.
    let settings: [Value; 2] = [json!({}), json!({"replication-strategy": "PROPAGATE_DELETES"})];
    for settings in settings {
        let outcome = world.run(&fixture.write_config(&CASES, settings));
        outcome.succeeds();
        for case in CASES {
            assert_copied_count(&fixture, &outcome, case, 0);
        }
    }
    assert_eq!(world.jobs("extract").len(), extract_count);
    let emails = fixture.read_replicas(&["dropped_column"], "CAST(count(email) AS VARCHAR)");
    assert_eq!(emails.into_values().concat(), ["30"; 3]);
    world.bqferry(&["verify", "--deep"], &fixture.write_config(&CASES, json!({}))).succeeds();
}

#[test]
fn first_run_after_upgrade_copies_only_changed_partitions() {
    let fixture = Fixture::restore("healthy");
    for case in CASES {
        let [oldest, newest] =
            ["20240101", "20240103"].map(|suffix| get_source_table(case, suffix));
        fixture.world.sql(&format!(
            "UPDATE {oldest} SET amount = -1 WHERE id IN (2, 3);
             INSERT {newest} (id, day, ts, amount, country, details)
             SELECT 100, day, ts, amount, country, details FROM seed WHERE id = 20"
        ));
    }
    let outcome = fixture.world.run(&fixture.write_config(&CASES, json!({})));
    outcome.succeeds();
    for case in CASES {
        assert_copied_count(&fixture, &outcome, case, if case == "unpartitioned" { 1 } else { 2 });
    }
    assert_replicas_equal_sources(&fixture);
}
