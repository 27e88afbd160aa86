//! Fills an empty catalog from the bucket's ledger. It writes nothing to the bucket, and resumes if it is cut off.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};

use super::owner::{IDENTITY, Identity, Stage};
use super::segment::{self, Link, Segment};
use super::signing::announced_keys;
use super::{Owner, Snapshot};
use crate::model::{Code, Error, Hash, Result, Version, limits};
use crate::store::catalog::VIOLATIONS;
use crate::store::kv::successor;
use crate::store::node::{LEADER, NODES};
use crate::store::{Store, Tx};

const SEGMENTS_AT_ONCE: usize = 16;
/// About this many changes are replayed in one durable write.
const CHANGES_AT_ONCE: usize = if cfg!(test) { 16 } else { 2000 };

impl Store {
    /// Makes the catalog whole. Of several gateways that start together, the leader does it and the others wait.
    pub async fn load(&self) -> Result<()> {
        loop {
            let leads = self.heartbeat().await?;
            let mut tx = self.begin().await?;
            let identity = match IDENTITY.row().get(&tx).await? {
                Some(identity) if identity.stage == Stage::Owner => {
                    drop(tx);
                    return self.finish_applying().await;
                }
                Some(identity) => identity,
                None => Identity { id: self.new_id(), stage: Stage::Loading },
            };
            IDENTITY.row().put(&mut tx, &identity)?;
            tx.finish().await?;
            if leads {
                return if identity.stage == Stage::Loading { self.rebuild(identity).await } else { Ok(()) };
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// A `Tx` of the rebuild. A loader that stalled must not carry on in a catalog that another has put to use.
    pub(in crate::store) async fn begin_loading(&self) -> Result<Tx> {
        let tx = self.begin().await?;
        // The catalog that a verification replays into has no identity, and nobody else to share it with.
        if IDENTITY.row().get(&tx).await?.is_none_or(|identity| identity.stage == Stage::Loading) {
            return Ok(tx);
        }
        Err(overtaken())
    }

    async fn rebuild(&self, identity: Identity) -> Result<()> {
        self.await_vacancy(identity.id).await?;
        let owner = Owner::read(&*self.backing).await?;
        self.start_from_snapshot().await?;
        let loaded = self.head().await?.segment;
        let mut last = owner.as_ref().map_or(0, |owner| owner.segment).max(loaded);
        let mut listing =
            self.backing.list(segment::FOLDER, Some(segment::path(loaded)).filter(|_| loaded > 0).as_deref());
        while let Some(listed) = listing.try_next().await? {
            last = last.max(segment::number(&listed.path).unwrap_or(0));
        }
        if last > 0 {
            tracing::info!(segments = last - loaded, after = loaded, "rebuilding the catalog from the bucket's ledger");
            self.replay_segments(last, owner.map(|owner| (owner.segment, owner.segment_hash))).await?;
            self.rediscover().await?;
        }
        if let Some(first) = VIOLATIONS.row().first(self.rows(), 1).await?.pop().map(|found| found.value) {
            tracing::warn!(
                count = VIOLATIONS.row().count(self.rows()).await?,
                first.key,
                first.detail,
                "the ledger holds changes that the rules forbid; `lakegate audit verify` names them"
            );
        }
        let mut tx = self.begin_loading().await?;
        IDENTITY.row().put(&mut tx, &Identity { stage: Stage::Loaded, ..identity })?;
        tx.finish().await
    }

    /// Loads the snapshot into an empty catalog, if one of this gateway's keys signed it and it is whole.
    async fn start_from_snapshot(&self) -> Result<()> {
        if self.head().await?.version > Version(0) {
            return Ok(());
        }
        // An earlier try may have been cut off.
        self.clear().await?;
        let snapshot = Snapshot::read(&*self.backing).await?.ok().flatten();
        if let Some(snapshot) = snapshot.filter(|it| self.secret_key(&it.public_key).is_ok())
            && !self.load_snapshot(&snapshot).await?
        {
            tracing::warn!("the ledger's snapshot is damaged, so the whole ledger is replayed");
            self.clear().await?;
        }
        Ok(())
    }

    /// Deletes every row but those that say who is loading.
    async fn clear(&self) -> Result<()> {
        let (mut from, kept) =
            (Vec::new(), [IDENTITY.row().into_key(), NODES.row().into_key(), LEADER.row().into_key()]);
        while let page @ [.., (last, _)] = &self.kv.scan(&from, &[0xFF], limits::PAGE).await?[..] {
            from = successor(last);
            let mut tx = self.begin_loading().await?;
            tx.require_leader().await?;
            let is_loaded =
                |key: &Vec<u8>| tx.head.version == Version(0) && !kept.iter().any(|table| key.starts_with(table));
            for (key, _) in page.iter().filter(|(key, _)| is_loaded(key)).collect::<Vec<_>>() {
                tx.write(key.clone(), None);
            }
            tx.finish().await?;
        }
        Ok(())
    }

    /// Checks and applies the segments up to `last`. `anchor` is one whose hash is known from elsewhere.
    pub(in crate::store) async fn replay_segments(&self, last: u64, anchor: Option<(u64, Hash)>) -> Result<()> {
        let tx = self.begin_loading().await?;
        let (mut link, mut applied) = (Link::from(tx.head()), tx.head.segment);
        let mut key = announced_keys(&tx).await?.pop().map(|key| key.public_key);
        tx.finish().await?;
        let fetch = |number| async move {
            Segment::fetch(&*self.backing, number).await?.map_err(|how| broken_chain(number, &how))
        };
        let mut fetched = futures::stream::iter(link.segment + 1..=last).map(fetch).buffered(SEGMENTS_AT_ONCE).boxed();
        let (mut lines, mut changes) = (Vec::new(), 0);
        while let Some(segment) = fetched.try_next().await? {
            let sound = segment.follows(link).and_then(|()| segment.check_signature(&mut key));
            sound.map_err(|how| broken_chain(link.segment + 1, &how.message))?;
            link = segment.end();
            if anchor.is_some_and(|(number, hash)| number == link.segment && hash != link.segment_hash) {
                return Err(broken_chain(link.segment, &format!("is not the one that {} names", Owner::PATH)));
            }
            changes += 1 + segment.lines.iter().map(super::Line::size).sum::<usize>();
            lines.extend(segment.lines);
            if changes < CHANGES_AT_ONCE && link.segment < last {
                continue;
            }
            self.heartbeat().await?;
            let mut tx = self.begin_loading().await?;
            tx.require_leader().await?;
            if std::mem::replace(&mut applied, link.segment) != tx.head.segment {
                return Err(overtaken());
            }
            for line in lines.drain(..) {
                tx.replay(line).await?;
            }
            (tx.head.segment, tx.head.segment_hash, tx.head.shipped) = (link.segment, link.segment_hash, link.version);
            tx.finish().await?;
            changes = 0;
        }
        Ok(())
    }
}

fn overtaken() -> Error {
    Code::ServiceUnavailable.because("another gateway loaded the catalog while this one stalled; start it again")
}

fn broken_chain(number: u64, how: &str) -> Error {
    Code::InternalError.because(format!(
        "the catalog cannot be rebuilt, because the ledger's chain is broken: {} {how}. Restore the ledger from a \
         backup or from the bucket's older versions, and start with an empty data folder",
        segment::path(number)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ManualClock;
    use crate::store::backing::MemoryBacking;
    use crate::store::kv::MemoryKv;

    #[tokio::test]
    async fn a_loader_that_stalled_leaves_a_loaded_catalog_alone() {
        let clock = ManualClock::at("2026-05-01T12:00:00Z");
        let store = Store::new(MemoryKv::new(), MemoryBacking::new(clock.clone()), clock);
        store.load().await.unwrap();
        let stale = Identity { id: store.catalog_id().await.unwrap(), stage: Stage::Loading };
        assert!(store.rebuild(stale).await.unwrap_err().message.contains("stalled"));
        assert!(store.replay_segments(1, None).await.unwrap_err().message.contains("stalled"));
        assert!(store.rediscover().await.unwrap_err().message.contains("stalled"));
    }
}
