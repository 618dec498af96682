//! Why a gRPC call failed, and how long to wait before the next.

use std::error::Error;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use http::StatusCode;
use itertools::Itertools;
use serde_json::json;
use tonic::{Code, Status};

use crate::google::{GoogleError, Service};
use crate::retry::{CircuitBreaker, RequestError, RetryDecision, log_retry};

/// How long, in all, a call that gets nowhere waits because BigQuery asks it to.
const LONGEST_THROTTLE: Duration = Duration::from_secs(30 * 60);

/// A minute's quota names no wait, and can outlast all ordinary tries.
const AFTER_MINUTES_QUOTA: Duration = Duration::from_secs(10);

/// The session is over, and only a new one can give the rows.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "BigQuery says: {0}. A session lasts six hours; use `transfer: extract` or smaller partitions"
)]
pub struct Expired(String);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// With the wait that the service asked for.
    #[error("{0}")]
    Google(GoogleError, Option<Duration>),
    #[error("{0}")]
    Expired(Expired),
    #[error("{0}")]
    Setup(String),
}

impl Failure {
    pub fn silent(limit: Duration) -> Self {
        GoogleError::transport(Service::BigQuery, anyhow!("nothing came in {limit:.0?}")).into()
    }
}

impl RequestError for Failure {
    fn is_unavailable(&self) -> bool {
        matches!(self, Self::Google(error, None) if error.is_unavailable())
    }
}

impl From<GoogleError> for Failure {
    fn from(error: GoogleError) -> Self {
        Self::Google(error, None)
    }
}

impl From<Status> for Failure {
    /// As the REST API would have put it, so that both are judged and explained alike.
    fn from(status: Status) -> Self {
        let words = status.message();
        if let Some(cause) = status.source() {
            let cause = std::iter::successors(Some(cause), |&cause| cause.source()).last();
            let cause = cause.map(ToString::to_string).filter(|cause| !words.contains(cause));
            let cause = anyhow!("{}", std::iter::once(words).chain(cause.as_deref()).join(": "));
            return GoogleError::transport(Service::BigQuery, cause).into();
        }
        let (http, reason) = match status.code() {
            Code::FailedPrecondition if words.contains("expired") => {
                return Self::Expired(Expired(words.to_owned()));
            }
            Code::NotFound => (StatusCode::NOT_FOUND, "notFound"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "accessDenied"),
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, ""),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, ""),
            Code::Unavailable
            | Code::Internal
            | Code::Unknown
            | Code::Aborted
            | Code::Cancelled
            | Code::DeadlineExceeded => (StatusCode::SERVICE_UNAVAILABLE, ""),
            _ => (StatusCode::BAD_REQUEST, ""),
        };
        let body = json!({"error": {"message": words, "errors": [{"reason": reason}]}}).to_string();
        let error = GoogleError::from_reply(Service::BigQuery, http, body.as_bytes());
        let refills = status.code() == Code::ResourceExhausted && words.contains("per minute");
        let asked = retry_info(&status).and_then(|info| retry_delay(&info));
        Self::Google(
            error,
            asked.or(refills.then_some(AFTER_MINUTES_QUOTA)).filter(|delay| !delay.is_zero()),
        )
    }
}

/// Google's Java client looks for it in a trailer of its own, and its Python client in the details.
fn retry_info(status: &Status) -> Option<Vec<u8>> {
    if let Some(trailer) = status.metadata().get_bin("google.rpc.retryinfo-bin") {
        return Some(trailer.to_bytes().ok()?.into());
    }
    // The end of an `Any`'s type, and the tag of its value.
    const BEFORE: &[u8] = b"/google.rpc.RetryInfo\x12";
    let at = status.details().windows(BEFORE.len()).position(|bytes| bytes == BEFORE)?;
    let (length, rest) = status.details()[at + BEFORE.len()..].split_first()?;
    Some(rest.get(..usize::from(*length))?.into())
}

/// Reads a `google.rpc.RetryInfo`, whose only field holds seconds (1) and nanoseconds (2).
fn retry_delay(info: &[u8]) -> Option<Duration> {
    let [0x0a, _, fields @ ..] = info else { return None };
    let mut numbers = fields.split_inclusive(|byte| byte & 0x80 == 0).map(|varint| {
        varint.iter().rev().fold(0, |number: u64, byte| number << 7 | u64::from(byte & 0x7f))
    });
    let mut delay = Duration::ZERO;
    while let Some(tag) = numbers.next() {
        let unit = if tag >> 3 == 1 { Duration::from_secs } else { Duration::from_nanos };
        delay = delay.saturating_add(unit(numbers.next()?));
    }
    Some(delay)
}

/// Repeats `call` after transient errors. A delay that BigQuery asks for uses up no attempt.
pub async fn retry_call<T, F: Future<Output = Result<T, Failure>>>(
    breaker: &CircuitBreaker<Failure>,
    mut call: impl FnMut() -> F,
) -> Result<T> {
    let decide = |failure: &Failure| {
        RetryDecision::retry_if(
            matches!(failure, Failure::Google(error, None) if error.is_transient()),
        )
    };
    let mut throttled = ThrottledTime::default();
    loop {
        match breaker.send(None, &mut call, decide).await {
            Ok(response) => return Ok(response),
            Err(Failure::Google(error, Some(delay)))
                if error.is_transient() && throttled.try_add(delay) =>
            {
                log_retry(&error, delay);
                tokio::time::sleep(delay).await;
            }
            Err(Failure::Google(error, _)) => bail!(error),
            Err(Failure::Expired(expired)) => bail!(expired),
            Err(Failure::Setup(message)) => bail!(message),
        }
    }
}

/// The sum of the delays that BigQuery has asked of one call.
#[derive(Default)]
struct ThrottledTime(Duration);

impl ThrottledTime {
    /// False once the sum exceeds [`LONGEST_THROTTLE`].
    fn try_add(&mut self, delay: Duration) -> bool {
        self.0 = self.0.saturating_add(delay);
        self.0 <= LONGEST_THROTTLE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_info_gives_its_delay() {
        let cases: [(&[u8], _); 4] = [
            (b"\x0a\x03\x08\xac\x02", Some(300_000)),
            (b"\x0a\x08\x08\x01\x10\x80\xca\xb5\xee\x01", Some(1_500)),
            (b"\x0a\x01\x08", None),
            (b"", None),
        ];
        for (info, millis) in cases {
            assert_eq!(retry_delay(info), millis.map(Duration::from_millis));
        }
    }

    #[test]
    fn a_minutes_quota_is_waited_for() {
        let asked = |words: &str| match Failure::from(Status::resource_exhausted(words)) {
            Failure::Google(_, asked) => asked.map(|wait| wait.as_secs()),
            _ => panic!("{words}"),
        };
        let limits = ["limit 'Read requests per minute per user'", "limit 'Bytes per day'"];
        assert_eq!(limits.map(asked), [Some(10), None]);
    }

    #[test]
    fn waits_that_bigquery_asks_for_have_their_own_limit() {
        let mut throttled = ThrottledTime::default();
        assert_eq!((0..100).take_while(|_| throttled.try_add(Duration::from_secs(60))).count(), 30);
    }
}
