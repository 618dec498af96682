//! The one policy by which every request is repeated.

mod breaker;
mod outage_log;
mod scope;
mod shared_init;

use std::fmt::Display;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

pub use self::breaker::{CircuitBreaker, RequestError, RetryDecision};
pub use self::outage_log::abbreviate_logged_causes;
pub use self::scope::{run_in_new_table_scope, spawn_in_table_scope};
pub use self::shared_init::SharedInit;

/// A retry after a shorter delay is logged only with `--verbose`.
const MIN_WARNING_DELAY: Duration = Duration::from_secs(1);

/// Nine tries over about 40 seconds: enough for a rate limit to lift or a service to restart.
pub fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_times(8)
        .with_jitter()
}

/// Repeats `request` while it fails with an error that `passes`. A request to a service goes
/// through its [`CircuitBreaker`] instead.
pub async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(
    request: impl FnMut() -> F,
    passes: impl FnMut(&E) -> bool,
) -> Result<T, E> {
    request.retry(backoff()).when(passes).notify(|error, delay| log_retry(error, delay)).await
}

pub fn log_retry(error: &impl Display, delay: Duration) {
    if delay < MIN_WARNING_DELAY {
        tracing::debug!("trying again in {delay:.1?}: {error:#}");
    } else {
        tracing::warn!("trying again in {delay:.1?}: {error:#}");
    }
}
