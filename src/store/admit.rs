//! Gathers the facts about a key and puts a change to the rules. Nothing else does, so no fact can be left out.

use super::Tx;
use super::catalog::{ERASURES, Erasure, LIVE, ManagedTable, Policy, RETIRED, View, absorbed_entry, ancestors_at};
use super::kv::Source;
use super::retention::committed_at;
use super::statistics::SchemaChecks;
use crate::model::{
    Action, Address, BucketId, Code, Conditions, Entry, Error, Object, ObjectKey, Principal, Result, Time, folder_of,
    limits,
};
use crate::rules::{Admission, Attempt, Authority, Facts, Op, Permit, Resource, Route, Rules};

/// A change that somebody wants to make.
pub struct Proposal<'a> {
    pub by: &'a Authority,
    pub address: &'a Address,
    pub op: Op,
    /// Set for a request of its own. Any other change is judged as part of a transaction.
    pub request: Option<Asked<'a>>,
    /// See `SchemaChecks::of`.
    pub schema: Option<Result<()>>,
}

/// What a client's request brings with it.
pub struct Asked<'a> {
    pub conditions: &'a Conditions,
    pub in_transaction: bool,
    /// What the caller sees at the key, and what everyone else does.
    pub visible: Option<&'a Entry>,
    pub committed: Option<&'a Entry>,
    /// Whether its transaction has deleted the key, or the merged files that have its rows.
    pub is_cleared: bool,
}

impl Policy {
    pub async fn admit(&self, source: &dyn Source, proposal: Proposal<'_>, now: Time) -> Result<Admission> {
        self.decide(source, proposal, now, |attempt, facts| self.rules.admit(attempt, facts)).await
    }

    /// Judges a change that is in the ledger, by the version of the admission that its entry records.
    pub(super) async fn admit_recorded(
        &self,
        tx: &Tx,
        admission: u32,
        proposal: Proposal<'_>,
        now: Time,
    ) -> Result<()> {
        self.decide(tx, proposal, now, |attempt, facts| self.rules.admit_recorded(admission, attempt, facts)).await
    }

    async fn decide<T>(
        &self,
        source: &dyn Source,
        proposal: Proposal<'_>,
        now: Time,
        decide: impl FnOnce(&Attempt, &Facts) -> Result<T>,
    ) -> Result<T> {
        let Proposal { by, address, op, request, schema } = proposal;
        let on = match (self.resource(address), op) {
            (Some(on), _) => on,
            (None, Op::Collect { .. }) => Resource { bucket: Some("(deleted)"), key: &address.key },
            (None, _) => return Err(Code::NoSuchBucket.because(format!("the bucket of {} was deleted", address.key))),
        };
        if request.as_ref().is_some_and(|it| it.in_transaction && op.writes())
            && let Some(table) = ManagedTable::committed_by(&address.key).filter(|_| address.bucket.is_main())
            && table.has_outside_pointer(source).await?
        {
            return Err(Code::InvalidRequest.because(format!(
                "{} is an Iceberg table, and its catalog would point at this file even if the transaction is aborted; \
                 write it with a plain key, since an Iceberg commit is atomic by itself",
                table.folder
            )));
        }
        let needs_entry = request.is_none()
            && (op.writes() || op == Op::Trim || op == Op::Delete && matches!(by, Authority::Caller(_)));
        let live = if needs_entry { LIVE.at(address).get(source).await? } else { None };
        let retired = if op.writes() { RETIRED.at(address).get(source).await? } else { None };
        let erasure = if let Authority::Erasure(id) = by { ERASURES.of(*id).get(source).await? } else { None };
        let is_retained = erasure.is_some() && self.rules.retention_of(&address.key).is_some();
        let committed_at = if is_retained { committed_at(source, address).await? } else { None };
        let hold = match self.hold_at(&address.key).filter(|_| address.bucket.is_main()) {
            None => self.hold_on_ancestor(source, address, op).await?,
            hold => hold,
        };

        let (none, live) = (&Conditions::default(), live.as_ref());
        let Asked { conditions, in_transaction, visible, committed, is_cleared } = request.unwrap_or(Asked {
            conditions: none,
            in_transaction: true,
            visible: live,
            committed: live,
            is_cleared: false,
        });
        // A write is judged twice. Unless a condition depends on it, only the second time pays for this lookup.
        let may_be_absorbed = match op {
            Op::Stage { .. } => conditions.if_match.is_some() || in_transaction && conditions.if_none_match.is_some(),
            _ => matches!(op, Op::Write { .. } | Op::Delete),
        };
        let is_open = by.changes_names() && may_be_absorbed && committed.is_none();
        let absorbed = if is_open { absorbed_entry(source, address).await? } else { None };
        let facts = Facts {
            visible: visible.or(absorbed.as_ref().filter(|_| !is_cleared)),
            committed: committed.or(absorbed.as_ref()),
            is_absorbed: absorbed.is_some(),
            hold: hold.as_deref(),
            retired: retired.as_deref(),
            schema: schema.as_ref(),
            erasure: erasure.as_ref().and_then(Erasure::approval),
            committed_at,
        };
        decide(&Attempt { by, bucket: address.bucket, on, op, conditions, in_transaction, now }, &facts)
    }

    /// The permit for a change that is not a request of its own.
    pub async fn permit(
        &self,
        source: &dyn Source,
        by: &Authority,
        address: &Address,
        op: Op,
        now: Time,
    ) -> Result<Permit> {
        self.admit(source, Proposal { by, address, op, request: None, schema: None }, now).await?.permit()
    }

