//! Access keys. The catalog knows whose each one is; its secret is derived, and shown once.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::gate::{Caller, Gate};
use crate::model::{Action, Code, Principal, Result, Time};
use crate::store::Commit;
use crate::store::catalog::{KEYS, Key, LAKE, Table};
use crate::store::kv::Source;
use crate::store::ledger::Change;

/// By access key. Not in the ledger.
const LAST_USES: Table<Time> = Table::new("key-use");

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
    #[schema(value_type = Option<String>)]
    pub last_used: Option<Time>,
    /// Whether it was issued before the master key was last rotated, and so works only during the overlap.
    pub old_master: bool,
}

impl KeyInfo {
    async fn of(source: &dyn Source, key: Key) -> Result<Self> {
        let Key { access_key, principal, issuer, created, expires, revoked } = key;
        let last_used = LAST_USES.row().bytes(&access_key).get(source).await?;
        let old_master = LAKE.row().get(source).await?.and_then(|lake| lake.rotated).is_some_and(|at| created < at);
        Ok(Self { access_key, principal, issuer, created, expires, revoked, last_used, old_master })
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
        self.note_key_uses(self.access.last_uses()).await?;
        let mut keys = Vec::new();
        for key in KEYS.row().all(self.store.rows()).await? {
            keys.push(KeyInfo::of(self.store.rows(), key).await?);
        }
        keys.sort_by_key(|key| key.created);
        Ok(keys)
    }

    /// Returns only once the revocation is in the bucket, so that a rebuilt catalog cannot bring the key back. `root`
    /// stands for the key that the gateway was started with.
    pub async fn revoke_key(&self, caller: &Caller, access_key: &str) -> Result<KeyInfo> {
        let root_key = &self.settings.root_access_key;
        let access_key = if Principal::new(access_key).is_root() { root_key } else { access_key };
        let (mut tx, mut commit, row) = (self.store.begin().await?, caller.commit(), KEYS.row().bytes(access_key));
        caller.require(&tx.policy().await?.rules, Action::Admin)?;
        let key = row.get(&tx).await?;
        if key.is_none() && access_key == root_key {
            if caller.access_key == *root_key {
                return Err(Code::InvalidArgument.because(
                    "root's key cannot switch itself off; use another admin's key, which proves that one is left",
                ));
            }
            commit.record(Change::KeyCreate {
                access_key: root_key.clone(),
                principal: Principal::root(),
                expires: None,
            });
        }
        if key.map_or(access_key == root_key, |key| key.revoked.is_none()) {
            commit.record(Change::KeyRevoke { access_key: access_key.to_owned() });
        }
        tx.commit(commit).await?;
        let unknown = || Code::NotFound.because(format!("no key {access_key:?} was issued; see `lakegate key list`"));
        let info = KeyInfo::of(&tx, row.get(&tx).await?.ok_or_else(unknown)?).await?;
        tx.finish_shipped().await.map(|()| info)
    }

    /// Transactions' keys are not issued keys, and are passed over.
    pub(super) async fn note_key_uses(&self, uses: BTreeMap<String, Time>) -> Result<()> {
        let mut tx = self.store.begin().await?;
        for (access_key, time) in uses {
            let row = LAST_USES.row().bytes(&access_key);
            if KEYS.row().bytes(&access_key).exists(&tx).await? && row.get(&tx).await? < Some(time) {
                row.put(&mut tx, &time)?;
            }
        }
        tx.finish().await
    }

    /// Begins a rotation, if the lake was recognised by the previous master key.
    pub(in crate::gate) async fn record_master_key(&self) -> Result<()> {
        let (mut tx, master) = (self.store.begin().await?, self.master_print());
        if LAKE.row().get(&tx).await?.is_none_or(|lake| lake.master == master) {
            return Ok(());
        }
        let mut commit = Commit::by(Principal::root());
        commit.record(Change::MasterKey { master });
        tx.commit(commit).await?;
        tx.finish_shipped().await?;
        tracing::info!("the master key was rotated; `lakegate key list` shows the keys to replace");
        Ok(())
    }
}
