//! An engine behind a journal. An engine's own commit writes some thirty scattered pages however little it changes, so
//! a batch goes to the journal and to memory. The engine takes half a journal's worth in one commit, on a thread of its
//! own, while the other half fills.
//!
//! That commit also names the journal's next generation, so after a crash the engine says which records count. A clean
//! close leaves no journal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::{fs, mem};

use parking_lot::{Mutex, RwLock};

use super::embedded::Disk;
use super::journal::Journal;
use super::{Batch, Cause, FORMAT, HEAD, Overlaid, Pair};
use crate::model::random;

/// Names the journal's generation while there is a journal. It lies above every range that is scanned.
const GENERATION: &[u8] = b"\xFF\xFF\xFF\xFFjournal";

pub struct Journaled<D> {
    rows: Arc<Rows<D>>,
    path: PathBuf,
    writer: Mutex<Writer>,
}

struct Rows<D> {
    engine: D,
    layers: RwLock<Layers>,
    has_failed: AtomicBool,
}

/// What the journal holds and the engine does not.
#[derive(Default)]
struct Layers {
    /// On its way to the engine.
    leaving: Arc<Batch>,
    recent: Batch,
}

#[derive(Default)]
struct Writer {
    /// None until the first commit, which starts a generation: the one before may end in a torn record.
    journal: Option<Journal>,
    handing_over: Option<JoinHandle<Result<(), Cause>>>,
}

impl<D: Disk> Disk for Journaled<D> {
    const NAME: &str = D::NAME;

    fn open(path: &Path) -> Result<Self, Cause> {
        let (engine, path) = (D::open(path)?, path.with_extension("journal"));
        let (mut generation, mut head) = (engine.get(GENERATION)?, engine.get(HEAD)?);
        // Format 2 has the generation in front of the head's value.
        if let Some(value) = head.as_mut().filter(|value| value.first() == Some(&2) && value.len() >= 9) {
            generation = Some(value.drain(..9).skip(1).collect());
        }
        let mut recent = match generation {
            Some(bytes) => Journal::read(&path, u64::from_be_bytes(bytes[..].try_into()?)).map_err(|cause| {
                format!("its last commits are in {}: {cause}; put that back, or rebuild the catalog", path.display())
            })?,
            None => Batch::new(),
        };
        let head = recent.entry(HEAD.to_vec()).or_insert(head.filter(|value| !value.is_empty()));
        if let Some([format @ 1, ..]) = head.as_deref_mut() {
            *format = FORMAT;
        }
        let layers = RwLock::new(Layers { recent, ..Layers::default() });
        let rows = Arc::new(Rows { engine, layers, has_failed: AtomicBool::new(false) });
        Ok(Self { rows, path, writer: Mutex::default() })
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        let layers = self.rows.layers.read();
        match layers.recent.get(key).or_else(|| layers.leaving.get(key)) {
            Some(value) => Ok(value.clone()),
            None => self.rows.engine.get(key),
        }
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
        let layers = self.rows.layers.read();
        let layers = [&*layers.leaving, &layers.recent];
        let mut scan = Overlaid::new(&layers, from, to, limit);
        while let Some((from, limit)) = scan.wants() {
            scan.take(self.rows.engine.scan(from, to, limit)?);
        }
        Ok(scan.pairs)
    }

    fn commit(&self, batch: Batch) -> Result<(), Cause> {
        let writer = &mut *self.writer.lock();
        if !writer.journal.as_ref().is_some_and(|journal| journal.has_room(&batch)) {
            writer.await_hand_over()?;
        }
        let journal = match &mut writer.journal {
            Some(journal) if journal.has_room(&batch) => journal,
            Some(journal) if Journal::could_hold(&batch) => {
                let hand_over = self.hand_over(Some(journal.turn()));
                writer.handing_over = Some(thread::Builder::new().name("catalog".into()).spawn(hand_over)?);
                journal
            }
            slot => {
                let generation = u64::from_be_bytes(random());
                let mut journal = slot.take().map_or_else(|| Journal::create(&self.path, generation), Ok)?;
                self.hand_over(Some(generation))()?;
                journal.restart(generation);
                slot.insert(journal)
            }
        };
        if !journal.has_room(&batch) {
            return self.rows.engine.commit(batch);
        }
        journal.append(&batch)?;
        self.rows.layers.write().recent.extend(batch);
        Ok(())
    }

