//! Runs steps on timers until the gate closes.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Gate;
use crate::model::Result;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A pass over a whole table rests this many times as long as it took, so a large lake spends little on it.
const REST_FACTOR: u32 = 50;

#[derive(Default)]
pub struct Background {
    stop: CancellationToken,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Background {
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// When a job runs.
#[derive(Clone, Copy)]
pub enum Pace {
    /// On every gateway, at this interval.
    Everywhere(Duration),
    /// On every gateway, soon after a write, but no more often than this.
    AfterWrites(Duration),
    /// On the leader, soon after a write, and again at once while the step says that there is more.
    Leader,
    /// On the leader, at this interval or slower. A step that says there is more is not slowed, or work that keeps
    /// coming would make each pass longer than the last.
    LeaderPass(Duration),
}

impl Gate {
    /// Tells the requests that only wait for news to answer now.
    pub fn end_waits(&self) {
        self.background.closing.cancel();
    }

    pub async fn closing(&self) {
        self.background.closing.cancelled().await;
    }

    /// Runs `step` until the gate closes. A step may be cut off at any await, just as by a crash.
    pub fn repeat<F>(&self, name: &'static str, pace: Pace, step: impl Fn(Self) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<bool>> + Send,
    {
        let gate = self.clone();
        let job = async move {
            let (mut changes, mut last_fault) = (gate.store.changes(), None);
            loop {
                changes.mark_unchanged();
                let began = Instant::now();
                if matches!(pace, Pace::Leader | Pace::LeaderPass(_)) && !gate.store.is_leader().await.unwrap_or(false)
                {
                    tokio::time::sleep(RETRY_AFTER).await;
                    continue;
                }
                let outcome = step(gate.clone()).await;
                let fault = outcome.as_ref().err().map(|error| error.message.clone());
                match &outcome {
                    Err(error) if fault != last_fault => tracing::warn!(job = name, error = error.chain(), "retrying"),
                    Ok(_) if last_fault.is_some() => tracing::info!(job = name, "working again"),
                    _ => {}
                }
                last_fault = fault;
                let (rest, then_wait) = match (outcome, pace) {
                    (Err(_), _) => (RETRY_AFTER, false),
                    (Ok(_), Pace::Everywhere(interval)) | (Ok(true), Pace::LeaderPass(interval)) => (interval, false),
                    (Ok(false), Pace::LeaderPass(interval)) => (interval.max(began.elapsed() * REST_FACTOR), false),
                    (Ok(true), Pace::AfterWrites(gap)) => (gap.saturating_sub(began.elapsed()), false),
                    (Ok(true), Pace::Leader) => (Duration::ZERO, false),
                    (Ok(false), Pace::AfterWrites(_) | Pace::Leader) => (Duration::from_millis(20), true),
                };
                tokio::time::sleep(rest).await;
                if then_wait {
                    // The timeout finds what other gateways wrote.
                    let _ = tokio::time::timeout(RETRY_AFTER, changes.changed()).await;
                }
            }
        };
        self.background.tasks.spawn(self.background.stop.clone().run_until_cancelled_owned(job));
    }
}
