//! Keeps compaction and retention going.

use std::path::PathBuf;
use std::time::Duration;

use super::compaction;
use crate::gate::{Gate, Pace};

/// How often the schedules are looked at.
const CLOCK: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Settings {
    /// What compaction may fill with rows.
    pub memory: usize,
    /// The folder for the rest.
    pub spill: PathBuf,
    /// How long compacted files stay readable at their keys.
    pub grace: Duration,
    pub expire_every: Duration,
}

pub fn start(gate: &Gate, settings: Settings) {
    let (clock, every) = (Pace::LeaderPass(CLOCK), settings.expire_every);
    gate.repeat("compact", Pace::Leader, move |gate| compaction::run_next(gate, settings.clone()));
    gate.repeat("schedules", clock, |gate| async move { gate.queue_due_compactions().await.map(|()| false) });
    gate.repeat("retention", clock, move |gate| async move { gate.expire_if_due(every).await.map(|()| false) });
    gate.repeat("old jobs", Pace::LeaderPass(TIDY_EVERY), |gate| async move { gate.tidy_jobs().await.map(|()| false) });
}
