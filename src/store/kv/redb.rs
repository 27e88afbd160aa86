//! The default engine. Reads share one snapshot, which is replaced after each durable commit.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use redb::{CompactionMode, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::block::{self, Reader};
use super::embedded::Disk;
use super::{Batch, Cause, FORMAT, HEAD, Pair};

const CACHE_BYTES: usize = 64 << 20;
const BLOCKS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("blocks");
/// Formats 1 and 2 keep each row here by itself. Only a head stays, whose format keeps their programs out.
const SINGLE_ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("catalog");
const ROWS_PACKED_AT_ONCE: usize = 10_000;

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
        let mut database = Database::builder().set_cache_size(CACHE_BYTES).open(path).map_err(cause)?;
        if pack_single_rows(&database)? {
            tracing::info!("packing the catalog's rows, which happens once");
            while pack_single_rows(&database)? {}
            database.compact(CompactionMode::Balanced).map_err(cause)?;
        }
        Ok(Self { snapshot: RwLock::new(snapshot(&database)?), database })
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        let blocks = self.snapshot.read().clone();
        let block = blocks.upper_bound(Bound::Included(key)).and_then(|mut at| at.peek_prev()).map_err(cause)?;
        block.map_or(Ok(None), |(first, block)| Reader::new(first.value(), block.value()).find(key))
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
        let (blocks, mut pairs) = (self.snapshot.read().clone(), Vec::new());
        let mut at = blocks.upper_bound(Bound::Included(from)).map_err(cause)?;
        at.prev().map_err(cause)?;
        while pairs.len() < limit
            && let Some((first, block)) = at.next().map_err(cause)?
        {
            let mut rows = Reader::new(first.value(), block.value());
            while pairs.len() < limit
                && let Some(key) = rows.advance()?
            {
                if key >= to {
                    return Ok(pairs);
                } else if key >= from {
                    pairs.push(rows.row()?);
                }
            }
        }
        Ok(pairs)
    }

    /// Quick repair stays off: it would add a sync to every commit to save one pass over the file after a crash.
    fn commit(&self, batch: Batch) -> Result<(), Cause> {
        let transaction = self.database.begin_write().map_err(cause)?;
        write(&mut transaction.open_table(BLOCKS).map_err(cause)?, &batch)?;
        transaction.commit().map_err(cause)?;
        let next = snapshot(&self.database)?;
        *self.snapshot.write() = next;
        Ok(())
    }
}

/// The file gets its name only when whole, so a crash during the first start leaves nothing to repair.
fn create(path: &Path) -> Result<(), Cause> {
    let draft = path.with_extension("new");
    std::fs::File::create(&draft)?;
    pack_single_rows(&Database::create(&draft).map_err(cause)?)?;
    Ok(std::fs::rename(draft, path)?)
}

/// Moves some single rows into blocks, and says whether there were any. The head goes with the first of them.
fn pack_single_rows(database: &Database) -> Result<bool, Cause> {
    let transaction = database.begin_write().map_err(cause)?;
    let mut single = transaction.open_table(SINGLE_ROWS).map_err(cause)?;
    let head = single.remove(HEAD).map_err(cause)?.map(|head| head.value().to_vec());
    let is_marked = head.as_deref() == Some(&[FORMAT]);
    let mut batch = Batch::from_iter(head.filter(|_| !is_marked).map(|head| (HEAD.to_vec(), Some(head))));
    while batch.len() < ROWS_PACKED_AT_ONCE
        && let Some((key, value)) = single.pop_first().map_err(cause)?
    {
        batch.insert(key.value().to_vec(), Some(value.value().to_vec()));
    }
    if is_marked && batch.is_empty() {
        return Ok(false);
    }
    single.insert(HEAD, &[FORMAT][..]).map_err(cause)?;
    drop(single);
    write(&mut transaction.open_table(BLOCKS).map_err(cause)?, &batch)?;
    transaction.commit().map_err(cause)?;
    Ok(!batch.is_empty())
}

fn write(blocks: &mut Table<&[u8], &[u8]>, batch: &Batch) -> Result<(), Cause> {
    let mut writes = batch.iter().peekable();
    while let Some((key, _)) = writes.peek() {
        let (old_key, new) = {
            let mut at = blocks.upper_bound(Bound::Included(key.as_slice())).map_err(cause)?;
            let (old, next) = (at.peek_prev().map_err(cause)?, at.peek_next().map_err(cause)?);
            let is_own = |key: &[u8]| next.as_ref().is_none_or(|(first, _)| key < first.value());
            let own = std::iter::from_fn(|| writes.next_if(|(key, _)| is_own(key)));
            let new =
                block::rewrite(old.as_ref().map(|(first, block)| Reader::new(first.value(), block.value())), own)?;
            (old.map(|(first, _)| first.value().to_vec()), new)
        };
        let Some(new) = new else { continue };
        if let Some(key) = old_key.filter(|old| new.first().is_none_or(|(first, _)| first != old)) {
            blocks.remove(key.as_slice()).map_err(cause)?;
        }
        for (first, block) in new {
            blocks.insert(first.as_slice(), block.as_slice()).map_err(cause)?;
        }
    }
    Ok(())
}

