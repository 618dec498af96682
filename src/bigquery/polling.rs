//! When to ask whether a job has finished. Hundreds run at once, and the asking has a quota.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::JobRef;

pub const STATUS_INTERVAL: Duration = Duration::from_secs(60);

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const REMEMBERED: usize = 16;
/// Until some job has finished, only so many are asked about at a time.
const SCOUTS: usize = 1;

/// For jobs of one kind.
pub struct Polling {
    /// How long the latest took, by BigQuery's own account.
    took: watch::Sender<VecDeque<Duration>>,
    scouts: Semaphore,
}

impl Default for Polling {
    fn default() -> Self {
        Self { took: watch::Sender::default(), scouts: Semaphore::new(SCOUTS) }
    }
}

impl Polling {
    pub fn finished_in(&self, took: Duration) {
        self.took.send_modify(|latest| {
            latest.push_front(took);
            latest.truncate(REMEMBERED);
        });
    }

    /// Waits until a job that began at `started` is worth asking about again.
    pub async fn pause(&self, started: Instant) {
        let mut took = self.took.subscribe();
        let as_scout = async {
            let _scout = self.scouts.acquire().await;
            sleep(pause(started.elapsed(), Duration::ZERO)).await;
        };
        let quickest = async {
            let latest = took.wait_for(|latest| !latest.is_empty()).await;
            latest.ok().and_then(|latest| latest.iter().min().copied()).unwrap_or_default()
        };
        tokio::select! {
            biased;
            quickest = quickest => sleep(pause(started.elapsed(), quickest)).await,
            () = as_scout => {}
            () = sleep(LONGEST_PAUSE) => {}
        }
    }
}

/// No job is expected before the `quickest` of the latest. After that pauses grow with the wait,
/// so that short jobs are seen early and long ones cost few requests.
fn pause(waited: Duration, quickest: Duration) -> Duration {
    let proportional = || (waited / 10).max(SHORTEST_PAUSE);
    quickest.checked_sub(waited).unwrap_or_else(proportional).min(LONGEST_PAUSE)
}

/// Logs the id of `job` after each `interval`, until `future` completes.
pub async fn log_while_waiting<F: Future>(
    job: &JobRef,
    interval: Duration,
    future: F,
) -> F::Output {
    let started = Instant::now();
    let log_periodically = async {
        loop {
            sleep(interval).await;
            let (JobRef { id, location }, seconds) = (job, started.elapsed().as_secs());
            tracing::info!("still waiting for BigQuery job {id} in {location} after {seconds} s");
        }
    };
    tokio::select! {
        biased;
        output = future => output,
        never = log_periodically => never,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn waiting_job_logs_its_id_repeatedly() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
        let _guard = tracing::subscriber::set_default(subscriber.finish());
        let count_lines =
            || std::fs::read_to_string(&log).unwrap().matches("job job_7 in EU").count();
        let job = JobRef { id: "job_7".into(), location: "EU".into() };
        let interval = Duration::from_millis(1);
        log_while_waiting(&job, interval, async {}).await;
        assert_eq!(count_lines(), 0);
        let poll = async {
            for _ in 0..10 {
                sleep(interval * 3).await;
            }
        };
        log_while_waiting(&job, interval, poll).await;
        assert!(count_lines() >= 3, "{} lines", count_lines());
    }

    #[test]
    fn a_job_is_first_asked_about_when_its_like_have_finished() {
        let cases = [
            (0, 0, 0),
            (1, 0, 100),
            (30, 2000, 1970),
            (3000, 2000, 300),
            (30, 600_000, 5000),
            (600_000, 0, 5000),
        ];
        for (waited, quickest, expected) in cases {
            let [waited, quickest] = [waited, quickest].map(Duration::from_millis);
            assert_eq!(pause(waited, quickest).as_millis(), expected);
        }
    }
}
