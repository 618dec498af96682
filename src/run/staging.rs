//! Where extracts and temporary tables go. Each is found or made once for a location, on first need.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};

use crate::bigquery::BigQuery;
use crate::config::SourceCatalog;
use crate::retry::SharedInit;
use crate::store::gcs::Gcs;
use crate::table::location::{Location, Scheme};
use crate::table::name::TableRef;

/// Everything staged is below this folder, so nothing beside it is ever taken for ours.
const FOLDER: &str = "bqferry-staging";

/// A resource that is set up once in each BigQuery location. A failure is shared as its message.
struct PerRegion<T>(Mutex<HashMap<String, Arc<SharedInit<T, String>>>>);

impl<T: Clone> PerRegion<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get_or_try_init(
        &self,
        region: &str,
        init: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let cell =
            self.0.lock().expect("not poisoned").entry(region.to_owned()).or_default().clone();
        let init = async { init.await.map_err(|error| format!("{error:#}")) };
        cell.get_or_try_init(init).await.map_err(|message| anyhow!(message))
    }
}

pub struct Staging {
    source: SourceCatalog,
    bigquery: BigQuery,
    gcs: Gcs,
    folders: PerRegion<Location>,
    datasets: PerRegion<()>,
}

impl Staging {
    pub fn new(source: SourceCatalog, bigquery: BigQuery, gcs: Gcs) -> Self {
        Self { source, bigquery, gcs, folders: PerRegion::new(), datasets: PerRegion::new() }
    }

    /// The folder under `staging-location`, which no lifecycle rule of ours empties.
    pub fn configured_folder(&self) -> Option<Location> {
        Some(self.source.staging_location.as_ref()?.join(FOLDER))
    }

    /// The folder for extracts of data in `location`.
    pub async fn folder(&self, location: &str) -> Result<Location> {
        self.folders.get_or_try_init(location, self.ensure_directory(location)).await
    }

    async fn ensure_directory(&self, location: &str) -> Result<Location> {
        Ok(match self.configured_folder() {
            Some(folder) => self.check_bucket(&folder.bucket, location).await.map(|()| folder)?,
            None => {
                let bucket =
                    self.gcs.ensure_staging_bucket(&self.source.billing_project, location).await;
                let bucket = bucket.context("cannot find or make a staging bucket, which `staging-location` can name instead")?;
                Location { scheme: Scheme::Gs, bucket, path: FOLDER.to_owned() }
            }
        })
    }

    pub async fn check_bucket(&self, bucket: &str, location: &str) -> Result<()> {
        let bucket_location = match self.gcs.bucket_location(bucket).await {
            // Using a bucket's objects needs no right to describe the bucket.
            Err(error) if error.is_denied() => return Ok(()),
            found => {
                found.with_context(|| format!("cannot use `staging-location` gs://{bucket}"))?
            }
        };
        ensure!(
            continent(&bucket_location) == continent(location),
            "the source is in {location} and the staging bucket {bucket} is in {bucket_location}; \
             name a bucket in {location} as `staging-location`, or remove that key to have one made"
        );
        Ok(())
    }

    pub fn dataset_name(&self, location: &str) -> String {
        self.source
            .staging_dataset
            .clone()
            .unwrap_or_else(|| BigQuery::default_staging_dataset(location))
    }

    /// The name of a temporary table for data from `source`, which is in `location`.
    pub async fn table(&self, source: &TableRef, location: &str, name: &str) -> Result<TableRef> {
        let table = TableRef::new(&self.source.billing_project, &self.dataset_name(location), name);
        ensure!(
            source.sibling(name) != table,
            "`staging-dataset` is the source's own dataset, which is never written to; name another"
        );
        let ensure_dataset = async {
            let ensured = self.bigquery.ensure_staging_dataset(&table.dataset_id, location).await;
            ensured
                .with_context(|| format!("cannot use the staging dataset `{}`", table.dataset_id))
        };
        self.datasets.get_or_try_init(location, ensure_dataset).await?;
        Ok(table)
    }
}

/// Within one, BigQuery has its own rules for which buckets it writes to, and says so.
fn continent(location: &str) -> String {
    let location = location.to_lowercase();
    match location
        .split('-')
        .next()
        .unwrap_or_default()
        .trim_end_matches(|c: char| c.is_ascii_digit())
    {
        "eu" | "eur" | "de" => "europe".to_owned(),
        "nam" => "us".to_owned(),
        "ca" => "northamerica".to_owned(),
        "au" => "australia".to_owned(),
        "in" => "asia".to_owned(),
        other => other.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::continent;

    #[test]
    fn multi_regions_and_dual_regions_are_with_their_regions() {
        for (bucket, dataset, together) in [
            ("EUR4", "EU", true),
            ("US", "us-east4", true),
            ("US", "EU", false),
            ("NAM4", "asia-east1", false),
        ] {
            assert_eq!(continent(bucket) == continent(dataset), together, "{bucket} {dataset}");
        }
    }
}
