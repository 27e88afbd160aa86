//! What each change does to the catalog. A commit and a replay of its ledger entry run the same `apply`, so the ledger
//! always holds enough to rebuild the catalog.

use crate::model::{Address, BucketId, Code, Confinement, Entry, Result, Tags, Version};
use crate::rules::{Delegated, Issuer};
use crate::store::Tx;
use crate::store::bytes::{CONTENT, SLOTS};
use crate::store::catalog::{
    ACCESS_ANCHORS, ACKNOWLEDGED, ANCESTORS, AccessExpiry, Acknowledged, BUCKETS, Bucket, COLUMN_KEY, Deed, ENDED,
    Ended, Fate, HOLDS, Hold, KEPT, KEYS, Key, LAKE, LIVE, Lake, MERGES, PROPERTIES, Past, RETIRED, ROOT_KEYS, RULES,
    RULES_FILE, RecordedVerdict, RootKey, SUBJECTS, StoredProvenance, Subject, TAGS, Tag, VERDICTS, history_of,
};
use crate::store::grace::{GRACES, Grace};
use crate::store::ledger::signing::SIGNING_KEYS;
use crate::store::ledger::{Change, Header, Line, Record};

impl Tx {
    /// Judges and applies an entry. Gives the keys of the immutable files that it erases or acknowledges.
    pub(in crate::store) async fn replay(&mut self, line: Line) -> Result<Vec<String>> {
        let (header, changes) = (line.header()?, line.changes().collect::<Result<Vec<_>>>()?);
        let losses = self.judge(&header, &line, &changes).await?;
        for change in &changes {
            if let Change::Put { object, .. } = change {
                self.expect_content(object).await?;
            }
        }
        self.enter(&header, line, changes).await.map(|()| losses)
    }

