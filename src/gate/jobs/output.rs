//! The jobs that one principal has begun in one folder, and how far each has come.

use serde::{Deserialize, Serialize};

use super::scratch::{Committer, Scratch};
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::records::{SHOWN, Shown, State, TRANSACTIONS, Transaction};
use crate::gate::trail::note_waived;
use crate::model::{Address, Code, Id, ObjectKey, Principal, Result, Time, limits};
use crate::store::catalog::{Overlay, Row, Table};
use crate::store::kv::Source;
use crate::store::{Tx, unless_refused};

/// By principal, then folder.
pub const OUTPUTS: Table<Output> = Table::new("job-output");
/// By principal, then scratch key, for as long as that is there.
const DUE: Table<Due> = Table::new("job-due");
/// By principal, then upload.
pub const NAMED: Table<Named> = Table::new("job-upload");

/// Past this, the oldest job of an output is forgotten with its task folders.
const JOBS: usize = 80;
const SHOWN_JOBS: usize = 32;
/// Leaves a transaction room for the requests that are under way.
const HELD_FILES: u64 = limits::TRANSACTION_FILES - 5000;

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub principal: Principal,
    pub folder: String,
    /// The oldest first.
    pub jobs: Vec<Job>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub committer: Committer,
    pub root: String,
    name: String,
    /// The id in the name of its first file, and the rest of that name.
    run: Option<(String, String)>,
    /// Whether two files had that id, which is then the job's and not each file's own.
    has_one_run: bool,
    /// The files that it has yet to move, and those of its tasks at work.
    pub due: u64,
    pub attempts: u64,
    pub active: Time,
    /// Whether another job has begun since its last request.
    pub is_superseded: bool,
    /// Whether its files are published as they come. Its transaction, if it has one, is then to be committed at once.
    pub is_plain: bool,
    /// Whether it has lost a file, so that it must fail.
    pub is_broken: bool,
    /// The files of finished tasks that were deleted before their move, and that no later attempt has made good.
    #[serde(default)]
    pub lost: u64,
    pub transaction: Option<Id>,
}

#[derive(Serialize, Deserialize)]
pub struct Due {
    pub job: Id,
    /// The moves that are still to come: one for a file, and one for each upload of a pending set.
    pub waiting: u64,
    /// Whether it was copied to a key that no committer would choose.
    pub is_copied: bool,
    /// Whether it is gone, and counts among its job's `lost`.
    #[serde(default)]
    pub is_lost: bool,
}

/// The scratch file that an upload's completion moves.
#[derive(Serialize, Deserialize)]
pub struct Named {
    pub source: ObjectKey,
    pub time: Time,
}

pub fn due_row(who: &Principal, key: &str) -> Row<Due> {
    DUE.row().name(who.workspace().as_str()).bytes(key)
}

pub fn named_row(who: &Principal, upload: Id) -> Row<Named> {
    NAMED.row().name(who.workspace().as_str()).id(upload)
}

impl Job {
    pub fn is_moving(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn has_scratch(&self) -> bool {
        self.due + self.attempts > 0
    }

    pub fn is_over(&self, now: Time) -> bool {
        let is_owed = self.is_plain && self.is_moving() || self.lost > 0;
        self.active + if self.has_scratch() || is_owed { limits::IDLE } else { 10 * limits::JOB_SILENCE } < now
    }

    pub fn note_name(&mut self, scratch: &Scratch) {
        if let Some(((run, first), (other, name))) = self.run.as_ref().zip(scratch.run.as_ref()) {
            self.has_one_run |= run == other && first != name;
        }
    }
}

impl Output {
    pub async fn load(source: &dyn Source, who: &Principal, folder: &str) -> Result<Self> {
        let who = who.workspace();
        let stored = OUTPUTS.row().name(who.as_str()).bytes(folder).get(source).await?;
        Ok(stored.unwrap_or_else(|| Self { principal: who, folder: folder.to_owned(), jobs: Vec::new() }))
    }

    pub async fn save(&self, tx: &mut Tx) -> Result<()> {
        let row = OUTPUTS.row().name(self.principal.as_str()).bytes(&self.folder);
        row.set(tx, Some(self).filter(|_| !self.jobs.is_empty()))?;
        if !self.jobs.iter().any(Job::is_moving) {
            return Ok(());
        }
        let row = SHOWN.row().bytes(self.principal.as_str());
        let mut shown = row.get(tx).await?.unwrap_or_default();
        shown.retain(|it| it.output != self.folder && tx.now() < it.active + limits::JOB_SILENCE);
        for job in self.jobs.iter().filter(|job| job.due > 0 && !job.is_superseded && !job.is_broken) {
            shown.extend(job.transaction.map(|it| Shown {
                transaction: it,
                output: self.folder.clone(),
                active: job.active,
            }));
        }
        shown.drain(..shown.len().saturating_sub(SHOWN_JOBS));
        row.set(tx, Some(&shown).filter(|_| !shown.is_empty()))
    }

