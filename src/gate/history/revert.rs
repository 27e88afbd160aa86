//! Undoes one commit in a new one. Only pointers move.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::restore::{conclude, end_try};
use crate::gate::Gate;
use crate::gate::identity::OwnCaller;
use crate::gate::records::Committed;
use crate::gate::site::resolve;
use crate::model::{Action, Address, Code, Entry, Ref, Result, Version, folder_of, limits};
use crate::rules::{Op, RecordedAuthority, Resource};
use crate::store::Tx;
use crate::store::catalog::{LIVE, ManagedTables, View, ancestors_of, history_of};
use crate::store::kv::Source;
use crate::store::ledger::{self, Change, Position};
use crate::store::statistics::{Examined, Footers};

/// A key that the commit changed, and what it held before.
struct Undo {
    address: Address,
    before: Option<Entry>,
}

pub async fn revert(gate: &Gate, caller: &OwnCaller, at: &Ref, dry_run: bool) -> Result<Committed> {
    gate.catch_up_for(&caller.principal, &[Action::Write], "").await?;
    let (rows, policy) = (gate.store.rows(), gate.store.policy().await?);
    let version = resolve(rows, &gate.store.head().await?, at, gate.store.now()).await?;
    let addresses = changed_by(rows, version).await?;
    let needs = [Action::List, Action::Read, Action::Write];
    let may = |it: &Address| {
        policy.resource(it).is_some_and(|on| needs.iter().all(|need| policy.rules.allows(&caller.principal, *need, on)))
    };
    if !addresses.iter().all(may) {
        return Err(Code::AccessDenied.because(format!(
            "{} lacks the list, read or write action on a file that {version} changed; ask an admin to revert it",
            caller.principal
        )));
    }
    let (mut footers, examined) = (Footers::default(), Examined::default());
    for page in undos(rows, &addresses, version).await?.chunks(limits::PAGE) {
        let guarded = page
            .iter()
            .filter(|it| it.address.bucket.is_main() && policy.rules.guards_schema(Resource::main(&it.address.key)));
        let files = guarded.filter_map(|it| Some((it.address.key.clone(), it.before.clone()?.object, None))).collect();
        footers.read(&gate.store, files).await?;
    }
    let mut tx = gate.store.draft().await?;
    loop {
        let outcome = publish(&mut tx, caller, (&addresses, version), (&footers, &examined), dry_run).await;
        match end_try(gate, tx, outcome, &examined, dry_run).await? {
            ControlFlow::Break(committed) => return Ok(committed),
            ControlFlow::Continue(next) => tx = next,
        }
    }
}

async fn changed_by(source: &dyn Source, version: Version) -> Result<Vec<Address>> {
    let (mut from, mut addresses) = (Position::start_of(version), Vec::new());
    while from.version == version {
        let page = ledger::changes_from(source, from, limits::PAGE).await?;
        let Some(last) = page.last() else { break };
        from = last.position.next();
        for recorded in page.into_iter().filter(|recorded| recorded.position.version == version) {
            let is_erasure = matches!(recorded.header.authority, Some(RecordedAuthority::Erasure(_)));
            match recorded.change {
                change if is_erasure || matches!(change, Change::Erase(_) | Change::Retire { .. }) => {
                    return Err(Code::InvalidRequest.because(format!("{version} is an erasure, which nothing undoes")));
                }
                Change::Put { bucket, key, .. } | Change::Delete { bucket, key } => {
                    addresses.push(Address { bucket, key })
                }
                _ => {}
            }
        }
    }
    if addresses.is_empty() {
        return Err(
            Code::InvalidRequest.because(format!("{version} changed no file; find the commit with `lakegate log`"))
        );
    }
    Ok(addresses)
}

async fn undos(source: &dyn Source, addresses: &[Address], version: Version) -> Result<Vec<Undo>> {
    let mut undos = Vec::with_capacity(addresses.len());
    for address in addresses {
        let before = View::at(address.bucket, Version(version.0 - 1)).committed(source, address).await?;
        undos.push(Undo { address: address.clone(), before });
    }
    Ok(undos)
}

