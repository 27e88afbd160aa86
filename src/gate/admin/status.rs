//! How far the background work has come.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gate::{Caller, Gate};
use crate::model::{Result, Version};

/// One request waits this long at most, so that no proxy takes it for dead.
const WAIT_FOR: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Status {
    pub bucket: String,
    pub version: Version,
    /// The last version whose ledger entry is in the bucket.
    pub shipped: Version,
    /// The keys at which the bucket is still behind the catalog.
    pub unsettled: u64,
    /// The keys that cannot be settled, because the bucket was changed behind the gateway.
    pub blocked: u64,
    /// Whether the background work has caught up with everything done before the request.
    pub idle: bool,
}

impl Gate {
    pub async fn status(&self, caller: &Caller, wait: bool) -> Result<Status> {
        caller.require_own_key()?;
        let (asked_at, deadline) = (self.store.head().await?.version, tokio::time::Instant::now() + WAIT_FOR);
        if wait {
            self.store.ship_through(asked_at).await?;
            self.expire_transactions().await?;
            self.store_refusals().await?;
            self.write_access_log().await?;
        }
        let _hurry = wait.then(|| self.store.follower.hurry());
        let mut idle = self.has_caught_up(asked_at).await?;
        while wait && !idle && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(LOOK_EVERY).await;
            idle = self.has_caught_up(asked_at).await?;
        }
        let (head, backlog) = (self.store.head().await?, self.store.backlog().await?);
        let (unsettled, blocked) = (backlog.unsettled, backlog.blocked.len() as u64);
        Ok(Status {
            bucket: self.bucket().to_owned(),
            version: head.version,
            shipped: head.shipped,
            unsettled,
            blocked,
            idle,
        })
    }

    /// Each step can make work for the later ones, so they are asked in that order.
    async fn has_caught_up(&self, version: Version) -> Result<bool> {
        Ok(self.running_erasures().await?.is_empty()
            && self.store.head().await?.shipped >= version
            && self.store.datasets_are_current(version).await?
            && self.is_drained().await?
            && self.store.is_swept_through(version).await?
            && self.store.is_settled_through(version).await?
            && self.store.is_swept_through(version).await?)
    }
}
