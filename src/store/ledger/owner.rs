//! One catalog owns a bucket. It renews a record there, and stops writing well before that record can go stale.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FORMAT, segment};
use crate::model::{Code, Error, Hash, Id, Metadata, Result, Time};
use crate::store::Store;
use crate::store::backing::{Backing, Mode, Target};
use crate::store::catalog::Table;

const PATH: &str = "_lakegate/owner.json";
pub const RENEW_EVERY: Duration = Duration::from_secs(3);
const WRITE_FOR: Duration = Duration::from_secs(12);
const STALE_AFTER: Duration = Duration::from_secs(15);

pub(super) const IDENTITY: Table<Identity> = Table::new("catalog");

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Identity {
    pub id: Id,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage {
    /// Taking in the bucket's ledger.
    Loading,
    /// Whole, but without a segment of its own yet.
    Loaded,
    Owner,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub format: u32,
    pub catalog: Id,
    pub renewed: Time,
    pub released: bool,
    /// The ledger reached at least this segment, so a dropped end shows even without the catalog.
    pub segment: u64,
    pub segment_hash: Hash,
}

impl Owner {
    pub const PATH: &str = PATH;

    /// Whether its gateway may still be running.
    pub fn is_alive(&self, now: Time) -> bool {
        !self.released && now < self.renewed + STALE_AFTER
    }

    pub async fn read(backing: &dyn Backing) -> Result<Option<Self>> {
        let Some(bytes) = segment::fetch(backing, PATH).await? else { return Ok(None) };
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(owner) if owner.format <= FORMAT => Ok(Some(owner)),
            _ => Err(Code::InternalError.because(format!(
                "{PATH} is damaged or needs a newer lakegate; upgrade, or remove it once no gateway is running"
            ))),
        }
    }
}

#[derive(Default)]
pub struct Tenure {
    /// When the last successful renewal began.
    renewed: Option<Time>,
    /// Why the last renewal since then failed.
    hindrance: Option<String>,
    /// Why this catalog may never write again.
    fenced: Option<Error>,
}

impl Store {
    pub(super) async fn catalog_id(&self) -> Result<Id> {
        let identity = IDENTITY.row().get(self.rows()).await?;
        identity.map(|identity| identity.id).ok_or_else(|| Code::InternalError.because("the catalog is not loaded"))
    }

    /// Whether this gateway may change the lake or the bucket now.
    pub fn require_ownership(&self) -> Result<()> {
        self.require_unfenced()?;
        let tenure = self.tenure.lock();
        match tenure.renewed {
            Some(renewed) if self.now() < renewed + WRITE_FOR => Ok(()),
            _ => Err(Code::ServiceUnavailable.because(format!(
                "the gateway takes no writes until it can renew its claim in the backing store: {}",
                tenure.hindrance.as_deref().unwrap_or("no answer has come yet; try again")
            ))),
        }
    }

    pub fn require_unfenced(&self) -> Result<()> {
        self.tenure.lock().fenced.clone().map_or(Ok(()), Err)
    }

    pub(super) fn fence(&self, evidence: String) -> Error {
        let error = Code::ServiceUnavailable.because(format!(
            "this catalog no longer owns the bucket: {evidence}. Stop this gateway; to take the bucket back, stop \
             the other one too and start with an empty data folder"
        ));
        self.tenure.lock().fenced = Some(error.clone());
        error
    }

