//! Erasure, the one way a written-once file changes. It takes two principals, may have to wait, and yields to holds.
//!
//! The value that rows are erased by is kept only until the erasure ends: encrypted, in the bucket, and never in the
//! ledger, the catalog or a log.

mod files;
mod request;
mod run;
mod traces;
mod value;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::request::{ErasureDetail, ErasureRequest};
use super::{Caller, Gate, Page};
use crate::model::{Action, Code, Id, Result, Time, Version, limits};
use crate::rules::{Resource, Rules};
use crate::store::audit::{ERASURES, ErasureStep, OPEN_ERASURES, Plea};
pub use crate::store::audit::{Erasure, Leftover, Signer};
use crate::store::catalog::{Hold, Policy, rules_at};
use crate::store::kv::{Source, successor};
use crate::store::ledger::{self, Change};

/// An approval waits this long at most for its erasure, so that no proxy takes the request for dead.
const WAIT_FOR: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErasureState {
    Requested,
    /// Approved, and within the zone's `erase_delay`.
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
    pub(super) fn of(mut erasure: Erasure, policy: &Policy, now: Time) -> Self {
        if let (Some(approved), None) = (&erasure.approved, erasure.started) {
            erasure.not_before = erasure.not_before.max(Some(approved.time + delay(&policy.rules, &erasure.plea)));
        }
        let state = match &erasure {
            Erasure { cancelled: Some(_), .. } => ErasureState::Cancelled,
            Erasure { ended: Some(_), left, .. } if left.count == 0 => ErasureState::Complete,
            Erasure { ended: Some(_), .. } => ErasureState::Incomplete,
            Erasure { approved: None, .. } => ErasureState::Requested,
            Erasure { plea, .. } if hold_over(policy, plea).is_some() => ErasureState::Held,
            Erasure { started: None, not_before: Some(due), .. } if now < *due => ErasureState::Waiting,
            _ => ErasureState::Running,
        };
        Self { state, erasure }
    }
}

fn hold_over<'p>(policy: &'p Policy, plea: &Plea) -> Option<&'p Hold> {
    policy.holds.iter().find(|hold| plea.overlaps(&hold.prefix))
}

/// The longest delay of any zone that the erasure reaches into.
fn delay(rules: &Rules, plea: &Plea) -> Duration {
    let inner = rules.zones().iter().filter(|zone| plea.covers(&zone.prefix));
    inner.chain(rules.zone_of(&plea.prefix)).filter_map(|zone| zone.erase_delay).max().unwrap_or_default()
}

/// When an erasure approved `now` may start. A delay binds for its own length after the rules that had it ended.
async fn not_before(source: &dyn Source, plea: &Plea, head: Version, now: Time) -> Result<Time> {
    let (mut due, mut version, mut ended) = (now, head, now);
    while version > Version(0) {
        let (since, rules) = rules_at(source, version).await?;
        due = due.max(ended + delay(&rules, plea));
        (version, ended) = (Version(since.0 - 1), ledger::stamp(source, since).await?.header()?.time);
    }
    Ok(due)
}

impl Caller {
    fn require_erase(&self, rules: &Rules, plea: &Plea) -> Result<()> {
        self.require_own_key()?;
        let on = Resource::main(&plea.prefix);
        match plea.exact {
            true => rules.require(&self.principal, Action::Erase, on),
            false => rules.require_under(&self.principal, Action::Erase, on),
        }
    }

    /// Whoever audits, administers or may erase any part of it sees an erasure, and may stop it.
    fn is_concerned(&self, rules: &Rules, plea: &Plea) -> bool {
        let touches = |action| rules.scope(&self.principal, action, None).touches(&plea.prefix);
        [Action::Audit, Action::Erase, Action::Admin].into_iter().any(touches)
    }
}

