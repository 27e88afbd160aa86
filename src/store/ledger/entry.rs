//! A ledger entry as a line of JSON, and as rows of the catalog: one for its header and one for each change.
//!
//! The rows keep the line's own text, so the bytes that were hashed can be put together again by any release.

use std::collections::HashMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest as _, Sha256};

use super::archive::Block;
use super::signing::Announcement;
use super::{Change, Record};
use crate::model::{Code, Error, Hash, Id, Principal, Result, Time, Version, acting, limits};
use crate::rules::RecordedAuthority;
use crate::store::Tx;
use crate::store::catalog::{Table, encode};
use crate::store::kv::{Pair, Source, successor};

pub const FORMAT: u32 = 1;

/// How the message of a compaction's entry starts.
pub const COMPACTION_MESSAGE: &str = "compaction ";

/// By version.
pub(super) const STAMPS: Table<Stamp> = Table::new("entry");
/// By version, then index.
pub(super) const CHANGES: Table<Box<RawValue>> = Table::new("change");

/// What parts a line's header from its changes. A quote inside a JSON string is escaped, so no text can fake it.
const SEAM: &str = r#","changes":["#;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub version: Version,
    pub time: Time,
    #[serde(flatten, with = "acting")]
    pub principal: Principal,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<Id>,
    /// The key that began the transaction, if another one commits it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begun_with: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The gateway's own time, by which the changes were admitted, if that was behind the entry before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Time>,
    /// The version of the admission that judged the changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admission: Option<u32>,
    /// On whose word files change, if any does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<RecordedAuthority>,
    /// The SHA-256 of the line before, without its line break; zeros in the first.
    pub prev: Hash,
}

#[derive(Serialize, Deserialize)]
pub struct Stamp {
    header: Box<RawValue>,
    pub hash: Hash,
    pub changes: u64,
}

impl Stamp {
    pub fn header(&self) -> Result<Header> {
        self.header_as()
    }

    pub fn header_as<T: DeserializeOwned>(&self) -> Result<T> {
        parse(self.header.get())
    }
}

/// An entry in its exact text.
pub struct Line {
    header: Box<RawValue>,
    changes: Vec<Box<RawValue>>,
}

impl Line {
    pub fn new(header: &Header, changes: &[Change]) -> Result<Self> {
        let changes = changes.iter().map(to_raw_value).collect::<Result<_, _>>().map_err(unreadable)?;
        Ok(Self { header: to_raw_value(header).map_err(unreadable)?, changes })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || Code::InternalError.because("a line is not a ledger entry");
        let (header, changes) = text.split_once(SEAM).ok_or_else(malformed)?;
        let list = text[text.len() - changes.len() - 1..].strip_suffix('}').ok_or_else(malformed)?;
        let line = Self { header: parse(&format!("{header}}}"))?, changes: parse(list)? };
        // Blanks between changes would be lost in the rows, and with them the hash.
        if line.hash() == Hash::of(text.as_bytes()) { Ok(line) } else { Err(malformed()) }
    }

    pub fn header(&self) -> Result<Header> {
        parse(self.header.get())
    }

    pub fn changes(&self) -> impl Iterator<Item = Result<Change>> {
        self.changes.iter().map(|change| parse(change.get()))
    }

    /// The signing keys that it announces.
    pub fn announcements(&self) -> impl Iterator<Item = Announcement> {
        // Reading every change would double the time that a check of the chain takes.
        let likely =
            self.changes.iter().map(|it| it.get()).filter(|it| it.contains("signing_key") || it.contains("\\u"));
        likely.filter_map(|text| match parse(text) {
            Ok(Record::SigningKey(announcement)) => Some(announcement),
            _ => None,
        })
    }

    /// How many changes it has.
    pub fn size(&self) -> usize {
        self.changes.len()
    }

    /// Gives the line's text piece by piece, without a line break.
    pub fn spell(&self, mut out: impl FnMut(&str)) {
        let header = self.header.get();
        out(header.strip_suffix('}').unwrap_or(header));
        out(SEAM);
        for (index, change) in self.changes.iter().enumerate() {
            out(if index == 0 { "" } else { "," });
            out(change.get());
        }
        out("]}");
    }

    pub fn hash(&self) -> Hash {
        let mut hasher = Sha256::new();
        self.spell(|text| hasher.update(text));
        hasher.into()
    }

    /// The rows that `store` wrote.
    pub(super) fn into_rows(self, version: Version) -> Result<Vec<Pair>> {
        let (hash, row) = (self.hash(), CHANGES.row().number(version.0));
        let changes =
            (0..).zip(&self.changes).map(|(index, text)| Ok((row.clone().number(index).into_key(), encode(text)?)));
        let stamp = Stamp { header: self.header, hash, changes: self.changes.len() as u64 };
        changes.chain([encode(&stamp).map(|stamp| (STAMPS.row().number(version.0).into_key(), stamp))]).collect()
    }