    /// Waits until no other catalog holds the bucket.
    pub(super) async fn await_vacancy(&self, catalog: Id) -> Result<()> {
        let rival = Owner::read(&*self.backing).await?.filter(|owner| owner.catalog != catalog && !owner.released);
        let Some(rival) = rival else { return Ok(()) };
        // A record from a clock that runs ahead is stale once it has stood still for as long.
        let stale = rival.renewed.min(self.now()) + STALE_AFTER;
        if self.now() < stale {
            tracing::info!("another catalog held this bucket moments ago; waiting until {stale} to see if it is gone");
        }
        while self.now() < stale {
            tokio::time::sleep(Duration::from_millis(250)).await;
            self.heartbeat().await?;
            match Owner::read(&*self.backing).await? {
                Some(owner) if owner == rival => {}
                Some(owner) if !owner.released => {
                    return Err(Code::Conflict.because(
                        "another gateway, with its own catalog, is serving this backing store. Stop it first, or \
                         share one catalog with --catalog postgres://...",
                    ));
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Takes the bucket, or resumes it after a restart. Follows `load`, and the first commit of a new lake.
    pub async fn claim(&self) -> Result<()> {
        if let Some(identity) = IDENTITY.row().get(self.rows()).await?.filter(|it| it.stage != Stage::Owner) {
            self.await_vacancy(identity.id).await?;
            self.ship_segment().await?;
            self.write_owner(false).await?;
            let mut tx = self.begin().await?;
            IDENTITY.row().put(&mut tx, &Identity { stage: Stage::Owner, ..identity })?;
            return tx.finish().await;
        }
        self.require_own_ledger().await?;
        self.renew_ownership().await?;
        self.ship_through(self.head().await?.version).await
    }

    /// Catches a catalog that was given the wrong bucket, or that was restored from an older copy.
    async fn require_own_ledger(&self) -> Result<()> {
        let owner = Owner::read(&*self.backing).await?;
        if owner.is_none() && self.backing.stat(&segment::path(1)).await?.is_none() {
            return Err(Code::Conflict.because(format!(
                "the catalog describes a lake that is not in {}; give the --backing that it was started with, or \
                 use another --data folder for a new lake",
                self.backing.describe()
            )));
        }
        // Other gateways may be shipping, so the head is read again after each look at the bucket.
        loop {
            let next = self.head().await?.segment + 1;
            if self.backing.stat(&segment::path(next)).await?.is_none() {
                return Ok(());
            }
            if self.head().await?.segment < next {
                self.ship_segment().await?;
            }
        }
    }

    pub async fn renew_ownership(&self) -> Result<()> {
        let renewal = self.renew_unless_taken().await;
        self.tenure.lock().hindrance = renewal.as_ref().err().map(|error| error.message.clone());
        renewal
    }

    async fn renew_unless_taken(&self) -> Result<()> {
        self.require_unfenced()?;
        let catalog = self.catalog_id().await?;
        let segment = self.head().await?.segment;
        // A rival takes the next segment before it writes this record. One that is behind is a former owner's
        // late renewal.
        if Owner::read(&*self.backing).await?.is_some_and(|owner| owner.catalog != catalog && owner.segment > segment) {
            return Err(self.fence("another catalog has claimed it".into()));
        }
        self.write_owner(false).await
    }

    /// Lets another catalog take the bucket at once, unless other gateways of this one carry on.
    pub async fn release_ownership(&self) -> Result<()> {
        self.ship_through(self.head().await?.version).await?;
        if self.leave().await? && self.require_ownership().is_ok() {
            self.write_owner(true).await?;
        }
        self.tenure.lock().renewed = None;
        Ok(())
    }

    async fn write_owner(&self, released: bool) -> Result<()> {
        let (renewed, head, catalog) = (self.now(), self.head().await?, self.catalog_id().await?);
        let owner = Owner {
            format: FORMAT,
            catalog,
            renewed,
            released,
            segment: head.segment,
            segment_hash: head.segment_hash,
        };
        let body = serde_json::to_vec(&owner)
            .map_err(|cause| Code::InternalError.because("the owner record cannot be written").caused_by(cause))?;
        self.backing.put(Target { path: PATH, mode: &Mode::Any, metadata: &Metadata::new() }, body.into()).await?;
        // Renewals may overlap, and end in either order.
        let mut tenure = self.tenure.lock();
        tenure.renewed = tenure.renewed.max(Some(renewed));
        Ok(())
    }
}
