//! Which table a request is for, so that a circuit breaker can tell one table's fault from an outage.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::task::JoinHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(u64);

tokio::task_local! {
    static CURRENT_TABLE: Option<TableId>;
}

/// `None` outside a table's scope. Such a request cannot open a breaker.
pub fn get_current_table() -> Option<TableId> {
    CURRENT_TABLE.try_with(|table| *table).ok().flatten()
}

/// Attributes the requests of `future` to one new table.
pub fn run_in_new_table_scope<F: Future>(future: F) -> impl Future<Output = F::Output> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    CURRENT_TABLE.scope(Some(TableId(NEXT_ID.fetch_add(1, Ordering::Relaxed))), future)
}

/// [`tokio::spawn`] for a task whose requests belong to the caller's table.
pub fn spawn_in_table_scope<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(CURRENT_TABLE.scope(get_current_table(), future))
}
