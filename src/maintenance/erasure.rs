//! Carries out approved erasures when they are due.

use std::time::Duration;

use crate::gate::{Gate, Pace};

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub fn start(gate: &Gate) {
    gate.repeat("erase", Pace::Everywhere(LOOK_EVERY), |gate| async move { gate.erase_once().await.map(|()| false) });
}
