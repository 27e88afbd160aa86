//! The gateways that share a catalog: which are alive, and which one runs the background work.
//!
//! The lease is checked inside the `Tx` that relies on it, so a leader that stalled can record nothing. An embedded
//! catalog has one gateway, and needs none of these rows.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::catalog::Table;
use super::kv::Source;
use super::{Store, Tx};
use crate::model::{Code, Id, Result, Time};

/// By node.
pub(super) const NODES: Table<Lease> = Table::new("node");
pub(super) const LEADER: Table<Lease> = Table::new("leader");

const LEADER_TERM: Duration = Duration::from_secs(6);
/// Longer than the leader's, because declaring a gateway dead fails its uploads.
const NODE_TERM: Duration = Duration::from_secs(30);
/// Allows for a gateway that serves before its first heartbeat, and whose clock is behind.
const NEWCOMER_LAG: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    node: Id,
    until: Time,
    #[serde(default)]
    logged: Time,
}

impl Store {
    /// Says that this gateway is alive, takes the lead if it is free, and tells whether this gateway has it.
    pub async fn heartbeat(&self) -> Result<bool> {
        if !self.kv.is_shared() {
            return Ok(true);
        }
        let mut tx = self.begin().await?;
        let (now, logged) = (self.now(), *self.logged.lock());
        for dead in NODES.row().all(&tx).await?.into_iter().filter(|lease| lease.until < now) {
            NODES.of(dead.node).delete(&mut tx);
        }
        NODES.of(self.node).put(&mut tx, &Lease { node: self.node, until: now + NODE_TERM, logged })?;
        let leads = LEADER.row().get(&tx).await?.is_none_or(|lease| lease.node == self.node || lease.until < now);
        if leads {
            LEADER.row().put(&mut tx, &Lease { node: self.node, until: now + LEADER_TERM, logged })?;
        }
        self.may_lead.store(leads, Ordering::Relaxed);
        tx.conclude(Ok(leads)).await
    }

    /// Hands the lead on, and tells whether this was the last gateway.
    pub(super) async fn leave(&self) -> Result<bool> {
        if !self.kv.is_shared() {
            return Ok(true);
        }
        let mut tx = self.begin().await?;
        if self.leads_in(&tx).await? {
            LEADER.row().delete(&mut tx);
        }
        NODES.of(self.node).delete(&mut tx);
        let last = NODES.row().first(&tx, 1).await?.is_empty();
        tx.conclude(Ok(last)).await
    }

    /// Whether a write that was given up may yet happen. Where gateways share a lake it may in any store, because
    /// the one that made it may only have stalled.
    pub(super) fn writes_land_late(&self) -> bool {
        self.backing.lands_late() || self.kv.is_shared()
    }

    /// The time before which every gateway has written its access log, given that of this one.
    pub async fn logged_by_all(&self, own: Time) -> Result<Time> {
        if !self.kv.is_shared() {
            return Ok(own);
        }
        let leases = NODES.row().all(self.rows()).await?;
        Ok(leases.iter().map(|lease| lease.logged).fold(own.min(self.now() - NEWCOMER_LAG), Time::min))
    }

    /// Only its own heartbeat gives a gateway the lead, so the others need not ask.
    pub async fn is_leader(&self) -> Result<bool> {
        Ok(self.may_lead.load(Ordering::Relaxed) && self.leads_in(self.rows()).await?)
    }

    async fn leads_in(&self, source: &dyn Source) -> Result<bool> {
        Ok(!self.kv.is_shared() || LEADER.row().get(source).await?.is_some_and(|lease| lease.node == self.node))
    }

    pub async fn is_alive(&self, source: &dyn Source, node: Id) -> Result<bool> {
        Ok(node == self.node || self.kv.is_shared() && NODES.of(node).exists(source).await?)
    }
}

impl Tx {
    pub async fn require_leader(&self) -> Result<()> {
        if self.store.leads_in(self).await? {
            return Ok(());
        }
        Err(Code::ServiceUnavailable.because("another gateway has taken over the background work"))
    }
}
