//! Keeps the cause of an outage from being repeated in the log line of every table that it fails.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

/// Each cause that has been logged, with the text that replaces it.
static SUMMARIES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub fn register_cause(service: &str, cause: &str) {
    let summary = format!("{service} is unavailable; an earlier warning has the cause");
    SUMMARIES.lock().unwrap_or_else(PoisonError::into_inner).insert(cause.to_owned(), summary);
}

/// Returns `line` with each cause that has already been logged replaced by a reference to it.
pub fn abbreviate_logged_causes(line: &str) -> String {
    let summaries = SUMMARIES.lock().unwrap_or_else(PoisonError::into_inner);
    summaries.iter().fold(line.to_owned(), |line, (cause, summary)| line.replace(cause, summary))
}
