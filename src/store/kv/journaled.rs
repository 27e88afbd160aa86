//! An engine behind a journal. An engine's own commit writes some thirty scattered pages however little it changes, so
//! a batch goes to the journal and to memory, and the engine takes a full journal's worth in one commit.
//!
//! That commit also names the journal's next generation, so after a crash the engine says which records count. A clean
//! close leaves no journal.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, RwLock};

use super::embedded::Disk;
use super::journal::Journal;
use super::{Batch, Cause, Overlaid, Pair};
use crate::model::random;

/// The generation lies in front of this row's value, which every release reads first, behind a format byte of its own.
/// A release that knows no journal thus refuses the catalog, instead of opening it without its last commits.
const MARKED_ROW: &[u8] = b"head:";
const FORMAT: u8 = 2;

pub struct Journaled<D> {
    engine: D,
    path: PathBuf,
    /// What the journal holds and the engine does not.
    recent: RwLock<Batch>,
    /// None until the first commit, which starts a generation: the one before may end in a torn record.
    journal: Mutex<Option<Journal>>,
}

impl<D: Disk> Disk for Journaled<D> {
    const NAME: &str = D::NAME;

    fn open(path: &Path) -> Result<Self, Cause> {
        let (engine, path) = (D::open(path)?, path.with_extension("journal"));
        let recent = match engine.get(MARKED_ROW)?.as_deref().and_then(split_mark) {
            Some((generation, _)) => Journal::read(&path, generation).map_err(|cause| {
                format!("its last commits are in {}: {cause}; put that back, or rebuild the catalog", path.display())
            })?,
            None => Batch::new(),
        };
        Ok(Self { engine, path, recent: RwLock::new(recent), journal: Mutex::default() })
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        match self.recent.read().get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.engine.get(key)?.and_then(|value| unmarked(key, value))),
        }
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
        let recent = self.recent.read();
        let layers = [&*recent];
        // One more, since the marked row may turn out to be no row.
        let spare = usize::from((from..to).contains(&MARKED_ROW));
        let mut scan = Overlaid::new(&layers, from, to, limit.saturating_add(spare));
        while let Some((from, limit)) = scan.wants() {
            scan.take(self.engine.scan(from, to, limit)?);
        }
        let pairs = scan.pairs.into_iter().filter_map(|(key, value)| unmarked(&key, value).map(|value| (key, value)));
        Ok(pairs.take(limit).collect())
    }

    fn commit(&self, batch: Batch) -> Result<(), Cause> {
        let mut slot = self.journal.lock();
        let journal = match &mut *slot {
            Some(journal) if journal.has_room(&batch) => journal,
            slot => {
                let generation = u64::from_be_bytes(random());
                let mut journal = slot.take().map_or_else(|| Journal::create(&self.path, generation), Ok)?;
                self.hand_over(Some(generation))?;
                journal.restart(generation);
                slot.insert(journal)
            }
        };
        if !journal.has_room(&batch) {
            return self.write_through(batch, Some(journal.generation));
        }
        journal.append(&batch)?;
        self.recent.write().extend(batch);
        Ok(())
    }

    fn close(&self) -> Result<(), Cause> {
        if self.path.exists() {
            self.hand_over(None)?;
            fs::remove_file(&self.path)?;
        }
        Ok(())
    }
}

impl<D: Disk> Journaled<D> {
    /// Readers see no change: the engine gets only what they see already.
    fn hand_over(&self, generation: Option<u64>) -> Result<(), Cause> {
        let recent = self.recent.read().clone();
        self.write_through(recent, generation)?;
        // Freed after the lock is given back.
        let _handed = std::mem::take(&mut *self.recent.write());
        Ok(())
    }

    fn write_through(&self, mut batch: Batch, generation: Option<u64>) -> Result<(), Cause> {
        let value = batch.remove(MARKED_ROW).map_or_else(|| self.get(MARKED_ROW), Ok)?;
        let mark =
            |generation: u64| [&[FORMAT], &generation.to_be_bytes()[..], value.as_deref().unwrap_or(&[])].concat();
        batch.insert(MARKED_ROW.to_vec(), generation.map(mark).or(value));
        self.engine.commit(batch)
    }
}

