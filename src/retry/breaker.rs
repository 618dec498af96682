//! A circuit breaker for one endpoint, shared by all tables.
//!
//! An outage is a series of failed attempts with no response between them. The breaker opens for a
//! table when a request of that table has exhausted its retries within one outage. It opens for all
//! tables when a second table is failing too, so one table's fault never affects another.
//!
//! An open breaker still sends each request once, with a short timeout. Any response closes it.

use std::collections::HashSet;
use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use backon::BackoffBuilder;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::scope::{TableId, get_current_table};
use super::{MIN_WARNING_DELAY, backoff, log_retry, outage_log};

const MAX_TRIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// How often an open breaker allows the full request timeout, for a service that returns but is slow.
const FULL_ATTEMPT_INTERVAL: Duration = Duration::from_secs(60);

/// A table counts as failing after this many consecutive failures of one request.
const MIN_FAILURE_COUNT: usize = 3;

pub trait RequestError: Clone + Display {
    /// True for a connection error, a timeout or a server error. Throttling is a response.
    fn is_unavailable(&self) -> bool;

    /// This error as the result of another request, which was cancelled and may have taken effect.
    fn into_cancelled(self) -> Self {
        self
    }
}

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryDecision {
    Retry,
    /// The error is permanent, or the request is not safe to repeat.
    Fail,
    /// The caller's own retry limit is reached, which can open the breaker.
    Exhausted,
}

impl RetryDecision {
    pub fn retry_if(is_retryable: bool) -> Self {
        if is_retryable { Self::Retry } else { Self::Fail }
    }
}

struct Outage<E> {
    started: Instant,
    last_error: E,
    last_full_attempt: Instant,
    logged_cause: Option<String>,
    failing_tables: HashSet<TableId>,
    exhausted_tables: HashSet<TableId>,
}

fn is_open<E>(outage: &Option<Outage<E>>, table: Option<TableId>) -> bool {
    outage.as_ref().is_some_and(|Outage { failing_tables, exhausted_tables, .. }| {
        table.is_some_and(|table| exhausted_tables.contains(&table))
            || !exhausted_tables.is_empty() && failing_tables.len() > 1
    })
}

pub struct CircuitBreaker<E> {
    service: String,
    trial_timeout: Duration,
    outage: watch::Sender<Option<Outage<E>>>,
}

impl<E: RequestError> CircuitBreaker<E> {
    /// `service` names the endpoint in log lines.
    pub fn new(service: impl Into<String>, request_timeout: Duration) -> Self {
        Self {
            service: service.into(),
            trial_timeout: MAX_TRIAL_TIMEOUT.min(request_timeout / 4),
            outage: watch::Sender::new(None),
        }
    }

    /// Sends `request` with backoff until it succeeds, `decide` stops it, or the breaker opens.
    ///
    /// One of `permits` is held across the retries. Otherwise each retry would queue behind every
    /// other table's, and the time to detect an outage would grow with the number of tables.
    pub async fn send<T, F: Future<Output = Result<T, E>>>(
        &self,
        permits: Option<&Semaphore>,
        mut request: impl FnMut() -> F,
        mut decide: impl FnMut(&E) -> RetryDecision,
    ) -> Result<T, E> {
        let table = get_current_table();
        let is_full_attempt = self.claim_full_attempt(table);
        let mut trial_expiry = pin!(self.wait_for_trial_expiry(table));
        let _permit = match permits {
            Some(permits) => tokio::select! {
                biased;
                permit = permits.acquire() => Some(permit.expect("the semaphore is never closed")),
                error = &mut trial_expiry, if !is_full_attempt => return Err(error),
            },
            None => None,
        };
        let (mut delays, mut failures) = (backoff().build(), Vec::new());
        loop {
            let is_trial = !is_full_attempt && is_open(&self.outage.borrow(), table);
            let result = tokio::select! {
                biased;
                result = request() => result,
                error = &mut trial_expiry, if is_trial => return Err(error),
            };
            let error = match result {
                Ok(response) => {
                    self.record_response();
                    return Ok(response);
                }
                Err(error) => error,
            };
            let decision = decide(&error);
            let delay = if decision == RetryDecision::Retry { delays.next() } else { None };
            if error.is_unavailable() {
                failures.push(Instant::now());
                let is_exhausted = decision != RetryDecision::Fail && delay.is_none();
                self.record_failure(table, &error, &failures, delay, is_exhausted);
            } else {
                self.record_response();
                if let Some(delay) = delay {
                    log_retry(&error, delay);
                }
            }
            let Some(delay) = delay else { return Err(error) };
            tokio::select! {
                biased;
                () = self.wait_until_open(table) => return Err(error),
                () = sleep(delay) => {}
            }
        }
    }

