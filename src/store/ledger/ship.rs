//! Copies new entries to the bucket. Segments are created conditionally, so any gateway of the owning catalog may
//! ship, and a second catalog finds the next name taken. A gateway without the ledger's signing key ships nothing.

use std::time::Duration;

use super::segment::{self, Link, Seal, Segment};
use super::signing::key_of_segment;
use super::{FORMAT, entry};
use crate::model::{Code, Hash, Metadata, Result, Version, limits};
use crate::store::backing::{Fault, Mode, Target};
use crate::store::{Store, Tx};

/// A segment ends with the entry that takes it past this many changes.
const SEGMENT_CHANGES: usize = 10_000;
const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Store {
    /// Ships one segment if any entry is waiting, and says whether one was.
    pub async fn ship_once(&self) -> Result<bool> {
        let _alone = self.shipping.lock().await;
        let head = self.head().await?;
        if head.shipped == head.version {
            return Ok(false);
        }
        self.require_unfenced()?;
        let shipped = self.ship_segment().await;
        *self.shipping_fault.lock() = shipped.clone().err();
        shipped.map(|()| true)
    }

    /// Returns once `version` is in the bucket.
    pub async fn ship_through(&self, version: Version) -> Result<()> {
        let deadline = tokio::time::Instant::now() + limits::SHIPPING_LAG;
        while self.head().await?.shipped < version {
            match self.ship_once().await {
                Ok(true) => {}
                // During a rotation, the gateways that were restarted ship for those that were not.
                Err(_) if tokio::time::Instant::now() < deadline && self.needs_another_to_ship().await? => {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    async fn needs_another_to_ship(&self) -> Result<bool> {
        if !self.kv.is_shared() {
            return Ok(false);
        }
        let head = self.head().await?;
        Ok(key_of_segment(self.rows(), head.shipped, head.version)
            .await?
            .is_some_and(|it| self.secret_key(&it).is_err()))
    }

    /// Writes the next segment, even if it has no entries.
    pub(super) async fn ship_segment(&self) -> Result<()> {
        let head = self.head().await?;
        let lines = entry::lines(self.rows(), head.shipped.next(), SEGMENT_CHANGES).await?;
        let version = Version(head.shipped.0 + lines.len() as u64);
        let public_key = key_of_segment(self.rows(), head.shipped, version).await?;
        let key = public_key.as_deref().map(|public_key| self.secret_key(public_key)).transpose()?;
        let seal = Seal {
            format: FORMAT,
            segment: head.segment + 1,
            catalog: self.catalog_id().await?,
            version,
            head: entry::stamp(self.rows(), version).await?.hash,
            prev_segment: head.segment_hash,
            public_key,
        };
        let (path, body) = (segment::path(seal.segment), Segment::spell(lines, &seal, key)?);
        let link = Link { segment: seal.segment, segment_hash: Hash::of(&body), version, hash: seal.head };
        let link =
            match self.backing.put(Target { path: &path, mode: &Mode::Create, metadata: &Metadata::new() }, body).await
            {
                Ok(_) => link,
                Err(Fault::Exists) => self.recognise_segment(&path, &seal, head.shipped).await?,
                Err(fault) => return Err(fault.into()),
            };
        let mut tx = self.begin().await?;
        if tx.head.segment + 1 == link.segment {
            (tx.head.segment, tx.head.segment_hash, tx.head.shipped) = (link.segment, link.segment_hash, link.version);
            tx.head.waiting_since = (tx.head.version > link.version).then(|| self.now());
        }
        tx.finish().await
    }

    /// The name was taken: by an earlier attempt or another gateway of this catalog, or else by a rival.
    async fn recognise_segment(&self, path: &str, ours: &Seal, shipped: Version) -> Result<Link> {
        let bytes = segment::fetch(&*self.backing, path).await?;
        let bytes = bytes.ok_or_else(|| Code::ServiceUnavailable.because("a ledger segment is still being written"))?;
        if let Ok(found) = Segment::parse(&bytes)
            && (found.seal.catalog, found.seal.segment, found.seal.prev_segment)
                == (ours.catalog, ours.segment, ours.prev_segment)
            && found.seal.version <= self.head().await?.version
            && entry::stamp(self.rows(), found.seal.version).await?.hash == found.seal.head
            && found.check_signature(&mut key_of_segment(self.rows(), shipped, found.seal.version).await?).is_ok()
        {
            return Ok(found.end());
        }
        Err(self.fence(format!("{path} was not written from this catalog")))
    }
}

impl Tx {
    /// As `finish`, but returns only once the ledger in the bucket has the commit, so that no rebuilt catalog can lack
    /// it.
    pub async fn finish_shipped(self) -> Result<()> {
        let (store, version) = (self.store.clone(), self.head.version);
        self.finish().await?;
        store.ship_through(version).await
    }
}