    /// The text of each change.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().map(|change| change.get())
    }

    /// Writes the rows of `version`, and gives the entry's hash.
    pub(in crate::store) fn store(self, tx: &mut Tx, version: Version) -> Result<Hash> {
        let hash = self.hash();
        let stamp = Stamp { header: self.header, hash, changes: self.changes.len() as u64 };
        for (index, change) in (0..).zip(self.changes) {
            CHANGES.row().number(version.0).number(index).put(tx, &change)?;
        }
        STAMPS.row().number(version.0).put(tx, &stamp)?;
        Ok(hash)
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(unreadable)
}

fn unreadable(cause: serde_json::Error) -> Error {
    Code::InternalError.because("a ledger entry is damaged, or needs a newer lakegate").caused_by(cause)
}

pub async fn stamp(source: &dyn Source, version: Version) -> Result<Stamp> {
    let stamp = STAMPS.row().number(version.0).get(source).await?;
    stamp.ok_or_else(|| Code::NotFound.because(format!("the lake has no version {version}")))
}

/// A client can give an entry such a message too, but only in a transaction.
pub async fn is_compaction(source: &dyn Source, version: Version) -> Result<bool> {
    let Header { transaction, message, .. } = stamp(source, version).await?.header()?;
    Ok(transaction.is_none() && message.is_some_and(|message| message.starts_with(COMPACTION_MESSAGE)))
}

pub async fn hash_of(source: &dyn Source, version: Version) -> Result<Option<Hash>> {
    Ok(STAMPS.row().number(version.0).get(source).await?.map(|stamp| stamp.hash))
}

/// The last version, up to `head`, that was committed before `time`; 0 if there is none, or no time.
pub async fn version_before(source: &dyn Source, time: Option<Time>, head: Version) -> Result<Version> {
    let Some(last) = time.and_then(|time| time.checked_sub(jiff::SignedDuration::from_nanos(1)).ok()) else {
        return Ok(Version(0));
    };
    Ok(version_at(source, last, head).await?.unwrap_or_default())
}

/// The last version, up to `head`, that was committed at or before `time`.
pub async fn version_at(source: &dyn Source, time: Time, head: Version) -> Result<Option<Version>> {
    let (mut low, mut high) = (0, head.0);
    while low < high {
        let middle = (low + high).div_ceil(2);
        match Block::of(source, Version(middle)).await? {
            Some(block) if block.last_time <= time => low = block.last.0.min(high),
            Some(block) if block.first_time > time => high = (block.first.0 - 1).max(low),
            _ if stamp(source, Version(middle)).await?.header()?.time <= time => low = middle,
            _ => high = middle - 1,
        }
    }
    Ok((low > 0).then_some(Version(low)))
}

/// Whole entries from `first` on: at least one if there is any, and then as many as have about `changes` changes.
pub async fn lines(source: &dyn Source, first: Version, changes: usize) -> Result<Vec<Line>> {
    let mut stamps = STAMPS.row().range(source, &first.0.to_be_bytes(), None, changes).await?;
    let mut total = 0;
    stamps.retain(|found| {
        let fits = total < changes as u64;
        total += if fits { found.value.changes } else { 0 };
        fits
    });
    let mut texts = Vec::new();
    let mut from = Position::start_of(first).bytes();
    while let wanted @ 1.. = (total as usize - texts.len()).min(limits::PAGE) {
        let page = CHANGES.row().range(source, &from, None, wanted).await?;
        let last = page.last().ok_or_else(|| Code::InternalError.because("the catalog has lost ledger rows"))?;
        from = successor(&last.rest);
        texts.extend(page.into_iter().map(|found| found.value));
        tokio::task::yield_now().await;
    }
    let mut texts = texts.into_iter();
    let line =
        |stamp: Stamp| Line { header: stamp.header, changes: texts.by_ref().take(stamp.changes as usize).collect() };
    Ok(stamps.into_iter().map(|found| found.value).map(line).collect())
}

/// The place of one change in the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub version: Version,
    pub index: u64,
}

impl Position {
    pub fn start_of(version: Version) -> Self {
        Self { version, index: 0 }
    }

    pub fn next(self) -> Self {
        Self { index: self.index.saturating_add(1), ..self }
    }

