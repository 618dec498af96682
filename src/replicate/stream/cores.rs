//! The cores, shared among the encoders that exist.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;

use crate::run::CORES;

/// Less than this is not worth a thread.
const BYTES_PER_THREAD: usize = 128 << 10;

static HOLDERS: AtomicUsize = AtomicUsize::new(0);

/// One encoder's share of them.
pub struct Cores(());

impl Cores {
    pub fn share() -> Self {
        HOLDERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// Keeps the order of `columns`, which hold `bytes` in all. This thread does its part.
    pub fn map<C: Send, T: Send>(
        &self,
        columns: Vec<C>,
        bytes: usize,
        work: impl Fn(C) -> T + Sync,
    ) -> impl Iterator<Item = T> {
        let cores = CORES.div_ceil(HOLDERS.load(Ordering::Relaxed));
        let threads = cores.min(columns.len()).min(bytes / BYTES_PER_THREAD);
        let queue = Mutex::new(columns.into_iter().enumerate());
        let next = || queue.lock().expect("not poisoned").next();
        let part =
            || std::iter::from_fn(&next).map(|(at, column)| (at, work(column))).collect_vec();
        let parts = std::thread::scope(|scope| {
            let helpers = (1..threads).map(|_| scope.spawn(part)).collect_vec();
            let mut parts = vec![part()];
            parts.extend(
                helpers
                    .into_iter()
                    .map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic))),
            );
            parts
        });
        parts.into_iter().kmerge_by(|(a, _), (b, _)| a < b).map(|(_, done)| done)
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        HOLDERS.fetch_sub(1, Ordering::Relaxed);
    }
}
