//! The catalog, the ledger and the bytes. The catalog is the authority; the bucket follows it.
//!
//! Every change is made in a [`Tx`], and only [`Tx::commit`] makes a version. Background work comes as `*_once`
//! steps that are safe to repeat and to cut off, so that a caller can drive them on a timer or by hand.

mod admit;
pub mod backing;
pub mod bytes;
pub mod catalog;
mod collect;
mod commit;
mod grace;
pub mod kv;
mod lease;
pub mod ledger;
mod node;
mod outside;
mod packed;
mod replica;
mod retention;
mod rows;
mod seal;
pub mod statistics;
pub mod tree;
mod wait;

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use ed25519_dalek::SigningKey;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::admit::{Asked, Proposal, unless_refused};
use self::backing::Backing;
pub use self::catalog::Tx;
use self::catalog::{Group, HEAD, Head, Hints, Policy};
pub use self::commit::Commit;
pub use self::grace::graced;
use self::kv::{Ahead, Kv, Source, Wanted};
use self::ledger::{Archive, Tenure};
pub use self::replica::Replica;
use self::rows::Rows;
pub use self::seal::Seal;
pub use self::wait::{Epoch, Epochs, Wait, erasure_wait};
use crate::model::{Clock, Error, Hash, Id, Result, Time, Version};

#[derive(Clone)]
pub struct Store(Arc<Shared>);

pub struct Shared {
    kv: Arc<dyn Kv>,
    rows: Arc<Rows>,
    pub backing: Arc<dyn Backing>,
    pub clock: Arc<dyn Clock>,
    /// This process. A restart gets a new id, which abandons the old one's intents.
    pub node: Id,
    group: Arc<tokio::sync::Mutex<Option<Group>>>,
    hints: Hints,
    /// False while the last heartbeat found another gateway in the lead.
    may_lead: AtomicBool,
    /// When and why the catalog last failed a write, until one succeeds.
    write_fault: Mutex<Option<(tokio::time::Instant, Error)>>,
    /// The compiled policy, with the stamp of the head it was read under.
    policy: RwLock<Option<(Hash, Arc<Policy>)>>,
    /// The intents whose writers are still at work in this process.
    writing: Mutex<HashSet<Id>>,
    tenure: Mutex<Tenure>,
    row_seal: RwLock<Seal>,
    /// The present key first.
    signing_keys: OnceLock<Vec<SigningKey>>,
    shipping: tokio::sync::Mutex<()>,
    /// Why the last segment was not shipped.
    shipping_fault: Mutex<Option<Error>>,
    /// The version up to which this process has stored the Merkle tree's hashes.
    tree_grown: tokio::sync::Mutex<Version>,
    changed: watch::Sender<()>,
    pub follower: statistics::Follower,
    pub flushes: Flushes,
    /// The time before which this process has written all its records of the access log. Its heartbeat tells the others.
    pub logged: Mutex<Time>,
}

/// Counts of this process's durable writes to the catalog.
#[derive(Default)]
pub struct Flushes {
    pub batches: AtomicU64,
    /// Each [`Tx`] that waited for one.
    pub members: AtomicU64,
    pub micros: AtomicU64,
}

impl Deref for Store {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Store {
    /// Touches neither store. `load` and `claim` come next.
    pub fn new(kv: Arc<dyn Kv>, backing: Arc<dyn Backing>, clock: Arc<dyn Clock>) -> Self {
        Self(Arc::new(Shared {
            node: clock.new_id(),
            logged: Mutex::new(clock.now()),
            rows: Arc::new(Rows::new(kv.clone(), Archive::new(backing.clone()))),
            kv,
            backing,
            clock,
            group: Arc::default(),
            hints: Hints::default(),
            may_lead: AtomicBool::new(true),
            write_fault: Mutex::default(),
            policy: RwLock::default(),
            writing: Mutex::default(),
            tenure: Mutex::default(),
            row_seal: RwLock::new(Seal::random()),
            signing_keys: OnceLock::new(),
            shipping: tokio::sync::Mutex::default(),
            shipping_fault: Mutex::default(),
            tree_grown: tokio::sync::Mutex::default(),
            changed: watch::Sender::new(()),
            follower: statistics::Follower::default(),
            flushes: Flushes::default(),
        }))
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn new_id(&self) -> Id {
        self.clock.new_id()
    }

    /// The durable catalog, for reads outside a [`Tx`].
    pub fn rows(&self) -> &dyn Source {
        &*self.rows
    }

    /// Whether other gateways share the catalog, so that each read of it is a round trip.
    pub fn is_shared(&self) -> bool {
        self.kv.is_shared()
    }

    /// The same rows. Where that saves round trips, those that are `wanted` are read at once.
    pub async fn ahead(&self, wanted: impl FnOnce() -> Wanted) -> Result<Ahead> {
        let known = if self.is_shared() { Some(self.kv.read_ahead(&wanted()).await?) } else { None };
        Ok(Ahead::new(self.rows.clone(), known))
    }

    pub fn not_ahead(&self) -> Ahead {
        Ahead::new(self.rows.clone(), None)
    }

    pub async fn head(&self) -> Result<Head> {
        Ok(HEAD.row().get(self.rows()).await?.unwrap_or_default())
    }

    /// Signals after this process writes to the catalog. Other gateways' writes are found by polling.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Waits for the last write, and leaves the catalog clean.
    pub async fn close(&self) -> Result<()> {
        let _no_writer = self.group.lock().await;
        self.kv.close().await
    }
}
