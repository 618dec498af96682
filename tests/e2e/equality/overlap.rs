//! Runs whose temporary table is deleted while they use it.

use serde_json::{Value, json};

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::{flat, on_job, temporary_tables, wait_until};
use crate::support::Service;

const STAGING_TABLES: &str = "/datasets/bqferry_staging_us/tables";

#[test]
fn overlapping_runs_of_a_table_that_needs_a_query_both_succeed() {
    let fixture = Fixture::with_formats(&["parquet"], &flat("t"));
    let entries = [Entry::new("t").with_key("day")];
    // The first run is suspended between creating its temporary table and listing its partitions.
    let listing = format!(r"POST \S*/projects/{}/.*staging.*\.PARTITIONS", fixture.world.id);
    let fault =
        Service::BigQuery.fault(json!({"match": listing, "action": "error", "times": null}));
    let first_run = fixture.start_command(&["run"], &entries);
    fault.wait_until_fired();
    first_run.signal("STOP");
    drop(fault);

    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_copied": 3}));
    first_run.signal("CONT");
    fixture.wait_for_report(first_run).assert_success();
    fixture.assert_rows(&[("t", "1:a 2:b 3:c")]);
    assert_eq!(temporary_tables(&fixture.world), 0);
    fixture.assert_converged(&entries);
}

#[test]
fn replan_under_force_copies_and_counts_each_partition_once() {
    for formats in [&["parquet"], &["iceberg"]] {
        let fixture = Fixture::with_formats(formats, &flat("t"));
        let (entries, world) = ([Entry::new("t").with_key("day")], &fixture.world);
        fixture.run_entries(&entries).assert_success();

        // One partition's extract is retried while the other two are copied.
        let fault = on_job(world, r#"\$0""#, json!({"action": "error", "times": null}));
        let run = fixture.start_command(&["run", "--force"], &entries);
        fault.wait_until_fired();
        wait_until("two partitions are copied", || fixture.find_data_files("t", "").len() == 3 + 2);
        run.signal("STOP");
        let listing = world.bigquery("GET", STAGING_TABLES, &Value::Null);
        let table = listing["tables"][0]["tableReference"]["tableId"].as_str().unwrap();
        world.bigquery("DELETE", &format!("{STAGING_TABLES}/{table}"), &Value::Null);
        drop(fault);
        run.signal("CONT");

        let report = fixture.wait_for_report(run);
        report.assert_fields(
            "t",
            json!({"partitions_copied": 3, "partitions_skipped": 0, "rows": 3}),
        );
        let extracts = world.jobs("extract");
        assert_eq!(extracts.iter().filter(|job| job["error"].is_null()).count(), 3 + 3);
        fixture.assert_rows(&[("t", "1:a 2:b 3:c")]);
    }
}
