//! Legal holds. Placing and releasing one are answered only once the ledger in the bucket has them.

use serde::{Deserialize, Serialize};

use super::{check_prefix, check_reason};
use crate::gate::{Caller, Gate};
use crate::model::{Action, Code, Id, Principal, Result, Time, overlap};
use crate::rules::Resource;
use crate::store::catalog::{HOLDS, Hold, LIVE};
use crate::store::ledger::Change;

/// Every write is compared with each hold in force.
const HOLDS_IN_FORCE: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HoldInfo {
    pub id: Id,
    pub prefix: String,
    pub reason: String,
    pub principal: Principal,
    #[schema(value_type = String)]
    pub created: Time,
}

impl From<Hold> for HoldInfo {
    fn from(Hold { id, prefix, reason, principal, created }: Hold) -> Self {
        Self { id, prefix, reason, principal, created }
    }
}

impl Gate {
    pub async fn add_hold(&self, caller: &Caller, prefix: &str, reason: &str) -> Result<HoldInfo> {
        caller.require_own_key()?;
        check_prefix(prefix)?;
        let mut tx = self.store.begin().await?;
        let policy = tx.policy().await?;
        policy.rules.require_under(&caller.principal, Action::Admin, Resource::main(prefix))?;
        check_reason(reason)?;
        let in_a_zone = policy.rules.zones().iter().any(|it| overlap(&it.prefix, prefix));
        if !in_a_zone && LIVE.in_main().bytes(prefix).first(&tx, 1).await?.is_empty() {
            return Err(Code::InvalidArgument.because(format!(
                "{prefix:?} is outside every zone and has no file, so it would hold nothing; check it"
            )));
        }
        if policy.holds.len() >= HOLDS_IN_FORCE {
            return Err(Code::LimitExceeded
                .because(format!("at most {HOLDS_IN_FORCE} holds are in force; put one on a shorter prefix instead")));
        }
        let (id, prefix, reason) = (self.store.new_id(), prefix.to_owned(), reason.to_owned());
        caller.record(&mut tx, Change::HoldAdd { id, prefix: prefix.clone(), reason: reason.clone() }).await?;
        let hold = HoldInfo { id, prefix, reason, principal: caller.principal.clone(), created: tx.head().time };
        tx.finish_shipped().await.map(|()| hold)
    }

    /// The holds in force on what the caller audits, administers or may erase, oldest first.
    pub async fn holds(&self, caller: &Caller) -> Result<Vec<HoldInfo>> {
        caller.require_own_key()?;
        let policy = self.store.policy().await?;
        let concerned = [Action::Admin, Action::Audit, Action::Erase];
        if !concerned.iter().any(|action| policy.rules.allows_somewhere(&caller.principal, *action)) {
            caller.require(&policy.rules, Action::Audit)?;
        }
        let scopes = concerned.map(|action| policy.rules.scope(&caller.principal, action, None));
        let visible = policy.holds.iter().filter(|hold| scopes.iter().any(|scope| scope.touches(&hold.prefix)));
        Ok(visible.cloned().map(Into::into).collect())
    }

    pub async fn release_hold(&self, caller: &Caller, id: Id) -> Result<HoldInfo> {
        caller.require_own_key()?;
        let mut tx = self.store.begin().await?;
        let hold = HOLDS.of(id).get(&tx).await?;
        let prefix = hold.as_ref().map_or("", |hold| &hold.prefix);
        tx.policy().await?.rules.require_under(&caller.principal, Action::Admin, Resource::main(prefix))?;
        let hold =
            hold.ok_or_else(|| Code::NotFound.because(format!("no hold {id} is in force; see `lakegate hold list`")))?;
        caller.record(&mut tx, Change::HoldRelease { id }).await?;
        tx.finish_shipped().await.map(|()| hold.into())
    }
}
