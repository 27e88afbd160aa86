//! Finds an object as its caller sees it, and streams it.

use std::ops::Range;

use super::grace::lingering;
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::merged::require_untouched;
use crate::gate::records::Transaction;
use crate::gate::trail::{note_denied, permit_file};
use crate::model::{Action, Address, ByteStream, Code, Entry, Error, Id, ObjectKey, Part, Result, Version};
use crate::rules::ReadPermit;
use crate::store::backing::Restore;
use crate::store::bytes::{CONTENT, parts_of};
use crate::tabular::Place;

/// An object that its caller may read.
pub struct Found {
    pub entry: Entry,
    permit: ReadPermit,
    address: Address,
    /// The transaction that it was found in.
    transaction: Option<Id>,
}

impl Found {
    /// Its key, if it lies in an overlay of the main bucket.
    pub fn own_scratch(&self) -> Option<&ObjectKey> {
        (self.entry.version == Version(0) && self.address.bucket.is_main()).then_some(&self.address.key)
    }
}

impl Gate {
    pub async fn find(&self, caller: &Caller, bucket: &str, key: &ObjectKey) -> Result<Found> {
        let site = self.site_at(caller, bucket, &[key]).await?;
        let (rules, address, rows) = (&site.policy.rules, site.address(key), &site.rows);
        let granted = rules.require(&caller.principal, Action::Read, site.on(key));
        let entry = match &granted {
            Ok(()) if site.is_live => match site.view.get(rows, key).await? {
                None => lingering(rows, &address, self.store.now()).await?,
                entry => entry,
            },
            Ok(()) => site.view.get(rows, key).await?,
            // Outside its grant a caller finds its own scratch, and learns nothing of what else is there.
            Err(_) if rules.is_probe(&caller.principal, site.on(key)) => match site.view.overlays.first() {
                Some(scratch) => scratch.layers().address(&address).get(rows).await?.and_then(|it| it.into_entry()),
                None => None,
            },
            Err(denied) => {
                note_denied(caller, bucket, key);
                return Err(denied.clone());
            }
        };
        let mut entry = entry.ok_or_else(|| no_such_key(key))?;
        if let Some(id) = caller.transaction_id().filter(|_| entry.object.merged.is_some() && !site.is_live) {
            require_untouched(rows, id, key, entry.object.content).await?;
        }
        let permit = permit_file(caller, &site, bucket, key, granted.is_err())?;
        self.store.fill_in(&mut entry.object).await?;
        Ok(Found { entry, permit, address, transaction: caller.transaction_id() })
    }

    /// Remembers that a transaction takes bytes from a committed file, whose dataset is then upstream of its own.
    pub(super) async fn note_upstream(&self, found: &Found) -> Result<()> {
        let is_committed = found.entry.version > Version(0) && found.address.bucket.is_main();
        match found.transaction.filter(|_| is_committed).and_then(|id| Some((id, Place::of(&found.address.key)?))) {
            Some((id, place)) => Transaction::note_read(&self.store, id, place.dataset).await,
            None => Ok(()),
        }
    }

    pub async fn read(&self, found: &Found, range: Range<u64>) -> Result<ByteStream> {
        self.note_upstream(found).await?;
        let Found { permit, address, entry, .. } = found;
        match self.store.read(permit, address, entry.object.content, range).await {
            Err(error)
                if matches!(error.code, Code::ObjectAltered | Code::NoSuchKey)
                    && address.bucket.is_main()
                    && self.store.policy().await?.rules.is_migrating(&address.key) =>
            {
                Err(Code::ServiceUnavailable
                    .because(format!("{} was just changed in the bucket; try again", address.key)))
            }
            outcome => outcome,
        }
    }

    /// Passes on `request`, the body of a RestoreObject, for the backing object that holds these bytes.
    pub async fn unarchive(&self, found: &Found, request: bytes::Bytes) -> Result<Restore> {
        let id = found.entry.object.content;
        let content = CONTENT.of(id).get(self.store.rows()).await?.ok_or_else(|| no_such_key(&found.address.key))?;
        // A read tries the object's own key first, so that is the one to bring back.
        let place = content.places.iter().find(|place| place.is_at(&found.address)).or(content.places.first());
        let mut outcome = Restore::NotArchived;
        if let Some(place) = place {
            for spot in self.store.spots(id, &content, place).await? {
                outcome = self.store.backing.restore(&spot.piece.path, request.clone()).await?;
            }
        }
        Ok(outcome)
    }

    /// Empty unless the object was uploaded in parts.
    pub async fn parts_of(&self, found: &Found) -> Result<Vec<Part>> {
        parts_of(self.store.rows(), found.entry.object.content).await
    }
}

pub fn no_such_key(key: &str) -> Error {
    Code::NoSuchKey.because(format!("there is no object at {key}"))
}
