//! The catalog keeps only the ledger's last entries. Older ones are read from their segments, a block at a time,
//! and look to every reader as if their rows were still there.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use futures::{StreamExt as _, TryStreamExt as _, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::entry::{CHANGES, Position, STAMPS};
use super::segment::{self, Link, Segment};
use crate::model::{Code, Error, Hash, Result, Time, Version, limits, overlap};
use crate::store::backing::Backing;
use crate::store::catalog::Table;
use crate::store::kv::{Pair, Source};

/// By last version.
pub(super) const BLOCKS: Table<Block> = Table::new("log-block");
/// By version: the stamps of the entries that set rules, which an erasure's wait needs inside its `Tx`.
pub(super) const KEPT_STAMPS: Table<super::entry::Stamp> = Table::new("log-stamp");
pub(super) const SEGMENTS_AT_ONCE: usize = 32;
/// Blocks stay in memory up to this many rows, and the latest in any case.
const CACHED_ROWS: usize = 40_000;

/// A run of segments whose entries the catalog no longer holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Block {
    pub first: Version,
    pub last: Version,
    pub first_time: Time,
    pub last_time: Time,
    pub first_segment: u64,
    pub last_segment: u64,
    /// The hashes of the last entry and of the last segment, which vouch for all before them.
    pub hash: Hash,
    pub segment_hash: Hash,
    /// Every key that its entries name starts with one of these.
    pub folders: Vec<String>,
}

impl Block {
    /// The block that holds a version, if one does.
    pub async fn of(source: &(impl Source + ?Sized), version: Version) -> Result<Option<Self>> {
        let span = BLOCKS.row().span(&version.0.to_be_bytes());
        source
            .scan(&span.start, &span.end, 1)
            .await?
            .pop()
            .map(|(_, value)| crate::store::catalog::decode(&value))
            .transpose()
    }

    pub fn end(&self) -> Link {
        Link { segment: self.last_segment, segment_hash: self.segment_hash, version: self.last, hash: self.hash }
    }
}

type BlockRows = Arc<BTreeMap<Vec<u8>, Vec<u8>>>;

pub struct Archive {
    backing: Arc<dyn Backing>,
    /// By the hash that vouches for each; the latest first.
    cached: Mutex<VecDeque<(Hash, BlockRows)>>,
    tables: [Vec<u8>; 2],
    /// A block that has been read back, and whose last entries the catalog must still keep.
    pub(super) next: Mutex<Option<Block>>,
}

impl Archive {
    pub fn new(backing: Arc<dyn Backing>) -> Self {
        let tables = [STAMPS.row().into_key(), CHANGES.row().into_key()];
        Self { backing, cached: Mutex::default(), tables, next: Mutex::default() }
    }

    /// The table of the ledger that a key lies in, and the version that it starts with.
    fn place(&self, key: &[u8]) -> Option<(&[u8], Version)> {
        let (table, rest) = self.tables.iter().find_map(|table| Some((table, key.strip_prefix(&**table)?)))?;
        Some((table, Version(rest.first_chunk().copied().map_or(0, u64::from_be_bytes))))
    }

    pub async fn get(&self, stored: &(impl Source + ?Sized), key: &[u8]) -> Result<Option<Vec<u8>>> {
        let value = stored.get(key).await?;
        let (None, Some((table, version))) = (&value, self.place(key)) else { return Ok(value) };
        if table == self.tables[0]
            && let Some(stamp) = stored.get(&KEPT_STAMPS.row().number(version.0).into_key()).await?
        {
            return Ok(Some(stamp));
        }
        let Some(block) = Block::of(stored, version).await? else { return Ok(None) };
        Ok(self.rows(&block).await?.get(key).cloned())
    }

