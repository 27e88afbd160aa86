//! Finds an object as its caller sees it, and streams it.

use std::ops::Range;

use crate::gate::jobs::lingering;
use crate::gate::{Caller, Gate};
use crate::model::{Action, Address, ByteStream, Code, Entry, Error, Id, ObjectKey, Part, Result};
use crate::store::backing::Restore;
use crate::store::bytes::{CONTENT, parts_of};

/// An object that its caller may read.
pub struct Found {
    pub entry: Entry,
    pub(in crate::gate) address: Address,
    /// The transaction that it was found in.
    pub(in crate::gate) transaction: Option<Id>,
}

impl Gate {
    pub async fn find(&self, caller: &Caller, bucket: &str, key: &ObjectKey) -> Result<Found> {
        let site = self.site_at(caller, bucket, &[key]).await?;
        let (rules, address, rows) = (&site.policy.rules, site.address(key), self.store.rows());
        let entry = match rules.require(&caller.principal, Action::Read, site.on(key)) {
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
            Err(denied) => return Err(denied),
        };
        entry
            .map(|entry| Found { entry, address, transaction: caller.transaction_id() })
            .ok_or_else(|| no_such_key(key))
    }

    pub async fn read(&self, found: &Found, range: Range<u64>) -> Result<ByteStream> {
        self.note_read(found).await?;
        let Found { address, entry, .. } = found;
        match self.store.read(address, entry.object.content, range).await {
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
