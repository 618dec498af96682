//! Lazy initialisation that many tables wait for.

use tokio::sync::Mutex;
use tokio::time::Instant;

/// Like a `OnceCell`, except that callers who waited during a failed initialisation get its error.
/// With a `OnceCell` each would repeat the retries in turn. A later caller tries again.
pub struct SharedInit<T, E>(Mutex<Option<(Result<T, E>, Instant)>>);

impl<T, E> Default for SharedInit<T, E> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone, E: Clone> SharedInit<T, E> {
    pub async fn get_or_try_init(&self, init: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let requested = Instant::now();
        let mut last_result = self.0.lock().await;
        match &*last_result {
            Some((result, finished)) if result.is_ok() || *finished > requested => result.clone(),
            _ => last_result.insert((Box::pin(init).await, Instant::now())).0.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn waiters_share_one_failure_and_a_later_caller_retries() {
        let (cell, call_count) = (SharedInit::default(), Cell::new(0));
        let init = async |result: Result<u8, &'static str>| {
            call_count.update(|count| count + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            result
        };
        let results = join_all((0..20).map(|_| cell.get_or_try_init(init(Err("down"))))).await;
        assert_eq!((results, call_count.get()), (vec![Err("down"); 20], 1));
        assert_eq!(cell.get_or_try_init(init(Ok(1))).await, Ok(1));
        assert_eq!((cell.get_or_try_init(init(Ok(2))).await, call_count.get()), (Ok(1), 2));
    }
}
