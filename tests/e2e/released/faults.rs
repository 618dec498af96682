//! `verify` detects the wrong replicas that the release left, and `run` repairs them.

use itertools::Itertools;
use serde_json::{Value, json};

use super::fixture::{Fixture, get_report};

/// A case, and the number of rows in its correct replica.
type Case = (&'static str, u64);

/// Partitions are missing from the source, and no strategy or expiration accounts for them.
const NEEDS_STRATEGY: [Case; 5] = [
    ("oldest_rows_moved", 30),
    ("oldest_rows_erased", 20),
    ("truncated", 0),
    ("recreated", 30),
    ("shard_deleted", 10),
];

const NEEDS_PLAIN_RUN: [Case; 9] = [
    ("expression_key_row_moved", 3),
    ("last_matching_row_moved", 20),
    ("limited_rows_moved", 24),
    ("no_row_matches", 0),
    ("no_row_matches_unpartitioned", 0),
    ("subquery_filter", 10),
    ("files_deleted", 30),
    ("all_shards_deleted", 0),
    ("dropped_column_excluded", 30),
];

/// The stored fingerprints match the source, so no metadata shows the wrong values.
const NEEDS_FORCE: [Case; 2] = [("column_renamed", 30), ("column_added_during_run", 30)];

fn list_names(cases: &[Case]) -> Vec<&'static str> {
    cases.iter().map(|(name, _)| *name).collect()
}

#[track_caller]
fn assert_run_repairs(fixture: &Fixture, cases: &[Case], arguments: &[&str], settings: Value) {
    let names = list_names(cases);
    let config = fixture.write_config(&names, settings);
    fixture.world.bqferry(arguments, &config).succeeds();
    let expected_counts =
        cases.iter().map(|(name, count)| (format!("{name}_parquet"), vec![count.to_string()]));
    // `count(*)` could be answered without opening a file.
    let row_counts = fixture.read_replicas(&names, "CAST(count(id) AS VARCHAR)");
    assert_eq!(row_counts, expected_counts.collect());
    fixture.world.bqferry(&["verify", "--deep"], &config).succeeds();
}

#[test]
fn deep_verify_reports_every_wrong_replica() {
    let fixture = Fixture::restore("faults");
    let config = fixture.world.config_of(&fixture.entries, json!({}));
    let outcome = fixture.world.bqferry(&["verify", "--deep"], &config);
    assert_ne!(outcome.code, Some(0));

    let cases = NEEDS_STRATEGY.iter().chain(&NEEDS_PLAIN_RUN).chain(&NEEDS_FORCE);
    let undetected = cases
        .map(|(name, _)| get_report(&outcome, &format!("{name}_parquet")))
        .filter(|report| report["status"] != "differs")
        .map(|report| format!("{}: {} {}", report["replica"], report["status"], report["error"]))
        .collect_vec();
    assert!(undetected.is_empty(), "expected `differs`:\n{}", undetected.join("\n"));
    assert_eq!(get_report(&outcome, "glob_dropped")["status"], "differs");
    assert_eq!(get_report(&outcome, "glob_remaining")["status"], "matches");
}

#[test]
fn plain_run_repairs_stale_and_missing_rows() {
    let fixture = Fixture::restore("faults");
    assert_run_repairs(&fixture, &NEEDS_PLAIN_RUN, &["run"], json!({}));
    let paths =
        fixture.world.column(r#"SELECT DISTINCT "$path" FROM dropped_column_excluded_parquet"#);
    for path in paths.as_array().unwrap() {
        let key = path.as_str().unwrap().splitn(4, '/').last().unwrap();
        let file = fixture.world.s3.get(key);
        assert!(!file.windows(4).any(|bytes| bytes == b"\x03ssn"), "{key} has the column `ssn`");
    }
}

#[test]
fn strategy_or_flag_repairs_the_other_replicas() {
    let fixture = Fixture::restore("faults");
    let world = &fixture.world;
    assert_run_repairs(&fixture, &NEEDS_FORCE, &["run", "--force"], json!({}));

    let outcome = world.run(&fixture.write_config(&list_names(&NEEDS_STRATEGY), json!({})));
    for (name, _) in NEEDS_STRATEGY {
        let report = get_report(&outcome, &format!("{name}_parquet"));
        let error = report["error"].as_str().unwrap_or_default();
        assert!(error.contains("replication-strategy"), "expected a failure, got {report}");
    }
    let strategy = json!({"replication-strategy": "PROPAGATE_DELETES"});
    assert_run_repairs(&fixture, &NEEDS_STRATEGY, &["run"], strategy);

    let glob_config = fixture.write_config(&["glob"], json!({}));
    world.bqferry(&["run", "--allow-data-loss"], &glob_config).succeeds();
    assert_eq!(world.column("SHOW TABLES LIKE 'glob%'"), json!(["glob_remaining"]));
    world.bqferry(&["verify", "--deep"], &glob_config).succeeds();
}
