//! Where an erasure stands, when it may start, and what of it each caller may see and do.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::gate::OwnCaller;
use crate::model::{Action, RESERVED_PREFIX, Result, Time};
use crate::rules::{Resource, Rules};
use crate::store::catalog::{Erasure, ErasureTarget, Hold, Leftovers, Policy};

/// Stands for a key.
pub const UNNAMED: &str = "a file that you may not list";
/// Stands for a reason.
const UNTOLD: &str = "the reason needs the read or the audit action";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErasureState {
    Requested,
    /// Approved, and not due before `not_before`.
    Waiting,
    /// Approved, and stopped by a legal hold.
    Held,
    Running,
    Complete,
    /// It ended, and `left` names what it could not reach.
    Incomplete,
    Cancelled,
}

impl std::fmt::Display for ErasureState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErasureInfo {
    pub state: ErasureState,
    #[serde(flatten)]
    pub erasure: Erasure,
}

impl ErasureInfo {
    /// A delay that was lengthened after the approval counts too.
    pub fn of(mut erasure: Erasure, policy: &Policy, now: Time) -> Self {
        if let (Some(approved), None) = (&erasure.approved, erasure.started) {
            erasure.not_before = erasure.not_before.max(Some(approved.time + delay(&policy.rules, &erasure.target)));
        }
        let state = match &erasure {
            Erasure { cancelled: Some(_), .. } => ErasureState::Cancelled,
            Erasure { ended: Some(_), left, .. } if left.count == 0 => ErasureState::Complete,
            Erasure { ended: Some(_), .. } => ErasureState::Incomplete,
            Erasure { approved: None, .. } => ErasureState::Requested,
            Erasure { target, .. } if hold_over(policy, target).is_some() => ErasureState::Held,
            Erasure { started: None, not_before: Some(due), .. } if now < *due => ErasureState::Waiting,
            _ => ErasureState::Running,
        };
        Self { state, erasure }
    }

    /// Without the keys that the caller may not know of, or the counts that would tell it whether a value was there.
    /// An auditor sees each rewrite in the log anyway.
    pub fn shown_to(mut self, rules: &Rules, caller: &OwnCaller) -> Self {
        let Erasure { target, rewritten, left, .. } = &mut self.erasure;
        if target.column.is_some() && require_on(rules, caller, Action::Read, target).is_err() {
            target.files = None;
            rewritten.take_if(|_| caller.require_audit(rules, &target.prefix).is_err());
        }
        if target.column.is_some() && caller.require_audit(rules, &target.prefix).is_err() {
            hide_reasons(rules, caller, target, left);
        }
        let is_own = |key: &str| key == target.prefix || key.starts_with(RESERVED_PREFIX);
        for it in left
            .named
            .iter_mut()
            .filter(|it| !is_own(&it.key) && !rules.may_name(&caller.principal, Resource::main(&it.key)))
        {
            it.key = UNNAMED.to_owned();
        }
        self
    }
}

/// Why rows were left can say that a file has the value, so it needs `read`. Why a table or a blob was does not.
fn hide_reasons(rules: &Rules, caller: &OwnCaller, target: &ErasureTarget, left: &mut Leftovers) {
    let reads_all = require_on(rules, caller, Action::Read, target).is_ok();
    let is_told = |key: &str| match key {
        _ if key == target.prefix => reads_all,
        _ if key.ends_with('/') || key.starts_with(RESERVED_PREFIX) => true,
        _ => reads_all && !target.covers(key) || rules.allows(&caller.principal, Action::Read, Resource::main(key)),
    };
    left.named.iter_mut().filter(|it| !is_told(&it.key)).for_each(|it| UNTOLD.clone_into(&mut it.why));
}

/// A hold that stops the erasure. A disposal passes held files over instead.
pub fn hold_over<'p>(policy: &'p Policy, target: &ErasureTarget) -> Option<&'p Hold> {
    policy.holds.iter().find(|hold| !target.expired && target.overlaps(&hold.prefix))
}

/// The longest `erase_delay` of any zone that the erasure reaches into.
fn delay(rules: &Rules, target: &ErasureTarget) -> Duration {
    rules.zones_reached(&target.prefix, target.exact).filter_map(|zone| zone.erase_delay).max().unwrap_or_default()
}

/// Requires an action on all that the erasure covers.
pub fn require_on(rules: &Rules, caller: &OwnCaller, action: Action, target: &ErasureTarget) -> Result<()> {
    let (who, on) = (&caller.principal, Resource::main(&target.prefix));
    if target.exact { rules.require(who, action, on) } else { rules.require_under(who, action, on) }
}

/// Whoever audits, administers or may erase any part of it sees an erasure, and may stop it.
pub fn is_concerned(rules: &Rules, caller: &OwnCaller, target: &ErasureTarget) -> bool {
    let touches = |action| rules.allows_below(&caller.principal, action, Resource::main(&target.prefix));
    [Action::Audit, Action::Erase, Action::Admin].into_iter().any(touches)
}
