//! Reads in one round trip what would take many, and answers from it for as long as it can.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Pair, Source, successor};
use crate::model::Result;

#[derive(Default)]
pub struct Wanted {
    pub keys: Vec<Vec<u8>>,
    pub ranges: Vec<Range<Vec<u8>>>,
    pub folders: Option<Folders>,
    /// The most rows of each range, and of the folders.
    pub limit: usize,
}

/// A range of which each folder gives only its first row.
pub struct Folders {
    pub range: Range<Vec<u8>>,
    /// A key's folder ends with the first delimiter after this many bytes.
    pub depth: usize,
    pub delimiter: Vec<u8>,
}

impl Wanted {
    pub fn keys(keys: Vec<Vec<u8>>) -> Self {
        Self { keys, ..Self::default() }
    }

    /// One read after the other, for an engine that has no round trips to save.
    pub(super) async fn read_from(&self, source: &(impl Source + ?Sized)) -> Result<Known> {
        let mut rows = BTreeMap::new();
        for key in &self.keys {
            rows.extend(source.get(key).await?.map(|value| (key.clone(), value)));
        }
        for range in &self.ranges {
            rows.extend(source.scan(&range.start, &range.end, self.limit).await?);
        }
        if let Some(folders) = &self.folders {
            let mut from = folders.range.start.clone();
            for _ in 0..self.limit {
                let Some((key, value)) = source.scan(&from, &folders.range.end, 1).await?.pop() else { break };
                from = folders.after(&key);
                rows.insert(key, value);
            }
        }
        Ok(Known::new(self, rows))
    }
}

impl Folders {
    fn after(&self, key: &[u8]) -> Vec<u8> {
        let mut windows = key.get(self.depth..).unwrap_or_default().windows(self.delimiter.len());
        match windows.position(|window| window == self.delimiter) {
            Some(at) => [&key[..self.depth + at + self.delimiter.len()], &[0xFF]].concat(),
            None => successor(key),
        }
    }
}

/// Parts of the store, as they stood at one moment.
#[derive(Default)]
pub struct Known {
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The start and end of each span of which `rows` has every row. No two touch.
    spans: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Known {
    /// `rows` are all that the store gave for `wanted`.
    pub(super) fn new(wanted: &Wanted, rows: BTreeMap<Vec<u8>, Vec<u8>>) -> Self {
        let mut known = Self { rows, spans: BTreeMap::new() };
        wanted.keys.iter().for_each(|key| known.cover(key.clone(), successor(key)));
        for Range { start, end } in wanted.ranges.iter().filter(|_| wanted.limit > 0) {
            let last = known.between(start, end).nth(wanted.limit - 1).map(|(key, _)| successor(key));
            known.cover(start.clone(), last.unwrap_or_else(|| end.clone()));
        }
        if let Some(folders) = &wanted.folders {
            let Range { start: mut from, end } = folders.range.clone();
            for _ in 0..wanted.limit {
                let Some(key) = known.between(&from, &end).next().map(|(key, _)| key.clone()) else {
                    known.cover(from, end);
                    break;
                };
                known.cover(std::mem::replace(&mut from, folders.after(&key)), successor(&key));
            }
        }
        known
    }

    fn between<'a>(&'a self, from: &[u8], to: &[u8]) -> impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)> + use<'a> {
        self.rows.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to.max(from))))
    }

    fn span_before(&self, key: &[u8]) -> Option<(&Vec<u8>, &Vec<u8>)> {
        self.spans.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()
    }

    fn cover(&mut self, mut from: Vec<u8>, mut to: Vec<u8>) {
        if from >= to {
            return;
        }
        while let Some((start, end)) = self.span_before(&to).filter(|(_, end)| **end >= from) {
            let start = start.clone();
            (from, to) = (from.min(start.clone()), to.max(end.clone()));
            self.spans.remove(&start);
        }
        self.spans.insert(from, to);
    }

    pub fn add(&mut self, other: Self) {
        self.rows.extend(other.rows);
        other.spans.into_iter().for_each(|(from, to)| self.cover(from, to));
    }

    pub(super) fn rows(&self) -> usize {
        self.rows.len()
    }

    /// None if the row is not known.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Vec<u8>>> {
        self.span_before(key).filter(|(_, end)| key < end.as_slice()).map(|_| self.rows.get(key))
    }

    /// As `Source::scan_some`; none if nothing is known at `from`.
    fn scan_some(&self, from: &[u8], to: &[u8], limit: usize) -> Option<Partial> {
        let (_, end) = self.span_before(from).filter(|(_, end)| from < end.as_slice())?;
        let rows = self.between(from, to.min(end)).take(limit);
        let pairs: Vec<_> = rows.map(|(key, value)| (key.clone(), value.clone())).collect();
        let stop = (pairs.len() < limit && end.as_slice() < to).then(|| end.clone());
        Some((pairs, stop))
    }

    /// None unless the whole answer is known.
    pub fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Option<Vec<Pair>> {
        self.scan_some(from, to, limit).filter(|(_, stop)| stop.is_none()).map(|(pairs, _)| pairs)
    }
}

/// Rows, and the key before which the scan stopped if that was short of its end and its limit.
pub type Partial = (Vec<Pair>, Option<Vec<u8>>);

/// A source with a head start. The first read that it cannot answer ends that, so no read is older than the one before.
pub struct Ahead {
    source: Arc<dyn Source>,
    known: Mutex<Option<Known>>,
}

impl Ahead {
    pub fn new(source: Arc<dyn Source>, known: Option<Known>) -> Self {
        Self { source, known: Mutex::new(known) }
    }

    fn answer<T>(&self, ask: impl FnOnce(&Known) -> Option<T>) -> Option<T> {
        let mut known = self.known.lock();
        let answer = ask(known.as_ref()?);
        known.take_if(|_| answer.is_none());
        answer
    }
}

#[async_trait]
impl Source for Ahead {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.answer(|known| Some(known.get(key)?.cloned())) {
            Some(value) => Ok(value),
            None => self.source.get(key).await,
        }
    }

    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>> {
        match self.answer(|known| known.scan(from, to, limit)) {
            Some(pairs) => Ok(pairs),
            None => self.source.scan(from, to, limit).await,
        }
    }

    async fn scan_some(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Partial> {
        match self.answer(|known| known.scan_some(from, to, limit)) {
            Some(partial) => Ok(partial),
            None => self.source.scan_some(from, to, limit).await,
        }
    }
}

impl std::fmt::Debug for Ahead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Ahead")
    }
}
