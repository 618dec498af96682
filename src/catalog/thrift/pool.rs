//! Keeps connections, and moves on to the next metastore when one fails.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pilota::thrift::Message;
use tokio::sync::Semaphore;

use super::connection::{Answer, Connection, Request};
use super::dialer::Dialer;
use crate::catalog::{CatalogError, CatalogResult};
use crate::config::thrift::Address;
use crate::retry::{CircuitBreaker, RequestError, RetryDecision};

const FIRST_CONTACT: Duration = Duration::from_secs(3);

impl RequestError for CatalogError {
    /// The pool returns `Unknown` only for a transport error.
    fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }
}

pub struct Pool {
    addresses: Vec<Address>,
    dialer: Dialer,
    /// The index of the address to try first.
    preferred: AtomicUsize,
    /// Each with the index of its address.
    idle: Mutex<Vec<(usize, Connection)>>,
    calls: Semaphore,
    breaker: CircuitBreaker<CatalogError>,
    has_answered: AtomicBool,
}

impl Pool {
    pub fn new(addresses: Vec<Address>, dialer: Dialer, calls: usize) -> Self {
        Self {
            addresses,
            breaker: CircuitBreaker::new("the metastore", dialer.timeout),
            dialer,
            preferred: AtomicUsize::new(0),
            idle: Mutex::default(),
            calls: Semaphore::new(calls),
            has_answered: AtomicBool::new(false),
        }
    }

    /// A metastore that has never answered is more likely misnamed than restarting, and a wrong
    /// login that is repeated can get an account locked.
    fn is_worth_retrying(&self, failures: usize, spent: Duration) -> bool {
        self.has_answered() || spent < FIRST_CONTACT && (failures == 1 || !self.dialer.logs_in())
    }

    fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    pub async fn call<Reply: Message>(
        &self,
        method: &'static str,
        arguments: &impl Message,
    ) -> CatalogResult<Reply> {
        let attempt = || self.call_at_once(method, arguments);
        self.breaker.send(Some(&self.calls), attempt, |_| RetryDecision::Fail).await
    }

    /// For a call that is idempotent.
    pub async fn call_with_retries<Reply: Message>(
        &self,
        method: &'static str,
        arguments: &impl Message,
    ) -> CatalogResult<Reply> {
        let (started, mut failure_count) = (Instant::now(), 0);
        let decide = |error: &CatalogError| {
            failure_count += 1;
            if !error.is_unavailable() {
                RetryDecision::Fail
            } else if self.is_worth_retrying(failure_count, started.elapsed()) {
                RetryDecision::Retry
            } else {
                RetryDecision::Exhausted
            }
        };
        self.breaker.send(Some(&self.calls), || self.call_at_once(method, arguments), decide).await
    }

    /// For calls that must not wait behind slow ones.
    pub async fn call_at_once<Reply: Message>(
        &self,
        method: &'static str,
        arguments: &impl Message,
    ) -> CatalogResult<Reply> {
        let request = Request::new(method, arguments);
        let (index, mut connection) = self.take().await?;
        let reply = connection.call(&request, self.dialer.timeout).await;
        refused_if_exception(self.give_back(index, connection, method, reply)?)
    }

    /// See [`Connection::call_both`].
    pub async fn call_both<First: Message, Second: Message>(
        &self,
        requests: [&Request; 2],
    ) -> CatalogResult<(CatalogResult<First>, CatalogResult<Second>)> {
        let attempt = || async {
            let (index, mut connection) = self.take().await?;
            let replies = connection.call_both(requests, self.dialer.timeout).await;
            self.give_back(index, connection, requests[0].method, replies)
        };
        let (first, second) =
            self.breaker.send(Some(&self.calls), attempt, |_| RetryDecision::Fail).await?;
        Ok((refused_if_exception(first), refused_if_exception(second)))
    }

    async fn take(&self) -> CatalogResult<(usize, Connection)> {
        match self.take_idle() {
            Some(idle) => Ok(idle),
            None => self.connect().await,
        }
    }

    fn give_back<T>(
        &self,
        index: usize,
        connection: Connection,
        method: &str,
        reply: anyhow::Result<T>,
    ) -> CatalogResult<T> {
        let mut idle = self.idle.lock().expect("not poisoned");
        match reply {
            Ok(reply) => {
                idle.push((index, connection));
                Ok(reply)
            }
            Err(error) => {
                // If that metastore hangs, each of its other connections would cost a timeout.
                idle.retain(|(other, _)| *other != index);
                self.preferred.store(index + 1, Ordering::Relaxed);
                Err(CatalogError::Unknown(format!(
                    "the metastore at {} did not answer {method}: {error:#}. Check that it is up",
                    self.addresses[index]
                )))
            }
        }
    }

    fn take_idle(&self) -> Option<(usize, Connection)> {
        let mut idle = self.idle.lock().expect("not poisoned");
        idle.retain_mut(|(_, connection)| connection.is_open());
        idle.pop()
    }

    /// A new connection, to the first metastore that answers on one.
    async fn connect(&self) -> CatalogResult<(usize, Connection)> {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.addresses.len());
        let mut failures = Vec::new();
        for index in (first..first + count).map(|index| index % count) {
            let address = &self.addresses[index];
            match self.dialer.dial(address, self.has_answered()).await {
                Ok(connection) => {
                    for failure in failures {
                        tracing::warn!("using {address}, having failed to connect to {failure}");
                    }
                    self.preferred.store(index, Ordering::Relaxed);
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok((index, connection));
                }
                Err(error) => failures.push(format!("{address}: {error:#}")),
            }
        }
        Err(CatalogError::Unknown(format!(
            "cannot connect to the metastore at {}",
            failures.join(". Nor at ")
        )))
    }
}

fn refused_if_exception<Reply>(answer: Answer<Reply>) -> CatalogResult<Reply> {
    answer.map_err(|exception| super::refusal(exception.message()))
}
