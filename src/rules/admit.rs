//! Decides one write or delete.

use super::access::denied;
use super::kind::{Class, destination};
use super::layout::Shape;
use super::{Kind, Resource, Rules, Zone};
use crate::model::{Action, Code, Conditions, Entry, Error, Origin, Principal, Result, Time, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The size is `None` until it is known.
    Write {
        size: Option<u64>,
    },
    Delete,
}

pub struct Attempt<'a> {
    pub who: &'a Principal,
    pub on: Resource<'a>,
    pub op: Op,
    pub conditions: &'a Conditions,
    pub in_transaction: bool,
    pub now: Time,
}

#[derive(Default)]
pub struct Facts<'a> {
    /// What the caller sees at the key, overlays included.
    pub visible: Option<&'a Entry>,
    /// What the live catalog holds.
    pub committed: Option<&'a Entry>,
    /// Describes a hold that covers the key.
    pub hold: Option<&'a str>,
    /// Why the key may never be written again.
    pub retired: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Lake,
    /// The principal's scratch overlay.
    Private,
}

#[derive(Debug)]
pub enum Verdict {
    Permit(Permit),
    /// Harmless if the bytes equal those already there, and otherwise this error.
    OnlyRepeat(Error),
}

impl Verdict {
    /// For a change that cannot be a repeat.
    pub fn permit(self) -> Result<Permit> {
        match self {
            Self::Permit(permit) => Ok(permit),
            Self::OnlyRepeat(refusal) => Err(refusal),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Permit {
    route: Route,
    kind: Kind,
    tolerated: Option<Error>,
}

impl Permit {
    pub(super) fn for_upkeep(kind: Kind) -> Self {
        Self { route: Route::Lake, kind, tolerated: None }
    }

    pub fn route(&self) -> Route {
        self.route
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The refusal that was waived because the prefix is migrating.
    pub fn tolerated(&self) -> Option<&Error> {
        self.tolerated.as_ref()
    }
}

impl Rules {
    /// Checks, in order: the grant, the layout, the need for a transaction, the client's conditions, retirement,
    /// holds and immutability, and the landing window.
    pub fn admit(&self, attempt: &Attempt, facts: &Facts) -> Result<Verdict> {
        let &Attempt { who, on, op, .. } = attempt;
        let class = self.zones.classify(on);
        let zone = self.zones.at(on);
        let route = self.authorize(attempt, class, facts)?;
        let mut permit = Permit { route, kind: class.kind, tolerated: None };
        let migrating = zone.is_some_and(|zone| zone.is_migrating(on.key));

        match op {
            Op::Write { size } => {
                if on.bucket.is_none() {
                    match self.zones.check_form(on.key, class, size) {
                        Err(refusal) if migrating => permit.tolerated = Some(refusal),
                        checked => checked?,
                    }
                }
                require_transaction(attempt, zone)?;
                attempt.conditions.check_write(facts.visible)?;
                if let Some(why) = facts.retired {
                    return Err(Code::ImmutableObject.because(format!("{on} can never be written again: {why}")));
                }
            }
            Op::Delete => {
                if route == Route::Lake && facts.committed.is_some() {
                    require_transaction(attempt, zone)?;
                }
                attempt.conditions.check_delete(facts.visible)?;
            }
        }

        if let Some(entry) = facts.committed.filter(|_| route == Route::Lake) {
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
            let could_repeat = entry.principal == *who
                && matches!(op, Op::Write { size } if size.is_none_or(|size| size == entry.object.size));
            match refusal {
                Some(refusal) if migrating && hold.is_none() => permit.tolerated = permit.tolerated.or(Some(refusal)),
                Some(refusal) if could_repeat => return Ok(Verdict::OnlyRepeat(refusal)),
                Some(refusal) => return Err(refusal),
                None => {}
            }
        }

        if op != Op::Delete && zone.is_some() {
            self.require_open_partition(attempt, class)?;
        }
        Ok(Verdict::Permit(permit))
    }

    /// Admits one part of an upload. What the key holds is no reason to refuse a part: completion decides that.
    pub fn admit_part(&self, who: &Principal, on: Resource, now: Time) -> Result<Permit> {
        let (class, conditions) = (self.zones.classify(on), &Conditions::default());
        let attempt = Attempt { who, on, op: Op::Write { size: None }, conditions, in_transaction: false, now };
        Ok(Permit { route: self.authorize(&attempt, class, &Facts::default())?, kind: class.kind, tolerated: None })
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

    fn authorize(&self, attempt: &Attempt, class: Class, facts: &Facts) -> Result<Route> {
        let &Attempt { who, on, op, .. } = attempt;
        let holdings = self.holdings(who);
        let route = self.route_of(who, on, class);
        let may = |action| holdings.allows(action, on);
        let granted = match (op, route) {
            (Op::Write { .. }, Route::Lake) => may(Action::Write),
            (Op::Write { .. }, Route::Private) => {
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
            Op::Write { .. } => Err(denied(who, Action::Write, on)),
        }
    }

    fn require_open_partition(&self, attempt: &Attempt, class: Class) -> Result<()> {
        let &Attempt { who, on, now, .. } = attempt;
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
    let writer = match entry.object.origin {
        Origin::Gateway => format!("by {}", entry.principal),
        Origin::Adopted | Origin::Outside => "directly to the bucket".to_owned(),
    };
    Code::ImmutableObject.because(format!(
        "{} cannot be {change}: it was written {writer} at {:.0} and {why}. {remedy}",
        attempt.on, entry.time
    ))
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
