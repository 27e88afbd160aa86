//! Erasures as the ledger records them: who asked, who approved, and the hashes before and after. Never the value.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Address, Digest, Id, Object, ObjectKey, Principal, Result, Time, Version};
use crate::store::bytes::Print;
use crate::store::catalog::{Fate, KEYS, Row, Table, history_of};
use crate::store::kv::Source;
use crate::store::ledger::Header;
use crate::store::{Store, Tx};

/// By id.
pub const ERASURES: Table<Erasure> = Table::new("erasure");
/// By id: the erasures that have neither ended nor been cancelled.
pub const OPEN_ERASURES: Table<Plea> = Table::new("erasure-open");
/// By key, then the version that ended the erased entry, then erasure.
pub const ERASED: Table<Erased> = Table::new("erased");

/// What is to be erased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Plea {
    pub id: Id,
    pub prefix: String,
    /// Whether the prefix is the whole key of one file.
    pub exact: bool,
    /// With it, only the rows that have a certain value here; without, whole files.
    pub column: Option<String>,
    pub reason: String,
    /// The files concerned when it was requested.
    pub files: u64,
}

impl Plea {
    pub fn covers(&self, key: &str) -> bool {
        if self.exact { key == self.prefix } else { key.starts_with(&self.prefix) }
    }

    /// Whether it covers any key that starts with `prefix`.
    pub fn overlaps(&self, prefix: &str) -> bool {
        self.prefix.starts_with(prefix) || self.covers(prefix)
    }
}

/// Who took one step of an erasure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Signer {
    pub principal: Principal,
    pub access_key: Option<String>,
    /// Who issued that key; nobody for root's own.
    pub issuer: Option<Principal>,
    #[schema(value_type = String)]
    pub time: Time,
    pub version: Version,
}

/// Something that an erasure could not reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Leftover {
    pub key: String,
    pub why: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Leftovers {
    /// The first of them.
    pub named: Vec<Leftover>,
    pub count: u64,
}

impl Leftovers {
    /// Leaves room for the rest of an erasure's record, however the text is escaped.
    const NAMED_BYTES: usize = 16 << 10;

    pub fn add(&mut self, key: impl Into<String>, why: impl Into<String>) {
        let leftover = Leftover { key: key.into(), why: why.into() };
        if self.named.contains(&leftover) {
            return;
        }
        self.count += 1;
        self.named.push(leftover);
        if serde_json::to_vec(&self.named).map_or(true, |json| json.len() > Self::NAMED_BYTES) {
            self.named.pop();
        }
    }
}

/// What happens to an erasure after its request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "lowercase")]
pub enum ErasureStep {
    Approve {
        not_before: Time,
    },
    Cancel,
    /// From here on it cannot be cancelled.
    Start,
    End {
        left: Leftovers,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Erasure {
    #[serde(flatten)]
    pub plea: Plea,
    pub requested: Signer,
    pub approved: Option<Signer>,
    #[schema(value_type = Option<String>)]
    pub not_before: Option<Time>,
    pub cancelled: Option<Signer>,
    #[schema(value_type = Option<String>)]
    pub started: Option<Time>,
    #[schema(value_type = Option<String>)]
    pub ended: Option<Time>,
    /// The versions of files that it removed, and those that it rewrote.
    pub removed: u64,
    pub rewritten: u64,
    pub left: Leftovers,
}

/// The erasure of one version of a file. That version has ended by then, in this entry or an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erased {
    pub erasure: Id,
    pub key: ObjectKey,
    pub until: Version,
    /// The bytes that go.
    pub content: Id,
    pub size: u64,
    pub before: Option<Digest>,
    /// The file that views of the past show in its place, if only some rows go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Box<Object>>,
}

impl Erased {
    pub fn print(&self) -> Print {
        Print { content: self.content, size: self.size, sha256: self.before }
    }
}

impl ErasureStep {
    /// Its name in the log.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Approve { .. } => "erase_approve",
            Self::Cancel => "erase_cancel",
            Self::Start => "erase_start",
            Self::End { .. } => "erase_end",
        }
    }
}

/// What the log says after the erasure's id.
impl fmt::Display for ErasureStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approve { not_before } => write!(f, ", not before {not_before:.0}"),
            Self::Cancel | Self::Start => Ok(()),
            Self::End { left } if left.count == 0 => f.write_str(", complete"),
            Self::End { left } => write!(f, ", incomplete: {} left", left.count),
        }
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.issuer {
            Some(issuer) => write!(f, "{} (key issued by {issuer})", self.principal),
            None => write!(f, "{} (the configured root key)", self.principal),
        }
    }
}

