//! Access keys. The catalog knows whose each one is; its secret is derived, and shown once.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::gate::{Caller, Gate};
use crate::model::{Action, Code, Principal, Result, Time};
use crate::store::catalog::{KEYS, Key};
use crate::store::ledger::Change;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NewKey {
    pub access_key: String,
    pub secret_key: String,
    pub principal: Principal,
    #[schema(value_type = Option<String>)]
    pub expires: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyInfo {
    pub access_key: String,
    pub principal: Principal,
    pub issuer: Principal,
    #[schema(value_type = String)]
    pub created: Time,
    #[schema(value_type = Option<String>)]
    pub expires: Option<Time>,
    #[schema(value_type = Option<String>)]
    pub revoked: Option<Time>,
}

impl From<Key> for KeyInfo {
    fn from(Key { access_key, principal, issuer, created, expires, revoked }: Key) -> Self {
        Self { access_key, principal, issuer, created, expires, revoked }
    }
}

impl Gate {
    pub async fn create_key(&self, caller: &Caller, principal: &Principal, ttl: Option<Duration>) -> Result<NewKey> {
        let mut tx = self.store.begin().await?;
        let policy = tx.policy().await?;
        caller.require(&policy.rules, Action::Admin)?;
        if principal.is_root() && !caller.principal.is_root() {
            return Err(Code::AccessDenied.because("only root can make a key for root"));
        }
        if !principal.is_root() && !policy.rules.knows(principal) {
            return Err(Code::InvalidArgument.because(format!(
                "the rules name no principal {:?}; add it to a grant or a group, and run `lakegate rules apply`",
                principal.as_str()
            )));
        }
        if ttl.is_some_and(|ttl| ttl.is_zero()) {
            return Err(
                Code::InvalidArgument.because("a key's ttl must be above zero; leave it out for a key that lasts")
            );
        }
        let access_key = format!("LG{}", hex::encode_upper(&self.store.new_id().0[7..]));
        let (principal, expires) = (principal.clone(), ttl.map(|ttl| tx.now() + ttl));
        caller
            .record(
                &mut tx,
                Change::KeyCreate { access_key: access_key.clone(), principal: principal.clone(), expires },
            )
            .await?;
        tx.conclude(Ok(NewKey { secret_key: self.secret_of(&access_key), access_key, principal, expires })).await
    }

    /// Oldest first, revoked ones included.
    pub async fn list_keys(&self, caller: &Caller) -> Result<Vec<KeyInfo>> {
        caller.require_oversight(&self.store.policy().await?.rules)?;
        let mut keys = KEYS.row().all(self.store.rows()).await?;
        keys.sort_by_key(|key| key.created);
        Ok(keys.into_iter().map(Into::into).collect())
    }

    /// Returns only once the revocation is in the bucket, so that a rebuilt catalog cannot bring the key back.
    pub async fn revoke_key(&self, caller: &Caller, access_key: &str) -> Result<KeyInfo> {
        let mut tx = self.store.begin().await?;
        caller.require(&tx.policy().await?.rules, Action::Admin)?;
        let key = KEYS.row().bytes(access_key).get(&tx).await?;
        let mut key = key.ok_or_else(|| {
            Code::NotFound.because(format!("no key {access_key:?} was issued; see `lakegate key list`"))
        })?;
        if key.revoked.is_none() {
            caller.record(&mut tx, Change::KeyRevoke { access_key: access_key.to_owned() }).await?;
            key.revoked = Some(tx.head().time);
        }
        let version = tx.head().version;
        tx.finish().await?;
        self.store.ship_through(version).await.map(|()| key.into())
    }
}