    fn has_failed(&self) -> bool {
        self.rows.has_failed.load(Ordering::Relaxed)
    }

    fn close(&self) -> Result<(), Cause> {
        self.writer.lock().await_hand_over()?;
        if self.path.exists() {
            self.hand_over(None)()?;
            fs::remove_file(&self.path)?;
        }
        Ok(())
    }
}

impl<D: Disk> Journaled<D> {
    /// Sets the recent rows aside, and gives the work of writing them to the engine. Readers see no change: the engine
    /// gets only what they see already.
    fn hand_over(&self, generation: Option<u64>) -> impl FnOnce() -> Result<(), Cause> + use<D> {
        let (rows, mut layers) = (self.rows.clone(), self.rows.layers.write());
        layers.leaving = Arc::new(mem::take(&mut layers.recent));
        let leaving = layers.leaving.clone();
        move || {
            let mut batch = Batch::clone(&leaving);
            batch.insert(GENERATION.to_vec(), generation.map(|generation| generation.to_be_bytes().to_vec()));
            rows.engine.commit(batch).inspect_err(|_| rows.has_failed.store(true, Ordering::Relaxed))?;
            rows.layers.write().leaving = Arc::default();
            Ok(())
        }
    }
}

impl Writer {
    fn await_hand_over(&mut self) -> Result<(), Cause> {
        self.handing_over.take().map_or(Ok(()), |thread| thread.join().map_err(|_| "the engine panicked")?)
    }
}

impl Drop for Writer {
    /// The engine must be closed before it can be opened again.
    fn drop(&mut self) {
        if let Err(cause) = self.await_hand_over() {
            tracing::warn!(error = %cause, "the catalog could not take in its journal");
        }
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
            batch.extend(dice.bool().then(|| (HEAD.to_vec(), dice.bool().then(|| vec![FORMAT, round]))));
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
            assert_eq!(store.get(HEAD).unwrap(), model.get(HEAD).cloned().flatten());
        }
    }

    /// Takes only so many commits.
    struct Failing(Redb, std::sync::atomic::AtomicI8);

    impl Disk for Failing {
        const NAME: &str = "redb";

        fn open(path: &Path) -> Result<Self, Cause> {
            Ok(Self(Redb::open(path)?, 2.into()))
        }

        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
            self.0.get(key)
        }

        fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
            self.0.scan(from, to, limit)
        }

        fn commit(&self, batch: Batch) -> Result<(), Cause> {
            if self.1.fetch_sub(1, Ordering::Relaxed) > 0 { self.0.commit(batch) } else { Err("no room".into()) }
        }
    }

    #[test]
    fn both_halves_count_when_the_engine_never_took_the_first() {
        let data = tempfile::tempdir().unwrap();
        let path = data.path().join("catalog.redb");
        let (store, large) = (Journaled::<Failing>::open(&path).unwrap(), "x".repeat(900_000));
        let batch = |key: &str| one(key, &large).into_iter().chain(one("last", key)).collect();
        let taken: Vec<_> =
            "abcdefgh".split_inclusive(|_| true).take_while(|it| store.commit(batch(it)).is_ok()).collect();
        assert_eq!((taken.concat(), store.has_failed()), ("abcdef".into(), true));

        let before = rows(&store);
        assert_eq!((before.len(), &before[6]), (7, &("last".into(), "f".into())));
        drop(store);
        assert!(rows(&Journaled::<Redb>::open(&path).unwrap()) == before);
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
    fn the_engine_alone_is_whole_after_a_close_and_needs_its_journal_until_then() {
        let data = tempfile::tempdir().unwrap();
        let (path, journal) = (data.path().join("catalog.redb"), data.path().join("catalog.journal"));
        Journaled::<Redb>::open(&path).unwrap().commit(one("head:", "\x01{}")).unwrap();

        fs::rename(&journal, data.path().join("aside")).unwrap();
        assert!(Journaled::<Redb>::open(&path).err().unwrap().to_string().contains("catalog.journal"));
        fs::rename(data.path().join("aside"), &journal).unwrap();
        Journaled::<Redb>::open(&path).unwrap().close().unwrap();
        assert_eq!(rows(&Redb::open(&path).unwrap()), [(HEAD.to_vec(), b"\x03{}".to_vec())]);
        assert!(!journal.exists());
    }
}
