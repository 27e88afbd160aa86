//! The use cases, and the only door to the store. Each one asks the rules before it acts, and a write asks them
//! again inside the `Tx` that publishes it.

mod admin;
mod audit;
mod background;
mod bucket;
mod caller;
pub mod datasets;
mod erasure;
mod expiry;
mod history;
mod jobs;
mod migration;
mod object;
mod quota;
#[cfg(test)]
mod simulation;
mod site;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod transaction;
mod upload;

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::admin::*;
pub use self::audit::*;
use self::background::Background;
pub use self::background::Pace;
pub use self::bucket::BucketInfo;
pub use self::caller::Caller;
pub use self::erasure::{ErasureDetail, ErasureInfo, ErasureRequest, ErasureState, Leftover, Signer};
pub use self::history::{DiffLine, TagInfo};
pub use self::jobs::{
    Compaction, Expiry, Job, JobKind, JobState, Left, Merged, Part, Plan, PlannedStep, Progress, Task,
};
pub use self::migration::{Adopted, HashQuery, Hashed, OffLayout};
pub use self::object::{Description, FileHistory, FolderItem, Found, ListQuery, Listing};
pub use self::transaction::{Begin, Begun, Committed, TransactionDetail, TransactionInfo};
pub use self::upload::{ChosenPart, Completion, Upload, UploadChecksum, UploadQuery};
use crate::model::{Clock, Code, Principal, Result, check_bucket_name};
use crate::rules::{DEFAULT_RULES, Rules};
use crate::store::backing::Backing;
pub use crate::store::backing::Restore;
use crate::store::catalog::LAKE;
use crate::store::kv::Kv;
use crate::store::ledger::Change;
use crate::store::{Commit, Store};

#[derive(Clone)]
pub struct Settings {
    /// The main bucket's name.
    pub bucket: String,
    pub master_key: [u8; 32],
    /// The master key that is being rotated out. Secrets made from it still work while it is given.
    pub previous_master_key: Option<[u8; 32]>,
    pub root_access_key: String,
    pub root_secret_key: String,
    /// The text of the file given with `--rules`.
    pub rules: Option<String>,
}

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

pub struct Shared {
    store: Store,
    settings: Settings,
    background: Background,
    refused: admin::Pending,
    access: admin::AccessLog,
}

impl Deref for Gate {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Part of a long list. Pass `next` back as `after` until there is none; a page before the end may be empty.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl Gate {
    /// Opens the lake in these stores: a new one, this catalog's own, or one rebuilt from the bucket's ledger.
    pub async fn open(
        kv: Arc<dyn Kv>,
        backing: Arc<dyn Backing>,
        clock: Arc<dyn Clock>,
        settings: Settings,
    ) -> Result<Self> {
        check_bucket_name(&settings.bucket)?;
        let given = settings.rules.as_deref().map(Rules::parse).transpose()?;
        given.iter().try_for_each(|rules| rules.check_bucket_names(&settings.bucket))?;
        let store = Store::new(kv, backing, clock);
        let gate = Self(Arc::new(Shared {
            store,
            settings,
            background: Background::default(),
            refused: Default::default(),
            access: Default::default(),
        }));
        gate.store.load().await?;
        gate.found_or_recognise(given.as_ref()).await?;
        gate.store.claim().await?;
        gate.record_master_key().await?;
        gate.store.unlock(&gate.seals("catalog")).await?;
        if let Some(given) = given {
            gate.apply_rules_file(&given).await?;
        }
        Ok(gate)
    }

    pub fn bucket(&self) -> &str {
        &self.settings.bucket
    }

    /// Makes the gate ready at once after its clock has jumped ahead, which lapses its claim and ages its ledger.
    pub async fn follow_clock(&self) -> Result<()> {
        self.store.renew_ownership().await?;
        self.store.ship_through(self.store.head().await?.version).await
    }

    /// Fails with the reason if a write would be turned away now.
    pub async fn ready(&self) -> Result<()> {
        self.store.require_working_catalog().await?;
        self.store.require_writable(&self.store.head().await?)
    }

    /// Writes a new lake's first entry, or checks that the master key is this lake's.
    async fn found_or_recognise(&self, given: Option<&Rules>) -> Result<()> {
        let master = self.master_print();
        let mut tx = self.store.begin().await?;
        match LAKE.row().get(&tx).await? {
            Some(lake) if self.master_prints().any(|print| print == lake.master) => Ok(()),
            Some(_) => Err(Code::AccessDenied.because(
                "this lake was made with another master key, and its access keys derive from that one; set \
                 LAKEGATE_MASTER_KEY to it or, to rotate, LAKEGATE_PREVIOUS_MASTER_KEY",
            )),
            None => {
                let mut commit = Commit::by(Principal::root());
                commit.record(Change::Lake { id: self.store.new_id(), master });
                commit.rules(given.map_or(DEFAULT_RULES, Rules::text));
                given.map(admin::file_mark).into_iter().for_each(|mark| commit.record(mark));
                tx.commit(commit).await?;
                tx.finish().await
            }
        }
    }
}
