//! The ordered key-value store under the catalog. Keys sort as bytes.
//!
//! Each call sees whole batches only, and only durable ones. There are no snapshots across calls: the catalog
//! keeps its own versions.

use async_trait::async_trait;

use crate::model::Result;

pub type Pair = (Vec<u8>, Vec<u8>);

/// Writes in key order; `None` deletes.
pub type Batch = std::collections::BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Anything that rows can be read from. A fault of the engine is `ServiceUnavailable`.
#[async_trait]
pub trait Source: Send + Sync {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The values of `keys`, in their order.
    async fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for key in keys {
            values.push(self.get(key).await?);
        }
        Ok(values)
    }

    /// The first `limit` pairs with `from <= key < to`; none when `from >= to`.
    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>>;
}

#[async_trait]
pub trait Kv: Source {
    /// Waits until no other gateway is writing. A process takes one turn at a time.
    async fn turn(&self) -> Result<Box<dyn Turn>>;

    /// Whether other gateways may use this store at the same time.
    fn is_shared(&self) -> bool {
        false
    }

    /// Leaves the store so that the next start needs no repair.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// The sole right to write, until it is committed or dropped. Nothing read through it changes meanwhile.
#[async_trait]
pub trait Turn: Source {
    /// Applies the batch atomically and durably, on condition that the turn is still held. After an error the
    /// batch is whole or absent, but the caller cannot know which.
    async fn commit(self: Box<Self>, batch: Batch) -> Result<()>;
}
