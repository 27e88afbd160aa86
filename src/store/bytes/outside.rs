//! Puts on the record files that the gateway did not write, where they lie, without touching the bucket.

use super::slot::REVISITS;
use super::{CONTENT, Difference, SLOTS};
use crate::model::{Address, Digest, Id, Object, Origin, Result};
use crate::store::catalog::{LIVE, history_of};
use crate::store::ledger::Change;
use crate::store::{Commit, Tx};

impl Tx {
    /// Adds to `commit` what makes the catalog agree with the bucket. Gives false, and adds nothing, if the key has
    /// changed since it was looked at.
    pub async fn take_in(&mut self, commit: &mut Commit, difference: &Difference, origin: Origin) -> Result<bool> {
        let Difference { address, found, recorded, slot, seen_at } = difference;
        let ended_since = history_of(address).range(self, &seen_at.next().0.to_be_bytes(), None, 1).await?;
        if !ended_since.is_empty()
            || SLOTS.at(address).get(self).await?.unwrap_or_default() != *slot
            || LIVE.at(address).get(self).await? != *recorded
        {
            return Ok(false);
        }
        let Address { bucket, key } = address.clone();
        match found {
            Some(found) => {
                let object = Object::found(self.store.new_id(), found.size, found.etag.clone(), origin);
                self.expect_content(&object).await?;
                let (stored, modified) = (Some(found.etag.clone()), Some(found.modified));
                commit.record(Change::Put { bucket, key: key.clone(), object: Box::new(object), stored, modified });
            }
            None => {
                commit.record(Change::Delete { bucket, key: key.clone() });
                commit.record(Change::Vanished { key: key.clone() });
            }
        }
        // The old bytes are gone, so a view of the past should say that, and not that they were tampered with.
        if let Some(old) = recorded.as_ref().filter(|old| old.object.size > 0)
            && let Some(content) = CONTENT.of(old.object.content).get(self).await?
            && content.places.iter().all(|place| place.is_at(address))
        {
            commit.record(Change::Collect { bucket, key, until: self.head.version.next() });
        }
        if slot.doubts.is_empty() {
            REVISITS.at(address).delete(self);
        }
        Ok(true)
    }

    /// Notes that a key is empty already. Were the settler sent to empty it, it could take a new file for the old one.
    pub(in crate::store) async fn vacate(&mut self, address: &Address) -> Result<()> {
        let Some(mut slot) = SLOTS.at(address).get(self).await? else { return Ok(()) };
        if let Some(former) = slot.occupant.take() {
            self.forget_place(former.print.content, address).await?;
        }
        slot.dequeue(self, address);
        slot.save(self, address)
    }

    /// Gives a file that was recorded unread its hash, wherever the catalog describes it.
    pub(in crate::store) async fn learn_hash(&mut self, address: &Address, id: Id, sha256: Digest) -> Result<()> {
        let sha256 = Some(sha256);
        CONTENT.of(id).update(self, |content| content.sha256 = sha256).await?;
        let in_slot = |slot: &mut super::Slot| {
            slot.occupant.iter_mut().filter(|it| it.print.content == id).for_each(|it| it.print.sha256 = sha256);
        };
        SLOTS.at(address).update(self, in_slot).await?;
        let in_entry = |entry: &mut crate::model::Entry| {
            if entry.object.content == id {
                entry.object.sha256 = sha256;
            }
        };
        LIVE.at(address).update(self, in_entry).await
    }
}
