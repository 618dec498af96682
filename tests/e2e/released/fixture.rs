//! Restores a recorded fixture, and reads its tables and their reports.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Outcome, S3, World, variable};

const RELEASE: &str = "0.1.0";

/// Sorted rows by replica name.
pub type RowsByReplica = BTreeMap<String, Vec<String>>;

pub struct Fixture {
    pub world: World,
    /// The recorded `table-replications`. Each is a flat object with dotted keys.
    pub entries: Vec<Value>,
    /// A fixture's names are fixed, so one test at a time uses it, across all checkouts.
    _lock: File,
}

impl Fixture {
    pub fn restore(scenario: &str) -> Self {
        let lock_name = format!("bqferry-fixture-{RELEASE}-{scenario}.lock");
        let lock = File::create(std::env::temp_dir().join(lock_name)).unwrap();
        lock.lock().unwrap();
        let output = Command::new(variable("SANDBOX_PYTHON"))
            .args(["-m", "sandbox.fixtures", "restore", RELEASE, scenario])
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let restored: Value = serde_json::from_slice(&output.stdout).unwrap();
        let mut world = World::new();
        world.id = restored["name"].as_str().unwrap().to_owned();
        world.s3 = S3 { bucket: world.id.clone() };
        Self { world, entries: restored["entries"].as_array().unwrap().clone(), _lock: lock }
    }

    /// Writes a configuration of the entries of `cases`, with the dotted keys of `settings` set in
    /// each. It has no grace period, so a run deletes the files that it replaces.
    pub fn write_config(&self, cases: &[&str], settings: Value) -> PathBuf {
        let mut entries = Vec::new();
        for case in cases {
            let matching = self.entries.iter().filter(|entry| get_case(entry) == *case);
            let matching = matching.cloned().collect_vec();
            assert!(!matching.is_empty(), "the fixture has no case {case}");
            entries.extend(matching);
        }
        for entry in &mut entries {
            entry.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        }
        self.world.config_of(&entries, json!({"housekeeping": {"expired-path-duration": "0s"}}))
    }

    /// The names of the replicas of `case`, one for each recorded format.
    pub fn list_replicas(&self, case: &str) -> Vec<String> {
        let entries = self.entries.iter().filter(|entry| get_case(entry) == case);
        entries.map(|entry| entry["replica-table.table-name"].as_str().unwrap().into()).collect()
    }

    /// Reads `expression`, of type VARCHAR, from each row of each replica of `cases` through Trino.
    pub fn read_replicas(&self, cases: &[&str], expression: &str) -> RowsByReplica {
        let replicas = cases.iter().flat_map(|case| self.list_replicas(case));
        let mut selects = replicas.map(|replica| {
            let catalog = if replica.ends_with("_iceberg") { "iceberg" } else { "hive" };
            format!("SELECT '{replica}', {expression} FROM {catalog}.{}.{replica}", self.world.id)
        });
        let rows = self.world.trino(&selects.join(" UNION ALL "));
        let rows: Vec<(String, String)> = serde_json::from_value(rows).unwrap();
        let mut rows_by_replica = RowsByReplica::new();
        for (replica, row) in rows.into_iter().sorted() {
            rows_by_replica.entry(replica).or_default().push(row);
        }
        rows_by_replica
    }
}

/// An entry's location ends in `/CASE_FORMAT`.
fn get_case(entry: &Value) -> &str {
    let location = entry["replica-table.table-location"].as_str().unwrap();
    location.rsplit_once('/').unwrap().1.rsplit_once('_').unwrap().0
}

#[track_caller]
pub fn get_report<'a>(outcome: &'a Outcome, replica: &str) -> &'a Value {
    let suffix = format!(".{replica}");
    let mut reports = outcome.json["tables"].as_array().into_iter().flatten();
    reports
        .find(|report| report["replica"].as_str().is_some_and(|name| name.ends_with(&suffix)))
        .unwrap_or_else(|| {
            panic!("no report for {replica}:\n{}\n{}", outcome.stdout, outcome.stderr)
        })
}
