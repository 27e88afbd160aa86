//! What auditors do: verify, take checkpoints and read reports. And what answers them: acknowledgements and holds.

mod acknowledge;
mod holds;
mod report;
mod verify;

use std::sync::Arc;

pub use holds::HoldInfo;
pub use report::{Report, ReportQuery};
use tokio::sync::watch;
pub use verify::VerifySchedule;

use super::Caller;
use super::admin::check_prefix;
use crate::model::{Action, Clock, Code, Result, limits};
use crate::rules::{Resource, Rules};
pub use crate::store::audit::{
    Acknowledged, Bookmark, Checkpoint, Finding, FindingKind, RecordedVerdict, Verdict, Verify, VerifyProgress,
};
use crate::store::backing::Backing;

/// Verifies a bucket with no gateway and no catalog.
pub async fn verify_bucket(
    backing: Arc<dyn Backing>,
    clock: Arc<dyn Clock>,
    request: &Verify,
    progress: &watch::Sender<VerifyProgress>,
) -> Result<Verdict> {
    check_prefix(Resource::parse(&request.prefix).key)?;
    crate::store::audit::verify_bucket(backing, clock, request, progress).await
}

impl Caller {
    /// Requires the right to audit everything under a prefix, which its admins have too.
    pub(super) fn require_audit(&self, rules: &Rules, prefix: &str) -> Result<()> {
        self.require_own_key()?;
        let require = |action| rules.require_under(&self.principal, action, Resource::parse(prefix));
        require(Action::Admin).or_else(|_| require(Action::Audit))
    }
}

/// A reason that is to go on the record.
pub(super) fn check_reason(reason: &str) -> Result<()> {
    if reason.trim().is_empty() {
        return Err(Code::InvalidArgument.because("a reason goes on the record with this, and must not be empty"));
    }
    if reason.len() > limits::NOTE_BYTES {
        return Err(Code::LimitExceeded.because(format!("a reason has at most {} bytes", limits::NOTE_BYTES)));
    }
    Ok(())
}
