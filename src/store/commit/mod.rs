//! The one way to make a version. A change to a file enters a commit only with its permit, which it uses up.

mod apply;
mod draft;
mod erasure;
mod fold;
mod judge;
mod large;

pub(super) use self::large::Unapplied;

use super::bytes::{CONTENT, parts_of, parts_span};
use super::catalog::{Erased, Head, merged_into};
use super::kv::Wanted;
use super::ledger::{Change, FORMAT, Header, Line, Record};
use super::statistics::{Edit, Examined};
use super::{Store, Tx};
use crate::model::{Address, Code, Digest, Id, Object, ObjectKey, Principal, Result, Tags, Time, Version, limits};
use crate::rules::{ADMISSION, Op, Permit, RecordedAuthority};

/// These keep one change within the limit on a catalog value, however its text is escaped.
const PARTS_PER_CHANGE: usize = 100;
const RULES_PIECE_BYTES: usize = 8 << 10;

/// The changes of one version, and who makes them.
pub struct Commit {
    pub principal: Principal,
    pub access_key: Option<String>,
    pub transaction: Option<Id>,
    pub begun_with: Option<String>,
    pub message: Option<String>,
    /// What has been read for its checks, by this try or an earlier one.
    pub examined: Examined,
    authority: Option<RecordedAuthority>,
    changes: Vec<Change>,
    /// The absorbed names that it writes or deletes.
    absorbed: Vec<ObjectKey>,
}

impl Commit {
    pub fn by(principal: Principal) -> Self {
        Self {
            principal,
            access_key: None,
            transaction: None,
            begun_with: None,
            message: None,
            examined: Examined::default(),
            authority: None,
            changes: Vec::new(),
            absorbed: Vec::new(),
        }
    }

    /// `stored` is the backing ETag, if the bytes already lie at their own key.
    pub fn put(&mut self, permit: Permit, object: Object, stored: Option<String>) {
        self.put_dated(permit, object, stored, None);
    }

    pub(super) fn put_dated(&mut self, permit: Permit, object: Object, stored: Option<String>, modified: Option<Time>) {
        let Address { bucket, key } = self.spend(permit, Op::Write { size: object.size });
        self.changes.push(Change::Put { bucket, key, object: Box::new(object), stored, modified });
    }

    pub fn delete(&mut self, permit: Permit) {
        let Address { bucket, key } = self.spend(permit, Op::Delete);
        self.changes.push(Change::Delete { bucket, key });
    }

    /// Puts what is left of a merged file in its place, or deletes it.
    pub fn trim(&mut self, permit: Permit, rest: Option<Object>) {
        let Address { bucket, key } = self.spend(permit, Op::Trim);
        self.record(Record::Trim { key: key.clone() });
        self.changes.push(match rest {
            Some(object) => Change::Put { bucket, key, object: Box::new(object), stored: None, modified: None },
            None => Change::Delete { bucket, key },
        });
    }

    pub fn absorbed(&self) -> &[ObjectKey] {
        &self.absorbed
    }

