//! The transport that BigQuery and Cloud Storage share: credentials, errors, retries and paging.

mod batch;
mod credentials;
mod error;
mod pace;

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use google_cloud_auth::credentials::{CacheableResource, Credentials};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Method, Response};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use url::Url;

pub use self::batch::CALLS_PER_BATCH;
pub use self::credentials::load as load_credentials;
pub use self::error::{ErrorDetail, GoogleError};
use self::pace::{PER_SECOND, Pace};
use crate::retry::{CircuitBreaker, RequestError, RetryDecision};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    BigQuery,
    Storage,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::BigQuery => "BigQuery",
            Self::Storage => "Cloud Storage",
        }
    }

    fn emulator_variable(self) -> &'static str {
        match self {
            Self::BigQuery => "BIGQUERY_EMULATOR_HOST",
            Self::Storage => "STORAGE_EMULATOR_HOST",
        }
    }

    fn host_and_path(self) -> (&'static str, &'static str) {
        match self {
            Self::BigQuery => ("https://bigquery.googleapis.com", "/bigquery/v2"),
            Self::Storage => ("https://storage.googleapis.com", "/storage/v1"),
        }
    }
}

/// A request that can be sent any number of times.
#[derive(Clone, Debug)]
pub struct Call {
    method: Method,
    /// What BigQuery's quota counts it as.
    quota: Option<String>,
    /// Each Cloud Storage bucket has its own circuit breaker.
    bucket: Option<String>,
    url: Url,
    body: Option<Value>,
    media: Option<Bytes>,
    headers: Vec<(&'static str, String)>,
}

impl Call {
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn media(self, media: Bytes) -> Self {
        Self { media: Some(media), ..self }
    }

    /// A body that is JSON text already.
    pub fn json_text(self, text: Bytes) -> Self {
        self.header("content-type", "application/json").media(text)
    }

    /// Makes this the upload of an object with these bytes.
    pub fn upload(self, media: Bytes) -> Self {
        self.upload_type("media").json_text(media)
    }

    /// Makes this a step of a resumable upload.
    pub fn resumable(self) -> Self {
        self.upload_type("resumable")
    }

    fn upload_type(mut self, name: &str) -> Self {
        self.url.set_path(&format!("/upload{}", self.url.path()));
        self.query("uploadType", name)
    }

