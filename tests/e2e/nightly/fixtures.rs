//! Small sources, and short ways to say what a run did.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Fault, Outcome, Service, World};

pub const DAYS: [&str; 3] = ["2024-01-01", "2024-01-02", "2024-01-03"];

/// Rows 1 to 3, one on each of [`DAYS`].
pub const ROWS: &str = "(1, 'a', '2024-01-01'), (2, 'b', '2024-01-02'), (3, 'c', '2024-01-03')";

/// SQL for a table of [`ROWS`], partitioned by day.
pub fn daily(table: &str) -> String {
    format!(
        "CREATE TABLE {table} (id INT64, v STRING, day DATE) PARTITION BY day; INSERT {table} VALUES {ROWS};"
    )
}

/// The same without partitions.
pub fn flat(table: &str) -> String {
    daily(table).replace(" PARTITION BY day", "")
}

pub fn world_with(sql: &str) -> World {
    let world = World::new();
    world.sql(sql.trim_end_matches(';'));
    world
}

/// Settings that partition a [`flat`] table, which takes queries.
pub fn by_day() -> Value {
    json!({"replica-table": {"partition-by": ["day"]}})
}

pub fn filter(sql: &str) -> Value {
    json!({"source-table": {"partition-filter": sql}})
}

pub fn propagating() -> Value {
    json!({"replication-strategy": "PROPAGATE_DELETES"})
}

/// What Trino reads of each table, as in `1a 2b 3c`.
#[track_caller]
pub fn read<const N: usize>(world: &World, tables: [&str; N]) -> [String; N] {
    let select = |(index, table)| format!("SELECT {index}, id, v FROM {table}");
    let query = tables.iter().enumerate().map(select).join(" UNION ALL ");
    let rows = world.trino(&format!("{query} ORDER BY 2, 3"));
    std::array::from_fn(|index| {
        let own = rows.as_array().unwrap().iter().filter(|row| row[0] == index);
        own.map(|row| format!("{}{}", row[1], row[2].as_str().unwrap_or("-"))).join(" ")
    })
}

/// One field of each table's report.
pub fn each(outcome: &Outcome, field: &str) -> Value {
    outcome.json["tables"].as_array().unwrap().iter().map(|table| table[field].clone()).collect()
}

/// Runs, and gives each table's count of copied partitions, which must be all that was extracted.
#[track_caller]
pub fn copied(world: &World, arguments: &[&str], config: &Path) -> Vec<u64> {
    let before = world.jobs("extract").len();
    let outcome = world.bqferry(&[&["run"], arguments].concat(), config);
    outcome.succeeds();
    let counts: Vec<u64> = serde_json::from_value(each(&outcome, "partitions_copied")).unwrap();
    assert_eq!((world.jobs("extract").len() - before) as u64, counts.iter().sum::<u64>());
    counts
}

/// The table or partition of each extract so far, without its dataset.
pub fn extracted(world: &World) -> Vec<String> {
    let name = |job: &Value| job["source"].as_str().unwrap().rsplit('.').next().unwrap().to_owned();
    world.jobs("extract").iter().map(name).collect()
}

pub fn temporary_tables(world: &World) -> usize {
    let listed = world.bigquery("GET", "/datasets/bqferry_staging_us/tables", &Value::Null);
    listed["tables"].as_array().map_or(0, Vec::len)
}

/// The folders with data files under `table`, as locations.
pub fn folders(world: &World, table: &str) -> BTreeSet<String> {
    let folder = |key: &String| format!("s3://{}/{}", world.id, key.rsplit_once('/').unwrap().0);
    world.s3.data_files(&format!("{table}/")).iter().map(folder).collect()
}

/// Applies `fault` to this world's jobs whose request has `pattern`.
pub fn on_job(world: &World, pattern: &str, mut fault: Value) -> Fault {
    fault["match"] = format!(r"POST \S*/projects/{}/jobs\S* .*{pattern}", world.id).into();
    Service::BigQuery.fault(fault)
}

/// Applies `fault` to this world's Thrift calls whose name begins with `call`.
pub fn on_call(world: &World, call: &str, mut fault: Value) -> Fault {
    fault["match"] = format!(r"THRIFT {call}\S* .*{}", world.id).into();
    Service::Metastore.fault(fault)
}

/// Applies `fault` to this world's S3 requests with `method` and a key that has `pattern`.
pub fn on_object(world: &World, method: &str, pattern: &str, mut fault: Value) -> Fault {
    fault["match"] = format!("{method} /{}/.*{pattern}", world.id).into();
    Service::S3.fault(fault)
}

/// A request that does not get through while the test lasts.
pub fn hang() -> Value {
    json!({"action": "delay", "seconds": 3600})
}

/// Makes all that is in S3 look older by `hours`.
pub fn later(world: &World, hours: u64) -> Fault {
    let pattern = format!("GET /{}", world.id);
    Service::S3.fault(
        json!({"match": pattern, "action": "shift-clock", "seconds": hours * 3600, "times": null}),
    )
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let held = (0..2400).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        holds()
    });
    assert!(held, "it never came true that {what}");
}
