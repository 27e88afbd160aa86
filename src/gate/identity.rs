//! Who is asking: with a principal's key, a session's or a transaction's.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Gate;
use super::records::{Session, Transaction};
use crate::model::{Action, Code, Digest, Error, Id, ObjectKey, Principal, Result, Version};
use crate::rules::{Authority, Resource, Rules};
use crate::store::catalog::{HEAD, Head, KEYS, Overlay};
use crate::store::kv::{Ahead, Source};
use crate::store::ledger::Record;
use crate::store::{Commit, Tx};

/// A transaction's access key is this, followed by its id.
const TRANSACTION_KEY: &str = "LT";
/// A session's is this, followed by an id that nothing else has.
const SESSION_KEY: &str = "LS";

/// What a request names as its credentials.
#[derive(Clone, Copy)]
pub struct Presented<'a> {
    pub access_key: &'a str,
    /// A session's token. With any other key it is ignored.
    pub token: Option<&'a str>,
}

/// Whoever signed one request.
#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    pub access_key: String,
    /// Set when the key is a transaction's.
    pub(super) transaction: Option<Arc<Transaction>>,
    /// Set when it is a session's.
    pub(super) session: Option<Arc<Session>>,
    /// Those of its principal's groups that the rules name.
    pub(super) groups: Vec<Principal>,
    /// The version that its first look at the lake was fixed at, if at any.
    pub(super) snapshot: Arc<OnceLock<Option<Version>>>,
    /// What the request was given a permit to read, until the access log takes it.
    pub(super) read: Arc<Mutex<Option<Read>>>,
    /// The same, for a write that was taken as a repeat although its bytes differ.
    pub(super) gzip_repeat: Arc<Mutex<Option<GzipRepeat>>>,
    /// What was read with its identity, until its first look at the lake takes it.
    pub(super) ahead: Arc<Mutex<Option<Ahead>>>,
}

#[derive(Debug)]
pub enum Read {
    File {
        bucket: String,
        key: ObjectKey,
    },
    /// A file that it was not allowed to read.
    Denied {
        bucket: String,
        key: ObjectKey,
    },
    /// Files of the main bucket below this prefix, or what comes from inside them.
    Under(String),
}

/// A gzip file that was sent again with another time in its header.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct GzipRepeat {
    /// Of the file that stays.
    #[schema(value_type = Option<String>)]
    pub stored_sha256: Option<Digest>,
    #[schema(value_type = Option<String>)]
    pub sent_sha256: Option<Digest>,
}

/// A caller that signed with a principal's own key or session. A transaction's key works only on files, and cannot be one.
#[derive(Clone, Debug)]
pub struct OwnCaller(Caller);

impl Deref for OwnCaller {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

impl Caller {
    pub fn commit(&self) -> Commit {
        let mut commit = Commit::by(self.principal.clone());
        commit.access_key = Some(self.access_key.clone());
        commit
    }

    pub(super) fn transaction_id(&self) -> Option<Id> {
        self.transaction.as_ref().map(|transaction| transaction.id)
    }

    /// Where its scratch lies.
    pub(super) fn scratch(&self) -> Overlay {
        self.transaction_id().map_or_else(|| Overlay::Scratch(self.principal.workspace()), Overlay::TransactionScratch)
    }

    pub(super) fn authority(&self) -> Authority {
        Authority::Caller(self.principal.clone())
    }

    pub fn own(self) -> Result<OwnCaller> {
        match self.transaction {
            Some(_) => {
                Err(Code::AccessDenied.because("a transaction's key works only on files; use your own key for this"))
            }
            None => Ok(OwnCaller(self)),
        }
    }
}

impl OwnCaller {
    /// Commits one change in this caller's name.
    pub async fn record(&self, tx: &mut Tx, record: Record) -> Result<Version> {
        let mut commit = self.commit();
        commit.record(record);
        tx.commit(commit).await
    }

    /// Requires `action` on the whole lake.
    pub fn require(&self, rules: &Rules, action: Action) -> Result<()> {
        rules.require_under(&self.principal, action, Resource::main(""))
    }

    /// Requires the right to audit everything under a prefix, which its admins have too.
    pub fn require_audit(&self, rules: &Rules, prefix: &str) -> Result<()> {
        let require = |action| rules.require_under(&self.principal, action, Resource::parse(prefix));
        require(Action::Admin).or_else(|_| require(Action::Audit))
    }

