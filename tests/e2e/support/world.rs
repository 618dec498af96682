//! One test's own project, dataset, bucket and Hive database, so that tests can run side by side.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Outcome, Running, S3, Service, Variant, trino, variable};

pub struct World {
    /// Names the project, the S3 bucket and the Hive database. The source dataset is `src`.
    pub id: String,
    pub s3: S3,
    pub variant: Variant,
    /// Where bqferry runs.
    pub folder: TempDir,
    files: AtomicUsize,
}

impl World {
    pub fn new() -> Self {
        let id = format!("w{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let world = Self {
            s3: S3::create(&id),
            variant: Variant::current(),
            id,
            folder: TempDir::new().unwrap(),
            files: AtomicUsize::new(0),
        };
        let dataset = json!({"datasetReference": {"projectId": world.id, "datasetId": "src"}, "location": "US"});
        world.bigquery("POST", "/datasets", &dataset);
        world
    }

    /// A request below this project in BigQuery's API.
    pub fn bigquery(&self, method: &str, path: &str, body: &Value) -> Value {
        Service::BigQuery.send(method, &format!("/bigquery/v2/projects/{}{path}", self.id), body)
    }

    /// Runs GoogleSQL, in which `src` is the default dataset.
    pub fn sql(&self, statements: &str) -> Value {
        let dataset = json!({"projectId": self.id, "datasetId": "src"});
        self.bigquery("POST", "/queries", &json!({"query": statements, "useLegacySql": false, "defaultDataset": dataset, "timeoutMs": 200_000}))
    }

    /// Puts `rows`, an array of objects, in the streaming buffer of `src.table`.
    pub fn stream(&self, table: &str, rows: Value) {
        let rows: Vec<_> =
            rows.as_array().unwrap().iter().map(|row| json!({"json": row})).collect();
        let reply = self.bigquery(
            "POST",
            &format!("/datasets/src/tables/{table}/insertAll"),
            &json!({"rows": rows}),
        );
        assert!(reply["insertErrors"].is_null(), "{reply}");
    }

    /// The jobs of `kind` (`extract` or `query`) that bqferry has run in this project, oldest first.
    /// On the stream route, read sessions stand for extracts.
    pub fn jobs(&self, kind: &str) -> Vec<Value> {
        let kind = if (self.variant, kind) == (Variant::Stream, "extract") { "read" } else { kind };
        let all = Service::BigQuery.get(&format!("/sandbox/jobs?project={}", self.id));
        let is_ours = |job: &&Value| {
            job["type"] == kind
                && job["dry_run"] != true
                && (kind == "read" || job["configuration"]["labels"]["tool"] == "bqferry")
        };
        all.as_array().unwrap().iter().filter(is_ours).cloned().collect()
    }

    /// The bytes of tables that bqferry's queries have scanned, without the 10 MB minimum.
    pub fn scanned(&self) -> u64 {
        self.jobs("query").iter().filter_map(|job| job["data_bytes"].as_u64()).sum()
    }

    /// The entry that replicates `src.table` to `s3://ID/table`, with `more` merged into it.
    pub fn entry(&self, table: &str, more: Value) -> Value {
        let mut entry = json!({
            "source-table": {"database-name": "src", "table-name": table},
            "replica-table": {"database-name": self.id, "table-location": format!("s3://{}/{table}", self.id)},
        });
        if self.variant == Variant::Stream {
            entry["transfer"] = json!("stream");
        }
        merge(&mut entry, more);
        if self.variant == Variant::Iceberg {
            entry["replica-table"]["format"] = json!("iceberg");
        }
        // Only extracts write Avro.
        if self.variant == Variant::Stream && entry["replica-table"]["format"] == "avro" {
            entry["transfer"] = json!("extract");
        }
        entry
    }

    /// Writes a configuration of `entries`, with `more` merged into its top level.
    pub fn config_of(&self, entries: &[Value], more: Value) -> PathBuf {
        let mut config = json!({
            "source-catalog": {"hive-metastore-uris": format!("bigquery://{}", self.id)},
            "replica-catalog": {"hive-metastore-uris": variable("SANDBOX_METASTORE_PROXY")},
            "table-replications": entries,
        });
        merge(&mut config, more);
        // JSON is YAML.
        self.write(&format!("{config:#}"))
    }

    /// A configuration of one [`Self::entry`].
    pub fn config(&self, table: &str, more: Value) -> PathBuf {
        self.config_of(&[self.entry(table, more)], json!({}))
    }

    pub fn write(&self, yaml: &str) -> PathBuf {
        let path = self
            .folder
            .path()
            .join(format!("config{}.yml", self.files.fetch_add(1, Ordering::Relaxed)));
        std::fs::write(&path, yaml).unwrap();
        path
    }

    /// The binary, reaching S3 through the proxy. An absolute path in `BQFERRY_BINARY` replaces it.
    pub fn command(&self) -> Command {
        let binary = std::env::var_os("BQFERRY_BINARY");
        let mut command =
            Command::new(binary.unwrap_or_else(|| env!("CARGO_BIN_EXE_bqferry").into()));
        command
            .current_dir(self.folder.path())
            .env("AWS_ENDPOINT_URL_S3", variable("SANDBOX_S3_PROXY"));
        command
    }

    /// Starts `bqferry ARGUMENTS --config CONFIG --json`.
    pub fn start(&self, arguments: &[&str], config: &std::path::Path) -> Running {
        Running::start(self.command().args(arguments).arg("--config").arg(config).arg("--json"))
    }

    pub fn bqferry(&self, arguments: &[&str], config: &std::path::Path) -> Outcome {
        self.start(arguments, config).wait()
    }

    pub fn run(&self, config: &std::path::Path) -> Outcome {
        self.bqferry(&["run"], config)
    }

    /// Trino's rows for a statement in this test's database.
    #[track_caller]
    pub fn trino(&self, statement: &str) -> Value {
        self.try_trino(statement).unwrap_or_else(|error| panic!("{statement}: {error}"))
    }

    pub fn try_trino(&self, statement: &str) -> Result<Value, String> {
        trino(&variable("SANDBOX_TRINO"), &self.id, statement)
    }

    /// The first column of each of Trino's rows.
    #[track_caller]
    pub fn column(&self, statement: &str) -> Value {
        self.trino(statement).as_array().unwrap().iter().map(|row| row[0].clone()).collect()
    }
}

fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            more.into_iter()
                .for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (into, more) => *into = more,
    }
}
