//! What a REST catalog's failures mean, and what may be done about them.

use reqwest::StatusCode;
use serde_json::Value;

use crate::catalog::CatalogError;
use crate::retry::RequestError;

const MAX_QUOTED_CHARACTERS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing was done, so even a write may be sent again.
    NotDone,
    /// The work may or may not have been done.
    Broken,
    Conflict,
    /// The catalog itself says that the namespace or the table does not exist.
    Missing,
    Unauthorized,
    Final,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RestError {
    pub kind: Kind,
    message: String,
    is_throttled: bool,
}

impl RequestError for RestError {
    fn is_unavailable(&self) -> bool {
        matches!(self.kind, Kind::NotDone | Kind::Broken) && !self.is_throttled
    }

    fn into_cancelled(self) -> Self {
        Self { kind: Kind::Broken, ..self }
    }
}

impl RestError {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_throttled: false }
    }

    /// `who` did not answer, or not to the end.
    pub fn transport(who: &str, error: reqwest::Error) -> Self {
        let kind = if error.is_connect() { Kind::NotDone } else { Kind::Broken };
        let cause = anyhow::Error::new(error.without_url());
        let advice = "Check its address and the network, or raise `request-timeout`";
        Self::new(kind, format!("{who} did not answer: {cause:#}. {advice}"))
    }

    /// A reply that is not a success. A server may repeat what it was sent, so `secrets` are hidden.
    pub fn said(who: &str, status: StatusCode, body: &[u8], secrets: &[String]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        // Iceberg's and Google's, AWS's two, and OAuth2's two.
        let places = ["/error/message", "/message", "/Message", "/error_description", "/error"];
        let words = places.into_iter().find_map(|place| body.pointer(place)?.as_str());
        let (kind, advice) = match status.as_u16() {
            401 | 419 => {
                (Kind::Unauthorized, "Check `auth` and the credentials under `rest-catalog`")
            }
            403 => (Kind::Final, "Check the credentials and their rights in the catalog"),
            // A proxy's 404 must not pass for a dropped table.
            404 if body["error"].is_object() => {
                (Kind::Missing, "Check `uri` and `warehouse` under `rest-catalog`")
            }
            300..=399 | 404 => {
                (Kind::Final, "Give the catalog's own address in `rest-catalog.uri`")
            }
            409 => (Kind::Conflict, "Something else is writing to this table; run again"),
            429 => (Kind::NotDone, "Lower `concurrency.metastore-calls`, or run again later"),
            408 | 500 | 502.. => (Kind::Broken, "If it keeps failing, run again later"),
            _ => (Kind::Final, "Correct that and run again; see docs/iceberg-catalogs.md"),
        };
        let words = hide(words.unwrap_or("no reason given"), secrets);
        let line = words.lines().next().unwrap_or_default().trim_end_matches('.');
        let line: String = line.chars().take(MAX_QUOTED_CHARACTERS).collect();
        let message = format!("{who} says: {line} (HTTP {}). {advice}", status.as_u16());
        Self { kind, message, is_throttled: status == StatusCode::TOO_MANY_REQUESTS }
    }
}

fn hide(text: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

impl From<RestError> for CatalogError {
    fn from(error: RestError) -> Self {
        match error.kind {
            Kind::Broken | Kind::Conflict => Self::Unknown(error.message),
            _ => Self::Refused(error.message),
        }
    }
}
