//! A job's deletes: of its own scratch, and of the partitions that it is about to fill.

use std::collections::HashMap;

use super::output::{Due, Output, due_row};
use super::scratch::{Committer, Role, Scratch};
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::site::Site;
use crate::model::place::pair;
use crate::model::{Address, Entry, Id, ObjectKey, Result, folder_of, limits};
use crate::rules::Route;
use crate::store::Tx;
use crate::store::catalog::LIVE;

/// One request's deletes.
pub struct Deletes<'a> {
    gate: &'a Gate,
    caller: &'a Caller,
    site: &'a Site,
    /// The staging folders that it deletes from. A job never does so along with a partition; a static overwrite does.
    wiped: Vec<&'a str>,
    /// By folder: the transaction that takes the deletes there.
    holders: HashMap<&'a str, Result<Option<Id>>>,
    /// A scratch key of each job that it has left something to publish for.
    pub ready: Vec<ObjectKey>,
}

impl<'a> Deletes<'a> {
    pub fn new(gate: &'a Gate, caller: &'a Caller, site: &'a Site, keys: impl Iterator<Item = &'a ObjectKey>) -> Self {
        let staged = keys.filter_map(|key| Scratch::parse(key)).filter(|it| it.committer == Committer::Dynamic);
        let mut wiped: Vec<_> = staged.map(|scratch| scratch.folder).collect();
        wiped.dedup();
        Self { gate, caller, site, wiped, holders: HashMap::new(), ready: Vec::new() }
    }

    /// The transaction that takes a delete: that of a running job which has staged files for the key's partition.
    pub async fn holder(&mut self, tx: &mut Tx, key: &'a ObjectKey) -> Result<Option<Id>> {
        let (site, folder) = (self.site, folder_of(key));
        let is_plain = site.is_live && site.view.bucket.is_main() && folder.contains('=');
        if !is_plain || site.policy.rules.route(&self.caller.principal, site.on(key)) == Route::Private {
            return Ok(None);
        }
        if !self.holders.contains_key(folder) {
            let holder = self.find_holder(tx, folder).await;
            self.holders.insert(folder, holder);
        }
        self.holders[folder].clone()
    }

    async fn find_holder(&mut self, tx: &mut Tx, folder: &str) -> Result<Option<Id>> {
        let names: Vec<_> = folder.split_inclusive('/').collect();
        for depth in (0..names.len()).filter(|depth| pair(names[*depth]).is_some()) {
            let mut output = Output::load(tx, &self.caller.principal, &names[..depth].concat()).await?;
            let partition: String = names[depth..].iter().copied().take_while(|name| pair(name).is_some()).collect();
            let mut candidates = Vec::new();
            for (at, job) in output.jobs.iter().enumerate().rev() {
                if job.committer == Committer::Dynamic
                    && tx.now() < job.active + limits::JOB_SILENCE
                    && !self.wiped.contains(&format!("{}{}", output.folder, job.root).as_str())
                    && output.stages(tx, at, &partition).await?
                {
                    candidates.push(at);
                }
            }
            let Some(at) = candidates.into_iter().min_by_key(|at| output.jobs[*at].is_superseded) else { continue };
            let holder = output.holder(self.gate, tx, self.caller, at).await?;
            output.jobs[at].is_superseded = false;
            if output.jobs[at].is_plain && holder.is_some() {
                self.ready.extend(output.files_of(tx, at).await?.pop());
            }
            return output.save(tx).await.map(|()| holder);
        }
        Ok(None)
    }

    /// `entry` has just left the caller's scratch.
    pub async fn note_deleted(&mut self, tx: &mut Tx, key: &ObjectKey, entry: &Entry) -> Result<()> {
        let (who, is_own) = (&self.caller.principal, self.site.is_live && self.site.view.bucket.is_main());
        let Some(scratch) = Scratch::parse(key).filter(|it| is_own && it.role != Role::Marker) else { return Ok(()) };
        let due = due_row(who, key).get(tx).await?;
        due_row(who, key).delete(tx);
        if scratch.role == Role::Due && due.as_ref().is_none_or(|due| due.waiting == 0) {
            return Ok(());
        }
        let mut output = Output::load(tx, who, scratch.output).await?;
        let Some(at) = output.position(due.as_ref(), &scratch) else { return Ok(()) };
        let job = &mut output.jobs[at];
        match due {
            None => job.attempts = job.attempts.saturating_sub(1),
            // A committer that has read a pending set can still complete its uploads.
            Some(_) if job.committer == Committer::Magic && job.is_moving() => {}
            Some(due) => {
                job.due = job.due.saturating_sub(due.waiting);
                job.is_plain |= job.committer == Committer::Magic;
                if job.is_moving() && !job.is_plain {
                    if due.is_copied || was_sent_again(tx, &scratch, entry).await? {
                        output.give_up(self.gate, self.caller, at, "it moves files in a way that is not known");
                        self.ready.push(key.clone());
                    } else {
                        job.is_broken = true;
                    }
                } else if job.committer == Committer::Rename
                    && !due.is_copied
                    && !was_sent_again(tx, &scratch, entry).await?
                {
                    job.lost += 1;
                    due_row(who, key).put(tx, &Due { waiting: 0, is_lost: true, ..due })?;
                }
            }
        }
        output.save(tx).await
    }
}

/// Whether its bytes seem to have reached their final key through the client.
async fn was_sent_again(tx: &Tx, scratch: &Scratch<'_>, entry: &Entry) -> Result<bool> {
    let live = LIVE.at(&Address::main(ObjectKey::new(scratch.destination())?)).get(tx).await?;
    Ok(live.is_some_and(|it| {
        it.principal == entry.principal && it.time >= entry.time && it.object.size == entry.object.size
    }))
}

/// A file that a job had moved was deleted, so the job's other files must not appear without it.
pub async fn note_withdrawn(tx: &mut Tx, caller: &Caller, folder: &str, transaction: Id) -> Result<()> {
    let mut output = Output::load(tx, &caller.principal, folder).await?;
    output.jobs.iter_mut().filter(|job| job.transaction == Some(transaction)).for_each(|job| job.is_broken = true);
    output.save(tx).await
}
