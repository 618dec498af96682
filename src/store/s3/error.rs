//! What S3 refuses, in its own words, and which refusals pass.

use std::time::Duration;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::retry::RequestError;

const PASSING_CODES: [&str; 5] = [
    "SlowDown",
    "RequestTimeout",
    "InternalError",
    "ConditionalRequestConflict",
    "OperationAborted",
];
const DAMAGE_CODES: [&str; 4] =
    ["BadDigest", "IncompleteBody", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"];

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct S3Error {
    code: String,
    message: String,
    transient: bool,
    unavailable: bool,
}

impl RequestError for S3Error {
    fn is_unavailable(&self) -> bool {
        self.unavailable
    }
}

impl S3Error {
    pub fn silent(limit: Duration) -> Self {
        Self::broken(anyhow::anyhow!("nothing came in {limit:.0?}"))
    }

    pub fn broken(error: impl Into<anyhow::Error>) -> Self {
        let message = format!(
            "the transfer with S3 broke off: {:#}. Check the network and run again",
            error.into()
        );
        Self { code: String::new(), message, transient: true, unavailable: true }
    }

    /// A failure of the file's source, for which S3 is not to blame.
    pub fn upstream(error: &anyhow::Error, transient: bool) -> Self {
        Self { code: String::new(), message: format!("{error:#}"), transient, unavailable: false }
    }

    /// The refusal in a reply that the SDK has not read.
    pub fn in_reply(status: u16, body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let document = roxmltree::Document::parse(&text).ok();
        let element =
            |name| document.as_ref()?.descendants().find(|node| node.has_tag_name(name))?.text();
        Self::refusal(status, element("Code"), element("Message"))
    }

    fn refusal(status: u16, code: Option<&str>, words: Option<&str>) -> Self {
        let code = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
        // A success that cannot be parsed was cut short.
        let transient = matches!(status, 200 | 408 | 429 | 500 | 502..)
            || PASSING_CODES.iter().chain(&DAMAGE_CODES).any(|known| *known == code);
        let advice = match code.as_str() {
            _ if transient => "If it keeps failing, run again later",
            "NoSuchBucket" => "Correct the bucket's name, or create it",
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" => {
                "Check the AWS credentials"
            }
            "AccessControlListNotSupported" => "Remove `canned-acl`",
            _ if status == 403 => {
                "Grant the permission and run again; `bqferry check` tests each one"
            }
            _ => "Correct that and run again",
        };
        let unavailable = matches!(status, 408 | 500 | 502..) && code != "SlowDown";
        let words = words.unwrap_or("no reason given").trim_end_matches('.');
        Self {
            message: format!("S3 says: {words} ({code}). {advice}"),
            code,
            transient,
            unavailable,
        }
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn is_damage(&self) -> bool {
        DAMAGE_CODES.contains(&self.code())
    }

    pub fn worth_another_try(self) -> Self {
        Self { transient: true, ..self }
    }

    pub fn final_if_damaged(self) -> Self {
        Self { transient: self.transient && !self.is_damage(), ..self }
    }

    /// Without TLS each chunk of a part is signed. The same keys began the upload, so a wrong
    /// signature is a damaged chunk.
    pub fn in_a_part(self) -> Self {
        Self { transient: self.transient || self.code == "SignatureDoesNotMatch", ..self }
    }

    pub fn is_transient(&self) -> bool {
        self.transient
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static> From<SdkError<E>>
    for S3Error
{
    fn from(error: SdkError<E>) -> Self {
        let SdkError::ServiceError(refusal) = &error else {
            let error = anyhow::Error::new(error);
            // The SDK reports missing credentials as a failure to send.
            if format!("{error:#}").contains("credential") {
                let message = "no usable AWS credentials were found. Set AWS_ACCESS_KEY_ID and \
                               AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or run under a role";
                return Self {
                    code: String::new(),
                    message: format!("{message} ({})", error.root_cause()),
                    transient: false,
                    unavailable: false,
                };
            }
            return Self::broken(error);
        };
        Self::refusal(refusal.raw().status().as_u16(), error.code(), error.message())
    }
}
