//! Compaction and retention: what may be rewritten or dropped, and the commits that do it.
//!
//! A job's work is counted in the write that commits it, and its plan is made from the files as they are. So a job
//! that was cut off is simply run again.

mod grace;
mod obstacle;
mod order;
mod plan;
mod retention;
mod schedule;
mod swap;
mod types;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::grace::{lingering, take_back};
pub use self::plan::{Part, Plan, Task};
pub use self::swap::Merged;
pub use self::types::*;
use super::{Caller, Gate, Measure, Page, Reading};
use crate::model::{Action, Code, Id, Result, limits};
use crate::rules::{Resource, Rules};
use crate::store::Tx;
use crate::store::catalog::{Row, Table};
use crate::store::kv::{Source, successor};

/// By id counted down, so the newest is first.
const JOBS: Table<Job> = Table::new("job");
/// By id: the jobs that have not ended.
const QUEUE: Table<Id> = Table::new("job-queue");
const TOTALS: Table<Totals> = Table::new("job-totals");

const JOBS_KEPT: usize = 1000;
const JOBS_QUEUED: u64 = 1000;
/// A request that waits for a job answers after this long, so that its progress can be shown.
const WAIT_FOR: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Totals {
    done: u64,
    failed: u64,
    compacted: u64,
    expired: u64,
}

fn row_of(id: Id) -> Row<Job> {
    JOBS.row().bytes(id.0.map(|byte| !byte))
}

fn may_see(rules: &Rules, caller: &Caller, job: &Job) -> bool {
    let folder = if job.dataset.is_empty() { String::new() } else { format!("{}/", job.dataset) };
    let has = |action| rules.require_under(&caller.principal, action, Resource::main(&folder)).is_ok();
    job.principal == caller.principal || [Action::Maintain, Action::Audit, Action::Admin].into_iter().any(has)
}

async fn visible(source: &dyn Source, rules: &Rules, caller: &Caller, id: Id) -> Result<Job> {
    caller.require_own_key()?;
    let job = row_of(id).get(source).await?.filter(|job| may_see(rules, caller, job));
    job.ok_or_else(|| Code::NotFound.because(format!("there is no job {id}; see `lakegate jobs`")))
}

fn enqueue(tx: &mut Tx, job: &Job) -> Result<()> {
    QUEUE.of(job.id).put(tx, &job.id)?;
    row_of(job.id).put(tx, job)
}

/// The job, if this gateway may still work on it.
async fn active(tx: &Tx, id: Id) -> Result<Option<Job>> {
    tx.require_leader().await?;
    Ok(row_of(id).get(tx).await?.filter(|job| job.state.is_active()))
}

async fn end(tx: &mut Tx, job: &mut Job, state: JobState) -> Result<()> {
    (job.state, job.finished) = (state, Some(tx.now()));
    let mut totals = TOTALS.row().get(tx).await?.unwrap_or_default();
    totals.done += u64::from(state == JobState::Done);
    totals.failed += u64::from(state == JobState::Failed);
    *(if job.kind == JobKind::Compact { &mut totals.compacted } else { &mut totals.expired }) += job.work.files_taken;
    TOTALS.row().put(tx, &totals)?;
    QUEUE.of(job.id).delete(tx);
    // Otherwise a schedule's idle runs would crowd out every job worth reading.
    let is_idle = state == JobState::Done && job.work.partitions_changed + job.progress.left_count == 0;
    row_of(job.id).set(tx, (!(job.scheduled && is_idle)).then_some(job))
}

impl Gate {
    /// Queues a compaction, or with `dry_run` plans it. What is sure to be refused is refused here.
    pub async fn compact(&self, caller: &Caller, request: Compaction) -> Result<Job> {
        caller.require_own_key()?;
        let order = self.check_order(&request, &caller.principal).await?;
        let mut job = Job::new(JobKind::Compact, &order.dataset, &caller.principal, self.store.now());
        job.request = Some(request.clone());
        if request.dry_run {
            return self.dry_run(job, order).await;
        }
        let mut tx = self.store.begin().await?;
        if QUEUE.row().count(&tx).await? >= JOBS_QUEUED {
            let fault = format!("{JOBS_QUEUED} jobs are waiting, the limit; see `lakegate jobs`, and cancel some");
            return Err(Code::LimitExceeded.because(fault));
        }
        enqueue(&mut tx, &job)?;
        tx.conclude(Ok(job)).await
    }

    /// Newest first: the caller's own, and those of what it may maintain, audit or administer.
    pub async fn jobs(&self, caller: &Caller, after: Option<&str>) -> Result<Page<Job>> {
        caller.require_own_key()?;
        let from = hex::decode(after.unwrap_or_default()).map_err(|_| super::admin::bad_cursor())?;
        let (page, policy) =
            (JOBS.row().range(self.store.rows(), &from, None, limits::PAGE).await?, self.store.policy().await?);
        let next = page.get(limits::PAGE - 1).map(|last| hex::encode(successor(&last.rest)));
        let items = page.into_iter().map(|found| found.value).filter(|job| may_see(&policy.rules, caller, job));
        Ok(Page { items: items.collect(), next })
    }

