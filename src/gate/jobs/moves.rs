//! Holds back the copy or the completion with which a committer puts a file at its final key.

use super::output::{Due, Named, Output, due_row, named_row};
use super::scratch::{Committer, Role, Scratch};
use super::writes::OVERLAP;
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::records::{State, Transaction};
use crate::gate::site::Site;
use crate::model::{Code, Entry, Id, ObjectKey, Result};
use crate::rules::Route;
use crate::store::Tx;
use crate::store::catalog::LIVE;
use crate::store::kv::Source;

/// One such write, while it is being judged.
pub struct Move<'k> {
    /// The transaction that takes it; none if it goes straight to the lake.
    pub holder: Option<Id>,
    /// The file, if the job is published and this only repeats one of its requests.
    pub published: Option<Entry>,
    source: &'k ObjectKey,
    output: Output,
    at: usize,
    due: Option<Due>,
}

impl<'k> Move<'k> {
    /// None unless writing `key` from `source` is a job's move.
    pub async fn begin(
        gate: &Gate,
        tx: &mut Tx,
        (caller, site): (&Caller, &Site),
        source: Option<&'k ObjectKey>,
        key: &ObjectKey,
    ) -> Result<Option<Self>> {
        let Some((source, scratch)) = source.and_then(|source| Some((source, Scratch::parse(source)?))) else {
            return Ok(None);
        };
        let who = &caller.principal;
        if !site.is_live || scratch.role == Role::Marker || site.policy.rules.route(who, site.on(key)) == Route::Private
        {
            return Ok(None);
        }
        let (mut output, due) = (Output::load(tx, who, scratch.output).await?, due_row(who, source).get(tx).await?);
        let Some(at) = output.position(due.as_ref(), &scratch) else { return Ok(None) };
        if !site.view.bucket.is_main() || scratch.committer != Committer::Magic && **key != scratch.destination() {
            return due_row(who, source).update(tx, |due| due.is_copied = true).await.map(|()| None);
        }
        if let Some(id) = output.jobs[at].transaction.filter(|_| due.as_ref().is_some_and(|due| due.waiting == 0))
            && Transaction::find(tx, id).await?.is_some_and(|transaction| transaction.state == State::Committed)
        {
            let published = LIVE.at(&site.address(key)).get(tx).await?;
            return Ok(Some(Self { holder: None, published, source, output, at, due }));
        }
        if output.jobs[at].lost > 0 {
            return Err(Code::JobConflict.because(
                "some of this job's files were deleted before it had moved them, as by the clean-up of another job in \
                 the same _temporary folder; run it again, under `lakegate txn run` if jobs overlap",
            ));
        }
        if scratch.role == Role::Attempt {
            output.give_up(gate, caller, at, "its committer uses algorithm 2, which moves files as each task ends");
        } else if due.is_none() {
            output.give_up(gate, caller, at, "it moves a file that was not seen to be its own");
        } else if scratch.committer == Committer::Rename && !output.jobs[at].is_moving() {
            require_alone(gate, caller, &mut output, at);
        }
        let holder = output.holder(gate, tx, caller, at).await?;
        (output.jobs[at].is_superseded, output.jobs[at].active) = (false, tx.now());
        // This job was taken for dead, and is about to clean up the folder that it shares with those which came after.
        for later in output.jobs[at + 1..].iter_mut().filter(|it| it.root == scratch.root && !it.is_moving()) {
            later.is_superseded = true;
        }
        output.save(tx).await?;
        Ok(Some(Self { holder, published: None, source, output, at, due }))
    }

    /// For when the write has been taken.
    pub async fn finish(mut self, tx: &mut Tx) -> Result<()> {
        let Some(due) = self.due.filter(|due| due.waiting > 0) else { return Ok(()) };
        due_row(&self.output.principal, self.source).put(tx, &Due { waiting: due.waiting - 1, ..due })?;
        self.output.jobs[self.at].due = self.output.jobs[self.at].due.saturating_sub(1);
        self.output.keep_if_whole(tx, self.at).await?;
        self.output.save(tx).await
    }
}

/// The committer moves every task folder that it lists, so with two jobs in that listing either may be the mover.
fn require_alone(gate: &Gate, caller: &Caller, output: &mut Output, at: usize) {
    let is_listed = |each: &usize| {
        let job = &output.jobs[*each];
        job.root == output.jobs[at].root && job.due > 0 && !job.is_moving() && !output.is_hidden(*each, true)
    };
    let listed: Vec<_> = (0..output.jobs.len()).filter(is_listed).collect();
    if listed != [at] {
        listed.into_iter().chain([at]).for_each(|each| output.give_up(gate, caller, each, OVERLAP));
    }
}

/// A large file is moved in parts. Remembers that the upload's completion is that move.
pub async fn note_part(gate: &Gate, caller: &Caller, upload: Id, source: &ObjectKey) -> Result<()> {
    let row = named_row(&caller.principal, upload);
    if caller.transaction.is_some() || Scratch::parse(source).is_none() || row.exists(gate.store.rows()).await? {
        return Ok(());
    }
    let mut tx = gate.store.begin().await?;
    row.put(&mut tx, &Named { source: source.clone(), time: gate.store.now() })?;
    tx.finish().await
}

/// The scratch file that completing an upload moves, if any.
pub async fn source_of(source: &dyn Source, caller: &Caller, upload: Id) -> Result<Option<ObjectKey>> {
    Ok(named_row(&caller.principal, upload).get(source).await?.map(|named| named.source))
}
