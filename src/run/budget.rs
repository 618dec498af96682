//! What a run may still spend on queries.
//!
//! Queries run side by side, so their limits must add up to no more than what is left. Each
//! first gets a share. BigQuery charges nothing for a query that its limit stops, so one that
//! needs more waits until it is alone and then gets everything.

use std::sync::Mutex;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::Prices;

pub const DEFAULT_MAX_COST: f64 = 100.0;

const TIB: f64 = (1_u64 << 40) as f64;

impl Prices {
    pub fn query_usd(&self, bytes: u64) -> f64 {
        bytes as f64 / TIB * self.query_usd_per_tib
    }

    pub fn read_usd(&self, bytes: u64) -> f64 {
        bytes as f64 / TIB * self.read_usd_per_tib
    }

    pub fn egress_usd(&self, bytes: u64) -> f64 {
        bytes as f64 / TIB * 1024.0 * self.egress_usd_per_gib
    }
}

pub struct Budget {
    pub max_cost: f64,
    /// Bytes that are neither spent nor promised to a running query.
    free: Mutex<u64>,
    turns: Semaphore,
    seats: u32,
}

/// The right to run one query. All of it counts as spent unless it is settled.
pub struct Allowance<'a> {
    pub bytes: u64,
    budget: &'a Budget,
    _turn: SemaphorePermit<'a>,
}

impl Budget {
    pub fn new(max_cost: f64, prices: Prices, queries: usize) -> Self {
        let affordable = if prices.query_usd_per_tib > 0.0 {
            max_cost / prices.query_usd_per_tib * TIB
        } else {
            f64::MAX
        };
        let free = Mutex::new((affordable as u64).min(i64::MAX.unsigned_abs()));
        Self { max_cost, free, turns: Semaphore::new(queries), seats: queries as u32 }
    }

    pub async fn allow(&self, everything: bool) -> Allowance<'_> {
        let turn = self
            .turns
            .acquire_many(if everything { self.seats } else { 1 })
            .await
            .expect("never closed");
        let mut free = self.free.lock().expect("not poisoned");
        let bytes = if everything { *free } else { *free / u64::from(self.seats) };
        *free -= bytes;
        Allowance { bytes, budget: self, _turn: turn }
    }
}

impl Allowance<'_> {
    pub fn settle(self, billed: u64) {
        *self.budget.free.lock().expect("not poisoned") += self.bytes.saturating_sub(billed);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn running_queries_cannot_overspend_together() {
        let budget = Budget::new(6.25, Prices::default(), 2);
        let (first, second) = (budget.allow(false).await, budget.allow(false).await);
        assert!(first.bytes + second.bytes <= 1 << 40);
        assert!(budget.allow(true).now_or_never().is_none());
        first.settle(100);
        second.settle(11);
        assert_eq!(budget.allow(true).await.bytes, (1 << 40) - 111);
    }
}