fn split_mark(value: &[u8]) -> Option<(u64, &[u8])> {
    let (generation, rest) = value.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    Some((u64::from_be_bytes(*generation), rest))
}

fn unmarked(key: &[u8], value: Vec<u8>) -> Option<Vec<u8>> {
    match split_mark(&value).filter(|_| key == MARKED_ROW) {
        Some((_, rest)) => (!rest.is_empty()).then(|| rest.to_vec()),
        None => Some(value),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::store::kv::redb::Redb;

    fn rows(store: &impl Disk) -> Vec<Pair> {
        store.scan(b"", &[0xFF], usize::MAX).unwrap()
    }

    fn one(key: &str, value: &str) -> Batch {
        [(key.into(), Some(value.into()))].into()
    }

    #[test]
    fn every_batch_outlasts_crashes_and_full_journals() {
        let (data, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let open = || Journaled::<Redb>::open(&data.path().join("catalog.redb")).unwrap();
        let (mut store, mut model) = (open(), BTreeMap::new());
        for round in 0..200u8 {
            // The largest do not fit in a journal.
            let size = [1, 1, 1, 100, 5000, 50_000, 50_000, 300_000][dice.usize(..8)];
            let mut batch: Batch =
                (0..12).map(|_| (vec![dice.u8(b'a'..=b'y')], dice.bool().then(|| vec![round; size]))).collect();
            batch.extend(dice.bool().then(|| (MARKED_ROW.to_vec(), dice.bool().then(|| vec![1, round]))));
            model.extend(batch.clone());
            store.commit(batch).unwrap();
            if dice.u8(..16) == 0 {
                drop(store);
                store = open();
            }
            let wanted: Vec<Pair> =
                model.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect();
            assert!(rows(&store) == wanted, "round {round}");
            assert!(store.scan(b"h", b"z", 2).unwrap().iter().eq(wanted.iter().filter(|it| it.0[0] >= b'h').take(2)));
            assert_eq!(store.get(MARKED_ROW).unwrap(), model.get(MARKED_ROW).cloned().flatten());
        }
    }

    #[test]
    fn a_torn_record_is_absent_and_so_is_whatever_lay_behind_it() {
        let data = tempfile::tempdir().unwrap();
        let open = || Journaled::<Redb>::open(&data.path().join("catalog.redb")).unwrap();
        let store = open();
        ["first", "torn", "behind"].iter().for_each(|key| store.commit(one(key, "1")).unwrap());
        let (path, mut bytes) = (store.path.clone(), fs::read(&store.path).unwrap());
        drop(store);
        let at = bytes.windows(4).position(|text| text == b"torn").unwrap();
        bytes[at] ^= 1;
        fs::write(path, bytes).unwrap();

        let store = open();
        ["next", "other"].iter().for_each(|key| store.commit(one(key, "1")).unwrap());
        drop(store);
        assert!(rows(&open()).into_iter().map(|(key, _)| key).eq(["first", "next", "other"].map(Vec::from)));
    }

    #[test]
    fn the_engine_alone_is_whole_after_a_close_and_has_a_newer_format_until_then() {
        let data = tempfile::tempdir().unwrap();
        let (path, journal) = (data.path().join("catalog.redb"), data.path().join("catalog.journal"));
        Journaled::<Redb>::open(&path).unwrap().commit(one("head:", "\x01{}")).unwrap();
        assert_eq!(Redb::open(&path).unwrap().get(MARKED_ROW).unwrap().unwrap()[0], 2);

        fs::rename(&journal, data.path().join("aside")).unwrap();
        assert!(Journaled::<Redb>::open(&path).err().unwrap().to_string().contains("catalog.journal"));
        fs::rename(data.path().join("aside"), &journal).unwrap();
        Journaled::<Redb>::open(&path).unwrap().close().unwrap();
        assert_eq!(rows(&Redb::open(&path).unwrap()), [(MARKED_ROW.to_vec(), b"\x01{}".to_vec())]);
        assert!(!journal.exists());
    }
}
