//! `plan`, `run`'s report, `check` and `housekeep` on the stream route.

use serde_json::{Value, json};

use super::{on_session, world_with};
use crate::nightly::fixtures::{daily, folders, later};
use crate::spine::helpers::{assert_has, config};
use crate::support::{Running, Service};

#[test]
fn plan_prices_reads_and_no_extract() {
    let world = world_with(&daily("t"));
    let config = config(&world, &["t"], json!({"prices": {"read-usd-per-tib": 1u64 << 30}}));
    let planned = world.bqferry(&["plan"], &config).succeeds();
    let fields = ["route", "extract_jobs", "read_sessions", "read_bytes", "read_usd"];
    assert_eq!(
        json!(fields.map(|field| &planned[field])),
        json!(["stream", 0, 3, 57, 57.0 / 1024.0])
    );
    let shown =
        Running::start(world.command().args(["plan", "--config"]).arg(&config)).wait().stdout;
    assert_has(&shown, &["Storage Read API", "3 read sessions reading 57 B ($0.06)"]);
    assert!(!shown.to_lowercase().contains("extract"), "{shown}");
    assert_eq!(world.jobs("read").len(), 0);
}

#[test]
fn run_prices_what_it_read() {
    let world = world_with(&daily("t"));
    let config = config(&world, &["t"], json!({"prices": {"read-usd-per-tib": 1u64 << 30}}));
    let cost = || {
        let ran = world.run(&config);
        json!([ran.succeeds()["read_bytes"], ran.json["read_usd"]])
    };
    assert_eq!([cost(), cost()], [json!([57, 57.0 / 1024.0]), json!([0, 0.0])]);
    let mut forced = world.command();
    let shown = Running::start(forced.args(["run", "--force", "--config"]).arg(&config)).wait();
    assert_has(&shown.stdout, &["Streams read about 57 B ($0.06)."]);
}

#[test]
fn check_opens_a_session_and_asks_for_no_bucket_and_no_export() {
    let world = world_with(
        "CREATE TABLE t (day DATE, id INT64) PARTITION BY day OPTIONS (require_partition_filter = TRUE)",
    );
    let config = world.config("t", json!({}));
    let having = |checks: &Value, status: &str| -> Vec<Value> {
        let all = checks["checks"].as_array().unwrap().iter();
        all.filter(|check| check["status"] == status).map(|check| check["check"].clone()).collect()
    };
    let checked = world.bqferry(&["check"], &config);
    checked.succeeds();
    assert!(having(&checked.json, "ok").contains(&json!("stream")), "{}", checked.stdout);
    assert!(!checked.stdout.contains("staging-bucket") && !checked.stdout.contains("export"));
    assert_eq!(Service::BigQuery.requests(&format!("ReadRows .*{}", world.id)).len(), 0);

    let _denied =
        on_session(&world, "t", json!({"action": "read-error", "code": "PERMISSION_DENIED"}));
    let checked = world.bqferry(&["check"], &config);
    checked.fails_with(&["roles/bigquery.readSessionUser"]);
    assert_eq!(having(&checked.json, "failed"), ["stream"]);
}

#[test]
fn housekeeping_deletes_replaced_files_and_makes_no_bucket() {
    let world = world_with(&daily("t"));
    let config = world.config("t", json!({}));
    world.run(&config).succeeds();
    world.bqferry(&["run", "--force"], &config).succeeds();
    let _clock = later(&world, 73);
    world.bqferry(&["housekeep"], &config).succeeds();
    assert_eq!((folders(&world, "t").len(), Service::Gcs.requests(&world.id).len()), (3, 0));
}

#[test]
fn a_bad_emulator_address_is_named() {
    let world = world_with(&daily("t"));
    let mut command = world.command();
    command.args(["run", "--config"]).arg(world.config("t", json!({})));
    command.env("BIGQUERY_STORAGE_EMULATOR_HOST", "not an address");
    Running::start(&mut command)
        .wait()
        .fails_with(&["BIGQUERY_STORAGE_EMULATOR_HOST", "HOST:PORT"]);
}
