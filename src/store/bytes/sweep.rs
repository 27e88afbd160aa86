//! Deletes blobs that were given up, and revokes the intents of writers that are gone. Age alone frees nothing.

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::BLOBS;
use super::intent::{Aim, INTENTS, Intent};
use super::slot::{LATE_LANDING, REVISITS};
use crate::model::{Id, Result, Time, Version, limits};
use crate::store::catalog::{Found, Table};
use crate::store::kv::Source;
use crate::store::{Store, Tx};

/// By when it is due, then name.
const GARBAGE: Table<Garbage> = Table::new("garbage");

const DELETES_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
struct Garbage {
    name: String,
    /// The ledger must be in the bucket up to here first, or a rebuilt catalog could expect the blob.
    after: Version,
}

impl Tx {
    pub(super) fn discard_blob(&mut self, name: &str) -> Result<()> {
        self.discard_blob_at(name, Time::UNIX_EPOCH)
    }

    pub(super) fn discard_blob_at(&mut self, name: &str, due: Time) -> Result<()> {
        let garbage = Garbage { name: name.to_owned(), after: self.head.version };
        GARBAGE.row().number(due.as_millisecond() as u64).number(garbage.after.0).bytes(name).put(self, &garbage)
    }

    /// Makes every blob that was to be deleted later due now as well.
    pub async fn hasten_garbage(&mut self) -> Result<()> {
        let later = (self.now().as_millisecond() as u64).to_be_bytes();
        for found in GARBAGE.row().range(self, &later, None, usize::MAX >> 1).await? {
            self.discard_blob(&found.value.name)?;
        }
        Ok(())
    }
}

impl Store {
    /// Revokes the intents that this gateway, or a dead one, left behind. Every gateway runs it.
    pub async fn revoke_once(&self) -> Result<usize> {
        let abandoned = self.abandoned().await?;
        for intents in abandoned.chunks(limits::PAGE) {
            let mut tx = self.begin().await?;
            for intent in intents {
                if !INTENTS.of(intent.id).exists(&tx).await? || self.is_at_work(&tx, intent.id).await? {
                    continue;
                }
                INTENTS.of(intent.id).delete(&mut tx);
                match &intent.aim {
                    Aim::Own(address) => tx.unsettle(address).await?,
                    Aim::Blob(name) => {
                        tx.discard_blob(name)?;
                        if self.writes_land_late() {
                            tx.discard_blob_at(name, self.now() + LATE_LANDING)?;
                        }
                    }
                }
            }
            tx.finish().await?;
        }
        Ok(abandoned.len())
    }

    /// Deletes the blobs that are due, and queues the keys that are due another visit. Gives how many of both.
    pub async fn sweep_once(&self) -> Result<usize> {
        self.require_ownership()?;
        let (shipped, now) = (self.head().await?.shipped, self.now());
        let mut garbage = self.due_garbage(limits::PAGE).await?;
        garbage.retain(|found| found.value.after <= shipped);
        let paths: Vec<_> = garbage.iter().map(|found| format!("{BLOBS}{}", found.value.name)).collect();
        let delete = |path: String| async move { self.backing.delete(&path).await };
        stream::iter(paths).map(delete).buffer_unordered(DELETES_AT_ONCE).try_collect::<()>().await?;

        let mut revisits = REVISITS.row().all(self.rows()).await?;
        revisits.retain(|revisit| revisit.due <= now);
        let done = garbage.len() + revisits.len();
        if done > 0 {
            let mut tx = self.begin().await?;
            for found in garbage {
                GARBAGE.row().bytes(found.rest).delete(&mut tx);
            }
            for revisit in revisits {
                REVISITS.at(&revisit.address).delete(&mut tx);
                tx.unsettle(&revisit.address).await?;
            }
            tx.finish().await?;
        }
        Ok(done)
    }

    /// Whether nothing that was given up by `version` still waits to be deleted.
    pub async fn is_swept_through(&self, version: Version) -> Result<bool> {
        Ok(self.abandoned().await?.is_empty()
            && self.due_garbage(1).await?.iter().all(|found| found.value.after > version))
    }

    async fn due_garbage(&self, limit: usize) -> Result<Vec<Found<Garbage>>> {
        let later = (self.now().as_millisecond() as u64 + 1).to_be_bytes();
        GARBAGE.row().range(self.rows(), &[], Some(&later), limit).await
    }

    async fn abandoned(&self) -> Result<Vec<Intent>> {
        let mut abandoned = Vec::new();
        for intent in INTENTS.row().all(self.rows()).await? {
            if !self.has_writer(self.rows(), &intent).await? {
                abandoned.push(intent);
            }
        }
        Ok(abandoned)
    }

    /// Whether the intent stands and its writer may still come back.
    pub(super) async fn is_at_work(&self, source: &dyn Source, intent: Id) -> Result<bool> {
        match INTENTS.of(intent).get(source).await? {
            Some(intent) => self.has_writer(source, &intent).await,
            None => Ok(false),
        }
    }

    async fn has_writer(&self, source: &dyn Source, intent: &Intent) -> Result<bool> {
        if intent.node == self.node {
            return Ok(self.writing.lock().contains(&intent.id));
        }
        self.is_alive(source, intent.node).await
    }
}
