//! Swaps a partition's files for their merged form, in one commit. Until then the new bytes are only staged, and
//! are swept away like any upload that was cut off. Whoever changed an input meanwhile wins.

use std::time::Duration;

use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::files::lost_in;
use super::plan::{MARKS, Mark, OTHER_READERS, Partition, Plan, Task, output_key, reason_to_wait, sum_of};
use crate::features::jobs::{Left, active, row_of};
use crate::gate::Gate;
use crate::gate::merged::{Draft, Trace};
use crate::model::{Address, Code, Entry, Error, Id, ObjectKey, Origin, Result};
use crate::rules::{Op, Resource};
use crate::store::bytes::{CONTENT, SLOTS};
use crate::store::catalog::{Edge, LIVE, Policy};
use crate::store::ledger::{COMPACTION_MESSAGE, Record};
use crate::store::statistics::Footers;
use crate::store::{Commit, Tx};
use crate::tabular::rewrite::{Body, File, Pile, limits};

const UPLOADS_AT_ONCE: usize = 4;
/// The ancestors that one commit records. After clustering, each output has nearly all of the partition's.
const ANCESTORS: usize = 1_000_000;

/// What came of rewriting a partition's piles.
#[derive(Default)]
pub struct Merged<'a> {
    pub taken: Vec<&'a File>,
    pub outputs: Vec<(&'a Pile, Body, Trace)>,
    pub rows: u64,
    pub left: Vec<Left>,
    /// The files that the store could not give.
    pub unread: Vec<Left>,
}

struct Output {
    address: Address,
    draft: Draft,
}

/// Gives the files that the partition then has. `Conflict` means that it should be looked at again.
pub async fn swap(
    gate: &Gate,
    plan: &Plan,
    partition: &Partition,
    task: &Task,
    merged: &Merged<'_>,
    grace: Duration,
) -> Result<u64> {
    if merged.outputs.len() > limits::SWAP_FILES {
        let fault = format!("it would have more than {} files; choose a larger target size", limits::SWAP_FILES);
        return Err(Code::LimitExceeded.because(fault));
    }
    if merged.outputs.iter().map(|(_, _, trace)| trace.ancestors.len()).sum::<usize>() > ANCESTORS {
        let fault = format!("its new files would record more than {ANCESTORS} inputs; choose a larger target size");
        return Err(Code::LimitExceeded.because(fault));
    }
    let (policy, id) = (gate.store.policy().await?, gate.store.new_id());
    let mut uploads = Vec::new();
    for (number, output) in merged.outputs.iter().enumerate() {
        uploads.push(stage_output(gate, &policy, plan, output_key(output.0, id, number)?, output));
    }
    let outputs: Vec<_> = stream::iter(uploads).buffered(UPLOADS_AT_ONCE).try_collect().await?;
    let mut footers = Footers::default();
    let is_guarded =
        |it: &&Output| plan.order.into.is_some() && policy.rules.guards_schema(Resource::main(&it.address.key));
    let guarded = outputs
        .iter()
        .filter(is_guarded)
        .map(|it| (it.address.key.clone(), it.draft.object.clone(), Some(it.draft.pieces())));
    footers.read(&gate.store, guarded.collect()).await?;
    let mut tx = gate.store.begin().await?;
    let files =
        Swap { plan, partition, task, merged, outputs: &outputs, footers: &footers }.commit(&mut tx, grace).await;
    tx.conclude(files).await
}

async fn stage_output(
    gate: &Gate,
    policy: &Policy,
    plan: &Plan,
    key: ObjectKey,
    (pile, body, trace): &(&Pile, Body, Trace),
) -> Result<Output> {
    let (address, op) = (Address::main(key), Op::Stage { size: Some(body.size()) });
    let permit = policy.permit(gate.store.rows(), &plan.order.by, &address, op, gate.store.now()).await?;
    let (mut metadata, tags) = pile.description();
    if plan.order.into.is_some() {
        gate.honour_storage(&address, &mut metadata).await?;
    }
    let draft = Draft::stage(gate, &permit, (body.clone(), trace.clone()), pile.stamp.clone(), metadata, tags).await?;
    Ok(Output { address, draft })
}

pub fn changed(key: &str) -> Error {
    Code::Conflict.because(format!("{key} kept changing while it was being compacted; run this again later"))
}

struct Swap<'a> {
    plan: &'a Plan,
    partition: &'a Partition,
    task: &'a Task,
    merged: &'a Merged<'a>,
    outputs: &'a [Output],
    footers: &'a Footers,
}

