//! Collects history that its zone no longer keeps and that no tag, transaction, grace, lease or hold needs.

use std::collections::BTreeSet;

use super::admit::unless_refused;
use super::bytes::SLOTS;
use super::catalog::{Ended, KEPT, PINS, Policy, TAGS, Tag, history_of};
use super::commit::Commit;
use super::grace::GRACES;
use super::kv::{Source, Wanted};
use super::lease::Leases;
use super::{Store, Tx};
use crate::model::{Principal, Result, Time, Version};
use crate::rules::{Authority, Op, Permit};

/// Of each key. Folding keeps most keys' history shorter.
const VERSIONS_READ_AHEAD: usize = 32;
/// A pass that collects more than this share of what it looks at spends its time on work, and not on looking.
const WORTH_ONE_IN: usize = 10;

/// Everything that decides whether a past entry may go.
struct Needs {
    policy: std::sync::Arc<Policy>,
    pinned: BTreeSet<Version>,
    tags: Vec<Tag>,
    /// The compactions whose grace has not run out.
    graced: BTreeSet<Version>,
    leases: Leases,
    shipped: Version,
    now: Time,
}

impl Needs {
    /// The permit to collect an entry that nothing needs any more.
    async fn permit(&self, source: &dyn Source, ended: &Ended) -> Result<Option<Permit>> {
        let on = self.policy.resource(&ended.address);
        let is_free = ended.until <= self.shipped
            && on.is_none_or(|on| self.policy.rules.history_has_ended(on, ended.time, self.now))
            && self.pinned.range(ended.since..ended.until).next().is_none()
            && !self
                .tags
                .iter()
                .any(|tag| (ended.since..ended.until).contains(&tag.version) && tag.covers(&ended.address))
            && !self.graced.contains(&ended.until)
            && !self.leases.keep(ended);
        if !is_free {
            return Ok(None);
        }
        // Nothing can read the history of a deleted bucket, so it is as old as can be.
        let op = Op::Collect { ended: on.map_or(Time::UNIX_EPOCH, |_| ended.time) };
        Ok(unless_refused(self.policy.permit(source, &Authority::History, &ended.address, op, self.now).await)?.ok())
    }
}

impl Tx {
    /// Old versions lie all over the lake, so reading their neighbours would not find the next.
    async fn read_ahead_of_collecting(&mut self, versions: &[Ended]) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let addresses: BTreeSet<_> = versions.iter().map(|ended| &ended.address).collect();
        let row = |ended: &Ended| history_of(&ended.address).number(ended.until.0);
        let rows = versions.iter().flat_map(|it| [row(it).into_key(), KEPT.ended(&it.address, it.until).into_key()]);
        let keys = rows.chain(addresses.iter().map(|address| SLOTS.at(address).into_key())).collect();
        let ranges = addresses.iter().map(|address| history_of(address).span(&[])).collect();
        self.fetch_ahead(Wanted { keys, ranges, folders: None, limit: VERSIONS_READ_AHEAD }).await?;
        let mut contents = Vec::new();
        for ended in versions {
            contents.extend(row(ended).get(self).await?.map(|past| past.entry.object.content));
        }
        self.read_ahead_of_releasing(&contents).await
    }
}

/// How many entries one pass collected, of those that it looked at.
pub struct Pass {
    pub collected: usize,
    seen: usize,
}

impl Pass {
    /// Whether it found so much to collect that the next is worth making soon.
    pub fn is_worth_repeating(&self) -> bool {
        self.collected * WORTH_ONE_IN > self.seen
    }
}

impl Store {
    /// One pass over the kept history.
    pub async fn collect_once(&self) -> Result<Pass> {
        let likely = self.needs(self.rows(), &self.head().await?).await?;
        let (mut pages, mut collected, mut seen) = (KEPT.row().pages(), 0, 0);
        while let Some(page) = pages.next(self.rows()).await? {
            seen += page.len();
            let mut free = Vec::new();
            for ended in page.into_iter().map(|found| found.value) {
                free.extend(likely.permit(self.rows(), &ended).await?.map(|_| ended));
            }
            if free.is_empty() {
                continue;
            }
            let mut tx = self.begin().await?;
            tx.read_ahead_of_collecting(&free).await?;
            let (needs, mut commit) = (self.needs(&tx, tx.head()).await?, Commit::by(Principal::gateway()));
            let mut is_first = BTreeSet::new();
            for ended in free {
                if let Some(permit) = needs.permit(&tx, &ended).await?
                    && KEPT.ended(&ended.address, ended.until).exists(&tx).await?
                {
                    // A second fold at one key would take in rows that were not looked at.
                    let fold = is_first.insert(ended.address.clone())
                        && tx.is_worth_folding(&ended.address, ended.until).await?;
                    commit.collect_folding(permit, ended.until, fold);
                    collected += 1;
                }
            }
            tx.commit(commit).await?;
            tx.finish().await?;
        }
        Ok(Pass { collected, seen })
    }

    async fn needs(&self, source: &dyn Source, head: &super::catalog::Head) -> Result<Needs> {
        let mut pinned: BTreeSet<_> = PINS.row().all(source).await?.into_iter().collect();
        let (whole, tags): (Vec<_>, _) =
            TAGS.row().all(source).await?.into_iter().partition(|tag| tag.prefix.is_empty());
        pinned.extend(whole.iter().map(|tag| tag.version));
        let graces = GRACES.row().all(source).await?.into_iter();
        let graced = graces.filter(|grace| self.now() < grace.until).map(|grace| grace.version).collect();
        Ok(Needs {
            policy: self.policy_under(head, source).await?,
            pinned,
            tags,
            graced,
            leases: Leases::at(source, self.now()).await?,
            shipped: head.shipped,
            now: self.now(),
        })
    }
}
