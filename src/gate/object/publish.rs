//! The last step of every write: ask the rules again on current facts, then commit or lay over.

use super::{Judged, Write};
use crate::gate::datasets::Vetted;
use crate::gate::jobs::take_back;
use crate::gate::upload::Closing;
use crate::gate::{Caller, Gate};
use crate::model::{Address, Code, Entry, Error, Object, Result, Version, limits};
use crate::rules::{Op, Permit, Route, Verdict};
use crate::store::Tx;
use crate::store::backing::Piece;
use crate::store::bytes::Staged;
use crate::store::catalog::{Layer, Overlay};

/// Where a new object's bytes come from.
#[derive(Clone, Copy)]
pub enum Supply<'a> {
    Staged(&'a Staged),
    /// Content that something else already refers to.
    Shared,
    Upload(&'a Closing),
}

impl Supply<'_> {
    /// Where the bytes lie, unless they are content already.
    fn pieces(self) -> Option<Vec<Piece>> {
        match self {
            Self::Staged(staged) => Some(staged.pieces()),
            Self::Shared => None,
            Self::Upload(closing) => Some(closing.pieces()),
        }
    }
}

enum Placed {
    Done(Entry),
    /// The key is taken for good, so this stands only if its bytes are the same.
    IfRepeat(Error, Option<Entry>),
}

impl Gate {
    /// `address` and `guarded` are as the write was first judged.
    pub(in crate::gate) async fn publish(
        &self,
        write: Write<'_>,
        (address, guarded): (Address, bool),
        object: Object,
        supply: Supply<'_>,
    ) -> Result<Entry> {
        let vetted = match write.caller.transaction.is_none() && guarded {
            true => self.vet_file(write.key, &object, supply.pieces()).await?,
            false => Vetted::default(),
        };
        let staged = if let Supply::Staged(staged) = supply { Some(staged) } else { None };
        let mut tx = self.store.begin_at(&address, &(&object).into()).await?;
        let placed = self.place(&mut tx, write, &address, &object, supply, &vetted).await;
        let (refusal, existing) = match tx.conclude(placed).await? {
            Placed::Done(entry) => {
                if let Some(staged) = staged.filter(|_| entry.version > Version(0)) {
                    self.store.hold_for_statistics(entry.version, staged);
                }
                return Ok(entry);
            }
            Placed::IfRepeat(refusal, existing) => (refusal, existing),
        };
        let sizes = match supply {
            Supply::Upload(closing) => closing.sizes(),
            _ => self.store.part_sizes(&(&object).into()).await?,
        };
        let entry = self.repeat_or(refusal, &address, existing, &object, &sizes).await?;
        if let Supply::Upload(closing) = supply {
            let mut tx = self.store.begin().await?;
            closing.as_repeat(&mut tx, &entry).await?;
            tx.finish().await?;
        }
        Ok(entry)
    }

    /// Answers a repeat with the existing entry, but with the ETag and checksum that this client will expect.
    pub(super) async fn repeat_or(
        &self,
        refusal: Error,
        address: &Address,
        existing: Option<Entry>,
        sent: &Object,
        sizes: &[u64],
    ) -> Result<Entry> {
        match existing {
            Some(entry) if self.store.same_bytes(address, &(&entry.object).into(), &sent.into(), sizes).await? => {
                Ok(Entry {
                    object: Object { etag: sent.etag.clone(), checksum: sent.checksum.clone(), ..entry.object },
                    ..entry
                })
            }
            _ => Err(refusal),
        }
    }

    async fn place(
        &self,
        tx: &mut Tx,
        write: Write<'_>,
        address: &Address,
        object: &Object,
        supply: Supply<'_>,
        vetted: &Vetted,
    ) -> Result<Placed> {
        let site = self.site_in(tx, write.caller, write.bucket).await?;
        if let Supply::Upload(closing) = supply
            && let Some(entry) = closing.done_meanwhile(tx).await?
        {
            return Ok(Placed::Done(entry));
        }
        let judged = self.judge(tx, &site, write, Op::Write { size: Some(object.size) }).await?;
        // An overwrite that a compaction overtook must still replace the old rows.
        if site.is_live && judged.visible.is_none() && write.conditions.if_none_match.is_none() {
            let began = if let Supply::Upload(_) = supply { object.content.time() } else { write.caller.since };
            take_back(tx, address, began).await?;
        }
        let shadowed = judged.is_overlaid();
        let permit = match judged {
            Judged { verdict: Verdict::Permit(permit), .. } => permit,
            Judged { verdict: Verdict::OnlyRepeat(refusal), committed, .. } => {
                return Ok(Placed::IfRepeat(refusal, committed));
            }
        };
        let overlay = write.caller.overlay_for(&permit);
        let stored = if let Supply::Staged(staged) = supply { staged.stored() } else { None };
        if judged.address != *address || stored.is_some() && overlay.is_some() {
            return Err(
                Code::ServiceUnavailable.because("the rules or the bucket changed during the upload; send it again")
            );
        }
        match supply {
            Supply::Staged(staged) => tx.keep(staged).await?,
            Supply::Shared => {}
            Supply::Upload(closing) => closing.join(tx, object).await?,
        }

        let (principal, time) = (write.caller.principal.clone(), self.store.now());
        let mut entry = Entry { version: Version(0), time, principal, object: object.clone() };
        match overlay {
            Some(overlay) => lay(tx, &permit, &overlay, address, Layer::Put(Box::new(entry.clone()))).await?,
            None => {
                vetted.require(&site.policy.rules, address, object)?;
                vetted.admit(tx).await?;
                let mut commit = write.caller.commit();
                commit.put(&permit, address.clone(), object.clone(), stored);
                entry.version = tx.commit(commit).await?;
                entry.time = tx.head().time;
            }
        }
        // Scratch left from other rules must not hide what was just written.
        if shadowed && permit.route() == Route::Lake {
            tx.lift(&write.caller.scratch(), address).await?;
        }
        if let Supply::Upload(closing) = supply {
            closing.remember(tx, &entry)?;
        }
        self.note_waiver(write.caller, write.key, Op::Write { size: Some(object.size) }, &permit);
        Ok(Placed::Done(entry))
    }
}

impl Caller {
    /// The overlay that a permitted change goes to; none if it goes straight to the lake.
    pub(super) fn overlay_for(&self, permit: &Permit) -> Option<Overlay> {
        match permit.route() {
            Route::Private => Some(self.scratch()),
            Route::Lake => self.transaction_id().map(Overlay::Changes),
        }
    }
}

/// Lays a change over a key, within the overlay's limits.
pub(super) async fn lay(
    tx: &mut Tx,
    permit: &Permit,
    overlay: &Overlay,
    address: &Address,
    layer: Layer,
) -> Result<()> {
    let usage = tx.lay(permit, overlay, address, layer).await?;
    let fault = match overlay {
        Overlay::Changes(_) if usage.files > limits::TRANSACTION_FILES => {
            format!("a transaction changes at most {} keys; split the job into several", limits::TRANSACTION_FILES)
        }
        Overlay::Scratch(_) | Overlay::TransactionScratch(_)
            if usage.files > limits::SCRATCH_FILES || usage.bytes > limits::SCRATCH_BYTES =>
        {
            format!(
                "scratch holds at most {} files and {}; delete what failed jobs left in their _temporary folders",
                limits::SCRATCH_FILES,
                crate::model::units::show_size(limits::SCRATCH_BYTES)
            )
        }
        _ => return Ok(()),
    };
    Err(Code::LimitExceeded.because(fault))
}
