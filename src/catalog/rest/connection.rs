//! How a request reaches a REST catalog: so many at a time, authorized, and again if that is safe.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, redirect};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use url::Url;

use super::auth::Caller;
use super::error::{Kind, RestError};
use crate::config::Config;
use crate::config::rest::RestSettings;
use crate::retry::{CircuitBreaker, RetryDecision};

const CATALOG: &str = "the REST catalog";

/// A request that can be sent any number of times.
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub json: Option<Bytes>,
}

pub struct Connection {
    http: Client,
    caller: Caller,
    headers: HeaderMap,
    /// The values of the user's own headers, which may be keys.
    secrets: Vec<String>,
    timeout: Duration,
    turns: Semaphore,
    breaker: CircuitBreaker<RestError>,
}

impl Connection {
    pub fn new(settings: &RestSettings, config: &Config) -> anyhow::Result<Self> {
        const SHORTEST_KEY: usize = 12;
        let timeout = config.request_timeout;
        let http = Client::builder()
            .user_agent(concat!("bqferry/", env!("CARGO_PKG_VERSION")))
            // Credentials go only where the configuration says.
            .redirect(redirect::Policy::none())
            .connect_timeout(timeout)
            .read_timeout(timeout);
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            headers.insert(name.parse::<HeaderName>()?, HeaderValue::from_str(&value.0)?);
        }
        let values = settings.headers.values().map(|value| value.0.clone());
        Ok(Self {
            http: http.build()?,
            caller: Caller::new(&settings.auth, &config.source)?,
            headers,
            secrets: values.filter(|value| value.len() >= SHORTEST_KEY).collect(),
            timeout,
            turns: Semaphore::new(config.concurrency.metastore_calls),
            breaker: CircuitBreaker::new(CATALOG, timeout),
        })
    }

    /// For a request that is harmless to repeat.
    pub async fn read<T: DeserializeOwned>(&self, call: Call) -> Result<T, RestError> {
        parse(&self.send_with_retries(&call, &[Kind::NotDone, Kind::Broken]).await?, Kind::Final)
    }

    pub async fn write<T: DeserializeOwned>(&self, call: Call) -> Result<T, RestError> {
        parse(&self.send_with_retries(&call, &[Kind::NotDone]).await?, Kind::Broken)
    }

    async fn send_with_retries(
        &self,
        call: &Call,
        retryable_kinds: &[Kind],
    ) -> Result<Bytes, RestError> {
        let decide =
            |error: &RestError| RetryDecision::retry_if(retryable_kinds.contains(&error.kind));
        self.breaker.send(Some(&self.turns), || self.send(call), decide).await
    }

    async fn send(&self, call: &Call) -> Result<Bytes, RestError> {
        match self.send_once(call).await {
            Err(error) if error.kind == Kind::Unauthorized && self.caller.forget().await => {
                self.send_once(call).await
            }
            reply => reply,
        }
    }

    async fn send_once(&self, call: &Call) -> Result<Bytes, RestError> {
        let silent = |error| RestError::transport(CATALOG, error);
        let mut request = self.http.request(call.method.clone(), call.url.clone());
        if let Some(json) = &call.json {
            request = request.header(CONTENT_TYPE, "application/json").body(json.clone());
        }
        let mut request = request.headers(self.headers.clone()).build().map_err(silent)?;
        let authorized = Box::pin(self.caller.authorize(&self.http, &mut request));
        let mut secrets =
            tokio::time::timeout(self.timeout, authorized).await.map_err(|_| {
                let advice = "check the network, or raise `request-timeout`";
                RestError::new(
                    Kind::NotDone,
                    format!("no credentials came for {CATALOG}; {advice}"),
                )
            })??;
        let reply = self.http.execute(request).await.map_err(silent)?;
        let (status, body) = (reply.status(), reply.bytes().await);
        if status.is_success() {
            return body.map_err(silent);
        }
        secrets.extend_from_slice(&self.secrets);
        Err(RestError::said(CATALOG, status, &body.unwrap_or_default(), &secrets))
    }
}

/// A reply may hold credentials for storage, and the parser's message could quote them.
fn parse<T: DeserializeOwned>(body: &[u8], otherwise: Kind) -> Result<T, RestError> {
    serde_json::from_slice(if body.is_empty() { b"null" } else { body }).map_err(|error| {
        let message = format!(
            "{CATALOG}'s reply departs from Iceberg's protocol at line {}, column {}; \
             check `rest-catalog.uri`",
            error.line(),
            error.column()
        );
        RestError::new(otherwise, message)
    })
}