    /// Where the names leave a doubt, two jobs are taken for one, which loses nothing.
    pub fn find(&self, scratch: &Scratch) -> Option<usize> {
        let last =
            |is_it: &dyn Fn(&Job) -> bool| self.jobs.iter().rposition(|job| job.root == scratch.root && is_it(job));
        let run = scratch.run.as_ref().map(|(run, _)| *run);
        last(&|job| run.is_some() && job.run.as_ref().map(|(run, _)| run.as_str()) == run)
            .or_else(|| last(&|job| job.name == scratch.job && (run.is_none() || !job.has_one_run && !job.is_moving())))
    }

    pub fn position(&self, due: Option<&Due>, scratch: &Scratch) -> Option<usize> {
        due.map_or_else(|| self.find(scratch), |due| self.jobs.iter().position(|job| job.id == due.job))
    }

    pub async fn owner_of(&self, source: &dyn Source, key: &str, scratch: &Scratch<'_>) -> Result<Option<usize>> {
        Ok(self.position(due_row(&self.principal, key).get(source).await?.as_ref(), scratch))
    }

    pub async fn add(&mut self, tx: &mut Tx, scratch: &Scratch<'_>) -> Result<usize> {
        self.prune(tx).await?;
        if self.jobs.len() >= JOBS {
            self.forget(tx, self.jobs.iter().position(|job| !job.has_scratch()).unwrap_or(0)).await?;
        }
        // A dynamic overwrite gives way only to one that writes the same partition.
        self.jobs.iter_mut().for_each(|job| job.is_superseded |= job.committer != Committer::Dynamic);
        self.jobs.push(Job {
            id: tx.store().new_id(),
            committer: scratch.committer,
            root: scratch.root.to_owned(),
            name: scratch.job.to_owned(),
            run: scratch.run.clone().map(|(run, name)| (run.to_owned(), name)),
            has_one_run: false,
            due: 0,
            attempts: 0,
            active: tx.now(),
            is_superseded: false,
            is_plain: false,
            is_broken: false,
            lost: 0,
            transaction: None,
        });
        Ok(self.jobs.len() - 1)
    }

    pub async fn prune(&mut self, tx: &mut Tx) -> Result<()> {
        while let Some(at) = self.jobs.iter().position(|job| job.is_over(tx.now())) {
            self.forget(tx, at).await?;
        }
        Ok(())
    }

    /// Its task folders go too, since the next job would move them.
    async fn forget(&mut self, tx: &mut Tx, at: usize) -> Result<()> {
        for key in self.files_of(tx, at).await? {
            due_row(&self.principal, &key).delete(tx);
            if self.jobs[at].committer == Committer::Rename {
                tx.lift(&Overlay::Scratch(self.principal.clone()), &Address::main(key)).await?;
            }
        }
        self.jobs.remove(at);
        Ok(())
    }

    /// The scratch keys that are, or were, due.
    pub async fn files_of(&self, source: &dyn Source, at: usize) -> Result<Vec<ObjectKey>> {
        let root = format!("{}{}", self.folder, self.jobs[at].root);
        let (mut pages, mut keys) = (due_row(&self.principal, &root).pages(), Vec::new());
        while let Some(page) = pages.next(source).await? {
            for found in page.iter().filter(|found| found.value.job == self.jobs[at].id) {
                keys.push(ObjectKey::new(format!("{root}{}", String::from_utf8_lossy(&found.rest)))?);
            }
        }
        Ok(keys)
    }

    /// A task that commits again deletes the files of its earlier attempt first, so those are no loss.
    pub async fn make_good(&mut self, tx: &mut Tx, at: usize, task_folder: &str) -> Result<()> {
        let (job, mut pages) = (&mut self.jobs[at], due_row(&self.principal, task_folder).pages());
        while job.lost > 0
            && let Some(page) = pages.next(tx).await?
        {
            for found in page.iter().filter(|found| found.value.is_lost && found.value.job == job.id) {
                due_row(&self.principal, &format!("{task_folder}{}", String::from_utf8_lossy(&found.rest))).delete(tx);
                job.lost = job.lost.saturating_sub(1);
            }
        }
        Ok(())
    }