    fn bytes(self) -> Vec<u8> {
        [self.version.0.to_be_bytes(), self.index.to_be_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let number = u128::from_be_bytes(bytes.try_into().unwrap_or_default());
        Self { version: Version((number >> 64) as u64), index: number as u64 }
    }
}

pub struct Recorded {
    pub position: Position,
    pub header: Arc<Header>,
    pub change: Change,
}

/// Up to `limit` changes at or after `from`, oldest first. The last entry may be cut short.
pub async fn changes_from(source: &dyn Source, from: Position, limit: usize) -> Result<Vec<Recorded>> {
    let rows = CHANGES.row().range(source, &from.bytes(), None, limit).await?;
    let positions: Vec<_> = rows.iter().map(|found| Position::from_bytes(&found.rest)).collect();
    let (Some(first), Some(last)) = (positions.first(), positions.last()) else { return Ok(Vec::new()) };
    let (first, count) = (first.version.0, (last.version.0 - first.version.0 + 1) as usize);
    let stamps = STAMPS.row().range(source, &first.to_be_bytes(), None, count).await?;
    let headers = stamps.iter().map(|found| found.value.header().map(Arc::new)).collect::<Result<Vec<_>>>()?;
    let recorded = positions.into_iter().zip(rows).map(|(position, found)| {
        let header = headers.get((position.version.0 - first) as usize).cloned();
        let header = header.ok_or_else(|| Code::InternalError.because("the catalog has lost ledger rows"))?;
        Ok(Recorded { position, header, change: parse(found.value.get())? })
    });
    recorded.collect()
}

/// As `changes_from`, but unread, and with the stamps of their entries.
pub async fn texts_from(
    source: &dyn Source,
    from: Position,
    limit: usize,
) -> Result<Vec<(Position, Arc<Stamp>, Box<RawValue>)>> {
    let rows = CHANGES.row().range(source, &from.bytes(), None, limit).await?;
    let positions: Vec<_> = rows.iter().map(|found| Position::from_bytes(&found.rest)).collect();
    let mut versions: Vec<_> = positions.iter().map(|position| position.version).collect();
    versions.dedup();
    let Some(first) = versions.first() else { return Ok(Vec::new()) };
    let page = STAMPS.row().range(source, &first.0.to_be_bytes(), None, versions.len()).await?;
    let stamps: HashMap<_, _> = page.into_iter().map(|found| (found.rest, Arc::new(found.value))).collect();
    let mut texts = Vec::with_capacity(rows.len());
    for (position, found) in positions.into_iter().zip(rows) {
        let stamp = match stamps.get(&position.version.0.to_be_bytes()[..]) {
            Some(stamp) => stamp.clone(),
            // A forged entry without changes takes a place in the page.
            None => Arc::new(stamp(source, position.version).await?),
        };
        texts.push((position, stamp, found.value));
    }
    Ok(texts)
}

/// Where the entry of `version` puts a file at `key` in the main bucket.
pub async fn find_put(source: &dyn Source, version: Version, key: &str) -> Result<Option<Position>> {
    let (quoted, mut pages) = (to_raw_value(key).map_err(unreadable)?, CHANGES.row().number(version.0).pages());
    while let Some(page) = pages.next(source).await? {
        for found in page.iter().filter(|found| found.value.get().contains(quoted.get())) {
            if matches!(parse(found.value.get())?, Change::Put { bucket, key: at, .. } if bucket.is_main() && *at == *key)
            {
                return Ok(Some(Position::from_bytes(&[&version.0.to_be_bytes(), &found.rest[..]].concat())));
            }
        }
    }
    Ok(None)
}

/// The first version up to `last` whose entry is missing, or is not the one that the entry after it names.
pub async fn first_break(source: &dyn Source, last: Version) -> Result<Option<Version>> {
    let (mut pages, mut version, mut hash) = (STAMPS.row().pages(), Version(0), Hash::default());
    while let Some(page) = pages.next(source).await? {
        for stamp in page.into_iter().map(|found| found.value) {
            let header = stamp.header()?;
            if header.version != version.next() {
                return Ok(Some(version.next()));
            }
            if header.prev != hash {
                return Ok(Some(version));
            }
            if header.version >= last {
                return Ok(None);
            }
            (version, hash) = (header.version, stamp.hash);
        }
    }
    Ok(Some(version.next()))
}

/// Up to `limit` changes before `end`, newest first.
pub async fn changes_before(source: &dyn Source, end: Position, limit: usize) -> Result<Vec<Recorded>> {
    let first = end.version.0.saturating_sub(limit as u64).max(1);
    let stamps =
        STAMPS.row().range(source, &first.to_be_bytes(), Some(&end.version.next().0.to_be_bytes()), limit + 1).await?;
    let (mut start, mut count) = (end, 0);
    for (offset, found) in stamps.iter().enumerate().rev() {
        let version = Version(first + offset as u64);
        let available = if version == end.version { end.index.min(found.value.changes) } else { found.value.changes };
        let taken = available.min(limit as u64 - count);
        if taken > 0 {
            start = Position { version, index: available - taken };
            count += taken;
        }
    }
    let mut recorded = changes_from(source, start, count as usize).await?;
    recorded.reverse();
    Ok(recorded)
}