    fn claim_full_attempt(&self, table: Option<TableId>) -> bool {
        let mut is_claimed = false;
        if is_open(&self.outage.borrow(), table) {
            self.outage.send_if_modified(|outage| {
                if let Some(outage) = outage
                    && outage.last_full_attempt.elapsed() >= FULL_ATTEMPT_INTERVAL
                {
                    (outage.last_full_attempt, is_claimed) = (Instant::now(), true);
                }
                false
            });
        }
        is_claimed
    }

    async fn wait_until_open(&self, table: Option<TableId>) {
        let _ = self.outage.subscribe().wait_for(|outage| is_open(outage, table)).await;
    }

    /// Returns the outage's error once the breaker has stayed open for `trial_timeout`.
    async fn wait_for_trial_expiry(&self, table: Option<TableId>) -> E {
        loop {
            self.wait_until_open(table).await;
            let closed = async {
                let _ = self.outage.subscribe().wait_for(|outage| !is_open(outage, table)).await;
            };
            if timeout(self.trial_timeout, closed).await.is_err()
                && let Some(outage) = &*self.outage.borrow()
            {
                return outage.last_error.clone().into_cancelled();
            }
        }
    }

    fn record_response(&self) {
        if self.outage.borrow().is_none() {
            return;
        }
        let ended = self.outage.send_replace(None);
        if ended.is_some_and(|outage| !outage.exhausted_tables.is_empty()) {
            tracing::info!("{} is responding again", self.service);
        }
    }

