//! The one admission. Every change to a file and every read of one is decided here, whoever asks.

use super::access::denied;
use super::grants::Holdings;
use super::kind::{Class, destination};
use super::layout::Shape;
use super::own_work::{beyond_authority, require_approval, require_unheld};
use super::{
    Admission, Approval, Attempt, Authority, Facts, Kind, Op, Permit, ReadPermit, Resource, Route, Rules, Zone,
};
use crate::model::{
    Action, Address, BucketId, Code, Entry, Error, ObjectKey, Origin, Principal, Result, Time, Version,
};

impl Rules {
    /// Checks, in order: the authority and the layout, retirement, holds and immutability, the landing window, and
    /// the schema.
    pub fn admit(&self, attempt: &Attempt, facts: &Facts) -> Result<Admission> {
        let &Attempt { by, on, op, .. } = attempt;
        // A write under a scratch name only hides a committed file from its writer, until it deletes that name.
        let deletes_committed = op == Op::Delete && facts.committed.is_some() && facts.visible == facts.committed;
        let class = if deletes_committed { self.zones.classify_committed(on) } else { self.zones.classify(on) };
        let zone = self.zones.at(on);
        let (route, mut waived) = match by {
            _ if op == Op::Trim && by.changes_names() => {
                self.admit_trim(attempt, facts).map(|()| (Route::Lake, None))?
            }
            Authority::Caller(who) => self.admit_request(who, attempt, class, facts)?,
            _ => self.admit_own_work(attempt, facts).map(|()| (Route::Lake, None))?,
        };
        if let Some(why) = facts.retired.filter(|_| op.writes()) {
            return Err(Code::ImmutableObject.because(format!("{on} can never be written again: {why}")));
        }

        match (by, facts.committed) {
            (Authority::Caller(who), Some(entry)) if route == Route::Lake && (op.writes() || op == Op::Delete) => {
                // A marker with bytes in it was adopted, and is as much a file as any other.
                let is_file = class.kind == Kind::Data || (class.kind == Kind::Marker && entry.object.size > 0);
                let hold = facts.hold.filter(|_| is_file || !class.is_flag);
                let refusal = match (hold, zone.filter(|zone| zone.immutable && is_file)) {
                    (Some(hold), _) => Some(unchangeable(attempt, entry, &format!("is under {hold}"), HELD)),
                    (None, Some(zone)) => {
                        let remedy = if op == Op::Delete { UNDELETABLE } else { WRITTEN_ONCE };
                        Some(unchangeable(attempt, entry, &format!("lies in immutable zone {}", zone.name), remedy))
                    }
                    (None, None) => None,
                };
                let could_repeat =
                    entry.principal == *who && op.writes() && op.size().is_none_or(|size| size == entry.object.size);
                match refusal {
                    Some(refusal) if hold.is_none() && zone.is_some_and(|zone| zone.is_migrating(on.key)) => {
                        waived = waived.or(Some(refusal));
                    }
                    Some(refusal) if could_repeat => return Ok(Admission::OnlyRepeat(refusal)),
                    Some(refusal) => return Err(refusal),
                    None => {}
                }
            }
            (Authority::Adoption(_), _) if facts.is_absorbed => require_unheld(facts.hold)?,
            // New files may arrive under a hold, and a hash or a tag changes none.
            (Authority::Caller(_) | Authority::Adoption(_), _) => {}
            (Authority::Outside, None) if op.writes() => {}
            _ => require_unheld(facts.hold)?,
        }

        // These two bring new rows. All other work moves or removes the rows that are there.
        if let (Authority::Caller(who) | Authority::Copy(who), true) = (by, op.writes() && zone.is_some()) {
            self.require_open_partition(who, attempt, class)?;
            if matches!(op, Op::Write { .. }) && class.kind == Kind::Data && zone.is_some_and(|it| it.schema_compatible)
            {
                let unchecked =
                    || Code::ServiceUnavailable.because("a file or the rules changed during the commit; try again");
                facts.schema.ok_or_else(unchecked)?.clone()?;
            }
        }
        let address = Address { bucket: attempt.bucket, key: ObjectKey::new(on.key)? };
        let is_absorbed = facts.is_absorbed;
        Ok(Admission::Permit(Permit { by: by.clone(), address, op, route, kind: class.kind, waived, is_absorbed }))
    }

    /// Admits reading one key. A principal's own scratch is readable wherever it may look for it.
    pub fn admit_read(
        &self,
        who: &Principal,
        bucket: BucketId,
        on: Resource,
        is_own_scratch: bool,
    ) -> Result<ReadPermit> {
        if !(is_own_scratch && self.is_probe(who, on)) {
            self.require(who, Action::Read, on)?;
        }
        Ok(ReadPermit { bucket, prefix: on.key.to_owned(), holdings: None })
    }