    /// Whether a dynamic overwrite has a file waiting in this partition, given below the output.
    pub async fn stages(&self, source: &dyn Source, at: usize, partition: &str) -> Result<bool> {
        let folder = format!("{}{}{partition}", self.folder, self.jobs[at].root);
        Ok(due_row(&self.principal, &folder).first(source, 1).await?.iter().any(|found| !found.rest.contains(&b'/')))
    }

    /// Whether a listing leaves the job out. The one `of_tasks` starts a job's commit, and could be this job's own,
    /// unless it has begun its moves or a later job is ready for them.
    pub fn is_hidden(&self, at: usize, of_tasks: bool) -> bool {
        let job = &self.jobs[at];
        let is_ready = |later: &Job| later.root == job.root && later.due > 0 && later.attempts == 0;
        job.is_superseded && (!of_tasks || job.is_moving() || self.jobs[at + 1..].iter().any(is_ready))
    }

    /// From here on the job's files are published as they come.
    pub fn give_up(&mut self, gate: &Gate, caller: &Caller, at: usize, why: &str) {
        if !std::mem::replace(&mut self.jobs[at].is_plain, true) {
            let message = format!("a job is published file by file, because {why}; run it under `lakegate txn run`");
            tracing::info!(principal = %self.principal, output = self.folder, "{message}");
            note_waived(gate, caller, "Job", &self.folder, ("JobNotAtomic", &message));
        }
    }

    /// The transaction that takes the job's next change; none if that goes straight to the lake.
    pub async fn holder(&mut self, gate: &Gate, tx: &mut Tx, caller: &Caller, at: usize) -> Result<Option<Id>> {
        let closed =
            |why: &str| Code::TransactionClosed.because(format!("{why}, so it cannot be published; run it again"));
        let job = &self.jobs[at];
        if job.is_broken {
            return Err(closed("some of this job's files were deleted before it had moved them all"));
        }
        let Some(id) = job.transaction else { return self.begin(gate, tx, caller, at).await };
        match Transaction::find(tx, id).await?.map(|it| (it.state_at(tx.now()), it)) {
            Some((State::Open, mut transaction)) => {
                if Overlay::Changes(id).usage(tx).await?.files + job.due > HELD_FILES {
                    self.give_up(gate, caller, at, "it changes more files than one transaction may");
                }
                // A job may outlive the credentials that it began with.
                if transaction.owner_key != caller.access_key {
                    transaction.owner_key.clone_from(&caller.access_key);
                    (transaction.principal, transaction.session) = (caller.principal.clone(), caller.session.clone());
                    TRANSACTIONS.of(id).put(tx, &transaction)?;
                }
                Ok(Some(id))
            }
            Some((State::Committed, _)) => {
                (self.jobs[at].is_plain, self.jobs[at].transaction) = (true, None);
                Ok(None)
            }
            _ => Err(closed(&format!("this job's transaction {id} was aborted or has expired"))),
        }
    }

    async fn begin(&mut self, gate: &Gate, tx: &mut Tx, caller: &Caller, at: usize) -> Result<Option<Id>> {
        if self.jobs[at].due > HELD_FILES {
            self.give_up(gate, caller, at, "it has more files than one transaction may");
        }
        let job = &self.jobs[at];
        if job.is_plain {
            return Ok(None);
        }
        let transaction = Transaction {
            is_job: true,
            session: caller.session.clone(),
            message: Some(format!("job in {}", self.folder)),
            overwrites: Vec::from_iter((job.committer == Committer::Dynamic).then(|| self.folder.clone())),
            ..Transaction::new(tx, &caller.principal, &caller.access_key, limits::IDLE)
        };
        match unless_refused(transaction.open(tx).await)? {
            Ok(()) => self.jobs[at].transaction = Some(transaction.id),
            Err(refusal) => self.give_up(gate, caller, at, &refusal.message),
        }
        Ok(self.jobs[at].transaction)
    }

    /// Only a job that provably has not moved all its files may expire.
    pub async fn keep_if_whole(&self, tx: &mut Tx, at: usize) -> Result<()> {
        let (job, never) = (&self.jobs[at], tx.now() + limits::DURATION);
        match job.transaction.filter(|_| job.due == 0) {
            Some(id) => TRANSACTIONS.of(id).update(tx, |transaction| transaction.expires = never).await,
            None => Ok(()),
        }
    }
}
