//! Keeps the catalog of datasets up with the ledger.

use crate::gate::{Gate, Pace};

pub fn start(gate: &Gate) {
    gate.repeat("statistics", Pace::Leader, |gate| async move { gate.follow_datasets().await });
    gate.repeat("long files", Pace::Leader, |gate| async move { gate.read_pending_files().await.map(|()| false) });
}
