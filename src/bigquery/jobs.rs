//! Jobs, under ids that we choose so that a repeated request never starts a second one.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::BigQuery;
use super::polling::{Polling, STATUS_INTERVAL, log_while_waiting};
use super::wire::Job;
use crate::google::{Call, GoogleError, found};
use crate::retry::retry;
use crate::table::location::Location;
use crate::table::mapping::{Codec, Format};
use crate::table::name::TableRef;

/// BigQuery itself ends a job after six hours.
const JOB_LIMIT: Duration = Duration::from_secs(7 * 3600);

/// How long a cancelled job gets to stop, so that its files can be removed after it.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("interrupted; run again to finish")]
pub struct Interrupted;

/// The context of an error after which a job may have run, and been billed.
#[derive(Debug, thiserror::Error)]
#[error("the status of job {0} is unknown, so its cancellation was requested")]
pub struct JobStatusUnknown(String);

#[derive(Clone, Debug)]
pub struct JobRef {
    pub id: String,
    pub location: String,
}

impl BigQuery {
    /// Exports a table or a partition into `folder`, as any number of files.
    pub async fn extract(
        &self,
        job: &JobRef,
        source: &TableRef,
        folder: &Location,
        (format, codec): (Format, Codec),
        stop: &CancellationToken,
    ) -> Result<Job> {
        let mut extract = match format {
            Format::Parquet => json!({"destinationFormat": "PARQUET", "compression": codec}),
            Format::Avro | Format::PlainAvro => json!({
                "destinationFormat": "AVRO",
                "compression": "DEFLATE",
                "useAvroLogicalTypes": format == Format::Avro,
            }),
        };
        extract["sourceTable"] = json!(source);
        extract["destinationUris"] = json!([format!("{folder}/part-*.{}", format.extension())]);
        let finished = self.finish(job, json!({"extract": extract}), stop).await?;
        Ok(succeeded(finished)?)
    }

    /// Runs a query to its end, which may be a failure: see [`Job::failure`].
    pub async fn query(
        &self,
        job: &JobRef,
        query: &str,
        max_bytes: u64,
        stop: &CancellationToken,
    ) -> Result<Job> {
        // Zero would mean no limit.
        let limit = max_bytes.max(1).to_string();
        let query = json!({"query": query, "useLegacySql": false, "maximumBytesBilled": limit});
        self.finish(job, json!({"query": query}), stop).await
    }

    /// Waits for a job that another run started, if it got as far as starting it.
    pub async fn attach(&self, job: &JobRef) -> Result<Option<Job>, GoogleError> {
        let Some(latest) = found(self.job(job).await)? else { return Ok(None) };
        self.wait(job, latest, &Polling::default()).await.map(Some)
    }

    pub(super) async fn finish(
        &self,
        job: &JobRef,
        configuration: Value,
        stop: &CancellationToken,
    ) -> Result<Job> {
        if stop.is_cancelled() {
            return Err(Interrupted.into());
        }
        let polling =
            if configuration["extract"].is_null() { &Polling::default() } else { &self.extracts };
        let mut was_accepted = false;
        let work = async {
            let inserted = self.insert(job, configuration).await;
            was_accepted = inserted.as_ref().err().is_none_or(GoogleError::already_exists);
            let first_status = match inserted {
                // Ours, from a request whose reply was lost. It can take a moment to become visible.
                Err(error) if error.already_exists() => {
                    retry(|| self.job(job), GoogleError::is_not_found).await?
                }
                inserted => inserted?,
            };
            self.wait(job, first_status, polling).await
        };
        let result = stop.run_until_cancelled(timeout(JOB_LIMIT, work)).await;
        let error = match result {
            Some(Ok(Ok(finished))) => return Ok(finished),
            // The job has failed, or was never created.
            Some(Ok(Err(error)))
                if error.needs_new_job() || !(was_accepted || error.may_have_executed()) =>
            {
                return Err(error.into());
            }
            Some(Ok(Err(error))) => anyhow!(error).context(JobStatusUnknown(job.id.clone())),
            Some(Err(_)) => {
                anyhow!("BigQuery did not finish job {} in seven hours; run again", job.id)
            }
            None => Interrupted.into(),
        };
        let _ = timeout(CANCEL_WAIT, self.cancel(job)).await;
        Err(error)
    }

    async fn insert(&self, job: &JobRef, mut configuration: Value) -> Result<Job, GoogleError> {
        configuration["labels"] = self.labels();
        let reference =
            json!({"projectId": self.billing_project, "jobId": job.id, "location": job.location});
        let call = self.jobs_call(Method::POST, &[]);
        let call = call.body(json!({"jobReference": reference, "configuration": configuration}));
        self.google.send(&call).await
    }

    async fn wait(
        &self,
        job: &JobRef,
        mut latest: Job,
        polling: &Polling,
    ) -> Result<Job, GoogleError> {
        let started = Instant::now();
        let poll = async {
            while latest.status.state != "DONE" {
                polling.pause(started).await;
                latest = retry(|| self.job(job), GoogleError::is_not_found).await?;
            }
            Ok::<_, GoogleError>(latest)
        };
        let latest = log_while_waiting(job, STATUS_INTERVAL, poll).await?;
        polling.finished_in(latest.took().min(started.elapsed()));
        Ok(latest)
    }

    async fn cancel(&self, job: &JobRef) -> Result<Job, GoogleError> {
        let call =
            self.jobs_call(Method::POST, &[&job.id, "cancel"]).query("location", &job.location);
        self.google.send::<IgnoredAny>(&call.body(json!({}))).await?;
        self.wait(job, Job::default(), &Polling::default()).await
    }

    async fn job(&self, job: &JobRef) -> Result<Job, GoogleError> {
        let call = self.jobs_call(Method::GET, &[&job.id]).query("location", &job.location);
        self.google.send(&call.query("fields", "status,statistics")).await
    }

    pub(super) fn jobs_call(&self, method: Method, rest: &[&str]) -> Call {
        self.google.call(method, &[&["projects", &self.billing_project, "jobs"], rest].concat())
    }
}

/// A job can be DONE, in a successful reply, and have failed.
pub(super) fn succeeded(job: Job) -> Result<Job, GoogleError> {
    job.failure().map_or(Ok(job), Err)
}

impl Job {
    pub fn failure(&self) -> Option<GoogleError> {
        self.status.error_result.clone().map(GoogleError::from_job)
    }
}