impl fmt::Display for Plea {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.column.as_ref().map(|column| format!("rows by {column} in ")).unwrap_or_default();
        write!(f, "{} of {rows}{:?}: {}", self.id, self.prefix, self.reason)
    }
}

impl fmt::Display for Erased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let after = self.after.as_ref().and_then(|after| after.sha256);
        let how = after.map_or_else(|| "removed".to_owned(), |sha256| format!("rewritten to {sha256}"));
        write!(f, "as it was before {}, {how} by erasure {}", self.until, self.erasure)
    }
}

/// An erasure that is requested, waiting or running, and may concern keys that start with `prefix`.
pub async fn erasure_over(source: &dyn Source, prefix: &str) -> Result<Option<Id>> {
    Ok(OPEN_ERASURES.row().all(source).await?.into_iter().find(|plea| plea.overlaps(prefix)).map(|plea| plea.id))
}

pub fn erased_at(key: &str) -> Row<Erased> {
    ERASED.row().name(key)
}

impl Store {
    /// Every version that the key has had, the newest first, and then those that were rewritten by erasures.
    pub(in crate::store) async fn earlier_prints(&self, address: &Address) -> Result<Vec<Print>> {
        let past = history_of(address).all(self.rows()).await?;
        let mut prints: Vec<_> = past.iter().rev().map(|past| Print::from(&past.entry.object)).collect();
        if address.bucket.is_main() {
            prints.extend(erased_at(&address.key).all(self.rows()).await?.iter().map(Erased::print));
        }
        Ok(prints)
    }
}

impl Tx {
    pub(in crate::store) async fn open_erasure(&mut self, header: &Header, plea: Plea) -> Result<()> {
        OPEN_ERASURES.of(plea.id).put(self, &plea)?;
        let erasure = Erasure {
            plea,
            requested: self.signer(header).await?,
            approved: None,
            not_before: None,
            cancelled: None,
            started: None,
            ended: None,
            removed: 0,
            rewritten: 0,
            left: Leftovers::default(),
        };
        ERASURES.of(erasure.plea.id).put(self, &erasure)
    }

    pub(in crate::store) async fn advance_erasure(&mut self, header: &Header, id: Id, step: ErasureStep) -> Result<()> {
        if matches!(step, ErasureStep::Cancel | ErasureStep::End { .. }) {
            OPEN_ERASURES.of(id).delete(self);
        }
        let signer = Some(self.signer(header).await?);
        let advance = |erasure: &mut Erasure| match step {
            ErasureStep::Approve { not_before } => (erasure.approved, erasure.not_before) = (signer, Some(not_before)),
            ErasureStep::Cancel => erasure.cancelled = signer,
            ErasureStep::Start => erasure.started = Some(header.time),
            ErasureStep::End { left } => (erasure.ended, erasure.left) = (Some(header.time), left),
        };
        ERASURES.of(id).update(self, advance).await
    }

    pub(in crate::store) async fn erase(&mut self, erased: Erased) -> Result<()> {
        let address = Address::main(erased.key.clone());
        let row = history_of(&address).number(erased.until.0);
        match (&erased.after, row.get(self).await?) {
            (Some(after), Some(mut past)) if past.fate == Fate::Kept => {
                self.publish_in_history(after).await?;
                self.release(past.entry.object.content).await?;
                past.entry.object = Object::clone(after);
                row.put(self, &past)?;
            }
            _ => self.forget(&address, erased.until, Fate::Erased).await?,
        }
        let count = |it: &mut Erasure| *(if erased.after.is_some() { &mut it.rewritten } else { &mut it.removed }) += 1;
        ERASURES.of(erased.erasure).update(self, count).await?;
        erased_at(&erased.key).number(erased.until.0).id(erased.erasure).put(self, &erased)
    }

    async fn signer(&self, header: &Header) -> Result<Signer> {
        let key = match &header.access_key {
            Some(access_key) => KEYS.row().bytes(access_key).get(self).await?,
            None => None,
        };
        let (principal, access_key) = (header.principal.clone(), header.access_key.clone());
        Ok(Signer {
            principal,
            access_key,
            issuer: key.map(|key| key.issuer),
            time: header.time,
            version: header.version,
        })
    }
}