    /// Admits reading below a prefix of the main bucket. Work that shows nobody what it reads needs no `read`.
    pub fn admit_read_under(
        &self,
        by: &Authority,
        prefix: &str,
        erasure: Option<Approval>,
        now: Time,
    ) -> Result<ReadPermit> {
        let on = Resource::main(prefix);
        let holdings = match by {
            Authority::Caller(who) if self.allows_below(who, Action::Read, on) => self.holdings(who).into_owned(),
            Authority::Copy(who) => self.require_under(who, Action::Read, on).map(|()| Holdings::everything())?,
            Authority::Compaction(who) => {
                self.require_under(who, Action::Maintain, on).map(|()| Holdings::everything())?
            }
            Authority::Adoption(who) => self.require_under(who, Action::Admin, on).map(|()| Holdings::everything())?,
            Authority::Erasure(_) => require_approval(erasure, prefix, now).map(|_| Holdings::everything())?,
            _ => return Err(denied(&by.principal(), Action::Read, on)),
        };
        Ok(ReadPermit { bucket: BucketId::MAIN, prefix: prefix.to_owned(), holdings: Some(holdings) })
    }

    /// Whether a file's columns must be compared with its dataset's before it shows at this key.
    pub fn guards_schema(&self, on: Resource) -> bool {
        self.zones.at(on).is_some_and(|zone| zone.schema_compatible) && self.zones.classify(on).kind == Kind::Data
    }

    /// Checks a principal's grant, the layout, the need for a transaction and its own conditions. Gives where the
    /// change goes, and the refusal that a migrating prefix waives.
    fn admit_request(
        &self,
        who: &Principal,
        attempt: &Attempt,
        class: Class,
        facts: &Facts,
    ) -> Result<(Route, Option<Error>)> {
        let &Attempt { on, op, .. } = attempt;
        let (route, zone) = (self.authorize(who, attempt, class, facts)?, self.zones.at(on));
        let mut waived = None;
        if op.writes() {
            if on.bucket.is_none() {
                match self.zones.check_form(on.key, class, op.size()) {
                    Err(refusal) if self.is_migrating(on.key) => waived = Some(refusal),
                    checked => checked?,
                }
            }
            require_transaction(attempt, zone)?;
            attempt.conditions.check_write(facts.visible)?;
        } else if op == Op::Delete {
            if route == Route::Lake && facts.committed.is_some() {
                require_transaction(attempt, zone)?;
                self.require_whole_change(attempt, class)?;
            }
            attempt.conditions.check_delete(facts.visible)?;
        }
        Ok((route, waived))
    }

    /// One delete after the other would take much of a table before a check on its rows refused the rest.
    fn require_whole_change(&self, attempt: &Attempt, class: Class) -> Result<()> {
        let counting = self.checks_at(attempt.on).find(|check| check.counts_rows());
        counting.filter(|_| class.kind == Kind::Data && !attempt.in_transaction).map_or(Ok(()), |check| {
            Err(Code::TransactionRequired.because(format!(
                "the check on line {} of the rules counts this dataset's rows, so its files are deleted only in a \
                 transaction; run the job as `lakegate txn run -- COMMAND`",
                check.line
            )))
        })
    }

    /// Where a write of this key by `who` would go.
    pub fn route(&self, who: &Principal, on: Resource) -> Route {
        self.route_of(who, on, self.zones.classify(on))
    }

    /// A job saving to a folder above its grant leaves flags there. They are kept for it alone, so it can finish.
    fn route_of(&self, who: &Principal, on: Resource, class: Class) -> Route {
        let holdings = self.holdings(who);
        let above_grant =
            || !holdings.allows(Action::Write, on) && holdings.reaches(Action::Write, on.with_key(class.folder));
        if !on.is_reserved() && (class.kind == Kind::Scratch || (class.is_flag && above_grant())) {
            Route::Private
        } else {
            Route::Lake
        }
    }