    /// The keys of the main bucket that it writes or deletes.
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.changes.iter().filter_map(|change| match change {
            Change::Put { bucket, key, .. } | Change::Delete { bucket, key } if bucket.is_main() => Some(key),
            _ => None,
        })
    }

    /// Deletes a file that is already gone from the main bucket.
    pub(super) fn delete_vanished(&mut self, permit: Permit) {
        let key = permit.address().key.clone();
        self.delete(permit);
        self.changes.push(Change::Vanished { key });
    }

    pub fn tag(&mut self, permit: Permit, tags: Tags) {
        let Address { bucket, key } = self.spend(permit, Op::Tag);
        self.changes.push(Change::ObjectTags { bucket, key, tags });
    }

    pub fn hash(&mut self, permit: Permit, content: Id, sha256: Digest) {
        let key = self.spend(permit, Op::Hash).key;
        self.changes.push(Change::Hashed { key, content, sha256 });
    }

    /// Gives up the bytes of the entry that version `until` replaced or deleted.
    pub fn collect(&mut self, permit: Permit, until: Version) {
        self.collect_folding(permit, until, false);
    }

    pub(super) fn collect_folding(&mut self, permit: Permit, until: Version, fold: bool) {
        let Address { bucket, key } = self.spend_if(permit, |op| matches!(op, Op::Collect { .. }));
        self.changes.push(Change::Collect { bucket, key, until, fold });
    }

    pub fn retire(&mut self, permit: Permit, why: String) {
        let key = self.spend(permit, Op::Retire).key;
        self.changes.push(Change::Retire { key, why });
    }

    /// Erases the object that version `until` replaced or deleted. Views of the past show `after` in its place.
    pub fn erase(&mut self, permit: Permit, erasure: Id, until: Version, object: &Object, after: Option<Object>) {
        let (key, &Object { content, size, sha256: before, .. }) = (self.spend(permit, Op::Erase).key, object);
        self.changes.push(Change::Erase(Erased {
            erasure,
            key,
            until,
            content,
            size,
            before,
            after: after.map(Box::new),
        }));
    }

    fn spend(&mut self, permit: Permit, meant: Op) -> Address {
        self.absorbed.extend(permit.is_absorbed().then(|| permit.address().key.clone()));
        self.spend_if(permit, |op| op == meant)
    }

    /// An entry records one authority, by which a replay judges all its changes.
    fn spend_if(&mut self, permit: Permit, is_meant: impl FnOnce(Op) -> bool) -> Address {
        let authority = permit.authority().into();
        assert_eq!(*self.authority.get_or_insert(authority), authority, "one commit has two authorities");
        permit.spend(&self.principal, is_meant)
    }

    pub fn rules(&mut self, mut text: &str) {
        for piece in 0.. {
            let (first, rest) = text.split_at(text.floor_char_boundary(RULES_PIECE_BYTES));
            self.record(Record::Rules { piece, text: first.to_owned() });
            text = rest;
            if text.is_empty() {
                break;
            }
        }
    }

    pub fn record(&mut self, record: Record) {
        self.changes.push(Change::Record(record));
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
        self.require_checks(&commit).await?;
        let Commit {
            mut principal, access_key, transaction, begun_with, message, authority, changes, absorbed, ..
        } = commit;
        if !principal.groups().is_empty() {
            principal = self.policy().await?.rules.as_recorded(&principal);
        }
        let (version, now) = (self.head.version.next(), self.store.now());
        let (time, clock) = (now.max(self.head.time), (now < self.head.time).then_some(now));
        let header = Header {
            format: FORMAT,
            version,
            time,
            principal,
            access_key,
            transaction,
            begun_with,
            message,
            clock,
            admission: Some(ADMISSION),
            authority,
            prev: self.head.hash,
        };
        let mut changes = self.with_parts(changes).await?;
        let line = Line::new(&header, &changes)?;
        if absorbed.is_empty() {
            self.put_off(version, &mut changes)?;
        }
        self.enter(&header, line, changes).await?;
        self.require_trimmed(&absorbed).await?;
        self.head.waiting_since = self.head.waiting_since.or_else(|| Some(self.store.now()));
        Ok(version)
    }

    /// The gateway's own work is exempt: it brings no rows, and nothing may hold up an erasure or an expiry.
    async fn require_checks(&self, commit: &Commit) -> Result<()> {
        if commit.authority != Some(RecordedAuthority::Caller) || self.policy().await?.rules.checks().is_empty() {
            return Ok(());
        }
        let (mut edits, mut is_trim) = (Vec::new(), false);
        for change in &commit.changes {
            match change {
                Change::Put { bucket, key, object, .. } if bucket.is_main() => {
                    edits.push(Edit { key, object: Some(object), is_trim });
                }
                Change::Delete { bucket, key } if bucket.is_main() => edits.push(Edit { key, object: None, is_trim }),
                _ => {}
            }
            is_trim = matches!(change, Change::Record(Record::Trim { .. }));
        }
        commit.examined.require_passing(self, &commit.principal, edits).await
    }

    /// Runs a commit's checks without making it. A draft reads the files that they need.
    pub async fn try_checks(&self, commit: &Commit) -> Result<()> {
        loop {
            let outcome = self.require_checks(commit).await;
            if outcome.is_ok() || !self.is_draft() || !commit.examined.prepare(&self.store).await? {
                return outcome;
            }
        }
    }

    /// No commit may write or delete a name and leave its old rows in a merged file.
    async fn require_trimmed(&self, names: &[ObjectKey]) -> Result<()> {
        for name in names {
            if let Some(merged) = merged_into(self, name).await?.first() {
                let fault = format!("the rows of {name} were compacted into {merged}; change their whole folder");
                return Err(Code::InvalidObjectState.because(fault));
            }
        }
        Ok(())
    }

    /// Puts the parts of multipart content on the record before the first change that names it.
    async fn with_parts(&mut self, changes: Vec<Change>) -> Result<Vec<Change>> {
        let joined = changes.iter().filter_map(|change| match change {
            Change::Put { object, .. } if object.parts > 0 => Some(object.content),
            _ => None,
        });
        let (keys, ranges) = joined.map(|id| (CONTENT.of(id).into_key(), parts_span(id))).unzip();
        self.fetch_ahead(Wanted { keys, ranges, folders: None, limit: limits::PAGE }).await?;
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
}

impl Store {
    /// Whether a commit would be taken now.
    pub fn require_writable(&self, head: &Head) -> Result<()> {
        self.require_ownership()?;
        match head.waiting_since {
            Some(since) if self.now() > since + limits::SHIPPING_LAG => {
                let why = self.shipping_fault.lock().as_ref().map(|fault| format!(": {}", fault.message));
                Err(Code::ServiceUnavailable.because(format!(
                    "the ledger is not reaching the backing store, and no write is taken until it does{}",
                    why.unwrap_or_default()
                )))
            }
            _ => Ok(()),
        }
    }
}