    /// Requires the right to see how the lake is run, which its admins and auditors have.
    pub fn require_oversight(&self, rules: &Rules) -> Result<()> {
        self.require_audit(rules, "")
    }
}

pub(super) fn transaction_key(id: Id) -> String {
    format!("{TRANSACTION_KEY}{id}").to_ascii_uppercase()
}

fn transaction_of(access_key: &str) -> Option<Id> {
    access_key.strip_prefix(TRANSACTION_KEY)?.parse().ok().filter(|id| transaction_key(*id) == access_key)
}

pub(super) fn session_key(id: Id) -> String {
    format!("{SESSION_KEY}{id}").to_ascii_uppercase()
}

pub(super) fn is_session_key(access_key: &str) -> bool {
    access_key.strip_prefix(SESSION_KEY).is_some_and(|id| id.len() == 32 && id.bytes().all(|it| it.is_ascii_hexdigit()))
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
            _ if is_session_key(access_key) || self.has_met(access_key) => true,
            Some(id) => Transaction::find(self.store.rows(), id).await?.is_some(),
            None => KEYS.row().bytes(access_key).exists(self.store.rows()).await?,
        };
        if known { Ok(self.secrets_of(access_key)) } else { Err(unknown_key()) }
    }

    /// The caller behind a key that needs no token.
    pub async fn identify(&self, access_key: &str) -> Result<Caller> {
        self.identify_with(Presented { access_key, token: None }).await
    }

    /// The caller behind a key whose signature has been checked. Every request of every front end starts here.
    pub async fn identify_with(&self, presented: Presented<'_>) -> Result<Caller> {
        self.identify_from(self.store.rows(), presented).await
    }

    /// The same caller on current facts, for a request that waits.
    pub async fn identify_again(&self, caller: &Caller) -> Result<Caller> {
        self.store.require_unfenced()?;
        self.identify_at(self.store.rows(), None, &caller.access_key, caller.session.clone()).await
    }

    pub(super) async fn identify_from(&self, source: &dyn Source, presented: Presented<'_>) -> Result<Caller> {
        // Once another catalog has the bucket, this one's files, keys and grants are all out of date.
        self.store.require_unfenced()?;
        let session = self.session_of(presented)?;
        session.iter().try_for_each(|session| session.require_unexpired(self.store.now()))?;
        self.identify_at(source, None, presented.access_key, session).await
    }

    fn session_of(&self, Presented { access_key, token }: Presented) -> Result<Option<Arc<Session>>> {
        let is_session = is_session_key(access_key) && access_key != self.settings.root_access_key;
        is_session.then(|| self.open_token(access_key, token)).transpose()
    }

    /// The principal that a key belongs to, in force or not, and for a transaction's the key that began it.
    pub(super) async fn holder_of(&self, presented: Presented<'_>) -> Result<Option<(Principal, Option<String>)>> {
        let (rows, access_key) = (self.store.rows(), presented.access_key);
        Ok(match (self.session_of(presented)?, transaction_of(access_key)) {
            _ if access_key == self.settings.root_access_key => Some((Principal::root(), None)),
            (Some(session), _) => Some((session.principal.clone(), None)),
            (_, Some(id)) => Transaction::find(rows, id).await?.map(|it| (it.principal, Some(it.owner_key))),
            _ => KEYS.row().bytes(access_key).get(rows).await?.map(|key| (key.principal, None)),
        })
    }

    /// The caller behind a key that needs no token, on current facts.
    pub(super) async fn identify_in(&self, tx: &Tx, access_key: &str) -> Result<Caller> {
        self.identify_at(tx, Some(tx.head()), access_key, None).await
    }

    /// A session's expiry is not looked at: as at AWS, a request that began in time runs to its end.
    pub(super) async fn identify_at(
        &self,
        source: &dyn Source,
        head: Option<&Head>,
        access_key: &str,
        session: Option<Arc<Session>>,
    ) -> Result<Caller> {
        let id = transaction_of(access_key).filter(|_| access_key != self.settings.root_access_key);
        let transaction = match id {
            Some(id) => Some(Arc::new(Transaction::find(source, id).await?.ok_or_else(unknown_key)?)),
            None => None,
        };
        let (principal, groups) = match transaction.as_ref().map_or(&session, |it| &it.session) {
            Some(session) => {
                let head = match head {
                    Some(head) => *head,
                    None => HEAD.row().get(source).await?.unwrap_or_default(),
                };
                let policy = self.store.policy_under(&head, source).await?;
                session.require_trusted(&policy)?;
                let who = transaction.as_ref().map_or(&session.principal, |it| &it.principal);
                // Anybody may have an account at a provider, so one that the rules do not name is not let in at all.
                if !policy.rules.knows(who) {
                    let fault = format!("no grant names {who} or a group of it; ask an admin for one");
                    return Err(Code::AccessDenied.because(fault));
                }
                (who.clone(), policy.rules.named_groups(who))
            }
            None => {
                let key = transaction.as_ref().map_or(access_key, |it| &it.owner_key);
                (self.holder_in_force(source, key).await?, Vec::new())
            }
        };
        if let Some(transaction) = &transaction {
            transaction.require_open(self.store.now())?;
        }
        Ok(Caller {
            principal,
            access_key: access_key.to_owned(),
            transaction,
            session,
            groups,
            snapshot: Arc::default(),
            read: Arc::default(),
            gzip_repeat: Arc::default(),
            ahead: Arc::default(),
        })
    }

    async fn holder_in_force(&self, source: &dyn Source, access_key: &str) -> Result<Principal> {
        // Root's own key has a record only once it has been switched off.
        let key = match KEYS.row().bytes(access_key).get(source).await? {
            None if access_key == self.settings.root_access_key => return Ok(Principal::root()),
            key => key.ok_or_else(unknown_key)?,
        };
        let (how, when) = match (key.revoked, key.expires) {
            (Some(when), _) if key.removed => ("was revoked, with the removal of its principal or its issuer,", when),
            (Some(when), _) => ("was revoked", when),
            (_, Some(when)) if when <= self.store.now() => ("expired", when),
            _ => return Ok(key.confined.map_or_else(|| key.principal.clone(), |it| key.principal.confined(it))),
        };
        Err(Code::InvalidAccessKeyId
            .because(format!("key {access_key} {how} at {when:.0}; ask an admin for a new one")))
    }
}
