//! Datasets: the one that holds temporary tables, and those that are loaded into.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::BigQuery;
use super::wire::Number;
use crate::google::{Call, GoogleError, found};
use crate::table::name::TableRef;

/// The groups that BigQuery lets into a new dataset, beside its owners.
const DEFAULT_GUESTS: [&str; 2] = ["projectReaders", "projectWriters"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Dataset {
    location: String,
    default_table_expiration_ms: Option<Number>,
    access: Vec<Value>,
    labels: Value,
}

impl BigQuery {
    /// How long a temporary table lives if nothing deletes it.
    pub const STAGING_HOURS: u64 = 48;

    pub fn default_staging_dataset(location: &str) -> String {
        format!("bqferry_staging_{}", location.to_lowercase().replace('-', "_"))
    }

    fn dataset_call(&self, method: Method, name: &str) -> Call {
        self.google.call(method, &["projects", &self.billing_project, "datasets", name])
    }

    /// Where the billing project's dataset `name` is, if it exists.
    pub async fn dataset_location(&self, name: &str) -> Result<Option<String>> {
        self.location_of(&TableRef::new(&self.billing_project, name, "")).await
    }

    /// Where the dataset of `table` is, if it exists.
    pub async fn location_of(&self, table: &TableRef) -> Result<Option<String>> {
        Ok(found(self.get_dataset(table).await)?.map(|dataset| dataset.location))
    }

    /// The lifetime that the dataset of `table` gives to new tables.
    pub async fn get_default_table_expiration_ms(
        &self,
        table: &TableRef,
    ) -> Result<Option<u64>, GoogleError> {
        Ok(self.get_dataset(table).await?.default_table_expiration_ms.map(Number::count))
    }

    async fn get_dataset(&self, table: &TableRef) -> Result<Dataset, GoogleError> {
        let path = ["projects", &table.project_id, "datasets", &table.dataset_id];
        self.google.send(&self.google.call(Method::GET, &path)).await
    }

    /// Makes the dataset of `table`, unless someone else just has.
    pub async fn create_dataset(
        &self,
        table: &TableRef,
        location: &str,
        labels: Value,
    ) -> Result<()> {
        let reference = json!({"projectId": table.project_id, "datasetId": table.dataset_id});
        let call = self.google.call(Method::POST, &["projects", &table.project_id, "datasets"]);
        let call = call
            .body(json!({"datasetReference": reference, "location": location, "labels": labels}));
        match self.google.send::<Dataset>(&call).await {
            Err(error) if !error.already_exists() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Makes the dataset if it is missing. One that bqferry made is open to its owners only.
    pub async fn ensure_staging_dataset(&self, name: &str, location: &str) -> Result<()> {
        let get = self.dataset_call(Method::GET, name);
        let dataset: Dataset = match found(self.google.send(&get).await)? {
            Some(dataset) => dataset,
            None => match self.google.send(&self.creation(name, location)).await {
                Err(error) if error.already_exists() => self.google.send(&get).await?,
                created => created?,
            },
        };
        ensure!(
            dataset.location.eq_ignore_ascii_case(location),
            "the staging dataset `{name}` is in {} and the source in {location}; \
             name one in {location} as `staging-dataset`, or remove that key",
            dataset.location
        );
        // Naming the owners at creation would lock out the creator, whose name we do not know.
        let is_guest =
            |entry: &Value| DEFAULT_GUESTS.iter().any(|group| entry["specialGroup"] == *group);
        if dataset.labels["bqferry"] == "staging" && dataset.access.iter().any(is_guest) {
            let access: Vec<_> = dataset.access.iter().filter(|entry| !is_guest(entry)).collect();
            let patch = self.dataset_call(Method::PATCH, name).body(json!({"access": access}));
            self.google.send::<Dataset>(&patch).await?;
        }
        Ok(())
    }

    fn creation(&self, name: &str, location: &str) -> Call {
        self.google.call(Method::POST, &["projects", &self.billing_project, "datasets"]).body(
            json!({
                "datasetReference": {"projectId": self.billing_project, "datasetId": name},
                "location": location,
                "description": "Temporary tables of bqferry. They expire by themselves.",
                "labels": {"bqferry": "staging"},
                "defaultTableExpirationMs": (Self::STAGING_HOURS * 3_600_000).to_string(),
                "maxTimeTravelHours": "48",
            }),
        )
    }
}
