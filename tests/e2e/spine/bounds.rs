//! Slices of all tables flow together, and each stage is bounded.

use serde_json::json;

use super::helpers::*;
use crate::support::{Fault, Service, World};

fn daily_tables(tables: &[&str]) -> World {
    let world = World::new();
    for table in tables {
        world.sql(&format!(
            "CREATE TABLE {table} (id INT64, day DATE) PARTITION BY day; INSERT {table} VALUES (1, '2024-01-01'), (2, '2024-01-02')"
        ));
    }
    world
}

/// Waits until the run has come back to its held jobs so often that it could have started anything else.
fn wait_for_polls(world: &World, more: usize) {
    let polls = || Service::BigQuery.requests(&format!("/{}/jobs/", world.id)).len();
    let enough = polls() + more;
    wait_until(|| polls() >= enough);
}

#[test]
pub fn extracts_of_several_tables_overlap_up_to_their_bounds() {
    for (bound, jobs) in [(json!({"extracts": 3}), 3), (json!({"tables": 2}), 4)] {
        let world = daily_tables(&["a", "b", "c"]);
        let held = extract_fault(&world, ".*", json!({"action": "job-running", "times": null}));
        let running =
            world.start(&["run"], &config(&world, &["a", "b", "c"], json!({"concurrency": bound})));
        wait_until(|| held.fired() >= jobs);
        wait_for_polls(&world, 30);
        assert_eq!(held.fired(), jobs);
        running.signal("INT");
        running.wait().fails_with(&["interrupted"]);
        assert!(world.jobs("extract").iter().all(|job| job["error"]["reason"] == "stopped"));
    }
}

#[test]
pub fn copies_of_several_tables_overlap_up_to_their_bound() {
    let world = daily_tables(&["a", "b", "c"]);
    let _held = extract_fault(&world, "c.20240101", json!({"action": "job-running"}));
    let stalled =
        download_fault(&world, json!({"action": "stall", "seconds": 3600, "times": null}));
    let settings = json!({"concurrency": {"copies": 3}, "request-timeout": "1h"});
    let running = world.start(&["run"], &config(&world, &["a", "b", "c"], settings));
    let done = || world.jobs("extract").iter().filter(|job| job["state"] == "DONE").count();
    wait_until(|| stalled.fired() >= 3 && done() == 5);
    wait_for_polls(&world, 12);
    assert_eq!(stalled.fired(), 3);
    running.signal("TERM");
    running.wait().fails_with(&["interrupted"]);
    assert_eq!((staged(&staging_bucket(&world, "us")), world.s3.data_files("")), (vec![], vec![]));
}

#[test]
fn verify_lists_only_so_many_partitions_at_once_over_all_tables() {
    let tables = ["a", "b", "c", "d"];
    let world = daily_tables(&tables);
    let settings = json!({"concurrency": {"copies": 1}, "request-timeout": "1h"});
    let config = config(&world, &tables, settings);
    world.run(&config).succeeds();
    let hang = json!({"action": "delay", "seconds": 3600, "times": null});
    let listings = fault(Service::S3, &format!("GET /{}.*prefix=.*day", world.id), hang);
    let _running = world.start(&["verify"], &config);
    wait_until(|| listings.fired() >= 2);
    // Nothing shows that the other tables are waiting.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(listings.fired(), 2);
}

#[test]
fn a_low_soft_limit_on_open_files_is_raised() {
    const LIMITED: &str = "
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (12, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.execv(sys.argv[1], sys.argv[1:])";
    let world = daily_tables(&["a"]);
    let config = config(&world, &["a"], json!({}));
    let arguments = [env!("CARGO_BIN_EXE_bqferry"), "run", "--config", config.to_str().unwrap()];
    python(&world, LIMITED, &arguments).succeeds();
    assert_eq!(ids(&world, "a"), json!([1, 2]));
}

/// Table `a`, one of whose partitions has one large file more than the bound that it gives.
fn large_files(per_core: usize) -> (World, usize, Fault) {
    let world = daily_tables(&["a"]);
    let bound = per_core * std::thread::available_parallelism().unwrap().get();
    let file = world.folder.path().join("export");
    std::fs::write(&file, vec![0; 16 << 20]).unwrap();
    let files = json!({"action": "extract-files", "files": vec![file; bound + 1]});
    let large = extract_fault(&world, "a.20240102", files);
    (world, bound, large)
}

#[test]
pub fn large_files_have_a_bound_for_each_core() {
    let (world, cores, _large) = large_files(1);
    let _held = extract_fault(&world, "a.20240101", json!({"action": "job-running"}));
    let stalled =
        download_fault(&world, json!({"action": "delay", "seconds": 3600, "times": null}));
    let settings = json!({"concurrency": {"large-copies-per-core": 1, "copies": 1000}, "request-timeout": "1h"});
    let _running = world.start(&["run"], &config(&world, &["a"], settings));
    wait_until(|| stalled.fired() >= cores as u64);
    wait_for_polls(&world, 3);
    assert_eq!(stalled.fired(), cores as u64);
}

#[test]
pub fn slow_large_files_make_way_for_more() {
    let (world, bound, _large) = large_files(2);
    let _held = extract_fault(&world, "a.20240101", json!({"action": "job-running"}));
    let downloads = download_fault(&world, json!({"action": "delay", "seconds": 0, "times": null}));
    let _never_finish =
        upload_fault(&world, json!({"action": "delay", "seconds": 3600, "times": null}));
    let slow =
        world.entry("a", json!({"copier-options": {"bandwidth": format!("{}MiB", bound + 1)}}));
    let settings = json!({"concurrency": {"large-copies-per-core": 2, "copies": 1000}, "request-timeout": "1h"});
    let _running = world.start(&["run"], &world.config_of(&[slow], settings));
    wait_until(|| downloads.fired() > bound as u64);
}

#[test]
pub fn copying_waits_for_a_catalog_that_has_fallen_behind() {
    let world = daily_tables(&["b"]);
    world.sql(
        "CREATE TABLE a PARTITION BY day AS SELECT 1 AS id, day \
         FROM UNNEST(GENERATE_DATE_ARRAY('2024-01-01', '2024-01-31')) AS day",
    );
    let _polled = extract_fault(&world, "b.20240101", json!({"action": "job-running"}));
    let hang = json!({"action": "delay", "seconds": 3600, "times": null});
    let _behind = fault(Service::Metastore, &format!("add_partitions.*{}", world.id), hang);
    let settings = json!({"concurrency": {"extracts": 2, "copies": 1}, "request-timeout": "1h"});
    let _running = world.start(&["run"], &config(&world, &["a", "b"], settings));
    // Three are queued, three wait to be, and at most three are being published.
    let copied = || world.s3.data_files("a/").len();
    wait_until(|| copied() >= 7);
    wait_for_polls(&world, 16);
    assert!(copied() <= 9, "{}", copied());
}

#[test]
pub fn a_slow_partition_holds_back_neither_its_table_nor_another() {
    let world = daily_tables(&["a", "b"]);
    let _held = extract_fault(&world, "a.20240101", json!({"action": "job-running"}));
    let _running = world.start(&["run"], &config(&world, &["a", "b"], json!({})));
    let query = "SELECT id FROM a UNION ALL SELECT id FROM b ORDER BY id";
    wait_until(|| Service::Metastore.requests(&format!("add_partitions.*{}", world.id)).len() >= 2);
    wait_until(|| world.try_trino(query) == Ok(json!([[1], [2], [2]])));
}
