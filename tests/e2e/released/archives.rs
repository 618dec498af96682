//! Upgrading destroys no archive that the release kept without a record.

use itertools::Itertools;
use serde_json::json;

use super::fixture::{Fixture, get_report};
use crate::support::Outcome;

/// Each case, and its number of archived partitions.
const CASES: [(&str, u64); 5] = [
    ("oldest_deleted", 2),
    ("upsert_middle_day", 1),
    ("expired", 2),
    ("upsert_month", 1),
    ("upsert_month_first_day", 1),
];

/// Asserts that each replica of `cases` has exactly the recorded rows.
#[track_caller]
fn assert_rows_intact(fixture: &Fixture, cases: &[&str]) {
    let expected_ids = (0..50).map(|id| id.to_string()).sorted().collect_vec();
    let replicas = cases.iter().flat_map(|case| fixture.list_replicas(case));
    let expected = replicas.map(|replica| (replica, expected_ids.clone())).collect();
    assert_eq!(fixture.read_replicas(cases, "CAST(id AS VARCHAR)"), expected);
}

#[track_caller]
fn assert_case_fails(fixture: &Fixture, outcome: &Outcome, case: &str, expected_parts: &[&str]) {
    for replica in fixture.list_replicas(case) {
        let report = get_report(outcome, &replica);
        let error = report["error"].as_str().unwrap_or_default();
        for part in expected_parts {
            assert!(error.contains(part), "expected `{part}` in the error of {report}");
        }
    }
}

/// Each of `late_rows` is a case, the day of its late row, and the partition value of that day.
fn assert_late_rows_destroy_nothing(fixture: &Fixture, late_rows: &[(&str, &str, &str)]) {
    for (case, day, _) in late_rows {
        fixture.world.sql(&format!("INSERT {case} VALUES (100, '{day}')"));
    }
    let cases = late_rows.iter().map(|(case, ..)| *case).collect_vec();
    let config = fixture.write_config(&cases, json!({}));
    let scheduled_run = fixture.world.run(&config);
    let upgrade_run = fixture.world.bqferry(&["run", "--archive-missing"], &config);
    fixture.world.bqferry(&["housekeep"], &config).succeeds();

    assert_rows_intact(fixture, &cases);
    scheduled_run.fails_with(&[]);
    for (case, _, partition_value) in late_rows {
        assert_case_fails(fixture, &upgrade_run, case, &[partition_value, "--allow-data-loss"]);
    }
}

#[test]
fn late_row_before_first_run_destroys_no_archived_row() {
    let fixture = Fixture::restore("archives");
    // While the option is set, a row for an expired day expires immediately.
    fixture.world.sql("ALTER TABLE expired SET OPTIONS (partition_expiration_days = NULL)");
    let late_rows = [
        ("oldest_deleted", "2024-01-29", "2024-01-29"),
        ("upsert_middle_day", "2024-01-29", "2024-01-29"),
        ("expired", "2024-01-29", "2024-01-29"),
        ("upsert_month", "2024-01-28", "2024-01"),
    ];
    assert_late_rows_destroy_nothing(&fixture, &late_rows);
}

/// The source still has most of the month's rows, and again has a row for its first day.
#[test]
fn late_row_for_only_archived_day_of_month_destroys_no_archived_row() {
    let fixture = Fixture::restore("archives");
    assert_late_rows_destroy_nothing(
        &fixture,
        &[("upsert_month_first_day", "2024-01-28", "2024-01")],
    );
}

#[test]
fn archive_without_evidence_fails_until_archive_missing() {
    let fixture = Fixture::restore("archives");
    let world = &fixture.world;
    let cases = CASES.map(|(case, _)| case);
    let config = fixture.write_config(&cases, json!({}));

    let first_run = world.run(&config);
    let expected_parts = ["day=2024-01-28", "replication-strategy", "--archive-missing"];
    assert_case_fails(&fixture, &first_run, "oldest_deleted", &expected_parts);
    for replica in cases[1..].iter().flat_map(|case| fixture.list_replicas(case)) {
        assert_eq!(get_report(&first_run, &replica)["error"], json!(null), "{replica}");
    }

    world.bqferry(&["run", "--archive-missing"], &config).succeeds();
    for outcome in [world.run(&config), world.bqferry(&["verify", "--deep"], &config)] {
        outcome.succeeds();
        for (case, archived_count) in CASES {
            for replica in fixture.list_replicas(case) {
                let report = get_report(&outcome, &replica);
                assert_eq!(report["partitions_archived"], archived_count, "{report}");
            }
        }
    }
    assert_rows_intact(&fixture, &cases);
}