    fn authorize(&self, who: &Principal, attempt: &Attempt, class: Class, facts: &Facts) -> Result<Route> {
        let &Attempt { on, op, .. } = attempt;
        let holdings = self.holdings(who);
        let route = self.route_of(who, on, class);
        let may = |action| holdings.allows(action, on);
        let granted = match (op, route) {
            (Op::Hash | Op::Collect { .. } | Op::Retire | Op::Erase | Op::Trim, _) => {
                return Err(beyond_authority(attempt));
            }
            (Op::Tag, _) => return self.require(who, Action::Write, on).map(|()| Route::Lake),
            (Op::Upload | Op::Stage { .. } | Op::Write { .. }, Route::Lake) => may(Action::Write),
            (Op::Upload | Op::Stage { .. } | Op::Write { .. }, Route::Private) => {
                let folder = destination(on.key, class);
                return match holdings.reaches(Action::Write, on.with_key(&folder)) {
                    true => Ok(route),
                    false => Err(denied(who, Action::Write, on.with_key(&folder))),
                };
            }
            (Op::Delete, Route::Private) => {
                // What is visible came from the lake, not from the overlay, so only a real delete would remove it.
                if facts.committed.is_some() && facts.visible == facts.committed && may(Action::Delete) {
                    return Ok(Route::Lake);
                }
                may(Action::Delete) || holdings.reaches(Action::Write, on.with_key(class.folder))
            }
            (Op::Delete, Route::Lake) => {
                let only_staged = attempt.in_transaction
                    && facts.committed.is_none()
                    && facts.visible.is_some_and(|entry| entry.version == Version::default());
                // Clients that remove a folder also delete its name without the slash.
                let folder_name = || {
                    let absent = facts.visible.is_none() && facts.committed.is_none();
                    let inside = holdings.allowing(Action::Delete).any(|pattern| pattern.matches(on));
                    absent && !inside && holdings.allows(Action::Delete, on.with_key(&format!("{}/", on.key)))
                };
                may(Action::Delete)
                    || ((class.kind != Kind::Data || only_staged) && may(Action::Write))
                    || folder_name()
            }
        };
        match op {
            _ if granted => Ok(route),
            // Asking an admin for the grant would be in vain.
            Op::Delete if on.bucket.is_none() && self.is_protected(on.key) => Err(Code::AccessDenied.because(format!(
                "{who} does not have the delete action on {on}, and its zone is immutable. {UNDELETABLE}"
            ))),
            Op::Delete => Err(denied(who, Action::Delete, on)),
            _ => Err(denied(who, Action::Write, on)),
        }
    }

    fn require_open_partition(&self, who: &Principal, attempt: &Attempt, class: Class) -> Result<()> {
        let &Attempt { on, now, .. } = attempt;
        if *who == Principal::gateway() {
            let refusal =
                |fault| Code::PartitionSealed.because(format!("{fault}; give the schedule a shorter `window`"));
            return self.zone_of(on.key).and_then(|zone| zone.sealed(on.key, now)).map(refusal).map_or(Ok(()), Err);
        }
        let holdings = self.holdings(who);
        let sealed = |path: &str| self.zone_of(path)?.sealed(path, now);
        let fault = match class.kind {
            Kind::Data => sealed(on.key).filter(|_| !holdings.allows(Action::Backfill, on)),
            Kind::Scratch => {
                let folder = destination(on.key, class);
                sealed(&folder).filter(|_| !holdings.reaches(Action::Backfill, on.with_key(&folder)))
            }
            Kind::Marker | Kind::Bookkeeping => None,
        };
        fault.map_or(Ok(()), |fault| {
            Err(Code::PartitionSealed.because(format!("{fault}; correct the date, or grant {who} the backfill action")))
        })
    }

    /// Whether `who` may swap everything below `prefix` of the main bucket.
    pub fn admit_replace(&self, who: &Principal, prefix: &str) -> Result<()> {
        let on = Resource::main(prefix);
        self.require_under(who, Action::Write, on)?;
        if let Some(zone) = self.zones.under(prefix).find(|zone| zone.immutable) {
            return Err(Code::ImmutableObject.because(format!(
                "{on} reaches into immutable zone {}, where nothing is replaced; choose a prefix in a mutable zone",
                zone.name
            )));
        }
        self.require_under(who, Action::Delete, on)?;
        match self.zones.under(prefix).next() {
            Some(_) => Ok(()),
            None => Err(self.zones.outside(prefix, Shape::Folder)),
        }
    }
}

const WRITTEN_ONCE: &str = "Write under a new name. For a retried task, run every attempt under `lakegate txn run`, \
                            so that only the one that succeeds lands.";
const UNDELETABLE: &str = "Append instead of overwriting; only `lakegate erase request` can remove a file here.";
const HELD: &str = "It can change once an admin runs `lakegate hold release`.";

fn unchangeable(attempt: &Attempt, entry: &Entry, why: &str, remedy: &str) -> Error {
    let change = if attempt.op == Op::Delete { "deleted" } else { "replaced" };
    let written = match entry.object.origin {
        // Such a file is only supposed, for an explanation.
        _ if entry.version == Version(0) => String::new(),
        Origin::Gateway => format!("was written by {} at {:.0} and ", entry.principal, entry.time),
        Origin::Adopted | Origin::Outside => format!("was written directly to the bucket at {:.0} and ", entry.time),
    };
    Code::ImmutableObject.because(format!("{} cannot be {change}: it {written}{why}. {remedy}", attempt.on))
}

fn require_transaction(attempt: &Attempt, zone: Option<&Zone>) -> Result<()> {
    match zone.filter(|zone| zone.transactions_required && !attempt.in_transaction) {
        None => Ok(()),
        Some(zone) => Err(Code::TransactionRequired.because(format!(
            "zone {} changes only in transactions; run the job as `lakegate txn run -- COMMAND`",
            zone.name
        ))),
    }
}
