//! A store in memory, for tests. It never blocks a thread, so it works under a paused clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Batch, Kv, Pair, Source, Turn};
use crate::model::Result;

#[derive(Default)]
pub struct MemoryKv {
    rows: Arc<RwLock<BTreeMap<Vec<u8>, Vec<u8>>>>,
    writing: Arc<Mutex<()>>,
    /// Present when this is a turn.
    _turn: Option<OwnedMutexGuard<()>>,
}

impl MemoryKv {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }
}

#[async_trait]
impl Source for MemoryKv {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.rows.read().get(key).cloned())
    }

    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let rows = self.rows.read();
        let found = rows.range(from.to_vec()..).take_while(|(key, _)| key.as_slice() < to).take(limit);
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

#[async_trait]
impl Kv for MemoryKv {
    async fn turn(&self) -> Result<Box<dyn Turn>> {
        let turn = self.writing.clone().lock_owned().await;
        Ok(Box::new(Self { rows: self.rows.clone(), writing: self.writing.clone(), _turn: Some(turn) }))
    }
}

#[async_trait]
impl Turn for MemoryKv {
    async fn commit(self: Box<Self>, batch: Batch) -> Result<()> {
        let mut rows = self.rows.write();
        for (key, value) in batch {
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
        Ok(())
    }
}
