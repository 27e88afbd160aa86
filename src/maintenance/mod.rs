//! Background jobs built on the gate.

use crate::gate::Gate;

/// Starts every job. They stop when the gate closes.
pub fn start(_: &Gate) {}
