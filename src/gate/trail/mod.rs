//! The trail of requests: the access log, the refusals, and the permits to read, which are logged.

mod access;
mod batch;
mod chain;
mod check;
mod expiry;
mod fetch;
mod query;
mod reads;
mod refusals;
mod request;
mod search;
mod sign_ins;
mod signers;
#[cfg(test)]
mod tests;
mod unused;
mod write;

use std::time::Duration;

pub use self::access::{AccessLog, AccessRecord};
pub use self::batch::FOLDER as ACCESS_FOLDER;
pub use self::chain::{anchor_access_log, inherit_access_log, open_access_log};
pub use self::check::{AccessCheck, AccessSummary, check_access_log};
pub use self::query::{BATCHES, LogQuery};
pub use self::reads::{note_denied, note_hashing, permit_file, permit_job, permit_under};
pub use self::refusals::{Refusal, RefusalQueue, note_waived, note_waiver, overflowed_since, refusals, store_refusals};
pub use self::request::{Request, RequestLine, Sender, Visit};
pub use self::search::reads;
pub use self::sign_ins::{SignIns, count_unlisted};
pub use self::unused::{UnusedLine, unused};
pub use self::write::{LAST_USES, close_access_log, flush_key_uses, write_access_log};
use super::Gate;
use super::background::Pace;

/// With the time between two looks, a record reaches the bucket within a second.
const WRITE_AFTER: Duration = Duration::from_millis(750);
const ANCHOR_AFTER: Duration = Duration::from_mins(1);

pub fn start_access_log(gate: &Gate) {
    gate.repeat("access log", Pace::Everywhere(Duration::from_millis(250)), |gate| async move {
        *gate.store.logged.lock() = gate.access.written_before(gate.store.now());
        let is_due = gate.access.is_due(gate.store.now() - WRITE_AFTER);
        if is_due { write_access_log(&gate).await.map(|()| false) } else { Ok(false) }
    });
    gate.repeat("key uses", Pace::Everywhere(Duration::from_secs(15)), |gate| async move {
        flush_key_uses(&gate).await.map(|()| false)
    });
    gate.repeat("access log anchor", Pace::LeaderPass(Duration::from_secs(5)), |gate| async move {
        chain::notice_gaps(&gate).await?;
        anchor_access_log(&gate, ANCHOR_AFTER).await.map(|()| false)
    });
    gate.repeat("access log expiry", Pace::LeaderPass(Duration::from_mins(10)), |gate| async move {
        expiry::expire_access_log(&gate).await.map(|()| false)
    });
}
