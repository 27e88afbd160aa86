//! Follows a job as it writes its scratch.

use serde::Deserialize;

use super::output::{Due, Named, Output, due_row, named_row};
use super::scratch::{Committer, Role, Scratch};
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::records::TRANSACTIONS;
use crate::gate::site::Site;
use crate::model::{Address, BucketId, Entry, Id, Object, ObjectKey, Result, folder_of};
use crate::rules::Op;
use crate::store::backing::Piece;
use crate::store::catalog::{Layer, Overlay};
use crate::store::ledger::segment::fetch;
use crate::store::{Tx, unless_refused};

const PENDING_SET_BYTES: u64 = 32 << 20;
/// The tables that one transaction is known to overwrite dynamically.
const OVERWRITES: usize = 16;
pub(super) const OVERLAP: &str = "another job of its principal writes to the same _temporary folder";

/// The uploads that a pending set names; none if this is no such file, or cannot be read.
pub async fn named_uploads(
    gate: &Gate,
    key: &ObjectKey,
    pieces: impl FnOnce() -> Option<Vec<Piece>>,
) -> Result<Option<Vec<Id>>> {
    #[derive(Deserialize)]
    struct PendingSet {
        commits: Vec<Pending>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Pending {
        upload_id: String,
    }
    let pieces = Scratch::parse(key).filter(|it| it.committer == Committer::Magic).and_then(|_| pieces());
    let Some([piece @ Piece { size: ..=PENDING_SET_BYTES, .. }]) = pieces.as_deref() else { return Ok(None) };
    let set =
        fetch(&*gate.store.backing, &piece.path).await?.and_then(|it| serde_json::from_slice::<PendingSet>(&it).ok());
    Ok(set.and_then(|set| set.commits.iter().map(|pending| pending.upload_id.parse().ok()).collect()))
}

/// `object` has just taken the place of `before` in the caller's scratch.
pub async fn note_written(
    gate: &Gate,
    tx: &mut Tx,
    (caller, site): (&Caller, &Site),
    (key, object): (&ObjectKey, &Object),
    before: Option<&Entry>,
    uploads: Option<&[Id]>,
) -> Result<()> {
    let Some(scratch) = Scratch::parse(key).filter(|it| site.view.bucket.is_main() && it.role != Role::Marker) else {
        return Ok(());
    };
    if let Some(id) = caller.transaction_id() {
        return note_overwrite(tx, id, &scratch).await;
    }
    let who = &caller.principal;
    let mut output = Output::load(tx, who, scratch.output).await?;
    let at = match output.find(&scratch) {
        Some(at) => at,
        None if site.policy.rules.zone_of(key).is_none_or(|zone| zone.plain_jobs) => return Ok(()),
        None => output.add(tx, &scratch).await?,
    };
    note_alive(gate, tx, caller, &mut output, at, &scratch).await?;
    if scratch.role == Role::Due {
        output.make_good(tx, at, scratch.folder).await?;
    }
    match (scratch.role, due_row(who, key).get(tx).await?) {
        (Role::Attempt, _) => output.jobs[at].attempts += u64::from(before.is_none()),
        (_, Some(due)) if due.job == output.jobs[at].id => {
            if scratch.committer == Committer::Magic && before.is_none_or(|it| it.object.sha256 != object.sha256) {
                output.give_up(gate, caller, at, "one of its tasks committed twice");
            }
        }
        _ => {
            let waiting = uploads.map_or(1, |uploads| uploads.len() as u64);
            due_row(who, key).put(tx, &Due { job: output.jobs[at].id, waiting, is_copied: false, is_lost: false })?;
            for upload in uploads.unwrap_or_default() {
                named_row(who, *upload).put(tx, &Named { source: key.clone(), time: tx.now() })?;
            }
            output.jobs[at].due += waiting;
            if scratch.committer == Committer::Magic && uploads.is_none() {
                output.give_up(gate, caller, at, "one of its pending sets cannot be read");
            }
            if output.jobs[at].is_moving() && !output.jobs[at].is_plain {
                output.give_up(gate, caller, at, "its files were moved while it was still writing");
                rescue(gate, tx, caller, &mut output, at).await?;
            }
        }
    }
    output.save(tx).await
}

async fn note_overwrite(tx: &mut Tx, transaction: Id, scratch: &Scratch<'_>) -> Result<()> {
    if scratch.committer != Committer::Dynamic {
        return Ok(());
    }
    TRANSACTIONS
        .of(transaction)
        .update(tx, |it| {
            if it.overwrites.len() < OVERWRITES && !it.overwrites.iter().any(|table| table == scratch.output) {
                it.overwrites.push(scratch.output.to_owned());
            }
        })
        .await
}

async fn note_alive(
    gate: &Gate,
    tx: &Tx,
    caller: &Caller,
    output: &mut Output,
    at: usize,
    scratch: &Scratch<'_>,
) -> Result<()> {
    let job = &mut output.jobs[at];
    let is_back = std::mem::take(&mut job.is_superseded) && !job.is_moving();
    job.active = tx.now();
    job.note_name(scratch);
    for other in (0..output.jobs.len()).filter(|other| *other != at) {
        let job = &output.jobs[other];
        if job.is_superseded || !job.has_scratch() {
            continue;
        }
        if job.committer == Committer::Dynamic {
            let partition = folder_of(scratch.rest);
            output.jobs[other].is_superseded = output.stages(tx, other, partition).await?
                || holds_any(tx, job.transaction, &format!("{}{partition}", output.folder)).await?;
        } else if job.is_moving() {
            output.jobs[other].is_superseded = true;
        } else if is_back && job.root == scratch.root {
            [at, other].into_iter().for_each(|each| output.give_up(gate, caller, each, OVERLAP));
        }
    }
    Ok(())
}

async fn holds_any(tx: &Tx, transaction: Option<Id>, prefix: &str) -> Result<bool> {
    let Some(id) = transaction else { return Ok(false) };
    Ok(!Overlay::Changes(id).layers().number(BucketId::MAIN.0).bytes(prefix).first(tx, 1).await?.is_empty())
}

/// A job whose files were moved before its end was committed by another. That one was taken for dead, saw none of its
/// own task folders, and has reported success. So the gateway moves them for it.
async fn rescue(gate: &Gate, tx: &mut Tx, caller: &Caller, output: &mut Output, moved: usize) -> Result<()> {
    let root = &output.jobs[moved].root;
    let Some(at) = output.jobs[..moved].iter().rposition(|job| {
        let is_whole = job.due > 0 && job.attempts == 0 && job.lost == 0;
        job.committer == Committer::Rename && job.root == *root && is_whole && !job.is_moving()
    }) else {
        return Ok(());
    };
    output.jobs[at].is_plain = false;
    let holder = output.holder(gate, tx, caller, at).await?;
    (output.jobs[at].is_plain, output.jobs[at].is_superseded) = (true, false);
    let Some(id) = holder else { return Ok(()) };
    for key in output.files_of(tx, at).await? {
        let (from, to) =
            (Address::main(key.clone()), Scratch::parse(&key).map(|it| it.destination()).unwrap_or_default());
        let Some(Layer::Put(entry)) = caller.scratch().layers().address(&from).get(tx).await? else { continue };
        let (to, op) = (Address::main(ObjectKey::new(to)?), Op::Stage { size: Some(entry.object.size) });
        let Ok(permit) = unless_refused(tx.permit(&caller.authority(), &to, op).await)? else { continue };
        tx.lay(permit, &Overlay::Changes(id), Layer::Put(entry)).await?;
        tx.lift(&caller.scratch(), &from).await?;
        let waiting = due_row(&caller.principal, &key).get(tx).await?.map_or(0, |due| due.waiting);
        due_row(&caller.principal, &key).delete(tx);
        output.jobs[at].due = output.jobs[at].due.saturating_sub(waiting);
    }
    output.keep_if_whole(tx, at).await
}