    /// With `wait`, it answers as soon as the job ends, or else after a second.
    pub async fn job(&self, caller: &Caller, id: Id, wait: bool) -> Result<Job> {
        let (mut changes, deadline) = (self.store.changes(), tokio::time::Instant::now() + WAIT_FOR);
        let policy = self.store.policy().await?;
        let job = visible(self.store.rows(), &policy.rules, caller, id).await?;
        if !wait || !job.state.is_active() {
            return Ok(job);
        }
        while tokio::time::timeout_at(deadline, changes.changed()).await.is_ok()
            && tokio::time::Instant::now() < deadline
            && QUEUE.of(id).exists(self.store.rows()).await?
        {}
        visible(self.store.rows(), &policy.rules, caller, id).await
    }

    /// What the job has committed stays. Cancelling one that has ended is harmless.
    pub async fn cancel_job(&self, caller: &Caller, id: Id) -> Result<Job> {
        let mut tx = self.store.begin().await?;
        let policy = tx.policy().await?;
        let mut job = visible(&tx, &policy.rules, caller, id).await?;
        if job.state.is_active() {
            policy.rules.require_under(
                &caller.principal,
                Action::Maintain,
                Resource::main(&format!("{}/", job.dataset)),
            )?;
            end(&mut tx, &mut job, JobState::Cancelled).await?;
        }
        tx.conclude(Ok(job)).await
    }

    /// The oldest job that has not ended, which may be one that a restart cut off.
    pub async fn next_job(&self) -> Result<Option<Job>> {
        match QUEUE.row().first(self.store.rows(), 1).await?.pop() {
            Some(found) => row_of(found.value).get(self.store.rows()).await,
            None => Ok(None),
        }
    }

    /// Shows how far a job has come, and tells whether it should go on.
    pub async fn report_progress(&self, id: Id, progress: Progress) -> Result<bool> {
        let mut tx = self.store.begin().await?;
        let Some(mut job) = active(&tx, id).await? else { return Ok(false) };
        if job.state != JobState::Running || job.progress != progress {
            job.state = JobState::Running;
            job.advance(progress);
            row_of(id).put(&mut tx, &job)?;
        }
        tx.conclude(Ok(true)).await
    }

    pub async fn finish_job(&self, id: Id, progress: Progress, error: Option<String>) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let Some(mut job) = active(&tx, id).await? else { return Ok(()) };
        job.advance(progress);
        job.error = error.map(|error| error[..error.floor_char_boundary(limits::NOTE_BYTES)].to_owned());
        let state = if job.error.is_some() { JobState::Failed } else { JobState::Done };
        end(&mut tx, &mut job, state).await?;
        tx.finish().await
    }

    /// Forgets the oldest jobs, and the grace periods that are over.
    pub async fn tidy_jobs(&self) -> Result<()> {
        let (mut pages, mut seen) = (JOBS.row().pages(), 0);
        while let Some(page) = pages.next(self.store.rows()).await? {
            let spare = JOBS_KEPT.saturating_sub(seen);
            seen += page.len();
            if page.len() > spare {
                let mut tx = self.store.begin().await?;
                let old = page.iter().skip(spare).filter(|found| !found.value.state.is_active());
                old.for_each(|found| row_of(found.value.id).delete(&mut tx));
                tx.finish().await?;
            }
        }
        self.store.forget_graces().await
    }

    pub(super) async fn job_readings(&self) -> Result<Vec<Reading>> {
        let rows = self.store.rows();
        let (totals, queued) = (TOTALS.row().get(rows).await?.unwrap_or_default(), QUEUE.row().count(rows).await?);
        let Progress { partitions, partitions_done, .. } =
            self.next_job().await?.map(|it| it.progress).unwrap_or_default();
        let readings = [
            ("jobs_active", "Jobs that are queued or running", Measure::Level(queued as f64)),
            ("job_partitions", "Partitions of the running job", Measure::Level(partitions as f64)),
            ("job_partitions_done", "Partitions that it has finished", Measure::Level(partitions_done as f64)),
            ("jobs_done", "Jobs that ended well", Measure::Total(totals.done)),
            ("jobs_failed", "Jobs that failed", Measure::Total(totals.failed)),
            ("compacted_files", "Files that ended jobs merged or copied", Measure::Total(totals.compacted)),
            ("expired_files", "Files that retention deleted", Measure::Total(totals.expired)),
        ];
        Ok(readings.map(|(name, help, value)| Reading { name, help, value }).into())
    }
}
