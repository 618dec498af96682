//! How a request reaches Glue: so many at a time, within a time limit, and again if that is safe.

use std::sync::Arc;
use std::time::Duration;

use aws_config::meta::region::RegionProviderChain;
use aws_sdk_glue::Client;
use aws_sdk_glue::config::{Builder, Region};
use tokio::sync::Semaphore;

use super::error::{GlueError, Kind};
use crate::aws::shared_config;
use crate::config::GlueSettings;
use crate::retry::{CircuitBreaker, RetryDecision, SharedInit};

#[derive(Clone)]
pub struct Connection {
    settings: GlueSettings,
    client: Arc<SharedInit<Client, GlueError>>,
    breaker: Arc<CircuitBreaker<GlueError>>,
    timeout: Duration,
    turns: Arc<Semaphore>,
}

impl Connection {
    pub fn new(settings: &GlueSettings, timeout: Duration, calls: usize) -> Self {
        let turns = Arc::new(Semaphore::new(calls));
        let breaker = Arc::new(CircuitBreaker::new("Glue", timeout));
        Self { settings: settings.clone(), client: Arc::default(), breaker, timeout, turns }
    }

    /// The same client, for one call at a time that waits for no other.
    pub fn with_own_queue(&self) -> Self {
        Self { turns: Arc::new(Semaphore::new(1)), ..self.clone() }
    }

    /// `None` is the caller's own catalog.
    pub fn catalog_id(&self) -> Option<String> {
        self.settings.catalog_id.clone()
    }

    /// For a request that is harmless to repeat.
    pub async fn read<T, E: Into<GlueError>, F: Future<Output = Result<T, E>>>(
        &self,
        request: impl Fn(&Client) -> F,
    ) -> Result<T, GlueError> {
        self.send_with_retries(&request, &[Kind::Throttled, Kind::Broken]).await
    }

    pub async fn write<T, E: Into<GlueError>, F: Future<Output = Result<T, E>>>(
        &self,
        request: impl Fn(&Client) -> F,
    ) -> Result<T, GlueError> {
        self.send_with_retries(&request, &[Kind::Throttled]).await
    }

    /// Sends it once.
    pub async fn send<T, E: Into<GlueError>, F: Future<Output = Result<T, E>>>(
        &self,
        request: &impl Fn(&Client) -> F,
    ) -> Result<T, GlueError> {
        self.send_with_retries(request, &[]).await
    }

    async fn send_with_retries<T, E: Into<GlueError>, F: Future<Output = Result<T, E>>>(
        &self,
        request: &impl Fn(&Client) -> F,
        retryable_kinds: &[Kind],
    ) -> Result<T, GlueError> {
        let client = self.client.get_or_try_init(self.connect()).await?;
        let attempt = || async {
            let reply = tokio::time::timeout(self.timeout, Box::pin(request(&client))).await;
            reply.map_err(|_| GlueError::silent(self.timeout))?.map_err(Into::into)
        };
        let decide =
            |error: &GlueError| RetryDecision::retry_if(retryable_kinds.contains(&error.kind));
        self.breaker.send(Some(&self.turns), attempt, decide).await
    }

    async fn connect(&self) -> Result<Client, GlueError> {
        // Each region has its own catalog, so a guess would publish to the wrong one.
        let named = RegionProviderChain::first_try(self.settings.region.clone().map(Region::new));
        let region = named.or_default_provider().region().await.ok_or_else(|| {
            GlueError::refused("no AWS region is set; write glue://REGION, or set AWS_REGION")
        })?;
        let shared = shared_config(self.settings.assume_role.as_deref()).await;
        Ok(Client::from_conf(Builder::from(&shared).region(region).build()))
    }
}
