//! PUT, copy and tagging.

use super::read::no_such_key;
use super::{Found, Judged, Supply, Write};
use crate::gate::{Caller, Gate};
use crate::model::{
    Action, Algorithm, Code, Conditions, Entry, Metadata, Object, ObjectKey, Origin, Payload, Result, Tags, Version,
};
use crate::rules::{Op, Permit, Route, Verdict};
use crate::store::bytes::Intake;
use crate::store::catalog::{LIVE, Layer};
use crate::store::ledger::Change;

/// What a client says about an object besides its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Description {
    pub metadata: Metadata,
    pub tags: Tags,
}

impl Gate {
    pub async fn put(
        &self,
        caller: &Caller,
        bucket: &str,
        key: &ObjectKey,
        Description { metadata, tags }: Description,
        conditions: &Conditions,
        payload: Payload,
    ) -> Result<Entry> {
        let write = Write { caller, bucket, key, conditions };
        let Judged { verdict, address, committed, guarded, .. } = self.judge_early(write, Some(payload.size)).await?;
        let staged = match verdict {
            Verdict::Permit(permit) if permit.route() == Route::Lake && caller.transaction.is_none() && !guarded => {
                self.store.stage_at(&permit, &address, payload, &metadata).await?
            }
            Verdict::Permit(permit) => {
                self.require_vacant(&permit, &address).await?;
                self.store.stage_blob(&permit, payload).await?
            }
            // The body is only hashed: either it is already there, or it never may be.
            Verdict::OnlyRepeat(refusal) => {
                let object = Intake::new(payload)?.finish().await?.object(self.store.new_id(), metadata, tags);
                return self.repeat_or(refusal, &address, committed, &object, &[object.size]).await;
            }
        };
        let object = staged.hashes.object(staged.content(), metadata, tags);
        self.publish(write, (address, guarded), object, Supply::Staged(&staged)).await
    }

    #[expect(clippy::too_many_arguments, reason = "a PUT's arguments, with a source in place of a body")]
    pub async fn copy(
        &self,
        caller: &Caller,
        from: &Found,
        bucket: &str,
        key: &ObjectKey,
        description: Description,
        algorithm: Option<Algorithm>,
        conditions: &Conditions,
    ) -> Result<Entry> {
        self.note_read(from).await?;
        let source = &from.entry.object;
        let kept = source.checksum.as_ref().map(|checksum| checksum.algorithm);
        // At AWS a copy has one part, hence a new ETag. Staged files are spared that, so a rename costs nothing.
        let same_form = source.parts == 0 || from.entry.version == Version(0);
        if !same_form || source.origin != Origin::Gateway || algorithm.is_some_and(|wanted| Some(wanted) != kept) {
            let mut payload = Payload::streamed(self.read(from, 0..source.size).await?, source.size);
            payload.algorithm = algorithm.or(kept);
            return self.put(caller, bucket, key, description, conditions, payload).await;
        }
        let write = Write { caller, bucket, key, conditions };
        let judged = self.judge_early(write, Some(source.size)).await?;
        if let Verdict::Permit(permit) = &judged.verdict {
            self.require_vacant(permit, &judged.address).await?;
        }
        let object = Object { metadata: description.metadata, tags: description.tags, ..source.clone() };
        self.publish(write, (judged.address, judged.guarded), object, Supply::Shared).await
    }

    /// Refuses a write that the settler could never bring to its key.
    pub(in crate::gate) async fn require_vacant(&self, permit: &Permit, address: &crate::model::Address) -> Result<()> {
        if permit.route() == Route::Lake { self.store.require_no_stranger(address).await } else { Ok(()) }
    }

    /// Tags are not part of a file, so they may change even where it cannot. Each change is a commit.
    pub async fn set_tags(&self, caller: &Caller, bucket: &str, key: &ObjectKey, tags: Tags) -> Result<()> {
        self.site_at(caller, bucket, &[key]).await?;
        let mut tx = self.store.begin().await?;
        let site = self.site_in(&tx, caller, bucket).await?;
        site.require_present()?;
        let address = site.address(key);
        for overlay in &site.view.overlays {
            if let Some(Layer::Put(mut entry)) = overlay.layers().address(&address).get(&tx).await? {
                let write = Write { caller, bucket, key, conditions: &Conditions::default() };
                let permit = self
                    .judge(&tx, &site, write, Op::Write { size: Some(entry.object.size) })
                    .await?
                    .verdict
                    .permit()?;
                entry.object.tags = tags;
                tx.lay(&permit, overlay, &address, Layer::Put(entry)).await?;
                return tx.finish().await;
            }
        }
        site.policy.rules.require(&caller.principal, Action::Write, site.on(key))?;
        let entry = LIVE.at(&address).get(&tx).await?.ok_or_else(|| no_such_key(key))?;
        if caller.transaction.is_some() {
            return Err(
                Code::NotImplemented.because("a transaction can tag only the files that it wrote; use your own key")
            );
        }
        if entry.object.tags != tags {
            caller.record(&mut tx, Change::ObjectTags { bucket: address.bucket, key: address.key, tags }).await?;
        }
        tx.finish().await
    }
}
