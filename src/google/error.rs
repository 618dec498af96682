//! What Google's services refuse, in their own words, and which refusals pass.

use std::fmt;

use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::Service;
use crate::retry::RequestError;

/// An entry of a reply's `errors`, or a job's `errorResult`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ErrorDetail {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Reply(StatusCode),
    FinishedJob,
    Transport,
    Credentials { transient: bool },
}

#[derive(Clone, Debug)]
pub struct GoogleError {
    service: Service,
    origin: Origin,
    detail: ErrorDetail,
    /// An earlier attempt of the same request had an unknown outcome.
    follows_unknown_outcome: bool,
}

impl GoogleError {
    pub fn from_reply(service: Service, status: StatusCode, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut detail = ErrorDetail {
            reason: text(&body["error"]["errors"][0]["reason"]),
            message: text(&body["error"]["message"]),
        };
        if detail.message.is_empty() {
            detail.message = format!("HTTP {status}");
        }
        Self { service, origin: Origin::Reply(status), detail, follows_unknown_outcome: false }
    }

    pub fn from_job(detail: ErrorDetail) -> Self {
        Self {
            service: Service::BigQuery,
            origin: Origin::FinishedJob,
            detail,
            follows_unknown_outcome: false,
        }
    }

    pub fn transport(service: Service, error: impl Into<anyhow::Error>) -> Self {
        Self::local(service, Origin::Transport, &error.into())
    }

    pub(super) fn credentials(
        service: Service,
        transient: bool,
        error: impl Into<anyhow::Error>,
    ) -> Self {
        Self::local(service, Origin::Credentials { transient }, &error.into())
    }

    fn local(service: Service, origin: Origin, error: &anyhow::Error) -> Self {
        Self {
            service,
            origin,
            detail: ErrorDetail { reason: String::new(), message: format!("{error:#}") },
            follows_unknown_outcome: false,
        }
    }

    pub(super) fn with_earlier_attempt(self, follows_unknown_outcome: bool) -> Self {
        Self { follows_unknown_outcome, ..self }
    }

    /// False only if the service rejected every attempt of the request.
    pub fn may_have_executed(&self) -> bool {
        self.follows_unknown_outcome || self.is_transient()
    }

    pub fn reason(&self) -> &str {
        &self.detail.reason
    }

    /// The service's message, without our advice.
    pub fn words(&self) -> String {
        format!("{} says: {}", self.service.name(), self.detail.message)
    }

    pub fn is_not_found(&self) -> bool {
        self.origin == Origin::Reply(StatusCode::NOT_FOUND) || self.reason() == "notFound"
    }

    pub fn already_exists(&self) -> bool {
        self.origin == Origin::Reply(StatusCode::CONFLICT)
    }

    pub fn is_denied(&self) -> bool {
        matches!(self.reason(), "accessDenied" | "forbidden")
    }

    fn has_passing_reason(&self) -> bool {
        matches!(self.reason(), "backendError" | "internalError" | "rateLimitExceeded")
    }

    /// The same request may succeed.
    pub fn is_transient(&self) -> bool {
        match self.origin {
            Origin::Transport => true,
            Origin::Credentials { transient } => transient,
            Origin::FinishedJob => false,
            Origin::Reply(status) => {
                status.is_server_error()
                    || matches!(status.as_u16(), 408 | 429)
                    || self.has_passing_reason()
            }
        }
    }

    /// The job is over, and the same work may succeed under a new id.
    pub fn needs_new_job(&self) -> bool {
        matches!(self.reason(), "jobBackendError" | "jobInternalError" | "jobRateLimitExceeded")
            || self.origin == Origin::FinishedJob && self.has_passing_reason()
    }

    fn advice(&self) -> &'static str {
        match (self.origin, self.reason()) {
            (Origin::Credentials { .. } | Origin::Reply(StatusCode::UNAUTHORIZED), _) => {
                "Check GOOGLE_APPLICATION_CREDENTIALS or `gcp-security.credential-provider`"
            }
            (Origin::Transport, _) => "Check the network and run again",
            _ if self.is_denied() => {
                "Grant the permission and run again; `bqferry check` tests each one"
            }
            _ if self.is_not_found() => "Check the name, including its case",
            (_, "quotaExceeded") => {
                "Run again when the quota has refilled, or use another `billing-project`"
            }
            (_, "invalidQuery") => {
                "Check `partition-filter` and `partition-by`, which are GoogleSQL"
            }
            _ if self.is_transient() || self.needs_new_job() => {
                "If it keeps failing, run again later"
            }
            _ => "Correct that and run again",
        }
    }
}

impl fmt::Display for GoogleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = self.service.name();
        let message = self.detail.message.trim_end().trim_end_matches('.');
        match self.origin {
            Origin::Transport => write!(f, "no usable reply from {service}: {message}")?,
            Origin::Credentials { .. } => write!(f, "cannot sign in to {service}: {message}")?,
            _ if self.reason().is_empty() => write!(f, "{service} says: {message}")?,
            _ => write!(f, "{service} says: {message} ({})", self.reason())?,
        }
        write!(f, ". {}", self.advice())
    }
}

impl std::error::Error for GoogleError {}

impl RequestError for GoogleError {
    fn is_unavailable(&self) -> bool {
        match self.origin {
            Origin::Transport => true,
            Origin::Credentials { transient } => transient,
            Origin::FinishedJob => false,
            Origin::Reply(status) => {
                status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replies_are_retried_by_reason_and_not_only_by_status() {
        let cases = [
            // (status, reason, repeat the request, start a new job)
            (503, "", true, false),
            (429, "", true, false),
            (403, "rateLimitExceeded", true, false),
            (403, "quotaExceeded", false, false),
            (403, "accessDenied", false, false),
            (400, "jobBackendError", false, true),
            (400, "jobRateLimitExceeded", false, true),
            (400, "invalidQuery", false, false),
        ];
        for (status, reason, transient, new_job) in cases {
            let body =
                json!({"error": {"message": "m", "errors": [{"reason": reason}]}}).to_string();
            let error = GoogleError::from_reply(
                Service::BigQuery,
                status.try_into().unwrap(),
                body.as_bytes(),
            );
            assert_eq!(
                (error.is_transient(), error.needs_new_job()),
                (transient, new_job),
                "{reason}"
            );
        }
    }

    #[test]
    fn a_finished_job_is_never_asked_again() {
        let error = GoogleError::from_job(ErrorDetail {
            reason: "backendError".into(),
            message: "m".into(),
        });
        assert!(!error.is_transient() && error.needs_new_job());
    }
}
