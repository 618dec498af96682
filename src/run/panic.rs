//! Confines a panic to the table whose task raised it.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow};
use futures::FutureExt;

/// Returns a panic in `future` as an error. The panic hook has already printed its location.
///
/// Unwinding is as safe as killing the process: nothing is published unless it is verified.
pub fn catch_panic<T>(future: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(future).catch_unwind().map(|result| {
        result.unwrap_or_else(|payload| {
            let message = (payload.downcast_ref::<&str>().copied())
                .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
                .unwrap_or("no message");
            Err(anyhow!(
                "internal error: the table's task panicked ({message}); report this bug with the log"
            ))
        })
    })
}
