//! Runs the store's steps on timers, and stops them in order.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Gate;
use crate::model::Result;
use crate::store::ledger::RENEW_EVERY;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long a shutdown goes on settling. What is left is settled after the next start.
const DRAIN_FOR: Duration = Duration::from_secs(5);
/// A pass over a whole table rests this many times as long as it took, so a large lake spends little on it.
const REST_FACTOR: u32 = 50;

#[derive(Default)]
pub struct Background {
    stop: CancellationToken,
    tasks: TaskTracker,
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
    /// On the leader, at this interval or slower.
    LeaderPass(Duration),
}

impl Gate {
    pub fn start(&self) {
        let (second, quarter) = (Duration::from_secs(1), Duration::from_millis(250));
        self.repeat("ship", Pace::AfterWrites(quarter), |gate| async move { gate.store.ship_once().await });
        self.repeat("own", Pace::Everywhere(RENEW_EVERY), |gate| async move {
            gate.store.renew_ownership().await.map(|()| false)
        });
        self.repeat("heartbeat", Pace::Everywhere(second), |gate| async move { gate.store.heartbeat().await });
        self.repeat("revoke", Pace::Everywhere(quarter), |gate| async move { Ok(gate.store.revoke_once().await? > 0) });
        self.repeat("refusals", Pace::Everywhere(quarter), |gate| async move {
            gate.store_refusals().await.map(|()| false)
        });
        self.start_access_log();
        self.repeat("settle", Pace::Leader, |gate| async move { Ok(gate.store.settle_once().await? > 0) });
        self.repeat("sweep", Pace::Leader, |gate| async move { Ok(gate.store.sweep_once().await? > 0) });
        self.repeat("drain", Pace::Leader, |gate| async move { gate.drain_once().await });
        self.repeat(
            "collect",
            Pace::LeaderPass(second),
            |gate| async move { Ok(gate.store.collect_once().await? > 0) },
        );
        self.repeat("expire", Pace::LeaderPass(quarter), |gate| async move {
            gate.expire_transactions().await.map(|()| false)
        });
        self.repeat(
            "tidy",
            Pace::LeaderPass(60 * second),
            |gate| async move { gate.tidy_once().await.map(|()| false) },
        );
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
                let outcome = match pace {
                    Pace::Leader | Pace::LeaderPass(_) if !gate.store.is_leader().await.unwrap_or(false) => Ok(false),
                    _ => step(gate.clone()).await,
                };
                let fault = outcome.as_ref().err().map(|error| error.message.clone());
                match &outcome {
                    Err(error) if fault != last_fault => tracing::warn!(job = name, error = error.chain(), "retrying"),
                    Ok(_) if last_fault.is_some() => tracing::info!(job = name, "working again"),
                    _ => {}
                }
                last_fault = fault;
                let (rest, then_wait) = match (outcome, pace) {
                    (Err(_), _) => (RETRY_AFTER, false),
                    (Ok(_), Pace::Everywhere(interval)) => (interval, false),
                    (Ok(_), Pace::LeaderPass(interval)) => (interval.max(began.elapsed() * REST_FACTOR), false),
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

    /// Finishes what is quick to finish, ships the ledger and lets go of the bucket.
    pub async fn close(&self) -> Result<()> {
        let drained = async {
            let version = self.store.head().await?.version;
            self.store.ship_through(version).await?;
            while !self.store.is_settled_through(version).await? {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            self.store_refusals().await
        };
        if !matches!(tokio::time::timeout(DRAIN_FOR, drained).await, Ok(Ok(()))) {
            tracing::info!("some files are not at their own keys yet; they will be after the next start");
        }
        if !matches!(tokio::time::timeout(DRAIN_FOR, self.write_access_log()).await, Ok(Ok(()))) {
            tracing::warn!("the last records of the access log could not be written");
        }
        self.background.stop.cancel();
        self.background.tasks.close();
        self.background.tasks.wait().await;
        let released = self.store.release_ownership().await;
        self.store.close().await.and(released)
    }
}
