//! BigQuery: metadata, jobs, queries and read sessions.

mod datasets;
pub mod inserts;
mod jobs;
pub mod loads;
mod polling;
mod queries;
pub mod storage;
mod tables;
pub mod wire;

use std::sync::Arc;

use serde_json::{Value, json};

pub use self::jobs::{Interrupted, JobRef, JobStatusUnknown};
pub use self::queries::{DryRun, Row};
pub use self::tables::{ListedTable, partition, partitions_sql};
use crate::google::Google;

#[derive(Clone)]
pub struct BigQuery {
    google: Google,
    /// Runs every job, and holds the staging datasets.
    billing_project: String,
    run_label: String,
    reads: Arc<storage::Connections>,
    extracts: Arc<polling::Polling>,
}

impl BigQuery {
    pub fn new(google: Google, billing_project: &str, run_id: &str) -> Self {
        Self {
            reads: Arc::new(storage::Connections::new(google.clone())),
            google,
            billing_project: billing_project.to_owned(),
            run_label: run_id.to_owned(),
            extracts: Arc::default(),
        }
    }

    pub fn google(&self) -> &Google {
        &self.google
    }

    pub fn billing_project(&self) -> &str {
        &self.billing_project
    }

    /// Lets an owner find bqferry's share of a bill.
    fn labels(&self) -> Value {
        json!({"tool": "bqferry", "bqferry-run": self.run_label})
    }
}
