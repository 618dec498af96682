//! What the tests of this folder share.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Fault, Outcome, Running, Service, World, variable};

/// A world whose tables each have the rows `id` = 1 and 2.
pub fn world_with(tables: &[&str]) -> World {
    let world = World::new();
    for table in tables {
        world.sql(&format!("CREATE TABLE {table} (id INT64); INSERT {table} VALUES (1), (2)"));
    }
    world
}

/// A configuration of `tables`, with `more` merged into its top level.
pub fn config(world: &World, tables: &[&str], more: Value) -> PathBuf {
    let entries: Vec<_> = tables.iter().map(|table| world.entry(table, json!({}))).collect();
    world.config_of(&entries, more)
}

pub fn run(world: &World, tables: &[&str]) -> Outcome {
    world.run(&config(world, tables, json!({})))
}

pub fn ids(world: &World, table: &str) -> Value {
    world.column(&format!("SELECT id FROM {table} ORDER BY id"))
}

/// One field of every table's report.
pub fn each(outcome: &Outcome, field: &str) -> Value {
    let tables = outcome.json["tables"].as_array().unwrap_or_else(|| panic!("{outcome:?}"));
    tables.iter().map(|table| table[field].clone()).collect()
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no `{word}` in\n{text}");
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn fault(service: Service, pattern: &str, mut options: Value) -> Fault {
    options["match"] = pattern.into();
    service.fault(options)
}

/// A fault in the extracts of `table`, which is a regular expression.
pub fn extract_fault(world: &World, table: &str, options: Value) -> Fault {
    let pattern = format!(r#"POST .*/{}/jobs .*"tableId":"{table}""#, world.id);
    fault(Service::BigQuery, &pattern, options)
}

pub fn download_fault(world: &World, options: Value) -> Fault {
    fault(Service::Gcs, &format!("GET .*/{}/.*alt=media", staging_bucket(world, "us")), options)
}

pub fn upload_fault(world: &World, options: Value) -> Fault {
    fault(Service::S3, &format!("PUT /{}/.*/part-", world.id), options)
}

/// The name that bqferry tries first.
pub fn staging_bucket(world: &World, location: &str) -> String {
    format!("bqferry-{location}-{}", &bqferry::table::digest::digest(&world.id)[..16])
}

pub fn staged(bucket: &str) -> Vec<Value> {
    let listing = Service::Gcs.get(&format!("/storage/v1/b/{bucket}/o"));
    listing["items"].as_array().into_iter().flatten().map(|item| item["name"].clone()).collect()
}

/// What each extract has read, as `table$partition`, sorted.
pub fn extracted(world: &World) -> Vec<String> {
    let name = |job: &Value| text(&job["source"]).rsplit('.').next().unwrap().to_owned();
    let mut names: Vec<_> = world.jobs("extract").iter().map(name).collect();
    names.sort();
    names
}

/// The table's parameters, as Trino shows them.
pub fn properties(world: &World, table: &str) -> serde_json::Map<String, Value> {
    let name = format!("{table}$properties");
    let names = world.column(&format!("DESCRIBE \"{name}\""));
    let values = world.trino(&format!("SELECT * FROM \"{name}\""));
    let names = names.as_array().unwrap().iter().map(|name| text(name).to_owned());
    names.zip(values[0].as_array().unwrap().iter().cloned()).collect()
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let held = (0..2400).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        holds()
    });
    assert!(held, "it never came to hold");
}

/// Runs a script in the world's folder, with the environment that bqferry gets.
pub fn python(world: &World, script: &str, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(variable("SANDBOX_PYTHON"));
    command.current_dir(world.folder.path()).args(["-c", script]).args(arguments);
    command.env("AWS_ENDPOINT_URL_S3", variable("SANDBOX_S3_PROXY"));
    let outcome = Running::start(&mut command).wait();
    assert_eq!(outcome.code, Some(0), "{}\n{}", outcome.stdout, outcome.stderr);
    outcome
}

/// Of a run, which must succeed. The first byte that it writes to any file kills it.
pub fn peak_mebibytes(world: &World, config: &Path) -> u64 {
    const MEASURE: &str = "
import resource, subprocess, sys
def forbid_files(): resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
ran = subprocess.run(sys.argv[1:], capture_output=True, preexec_fn=forbid_files)
assert ran.returncode == 0, ran
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)";
    let arguments = [env!("CARGO_BIN_EXE_bqferry"), "run", "--config", config.to_str().unwrap()];
    python(world, MEASURE, &arguments).json.as_u64().unwrap()
}

/// Table `t` of two days, whose columns' paths add up to a megabyte in each file.
pub fn long_paths() -> World {
    let nested = |inner| format!("STRUCT<{} {inner}>", "N".repeat(128));
    let leaves = (0..100).map(|n| format!("c{n} INT64")).join(", ");
    let kind = (0..10).fold(format!("STRUCT<{leaves}>"), |inner, _| nested(inner));
    let columns = (0..8).map(|n| format!("s{n} {kind}")).join(", ");
    let world = World::new();
    world.sql(&format!(
        "CREATE TABLE t (day DATE, {columns}) PARTITION BY day;
         INSERT t (day) VALUES ('2024-01-01'), ('2024-01-02')"
    ));
    world
}

/// That partition of table `t` is exported as so many files.
pub fn split_into(world: &World, partition: &str, files: usize) -> Fault {
    let split = json!({"action": "extract-file-count", "count": files});
    extract_fault(world, &format!("t.{partition}"), split)
}
