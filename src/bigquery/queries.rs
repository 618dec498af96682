//! Reading the results of queries, and the queries that read no table's data.

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::jobs::succeeded;
use super::polling::{STATUS_INTERVAL, log_while_waiting};
use super::wire::{Job, QueryPage};
use super::{BigQuery, JobRef};
use crate::google::GoogleError;
use crate::retry::retry;
use crate::table::name::TableRef;
use crate::table::schema::Field;

/// A query over metadata bills 10 MB, so one that needs more than this is not such a query.
const SMALL_QUERY_BYTES: u64 = 100 << 20;

const LONGEST_POLL_MS: u128 = 10_000;

/// A row of scalars, as the API spells them.
#[derive(Clone, Debug)]
pub struct Row(pub Vec<Option<String>>);

impl Row {
    pub fn text(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    /// NULL counts as zero.
    pub fn count(&self, index: usize) -> Result<u64> {
        let text = self.text(index).unwrap_or("0");
        text.parse().with_context(|| format!("BigQuery gave `{text}` where a count was expected"))
    }
}

#[derive(Debug)]
pub struct DryRun {
    pub bytes: u64,
    pub fields: Vec<Field>,
    pub tables: Vec<TableRef>,
}

impl BigQuery {
    /// How long BigQuery may hold a request open while a query runs, without seeming to be silent.
    fn long_poll_ms(&self) -> u64 {
        (self.google.timeout().as_millis() / 2).min(LONGEST_POLL_MS) as u64
    }

    /// Runs a query over metadata or constants, usually in one request. Also gives the bytes billed.
    pub async fn small_query(&self, query: &str, location: &str) -> Result<(Vec<Row>, u64)> {
        let once = || async {
            let call = self
                .google
                .call(Method::POST, &["projects", &self.billing_project, "queries"])
                .body(json!({
                    "query": query,
                    "useLegacySql": false,
                    "location": location,
                    "requestId": uuid::Uuid::new_v4().to_string(),
                    "jobCreationMode": "JOB_CREATION_OPTIONAL",
                    "maximumBytesBilled": SMALL_QUERY_BYTES.to_string(),
                    "timeoutMs": self.long_poll_ms(),
                    "labels": self.labels(),
                }));
            let first: QueryPage = self.google.send(&call).await?;
            let id = first.job_reference.as_ref().map(|job| job.job_id.clone()).unwrap_or_default();
            let billed = first.total_bytes_billed.count();
            Ok((
                self.rows_from(&JobRef { id, location: location.to_owned() }, first).await?,
                billed,
            ))
        };
        retry(once, |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(GoogleError::needs_new_job)
        })
        .await
    }

    /// Every row of a finished query.
    pub async fn rows(&self, job: &JobRef) -> Result<Vec<Row>> {
        self.rows_from(job, QueryPage::default()).await
    }

    async fn rows_from(&self, job: &JobRef, first_page: QueryPage) -> Result<Vec<Row>> {
        log_while_waiting(job, STATUS_INTERVAL, self.read_pages(job, first_page)).await
    }

    async fn read_pages(&self, job: &JobRef, mut page: QueryPage) -> Result<Vec<Row>> {
        let results =
            self.google.call(Method::GET, &["projects", &self.billing_project, "queries", &job.id]);
        let results =
            results.query("location", &job.location).query("timeoutMs", self.long_poll_ms());
        let mut rows = Vec::new();
        loop {
            rows.extend(
                page.rows
                    .into_iter()
                    .map(|row| Row(row.f.into_iter().map(|cell| cell.v).collect())),
            );
            let next = match page.page_token.filter(|token| !token.is_empty()) {
                Some(token) => results.clone().query("pageToken", token),
                None if !page.job_complete => results.clone(),
                None => break,
            };
            page = self.google.send(&next).await?;
        }
        // A missing row would look like a partition that has vanished.
        let total = page.total_rows.map_or(rows.len() as u64, |total| total.count());
        ensure!(
            total == rows.len() as u64,
            "BigQuery sent {} of a result's {total} rows; run again",
            rows.len()
        );
        Ok(rows)
    }

    /// What a query would scan and return. It costs nothing and makes no job.
    pub async fn dry_run(&self, query: &str, location: &str) -> Result<DryRun, GoogleError> {
        let call = self.jobs_call(Method::POST, &[]).body(json!({
            "jobReference": {"projectId": self.billing_project, "location": location},
            "configuration": {
                "dryRun": true,
                "labels": self.labels(),
                "query": {"query": query, "useLegacySql": false, "useQueryCache": false},
            },
        }));
        let statistics = succeeded(self.google.send::<Job>(&call).await?)?.statistics;
        Ok(DryRun {
            bytes: statistics.total_bytes_processed.count(),
            fields: statistics.query.schema.into_fields(),
            tables: statistics.query.referenced_tables,
        })
    }
}
