//! What Glue refuses, in its own words, and what may be done about it.

use std::time::Duration;

use aws_sdk_glue::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_glue::types::ErrorDetail;

use crate::catalog::CatalogError;
use crate::retry::RequestError;

pub const NOT_FOUND: &str = "EntityNotFoundException";
pub const EXISTS: &str = "AlreadyExistsException";
const STALE: &str = "ConcurrentModificationException";

const LATER: &str = "If it keeps failing, run again later";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing was done, so even a write may be sent again.
    Throttled,
    /// The work may or may not have been done.
    Broken,
    /// Another writer came first.
    Raced,
    Final,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct GlueError {
    pub kind: Kind,
    pub code: String,
    message: String,
}

impl GlueError {
    pub fn refused(message: impl Into<String>) -> Self {
        Self { kind: Kind::Final, code: String::new(), message: message.into() }
    }

    pub fn silent(limit: Duration) -> Self {
        Self::broken(&format!("nothing came in {limit:.0?}"))
    }

    fn broken(cause: &str) -> Self {
        let message = format!(
            "Glue did not answer: {cause}. Check the network and the region, \
             or raise `request-timeout`"
        );
        Self { kind: Kind::Broken, code: String::new(), message }
    }

    pub fn unprocessed(count: usize) -> Self {
        let message = format!("Glue left {count} partitions unread. {LATER}");
        Self { kind: Kind::Throttled, code: String::new(), message }
    }

    /// The failure of one partition, inside a successful reply.
    pub fn of_entry(values: &[String], detail: Option<&ErrorDetail>) -> Self {
        let code = detail.and_then(ErrorDetail::error_code).unwrap_or("InternalServiceException");
        let error = Self::said(code, detail.and_then(ErrorDetail::error_message), false);
        Self { message: format!("partition {values:?}: {}", error.message), ..error }
    }

    /// `is_passing` is what the HTTP status says, for a code that is not known here.
    pub fn said(code: &str, words: Option<&str>, is_passing: bool) -> Self {
        let (kind, advice) = match code {
            "ThrottlingException" | "TooManyRequestsException" | "HTTP 429" => {
                (Kind::Throttled, "Lower `concurrency.metastore-calls`, or run again later")
            }
            STALE | EXISTS => (Kind::Raced, "Something else is writing to this table; run again"),
            "InternalServiceException"
            | "InternalFailure"
            | "OperationTimeoutException"
            | "ResourceNotReadyException" => (Kind::Broken, LATER),
            _ if is_passing => (Kind::Broken, LATER),
            "AccessDeniedException" => (
                Kind::Final,
                "Grant that action in IAM, and in Lake Formation or the catalog's resource policy \
                 if they apply; docs/glue.md lists the actions",
            ),
            "UnrecognizedClientException"
            | "InvalidSignatureException"
            | "ExpiredTokenException" => (Kind::Final, "Check the AWS credentials and the region"),
            "ResourceNumberLimitExceededException" => {
                (Kind::Final, "Ask AWS for a higher Glue quota, or partition more coarsely")
            }
            "GlueEncryptionException" => (Kind::Final, "Grant the use of the catalog's KMS key"),
            NOT_FOUND => {
                (Kind::Final, "Check the region and `replica-catalog.catalog-id`, and run again")
            }
            _ => (Kind::Final, "Correct that and run again"),
        };
        let words = words.unwrap_or("no reason given").trim_end_matches('.');
        Self { kind, code: code.into(), message: format!("Glue says: {words} ({code}). {advice}") }
    }

    /// For a write to what was just read, "not found" means that someone else removed it.
    pub fn raced_if_gone(self) -> Self {
        Self { kind: if self.code == NOT_FOUND { Kind::Raced } else { self.kind }, ..self }
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static> From<SdkError<E>>
    for GlueError
{
    fn from(error: SdkError<E>) -> Self {
        if let SdkError::ServiceError(refusal) = &error {
            let status = refusal.raw().status().as_u16();
            let code = error.code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
            // A success that cannot be parsed was cut short.
            return Self::said(&code, error.message(), matches!(status, 200 | 408 | 500 | 502..));
        }
        let error = anyhow::Error::new(error);
        // The SDK reports missing credentials as a failure to send.
        if format!("{error:#}").contains("credential") {
            return Self::refused(format!(
                "no usable AWS credentials were found for Glue ({}). Set AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or run under a role; if \
                 `replica-catalog.assume-role` is set, that role must trust them",
                error.root_cause()
            ));
        }
        Self::broken(&format!("{error:#}"))
    }
}

impl RequestError for GlueError {
    fn is_unavailable(&self) -> bool {
        self.kind == Kind::Broken
    }
}

impl From<GlueError> for CatalogError {
    fn from(error: GlueError) -> Self {
        match error.kind {
            // Throttling gets here only once it has outlasted every retry.
            Kind::Final | Kind::Throttled => Self::Refused(error.message),
            Kind::Broken | Kind::Raced => Self::Unknown(error.message),
        }
    }
}