    /// A block is recorded before its rows go, and they go from the lowest up. So a scan that finds its first row in
    /// the catalog finds all that follow.
    pub async fn scan(
        &self,
        stored: &(impl Source + ?Sized),
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> Result<Vec<Pair>> {
        let mut pairs = stored.scan(from, to, limit).await?;
        let Some((table, mut version)) = self.place(from).filter(|_| pairs.first().is_none_or(|(key, _)| key != from))
        else {
            return Ok(pairs);
        };
        let (mut from, mut old) = (from.to_vec(), Vec::new());
        while *from < *to
            && old.len() < limit
            && let Some(block) = Block::of(stored, version).await?
        {
            let rows = self.rows(&block).await?;
            let found = rows.range::<[u8], _>((Bound::Included(&*from), Bound::Excluded(to))).take(limit - old.len());
            old.extend(found.map(|(key, value)| (key.clone(), value.clone())));
            version = block.last.next();
            from = [table, &version.0.to_be_bytes()].concat();
        }
        pairs.retain(|(key, _)| *key >= from);
        // Rows that are still being deleted took the places of later ones.
        if !old.is_empty() && old.len() < limit {
            pairs = Box::pin(self.scan(stored, &from, to, limit - old.len())).await?;
        }
        old.extend(pairs);
        old.truncate(limit);
        Ok(old)
    }

    async fn rows(&self, block: &Block) -> Result<BlockRows> {
        if let Some((_, rows)) = self.cached.lock().iter().find(|(hash, _)| *hash == block.segment_hash) {
            return Ok(rows.clone());
        }
        let fetch =
            |number| async move { Segment::fetch(&*self.backing, number).await?.map_err(|how| lost(number, &how)) };
        let segments: Vec<_> = stream::iter(block.first_segment..=block.last_segment)
            .map(fetch)
            .buffered(SEGMENTS_AT_ONCE)
            .try_collect()
            .await?;
        let (mut hash, mut rows) = (block.segment_hash, Vec::new());
        for (number, segment) in (block.first_segment..=block.last_segment).rev().zip(segments.into_iter().rev()) {
            if segment.hash != hash {
                return Err(lost(number, "was edited"));
            }
            hash = segment.seal.prev_segment;
            for (back, line) in (0..).zip(segment.lines.into_iter().rev()) {
                rows.extend(line.into_rows(Version(segment.seal.version.0 - back))?);
            }
        }
        let (rows, mut cached, mut held) = (BlockRows::new(rows.into_iter().collect()), self.cached.lock(), 0);
        cached.push_front((block.segment_hash, rows.clone()));
        cached.retain(|(_, rows)| {
            held += rows.len();
            held == rows.len() || held <= CACHED_ROWS
        });
        Ok(rows)
    }
}

pub(super) fn lost(number: u64, how: &str) -> Error {
    Code::ObjectAltered.because(format!("the log of that time cannot be read, because {} {how}; restore it from a backup or from the bucket's older versions", segment::path(number)))
}

/// The hash of an entry, if the catalog knows it without the bucket. The last entry of each block is among those.
pub async fn kept_hash(source: &dyn Source, version: Version) -> Result<Option<Option<Hash>>> {
    match Block::of(source, version).await? {
        Some(block) => Ok((block.last == version).then_some(Some(block.hash))),
        None => super::hash_of(source, version).await.map(Some),
    }
}

/// Moves a place in the log past the blocks that name no key which starts with `prefix`. Says whether it has arrived.
pub async fn skip_unrelated(source: &dyn Source, at: &mut Position, prefix: &str, backwards: bool) -> Result<bool> {
    for _ in 0..limits::PAGE {
        let next = Version(at.version.0.saturating_sub(u64::from(backwards && at.index == 0)));
        let block = Block::of(source, next).await?.filter(|block| block.folders.iter().all(|it| !overlap(it, prefix)));
        let Some(block) = block.filter(|_| !backwards || next > Version(0)) else { return Ok(true) };
        *at = Position::start_of(if backwards { block.first } else { block.last.next() });
    }
    Ok(false)
}
