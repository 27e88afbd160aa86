//! The one way to make a version. A commit and a replay of its ledger entry run the same `apply`, so the ledger
//! always holds enough to rebuild the catalog.

use super::Tx;
use super::bytes::{CONTENT, parts_of};
use super::catalog::{
    BUCKETS, Bucket, ENDED, Ended, Fate, HOLDS, Hold, KEPT, KEYS, Key, LAKE, LIVE, Lake, Past, RETIRED, RULES,
    RULES_FILE, TAGS, Tag, history_of,
};
use super::grace::{GRACES, Grace};
use super::ledger::{Change, FORMAT, Header, Line};
use crate::model::{Address, BucketId, Code, Entry, Id, Object, Principal, Result, Tags, Version, limits};
use crate::rules::Permit;

/// These keep one change within the limit on a catalog value, however its text is escaped.
const PARTS_PER_CHANGE: usize = 100;
const RULES_PIECE_BYTES: usize = 8 << 10;

/// The changes of one version, and who makes them.
pub struct Commit {
    pub principal: Principal,
    pub access_key: Option<String>,
    pub transaction: Option<Id>,
    pub message: Option<String>,
    changes: Vec<Change>,
}

impl Commit {
    pub fn by(principal: Principal) -> Self {
        Self { principal, access_key: None, transaction: None, message: None, changes: Vec::new() }
    }

    /// `stored` is the backing ETag, if the bytes already lie at their own key.
    pub fn put(&mut self, _: &Permit, Address { bucket, key }: Address, object: Object, stored: Option<String>) {
        self.changes.push(Change::Put { bucket, key, object: Box::new(object), stored, modified: None });
    }

    pub fn delete(&mut self, _: &Permit, Address { bucket, key }: Address) {
        self.changes.push(Change::Delete { bucket, key });
    }

    pub fn rules(&mut self, mut text: &str) {
        for piece in 0.. {
            let (first, rest) = text.split_at(text.floor_char_boundary(RULES_PIECE_BYTES));
            self.changes.push(Change::Rules { piece, text: first.to_owned() });
            text = rest;
            if text.is_empty() {
                break;
            }
        }
    }