impl Gate {
    /// Returns once the approval is in the bucket and, if nothing delays the erasure, when it ends or after 20 s.
    pub async fn approve_erasure(&self, caller: &Caller, id: Id) -> Result<ErasureInfo> {
        let plea = self.erasure(caller, id).await?.erasure.plea;
        let head = self.store.head().await?.version;
        let earlier = not_before(self.store.rows(), &plea, head, self.store.now()).await?;

        let mut tx = self.store.begin().await?;
        let policy = tx.policy().await?;
        let info = self.erasure_in(&tx, &policy, caller, id).await?;
        caller.require_erase(&policy.rules, &plea)?;
        if info.erasure.requested.principal == caller.principal {
            return Err(Code::AccessDenied.because(format!(
                "{} requested erasure {id}, so a different principal with the erase action must approve it",
                caller.principal
            )));
        }
        match (info.state, hold_over(&policy, &plea)) {
            (ErasureState::Cancelled, _) => {
                return Err(Code::Conflict.because(format!("erasure {id} was cancelled; request it again")));
            }
            (ErasureState::Requested, Some(Hold { id: hold, prefix, .. })) => {
                return Err(Code::ImmutableObject.because(format!(
                    "hold {hold} on {prefix:?} stops erasure {id}; approve it once an admin runs `lakegate hold release`"
                )));
            }
            (ErasureState::Requested, None) => {
                let step = ErasureStep::Approve { not_before: earlier.max(tx.now() + delay(&policy.rules, &plea)) };
                caller.record(&mut tx, Change::Erasure { id, step }).await?;
            }
            // A repeat, after a reply was lost.
            _ => {}
        }
        tx.finish_shipped().await?;
        let deadline = tokio::time::Instant::now() + WAIT_FOR;
        loop {
            let info = self.erasure(caller, id).await?;
            if info.state != ErasureState::Running || tokio::time::Instant::now() >= deadline {
                return self.store.ship_through(self.store.head().await?.version).await.map(|()| info);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub async fn cancel_erasure(&self, caller: &Caller, id: Id) -> Result<ErasureInfo> {
        let mut tx = self.store.begin().await?;
        let ErasureInfo { state, erasure } = self.erasure_in(&tx, &*tx.policy().await?, caller, id).await?;
        if let Some(started) = erasure.started {
            return Err(Code::Conflict.because(format!("erasure {id} started at {started:.0}, and cannot be undone")));
        }
        if state != ErasureState::Cancelled {
            caller.record(&mut tx, Change::Erasure { id, step: ErasureStep::Cancel }).await?;
        }
        tx.finish_shipped().await?;
        self.forget_value(&erasure.plea).await?;
        self.erasure(caller, id).await
    }

    /// The erasures that concern the caller, oldest first.
    pub async fn erasures(&self, caller: &Caller, after: Option<Id>) -> Result<Page<ErasureInfo>> {
        caller.require_own_key()?;
        let policy = self.store.policy().await?;
        let from = after.map(|id| successor(&id.0)).unwrap_or_default();
        let page = ERASURES.row().range(self.store.rows(), &from, None, limits::PAGE).await?;
        let next = page.get(limits::PAGE - 1).map(|last| last.value.plea.id.to_string());
        let shown = page.into_iter().map(|found| found.value).filter(|it| caller.is_concerned(&policy.rules, &it.plea));
        Ok(Page { items: shown.map(|erasure| ErasureInfo::of(erasure, &policy, self.store.now())).collect(), next })
    }

    pub async fn erasure(&self, caller: &Caller, id: Id) -> Result<ErasureInfo> {
        self.erasure_in(self.store.rows(), &*self.store.policy().await?, caller, id).await
    }

    async fn erasure_in(&self, source: &dyn Source, policy: &Policy, caller: &Caller, id: Id) -> Result<ErasureInfo> {
        caller.require_own_key()?;
        match ERASURES.of(id).get(source).await? {
            Some(erasure) if caller.is_concerned(&policy.rules, &erasure.plea) => {
                Ok(ErasureInfo::of(erasure, policy, self.store.now()))
            }
            Some(_) => Err(Code::AccessDenied.because(format!(
                "{} has neither the erase nor the audit action where erasure {id} is",
                caller.principal
            ))),
            None => Err(Code::NotFound.because(format!("there is no erasure {id}; see `lakegate erase list`"))),
        }
    }

    /// The erasures that nothing keeps from going on.
    pub(super) async fn running_erasures(&self) -> Result<Vec<Erasure>> {
        let mut running = Vec::new();
        for plea in OPEN_ERASURES.row().all(self.store.rows()).await? {
            let Some(erasure) = ERASURES.of(plea.id).get(self.store.rows()).await? else { continue };
            let info = ErasureInfo::of(erasure, &*self.store.policy().await?, self.store.now());
            running.extend((info.state == ErasureState::Running).then_some(info.erasure));
        }
        Ok(running)
    }
}
