//! Verifies the lake on a schedule.

use std::time::Duration;

use tokio::time::Instant;

use crate::gate::{Gate, Pace, VerifySchedule};

/// A run that is overdue waits this long after a start, or its own interval if that is shorter.
const AFTER_START: Duration = Duration::from_mins(10);
const LOOK_EVERY: Duration = Duration::from_mins(1);
/// A run that failed has replayed the ledger for nothing, so it is not tried again at once.
const AFTER_FAULT: Duration = Duration::from_mins(5);

pub fn start(gate: &Gate, schedule: VerifySchedule) {
    let Some(shortest) = schedule.every.into_iter().chain(schedule.deep_every).min() else { return };
    let first = Instant::now() + shortest.min(AFTER_START);
    gate.repeat("verify", Pace::Everywhere(LOOK_EVERY.min(shortest / 4)), move |gate| async move {
        tokio::time::sleep_until(first).await;
        match gate.verify_if_due(schedule).await {
            Ok(Some(verdict)) if verdict.ok => tracing::info!(checked = verdict.checked, verdict.deep, "verified"),
            Ok(Some(verdict)) => {
                tracing::error!(findings = verdict.finding_count(), "verification failed; run `lakegate audit verify`");
            }
            Ok(None) => {}
            Err(fault) => {
                tracing::warn!(error = fault.chain(), "verification could not finish");
                tokio::time::sleep(shortest.min(AFTER_FAULT)).await;
            }
        }
        Ok(false)
    });
}
