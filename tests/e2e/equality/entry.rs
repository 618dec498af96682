//! A builder for one item of `table-replications`.

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Entry {
    /// The replica's table name and directory; for a glob, the parent directory only.
    name: String,
    settings: Value,
}

impl Entry {
    /// Replicates the source table `name` under the same name.
    pub fn new(name: &str) -> Self {
        Self::from_source(name, name)
    }

    pub fn from_source(source: &str, name: &str) -> Self {
        let settings = json!({
            "source-table": {"database-name": "src", "table-name": source},
            "replica-table": {"table-name": name},
        });
        Self { name: name.to_owned(), settings }
    }

    pub fn from_glob(pattern: &str, directory: &str) -> Self {
        let mut entry = Self::from_source(pattern, directory);
        entry.settings["replica-table"] = json!({});
        entry
    }

    /// `path` is a dotted configuration key.
    pub fn with_setting(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.settings, |parent, key| &mut parent[key]) = value.into();
        self
    }

    pub fn with_filter(self, filter: &str) -> Self {
        self.with_setting("source-table.partition-filter", filter)
    }

    pub fn with_key(self, key: &str) -> Self {
        self.with_setting("replica-table.partition-by", json!([key]))
    }

    pub fn with_exclusions(self, columns: &[&str]) -> Self {
        self.with_setting("source-table.exclude-columns", columns)
    }

    pub fn with_upsert(self) -> Self {
        self.with_setting("replication-strategy", "UPSERT")
    }

    pub fn with_propagate_deletes(self) -> Self {
        self.with_setting("replication-strategy", "PROPAGATE_DELETES")
    }

    pub fn with_directory(mut self, directory: &str) -> Self {
        self.name = directory.to_owned();
        self
    }

    /// The entry in the database `ID_FORMAT`, with its files under `s3://ID/FORMAT/`.
    pub fn to_json(&self, world_id: &str, format: &str) -> Value {
        let location = format!("s3://{world_id}/{format}/{}", self.name);
        self.clone()
            .with_setting("replica-table.database-name", format!("{world_id}_{format}"))
            .with_setting("replica-table.table-location", location)
            .with_setting("replica-table.format", format)
            .settings
    }
}
