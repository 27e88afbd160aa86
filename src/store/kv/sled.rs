//! The sled engine, with the syncs and the isolation that sled leaves out.
//!
//! On Linux its `flush` never empties the disk's cache, and it writes large pages to files that it does not sync
//! at all. Its iterators also see a batch in part, and before it is durable.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, RwLock};

use super::embedded::Disk;
use super::{Batch, Cause, Pair};

/// sled counts a page at its size on disk, and takes about twice that in memory.
const CACHE_BYTES: u64 = 32 << 20;

pub struct Sled {
    database: sled::Db,
    /// What the keys of the batch being written held before it. Reads prefer these until it is durable.
    before: RwLock<Batch>,
    log: File,
    blobs: PathBuf,
    synced_blobs: Mutex<Files>,
}

/// Paths with their sizes, so that a file caught half written is synced again.
type Files = HashSet<(PathBuf, u64)>;

impl Disk for Sled {
    const NAME: &str = "sled";

    fn open(path: &Path) -> Result<Self, Cause> {
        remove_unfinished_snapshots(path)?;
        let database = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open().map_err(cause)?;
        let (log, blobs) = (File::open(path.join("db"))?, path.join("blobs"));
        let sled = Self { database, before: RwLock::default(), log, blobs, synced_blobs: Mutex::default() };
        sled.sync()?;
        sync_new_files(path, &mut Files::new())?;
        Ok(sled)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        self.durable(&self.before.read(), key)
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
        let before = self.before.read();
        let untouched = self.database.range(from..to).filter(|row| match row {
            Ok((key, _)) => !before.contains_key(&**key),
            Err(_) => true,
        });
        let pairs = untouched.take(limit).map(|row| row.map(|(key, value)| (key.to_vec(), value.to_vec())));
        let mut pairs = pairs.collect::<Result<Vec<Pair>, _>>().map_err(cause)?;
        let touched = before.range(from.to_vec()..to.to_vec());
        pairs.extend(touched.filter_map(|(key, value)| Some((key.clone(), value.clone()?))).take(limit));
        pairs.sort();
        pairs.truncate(limit);
        Ok(pairs)
    }

    fn commit(&self, batch: Batch) -> Result<(), Cause> {
        let before = batch.keys().map(|key| Ok((key.clone(), self.get(key)?))).collect::<Result<Batch, Cause>>()?;
        *self.before.write() = before;
        let mut writes = sled::Batch::default();
        for (key, value) in batch {
            match value {
                Some(value) => writes.insert(key, value),
                None => writes.remove(key),
            }
        }
        self.database.apply_batch(writes).map_err(cause)?;
        self.sync()?;
        self.before.write().clear();
        Ok(())
    }
}

impl Sled {
    fn durable(&self, before: &Batch, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        match before.get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.database.get(key).map_err(cause)?.map(|value| value.to_vec())),
        }
    }

    /// The blobs go first, because the log points to them.
    fn sync(&self) -> Result<(), Cause> {
        self.database.flush().map_err(cause)?;
        sync_new_files(&self.blobs, &mut self.synced_blobs.lock())?;
        Ok(self.log.sync_data()?)
    }
}

/// sled writes a snapshot as it opens, and takes one that a crash cut short for its newest. The one before is still
/// there, and nothing that it needs has been changed.
fn remove_unfinished_snapshots(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn sync_new_files(folder: &Path, synced: &mut Files) -> io::Result<()> {
    let mut present = Files::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let outcome = entry.metadata().and_then(|metadata| {
            let file = (entry.path(), metadata.len());
            if !synced.contains(&file) {
                File::open(&file.0)?.sync_all()?;
            }
            Ok(file)
        });
        match outcome {
            Ok(file) => drop(present.insert(file)),
            // sled removes replaced blobs in the background.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    if !present.is_subset(synced) {
        File::open(folder)?.sync_all()?;
    }
    *synced = present;
    Ok(())
}

fn cause(error: sled::Error) -> Cause {
    match error {
        sled::Error::Io(error) => error.into(),
        error => error.into(),
    }
}
