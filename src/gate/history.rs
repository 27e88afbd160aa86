//! The past: references, tags, differences, and bringing files back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::transaction::permit;
use super::{Caller, Committed, Gate, Page};
use crate::model::{
    Action, Address, BucketId, Code, Entry, ObjectKey, Principal, Ref, Result, Time, Version, after_prefix,
    check_bucket_name, check_tag_name, limits,
};
use crate::rules::{Next, Op, Resource};
use crate::store::catalog::{Cursor, Head, TAGS, Tag, View};
use crate::store::kv::Source;
use crate::store::ledger::{self, Change, Position};

/// One page of a diff looks at no more than this many keys.
const DIFF_KEYS: usize = 20 * limits::PAGE;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TagInfo {
    pub name: String,
    pub version: Version,
    pub principal: Principal,
    #[schema(value_type = String)]
    pub created: Time,
}

impl From<Tag> for TagInfo {
    fn from(Tag { name, version, principal, created }: Tag) -> Self {
        Self { name, version, principal, created }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DiffLine {
    /// `added`, `modified` or `deleted`.
    pub change: String,
    pub key: String,
    /// The new size.
    pub size: Option<u64>,
}

impl DiffLine {
    pub(super) fn new(key: String, existed: bool, size: Option<u64>) -> Self {
        let change = match (existed, size) {
            (_, None) => "deleted",
            (true, Some(_)) => "modified",
            (false, Some(_)) => "added",
        };
        Self { change: change.into(), key, size }
    }
}

/// The version that a reference names.
pub async fn resolve(source: &dyn Source, head: &Head, at: &Ref) -> Result<Version> {
    let (version, why_not) = match at {
        Ref::Version(version) => (
            Some(*version).filter(|version| (1..=head.version.0).contains(&version.0)),
            format!("the lake's versions run from v1 to {}", head.version),
        ),
        Ref::Time(time) => {
            (ledger::version_at(source, *time, head.version).await?, "the lake did not exist yet".into())
        }
        Ref::Tag(name) => (
            TAGS.row().bytes(name).get(source).await?.map(|tag| tag.version),
            "no tag has that name; see `lakegate tag list`".into(),
        ),
    };
    version.ok_or_else(|| Code::NotFound.because(format!("{at} names no version: {why_not}")))
}

/// Walks two views side by side.
struct Pair([Cursor; 2]);

impl Pair {
    /// The next key in either view, with what each has there.
    async fn next(&mut self, source: &dyn Source) -> Result<Option<(ObjectKey, [Option<Entry>; 2])>> {
        let mut keys = [None, None];
        for (key, cursor) in keys.iter_mut().zip(&mut self.0) {
            *key = cursor.peek(source).await?.map(|(key, _)| key.clone());
        }
        let Some(lowest) = keys.iter().flatten().min().cloned() else { return Ok(None) };
        let mut entries = [None, None];
        for side in (0..2).filter(|side| keys[*side].as_ref() == Some(&lowest)) {
            entries[side] = self.0[side].next(source).await?.map(|(_, entry)| entry);
        }
        Ok(Some((lowest, entries)))
    }
}

/// Tags change in place, so they are no difference between versions.
fn differ([old, new]: &[Option<Entry>; 2]) -> bool {
    let file = |entry: &Option<Entry>| entry.as_ref().map(|it| (it.object.content, it.object.metadata.clone()));
    file(old) != file(new)
}

impl Gate {
    pub async fn create_tag(&self, caller: &Caller, name: &str, at: Option<&Ref>) -> Result<TagInfo> {
        if at.is_none() {
            self.catch_up_for(&caller.principal, &[Action::Maintain], "").await?;
        }
        let mut tx = self.store.begin().await?;
        caller.require(&tx.policy().await?.rules, Action::Maintain)?;
        check_tag_name(name)?;
        check_bucket_name(&format!("{}{}{name}", self.bucket(), super::site::SNAPSHOT_MARK))?;
        if let Some(tag) = TAGS.row().bytes(name).get(&tx).await? {
            return Err(Code::Conflict.because(format!(
                "tag {name} already names {}; delete it first, or choose another name",
                tag.version
            )));
        }
        let version = resolve(&tx, tx.head(), at.unwrap_or(&Ref::Version(tx.head().version))).await?;
        caller.record(&mut tx, Change::TagCreate { name: name.to_owned(), at: version }).await?;
        let info =
            TagInfo { name: name.to_owned(), version, principal: caller.principal.clone(), created: tx.head().time };
        tx.conclude(Ok(info)).await
    }

    /// Anybody may know the tags, since anybody may read the past under today's grants.
    pub async fn tags(&self, caller: &Caller) -> Result<Vec<TagInfo>> {
        caller.require_own_key()?;
        Ok(TAGS.row().all(self.store.rows()).await?.into_iter().map(Into::into).collect())
    }

    pub async fn delete_tag(&self, caller: &Caller, name: &str) -> Result<TagInfo> {
        let mut tx = self.store.begin().await?;
        caller.require(&tx.policy().await?.rules, Action::Maintain)?;
        let tag = TAGS.row().bytes(name).get(&tx).await?;
        let tag =
            tag.ok_or_else(|| Code::NotFound.because(format!("there is no tag {name:?}; see `lakegate tag list`")))?;
        caller.record(&mut tx, Change::TagDelete { name: name.to_owned() }).await?;
        tx.conclude(Ok(tag.into())).await
    }

    /// What differs under `prefix`, among the keys that the caller may list.
    pub async fn diff(
        &self,
        caller: &Caller,
        old: &Ref,
        new: &Ref,
        prefix: &str,
        after: Option<&str>,
    ) -> Result<Page<DiffLine>> {
        caller.require_own_key()?;
        let (rows, head) = (self.store.rows(), self.store.head().await?);
        let scope = self.store.policy().await?.rules.scope(&caller.principal, Action::List, None);
        let prefix = &self.typed_prefix(prefix)?;
        let versions = [resolve(rows, &head, old).await?, resolve(rows, &head, new).await?];
        let mut pair =
            Pair(versions.map(|version| View::names_at(BucketId::MAIN, version).cursor(prefix, limits::PAGE)));
        after.inspect(|after| pair.0.iter_mut().for_each(|cursor| cursor.resume_after(after)));
        let (mut items, mut seen) = (Vec::new(), 0);
        while let Some((key, entries)) = pair.next(rows).await? {
            let bound = match scope.next(&key) {
                Next::Show => None,
                Next::SkipTo(bound) => Some(bound),
                Next::Stop => Some(after_prefix("")),
            };
            if let Some(bound) = bound {
                pair.0.iter_mut().for_each(|cursor| cursor.seek(&bound));
                continue;
            }
            if differ(&entries) {
                items.push(DiffLine::new(
                    key.to_string(),
                    entries[0].is_some(),
                    entries[1].as_ref().map(|it| it.object.size),
                ));
            }
            seen += 1;
            if items.len() == limits::PAGE || seen == DIFF_KEYS {
                return Ok(Page { items, next: Some(key.into()) });
            }
        }
        Ok(Page { items, next: None })
    }

    /// A page of the files that one version wrote or deleted.
    pub(super) async fn changes_of(&self, version: Version, after: Option<&str>) -> Result<Page<DiffLine>> {
        let index = after.map_or(Ok(0), str::parse).map_err(|_| super::admin::bad_cursor())?;
        let (rows, policy) = (self.store.rows(), self.store.policy().await?);
        let mut page = ledger::changes_from(rows, Position { version, index }, limits::PAGE).await?;
        page.retain(|recorded| recorded.position.version == version);
        let next = page.get(limits::PAGE - 1).map(|last| last.position.next().index.to_string());
        let mut items = Vec::with_capacity(page.len());
        for recorded in page {
            let (address, size) = match recorded.change {
                Change::Put { bucket, key, object, .. } => (Address { bucket, key }, Some(object.size)),
                Change::Delete { bucket, key } => (Address { bucket, key }, None),
                _ => continue,
            };
            let existed = crate::store::catalog::history_of(&address).number(version.0).exists(rows).await?;
            items.push(DiffLine::new(policy.name_of(&address), existed, size));
        }
        Ok(Page { items, next })
    }

    /// Makes a folder, or one file, what it was at `at`. Only pointers move.
    pub async fn restore(&self, caller: &Caller, prefix: &str, at: &Ref) -> Result<Committed> {
        caller.require_own_key()?;
        let (who, named) = (&caller.principal, ObjectKey::new(prefix)?);
        let folder = if named.is_marker() { prefix.to_owned() } else { format!("{prefix}/") };
        self.catch_up_for(who, &[Action::Write], prefix).await?;
        let mut tx = self.store.begin().await?;
        let policy = tx.policy().await?;
        policy.rules.admit_replace(who, &folder)?;
        policy.rules.require_under(who, Action::Read, Resource::main(&folder))?;
        let then = resolve(&tx, tx.head(), at).await?;
        let views = [tx.head().version, then].map(|version| View::at(BucketId::MAIN, version));
        let mut file = None;
        if !named.is_marker() && policy.rules.allows(who, Action::Read, Resource::main(&named)) {
            file = Some((named.clone(), [views[0].get(&tx, &named).await?, views[1].get(&tx, &named).await?]));
        }
        let mut pair = Pair(views.map(|view| view.cursor(&folder, limits::PAGE)));

        let mut commit = caller.commit();
        commit.message = Some(format!("restore {prefix} to {then}"));
        let (mut written, mut deleted, mut found_any) = (0, 0, false);
        while let Some((key, entries)) = if file.is_some() { file.take() } else { pair.next(&tx).await? } {
            found_any |= entries.iter().any(Option::is_some);
            if !differ(&entries) {
                continue;
            }
            let ([now, past], address) = (entries, Address::main(key));
            let op = past.as_ref().map_or(Op::Delete, |entry| Op::Write { size: Some(entry.object.size) });
            let permit = permit(&tx, &policy, who, &address, op, now.as_ref()).await?;
            *(if past.is_some() { &mut written } else { &mut deleted }) += 1;
            match past {
                Some(entry) => commit.put(&permit, address, entry.object, None),
                None => commit.delete(&permit, address),
            }
            if written + deleted > limits::COMMIT_KEYS {
                let limit = limits::COMMIT_KEYS;
                return Err(Code::LimitExceeded
                    .because(format!("one commit changes at most {limit} keys; restore a narrower prefix")));
            }
        }
        if !found_any {
            return Err(
                Code::NotFound.because(format!("nothing lies under {prefix}, now or at {then}; check the prefix"))
            );
        }
        let version = tx.commit(commit).await?;
        tx.conclude(Ok(Committed { version, written, deleted })).await
    }
}
