//! Names and digests by which a run recognises the work of another release's run. Only a running
//! command builds these; the others are pinned in src/golden_tests.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::fixture::Fixture;
use crate::support::{Running, Service, World};

/// The digest of the table name `t`.
const TABLE_DIGEST: &str = "8ca5d81566f88badd698137ac629cbf9";

#[test]
fn metastore_and_staging_names_are_stable() {
    let world = World::new();
    world.sql("CREATE TABLE t PARTITION BY day AS SELECT 1 AS id, DATE '2024-01-01' AS day");
    let config = world.config("t", json!({}));
    world.run(&config).succeeds();
    world.bqferry(&["run", "--start-over"], &config).succeeds();

    let id = &world.id;
    let agent = "bqferry [0-9]+ ([0-9a-f]{32}|unknown) [0-9a-f]+";
    for pattern in [
        format!("^lock .*{id}.*bqferry_{TABLE_DIGEST}.*{agent}"),
        format!("^create_table.*bqferry_next_{TABLE_DIGEST}.*{id}"),
    ] {
        assert!(!Service::Metastore.requests(&pattern).is_empty(), "no call matches {pattern}");
    }
    let configuration = &world.jobs("extract")[0]["configuration"];
    assert!(configuration["labels"]["bqferry-run"].is_string(), "{configuration}");
    let destination = configuration["extract"]["destinationUris"][0].as_str().unwrap();
    assert_eq!(destination.split('/').nth(3), Some("bqferry-staging"));
}

#[test]
fn load_job_id_is_stable() {
    let world = World::new();
    std::fs::write(world.folder.path().join("a.csv"), "id,name\n1,a\n").unwrap();
    let destination = format!("{}.src.t", world.id);
    let arguments = ["load", "a.csv", &destination, "--load-id", "batch-7"];
    Running::start(world.command().args(arguments)).wait().succeeds();

    let input =
        format!(r#"[{{"projectId":"{}","datasetId":"src","tableId":"t"}},"batch-7"]"#, world.id);
    let digest = Sha256::digest(input)[..16].iter().map(|byte| format!("{byte:02x}")).join("");
    let job =
        world.bigquery("GET", &format!("/jobs/bqferry_load_{digest}_0?location=US"), &Value::Null);
    assert_eq!(job["status"]["state"], "DONE");
}

/// The `contents` of a record under `pending/queries/` decide whether a later run reuses the query.
#[test]
fn pending_query_digests_are_stable() {
    let fixture = Fixture::restore("healthy");
    let world = &fixture.world;
    let sources = [
        (
            "content_hash",
            json!({"source-table": {"table-name": "seed"}, "replica-table": {"partition-by": "country"}}),
        ),
        (
            "frozen_copy",
            json!({"source-table": {"table-name": "date_shards_YYYYMMDD"}, "replica-table": {"partition-by": "none"}}),
        ),
        (
            "row_count",
            json!({"source-table": {"table-name": "upsert_days", "partition-filter": "ts >= '2024-01-02 12:00:00'"}}),
        ),
    ];
    let entries = sources.clone().map(|(name, mut settings)| {
        settings["replica-table"]["table-name"] = json!(name);
        world.entry(name, settings)
    });
    let pattern = format!("POST .*/{}/.*(bqferry_id|bqferry_value|CREATE TABLE)", world.id);
    let fault =
        Service::BigQuery.fault(json!({"match": pattern, "action": "job-running", "times": null}));
    let process = world.start(&["run"], &world.config_of(&entries, json!({})));
    let has_started_queries = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        fault.fired() >= 3
    });
    assert!(has_started_queries, "{} of 3 queries started", fault.fired());

    let digests = sources.map(|(name, _)| {
        let keys = world.s3.list(&format!("{name}/_bqferry/")).into_keys();
        let key = keys.filter(|key| key.contains("/pending/queries/")).exactly_one().unwrap();
        serde_json::from_slice::<Value>(&world.s3.get(&key)).unwrap()["contents"].take()
    });
    // SIGTERM cancels the jobs, which would otherwise stay RUNNING in the emulator.
    process.signal("TERM");
    assert_ne!(process.wait().code, Some(0));
    let expected = json!([
        ["3be0ae0aec73c92b784f118ba6848545"],
        ["5354e109c3ef8cbd2d886fda84d97897"],
        ["9796109af0fffbea090d9fdf49a7b2d2"],
    ]);
    assert_eq!(json!(digests), expected);
}
