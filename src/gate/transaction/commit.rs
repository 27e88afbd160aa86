//! Publishes a transaction as one version. Only pointers move, and the first committer wins.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use super::conflicts::require_no_conflict;
use super::plan::{AHEAD_ROWS, Plan, is_flag, under};
use crate::gate::Gate;
use crate::gate::identity::{OwnCaller, transaction_key};
use crate::gate::preparation::Preparation;
use crate::gate::records::{Committed, READS, State, TRANSACTIONS, Transaction, quota};
use crate::model::{Action, Address, BucketId, Code, Id, Result};
use crate::rules::{Authority, Op, Resource};
use crate::store::catalog::{ABSORBED, Edge, KEYS, LIVE, Overlay, Policy, RETIRED};
use crate::store::kv::Wanted;
use crate::store::ledger::Record;
use crate::store::{Commit, Tx};
use crate::tabular::Place;
use crate::tabular::limits::EDGES;

const LIFTED_AT_ONCE: usize = 4;
/// A result names as many dropped partitions as fit in this.
const DROPPED_BYTES: usize = 16 << 10;

/// A refusal or a conflict publishes nothing, and leaves the transaction open.
pub async fn commit(gate: &Gate, caller: &OwnCaller, id: Id) -> Result<Committed> {
    let (policy, mut ready) = (gate.store.policy().await?, Preparation::new(gate));
    let (rules, transaction) = (&policy.rules, super::owned(gate.store.rows(), &policy.rules, caller, id).await?);
    let is_open = transaction.state == State::Open;
    // What direct jobs wrote since the transaction began must count as a conflict too.
    if !rules.migrating_under("").is_empty() {
        gate.catch_up_for(&transaction.principal, &[Action::Write], "").await?;
    }
    if rules.zones().iter().any(|zone| zone.schema_compatible) && is_open {
        let mut pages = Overlay::Changes(id).layers().pages();
        while let Some(page) = pages.next(gate.store.rows()).await? {
            let mut files = Vec::new();
            for found in page {
                let (Address { bucket, key }, entry) = (found.address()?, found.value.into_entry());
                let is_guarded = bucket.is_main() && rules.guards_schema(Resource::main(&key));
                files.extend(entry.filter(|_| is_guarded).map(|entry| (key, entry.object, None)));
            }
            ready.footers.read(&gate.store, files).await?;
        }
    }
    let mut rowless = HashSet::new();
    for prefix in transaction.replace.iter().filter(|_| is_open && !transaction.allow_empty) {
        note_rowless(gate, &policy, id, prefix, &mut rowless).await?;
    }
    if caller.principal != transaction.principal {
        ready.examined.shown_to(&caller.principal);
    }
    let mut tx = gate.store.draft().await?;
    loop {
        let outcome = publish(gate, &mut tx, caller, id, &rowless, &mut ready).await;
        tx = match tx.conclude_or_retry(outcome).await {
            Ok(ControlFlow::Break(committed)) => return Ok(committed),
            Ok(ControlFlow::Continue(next)) => next,
            Err(_) if ready.prepare().await? => gate.store.begin().await?,
            Err(refusal) => return Err(refusal),
        };
    }
}

/// Notes the staged files under a prefix that hold no row, up to the first that may hold one.
async fn note_rowless(gate: &Gate, policy: &Policy, id: Id, prefix: &str, rowless: &mut HashSet<Id>) -> Result<()> {
    let mut pages = Overlay::Changes(id).layers().number(BucketId::MAIN.0).bytes(prefix).pages();
    while let Some(page) = pages.next(gate.store.rows()).await? {
        for found in page {
            let address = under(prefix, &found.rest)?;
            let Some(entry) = found.value.into_entry().filter(|_| !is_flag(policy, &address)) else { continue };
            // Readers pass over a checksum or a summary beside the data, but a table format's log may be all that is new.
            let is_aside = Place::of(&address.key).is_none() && address.key.name().starts_with(['.', '_']);
            if !is_aside && !gate.store.is_rowless(&address.key, &entry.object).await? {
                return Ok(());
            }
            rowless.insert(entry.object.content);
        }
    }
    Ok(())
}

/// A job whose key died was cut off at some point, or was an intruder's; either way its files must not appear.
async fn require_live_key(gate: &Gate, tx: &Tx, id: Id) -> Result<()> {
    match gate.identify_in(tx, &transaction_key(id)).await {
        Err(dead) if dead.code == Code::InvalidAccessKeyId => Err(Code::TransactionClosed
            .because(format!("the key that began transaction {id} no longer works; abort it and run the job again"))),
        other => other.map(drop),
    }
}