    /// `failures` has the time of each failed attempt of this request, including the present one.
    fn record_failure(
        &self,
        table: Option<TableId>,
        error: &E,
        failures: &[Instant],
        delay: Option<Duration>,
        is_exhausted: bool,
    ) {
        let (service, now) = (&self.service, failures[failures.len() - 1]);
        self.outage.send_modify(|outage| {
            let outage = outage.get_or_insert_with(|| Outage {
                started: now,
                last_error: error.clone(),
                last_full_attempt: now,
                logged_cause: None,
                failing_tables: HashSet::new(),
                exhausted_tables: HashSet::new(),
            });
            (outage.last_error, outage.last_full_attempt) = (error.clone(), now);
            let failure_count = failures.iter().filter(|time| **time >= outage.started).count();
            let opens_for = table.filter(|_| is_exhausted && failure_count == failures.len());
            if opens_for.is_some() || failure_count >= MIN_FAILURE_COUNT {
                outage.failing_tables.extend(table);
            }
            let is_notable = opens_for.is_some() || delay >= Some(MIN_WARNING_DELAY);
            if is_notable && outage.logged_cause.is_none() {
                let cause = outage.logged_cause.insert(error.to_string());
                tracing::warn!("requests to {service} are failing: {cause}");
            } else if let Some(delay) = delay {
                tracing::debug!("trying again in {delay:.1?}: {error}");
            }
            if let (Some(table), Some(cause)) = (opens_for, &outage.logged_cause) {
                if outage.exhausted_tables.is_empty() {
                    outage_log::register_cause(service, cause);
                }
                outage.exhausted_tables.insert(table);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::RetryDecision::{Exhausted, Fail, Retry};
    use super::*;
    use crate::retry::run_in_new_table_scope;

    #[derive(Clone, Debug, PartialEq, thiserror::Error)]
    enum TestError {
        #[error("test endpoint timed out")]
        Timeout,
        #[error("test endpoint denied access")]
        Denied,
    }

    impl RequestError for TestError {
        fn is_unavailable(&self) -> bool {
            *self == Self::Timeout
        }
    }

    type Breaker = CircuitBreaker<TestError>;

    fn create_breaker() -> Breaker {
        CircuitBreaker::new("the test endpoint", Duration::from_millis(20))
    }

    async fn fail_once(breaker: &Breaker, error: TestError, decision: RetryDecision) {
        let result = breaker.send(None, || async { Err::<(), _>(error.clone()) }, |_| decision);
        assert_eq!(result.await, Err(error.clone()));
    }

    async fn open_for_all_tables(breaker: &Breaker) {
        for _ in 0..2 {
            run_in_new_table_scope(fail_once(breaker, TestError::Timeout, Exhausted)).await;
        }
    }

    /// Whether a request that times out once is retried, and so succeeds.
    async fn is_retried(breaker: &Breaker) -> bool {
        let has_failed = Cell::new(false);
        let request =
            || async { if has_failed.replace(true) { Ok(()) } else { Err(TestError::Timeout) } };
        breaker.send(None, request, |_| Retry).await.is_ok()
    }

    #[tokio::test]
    async fn queued_tables_fail_without_repeating_the_retries() {
        let (breaker, permits) = (create_breaker(), Semaphore::new(2));
        let timeout_count = Cell::new(0);
        let send = |_| {
            let mut failure_count = 0;
            let request = || async {
                sleep(Duration::from_millis(50)).await;
                timeout_count.update(|count| count + 1);
                Err::<(), _>(TestError::Timeout)
            };
            run_in_new_table_scope(breaker.send(Some(&permits), request, move |_| {
                failure_count += 1;
                if failure_count > MIN_FAILURE_COUNT { Exhausted } else { Retry }
            }))
        };
        assert_eq!(join_all((0..50).map(send)).await, vec![Err(TestError::Timeout); 50]);
        // Without the breaker there are 200.
        assert!(timeout_count.get() < 20, "{} attempts timed out", timeout_count.get());
    }

    #[tokio::test]
    async fn open_breaker_cancels_an_unanswered_request_with_the_cause() {
        let breaker = create_breaker();
        open_for_all_tables(&breaker).await;
        let result = breaker.send(None, pending::<Result<(), _>>, |_| Retry).await;
        assert_eq!(result, Err(TestError::Timeout));
    }

    #[tokio::test]
    async fn one_failing_table_opens_the_breaker_only_for_itself() {
        let breaker = create_breaker();
        run_in_new_table_scope(async {
            fail_once(&breaker, TestError::Timeout, Exhausted).await;
            assert!(!is_retried(&breaker).await);
        })
        .await;
        assert!(run_in_new_table_scope(is_retried(&breaker)).await);
    }

    #[tokio::test]
    async fn any_response_closes_the_breaker() {
        let breaker = create_breaker();
        open_for_all_tables(&breaker).await;
        assert!(!is_retried(&breaker).await);
        assert_eq!(breaker.send(None, || async { Ok(7) }, |_| Retry).await, Ok(7));
        assert!(is_retried(&breaker).await);

        open_for_all_tables(&breaker).await;
        fail_once(&breaker, TestError::Denied, Fail).await;
        assert!(is_retried(&breaker).await);
    }

    #[tokio::test]
    async fn writes_that_are_sent_once_do_not_open_the_breaker() {
        let breaker = create_breaker();
        for _ in 0..5 {
            run_in_new_table_scope(fail_once(&breaker, TestError::Timeout, Fail)).await;
        }
        assert!(is_retried(&breaker).await);
    }

    #[tokio::test]
    async fn response_between_retries_keeps_the_breaker_closed() {
        let breaker = create_breaker();
        let mut decisions = [Retry, Exhausted].into_iter();
        let request = || async {
            let other_request = breaker.send(None, || async { Ok(()) }, |_| Fail);
            assert_eq!(other_request.now_or_never(), Some(Ok(())));
            Err::<(), _>(TestError::Timeout)
        };
        run_in_new_table_scope(async {
            breaker.send(None, request, |_| decisions.next().unwrap()).await.unwrap_err();
            assert!(is_retried(&breaker).await);
        })
        .await;
    }

    #[tokio::test]
    async fn slow_service_closes_the_breaker_through_a_full_attempt() {
        let breaker = create_breaker();
        open_for_all_tables(&breaker).await;
        let slow_request = || sleep(breaker.trial_timeout * 5).map(Ok);
        breaker.outage.send_modify(|outage| {
            outage.as_mut().unwrap().last_full_attempt -= FULL_ATTEMPT_INTERVAL;
        });
        assert_eq!(breaker.send(None, slow_request, |_| Retry).await, Ok(()));
        assert!(is_retried(&breaker).await);
    }
}
