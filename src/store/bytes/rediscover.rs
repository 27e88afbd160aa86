//! After a replay, finds where the bytes lie. The ledger says so only for files written straight to their keys.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::content::PARTS;
use super::slot::QUEUE;
use super::{BLOBS, CONTENT, Occupant, Place, Print, SLOTS, own_path, parts_of};
use crate::model::{Address, Id, Result, limits};
use crate::store::catalog::LIVE;
use crate::store::{Store, Tx};

const LOOKS_AT_ONCE: usize = 32;

impl Store {
    pub(in crate::store) async fn rediscover(&self) -> Result<()> {
        self.rediscover_blobs().await?;
        let mut pages = QUEUE.row().pages();
        while let Some(page) = pages.next(self.rows()).await? {
            self.heartbeat().await?;
            let looks = stream::iter(page).map(|found| self.rediscover_key(found.value));
            looks.buffer_unordered(LOOKS_AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    /// For a catalog that will only be read: takes each file to be at its own key or in its blobs, without a look.
    pub(in crate::store) async fn presume_places(&self) -> Result<()> {
        self.rediscover_blobs().await?;
        let mut pages = QUEUE.row().pages();
        while let Some(page) = pages.next(self.rows()).await? {
            let mut tx = self.begin_loading().await?;
            for address in page.into_iter().map(|found| found.value) {
                if let Some(entry) = LIVE.at(&address).get(&tx).await? {
                    CONTENT.of(entry.object.content).update(&mut tx, |content| content.lies_at(&address, None)).await?;
                }
                let mut slot = SLOTS.at(&address).get(&tx).await?.unwrap_or_default();
                slot.dequeue(&mut tx, &address);
                slot.save(&mut tx, &address)?;
            }
            tx.finish().await?;
        }
        Ok(())
    }

    async fn rediscover_blobs(&self) -> Result<()> {
        let listed = self.backing.list(BLOBS, None).map_ok(|it| (it.path[BLOBS.len()..].to_owned(), it.stat.size));
        let mut blobs: BTreeMap<String, u64> = listed.try_collect().await?;
        let mut pages = CONTENT.row().pages();
        while let Some(page) = pages.next(self.rows()).await? {
            self.heartbeat().await?;
            let mut tx = self.begin_loading().await?;
            for found in page {
                let (id, mut content) = (Id(found.rest.try_into().unwrap_or_default()), found.value);
                let places = places_among(&tx, id, content.size, &mut blobs).await?;
                if !places.is_empty() {
                    content.places.retain(Place::is_own);
                    content.places.extend(places);
                    CONTENT.of(id).put(&mut tx, &content)?;
                }
            }
            tx.finish().await?;
        }
        // What is left was staged, or committed too late for the ledger. It stays a while, for whoever wants it back.
        let mut tx = self.begin_loading().await?;
        for name in blobs.keys() {
            tx.discard_blob_at(name, self.now() + limits::IDLE)?;
        }
        tx.finish().await
    }

    /// Finds out which of a key's versions lies there, if any does. Anything else is a stranger's, and is left alone.
    async fn rediscover_key(&self, address: Address) -> Result<()> {
        let there = self.occupant_of(&address).await?;
        let mut tx = self.begin_loading().await?;
        let mut slot = SLOTS.at(&address).get(&tx).await?.unwrap_or_default();
        if let Some(former) = slot.occupant_id() {
            tx.forget_place(former, &address).await?;
        }
        slot.occupant = there;
        let mut has_blobs = false;
        if let Some(Occupant { print, etag }) = &slot.occupant {
            let edit = |content: &mut super::Content| {
                content.lies_at(&address, etag.clone());
                has_blobs = !content.places.iter().all(Place::is_own);
            };
            CONTENT.of(print.content).update(&mut tx, edit).await?;
        }
        if !has_blobs && slot.occupant_id() == LIVE.at(&address).get(&tx).await?.map(|entry| entry.object.content) {
            slot.dequeue(&mut tx, &address);
        }
        slot.save(&mut tx, &address)?;
        tx.finish().await
    }

    async fn occupant_of(&self, address: &Address) -> Result<Option<Occupant>> {
        let path = own_path(address);
        let Some(stat) = self.backing.stat(&path).await? else { return Ok(None) };
        let recorded = SLOTS.at(address).get(self.rows()).await?.and_then(|slot| slot.occupant);
        let live = LIVE.at(address).get(self.rows()).await?.map(|entry| Print::from(&entry.object));
        let past = self.earlier_prints(address).await?;
        if let Some(print) = live.filter(|print| past.is_empty() && print.size == stat.size) {
            // With one version and no blob, it can only be that one. Its first read checks the hash.
            let content = CONTENT.of(print.content).get(self.rows()).await?;
            if content.is_some_and(|content| content.places.is_empty()) {
                return Ok(Some(Occupant { print, etag: None }));
            }
        }
        // Versions can have the same bytes. The file must then count as the one that has the least else to go by.
        let mut candidates = Vec::new();
        for print in live.into_iter().chain(past).filter(|print| print.size == stat.size) {
            let content = CONTENT.of(print.content).get(self.rows()).await?;
            let options = content.map(|content| {
                let elsewhere = content.places.iter().any(|place| !place.is_at(address));
                (!content.places.iter().all(Place::is_own), content.references > 1, elsewhere)
            });
            candidates.push(((options.is_none(), options), print));
        }
        candidates.sort_by_key(|(options, _)| *options);
        for (_, print) in candidates {
            if let Some(stat) = self.recognise(&path, &print).await? {
                return Ok(Some(Occupant { print, etag: Some(stat.etag) }));
            }
        }
        Ok(recorded.filter(|recorded| recorded.etag.as_ref() == Some(&stat.etag)))
    }
}

/// Takes the blobs of one content out of `blobs`.
async fn places_among(tx: &Tx, id: Id, size: u64, blobs: &mut BTreeMap<String, u64>) -> Result<Vec<Place>> {
    let prefix = id.to_string();
    let copies = blobs.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
    let names: Vec<_> = copies.filter(|(_, found)| **found == size).map(|(name, _)| name.clone()).collect();
    let mut places = Vec::new();
    for name in names {
        blobs.remove(&name);
        places.push(Place::Blob { name, etag: None });
    }
    if !blobs.is_empty() && !PARTS.of(id).first(tx, 1).await?.is_empty() {
        let parts = parts_of(tx, id).await?;
        if parts.iter().all(|part| part.size == 0 || blobs.contains_key(&part.blob.to_string())) {
            parts.iter().for_each(|part| _ = blobs.remove(&part.blob.to_string()));
            places.push(Place::Parts);
        }
    }
    Ok(places)
}
