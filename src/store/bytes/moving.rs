//! The two moves of a visit: the bytes at a key go to a blob if history needs them, and the current ones take their place.

use super::intent::Aim;
use super::settle::{End, NO_SOURCE, STRANGER, Visit};
use super::{BLOBS, CONTENT, Content, Occupant, Place, SLOTS};
use crate::model::{Address, Encryption, Id, Object, Result};
use crate::store::backing::{Fault, Mode, Piece, Target};
use crate::store::{Store, Tx};

/// Whether nothing needs the bytes at a key any more.
#[derive(PartialEq, Eq)]
pub(super) enum Evacuated {
    No,
    Already,
    ByCopy,
}

impl Store {
    /// Makes sure that nothing needs the bytes at the key any more.
    pub(super) async fn evacuate(&self, visit: &Visit, there: &Occupant) -> Result<Evacuated> {
        let id = there.print.content;
        let mut tx = self.begin_reading(visit.rows()).await?;
        visit.reclaim(&tx).await?;
        let Some(content) = CONTENT.of(id).get(&tx).await? else {
            // A catalog rebuilt now would still expect the bytes, unless their release is shipped.
            let shipped = tx.head.released <= tx.head.shipped;
            return tx.conclude(Ok(if shipped { Evacuated::Already } else { Evacuated::No })).await;
        };
        if content.size == 0 || tx.is_safe_without(&content, &visit.address).await? {
            tx.forget_place(id, &visit.address).await?;
            return tx.conclude(Ok(Evacuated::Already)).await;
        }
        let writing = self.start_writing();
        let name = format!("{id}.{}", writing.id);
        writing.declare(&mut tx, Aim::Blob(name.clone()))?;
        tx.finish().await?;

        let metadata = &match content.is_found || content.sha256.is_none() {
            true => self.found_headers(id).await?.metadata,
            false => Encryption::alone(content.encryption.as_ref()),
        };
        let target = Target { path: &format!("{BLOBS}{name}"), mode: &Mode::Any, metadata };
        let source = Piece { path: visit.path.clone(), size: content.size, etag: there.etag.clone() };
        let etag = match self.backing.compose(target, &[source], true).await {
            Err(Fault::Changed | Fault::Missing) => return Ok(Evacuated::No),
            outcome => outcome?,
        };
        let mut tx = self.begin_reading(visit.rows()).await?;
        visit.reclaim(&tx).await?;
        let Some(mut content) = CONTENT.of(id).get(&tx).await? else { return Ok(Evacuated::No) };
        content.places.retain(|place| !place.is_at(&visit.address));
        // If the content reached another key meanwhile, the copy is left to the sweeper.
        if !tx.is_safe_without(&content, &visit.address).await? {
            writing.fulfil(&mut tx).await?;
            content.places.push(Place::Blob { name, etag: Some(etag) });
        }
        CONTENT.of(id).put(&mut tx, &content)?;
        tx.conclude(Ok(Evacuated::ByCopy)).await
    }

    pub(super) async fn place(&self, visit: &Visit, object: &Object, mode: &Mode) -> Result<End> {
        let Some(content) = CONTENT.of(object.content).get(self.rows()).await? else { return Ok(End::Again) };
        let mut described = object.clone();
        self.fill_in(&mut described).await?;
        let target = Target { path: &visit.path, mode, metadata: &described.metadata };
        let (mut written, mut without_source) = (Err(Fault::Missing), None);
        // A copy is conditional on its source, so that is looked at only if the first try fails.
        for is_trusted in [true, false] {
            written = match self.source_for(object.content, &content, &visit.address, is_trusted).await? {
                _ if object.size == 0 => self.backing.put(target, bytes::Bytes::new()).await,
                Some((pieces, is_blob)) => {
                    let moving = is_blob && content.references == 1 && visit.slot.doubts.is_empty();
                    self.backing.compose(target, &pieces, moving).await
                }
                None => {
                    let is_lost = CONTENT.of(object.content).get(self.rows()).await?.as_ref() == Some(&content);
                    let end = if is_lost { NO_SOURCE } else { End::Again };
                    if is_trusted {
                        return Ok(end);
                    }
                    // The first try may have landed before its source went.
                    without_source = Some(end);
                    break;
                }
            };
            if !matches!(written, Err(Fault::Changed | Fault::Missing)) {
                break;
            }
        }
        let settled = |etag| End::Settled(Some(Occupant { print: object.into(), etag: Some(etag) }));
        match written {
            Ok(etag) => Ok(settled(etag)),
            // A retried write can collide with itself.
            Err(fault @ (Fault::Exists | Fault::Changed | Fault::Missing)) => {
                match self.recognise_as(&visit.path, &object.into(), &object.metadata).await? {
                    Some(stat) => Ok(settled(stat.etag)),
                    None if let Some(end) = without_source => Ok(end),
                    None if matches!(fault, Fault::Exists) && !visit.slot.may_be_filled() => Ok(STRANGER),
                    None if matches!(fault, Fault::Missing) => Ok(End::Again),
                    // A store that fails every condition must not be asked in a tight loop.
                    None => Err(fault.into()),
                }
            }
            Err(Fault::Unholdable) => Ok(End::Postponed { blocked: None }),
            Err(fault) => Err(fault.into()),
        }
    }

    /// The pieces of the first place, other than `address`, that still has the bytes, and whether it is in blobs.
    async fn source_for(
        &self,
        id: Id,
        content: &Content,
        address: &Address,
        is_trusted: bool,
    ) -> Result<Option<(Vec<Piece>, bool)>> {
        'places: for place in content.places.iter().filter(|place| !place.is_at(address)) {
            let mut pieces = Vec::new();
            for spot in self.spots(id, content, place).await? {
                if is_trusted && spot.piece.etag.is_some() {
                    pieces.push(spot.piece);
                    continue;
                }
                let Some(stat) = self.backing.stat(&spot.piece.path).await? else { continue 'places };
                if spot.piece.etag.as_ref() == Some(&stat.etag) {
                    pieces.push(spot.piece);
                } else if let Some(etag) = self.reconfirm(&spot).await? {
                    pieces.push(Piece { etag: Some(etag), ..spot.piece });
                } else {
                    continue 'places;
                }
            }
            return Ok(Some((pieces, !place.is_own())));
        }
        Ok(None)
    }
}

impl Tx {
    /// Whether the content also lies somewhere else that no late write can reach.
    async fn is_safe_without(&self, content: &Content, address: &Address) -> Result<bool> {
        for place in content.places.iter().filter(|place| !place.is_at(address)) {
            let Place::Own { address: other, .. } = place else { return Ok(true) };
            if SLOTS.at(other).get(self).await?.is_some_and(|slot| slot.doubts.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
