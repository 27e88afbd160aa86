//! Transactions: an overlay on a fixed version, chosen by a key pair, that commits whole or not at all.

mod commit;
mod record;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::commit::Committed;
pub(super) use self::commit::permit;
pub use self::record::State;
pub(super) use self::record::{CLOSED, DRAINING, TRANSACTIONS, Transaction};
use super::caller::transaction_key;
use super::history::resolve;
use super::{Caller, DiffLine, Gate, quota};
use crate::model::units::{parse_duration, show_duration};
use crate::model::{Action, Code, Id, ObjectKey, Principal, Ref, Result, Time, Version, limits};
use crate::rules::Rules;
use crate::store::Tx;
use crate::store::catalog::{Overlay, PINS, View};
use crate::store::kv::{Source, successor};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Begin {
    /// Folders that start empty, and are swapped at commit.
    pub replace: Vec<String>,
    /// Lets the commit leave a replaced folder without files.
    pub allow_empty: bool,
    /// A version, time or tag. The transaction is then read-only.
    #[schema(value_type = Option<String>)]
    pub at: Option<Ref>,
    /// How long it stays open without a renewal, such as `1h`.
    pub ttl: Option<String>,
    pub message: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Begun {
    pub id: Id,
    pub access_key: String,
    pub secret_key: String,
    pub base_version: Version,
    #[schema(value_type = String)]
    pub expires: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TransactionInfo {
    pub id: Id,
    pub state: State,
    pub principal: Principal,
    pub base_version: Version,
    #[schema(value_type = String)]
    pub created: Time,
    #[schema(value_type = String)]
    pub expires: Time,
    pub replace: Vec<String>,
    pub message: Option<String>,
    /// The keys that it changes, and the bytes that it writes.
    pub files: u64,
    pub bytes: u64,
    /// The version that it made.
    pub version: Option<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TransactionDetail {
    #[serde(flatten)]
    pub info: TransactionInfo,
    pub changes: Vec<DiffLine>,
    pub next: Option<String>,
}

impl Gate {
    pub async fn begin(&self, caller: &Caller, begin: Begin) -> Result<Begun> {
        caller.require_own_key()?;
        let ttl = checked_ttl(
            begin.ttl.as_deref().map(parse_duration).transpose()?.unwrap_or(limits::TRANSACTION_TTL_DEFAULT),
        )?;
        if begin.message.as_ref().is_some_and(|message| message.len() > limits::NOTE_BYTES) {
            return Err(Code::LimitExceeded.because(format!("a message has at most {} bytes", limits::NOTE_BYTES)));
        }
        if begin.at.is_some() && !begin.replace.is_empty() {
            return Err(Code::ReadOnlySnapshot
                .because("a transaction in the past cannot replace anything; drop `at` or `replace`"));
        }
        let replace = folders(&begin.replace)?;
        if begin.at.is_none() {
            self.catch_up_for(&caller.principal, &[Action::List, Action::Read, Action::Write], "").await?;
        }

        let mut tx = self.store.begin().await?;
        let (policy, principal) = (tx.policy().await?, caller.principal.clone());
        replace.iter().try_for_each(|prefix| policy.rules.admit_replace(&principal, prefix))?;
        let base = match &begin.at {
            Some(at) => resolve(&tx, tx.head(), at).await?,
            None => tx.head().version,
        };
        quota::TRANSACTIONS.take(&mut tx, &principal).await?;
        let (id, created) = (self.store.new_id(), self.store.now());
        let transaction = Transaction {
            id,
            principal,
            owner_key: caller.access_key.clone(),
            base,
            read_only: begin.at.is_some(),
            replace,
            allow_empty: begin.allow_empty,
            message: begin.message,
            created,
            ttl,
            expires: created + ttl,
            state: State::Open,
            result: None,
            bytes: 0,
        };
        TRANSACTIONS.of(id).put(&mut tx, &transaction)?;
        PINS.of(id).put(&mut tx, &base)?;
        let access_key = transaction_key(id);
        let begun = Begun {
            id,
            secret_key: self.secret_of(&access_key),
            access_key,
            base_version: base,
            expires: transaction.expires,
        };
        tx.conclude(Ok(begun)).await
    }

    /// The transaction, and a page of what it changes or changed.
    pub async fn transaction(&self, caller: &Caller, id: Id, after: Option<&str>) -> Result<TransactionDetail> {
        let rows = self.store.rows();
        let transaction = owned(rows, &self.store.policy().await?.rules, caller, id).await?;
        let info = self.describe(rows, &transaction).await?;
        let page = match (info.state, &transaction.result) {
            (State::Open, _) => self.staged_changes(&transaction, after).await?,
            (_, Some(result)) if result.written + result.deleted > 0 => self.changes_of(result.version, after).await?,
            _ => super::Page { items: Vec::new(), next: None },
        };
        Ok(TransactionDetail { info, changes: page.items, next: page.next })
    }

    /// The caller's open transactions; an admin gets everybody's.
    pub async fn transactions(&self, caller: &Caller) -> Result<Vec<TransactionInfo>> {
        caller.require_own_key()?;
        let (policy, mut infos) = (self.store.policy().await?, Vec::new());
        for transaction in Transaction::all_open(self.store.rows()).await? {
            if transaction.state_at(self.store.now()) == State::Open
                && may_manage(&policy.rules, caller, &transaction).is_ok()
            {
                infos.push(self.describe(self.store.rows(), &transaction).await?);
            }
        }
        Ok(infos)
    }

    /// Aborting twice, or after expiry, is harmless.
    pub async fn abort(&self, caller: &Caller, id: Id) -> Result<TransactionInfo> {
        let (mut tx, mut transaction) = self.begin_with(caller, id).await?;
        match transaction.state_at(tx.now()) {
            State::Committed => transaction.require_open(tx.now())?,
            State::Open => transaction.close(&mut tx, State::Aborted).await?,
            State::Aborted | State::Expired => {}
        }
        let info = self.describe(&tx, &transaction).await;
        tx.conclude(info).await
    }

    /// Keeps it open for `ttl` from now, or for as long as it was first given.
    pub async fn renew(&self, caller: &Caller, id: Id, ttl: Option<Duration>) -> Result<TransactionInfo> {
        let (mut tx, mut transaction) = self.begin_with(caller, id).await?;
        transaction.require_open(tx.now())?;
        transaction.ttl = checked_ttl(ttl.unwrap_or(transaction.ttl))?;
        transaction.expires = tx.now() + transaction.ttl;
        TRANSACTIONS.of(id).put(&mut tx, &transaction)?;
        let info = self.describe(&tx, &transaction).await;
        tx.conclude(info).await
    }

    async fn begin_with(&self, caller: &Caller, id: Id) -> Result<(Tx, Transaction)> {
        let tx = self.store.begin().await?;
        let transaction = owned(&tx, &tx.policy().await?.rules, caller, id).await?;
        Ok((tx, transaction))
    }

    async fn describe(&self, source: &dyn Source, transaction: &Transaction) -> Result<TransactionInfo> {
        let state = transaction.state_at(self.store.now());
        let (files, bytes) = match &transaction.result {
            Some(result) => (result.written + result.deleted, transaction.bytes),
            None if state == State::Open => {
                Overlay::Changes(transaction.id).usage(source).await.map(|it| (it.files, it.bytes))?
            }
            None => (0, 0),
        };
        let Transaction { id, principal, base, created, expires, replace, message, result, .. } = transaction.clone();
        let version = result.map(|result| result.version);
        Ok(TransactionInfo {
            id,
            state,
            principal,
            base_version: base,
            created,
            expires,
            replace,
            message,
            files,
            bytes,
            version,
        })
    }

    async fn staged_changes(&self, transaction: &Transaction, after: Option<&str>) -> Result<super::Page<DiffLine>> {
        let from = hex::decode(after.unwrap_or_default()).map_err(|_| super::admin::bad_cursor())?;
        let (rows, policy) = (self.store.rows(), self.store.policy().await?);
        let page = Overlay::Changes(transaction.id).layers().range(rows, &from, None, limits::PAGE).await?;
        let next = page.get(limits::PAGE - 1).map(|last| hex::encode(successor(&last.rest)));
        let mut items = Vec::with_capacity(page.len());
        for found in page {
            let address = found.address()?;
            let existed = View::names_at(address.bucket, transaction.base).committed(rows, &address).await?.is_some();
            items.push(DiffLine::new(
                policy.name_of(&address),
                existed,
                found.value.into_entry().map(|entry| entry.object.size),
            ));
        }
        Ok(super::Page { items, next })
    }
}

async fn owned(source: &dyn Source, rules: &Rules, caller: &Caller, id: Id) -> Result<Transaction> {
    caller.require_own_key()?;
    let transaction = Transaction::find(source, id).await?.ok_or_else(|| {
        let memory = show_duration(limits::TRANSACTION_MEMORY);
        Code::NotFound.because(format!("there is no transaction {id}; a closed one is forgotten after {memory}"))
    })?;
    may_manage(rules, caller, &transaction).map(|()| transaction)
}

fn may_manage(rules: &Rules, caller: &Caller, transaction: &Transaction) -> Result<()> {
    if transaction.principal == caller.principal { Ok(()) } else { caller.require(rules, Action::Admin) }
}

fn checked_ttl(ttl: Duration) -> Result<Duration> {
    if ttl.is_zero() || ttl > limits::TRANSACTION_TTL {
        let limit = show_duration(limits::TRANSACTION_TTL);
        return Err(Code::InvalidArgument
            .because(format!("a transaction's ttl must be above zero and at most {limit}; renew it for longer")));
    }
    Ok(ttl)
}

/// The prefixes in order, none inside another.
fn folders(prefixes: &[String]) -> Result<Vec<String>> {
    if prefixes.len() > limits::TRANSACTION_REPLACES {
        return Err(Code::LimitExceeded
            .because(format!("a transaction replaces at most {} folders", limits::TRANSACTION_REPLACES)));
    }
    let mut folders = prefixes.iter().map(|prefix| folder(prefix)).collect::<Result<Vec<_>>>()?;
    folders.sort();
    folders.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
    Ok(folders)
}

/// A prefix to be swapped is a folder, with or without its slash: `month=1` must not take in `month=10`.
fn folder(prefix: &str) -> Result<String> {
    let key = ObjectKey::new(prefix)?;
    super::admin::check_prefix(prefix)?;
    Ok(if key.is_marker() { key.into() } else { format!("{key}/") })
}
