//! What the rules are asked, and the permits that they give. A permit cannot be cloned, made outside the rules, or
//! used for another key or operation.

use super::grants::Holdings;
use super::{Kind, Resource};
use crate::model::{Action, Address, BucketId, Conditions, Entry, Error, Id, Principal, Result, Time};

/// On whose word a change is made. Where a schedule asks for the work, the principal is the gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authority {
    /// A principal's own write, delete, transaction or restore.
    Caller(Principal),
    /// Merges files where they lie.
    Compaction(Principal),
    /// Merges files into another dataset.
    Copy(Principal),
    /// Deletes what is past its zone's `expire_after`.
    Expiry(Principal),
    /// Gives up old versions that are past their zone's `history`.
    History,
    /// Records and hashes files that were in the bucket before the gateway.
    Adoption(Principal),
    /// Records what was done straight in the bucket, under a migrating prefix.
    Outside,
    /// Writes off a file that an admin has acknowledged as lost.
    Acknowledgement(Principal),
    Erasure(Id),
}

impl Authority {
    /// Whether it brings a client's own change to a name, which must then reach that name's rows in a merged file.
    pub fn changes_names(&self) -> bool {
        matches!(self, Self::Caller(_) | Self::Adoption(_) | Self::Outside)
    }

    /// Whom the ledger names.
    pub fn principal(&self) -> Principal {
        match self {
            Self::Caller(who)
            | Self::Compaction(who)
            | Self::Copy(who)
            | Self::Expiry(who)
            | Self::Adoption(who)
            | Self::Acknowledgement(who) => who.clone(),
            Self::History | Self::Erasure(_) => Principal::gateway(),
            Self::Outside => Principal::outside(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Takes in bytes, whatever the key holds: a part of an upload, or a rewrite that is still being made.
    Upload,
    /// Takes in a file that does not show yet. It is judged as a write, except for its schema.
    Stage {
        size: Option<u64>,
    },
    Write {
        size: u64,
    },
    Delete,
    /// Takes out of a merged file the rows of absorbed names that the same commit writes or deletes.
    Trim,
    Tag,
    /// Records the hash of a file that had none.
    Hash,
    /// Gives up the bytes of a version that was replaced or deleted at this time.
    Collect {
        ended: Time,
    },
    /// Closes the key to all later writes.
    Retire,
    /// Removes or rewrites one version, in history too.
    Erase,
}

impl Op {
    pub fn writes(self) -> bool {
        matches!(self, Self::Stage { .. } | Self::Write { .. })
    }

    pub(super) fn size(self) -> Option<u64> {
        match self {
            Self::Stage { size } => size,
            Self::Write { size } => Some(size),
            _ => None,
        }
    }
}

pub struct Attempt<'a> {
    pub by: &'a Authority,
    pub bucket: BucketId,
    pub on: Resource<'a>,
    pub op: Op,
    pub conditions: &'a Conditions,
    pub in_transaction: bool,
    pub now: Time,
}

/// How the key stands. Outside tests, only the store's admission gathers these.
#[cfg_attr(test, derive(Default))]
pub struct Facts<'a> {
    /// What the caller sees at the key, overlays included.
    pub visible: Option<&'a Entry>,
    /// What the live catalog holds.
    pub committed: Option<&'a Entry>,
    /// Whether that is the file which the key had before a merged one absorbed it.
    pub is_absorbed: bool,
    /// Describes a hold that covers the key.
    pub hold: Option<&'a str>,
    /// Why the key may never be written again.
    pub retired: Option<&'a str>,
    /// Whether the new file's columns fit its dataset's; none if that has not been looked at.
    pub schema: Option<&'a Result<()>>,
    /// The erasure that is the authority, while it is approved and has not ended.
    pub erasure: Option<Approval<'a>>,
    /// When the key's file was committed. It is gathered for an erasure in a zone with `retain`.
    pub committed_at: Option<Time>,
}

#[derive(Clone, Copy)]
pub struct Approval<'a> {
    pub prefix: &'a str,
    /// Whether the prefix is the whole key of one file.
    pub exact: bool,
    pub by_row: bool,
    /// Set for a disposal, which takes only the files whose retention had ended by this time.
    pub expired_by: Option<Time>,
    pub requester: &'a Principal,
    pub approver: &'a Principal,
    pub not_before: Time,
}

impl Approval<'_> {
    pub(super) fn covers(&self, key: &str) -> bool {
        if self.exact { key == self.prefix } else { key.starts_with(self.prefix) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Lake,
    /// The principal's scratch overlay.
    Private,
}

#[derive(Debug)]
pub enum Admission {
    Permit(Permit),
    /// Harmless if the bytes equal those already there, and otherwise this error.
    OnlyRepeat(Error),
}

impl Admission {
    /// For a change that cannot be a repeat.
    pub fn permit(self) -> Result<Permit> {
        match self {
            Self::Permit(permit) => Ok(permit),
            Self::OnlyRepeat(refusal) => Err(refusal),
        }
    }
}

/// Leave to do one thing at one key. Only `Rules::admit` makes one, and a commit uses it up.
#[derive(Debug)]
pub struct Permit {
    pub(super) by: Authority,
    pub(super) address: Address,
    pub(super) op: Op,
    pub(super) route: Route,
    pub(super) kind: Kind,
    pub(super) waived: Option<Error>,
    pub(super) is_absorbed: bool,
}

impl Permit {
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn authority(&self) -> &Authority {
        &self.by
    }

    pub fn op(&self) -> Op {
        self.op
    }

    pub fn route(&self) -> Route {
        self.route
    }

    /// Whether the key's rows are in a merged file, which they must leave in the same commit.
    pub fn is_absorbed(&self) -> bool {
        self.is_absorbed
    }

    /// The refusal that was waived because the prefix is migrating.
    pub fn waived(&self) -> Option<&Error> {
        self.waived.as_ref()
    }

    /// Gives the address, for a change to the lake that is recorded in the name of `who`.
    pub fn spend(self, who: &Principal, is_meant: impl FnOnce(Op) -> bool) -> Address {
        assert!(is_meant(self.op) && self.route == Route::Lake && self.by.principal() == *who, "misused: {self:?}");
        self.address
    }
}

/// Leave to read files, and whatever comes from inside them: column names, bounds and the rows that match a value.
pub struct ReadPermit {
    pub(super) bucket: BucketId,
    pub(super) prefix: String,
    /// With these, the readable keys of the main bucket that start with the prefix. Without, the one key.
    pub(super) holdings: Option<Holdings>,
}

impl ReadPermit {
    pub fn covers(&self, bucket: BucketId, key: &str) -> bool {
        let under = |it: &Holdings| key.starts_with(&self.prefix) && it.allows(Action::Read, Resource::main(key));
        bucket == self.bucket && self.holdings.as_ref().map_or(key == self.prefix, under)
    }

    /// Whether it covers every key of the main bucket that starts with `prefix`.
    pub fn covers_all(&self, prefix: &str) -> bool {
        prefix.starts_with(&self.prefix)
            && self.holdings.as_ref().is_some_and(|it| it.covers(Action::Read, Resource::main(prefix)))
    }

    /// Whether it covers any of them.
    pub fn covers_some(&self, prefix: &str) -> bool {
        prefix.starts_with(&self.prefix)
            && self.holdings.as_ref().is_some_and(|it| it.reaches(Action::Read, Resource::main(prefix)))
    }
}
