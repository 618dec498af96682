//! Large files take turns, since a few fast copies keep the cores busy and more only cost memory.
//! A slow one may be waiting for its connection instead, and leaves most of its turn to others.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The copy of a smaller file mostly waits for replies.
const LARGE_FILE: u64 = 16 << 20;
/// A copy is fast if it moves that much in this time, which is 64 MiB a second.
const TRIAL: Duration = Duration::from_millis(250);

/// Of the places, a slow copy keeps one. So a full link, where all are slow, is bounded too.
const PLACES_PER_TURN: u32 = 4;

pub struct Turns(Arc<Semaphore>);

pub struct Turn(Mutex<Progress>);

struct Progress {
    _kept: Option<OwnedSemaphorePermit>,
    spare: Option<OwnedSemaphorePermit>,
    first_chunk: Option<Instant>,
    bytes: u64,
}

impl Turns {
    pub fn new(fast_copies: usize) -> Self {
        Self(Semaphore::new(fast_copies * PLACES_PER_TURN as usize).into())
    }

    /// `None` for a file that needs none.
    pub async fn take(&self, size: u64) -> Option<Arc<Turn>> {
        if size < LARGE_FILE {
            return None;
        }
        let mut spare = self.0.clone().acquire_many_owned(PLACES_PER_TURN).await.ok()?;
        let progress =
            Progress { _kept: spare.split(1), spare: Some(spare), first_chunk: None, bytes: 0 };
        Some(Arc::new(Turn(progress.into())))
    }
}

impl Turn {
    /// Only a copy that moves is judged: more of them would not end an outage.
    pub fn passed(&self, bytes: usize, now: Instant) {
        let progress = &mut *self.0.lock().expect("not poisoned");
        progress.bytes += bytes as u64;
        let trials = (now - *progress.first_chunk.get_or_insert(now)).div_duration_f64(TRIAL);
        if trials >= 1.0 && (progress.bytes as f64) < trials * LARGE_FILE as f64 {
            progress.spare = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn most_of_a_turn_is_given_up_once_its_copy_proves_slow() {
        let cases = [
            // (case, MiB at each millisecond, is kept)
            ("too early to tell", &[(1, 0), (1, 249)][..], true),
            ("slow", &[(1, 0), (14, 250)], false),
            ("fast", &[(1, 0), (15, 250), (48, 1000)], true),
            ("slow later", &[(1, 0), (15, 250), (47, 1000)], false),
            ("fast after a late reply", &[(1, 9000), (15, 9250)], true),
        ];
        for (case, chunks, is_kept) in cases {
            let (turns, start) = (Turns::new(1), Instant::now());
            let turn = turns.take(LARGE_FILE).await.unwrap();
            for &(mib, at) in chunks {
                turn.passed(mib << 20, start + Duration::from_millis(at));
            }
            assert_eq!(turns.0.available_permits(), if is_kept { 0 } else { 3 }, "{case}");
        }
    }
}
