//! The default engine. Reads share one snapshot, which is replaced after each durable commit.

use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};

use super::embedded::Disk;
use super::{Batch, Cause, Pair};

const CACHE_BYTES: usize = 64 << 20;
const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("catalog");

type Snapshot = ReadOnlyTable<&'static [u8], &'static [u8]>;

pub struct Redb {
    // Declared first: the snapshot must be dropped before its database.
    snapshot: RwLock<Arc<Snapshot>>,
    database: Database,
}

impl Disk for Redb {
    const NAME: &str = "redb";

    fn open(path: &Path) -> Result<Self, Cause> {
        if !path.exists() {
            create(path)?;
        }
        let database = Database::builder().set_cache_size(CACHE_BYTES).open(path).map_err(cause)?;
        Ok(Self { snapshot: RwLock::new(snapshot(&database)?), database })
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        let rows = self.snapshot.read().clone();
        Ok(rows.get(key).map_err(cause)?.map(|value| value.value().to_vec()))
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
        let rows = self.snapshot.read().clone();
        let found = rows.range(from..to).map_err(cause)?.take(limit);
        found.map(|row| row.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())).map_err(cause)).collect()
    }

    fn commit(&self, batch: Batch) -> Result<(), Cause> {
        write(&self.database, &batch).map_err(cause)?;
        let next = snapshot(&self.database)?;
        *self.snapshot.write() = next;
        Ok(())
    }
}

/// The file gets its name only when whole, so a crash during the first start leaves nothing to repair.
fn create(path: &Path) -> Result<(), Cause> {
    let draft = path.with_extension("new");
    std::fs::File::create(&draft)?;
    write(&Database::create(&draft).map_err(cause)?, &Batch::new()).map_err(cause)?;
    Ok(std::fs::rename(draft, path)?)
}

/// Quick repair stays off: it would add a sync to every commit to save one pass over the file after a crash.
fn write(database: &Database, batch: &Batch) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut rows = transaction.open_table(ROWS)?;
    for (key, value) in batch {
        match value {
            Some(value) => rows.insert(key.as_slice(), value.as_slice())?,
            None => rows.remove(key.as_slice())?,
        };
    }
    drop(rows);
    Ok(transaction.commit()?)
}

fn snapshot(database: &Database) -> Result<Arc<Snapshot>, Cause> {
    Ok(Arc::new(database.begin_read().map_err(cause)?.open_table(ROWS).map_err(cause)?))
}

fn cause(error: impl Into<redb::Error>) -> Cause {
    match error.into() {
        redb::Error::Io(error) => error.into(),
        error => error.to_string().into(),
    }
}
