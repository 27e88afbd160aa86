//! Takes old entries out of the catalog, once their segments have been read back from the bucket and found sound.

use std::collections::BTreeSet;

use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde::Deserialize;

use super::Line;
use super::archive::{BLOCKS, Block, KEPT_STAMPS, lost};
use super::entry::{CHANGES, STAMPS, stamp};
use super::segment::{Link, Segment};
use crate::model::{Result, Version, folder_of, limits};
use crate::rules::Resource;
use crate::store::Store;
use crate::store::catalog::{RULES, Table};

/// The last version of the last block.
const TRIMMED: Table<Version> = Table::new("log-trimmed");
/// A block ends with the segment that gives it this many changes or segments.
const BLOCK_CHANGES: usize = if cfg!(test) { 3 } else { 2048 };
const BLOCK_SEGMENTS: u64 = 64;
const FETCHED_AHEAD: usize = 4;
/// A block names shorter folders until they fit in this.
const FOLDER_BYTES: usize = 8 << 10;

/// The key that a change names.
#[derive(Deserialize)]
struct Named {
    key: Option<String>,
    finding: Option<Box<Named>>,
}

fn note_folders(line: &Line, folders: &mut BTreeSet<String>) {
    for named in line.texts().filter_map(|text| serde_json::from_str::<Named>(text).ok()) {
        let found = named.finding.and_then(|it| Some(Resource::parse(&it.key?).key.to_owned()));
        folders.extend(named.key.or(found).map(|key| folder_of(&key).to_owned()));
    }
}

fn shorten(mut folders: BTreeSet<String>) -> Vec<String> {
    let depth = |folder: &String| folder.matches('/').count();
    while folders.iter().map(|folder| folder.escape_default().count() + 3).sum::<usize>() > FOLDER_BYTES {
        let deepest = folders.iter().map(depth).max();
        let cut = |it: String| if Some(depth(&it)) == deepest { folder_of(&it[..it.len() - 1]).to_owned() } else { it };
        folders = folders.into_iter().map(cut).collect();
    }
    folders.into_iter().collect()
}

impl Store {
    /// The last version whose entry the catalog has given up.
    pub async fn trimmed_through(&self) -> Result<Version> {
        Ok(TRIMMED.row().get(self.rows()).await?.unwrap_or_default())
    }

    /// Gives up the whole blocks of entries up to `last`.
    pub async fn trim_through(&self, last: Version) -> Result<()> {
        let head = self.head().await?;
        let mut link =
            Block::of(self.rows(), self.trimmed_through().await?).await?.map(|it| it.end()).unwrap_or_default();
        while link.version < last.min(head.shipped) {
            let read = self.rows.archive.next.lock().take().filter(|block| block.first == link.version.next());
            let read = if read.is_some() { read } else { self.read_block(link, head.segment).await? };
            let Some(block) = read else { break };
            if block.last > last {
                *self.rows.archive.next.lock() = Some(block);
                break;
            }
            if stamp(self.rows(), block.last).await?.hash != block.hash {
                return Err(lost(block.last_segment, "has other entries than the catalog"));
            }
            let mut tx = self.begin().await?;
            if TRIMMED.row().get(&tx).await?.unwrap_or_default() != link.version {
                return Ok(());
            }
            let (from, to) = ((!block.last.0).to_be_bytes(), (!link.version.0).to_be_bytes());
            for piece in RULES.row().range(&tx, &from, Some(&to), usize::MAX >> 1).await? {
                let version = Version(!piece.rest.first_chunk().copied().map_or(0, u64::from_be_bytes));
                let kept = stamp(&tx, version).await?;
                KEPT_STAMPS.row().number(version.0).put(&mut tx, &kept)?;
            }
            BLOCKS.row().number(block.last.0).put(&mut tx, &block)?;
            TRIMMED.row().put(&mut tx, &block.last)?;
            tx.finish().await?;
            self.delete_entries(block.last).await?;
            link = block.end();
        }
        Ok(())
    }

    /// The block after `link`, which ends with `last_segment` at the latest.
    async fn read_block(&self, mut link: Link, last_segment: u64) -> Result<Option<Block>> {
        let (first, first_segment) = (link.version.next(), link.segment + 1);
        let fetch =
            |number| async move { Segment::fetch(&*self.backing, number).await?.map_err(|how| lost(number, &how)) };
        let mut segments = stream::iter(first_segment..=last_segment).map(fetch).buffered(FETCHED_AHEAD).boxed();
        let (mut changes, mut folders, mut times) = (0, BTreeSet::new(), None);
        while let Some(segment) = segments.try_next().await? {
            segment.follows(link).map_err(|how| lost(link.segment + 1, &how.message))?;
            link = segment.end();
            if let Some((first, last)) = segment.lines.first().zip(segment.lines.last()) {
                times = Some((times.map_or(first.header()?.time, |(first, _)| first), last.header()?.time));
            }
            segment.lines.iter().for_each(|line| note_folders(line, &mut folders));
            changes += segment.lines.iter().map(Line::size).sum::<usize>();
            if times.is_some() && (changes >= BLOCK_CHANGES || link.segment + 1 - first_segment >= BLOCK_SEGMENTS) {
                break;
            }
        }
        let Link { segment: last_segment, segment_hash, version: last, hash } = link;
        Ok(times.map(|(first_time, last_time)| Block {
            first,
            last,
            first_time,
            last_time,
            first_segment,
            last_segment,
            hash,
            segment_hash,
            folders: shorten(folders),
        }))
    }

    async fn delete_entries(&self, last: Version) -> Result<()> {
        for table in [CHANGES.row().into_key(), STAMPS.row().into_key()] {
            let end = [&table[..], &last.next().0.to_be_bytes()].concat();
            while let page @ [_, ..] = &self.kv.scan(&table, &end, limits::PAGE).await?[..] {
                let mut tx = self.begin().await?;
                page.iter().for_each(|(key, _)| tx.write(key.clone(), None));
                tx.finish().await?;
            }
        }
        Ok(())
    }

    /// Keeps the catalog's copy of the ledger short. What the tree or the statistics have yet to read stays.
    pub async fn trim_once(&self) -> Result<()> {
        self.await_applied().await;
        self.trim_through(self.well_behind().await?.min(self.counted_through().await?)).await
    }
}
