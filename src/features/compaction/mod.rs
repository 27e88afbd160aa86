//! Compaction: merges a dataset's small files where they lie, or into a copy, with one commit for each partition.

mod ancestry;
mod convert;
mod fetch;
mod files;
mod order;
mod plan;
mod run;
mod schedule;
mod stamp;
mod swap;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::order::{check_order, require_known_columns};
use self::plan::dry_run;
pub use self::plan::would_merge;
pub use self::run::{Settings, run_next};
use self::schedule::queue_due_compactions;
pub use self::stamp::stamp_of;
use super::jobs::{Compaction, Job, JobKind, enqueue};
use crate::gate::{Gate, OwnCaller, Pace};
use crate::model::Result;

pub fn start(gate: &Gate, settings: Settings) {
    gate.repeat("compact", Pace::Leader, move |gate| run_next(gate, settings.clone()));
    let pace = Pace::LeaderPass(Duration::from_millis(500));
    gate.repeat("schedules", pace, |gate| async move { queue_due_compactions(&gate).await.map(|()| false) });
}

/// Queues a compaction, or with `dry_run` plans it. What is sure to be refused is refused here.
pub async fn compact(gate: &Gate, caller: &OwnCaller, request: Compaction) -> Result<Job> {
    let order = check_order(gate, &request, &caller.principal).await?;
    let job = Job {
        request: Some(request.clone()),
        ..Job::new(&gate.store, JobKind::Compact, &order.dataset, &caller.principal)
    };
    require_known_columns(gate, Some(caller), &order).await?;
    if request.dry_run {
        return Ok(dry_run(gate, job, order).await?.shown_to(&gate.store.policy().await?.rules, caller));
    }
    let mut tx = gate.store.begin().await?;
    enqueue(&mut tx, &job).await?;
    tx.conclude(Ok(job)).await
}
