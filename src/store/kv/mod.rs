//! The ordered key-value store under the catalog. Keys sort as bytes.
//!
//! Each call sees whole batches only, and only durable ones. There are no snapshots across calls: the catalog
//! keeps its own versions.

mod ahead;
mod block;
mod eager;
mod embedded;
mod journal;
mod journaled;
#[cfg(test)]
mod memory;
mod postgres;
mod postgres_tls;
mod postgres_url;
mod redb;
mod scan;
mod sled;
#[cfg(test)]
mod tests;
mod transfer;

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::ahead::{Ahead, Folders, Known, Partial, Wanted};
pub use self::eager::Eager;
use self::embedded::Embedded;
pub(super) use self::embedded::is_disk_full;
use self::journaled::Journaled;
#[cfg(test)]
pub use self::memory::MemoryKv;
pub use self::scan::{Overlaid, scanned_to, successor};
pub use self::transfer::move_catalog;
use crate::model::{Code, Error, Result};

/// The version of the catalog's stored form, and the first byte of each value that is written.
pub const FORMAT: u8 = 3;
/// The row that is read first, so that its format is the catalog's.
const HEAD: &[u8] = b"head:";

/// What keeps the catalog.
#[derive(Clone, PartialEq, Eq)]
pub enum Engine {
    Redb,
    Sled,
    /// The URL may hold a password, which neither `Display` nor `Debug` shows.
    Postgres(String),
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "redb" => Ok(Self::Redb),
            "sled" => Ok(Self::Sled),
            _ if text.starts_with("postgres://") || text.starts_with("postgresql://") => {
                postgres_url::parse(text).map(|_| Self::Postgres(text.to_owned()))
            }
            _ => Err(Code::InvalidArgument.because("the catalog must be redb, sled or postgres://USER@HOST/DATABASE")),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redb => f.write_str("redb"),
            Self::Sled => f.write_str("sled"),
            Self::Postgres(url) => f.write_str(&postgres_url::describe(url)),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Opens the store, creating it if need be. The embedded engines keep their files under `data`.
pub async fn open(engine: &Engine, data: &Path) -> Result<Arc<dyn Kv>> {
    let store = open_any(engine, data).await?;
    transfer::require_in_place(&*store).await?;
    Ok(store)
}

/// A store that will never be opened again. It needs no journal, so its folder can be removed at once.
pub async fn scratch(folder: &Path) -> Result<Arc<dyn Kv>> {
    Ok(Arc::new(Embedded::<redb::Redb>::open(folder).await?))
}

async fn open_any(engine: &Engine, data: &Path) -> Result<Arc<dyn Kv>> {
    Ok(match engine {
        Engine::Redb => Arc::new(Embedded::<Journaled<redb::Redb>>::open(data).await?),
        Engine::Sled => Arc::new(Embedded::<Journaled<sled::Sled>>::open(data).await?),
        Engine::Postgres(url) => Arc::new(postgres::Postgres::open(url).await?),
    })
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

pub type Pair = (Vec<u8>, Vec<u8>);

/// Writes in key order; `None` deletes.
pub type Batch = std::collections::BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Anything that rows can be read from. A fault of the engine is `ServiceUnavailable`.
#[async_trait]
pub trait Source: Send + Sync {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// On a shared engine, one round trip that sees one moment.
    async fn read_ahead(&self, wanted: &Wanted) -> Result<Known> {
        wanted.read_from(self).await
    }

    /// As `scan`, but it may stop early where that saves a round trip.
    async fn scan_some(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Partial> {
        Ok((self.scan(from, to, limit).await?, None))
    }

    /// The first `limit` pairs with `from <= key < to`; none when `from >= to`.
    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>>;
}

#[async_trait]
pub trait Kv: Source {
    /// Waits until no other gateway is writing. A process takes one turn at a time.
    async fn turn(&self) -> Result<Box<dyn Turn>>;

    /// Takes the turn and reads, in one round trip.
    async fn turn_reading(&self, wanted: &Wanted) -> Result<(Box<dyn Turn>, Known)> {
        let turn = self.turn().await?;
        let known = turn.read_ahead(wanted).await?;
        Ok((turn, known))
    }

    /// A whole turn in one round trip: writes `rows` unless any key of `absent` has a row, and says whether it did.
    async fn write_unless(&self, absent: Vec<Vec<u8>>, rows: Vec<Pair>) -> Result<bool> {
        let wanted = Wanted::keys(absent);
        let (turn, known) = self.turn_reading(&wanted).await?;
        if wanted.keys.iter().any(|key| known.get(key) != Some(None)) {
            return Ok(false);
        }
        turn.commit(rows.into_iter().map(|(key, value)| (key, Some(value))).collect()).await.map(|()| true)
    }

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
