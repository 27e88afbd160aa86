//! Completes an upload, and remembers the result so that a repeat gets it again.

use serde::{Deserialize, Serialize};

use super::assemble::assemble;
use super::{Completion, Upload, find_own, no_such_upload};
use crate::gate::datasets::guards_schema;
use crate::gate::object::{Supply, Write};
use crate::gate::{Caller, Gate};
use crate::model::{Address, Code, Conditions, Entry, Hash, Id, Object, ObjectKey, Part, Principal, Result, Time};
use crate::store::Tx;
use crate::store::backing::Piece;
use crate::store::bytes::{BLOBS, drop_part, parts_of};
use crate::store::catalog::Table;
use crate::store::kv::Source;

/// By upload.
pub const COMPLETED: Table<Completed> = Table::new("completed");

#[derive(Serialize, Deserialize)]
pub struct Completed {
    request: Request,
    entry: Entry,
    pub time: Time,
}

/// What must be the same for a completion to be a repeat.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Request {
    principal: Principal,
    transaction: Option<Id>,
    address: Address,
    parts: Hash,
}

impl Request {
    async fn earlier_result(&self, source: &dyn Source, upload: Id) -> Result<Option<Entry>> {
        Ok(COMPLETED.of(upload).get(source).await?.filter(|it| it.request == *self).map(|it| it.entry))
    }
}

/// An upload on its way to becoming an object.
pub struct Closing {
    upload: Upload,
    request: Request,
    uploaded: Vec<Part>,
    chosen: Vec<u32>,
}

impl Gate {
    pub async fn complete_upload(
        &self,
        caller: &Caller,
        bucket: &str,
        key: &ObjectKey,
        id: Id,
        completion: Completion,
        conditions: &Conditions,
    ) -> Result<Entry> {
        let (site, rows) = (self.site_at(caller, bucket, &[key]).await?, self.store.rows());
        let named: String = completion.parts.iter().map(|part| format!("{} {}\n", part.number, part.etag)).collect();
        let (principal, transaction) = (caller.principal.clone(), caller.transaction_id());
        let request = Request { principal, transaction, address: site.address(key), parts: Hash::of(named.as_bytes()) };
        let upload = match find_own(rows, &site, caller, key, id).await {
            Err(gone) if gone.code == Code::NoSuchUpload => return request.earlier_result(rows, id).await?.ok_or(gone),
            upload => upload?,
        };
        let uploaded = parts_of(rows, id).await?;
        let object = assemble(&upload, &uploaded, &completion)?;
        if site.policy.rules.route(&caller.principal, site.on(key)) == crate::rules::Route::Lake {
            self.store.require_no_stranger(&request.address).await?;
        }
        let at = (request.address.clone(), guards_schema(&site.policy.rules, &request.address));
        let closing =
            Closing { upload, request, uploaded, chosen: completion.parts.iter().map(|it| it.number).collect() };
        self.publish(Write { caller, bucket, key, conditions }, at, object, Supply::Upload(&closing)).await
    }
}

impl Closing {
    /// The sizes of the chosen parts.
    pub fn sizes(&self) -> Vec<u64> {
        self.uploaded.iter().filter(|part| self.chooses(part)).map(|part| part.size).collect()
    }

    /// The blobs of the chosen parts.
    pub fn pieces(&self) -> Vec<Piece> {
        let piece = |part: &Part| Piece { path: format!("{BLOBS}{}", part.blob), size: part.size, etag: None };
        self.uploaded.iter().filter(|part| self.chooses(part)).map(piece).collect()
    }

    fn chooses(&self, part: &Part) -> bool {
        self.chosen.binary_search(&part.number).is_ok()
    }

    /// The result of an equal request that got there first. Any other end of the upload is an error.
    pub async fn done_meanwhile(&self, tx: &Tx) -> Result<Option<Entry>> {
        if self.upload.row().exists(tx).await? {
            return Ok(None);
        }
        self.request.earlier_result(tx, self.upload.id).await?.map(Some).ok_or_else(no_such_upload)
    }

    /// Makes content of the chosen parts, and frees the others.
    pub async fn join(&self, tx: &mut Tx, object: &Object) -> Result<()> {
        let (chosen, others): (Vec<_>, Vec<_>) =
            parts_of(tx, self.upload.id).await?.into_iter().partition(|part| self.chooses(part));
        if !chosen.iter().eq(self.uploaded.iter().filter(|part| self.chooses(part))) {
            return Err(
                Code::ServiceUnavailable.because("a part was sent again during completion; complete the upload again")
            );
        }
        for part in &others {
            drop_part(tx, self.upload.id, part)?;
        }
        self.upload.close(tx).await?;
        tx.join_parts(object)
    }

    /// Ends an upload whose bytes were already at its key.
    pub async fn as_repeat(&self, tx: &mut Tx, entry: &Entry) -> Result<()> {
        if self.done_meanwhile(tx).await?.is_none() {
            self.upload.discard(tx).await?;
        }
        self.remember(tx, entry)
    }

    pub fn remember(&self, tx: &mut Tx, entry: &Entry) -> Result<()> {
        let time = tx.now();
        COMPLETED.of(self.upload.id).put(tx, &Completed { request: self.request.clone(), entry: entry.clone(), time })
    }
}