fn snapshot(database: &Database) -> Result<Arc<Snapshot>, Cause> {
    Ok(Arc::new(database.begin_read().map_err(cause)?.open_table(BLOCKS).map_err(cause)?))
}

fn cause(error: impl Into<redb::Error>) -> Cause {
    match error.into() {
        redb::Error::Io(error) => error.into(),
        error => error.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use redb::ReadableTableMetadata as _;

    use super::*;

    /// Like a file's entry: a long key, and JSON with two hashes in it.
    fn file(dice: &mut fastrand::Rng, number: usize) -> Pair {
        let key = format!("live:raw/source=stripe/entity=charges/ingestion_date=2026-05-01/{number:07}.json");
        let [id, hash] = [(); 2].map(|()| format!("{:032x}", dice.u128(..)));
        let value = format!(
            r#"{{"version":{number},"time":"2026-05-01T12:00:00.000Z","principal":"stripe-ingest","object":{{"content":"{id}","size":4096,"sha256":"{hash}","metadata":{{"content-type":"application/json"}}}}}}"#
        );
        (key.into(), value.into())
    }

    #[test]
    fn rows_read_the_same_however_their_blocks_split_and_empty() {
        let (data, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (store, mut model) = (Redb::open(&data.path().join("catalog.redb")).unwrap(), BTreeMap::new());
        let key = |dice: &mut fastrand::Rng| -> Vec<u8> {
            (0..dice.usize(..5)).map(|_| b"\0ab\xFF"[dice.usize(..4)]).collect()
        };
        for round in 0..120 {
            let deletes = [10, 50, 95][round / 10 % 3];
            let mut batch = Batch::new();
            for _ in 0..dice.usize(..80) {
                let size = [0, 1, 3, 40, 200, 200, 700, 5000][dice.usize(..8)];
                let value = (dice.u8(..100) >= deletes).then(|| (0..size).map(|_| dice.u8(..20)).collect());
                batch.insert(key(&mut dice), value);
            }
            model.extend(batch.clone());
            store.commit(batch).unwrap();
            for _ in 0..10 {
                let (from, to, limit) = (key(&mut dice), key(&mut dice), [0, 1, 7, 1000][dice.usize(..4)]);
                assert_eq!(store.get(&from).unwrap(), model.get(&from).cloned().flatten());
                let rows = model.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
                let wanted = rows.filter(|(key, _)| (&from..&to).contains(&key)).take(limit);
                assert!(store.scan(&from, &to, limit).unwrap().into_iter().eq(wanted), "round {round}");
            }
        }
    }

    #[test]
    fn files_take_less_room_than_their_text_in_whatever_order_they_come() {
        for is_shuffled in [false, true] {
            let (data, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
            let store = Redb::open(&data.path().join("catalog.redb")).unwrap();
            let mut rows: Vec<_> = (0..1000).map(|number| file(&mut dice, number)).collect();
            if is_shuffled {
                dice.shuffle(&mut rows);
            }
            for some in rows.chunks(100) {
                store.commit(some.iter().cloned().map(|(key, value)| (key, Some(value))).collect()).unwrap();
            }
            let text: usize = rows.iter().map(|(key, value)| key.len() + value.len()).sum();
            let taken = store.snapshot.read().stats().unwrap().leaf_pages() as usize * 4096;
            assert!(taken < text * if is_shuffled { 8 } else { 5 } / 10, "{taken} bytes for {text}");
        }
    }

    #[test]
    fn single_rows_are_packed_and_older_programs_kept_out_from_the_first_step_on() {
        let (data, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let path = data.path().join("catalog.redb");
        let early = (0..ROWS_PACKED_AT_ONCE).map(|number| (format!("content:{number:05}").into(), vec![1]));
        let rows: Vec<Pair> = early.chain([(HEAD.to_vec(), b"\x01{}".to_vec()), file(&mut dice, 1)]).collect();
        let database = Database::create(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        let mut single = transaction.open_table(SINGLE_ROWS).unwrap();
        rows.iter().for_each(|(key, value)| drop(single.insert(&key[..], &value[..]).unwrap()));
        drop(single);
        transaction.commit().unwrap();

        assert!(pack_single_rows(&database).unwrap());
        let single = database.begin_read().unwrap().open_table(SINGLE_ROWS).unwrap();
        assert_eq!((single.len().unwrap(), single.get(HEAD).unwrap().unwrap().value()), (3, &[FORMAT][..]));
        drop((single, database));
        assert!(Redb::open(&path).unwrap().scan(b"", &[0xFF], usize::MAX).unwrap() == rows);
    }
}