    /// Adds a change that no client's write asks for, and so has no permit.
    pub fn record(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

impl Tx {
    /// Makes the next version. A commit without changes makes none, and gives the current one.
    pub async fn commit(&mut self, commit: Commit) -> Result<Version> {
        if commit.is_empty() {
            return Ok(self.head.version);
        }
        // The first entry is what a new lake claims its bucket with.
        if self.head.version > Version(0) {
            self.store.require_writable(&self.head)?;
        }
        let Commit { principal, access_key, transaction, message, changes } = commit;
        let (version, time) = (self.head.version.next(), self.store.now().max(self.head.time));
        let header =
            Header { format: FORMAT, version, time, principal, access_key, transaction, message, prev: self.head.hash };
        let changes = self.with_parts(changes).await?;
        let line = Line::new(&header, &changes)?;
        self.enter(&header, line, changes).await?;
        self.head.waiting_since = self.head.waiting_since.or_else(|| Some(self.store.now()));
        Ok(version)
    }

    pub(super) async fn replay(&mut self, line: Line) -> Result<()> {
        let (header, changes) = (line.header()?, line.changes().collect::<Result<Vec<_>>>()?);
        for change in &changes {
            if let Change::Put { object, .. } = change {
                self.expect_content(object).await?;
            }
        }
        self.enter(&header, line, changes).await
    }

    /// Puts the parts of multipart content on the record before the first change that names it.
    async fn with_parts(&mut self, changes: Vec<Change>) -> Result<Vec<Change>> {
        let mut all = Vec::with_capacity(changes.len());
        for change in changes {
            if let Change::Put { object, .. } = &change
                && object.parts > 0
                && CONTENT.of(object.content).get(self).await?.is_some_and(|content| !content.published)
            {
                let parts = parts_of(self, object.content).await?;
                let pieces = parts.chunks(PARTS_PER_CHANGE);
                all.extend(pieces.map(|parts| Change::Parts { content: object.content, parts: parts.to_vec() }));
            }
            all.push(change);
        }
        Ok(all)
    }

    async fn enter(&mut self, header: &Header, line: Line, changes: Vec<Change>) -> Result<()> {
        let hash = line.store(self, header.version)?;
        (self.head.version, self.head.time, self.head.hash) = (header.version, header.time, hash);
        for change in changes {
            if change.alters_policy() {
                self.head.policy = hash;
            }
            self.apply(header, change).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn apply(&mut self, header: &Header, change: Change) -> Result<()> {
        let (version, time, principal) = (header.version, header.time, header.principal.clone());
        match change {
            Change::Lake { id, master } => {
                let main = Bucket { id: BucketId::MAIN, name: None, created: time, tags: Tags::new(), region: None };
                BUCKETS.row().number(main.id.0).put(self, &main)?;
                LAKE.row().put(self, &Lake { id, master, rotated: None })
            }
            Change::MasterKey { master } => {
                LAKE.row().update(self, |lake| (lake.master, lake.rotated) = (master, Some(time))).await
            }
            Change::Vanished { key } => self.vacate(&Address::main(key)).await,
            Change::Hashed { key, content, sha256 } => self.learn_hash(&Address::main(key), content, sha256).await,
            Change::Put { bucket, key, object, stored, modified } => {
                let (address, time) = (Address { bucket, key }, modified.unwrap_or(time));
                self.end_entry(header, &address).await?;
                self.publish_content(&address, &object, stored).await?;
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
                LIVE.at(&Address { bucket, key }).update(self, |entry| entry.object.tags = tags).await
            }
            Change::Collect { bucket, key, until } => {
                self.forget(&Address { bucket, key }, until, Fate::Collected).await
            }
            Change::Grace { until } => GRACES.row().number(version.0).put(self, &Grace { version, since: time, until }),
            Change::Rules { piece, text } => {
                RULES.row().number(u64::MAX - version.0).number(piece.into()).put(self, &text)
            }
            Change::RulesFile { sha256 } => RULES_FILE.row().put(self, &sha256),
            Change::KeyCreate { access_key, principal: holder, expires } => {
                let key =
                    Key { access_key, principal: holder, issuer: principal, created: time, expires, revoked: None };
                KEYS.row().bytes(&key.access_key).put(self, &key)
            }
            Change::KeyRevoke { access_key } => {
                KEYS.row().bytes(access_key).update(self, |key| key.revoked = Some(time)).await
            }
            Change::TagCreate { name, at } => {
                TAGS.row().bytes(&name).put(self, &Tag { name, version: at, principal, created: time })
            }
            Change::TagDelete { name } => TAGS.row().bytes(name).set(self, None),
            Change::BucketCreate { name, region } => {
                let bucket =
                    Bucket { id: BucketId(version.0), name: Some(name), created: time, tags: Tags::new(), region };
                BUCKETS.row().number(version.0).put(self, &bucket)
            }
            Change::BucketDelete { bucket } => BUCKETS.row().number(bucket.0).set(self, None),
            Change::BucketTags { bucket, tags } => {
                BUCKETS.row().number(bucket.0).update(self, |bucket| bucket.tags = tags).await
            }
            Change::HoldAdd { id, prefix, reason } => {
                HOLDS.of(id).put(self, &Hold { id, prefix, reason, principal, created: time })
            }
            Change::HoldRelease { id } => HOLDS.of(id).set(self, None),
            Change::DatasetSet { dataset, facts } => self.set_facts(&dataset, facts),
            Change::Lineage(edge) => self.set_edge(&edge),
            Change::Checkpoint { .. } => Ok(()),
            Change::Verdict(summary) => self.keep_verdict(header, summary),
            Change::Acknowledge { finding, reason } => self.acknowledge(header, finding, reason),
            Change::Retire { key, why } => RETIRED.at(&Address::main(key)).put(self, &why),
            Change::ErasureRequest(plea) => self.open_erasure(header, plea).await,
            Change::Erasure { id, step } => self.advance_erasure(header, id, step).await,
            Change::Erase(erased) => self.erase(erased).await,
        }
    }

    /// Moves a key's live entry, with its reference to the content, into history.
    async fn end_entry(&mut self, header: &Header, address: &Address) -> Result<()> {
        let Some(entry) = LIVE.at(address).get(self).await? else { return Ok(()) };
        let until = header.version;
        if entry.version == until {
            return Err(Code::InternalError.because(format!("one commit changes {} twice", address.key)));
        }
        let ended = Ended { address: address.clone(), since: entry.version, until, time: header.time };
        ENDED.ended(address, until).put(self, &ended)?;
        KEPT.ended(address, until).put(self, &ended)?;
        history_of(address).number(until.0).put(self, &Past { entry, until, fate: Fate::Kept })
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

impl super::Store {
    /// Whether a commit would be taken now.
    pub fn require_writable(&self, head: &super::catalog::Head) -> Result<()> {
        self.require_ownership()?;
        match head.waiting_since {
            Some(since) if self.now() > since + limits::SHIPPING_LAG => Err(Code::ServiceUnavailable
                .because("the ledger is not reaching the backing store, and no write is taken until it does")),
            _ => Ok(()),
        }
    }
}
