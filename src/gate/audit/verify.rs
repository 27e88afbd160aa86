//! Verification on request and on a schedule, and checkpoints.

use std::time::Duration;

use ed25519_dalek::SigningKey;
use tokio::sync::{Semaphore, watch};

use super::{Bookmark, Checkpoint, RecordedVerdict, Verdict, Verify, VerifyProgress, check_prefix};
use crate::gate::{Caller, Gate, Page, admin};
use crate::model::{Code, Principal, Result, Version, limits};
use crate::rules::Resource;
use crate::store::Commit;
use crate::store::audit::VERDICTS;
use crate::store::catalog::{LAKE, Table};
use crate::store::ledger::{self, Change};

/// Each run replays the whole ledger, so further ones wait their turn.
static RUNS: Semaphore = Semaphore::const_new(4);

/// Where the scheduled deep run has got to.
const BOOKMARK: Table<Bookmark> = Table::new("verify-bookmark");
const BOOKMARK_EVERY: Duration = Duration::from_secs(30);

/// How often the whole lake is verified unasked.
#[derive(Clone, Copy, Debug, Default)]
pub struct VerifySchedule {
    pub every: Option<Duration>,
    pub deep_every: Option<Duration>,
    /// Bytes a second.
    pub rate: Option<u64>,
}

impl Gate {
    /// Refuses at once what `verify` would refuse.
    pub async fn admit_verify(&self, caller: &Caller, request: &Verify) -> Result<()> {
        caller.require_audit(&self.store.policy().await?.rules, &request.prefix)?;
        check_prefix(Resource::parse(&request.prefix).key)?;
        if request.record && !request.prefix.is_empty() {
            return Err(Code::InvalidArgument.because("only a verdict on the whole lake is recorded; drop the prefix"));
        }
        Ok(())
    }

    pub async fn verify(
        &self,
        caller: &Caller,
        request: &Verify,
        progress: &watch::Sender<VerifyProgress>,
    ) -> Result<Verdict> {
        self.admit_verify(caller, request).await?;
        self.run_verify(caller.commit(), request, progress).await
    }

    async fn run_verify(
        &self,
        mut commit: Commit,
        request: &Verify,
        progress: &watch::Sender<VerifyProgress>,
    ) -> Result<Verdict> {
        let _turn = RUNS.acquire().await;
        let verdict = self.store.verify(request, progress).await?;
        if request.record {
            let mut tx = self.store.begin().await?;
            commit.record(Change::Verdict((&verdict).into()));
            tx.commit(commit).await?;
            tx.finish_shipped().await?;
        }
        Ok(verdict)
    }

    /// Verifies the lake and records the verdict, if that is due and this gateway leads.
    pub async fn verify_if_due(&self, schedule: VerifySchedule) -> Result<Option<Verdict>> {
        let deep = self.is_due(schedule.deep_every, true).await?;
        if !(deep || self.is_due(schedule.every, false).await?) || !self.store.is_leader().await? {
            return Ok(None);
        }
        let resume = BOOKMARK.row().get(self.store.rows()).await?.filter(|_| deep);
        let request = Verify { deep, resume, rate: schedule.rate, record: true, ..Verify::default() };
        let progress = watch::Sender::default();
        let verdict = tokio::select! {
            verdict = self.run_verify(Commit::by(Principal::gateway()), &request, &progress) => verdict?,
            Err(fault) = self.keep_bookmarks(&request, &progress), if deep => return Err(fault),
        };
        let mut tx = self.store.begin().await?;
        if deep {
            BOOKMARK.row().delete(&mut tx);
        }
        tx.conclude(Ok(Some(verdict))).await
    }

    async fn keep_bookmarks(&self, request: &Verify, progress: &watch::Sender<VerifyProgress>) -> Result<()> {
        loop {
            tokio::time::sleep(BOOKMARK_EVERY).await;
            let bookmark = progress.borrow().bookmark.clone();
            if request.resume.as_ref().is_none_or(|before| bookmark.through > before.through) {
                let mut tx = self.store.begin().await?;
                tx.require_leader().await?;
                BOOKMARK.row().put(&mut tx, &bookmark)?;
                tx.finish().await?;
            }
        }
    }

    /// Whether `every` has passed since the last such verdict, or else since the lake began.
    async fn is_due(&self, every: Option<Duration>, deep: bool) -> Result<bool> {
        let Some(every) = every else { return Ok(false) };
        let (rows, since) = (self.store.rows(), self.store.now() - every);
        let mut pages = VERDICTS.row().pages();
        while let Some(page) = pages.next(rows).await? {
            if let Some(last) = page.iter().map(|it| &it.value).find(|it| it.time <= since || it.summary.deep || !deep)
            {
                return Ok(last.time <= since);
            }
        }
        Ok(ledger::stamp(rows, Version(1)).await?.header()?.time <= since)
    }

    /// The latest verdict in the ledger, for the metrics.
    pub async fn last_verdict(&self) -> Result<Option<RecordedVerdict>> {
        Ok(VERDICTS.row().first(self.store.rows(), 1).await?.pop().map(|found| found.value))
    }

    /// The verdicts in the ledger, newest first.
    pub async fn verdicts(&self, caller: &Caller, after: Option<&str>) -> Result<Page<RecordedVerdict>> {
        caller.require_oversight(&self.store.policy().await?.rules)?;
        let below: u64 = after.map_or(Ok(u64::MAX), str::parse).map_err(|_| admin::bad_cursor())?;
        let from = (!below.saturating_sub(1)).to_be_bytes();
        let page = VERDICTS.row().range(self.store.rows(), &from, None, limits::PAGE).await?;
        let next = page.get(limits::PAGE - 1).map(|last| last.value.version.0.to_string());
        Ok(Page { items: page.into_iter().map(|found| found.value).collect(), next })
    }

    /// Records that a checkpoint was taken, and signs that entry once it is in the bucket.
    pub async fn checkpoint(&self, caller: &Caller) -> Result<Checkpoint> {
        let key = SigningKey::from_bytes(&self.derive("checkpoint", ""));
        let mut tx = self.store.begin().await?;
        let policy = tx.policy().await?;
        caller.require_own_key()?;
        if !policy.rules.allows_somewhere(&caller.principal, crate::model::Action::Audit) {
            caller.require_oversight(&policy.rules)?;
        }
        let lake = LAKE.row().get(&tx).await?;
        let lake = lake.ok_or_else(|| Code::InternalError.because("the catalog has lost the lake's record"))?;
        caller.record(&mut tx, Checkpoint::announce(&key)).await?;
        let head = *tx.head();
        tx.finish_shipped().await?;
        Ok(Checkpoint::sign(&key, lake.id, &head, self.store.head().await?.segment))
    }
}
