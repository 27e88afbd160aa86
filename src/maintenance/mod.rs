//! Background jobs built on the gate.

mod compaction;
mod erasure;
mod jobs;
mod statistics;
mod verify;

pub use self::jobs::Settings;
use crate::gate::{Gate, VerifySchedule};

/// Starts every job. They stop when the gate closes.
pub fn start(gate: &Gate, settings: Settings, schedule: VerifySchedule) {
    jobs::start(gate, settings);
    statistics::start(gate);
    erasure::start(gate);
    verify::start(gate, schedule);
}
