//! Cloud Storage, through its JSON API.

mod bucket;
mod resumable;

use std::ops::Range;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use serde_with::{DisplayFromStr, serde_as};

pub use self::bucket::GcsBucket;
use super::ByteStream;
use super::throttle::Throttle;
use crate::google::{CALLS_PER_BATCH, Call, Google, GoogleError, found};
use crate::table::digest::digest;
use crate::table::location::Location;

const BUCKET_PREFIX: &str = "bqferry-";
const CONCURRENT_DELETES: usize = 16;

#[serde_as]
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StagedFile {
    pub bucket: String,
    pub name: String,
    #[serde_as(as = "DisplayFromStr")]
    pub size: u64,
    pub time_created: Timestamp,
    generation: String,
    /// Listings leave it out for an object under a customer-managed key.
    crc32c: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Bucket {
    name: String,
    location: String,
    labels: Value,
}

#[derive(Clone)]
pub struct Gcs {
    google: Google,
    throttle: Option<Throttle>,
}

impl Gcs {
    pub fn new(google: Google) -> Self {
        Self { google, throttle: None }
    }

    pub fn throttled(&self, throttle: Option<Throttle>) -> Self {
        Self { google: self.google.clone(), throttle }
    }

    /// By Cloud Storage's clock, as its latest reply showed it.
    pub fn age(&self, file: &StagedFile) -> std::time::Duration {
        super::age(self.google.latest_time(), file.time_created)
    }

    pub fn google(&self) -> &Google {
        &self.google
    }

    /// The staging bucket that bqferry made in `project` for `location`. Anyone can claim a
    /// bucket's name, so only the project's own listing says that one is ours.
    pub async fn find_staging_bucket(
        &self,
        project: &str,
        location: &str,
    ) -> Result<Option<String>, GoogleError> {
        let call = self
            .google
            .call(Method::GET, &["b"])
            .query("project", project)
            .query("prefix", BUCKET_PREFIX);
        let buckets = self.google.list::<Bucket>(&call, "items").await?.into_iter();
        let ours = buckets.filter(|b| {
            b.labels["bqferry"] == "staging" && b.location.eq_ignore_ascii_case(location)
        });
        Ok(ours.map(|bucket| bucket.name).min())
    }

    pub async fn ensure_staging_bucket(
        &self,
        project: &str,
        location: &str,
    ) -> Result<String, GoogleError> {
        if let Some(name) = self.find_staging_bucket(project, location).await? {
            return Ok(name);
        }
        // A predictable name first, so that runs which start together agree on one bucket.
        match self.create_staging_bucket(project, location, &digest(&project)).await {
            Err(error) if error.already_exists() => {
                match self.find_staging_bucket(project, location).await? {
                    Some(name) => Ok(name),
                    None => {
                        self.create_staging_bucket(
                            project,
                            location,
                            &uuid::Uuid::new_v4().simple().to_string(),
                        )
                        .await
                    }
                }
            }
            created => created,
        }
    }

    async fn create_staging_bucket(
        &self,
        project: &str,
        location: &str,
        suffix: &str,
    ) -> Result<String, GoogleError> {
        let name = format!("{BUCKET_PREFIX}{}-{}", location.to_lowercase(), &suffix[..16]);
        let call = self.google.call(Method::POST, &["b"]).query("project", project).body(json!({
            "name": name,
            "location": location,
            "labels": {"bqferry": "staging"},
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": true}, "publicAccessPrevention": "enforced"},
            "softDeletePolicy": {"retentionDurationSeconds": "0"},
            "lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": {"age": 1}}]},
        }));
        self.google.send::<Bucket>(&call).await.map(|_| name)
    }

    pub async fn bucket_location(&self, bucket: &str) -> Result<String, GoogleError> {
        Ok(self
            .google
            .send::<Bucket>(&self.google.call(Method::GET, &["b", bucket]))
            .await?
            .location)
    }

    /// The files in and below `folder`, in the order of their names.
    pub async fn list(&self, folder: &Location) -> Result<Vec<StagedFile>, GoogleError> {
        self.list_prefix(&folder.bucket, &folder.key("")).await
    }

    async fn list_prefix(
        &self,
        bucket: &str,
        prefix: &str,
    ) -> Result<Vec<StagedFile>, GoogleError> {
        let call = self.google.call(Method::GET, &["b", bucket, "o"]).query("prefix", prefix);
        let fields = "nextPageToken,items(bucket,name,size,timeCreated,generation,crc32c)";
        self.google.list(&call.query("fields", fields), "items").await
    }

    pub async fn crc32c(&self, file: &StagedFile) -> Result<u32> {
        let text = match file.crc32c.clone() {
            None => {
                self.google.send::<StagedFile>(&self.object_call(Method::GET, file)).await?.crc32c
            }
            listed => listed,
        };
        let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok()?.try_into().ok());
        bytes
            .map(u32::from_be_bytes)
            .with_context(|| format!("Cloud Storage gave no CRC32C for {}", file.name))
    }

    pub async fn open(
        &self,
        file: &StagedFile,
        range: Range<u64>,
    ) -> Result<ByteStream, GoogleError> {
        let mut call = self.object_call(Method::GET, file).query("alt", "media");
        if range != (0..file.size) {
            call = call.range(range);
        }
        let reply = self.google.retry(&call, || self.google.open(&call)).await?;
        let service = self.google.service();
        let stream = reply
            .bytes_stream()
            .map_err(move |error| GoogleError::transport(service, error).into())
            .boxed();
        Ok(match &self.throttle {
            Some(throttle) => throttle.slow(stream),
            None => stream,
        })
    }

    pub async fn delete(&self, files: &[StagedFile]) -> Result<(), GoogleError> {
        let calls: Vec<_> =
            files.iter().map(|file| self.object_call(Method::DELETE, file)).collect();
        let batches =
            calls.chunks(CALLS_PER_BATCH).map(|batch| self.delete_batch(batch)).collect::<Vec<_>>();
        stream::iter(batches).buffer_unordered(CONCURRENT_DELETES).try_collect().await
    }

    /// If any call fails, each is made again by itself, to be retried and explained.
    async fn delete_batch(&self, calls: &[Call]) -> Result<(), GoogleError> {
        if calls.len() > 1 {
            let statuses = self.google.batch(calls).await?;
            if statuses.iter().filter(|status| matches!(status, 200 | 204 | 404)).count()
                == calls.len()
            {
                return Ok(());
            }
        }
        for call in calls {
            found(self.google.send::<IgnoredAny>(call).await)?;
        }
        Ok(())
    }

    fn object_call(&self, method: Method, file: &StagedFile) -> Call {
        self.google
            .call(method, &["b", &file.bucket, "o", &file.name])
            .query("generation", &file.generation)
    }
}
