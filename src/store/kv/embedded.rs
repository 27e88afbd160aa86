//! What the embedded engines share: turns and recovery. Whoever opens one must hold the data folder.
//!
//! An engine that failed a write is never written again. It is closed and opened anew, which brings it back to
//! its last durable batch, so a full disk needs no restart.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use super::{Batch, Cause, Engine, Kv, Pair, Source, Turn};
use crate::model::{Code, Error, Result};

/// Opening after a fault may read the whole catalog, so it is not tried for every request.
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);
/// Reads of up to this many rows cost less than handing them to another thread.
const INLINE_ROWS: usize = 1024;

/// An engine's blocking calls. Reads see only batches whose `commit` has succeeded.
pub trait Disk: Sized + Send + Sync + 'static {
    const NAME: &str;

    fn open(path: &Path) -> Result<Self, Cause>;
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause>;
    /// `from` is below `to`.
    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause>;
    fn commit(&self, batch: Batch) -> Result<(), Cause>;

    /// Whether a write has failed that no `commit` waited for.
    fn has_failed(&self) -> bool {
        false
    }

    /// The last call before a clean stop.
    fn close(&self) -> Result<(), Cause> {
        Ok(())
    }
}

pub struct Embedded<D> {
    shared: Arc<Shared<D>>,
    /// Present when this is a turn.
    turn: Option<OwnedMutexGuard<()>>,
}

struct Shared<D> {
    path: PathBuf,
    disk: RwLock<Option<Arc<D>>>,
    fault: Mutex<Option<(Instant, Error)>>,
    writing: Arc<tokio::sync::Mutex<()>>,
    /// Locked while the engine is being reopened.
    is_closed: Mutex<bool>,
}

impl<D: Disk> Embedded<D> {
    pub async fn open(data: &Path) -> Result<Self> {
        let data = data.to_owned();
        spawn_blocking(move || {
            refuse_other_engine(&data, D::NAME)?;
            let path = place(&data, D::NAME);
            let opened = D::open(&path).and_then(|disk| Ok(File::open(&data)?.sync_all().map(|()| disk)?));
            let disk = opened.map_err(|cause| {
                Code::ServiceUnavailable.because(format!("cannot open the catalog {}", path.display())).caused_by(cause)
            })?;
            let shared = Shared {
                path,
                disk: RwLock::new(Some(Arc::new(disk))),
                fault: Mutex::default(),
                writing: Arc::default(),
                is_closed: Mutex::default(),
            };
            Ok(Self { shared: Arc::new(shared), turn: None })
        })
        .await?
    }

    async fn disk(&self) -> Result<Arc<D>> {
        // No read ever waits, so work on many rows would otherwise keep its thread from all other requests.
        tokio::task::coop::consume_budget().await;
        if let Some(disk) = self.shared.working() {
            return Ok(disk);
        }
        let shared = self.shared.clone();
        spawn_blocking(move || shared.reopen()).await?
    }
}

impl<D: Disk> Shared<D> {
    fn working(&self) -> Option<Arc<D>> {
        self.disk.read().clone().filter(|disk| !disk.has_failed())
    }

    fn recent_fault(&self) -> Result<()> {
        match &*self.fault.lock() {
            Some((when, error)) if when.elapsed() < PAUSE_AFTER_FAULT => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn note_fault(&self, cause: Cause) -> Error {
        let error = failed(cause);
        *self.fault.lock() = Some((Instant::now(), error.clone()));
        error
    }

    fn reopen(&self) -> Result<Arc<D>> {
        let is_closed = self.is_closed.lock();
        if *is_closed {
            return Err(Code::ServiceUnavailable.because("the gateway is shutting down; try again"));
        }
        if let Some(disk) = self.working() {
            return Ok(disk);
        }
        self.release();
        self.recent_fault()?;
        self.open_again()
    }

    fn open_again(&self) -> Result<Arc<D>> {
        let disk = Arc::new(D::open(&self.path).map_err(|cause| self.note_fault(cause))?);
        *self.disk.write() = Some(disk.clone());
        Ok(disk)
    }

    /// Closes the engine once the reads in progress have let go of it.
    fn release(&self) {
        let mut held = self.disk.write().take();
        while let Some(disk) = held {
            held = Arc::try_unwrap(disk).err();
            if held.is_some() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    fn commit(&self, disk: Arc<D>, batch: Batch) -> Result<()> {
        let Err(cause) = disk.commit(batch) else { return Ok(()) };
        drop(disk);
        let _reopening = self.is_closed.lock();
        self.release();
        // Reads can go on while writes cannot.
        if let Err(error) = self.open_again() {
            tracing::warn!(error = error.chain(), "cannot reopen the catalog yet");
        }
        Err(self.note_fault(cause))
    }
}

#[async_trait]
impl<D: Disk> Source for Embedded<D> {
    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.disk().await?.get(key).map_err(failed)
    }

    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>> {
        if from >= to {
            return Ok(Vec::new());
        }
        let disk = self.disk().await?;
        if limit <= INLINE_ROWS {
            return disk.scan(from, to, limit).map_err(failed);
        }
        let (from, to) = (from.to_vec(), to.to_vec());
        spawn_blocking(move || disk.scan(&from, &to, limit)).await?.map_err(failed)
    }
}

#[async_trait]
impl<D: Disk> Kv for Embedded<D> {
    async fn turn(&self) -> Result<Box<dyn Turn>> {
        let turn = self.shared.writing.clone().lock_owned().await;
        self.shared.recent_fault()?;
        Ok(Box::new(Self { shared: self.shared.clone(), turn: Some(turn) }))
    }

    async fn close(&self) -> Result<()> {
        let _turn = self.shared.writing.lock().await;
        let shared = self.shared.clone();
        spawn_blocking(move || {
            let mut is_closed = shared.is_closed.lock();
            let closed = shared.working().map_or(Ok(()), |disk| disk.close().map_err(failed));
            shared.release();
            *is_closed = true;
            closed
        })
        .await?
    }
}

#[async_trait]
impl<D: Disk> Turn for Embedded<D> {
    async fn commit(self: Box<Self>, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let disk = self.disk().await?;
        let Self { shared, turn } = *self;
        // The turn moves to the worker, so that a caller who gives up cannot let the next writer in early.
        spawn_blocking(move || {
            let _turn = turn;
            shared.commit(disk, batch)
        })
        .await?
    }
}

pub fn is_disk_full(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.downcast_ref::<io::Error>().is_some_and(|error| {
        matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
    })
}

fn failed(cause: Cause) -> Error {
    let what = if is_disk_full(&*cause) { "the catalog's disk is full" } else { "the catalog's disk failed" };
    Code::ServiceUnavailable.because(format!("{what}; try again")).caused_by(cause)
}

fn place(data: &Path, engine: &str) -> PathBuf {
    data.join(format!("catalog.{engine}"))
}

/// The engine whose catalog lies in this data folder, if one does.
pub fn engine_in(data: &Path) -> Option<Engine> {
    [Engine::Redb, Engine::Sled].into_iter().find(|engine| place(data, &engine.to_string()).exists())
}

fn refuse_other_engine(data: &Path, engine: &str) -> Result<()> {
    match engine_in(data).filter(|other| other.to_string() != engine) {
        Some(other) => Err(Code::InvalidArgument.because(format!(
            "the data folder {} holds a {other} catalog; start with --catalog {other}, or choose another --data",
            data.display()
        ))),
        None => Ok(()),
    }
}