    /// Refuses at once a compaction or a copy that could write nothing in a folder of the main bucket.
    pub fn require_compactable(&self, by: &Authority, folder: &str) -> Result<()> {
        self.rules.require_compactable(by, folder, self.hold_at(folder).as_deref())
    }

    /// Why an erasure of whole files cannot take this one now, apart from its approval and any hold.
    pub async fn retained(
        &self,
        source: &dyn Source,
        key: &ObjectKey,
        expired_by: Option<Time>,
        now: Time,
    ) -> Result<Option<Error>> {
        let committed_at = match self.rules.retention_of(key) {
            Some(_) => committed_at(source, &Address::main(key.clone())).await?,
            None => None,
        };
        Ok(self.rules.require_unretained(key, committed_at, expired_by, now).err())
    }

    /// Whether a change made straight in the bucket is taken in at this key. Anywhere else it is a finding.
    pub async fn takes_direct_writes(&self, source: &dyn Source, address: &Address, is_recorded: bool) -> Result<bool> {
        let op = if is_recorded { Op::Delete } else { Op::Write { size: 0 } };
        Ok(unless_refused(self.permit(source, &Authority::Outside, address, op, Time::UNIX_EPOCH).await)?.is_ok())
    }

    /// A refusal at a key that `viewer` did not name itself, as it may be told.
    pub fn tell(&self, viewer: &Principal, address: &Address, refusal: Error) -> Error {
        let is_hidden = self.resource(address).is_some_and(|on| !self.rules.allows(viewer, Action::List, on));
        if !is_hidden || refusal.code.status() >= 500 {
            return refusal;
        }
        refusal
            .code
            .because(format!("the rules refuse a change to a file that {viewer} may not list; ask an admin why"))
    }

    /// Describes a hold on a name whose rows this change to a merged file would reach.
    async fn hold_on_ancestor(&self, source: &dyn Source, address: &Address, op: Op) -> Result<Option<String>> {
        if !self.holds.iter().any(|hold| hold.prefix.starts_with(folder_of(&address.key))) {
            return Ok(None);
        }
        let ancestors = ancestors_at(source, address, matches!(op, Op::Collect { .. } | Op::Erase)).await?;
        // A trim leaves the rows of every other name as they are.
        let mut reached = ancestors.iter().filter(|it| !it.copied && (op != Op::Trim || it.intermediate));
        Ok(reached.find_map(|it| self.hold_at(&it.key)))
    }

    /// Describes a hold that covers a key or a folder of the main bucket.
    fn hold_at(&self, key: &str) -> Option<String> {
        let hold = self.holds.iter().find(|hold| key.starts_with(&hold.prefix))?;
        Some(format!("hold {} on {:?}", hold.id, hold.prefix))
    }
}

impl Tx {
    /// The permit for one change of the commit that is being made.
    pub async fn permit(&self, by: &Authority, address: &Address, op: Op) -> Result<Permit> {
        self.permit_for(Proposal { by, address, op, request: None, schema: None }).await
    }

    /// The same, for a file that brings rows to its dataset.
    pub async fn permit_file(
        &self,
        by: &Authority,
        address: &Address,
        object: &Object,
        schemas: &SchemaChecks<'_>,
    ) -> Result<Permit> {
        let (op, schema) = (Op::Write { size: object.size }, schemas.of(&address.key, object));
        self.permit_for(Proposal { by, address, op, request: None, schema }).await
    }

    /// Refuses a change of rules that would free a file which is written once. The refusal names its key.
    pub async fn admit_rules(&self, current: &Rules, next: &Rules) -> Result<()> {
        for prefix in current.prefixes_at_risk(next) {
            let mut cursor = View::names_at(BucketId::MAIN, self.head.version).cursor(&prefix, limits::PAGE);
            while let Some((key, entry)) = cursor.next(self).await? {
                // A marker with bytes in it is a file too.
                let probe =
                    if key.is_marker() && entry.object.size > 0 { format!("{key}file") } else { key.to_string() };
                if current.is_freed_by(next, &probe) {
                    return Err(Code::ImmutableObject
                        .because(format!(
                            "these rules would let {key} be changed, and it is written once. Keep its zone immutable, \
                             nest no mutable zone over it, and do not name it as scratch, bookkeeping or migrating"
                        ))
                        .with_keys(vec![key.into()]));
                }
                current.require_retention_kept(next, Some(&key)).map_err(|it| it.with_keys(vec![key.into()]))?;
            }
        }
        current.require_retention_kept(next, None)
    }

    async fn permit_for(&self, proposal: Proposal<'_>) -> Result<Permit> {
        let (policy, Proposal { by, address, op, .. }) = (self.policy().await?, &proposal);
        let (by, address, op) = (*by, *address, *op);
        let refusal = match policy.admit(self, proposal, self.now()).await.and_then(Admission::permit) {
            Ok(permit) if permit.route() == Route::Lake => return Ok(permit),
            Ok(_) => Code::AccessDenied.because(format!(
                "under today's rules {} cannot publish {}",
                by.principal(),
                policy.name_of(address)
            )),
            Err(refusal) => refusal,
        };
        // Whoever replaces a folder deletes files that it never named, and may not be allowed to know of.
        let refusal = refusal.with_keys(vec![policy.name_of(address)]);
        match by {
            Authority::Caller(who) if op == Op::Delete => Err(policy.tell(who, address, refusal)),
            _ => Err(refusal),
        }
    }
}

/// Tells the rules' refusal, which work on many files passes over or reports, from a fault, which ends that work.
pub fn unless_refused<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(fault) if fault.code.status() >= 500 => Err(fault),
        outcome => Ok(outcome),
    }
}