    pub fn range(self, bytes: std::ops::Range<u64>) -> Self {
        self.header("range", format!("bytes={}-{}", bytes.start, bytes.end - 1))
    }
}

type BreakersByBucket = HashMap<Option<String>, Arc<CircuitBreaker<GoogleError>>>;

#[derive(Clone)]
pub struct Google {
    service: Service,
    http: reqwest::Client,
    base: Url,
    credentials: Option<Credentials>,
    /// The latest `Date` of a reply, in seconds.
    clock: Arc<AtomicI64>,
    pace: Arc<OnceLock<Pace>>,
    breakers: Arc<Mutex<BreakersByBucket>>,
    timeout: Duration,
}

impl Google {
    /// An emulator is used without `credentials`, so nothing probes a metadata server.
    pub fn connect(
        service: Service,
        timeout: Duration,
        credentials: impl FnOnce() -> Result<Credentials>,
    ) -> Result<Self> {
        let variable = service.emulator_variable();
        let (host, path) = service.host_and_path();
        let http = reqwest::Client::builder()
            .user_agent(concat!("bqferry/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(timeout)
            .read_timeout(timeout);
        let (base, http, credentials) =
            match std::env::var(variable).ok().filter(|host| !host.is_empty()) {
                None => (host.to_owned(), http, Some(credentials()?)),
                Some(host) if host.contains("://") => (host, http.no_proxy(), None),
                Some(host) => (format!("http://{host}"), http.no_proxy(), None),
            };
        let base = Url::parse(&base).and_then(|base| base.join(path));
        let base =
            base.with_context(|| format!("{variable} is not a URL; write http://HOST:PORT"))?;
        Ok(Self {
            service,
            http: http.build()?,
            base,
            credentials,
            timeout,
            clock: Arc::default(),
            pace: Arc::default(),
            breakers: Arc::default(),
        })
    }

    /// Leaves the rest of the request quota to the other processes. Call it before any request.
    pub fn share_quota(&self, per_second: usize, processes: usize) {
        self.pace.get_or_init(|| Pace::new(per_second, processes));
    }

    /// How many use the same quotas, this one included.
    pub fn processes(&self) -> usize {
        self.pace.get().map_or(1, |pace| pace.processes)
    }

    pub fn latest_time(&self) -> Timestamp {
        Timestamp::from_second(self.clock.load(Ordering::Relaxed)).unwrap_or_default()
    }

    pub fn service(&self) -> Service {
        self.service
    }

    /// How long the service may stay silent.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Each of `segments` is escaped, so a name cannot change the path.
    pub fn call(&self, method: Method, segments: &[&str]) -> Call {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("the base has a path").extend(segments);
        // Names and collections alternate. Streaming inserts have no such quota.
        let collections = segments.iter().step_by(2).copied().collect::<Vec<_>>().join("/");
        let is_counted = self.service == Service::BigQuery && !collections.ends_with("insertAll");
        let quota = is_counted.then(|| format!("{method} {collections} {}", segments.len()));
        let bucket = match segments {
            ["b", bucket, ..] => Some((*bucket).to_owned()),
            _ => None,
        };
        Call { method, quota, bucket, url, body: None, media: None, headers: Vec::new() }
    }

    /// The headers that say who is calling; none for an emulator.
    pub async fn authorization(&self) -> Result<http::HeaderMap, GoogleError> {
        let Some(credentials) = &self.credentials else { return Ok(http::HeaderMap::new()) };
        let headers =
            tokio::time::timeout(self.timeout, credentials.headers(http::Extensions::new()));
        let headers =
            headers.await.map_err(|error| GoogleError::credentials(self.service, true, error))?;
        match headers
            .map_err(|error| GoogleError::credentials(self.service, error.is_transient(), error))?
        {
            CacheableResource::New { data, .. } => Ok(data),
            CacheableResource::NotModified => Ok(http::HeaderMap::new()),
        }
    }

    /// Sends `call` once and returns as soon as a successful reply begins.
    pub async fn open(&self, call: &Call) -> Result<Response, GoogleError> {
        let Some(method) = &call.quota else { return self.open_at_once(call).await };
        let mut turn = self.pace.get_or_init(|| Pace::new(PER_SECOND, 1)).turn(method).await;
        let reply = self.open_at_once(call).await;
        if reply.as_ref().is_err_and(|error| error.reason() == "rateLimitExceeded") {
            turn.was_refused();
        }
        reply
    }

    async fn open_at_once(&self, call: &Call) -> Result<Response, GoogleError> {
        let request = self.http.request(call.method.clone(), call.url.clone());
        let mut request = request.headers(self.authorization().await?);
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        if let Some(media) = &call.media {
            request = request.body(media.clone());
        }
        for (name, value) in &call.headers {
            request = request.header(*name, value);
        }
        let reply = request.send().await.map_err(|mut error| {
            // Whoever knows an upload's id may write to it, without credentials. Without the path,
            // all requests in an outage fail with the same message.
            if let Some(url) = error.url_mut() {
                url.set_query(None);
                url.set_path("");
            }
            GoogleError::transport(self.service, error)
        })?;
        let date = reply.headers().get(http::header::DATE);
        if let Some(Ok(now)) =
            date.map(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()))
        {
            self.clock.store(now.as_second(), Ordering::Relaxed);
        }
        // 308 is how a resumable upload asks for more.
        if reply.status().is_success() || reply.status().as_u16() == 308 {
            return Ok(reply);
        }
        let status = reply.status();
        Err(GoogleError::from_reply(self.service, status, &reply.bytes().await.unwrap_or_default()))
    }

    async fn read(&self, call: &Call) -> Result<Bytes, GoogleError> {
        self.open(call)
            .await?
            .bytes()
            .await
            .map_err(|error| GoogleError::transport(self.service, error))
    }

    /// Repeats `attempt`, which sends `call`, while its error is transient and the endpoint's circuit
    /// breaker is closed.
    pub async fn retry<T, F: Future<Output = Result<T, GoogleError>>>(
        &self,
        call: &Call,
        attempt: impl FnMut() -> F,
    ) -> Result<T, GoogleError> {
        let breaker = (self.breakers.lock().expect("not poisoned").entry(call.bucket.clone()))
            .or_insert_with(|| Arc::new(CircuitBreaker::new(self.service.name(), self.timeout)))
            .clone();
        let mut may_have_executed = false;
        let decide = |error: &GoogleError| {
            may_have_executed |= error.is_unavailable();
            RetryDecision::retry_if(error.is_transient())
        };
        let result = breaker.send(None, attempt, decide).await;
        result.map_err(|error| error.with_earlier_attempt(may_have_executed))
    }

    /// Sends `call` until its whole reply has come.
    pub async fn download(&self, call: &Call) -> Result<Bytes, GoogleError> {
        self.retry(call, || self.read(call)).await
    }

    /// Sends `call` until it is answered, and parses the reply. An empty reply is JSON's `null`.
    pub async fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, GoogleError> {
        let once = || async {
            let body = self.read(call).await?;
            serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
                .map_err(|error| GoogleError::transport(self.service, error))
        };
        self.retry(call, once).await
    }

    /// The items under `field` of every page. Pages may be short, or lack the field.
    pub async fn list<T: DeserializeOwned>(
        &self,
        call: &Call,
        field: &str,
    ) -> Result<Vec<T>, GoogleError> {
        let mut items = Vec::new();
        let mut next = call.clone();
        loop {
            // Not a `Value`, or an empty reply would pass for an empty list.
            let mut page: Map<String, Value> = self.send(&next).await?;
            if let Some(found) = page.get_mut(field) {
                let found = serde_json::from_value::<Vec<T>>(found.take());
                items.extend(found.map_err(|error| GoogleError::transport(self.service, error))?);
            }
            match page.get("nextPageToken").and_then(Value::as_str) {
                Some(token) if !token.is_empty() => next = call.clone().query("pageToken", token),
                _ => return Ok(items),
            }
        }
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, GoogleError>) -> Result<Option<T>, GoogleError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
