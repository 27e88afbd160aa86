//! Packs neighbouring rows into blocks that each fill a page of redb. Stored singly they would leave its pages half
//! empty, and repeat most of each other's keys and values.
//!
//! A block lies under its first row's key. Each row is three lengths (of what its key shares with the one before, of
//! the rest of its key, and of its value), that rest, and the value. The first value is plain, and is the LZ4
//! dictionary of each other, so reading one row unpacks no other.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bytes::{Buf as _, BufMut as _};
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

use super::{Cause, Pair};

/// A page, less what redb keeps in it besides one key and its value.
const BLOCK_BYTES: usize = 4096 - 16;
const LENGTHS_BYTES: usize = 8;

/// Stands on one row of a block after the other.
pub struct Reader<'a> {
    key: Vec<u8>,
    value: &'a [u8],
    first_value: Option<&'a [u8]>,
    is_first: bool,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(first_key: &[u8], block: &'a [u8]) -> Self {
        Self { key: first_key.to_vec(), value: &[], first_value: None, is_first: true, rest: block }
    }

    /// Moves to the next row, and gives its key.
    pub fn advance(&mut self) -> Result<Option<&[u8]>, Cause> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let (shared, own, value) = (self.rest.try_get_u16()?, self.rest.try_get_u16()?, self.rest.try_get_u32()?);
        let mut take = |length: usize| self.rest.split_off(..length).ok_or("a block of rows is cut short");
        let (own, value) = (take(own.into())?, take(value as usize)?);
        self.key.truncate(shared.into());
        self.key.extend_from_slice(own);
        (self.value, self.is_first) = (value, self.first_value.is_none());
        self.first_value.get_or_insert(value);
        Ok(Some(&self.key))
    }

    pub fn row(&self) -> Result<Pair, Cause> {
        Ok((self.key.clone(), self.value()?))
    }

    fn value(&self) -> Result<Vec<u8>, Cause> {
        match self.first_value.filter(|_| !self.is_first) {
            Some(dictionary) => Ok(decompress_size_prepended_with_dict(self.value, dictionary)?),
            None => Ok(self.value.to_vec()),
        }
    }

    pub fn find(mut self, wanted: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        while let Some(key) = self.advance()? {
            match key.cmp(wanted) {
                Ordering::Less => {}
                Ordering::Equal => return self.value().map(Some),
                Ordering::Greater => break,
            }
        }
        Ok(None)
    }
}

/// The blocks that take the place of `old` after some writes, in key order; none if they change nothing.
pub fn rewrite<'w>(
    old: Option<Reader<'_>>,
    writes: impl Iterator<Item = (&'w Vec<u8>, &'w Option<Vec<u8>>)>,
) -> Result<Option<Vec<Pair>>, Cause> {
    let (mut stored, old_bytes) = (Vec::new(), old.as_ref().map_or(0, |old| old.key.len() + old.rest.len()));
    if let Some(mut old) = old {
        while old.advance()?.is_some() {
            stored.push(old.row()?);
        }
    }
    let mut rows: BTreeMap<_, _> = stored.iter().map(|(key, value)| (key, value)).collect();
    let (mut is_changed, mut only_appends) = (false, true);
    for (key, value) in writes {
        let before = match value {
            Some(value) => rows.insert(key, value),
            None => rows.remove(key),
        };
        if before != value.as_ref() {
            is_changed = true;
            only_appends &= stored.last().is_none_or(|(last, _)| last < key);
        }
    }
    // Rows that come in order leave full blocks behind. Any others may be followed anywhere, so each block gets room.
    let blocks = if only_appends { 1 } else { (old_bytes * rows.len() / stored.len()).div_ceil(BLOCK_BYTES) };
    is_changed.then(|| pack(&rows, rows.len().div_ceil(blocks.max(1)))).transpose()
}

fn pack(rows: &BTreeMap<&Vec<u8>, &Vec<u8>>, most_rows: usize) -> Result<Vec<Pair>, Cause> {
    let (mut rows, mut blocks) = (rows.iter().peekable(), Vec::new());
    while let Some((&first_key, &first_value)) = rows.next() {
        let (mut block, mut before) = (Vec::with_capacity(BLOCK_BYTES), first_key);
        put_row(&mut block, first_key.len(), &[], first_value)?;
        for _ in 1..most_rows {
            let Some(&(&key, &value)) = rows.peek() else { break };
            let shared = before.iter().zip(key).take_while(|(one, other)| one == other).count();
            let (own, value) = (&key[shared..], compress_prepend_size_with_dict(value, first_value));
            if first_key.len() + block.len() + LENGTHS_BYTES + own.len() + value.len() > BLOCK_BYTES {
                break;
            }
            put_row(&mut block, shared, own, &value)?;
            before = key;
            rows.next();
        }
        blocks.push((first_key.clone(), block));
    }
    Ok(blocks)
}

fn put_row(block: &mut Vec<u8>, shared: usize, own: &[u8], value: &[u8]) -> Result<(), Cause> {
    block.put_u16(shared.try_into()?);
    block.put_u16(own.len().try_into()?);
    block.put_u32(value.len().try_into()?);
    block.put_slice(own);
    block.put_slice(value);
    Ok(())
}
