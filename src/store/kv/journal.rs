//! A file of fixed size that takes batches one after another, each for one sequential write and one sync.
//!
//! A record is a checksum, the file's generation, the length of its writes, and the writes. Records start on page
//! boundaries, so a write that a power cut tears cannot touch an earlier one. Reading stops at the first record that is
//! damaged or of another generation. Generations take turns in the file's two halves, so a new one empties its half.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use bytes::{Buf as _, BufMut as _};
use crc_fast::CrcAlgorithm;

use super::Batch;

const PAGE_BYTES: usize = 4096;
const HALF_BYTES: usize = 2 << 20;
const FILE_BYTES: usize = 2 * HALF_BYTES;
const HEADER_BYTES: usize = 24;
/// In place of a value's length.
const DELETED: u32 = u32::MAX;

pub struct Journal {
    file: File,
    generation: u64,
    /// Within the generation's half.
    end: usize,
}

impl Journal {
    /// Every page is written now, so that a record's sync has no space to allocate and cannot find the disk full.
    pub fn create(path: &Path, generation: u64) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let length = file.metadata()?.len().min(FILE_BYTES as u64);
        for at in (length..FILE_BYTES as u64).step_by(PAGE_BYTES) {
            // A page at a time, or Linux caches the file in larger units and writes a whole one for each record.
            file.write_all_at(&[0; PAGE_BYTES], at)?;
        }
        file.sync_all()?;
        File::open(path.with_file_name("."))?.sync_all()?;
        Ok(Self { file, generation, end: 0 })
    }

    /// The batches of one generation and of the next, as one.
    pub fn read(path: &Path, generation: u64) -> io::Result<Batch> {
        // The last record of a process that was killed may not have been synced, and readers are about to see it.
        File::open(path)?.sync_data()?;
        let (bytes, mut batch) = (std::fs::read(path)?, Batch::new());
        for generation in [generation, generation.wrapping_add(1)] {
            for mut records in bytes.chunks(HALF_BYTES) {
                while let Some(mut writes) = writes_in(records, generation) {
                    let length = (HEADER_BYTES + writes.len()).next_multiple_of(PAGE_BYTES);
                    records = records.get(length..).unwrap_or_default();
                    while let Some(key) = field(&mut writes) {
                        batch.insert(key, field(&mut writes));
                    }
                }
            }
        }
        Ok(batch)
    }

    pub fn restart(&mut self, generation: u64) {
        (self.generation, self.end) = (generation, 0);
    }

    /// Goes on in the other half, and gives its generation.
    pub fn turn(&mut self) -> u64 {
        self.restart(self.generation.wrapping_add(1));
        self.generation
    }

    pub fn could_hold(batch: &Batch) -> bool {
        record_bytes(batch) <= HALF_BYTES
    }

    pub fn has_room(&self, batch: &Batch) -> bool {
        self.end + record_bytes(batch) <= HALF_BYTES
    }

    pub fn append(&mut self, batch: &Batch) -> io::Result<()> {
        let length = record_bytes(batch);
        let mut record = Vec::with_capacity(length + PAGE_BYTES);
        record.put_u64(0);
        record.put_u64(self.generation);
        record.put_u64((length - HEADER_BYTES) as u64);
        for bytes in batch.iter().flat_map(|(key, value)| [Some(key), value.as_ref()]) {
            record.put_u32(bytes.map_or(DELETED, |bytes| bytes.len() as u32));
            record.put_slice(bytes.map_or(&[], Vec::as_slice));
        }
        let sum = checksum(&record[8..]);
        record[..8].copy_from_slice(&sum.to_be_bytes());
        record.resize(length.next_multiple_of(PAGE_BYTES), 0);
        self.file.write_all_at(&record, self.generation % 2 * HALF_BYTES as u64 + self.end as u64)?;
        self.file.sync_data()?;
        self.end += record.len();
        Ok(())
    }
}

fn record_bytes(batch: &Batch) -> usize {
    HEADER_BYTES + batch.iter().map(|(key, value)| 8 + key.len() + value.as_ref().map_or(0, Vec::len)).sum::<usize>()
}

fn checksum(bytes: &[u8]) -> u64 {
    crc_fast::checksum(CrcAlgorithm::Crc64Nvme, bytes)
}

fn writes_in(record: &[u8], generation: u64) -> Option<&[u8]> {
    let mut header = record.get(..HEADER_BYTES)?;
    let (sum, of, length) = (header.get_u64(), header.get_u64(), header.get_u64());
    let record = record.get(..usize::try_from(length).ok()?.checked_add(HEADER_BYTES)?)?;
    (of == generation && checksum(&record[8..]) == sum).then(|| &record[HEADER_BYTES..])
}

/// None for a deleted value, and at the end.
fn field(writes: &mut &[u8]) -> Option<Vec<u8>> {
    let length = writes.try_get_u32().ok().filter(|length| *length != DELETED)?;
    writes.split_off(..length as usize).map(<[u8]>::to_vec)
}