fn message_of(reverted: Version) -> String {
    format!("revert {reverted}")
}

/// The first commit after `version` that changed the key.
async fn next_change(tx: &Tx, address: &Address, version: Version) -> Result<Option<Version>> {
    let past = history_of(address).range(tx, &version.next().0.to_be_bytes(), None, 1).await?.pop();
    let (live, past) = (LIVE.at(address).get(tx).await?, past.map(|found| found.value));
    let changes = past.into_iter().flat_map(|it| [it.entry.version, it.until]).chain(live.map(|it| it.version));
    Ok(changes.filter(|change| *change > version).min())
}

async fn require_unchanged(tx: &Tx, addresses: &[Address], version: Version) -> Result<()> {
    let (policy, mut changed) = (tx.policy().await?, Vec::new());
    for address in addresses {
        changed.extend(next_change(tx, address, version).await?.map(|later| (policy.name_of(address), later)));
    }
    let Some((first, later)) = changed.first() else { return Ok(()) };
    let others = if changed.len() > 1 { format!(" and {} more", changed.len() - 1) } else { String::new() };
    let remedy = match ledger::stamp(tx, *later).await?.header()?.message == Some(message_of(version)) {
        true => format!("{later} has reverted it already"),
        false => format!("revert the later commits first, back to {later}, or use `lakegate restore`"),
    };
    let fault = format!("{first}{others} changed after {version}; {remedy}");
    Err(Code::Conflict.because(fault).with_keys(changed.into_iter().take(limits::PAGE).map(|(key, _)| key).collect()))
}

/// Gives nothing if `tx` is a draft that was overtaken.
async fn publish(
    tx: &mut Tx,
    caller: &OwnCaller,
    (addresses, version): (&[Address], Version),
    (footers, examined): (&Footers, &Examined),
    dry_run: bool,
) -> Result<Option<Committed>> {
    let by = &caller.authority();
    require_unchanged(tx, addresses, version).await?;
    let undos = undos(tx, addresses, version).await?;
    let keys: HashSet<_> = addresses.iter().collect();
    let mut folders = footers.note_replaced(tx, &|address| keys.contains(address)).await?;
    // A merged file brings back the rows of other names, which may have new ones by now.
    for Undo { address, before } in &undos {
        let Some(merged) = before.as_ref().map(|it| &it.object).filter(|it| it.merged.is_some()) else { continue };
        let names = ancestors_of(tx, merged.content).await?.into_iter().filter(|it| !it.copied);
        require_unchanged(tx, &names.map(|it| Address::main(it.key)).collect::<Vec<_>>(), version).await?;
        folders.push(folder_of(&address.key).to_owned());
    }
    let schemas = footers.check(tx, &caller.principal, false).await?;
    let (mut commit, mut result, mut tables) = (caller.commit(), Committed::default(), ManagedTables::default());
    (commit.message, commit.examined) = (Some(message_of(version)), examined.clone());
    for Undo { address, before } in undos {
        let is_live = LIVE.at(&address).exists(tx).await?;
        if is_live
            && address.bucket.is_main()
            && let Some(table) =
                tables.around(tx, &address.key).await?.filter(|it| it.format.versioned_name().is_some())
        {
            return Err(Code::InvalidRequest
                .because(format!("{table}, and its log would still name the files; roll it back with its own tool")));
        }
        match before {
            Some(entry) => {
                commit.put(tx.permit_file(by, &address, &entry.object, &schemas).await?, entry.object, None);
                result.written += 1;
            }
            None if is_live => {
                commit.delete(tx.permit(by, &address, Op::Delete).await?);
                result.deleted += 1;
            }
            None => {}
        }
    }
    conclude(tx, caller, commit, result, (&folders, footers), dry_run).await
}
