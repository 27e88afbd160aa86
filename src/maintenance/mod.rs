//! Background jobs built on the gate.

mod statistics;

use crate::gate::Gate;

/// Starts every job. They stop when the gate closes.
pub fn start(gate: &Gate) {
    statistics::start(gate);
}
