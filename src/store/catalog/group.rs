//! One `Tx` at a time, and every `Tx` that is waiting in one durable write.
//!
//! The flush queues on the same fair lock as the writers, so it runs after all who arrived before it, and the
//! next group gathers while it syncs. On a shared engine, one read serves all who are waiting.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::Instant;

use super::records::{HEAD, Head};
use super::table::{Table, decode, encode};
use super::tx::Tx;
use crate::model::{Error, Result, Time};
use crate::store::Store;
use crate::store::kv::{Batch, Eager, Known, Turn, Wanted};

/// Written only to see whether writing works.
const PROBE: Table<Time> = Table::new("probe");

/// The writes that will share one sync.
pub struct Group {
    pub(super) turn: Box<dyn Turn>,
    /// Stored rows, which cannot change during the turn.
    pub(super) known: Known,
    pub(super) writes: Batch,
    pub(super) head: Head,
    stored_head: Head,
    pub(super) waiters: Vec<oneshot::Sender<Result<()>>>,
}

/// The rows that each waiting writer is about to read, by its place in the queue.
#[derive(Default)]
pub struct Hints(Mutex<BTreeMap<u64, Vec<Vec<u8>>>>);

struct Hint<'a>(&'a Hints, u64);

impl Hints {
    fn add(&self, keys: Vec<Vec<u8>>) -> Hint<'_> {
        let mut waiting = self.0.lock();
        let place = waiting.last_key_value().map_or(0, |(last, _)| last + 1);
        waiting.insert(place, keys);
        Hint(self, place)
    }

    fn unknown(&self, known: &Known) -> Vec<Vec<u8>> {
        self.0.lock().values().flatten().filter(|key| known.get(key).is_none()).cloned().collect()
    }
}

impl Drop for Hint<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Store {
    pub async fn begin(&self) -> Result<Tx> {
        self.begin_reading(Vec::new()).await
    }

    /// Begins a `Tx` that will read these rows, among others.
    pub async fn begin_reading(&self, keys: Vec<Vec<u8>>) -> Result<Tx> {
        self.rows.await_keys(&keys).await;
        let (group, head) = self.join_group(&keys).await?;
        Ok(Tx::new(self, Some(group), head))
    }

    pub(super) async fn join_group(&self, keys: &[Vec<u8>]) -> Result<(OwnedMutexGuard<Option<Group>>, Head)> {
        let (queued, is_shared) = (Instant::now(), self.kv.is_shared());
        let _hint = is_shared.then(|| self.hints.add(keys.to_vec()));
        let mut group = self.group.clone().lock_owned().await;
        if let Some(open) = &mut *group {
            if is_shared && keys.iter().any(|key| open.known.get(key).is_none()) {
                let wanted = Wanted::keys(self.hints.unknown(&open.known));
                open.known.add(open.turn.read_ahead(&wanted).await?);
            }
            let head = open.head;
            return Ok((group, head));
        }
        // All who waited through one timeout share it; each having its own would add them up.
        if let Some((_, fault)) = self.write_fault.lock().as_ref().filter(|(when, _)| *when > queued) {
            return Err(fault.clone());
        }
        let (mut wanted, row) = (Wanted::keys(self.hints.unknown(&Known::default())), HEAD.row().into_key());
        wanted.keys.push(row.clone());
        let (turn, known) = self.kv.turn_reading(&wanted).await.inspect_err(|fault| self.note_write(Some(fault)))?;
        let head = match known.get(&row) {
            Some(stored) => stored.map(|bytes| decode(bytes)).transpose()?,
            None => HEAD.row().get(&*turn).await?,
        };
        let (head, turn) = (head.unwrap_or_default(), if is_shared { Box::new(Eager::new(turn)) } else { turn });
        *group = Some(Group { turn, known, writes: Batch::new(), head, stored_head: head, waiters: Vec::new() });
        Ok((group, head))
    }

    /// Adds the rows that `write` puts, unless any key of `absent` has a row. `write` cannot rely on the head.
    pub(in crate::store) async fn write_unless(
        &self,
        absent: Vec<Vec<u8>>,
        write: impl FnOnce(&mut Tx) -> Result<()>,
    ) -> Result<bool> {
        // While others write, their group is the quicker way.
        if self.kv.is_shared()
            && let Ok(group) = self.group.try_lock()
            && group.is_none()
        {
            let mut draft = Tx::new(self, None, Head::default());
            write(&mut draft)?;
            let rows = std::mem::take(&mut draft.writes).into_iter().filter_map(|(key, value)| Some((key, value?)));
            let written = self.kv.write_unless(absent, rows.collect()).await;
            self.note_write(written.as_ref().err());
            return written;
        }
        let mut tx = self.begin_reading(absent.clone()).await?;
        for key in &absent {
            if crate::store::kv::Source::get(&tx, key).await?.is_some() {
                return tx.conclude(Ok(false)).await;
            }
        }
        write(&mut tx)?;
        tx.conclude(Ok(true)).await
    }

    fn note_write(&self, fault: Option<&Error>) {
        *self.write_fault.lock() = fault.map(|fault| (Instant::now(), fault.clone()));
    }

    /// Fails if the catalog's last write did, and so does another now. A gateway that gets no traffic because it is
    /// not ready would otherwise never learn that it is.
    pub async fn require_working_catalog(&self) -> Result<()> {
        if self.write_fault.lock().is_none() {
            return Ok(());
        }
        let mut tx = self.begin().await?;
        PROBE.row().put(&mut tx, &self.now())?;
        tx.finish().await
    }

    pub(super) async fn flush(self) {
        let mut open = self.group.lock().await;
        let Some(Group { turn, mut writes, head, stored_head, waiters, .. }) = open.take() else { return };
        let began = Instant::now();
        let outcome = async {
            if head != stored_head {
                writes.insert(HEAD.row().into_key(), Some(encode(&head)?));
            }
            turn.commit(writes).await
        }
        .await;
        self.note_write(outcome.as_ref().err());
        drop(open);
        self.flushes.batches.fetch_add(1, Ordering::Relaxed);
        self.flushes.members.fetch_add(waiters.len() as u64, Ordering::Relaxed);
        self.flushes.micros.fetch_add(began.elapsed().as_micros() as u64, Ordering::Relaxed);
        for waiter in waiters {
            // A waiter that has gone no longer cares.
            let _ = waiter.send(outcome.clone());
        }
        self.changed.send_replace(());
    }
}
