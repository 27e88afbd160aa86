//! Content records: one for each set of bytes, counted by the entries and overlays that point to it.

use serde::{Deserialize, Serialize};

use super::found::{HEADERS, RETAGGED};
use super::slot::{Occupant, SLOTS};
use crate::model::{Address, BucketId, Code, Digest, Encryption, Id, Object, Origin, Part, Result};
use crate::store::Tx;
use crate::store::catalog::{MERGES, Table};
use crate::store::kv::{Source, Wanted};
use crate::store::packed::READINGS;

pub const BLOBS: &str = "_lakegate/blobs/";

/// By id, while anything refers to it.
pub const CONTENT: Table<Content> = Table::new("content");
/// By content (an upload has its future content's id), then part number. Recorded parts are never deleted: their
/// sizes are needed to hash the bytes again, wherever those may still lie.
pub(super) const PARTS: Table<StoredPart> = Table::new("part");

/// Further copies at own keys are named by their slots, but not read from.
const MAX_PLACES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    pub sha256: Option<Digest>,
    pub references: u64,
    /// Whether the ledger names it.
    pub published: bool,
    /// Empty content needs none.
    pub places: Vec<Place>,
    /// What every copy of the bytes is encrypted with, if their writer asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Encryption>,
    /// Whether it was found in the bucket, and so has headers that only the bucket knows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_found: bool,
}

/// Somewhere the bytes can be read. An ETag is a cache of "the hash matched": without one, they are hashed first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Own {
        address: Address,
        etag: Option<String>,
    },
    /// A name is never used twice, so a late delete cannot hit a newer blob.
    Blob {
        name: String,
        etag: Option<String>,
    },
    /// Still in the blobs that its parts were uploaded to.
    Parts,
}

impl Place {
    pub fn is_at(&self, at: &Address) -> bool {
        matches!(self, Self::Own { address, .. } if address == at)
    }

    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own { .. })
    }
}

/// Enough to recognise content by its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Print {
    pub content: Id,
    pub size: u64,
    pub sha256: Option<Digest>,
}

