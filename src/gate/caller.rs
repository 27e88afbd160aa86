//! Who is asking. Secrets derive from the master key, so none is stored.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Gate;
use super::transaction::Transaction;
use crate::model::{Action, Code, Error, Hash, Id, Principal, Result, Time, Version};
use crate::rules::{Resource, Rules};
use crate::store::catalog::{KEYS, Overlay};
use crate::store::kv::Source;
use crate::store::ledger::Change;
use crate::store::{Commit, Seal, Tx};

/// A transaction's access key is this, followed by its id.
const TRANSACTION_KEY: &str = "LT";
const SECRET_BYTES: usize = 20;
const SECRET_KEY: &str = "secret key";
const MASTER_PRINT: &str = "master key print";

#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    pub access_key: String,
    /// Set when the key is a transaction's.
    pub(super) transaction: Option<Arc<Transaction>>,
    /// When its request began.
    pub(super) since: Time,
}

impl Caller {
    pub(super) fn commit(&self) -> Commit {
        let mut commit = Commit::by(self.principal.clone());
        commit.access_key = Some(self.access_key.clone());
        commit
    }

    /// Commits one change in this caller's name.
    pub(super) async fn record(&self, tx: &mut Tx, change: Change) -> Result<Version> {
        let mut commit = self.commit();
        commit.record(change);
        tx.commit(commit).await
    }

    pub(super) fn transaction_id(&self) -> Option<Id> {
        self.transaction.as_ref().map(|transaction| transaction.id)
    }

    /// Where its scratch lies.
    pub(super) fn scratch(&self) -> Overlay {
        self.transaction_id().map_or_else(|| Overlay::Scratch(self.principal.clone()), Overlay::TransactionScratch)
    }

    /// A transaction's key reads and writes files, and nothing else.
    pub fn require_own_key(&self) -> Result<()> {
        match self.transaction {
            Some(_) => {
                Err(Code::AccessDenied.because("a transaction's key works only on files; use your own key for this"))
            }
            None => Ok(()),
        }
    }

    /// Requires `action` on the whole lake.
    pub(super) fn require(&self, rules: &Rules, action: Action) -> Result<()> {
        self.require_own_key()?;
        rules.require_under(&self.principal, action, Resource::main(""))
    }

    /// Requires the right to see how the lake is run, which admins and auditors have.
    pub(super) fn require_oversight(&self, rules: &Rules) -> Result<()> {
        self.require(rules, Action::Admin).or_else(|_| self.require(rules, Action::Audit))
    }
}

pub(super) fn transaction_key(id: Id) -> String {
    format!("{TRANSACTION_KEY}{id}").to_ascii_uppercase()
}

fn transaction_of(access_key: &str) -> Option<Id> {
    access_key.strip_prefix(TRANSACTION_KEY)?.parse().ok().filter(|id| transaction_key(*id) == access_key)
}

fn derive_from(master: &[u8; 32], purpose: &str, subject: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(master).expect("HMAC takes a key of any length");
    mac.chain_update(purpose).chain_update([0]).chain_update(subject).finalize().into_bytes().into()
}

fn unknown_key() -> Error {
    Code::InvalidAccessKeyId.because("this lake has no such access key; ask an admin for one (`lakegate key create`)")
}

impl Gate {
    /// The secrets that a request with this key may be signed with. Whether the key is in force is for `identify`.
    pub async fn secrets(&self, access_key: &str) -> Result<Vec<String>> {
        if access_key == self.settings.root_access_key {
            return Ok(vec![self.settings.root_secret_key.clone()]);
        }
        let known = match transaction_of(access_key) {
            Some(id) => Transaction::find(self.store.rows(), id).await?.is_some(),
            None => KEYS.row().bytes(access_key).exists(self.store.rows()).await?,
        };
        let secrets = self.derive_all(SECRET_KEY, access_key).map(|secret| hex::encode(&secret[..SECRET_BYTES]));
        if known { Ok(secrets.collect()) } else { Err(unknown_key()) }
    }

    /// The caller behind a key whose signature has been checked.
    pub async fn identify(&self, access_key: &str) -> Result<Caller> {
        self.identify_in(self.store.rows(), access_key).await
    }

    /// The principal that a key belongs to, in force or not, so that its refusals can be recorded.
    pub async fn holder_of(&self, access_key: &str) -> Result<Option<Principal>> {
        Ok(match transaction_of(access_key) {
            Some(id) => Transaction::find(self.store.rows(), id).await?.map(|transaction| transaction.principal),
            None => KEYS.row().bytes(access_key).get(self.store.rows()).await?.map(|key| key.principal),
        })
    }

    pub(super) async fn identify_in(&self, source: &dyn Source, access_key: &str) -> Result<Caller> {
        let id = transaction_of(access_key).filter(|_| access_key != self.settings.root_access_key);
        let transaction = match id {
            Some(id) => Some(Arc::new(Transaction::find(source, id).await?.ok_or_else(unknown_key)?)),
            None => None,
        };
        let principal =
            self.holder_in_force(source, transaction.as_ref().map_or(access_key, |it| &it.owner_key)).await?;
        if let Some(transaction) = &transaction {
            transaction.require_open(self.store.now())?;
        }
        Ok(Caller { principal, access_key: access_key.to_owned(), since: self.store.now(), transaction })
    }

    async fn holder_in_force(&self, source: &dyn Source, access_key: &str) -> Result<Principal> {
        // Root's own key has a record only once it has been switched off.
        let key = match KEYS.row().bytes(access_key).get(source).await? {
            None if access_key == self.settings.root_access_key => return Ok(Principal::root()),
            key => key.ok_or_else(unknown_key)?,
        };
        let (how, when) = match (key.revoked, key.expires) {
            (Some(when), _) => ("was revoked", when),
            (_, Some(when)) if when <= self.store.now() => ("expired", when),
            _ => return Ok(key.principal),
        };
        Err(Code::InvalidAccessKeyId
            .because(format!("key {access_key} {how} at {when:.0}; ask an admin for a new one")))
    }

    pub(super) fn secret_of(&self, access_key: &str) -> String {
        hex::encode(&self.derive(SECRET_KEY, access_key)[..SECRET_BYTES])
    }

    pub(super) fn master_print(&self) -> Hash {
        Hash(self.derive(MASTER_PRINT, ""))
    }

    pub(super) fn master_prints(&self) -> impl Iterator<Item = Hash> {
        self.derive_all(MASTER_PRINT, "").map(Hash)
    }

    /// The keys for one purpose under each master key that this gateway has, the present one first.
    pub(super) fn seals(&self, purpose: &str) -> Vec<Seal> {
        self.derive_all("seal", purpose).map(Seal).collect()
    }

    /// A secret for one purpose, from which no other can be worked out.
    pub(super) fn derive(&self, purpose: &str, subject: &str) -> [u8; 32] {
        derive_from(&self.settings.master_key, purpose, subject)
    }

    /// That secret, and then, during a rotation, the one that the previous master key gave.
    pub(super) fn derive_all(&self, purpose: &str, subject: &str) -> impl Iterator<Item = [u8; 32]> {
        let masters = std::iter::once(&self.settings.master_key).chain(&self.settings.previous_master_key);
        masters.map(move |master| derive_from(master, purpose, subject))
    }
}
