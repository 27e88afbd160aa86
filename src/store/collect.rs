//! Collects history that its zone no longer keeps and that no tag, transaction, grace or hold needs.

use std::collections::BTreeSet;

use super::catalog::{Ended, KEPT, PINS, Policy, TAGS};
use super::grace::GRACES;
use super::kv::Source;
use super::ledger::Change;
use super::{Commit, Store};
use crate::model::{Principal, Result, Time, Version};

/// Everything that decides whether a past entry may go.
struct Needs {
    policy: std::sync::Arc<Policy>,
    pinned: BTreeSet<Version>,
    /// The compactions whose grace has not run out.
    graced: BTreeSet<Version>,
    shipped: Version,
    now: Time,
}

impl Needs {
    fn frees(&self, ended: &Ended) -> bool {
        // Nothing can read the history of a deleted bucket.
        let history =
            self.policy.resource(&ended.address).map_or(Some(Default::default()), |on| self.policy.rules.history(on));
        ended.until <= self.shipped
            && history.is_some_and(|history| ended.time + history <= self.now)
            && self.pinned.range(ended.since..ended.until).next().is_none()
            && !self.graced.contains(&ended.until)
            && self.policy.hold_on(&ended.address).is_none()
    }
}

impl Store {
    /// One pass over the kept history. Gives how many entries it collected.
    pub async fn collect_once(&self) -> Result<usize> {
        let likely = self.needs(self.rows(), &self.head().await?).await?;
        let (mut pages, mut collected) = (KEPT.row().pages(), 0);
        while let Some(mut page) = pages.next(self.rows()).await? {
            page.retain(|found| likely.frees(&found.value));
            if page.is_empty() {
                continue;
            }
            let mut tx = self.begin().await?;
            let needs = self.needs(&tx, tx.head()).await?;
            let mut commit = Commit::by(Principal::gateway());
            for ended in page.into_iter().map(|found| found.value).filter(|ended| needs.frees(ended)) {
                if KEPT.ended(&ended.address, ended.until).exists(&tx).await? {
                    commit.record(Change::Collect {
                        bucket: ended.address.bucket,
                        key: ended.address.key,
                        until: ended.until,
                    });
                    collected += 1;
                }
            }
            tx.commit(commit).await?;
            tx.finish().await?;
        }
        Ok(collected)
    }

    async fn needs(&self, source: &dyn Source, head: &super::catalog::Head) -> Result<Needs> {
        let mut pinned: BTreeSet<_> = PINS.row().all(source).await?.into_iter().collect();
        pinned.extend(TAGS.row().all(source).await?.iter().map(|tag| tag.version));
        let graces = GRACES.row().all(source).await?.into_iter();
        let graced = graces.filter(|grace| self.now() < grace.until).map(|grace| grace.version).collect();
        Ok(Needs {
            policy: self.policy_under(head, source).await?,
            pinned,
            graced,
            shipped: head.shipped,
            now: self.now(),
        })
    }
}