/// Gives nothing if `tx` is a draft that was overtaken.
async fn publish(
    gate: &Gate,
    tx: &mut Tx,
    caller: &OwnCaller,
    id: Id,
    rowless: &HashSet<Id>,
    ready: &mut Preparation<'_>,
) -> Result<Option<Committed>> {
    let (policy, overlay) = (tx.policy().await?, Overlay::Changes(id));
    let mut own_rows =
        vec![TRANSACTIONS.of(id).into_key(), overlay.usage_row(), KEYS.row().bytes(&caller.access_key).into_key()];
    let (ranges, limit) = (vec![overlay.layers().span(&[]), READS.of(id).span(&[])], AHEAD_ROWS);
    tx.fetch_ahead(Wanted { keys: own_rows.clone(), ranges, folders: None, limit }).await?;
    let transaction = super::owned(tx, &policy.rules, caller, id).await?;
    if transaction.result.is_some() {
        return Ok(transaction.result);
    }
    own_rows.push(KEYS.row().bytes(&transaction.owner_key).into_key());
    own_rows.push(quota::TRANSACTIONS.row(&transaction.principal).into_key());
    require_live_key(gate, tx, id).await?;
    let usage = overlay.usage(tx).await?;
    let plan = Plan::of(tx, &policy, &transaction, rowless).await?;
    require_no_conflict(tx, &policy, caller, &transaction, &plan).await?;
    plan.emptied.clone().map_or(Ok(()), Err)?;
    let replaced = ready.footers.note_replaced(tx, &|address| plan.files.contains_key(address)).await?;
    let prefixes = [plan.prefixes(), replaced].concat();
    let Plan { files: plan, staged, dropped, .. } = plan;

    if gate.store.is_shared() {
        let rows: Vec<_> = plan
            .keys()
            .flat_map(|it| [LIVE.at(it).into_key(), RETIRED.at(it).into_key(), ABSORBED.at(it).into_key()])
            .collect();
        tx.prefetch(rows.into_iter()).await?;
    }
    let (mut commit, mut bytes) = (caller.commit(), 0);
    commit.principal = transaction.principal.clone();
    commit.begun_with = Some(transaction.owner_key.clone()).filter(|key| *key != caller.access_key);
    (commit.transaction, commit.message) = (Some(transaction.id), transaction.message.clone());
    commit.examined = ready.examined.clone();
    let mut result = dropping(&policy, caller, dropped);
    let (by, mut datasets) = (&Authority::Caller(transaction.principal.clone()), BTreeSet::new());
    let is_writer = caller.principal == transaction.principal;
    let schemas = ready.footers.check(tx, &caller.principal, is_writer).await?;
    for (address, object) in plan {
        match object {
            Some(object) => {
                datasets.extend(
                    Place::of(&address.key).filter(|_| address.bucket.is_main()).map(|it| it.dataset.to_owned()),
                );
                result.written += 1;
                bytes += object.size;
                let permit = tx.permit_file(by, &address, &object, &schemas).await;
                let told =
                    |refusal| if is_writer { refusal } else { policy.tell(&caller.principal, &address, refusal) };
                commit.put(permit.map_err(told)?, object, None);
            }
            None if LIVE.at(&address).exists(tx).await? || ABSORBED.at(&address).exists(tx).await? => {
                result.deleted += 1;
                let permit = tx.permit(by, &address, Op::Delete).await;
                commit.delete(permit.map_err(|refusal| policy.tell(&caller.principal, &address, refusal))?);
            }
            None => {}
        }
        tokio::task::coop::consume_budget().await;
    }
    // This only reads ahead. The verdict that counts is the commit's own, which has the trims too.
    if tx.is_draft() {
        let _ = tx.try_checks(&commit).await;
    }
    if !tx.take_turn(&commit, &prefixes, &own_rows).await? || overlay.usage(tx).await? != usage {
        return Ok(None);
    }
    require_live_key(gate, tx, id).await?;
    let schemas = ready.footers.check(tx, &caller.principal, is_writer).await?;
    if !schemas.all_fit() {
        return Ok(None);
    }
    schemas.remember(tx)?;
    ready.add_to(tx, by, &mut commit).await?;
    observe_lineage(tx, id, &datasets, &mut commit).await?;
    result.version = tx.commit(commit).await?;
    // What a larger one staged is freed in the background.
    for address in
        staged.iter().filter(|_| staged.len() <= LIFTED_AT_ONCE && !gate.store.is_applying()).collect::<Vec<_>>()
    {
        tx.lift(&overlay, address).await?;
    }
    let mut transaction = Transaction { result: Some(result.clone()), bytes, ..transaction };
    transaction.close(tx, State::Committed).await.map(|()| Some(result))
}

fn dropping(policy: &Policy, caller: &OwnCaller, dropped: BTreeSet<String>) -> Committed {
    let (count, mut bytes) = (dropped.len() as u64, 0);
    let listed =
        dropped.into_iter().filter(|it| policy.rules.allows_below(&caller.principal, Action::List, Resource::main(it)));
    let named = listed.take_while(|partition| {
        bytes += partition.escape_default().count() + 3;
        bytes <= DROPPED_BYTES
    });
    Committed {
        dropped_partitions: named.collect(),
        dropped_count: (count > 0).then_some(count),
        ..Committed::default()
    }
}

/// Adds to the commit the edges of lineage that it is the first to show: from each dataset read to each one written.
async fn observe_lineage(tx: &Tx, transaction: Id, written: &BTreeSet<String>, commit: &mut Commit) -> Result<()> {
    let read = READS.of(transaction).all(tx).await?;
    let pairs = written.iter().flat_map(|dataset| read.iter().map(move |upstream| (dataset, upstream)));
    for (dataset, upstream) in pairs.filter(|(dataset, upstream)| dataset != upstream).take(EDGES).collect::<Vec<_>>() {
        let edge = Edge::between(tx, dataset, upstream).await?;
        if !edge.observed {
            commit.record(Record::Lineage(Edge { observed: true, ..edge }));
        }
    }
    Ok(())
}
