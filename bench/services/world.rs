//! The tables that the harness describes, the latency model, and what the services remember.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use jiff::civil::{Date, date};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{bigquery, gcs, glue, quota, s3};

/// When every table and partition was last modified.
pub const MODIFIED_MS: u64 = 1_704_153_600_000;

const FIRST_DAY: Date = date(1990, 1, 1);

#[derive(Deserialize)]
pub struct World {
    pub model: Model,
    pub shape: Shape,
    pub tables: BTreeMap<String, Table>,
    /// What S3 holds at the start, by "bucket/key".
    pub documents: HashMap<String, String>,
    /// A bucket that holds an export of every table at the start.
    staged: Option<String>,
    /// A certificate and its key, with which all but Storage Read speak HTTPS.
    pub identity: Option<PathBuf>,
    #[serde(skip)]
    pub bigquery: Shared<bigquery::State>,
    #[serde(skip)]
    pub quotas: Shared<quota::State>,
    #[serde(skip)]
    pub gcs: Shared<gcs::State>,
    #[serde(skip)]
    pub s3: Shared<s3::State>,
    #[serde(skip)]
    pub glue: Shared<glue::State>,
    #[serde(skip)]
    counters: Shared<BTreeMap<&'static str, u64>>,
}

#[derive(Deserialize)]
pub struct Model {
    request_seconds: f64,
    job_seconds: f64,
    pub quotas: bool,
}

impl Model {
    pub async fn delay(&self) {
        if self.request_seconds > 0.0 {
            tokio::time::sleep(Duration::from_secs_f64(self.request_seconds)).await;
        }
    }

    pub fn job(&self) -> Duration {
        Duration::from_secs_f64(self.job_seconds)
    }
}

/// The columns of every table, and the data that they all repeat.
#[derive(Deserialize)]
pub struct Shape {
    pub fields: Value,
    /// In the Parquet file, or in each Arrow batch.
    pub rows: u64,
    pub logical_bytes: u64,
    pub parquet: Option<Parquet>,
    pub arrow: Option<Arrow>,
}

#[derive(Deserialize)]
pub struct Parquet {
    #[serde(deserialize_with = "contents")]
    pub file: Bytes,
    pub crc32c: String,
    pub md5: String,
}

#[derive(Deserialize)]
pub struct Arrow {
    #[serde(deserialize_with = "contents")]
    pub file: Bytes,
    pub schema: (usize, usize),
    /// Where each batch starts and ends in the file, by the API's number for its codec.
    pub batches: Vec<Vec<(usize, usize)>>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Table {
    /// Daily, on the column `day`. Zero for a table that is not partitioned.
    pub partitions: u64,
    /// The files or batches in each partition, or in an unpartitioned table.
    pub pieces: u64,
}

impl Table {
    pub fn all_pieces(self) -> u64 {
        self.partitions.max(1) * self.pieces
    }

    pub fn days(self) -> impl Iterator<Item = Date> {
        FIRST_DAY.series(jiff::Span::new().days(1)).take(self.partitions as usize)
    }
}

impl World {
    pub fn load(file: &str) -> Result<Self> {
        let world: Self = serde_json::from_slice(&std::fs::read(file)?)?;
        s3::restore(&world);
        if let Some(bucket) = &world.staged {
            for (name, table) in &world.tables {
                let pattern = format!("{bucket}/{name}/part-*.parquet");
                gcs::stage(&world, &pattern, table.all_pieces(), Duration::ZERO);
            }
        }
        Ok(world)
    }

    pub fn parquet(&self) -> Result<&Parquet> {
        self.shape.parquet.as_ref().context("this benchmark has no Parquet")
    }

    pub fn count(&self, what: &'static str, more: u64) {
        *self.counters.lock().entry(what).or_default() += more;
    }

    pub fn counters(&self) -> BTreeMap<&'static str, u64> {
        self.counters.lock().clone()
    }
}

#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().expect("not poisoned")
    }
}

fn contents<'de, D: Deserializer<'de>>(path: D) -> Result<Bytes, D::Error> {
    std::fs::read(String::deserialize(path)?).map(Bytes::from).map_err(serde::de::Error::custom)
}
