//! An Iceberg table's slices wait to share one snapshot, within bounds.

use std::pin::pin;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

/// With [`WAIT`], as much as a crash can cost.
const SLICES: usize = 2000;
const WAIT: Duration = Duration::from_mins(15);
/// For all tables together, in bytes.
const MEMORY: usize = 100_000_000;

pub struct Gatherer {
    wait: Duration,
    memory: Semaphore,
}

pub struct Gathered<'a, T> {
    pub slices: Vec<T>,
    /// No more will arrive, and no bound was reached.
    pub is_rest: bool,
    /// Their share of the bound on memory, without the arrival that reached a bound.
    pub memory: Vec<SemaphorePermit<'a>>,
}

impl Default for Gatherer {
    fn default() -> Self {
        Self { wait: WAIT, memory: Semaphore::new(MEMORY) }
    }
}

impl Gatherer {
    /// Takes `arrivals` until a bound is reached or they end.
    pub async fn gather<T>(
        &self,
        mut arrivals: impl Stream<Item = Vec<T>> + Unpin,
        memory: impl Fn(&T) -> usize,
    ) -> Gathered<'_, T> {
        let mut gathered = Gathered { slices: Vec::new(), is_rest: false, memory: Vec::new() };
        let mut next = arrivals.next().await;
        let mut deadline = pin!(sleep(self.wait));
        while let Some(arrived) = next {
            let bytes = arrived.iter().map(&memory).sum::<usize>().try_into().unwrap_or(u32::MAX);
            gathered.slices.extend(arrived);
            match self.memory.try_acquire_many(bytes) {
                Ok(permit) if gathered.slices.len() < SLICES => gathered.memory.push(permit),
                _ => return gathered,
            }
            next = tokio::select! {
                next = arrivals.next() => next,
                () = &mut deadline => return gathered,
            };
        }
        Gathered { is_rest: true, ..gathered }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};

    use super::*;

    /// Each slice is the number of its bytes.
    fn gather_now<'a>(gatherer: &'a Gatherer, slices: &[usize]) -> Gathered<'a, usize> {
        let arrivals = stream::iter(slices).map(|&bytes| vec![bytes]);
        gatherer.gather(arrivals, |&bytes| bytes).now_or_never().unwrap()
    }

    #[tokio::test]
    async fn slices_gather_up_to_a_number_or_a_size() {
        let cases = [
            // (case, slices, gathered, is the rest)
            ("none", &[][..], 0, true),
            ("within both", &[1; SLICES - 1], SLICES - 1, true),
            ("too many", &[1; SLICES + 1], SLICES, false),
            ("too large", &[MEMORY - 1, 1, 1, 1], 3, false),
            ("one that is huge", &[1 << 32, 1], 1, false),
        ];
        for (case, slices, count, is_rest) in cases {
            let gatherer = Gatherer::default();
            let gathered = gather_now(&gatherer, slices);
            assert_eq!((gathered.slices.len(), gathered.is_rest), (count, is_rest), "{case}");
        }
    }

    #[tokio::test]
    async fn tables_share_the_memory_until_they_have_published() {
        let gatherer = Gatherer::default();
        let other = gather_now(&gatherer, &[MEMORY - 1]);
        assert_eq!(gather_now(&gatherer, &[1; 5]).slices.len(), 2);
        drop(other);
        assert_eq!(gather_now(&gatherer, &[1; 5]).slices.len(), 5);
    }

    #[tokio::test]
    async fn the_first_slice_waits_only_so_long() {
        let gatherer = Gatherer { wait: Duration::from_millis(1), ..Gatherer::default() };
        let late = sleep(gatherer.wait * 20).map(|()| vec![7]).boxed().into_stream();
        let gathering = gatherer.gather(late.chain(stream::pending()), |_| 1);
        let gathered = tokio::time::timeout(Duration::from_mins(1), gathering).await.unwrap();
        assert_eq!((gathered.slices, gathered.is_rest), (vec![7], false));
    }
}