    pub(super) async fn enter(&mut self, header: &Header, line: Line, changes: Vec<Change>) -> Result<()> {
        if changes.len() > 1 && self.store.is_shared() {
            self.prefetch(changes.iter().flat_map(rows_of).collect::<Vec<_>>().into_iter()).await?;
        }
        let hash = line.store(self, header.version)?;
        (self.head.version, self.head.time, self.head.hash) = (header.version, header.time, hash);
        for change in changes {
            if matches!(&change, Change::Record(record) if record.alters_policy()) {
                self.head.policy = hash;
            }
            self.apply(header, change).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    pub(super) async fn apply(&mut self, header: &Header, change: Change) -> Result<()> {
        let (version, time, principal) = (header.version, header.time, header.principal.clone());
        match change {
            Change::Vanished { key } => self.vacate(&Address::main(key)).await,
            Change::Hashed { key, content, sha256 } => self.learn_hash(&Address::main(key), content, sha256).await,
            Change::Put { bucket, key, object, stored, modified } => {
                let (address, time) = (Address { bucket, key }, modified.unwrap_or(time));
                self.end_entry(header, &address).await?;
                self.publish_content(&address, &object, stored).await?;
                self.absorb(&address.key, &object, true).await?;
                LIVE.at(&address).put(self, &Entry { version, time, principal, object: *object })
            }
            Change::Parts { content, parts } => self.record_parts(content, parts).await,
            Change::Delete { bucket, key } => {
                let address = Address { bucket, key };
                self.end_entry(header, &address).await?;
                LIVE.at(&address).delete(self);
                self.unsettle(&address).await
            }
            Change::ObjectTags { bucket, key, tags } => {
                let row = LIVE.at(&Address { bucket, key });
                let Some(mut entry) = row.get(self).await? else { return Ok(()) };
                entry.object.tags = tags;
                self.note_tagging(&entry.object)?;
                row.put(self, &entry)
            }
            Change::Collect { bucket, key, until, fold } => {
                let address = Address { bucket, key };
                if fold {
                    self.fold(&address, until).await?;
                }
                self.forget(&address, until, Fate::Collected).await
            }
            Change::Retire { key, why } => RETIRED.at(&Address::main(key)).put(self, &why),
            Change::Erase(erased) => self.erase(erased).await,
            Change::Record(record) => self.apply_record(header, record).await,
        }
    }

    async fn apply_record(&mut self, header: &Header, record: Record) -> Result<()> {
        let (version, time, principal) = (header.version, header.time, header.principal.clone());
        let deed = || Deed { by: header.principal.clone(), version, time };
        match record {
            Record::Lake { id, master } => {
                let main = Bucket { id: BucketId::MAIN, name: None, created: time, tags: Tags::new(), region: None };
                BUCKETS.row().number(main.id.0).put(self, &main)?;
                LAKE.row().put(self, &Lake { id, master, rotated: None })
            }
            Record::SigningKey(key) => SIGNING_KEYS.row().number(version.0).put(self, &key.at(version)),
            Record::MasterKey { master } => {
                LAKE.row().update(self, |lake| (lake.master, lake.rotated) = (master, Some(time))).await
            }
            Record::Grace { until } => GRACES.row().number(version.0).put(self, &Grace { version, until }),
            Record::Merge(merge) => {
                if let StoredProvenance::Blob(blob) = &merge.provenance {
                    self.publish_in_history(blob).await?;
                }
                MERGES.of(merge.content).put(self, &merge)
            }
            Record::Ancestors { content, piece, files } => ANCESTORS.of(content).number(piece).put(self, &files),
            Record::Trim { .. } => Ok(()),
            Record::Rules { piece, text } => {
                RULES.row().number(u64::MAX - version.0).number(piece.into()).put(self, &text)
            }
            Record::RulesFile { sha256 } => RULES_FILE.row().put(self, &sha256),
            Record::KeyCreate { access_key, principal: holder, expires, within } => {
                let (issuer, groups) = (principal.without_groups(), principal.groups().to_vec());
                let confined = within.map(|within| Confinement { issuer: issuer.clone(), groups, within });
                let key = Key {
                    access_key,
                    principal: holder,
                    issuer,
                    created: time,
                    expires,
                    revoked: None,
                    removed: false,
                    confined,
                };
                KEYS.row().bytes(&key.access_key).put(self, &key)
            }
            Record::KeyRevoke { access_key, removed } => {
                KEYS.row()
                    .bytes(access_key)
                    .update(self, |key| (key.revoked, key.removed) = (Some(time), removed))
                    .await
            }
            Record::KeyRestore { access_key } => {
                let restore =
                    |key: &mut Key| (key.revoked, key.removed) = (key.revoked.filter(|_| !key.removed), false);
                KEYS.row().bytes(access_key).update(self, restore).await
            }
            Record::RootKey { access_key, replaces, was_off } => {
                ROOT_KEYS.row().number(version.0).put(self, &RootKey { access_key, replaces, was_off, version, time })
            }
            Record::GrantAdd { id, to, allow, on, until } => {
                self.add_grant(Delegated { id, to, allow, on, until, issuer: Issuer { principal } }, deed())
            }
            Record::GrantRevoke { id } => self.revoke_grant(id, deed()).await,
            Record::SubjectRevoke { subject } => {
                SUBJECTS.row().bytes(subject.as_str()).put(self, &Subject { subject, revoked: deed(), restored: None })
            }
            Record::SubjectRestore { subject } => {
                SUBJECTS.row().bytes(subject.as_str()).update(self, |subject| subject.restored = Some(deed())).await
            }
            Record::TagCreate { name, at, prefix, until } => {
                TAGS.row().bytes(&name).put(self, &Tag { name, version: at, principal, created: time, prefix, until })
            }
            Record::TagDelete { name } => TAGS.row().bytes(name).set(self, None),
            Record::BucketCreate { name, region } => {
                let bucket =
                    Bucket { id: BucketId(version.0), name: Some(name), created: time, tags: Tags::new(), region };
                BUCKETS.row().number(version.0).put(self, &bucket)
            }
            // Only a forger asks for this, and the rest of the lake must still be judged.
            Record::BucketDelete { bucket } if bucket.is_main() => Ok(()),
            Record::BucketDelete { bucket } => BUCKETS.row().number(bucket.0).set(self, None),
            Record::BucketTags { bucket, tags } => {
                BUCKETS.row().number(bucket.0).update(self, |bucket| bucket.tags = tags).await
            }
            Record::HoldAdd { id, prefix, reason } => {
                HOLDS.of(id).put(self, &Hold { id, prefix, reason, principal, created: time })
            }
            Record::HoldRelease { id } => HOLDS.of(id).set(self, None),
            Record::DatasetSet { dataset, facts } => PROPERTIES.row().bytes(dataset).set(self, facts.as_ref()),
            Record::Lineage(edge) => self.set_edge(&edge),
            Record::ColumnKey { sealed } => COLUMN_KEY.row().put(self, &sealed),
            Record::ColumnIds { dataset, columns } => self.add_column_ids(&dataset, &columns),
            Record::Checkpoint { .. } => Ok(()),
            Record::AccessAnchor(link) => ACCESS_ANCHORS.row().bytes(&link.batch).put(self, &link),
            Record::AccessExpiry { from, to } => self.expire_batches(AccessExpiry { from, to, version, time }).await,
            Record::Verdict(summary) => {
                VERDICTS.row().number(!version.0).put(self, &RecordedVerdict { summary, principal, time, version })
            }
            Record::Acknowledge { finding, reason } => {
                ACKNOWLEDGED.about(&finding).put(self, &Acknowledged { finding, reason, principal, time, version })
            }
            Record::ErasureRequest(target) => self.open_erasure(header, target).await,
            Record::Erasure { id, step } => self.advance_erasure(header, id, step).await,
        }
    }

    /// Moves a key's live entry, with its reference to the content, into history.
    async fn end_entry(&mut self, header: &Header, address: &Address) -> Result<()> {
        let Some(entry) = LIVE.at(address).get(self).await? else { return Ok(()) };
        let until = header.version;
        if entry.version == until {
            return Err(Code::InternalError.because(format!("one commit changes {} twice", address.key)));
        }
        self.absorb(&address.key, &entry.object, false).await?;
        let ended = Ended { address: address.clone(), since: entry.version, until, time: header.time };
        ENDED.ended(address, until).put(self, &ended)?;
        KEPT.ended(address, until).put(self, &ended)?;
        history_of(address).number(until.0).put(self, &Past { entry, until, fate: Fate::Kept, is_folded: false })
    }

    /// Gives up the bytes of a past entry.
    pub(super) async fn forget(&mut self, address: &Address, until: Version, fate: Fate) -> Result<()> {
        let row = history_of(address).number(until.0);
        let Some(past) = row.get(self).await? else { return Ok(()) };
        if past.fate == Fate::Kept {
            KEPT.ended(address, until).delete(self);
            self.release(past.entry.object.content).await?;
        }
        row.put(self, &Past { fate, ..past })
    }
}

/// The rows that applying a change is sure to read.
fn rows_of(change: &Change) -> Vec<Vec<u8>> {
    let (address, content) = match change {
        Change::Put { bucket, key, object, .. } => {
            (Address { bucket: *bucket, key: key.clone() }, Some(object.content))
        }
        Change::Delete { bucket, key } => (Address { bucket: *bucket, key: key.clone() }, None),
        _ => return Vec::new(),
    };
    let rows = [LIVE.at(&address).into_key(), SLOTS.at(&address).into_key()];
    rows.into_iter().chain(content.map(|id| CONTENT.of(id).into_key())).collect()
}