impl From<&Object> for Print {
    fn from(object: &Object) -> Self {
        Self { content: object.content, size: object.size, sha256: object.sha256 }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPart {
    pub part: Part,
    /// The blob's ETag.
    pub stored: Option<String>,
}

/// The path of a key in the backing store.
pub fn own_path(address: &Address) -> String {
    own_folder(address.bucket) + &address.key
}

/// What the paths of a bucket's keys start with.
pub fn own_folder(bucket: BucketId) -> String {
    if bucket.is_main() { String::new() } else { format!("_lakegate/buckets/{}/", bucket.0) }
}

pub fn parts_span(content: Id) -> std::ops::Range<Vec<u8>> {
    PARTS.of(content).span(&[])
}

pub async fn parts_of(source: &dyn Source, content: Id) -> Result<Vec<Part>> {
    Ok(PARTS.of(content).all(source).await?.into_iter().map(|stored| stored.part).collect())
}

pub async fn parts_after(source: &dyn Source, content: Id, after: u32, limit: usize) -> Result<Vec<Part>> {
    let found = PARTS.of(content).range(source, &(u64::from(after) + 1).to_be_bytes(), None, limit).await?;
    Ok(found.into_iter().map(|found| found.value.part).collect())
}

/// Frees a part that no content will use.
pub fn drop_part(tx: &mut Tx, upload: Id, part: &Part) -> Result<()> {
    PARTS.of(upload).number(part.number.into()).delete(tx);
    tx.discard_blob(&part.blob.to_string())
}

impl Content {
    pub(super) fn new(Print { size, sha256, .. }: Print, places: Vec<Place>, encryption: Option<Encryption>) -> Self {
        Self { size, sha256, references: 0, published: false, places, encryption, is_found: false }
    }

    fn of(object: &Object, places: Vec<Place>) -> Self {
        let is_found = object.origin != Origin::Gateway;
        Self { is_found, ..Self::new(object.into(), places, Encryption::of(&object.metadata)) }
    }

    pub(super) fn lies_at(&mut self, address: &Address, etag: Option<String>) {
        self.places.retain(|place| !place.is_at(address));
        if self.places.iter().filter(|place| place.is_own()).count() < MAX_PLACES {
            self.places.push(Place::Own { address: address.clone(), etag });
        }
    }
}

impl Tx {
    /// Starts a record for content that the gateway did not stage, unless it has one.
    pub async fn expect_content(&mut self, object: &Object) -> Result<()> {
        if CONTENT.of(object.content).exists(self).await? {
            return Ok(());
        }
        CONTENT.of(object.content).put(self, &Content::of(object, Vec::new()))
    }

    /// Makes content of the parts that an upload has left.
    pub fn join_parts(&mut self, object: &Object) -> Result<()> {
        CONTENT.of(object.content).put(self, &Content::of(object, vec![Place::Parts]))
    }

    pub(in crate::store) async fn record_parts(&mut self, content: Id, parts: Vec<Part>) -> Result<()> {
        for part in parts {
            let row = PARTS.of(content).number(part.number.into());
            if !row.exists(self).await? {
                row.put(self, &StoredPart { part, stored: None })?;
            }
        }
        Ok(())
    }

    /// Counts a new live entry's reference, and notes that its key holds the bytes or has yet to.
    pub(in crate::store) async fn publish_content(
        &mut self,
        address: &Address,
        object: &Object,
        stored: Option<String>,
    ) -> Result<()> {
        let mut content = self.referred(object.content).await?;
        if !content.is_found && content.encryption != Encryption::of(&object.metadata) {
            return Err(Code::InternalError.because(format!("{} names an encryption that its bytes lack", address.key)));
        }
        content.published = true;
        if stored.is_some() {
            let mut slot = SLOTS.at(address).get(self).await?.unwrap_or_default();
            if let Some(former) = &slot.occupant {
                self.forget_place(former.print.content, address).await?;
            }
            content.lies_at(address, stored.clone());
            slot.pending.take_if(|pending| pending.id == object.content);
            slot.occupant = Some(Occupant { print: object.into(), etag: stored });
            slot.save(self, address)?;
        } else {
            self.unsettle(address).await?;
        }
        CONTENT.of(object.content).put(self, &content)
    }

    /// Counts the reference of a past entry that takes this content in place of its own.
    pub(in crate::store) async fn publish_in_history(&mut self, object: &Object) -> Result<()> {
        self.expect_content(object).await?;
        let content = self.referred(object.content).await?;
        CONTENT.of(object.content).put(self, &Content { published: true, ..content })
    }

    pub(super) async fn forget_place(&mut self, content: Id, address: &Address) -> Result<()> {
        CONTENT.of(content).update(self, |content| content.places.retain(|place| !place.is_at(address))).await
    }

    pub(in crate::store) async fn retain(&mut self, id: Id) -> Result<()> {
        let content = self.referred(id).await?;
        CONTENT.of(id).put(self, &content)
    }

    /// The content's record, with one more reference.
    async fn referred(&self, id: Id) -> Result<Content> {
        let content = CONTENT.of(id).get(self).await?;
        let content =
            content.ok_or_else(|| Code::NoSuchKey.because("the source was deleted while it was being copied"))?;
        Ok(Content { references: content.references + 1, ..content })
    }

    /// Reads in one round trip what giving up references to all of these will.
    pub async fn read_ahead_of_releasing(&mut self, contents: &[Id]) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let keys = contents.iter().flat_map(|id| [CONTENT.of(*id).into_key(), MERGES.of(*id).into_key()]).collect();
        let ranges = contents.iter().map(|id| parts_span(*id)).collect();
        self.fetch_ahead(Wanted { keys, ranges, folders: None, limit: 1 }).await
    }

    pub(in crate::store) async fn release(&mut self, id: Id) -> Result<()> {
        let Some(mut content) = CONTENT.of(id).get(self).await? else { return Ok(()) };
        content.references = content.references.saturating_sub(1);
        if content.references > 0 {
            return CONTENT.of(id).put(self, &content);
        }
        self.discard_blobs(id, &mut content).await?;
        if content.published {
            self.head.released = self.head.version;
            READINGS.of(id).delete(self);
            HEADERS.of(id).delete(self);
            RETAGGED.of(id).delete(self);
            if let Some(provenance) = self.forget_merge(id).await? {
                Box::pin(self.release(provenance)).await?;
            }
        } else {
            for part in parts_of(self, id).await? {
                PARTS.of(id).number(part.number.into()).delete(self);
            }
        }
        CONTENT.of(id).set(self, None)
    }

    /// Gives up every place but the own keys.
    pub(super) async fn discard_blobs(&mut self, id: Id, content: &mut Content) -> Result<()> {
        for place in std::mem::take(&mut content.places) {
            match place {
                Place::Own { .. } => content.places.push(place),
                Place::Blob { name, .. } => self.discard_blob(&name)?,
                Place::Parts => {
                    for part in parts_of(self, id).await? {
                        self.discard_blob(&part.blob.to_string())?;
                    }
                }
            }
        }
        Ok(())
    }
}