impl Swap<'_> {
    async fn commit(&self, tx: &mut Tx, grace: Duration) -> Result<u64> {
        let Self { plan, partition, task, merged, outputs, footers } = *self;
        let mut job = active(tx, plan.job).await?.ok_or_else(|| Code::Conflict.because("the job was cancelled"))?;
        let mut taken = merged.taken.clone();
        // A copy gives up its old files only for new ones.
        taken.extend(task.choice.dropped.iter().filter(|_| !outputs.is_empty()));
        let replaced: Vec<_> = taken.iter().copied().filter(|file| file.key.starts_with(&partition.folder)).collect();
        self.mark(tx, &replaced)?;
        if outputs.is_empty() {
            return Ok(task.files);
        }
        let policy = tx.policy().await?;
        self.require_unchanged(tx, &policy, &replaced).await?;

        let (by, mut commit) = (&plan.order.by, Commit::by(plan.order.by.principal()));
        commit.message = Some(format!("{COMPACTION_MESSAGE}{} of {}", plan.job, plan.order.dataset));
        let schemas = footers.check(tx, &commit.principal, true).await?;
        for Output { address, draft } in outputs {
            let permit = tx.permit_file(by, address, &draft.object, &schemas).await?;
            draft.keep(tx, &mut commit).await?;
            commit.put(permit, draft.object.clone(), None);
        }
        schemas.remember(tx)?;
        for file in &replaced {
            commit.delete(tx.permit(by, &Address::main(file.key.clone()), Op::Delete).await?);
        }
        if !replaced.is_empty() && !grace.is_zero() {
            commit.record(Record::Grace { until: tx.now() + grace });
        }
        if let Some(into) = &plan.order.into
            && let edge @ Edge { observed: false, .. } = Edge::between(tx, into, &plan.order.dataset).await?
        {
            commit.record(Record::Lineage(Edge { observed: true, ..edge }));
        }
        let work = &mut job.work;
        work.version = Some(tx.commit(commit).await?);
        work.partitions_changed += 1;
        work.files_taken += taken.len() as u64;
        work.bytes_taken += taken.iter().map(|file| file.size).sum::<u64>();
        work.files_written += outputs.len() as u64;
        work.bytes_written += outputs.iter().map(|output| output.draft.object.size).sum::<u64>();
        work.rows += merged.rows;
        work.deleted += replaced.len() as u64;
        row_of(job.id).put(tx, &job)?;
        Ok(task.files + outputs.len() as u64 - replaced.len() as u64)
    }

    async fn require_unchanged(&self, tx: &mut Tx, policy: &Policy, replaced: &[&File]) -> Result<()> {
        let Self { plan, partition, task, .. } = *self;
        plan.order.require_source(&policy.rules)?;
        if let Some(why) = reason_to_wait(tx, partition, task, tx.now()).await? {
            return Err(Code::Conflict.because(why));
        }
        let grants = policy.rules.file_grants(&partition.folder);
        for (Output { address, .. }, (pile, ..)) in self.outputs.iter().zip(&self.merged.outputs) {
            let mut moved = pile.files.iter().filter(|file| file.key.starts_with(&partition.folder));
            if let Some(file) = moved.find(|file| !grants.allow_move(&file.key, &address.key)) {
                return Err(Code::Conflict.because(format!("{}: {OTHER_READERS}", file.key)));
            }
        }
        let mut rows = Vec::new();
        for file in replaced {
            let address = Address::main(file.key.clone());
            rows.extend([
                LIVE.at(&address).into_key(),
                SLOTS.at(&address).into_key(),
                CONTENT.of(file.content).into_key(),
            ]);
        }
        tx.prefetch(rows.into_iter()).await?;
        for file in replaced {
            let live = LIVE.at(&Address::main(file.key.clone())).get(tx).await?;
            let is_same = |it: Entry| {
                // An adopted file may have its tags from the bucket.
                let is_untagged = it.object.origin != Origin::Gateway && it.object.tags.is_empty();
                (it.version, it.object.content) == (file.version, file.content)
                    && (it.object.tags == file.tags || is_untagged)
            };
            if !live.is_some_and(is_same) {
                return Err(changed(&file.key));
            }
            tokio::task::coop::consume_budget().await;
        }
        // A copy's sources may be far too many to look up, and what they have lost is little.
        for folder in partition.sources.iter().filter(|_| plan.order.into.is_some()) {
            let lost = lost_in(tx, &policy.rules, folder).await?;
            if lost.iter().any(|(since, until)| (since..until).contains(&&task.version)) {
                return Err(changed(folder));
            }
        }
        Ok(())
    }

    fn mark(&self, tx: &mut Tx, replaced: &[&File]) -> Result<()> {
        let row = MARKS.row().bytes(&self.partition.folder);
        let saw_all = self.task.inputs().count() < limits::SWAP_FILES && self.merged.unread.is_empty();
        if self.merged.left.is_empty() || !saw_all || self.plan.order.into.is_some() {
            return row.set(tx, None);
        }
        let gone = sum_of(replaced.iter().map(|file| file.content));
        let come = sum_of(self.outputs.iter().map(|output| output.draft.object.content));
        let content_sum = Id(self.task.content_sum.wrapping_sub(gone).wrapping_add(come).to_be_bytes());
        let mut left = self.merged.left.clone();
        Left::shorten(&mut left);
        row.put(tx, &Mark { aim: self.plan.aim().clone(), content_sum, left })
    }
}
