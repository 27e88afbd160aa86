//! The part of admission that says what each kind of the gateway's own work may do. Whatever is not listed is refused.

use super::layout::Shape;
use super::{Approval, Attempt, Authority, Facts, Kind, Op, Resource, Rules};
use crate::model::{Action, Code, Error, MERGED_NAME, Result, Time, folder_of};

impl Rules {
    pub(super) fn admit_own_work(&self, attempt: &Attempt, facts: &Facts) -> Result<()> {
        use Authority::{Acknowledgement, Adoption, Compaction, Copy, Erasure, Expiry, History, Outside};
        let &Attempt { by, on, op, now, .. } = attempt;
        let adds = op.writes() && (facts.committed.is_none() || facts.is_absorbed);
        let require = |action| self.require(&by.principal(), action, on);
        match (by, op) {
            (History, Op::Collect { ended }) if self.history_has_ended(on, ended, now) => Ok(()),
            (Acknowledgement(who), Op::Delete | Op::Retire | Op::Collect { .. }) => {
                self.require_under(who, Action::Admin, Resource::main(""))
            }
            _ if on.bucket.is_some() => Err(beyond_authority(attempt)),
            (Compaction(_) | Copy(_), _) if adds => {
                upkeep_actions(by).iter().copied().try_for_each(require)?;
                self.require_output(on.key)
            }
            (Compaction(_) | Copy(_), Op::Delete) => {
                require(Action::Maintain).and_then(|()| self.require_mutable(on.key))
            }
            (Expiry(_), Op::Delete) if self.is_expired(on.key, now) => {
                require(Action::Maintain).and_then(|()| self.require_mutable(on.key))
            }
            (Adoption(_), _) if adds || op == Op::Hash => require(Action::Admin),
            (Outside, Op::Write { .. } | Op::Delete | Op::Collect { .. }) if self.is_migrating(on.key) => Ok(()),
            (Erasure(_), _) if !adds && follows_rows(facts.erasure, on.key) => self.admit_following(attempt, facts),
            (Erasure(_), _) => {
                let approval = require_approval(facts.erasure, on.key, now)?;
                match (approval.by_row, op) {
                    (false, Op::Erase | Op::Delete | Op::Retire) => {
                        self.require_unretained(on.key, facts.committed_at, approval.expired_by, now)
                    }
                    (true, Op::Erase | Op::Upload) => self.require_row_erasure(on.key, true),
                    (true, Op::Write { .. }) if !adds => self.require_row_erasure(on.key, true),
                    _ => Err(beyond_authority(attempt)),
                }
            }
            _ => Err(beyond_authority(attempt)),
        }
    }

    /// An erasure reaches a merged file outside its scope only if its two principals could have erased that as well.
    fn admit_following(&self, attempt: &Attempt, facts: &Facts) -> Result<()> {
        let &Attempt { on, op, now, .. } = attempt;
        let approval = require_approval(facts.erasure, facts.erasure.map_or("", |it| it.prefix), now)?;
        [approval.requester, approval.approver].into_iter().try_for_each(|who| self.require(who, Action::Erase, on))?;
        self.require_mutable(on.key)?;
        match op {
            Op::Upload | Op::Write { .. } | Op::Erase => self.require_row_erasure(on.key, true),
            Op::Delete if !approval.by_row => Ok(()),
            _ => Err(beyond_authority(attempt)),
        }
    }

    /// The caller's grant is asked for at the names whose rows go, and not here.
    pub(super) fn admit_trim(&self, attempt: &Attempt, facts: &Facts) -> Result<()> {
        if facts.committed.is_none_or(|entry| entry.object.merged.is_none()) {
            return Err(beyond_authority(attempt));
        }
        self.require_mutable(attempt.on.key).and_then(|()| require_unheld(facts.hold))
    }

    /// Refuses at once a compaction or a copy that could write nothing in `folder`. `hold` describes one that covers it.
    pub fn require_compactable(&self, by: &Authority, folder: &str, hold: Option<&str>) -> Result<()> {
        for action in upkeep_actions(by) {
            self.require_under(&by.principal(), *action, Resource::main(folder))?;
        }
        self.require_rewritable(folder).and_then(|()| require_unheld(hold))
    }

    /// Requires a key or a folder to lie in a mutable zone, out of the reach of direct jobs. One that replaced a file
    /// while it was being merged would double its rows.
    pub fn require_rewritable(&self, path: &str) -> Result<()> {
        self.require_mutable(path)?;
        self.migrating_under(path).into_iter().find(|prefix| self.is_migrating(prefix)).map_or(Ok(()), |prefix| {
            Err(Code::InvalidRequest.because(format!(
                "{prefix} is migrating, so jobs still write it directly; compact it after its cutover"
            )))
        })
    }

    fn require_mutable(&self, path: &str) -> Result<()> {
        match self.zone_of(path) {
            Some(zone) if zone.immutable => Err(Code::ImmutableObject.because(format!(
                "{path} lies in immutable zone {}, which is never rewritten; compact it with --into PREFIX in a \
                 mutable zone",
                zone.name
            ))),
            Some(_) => Ok(()),
            None => Err(self.zones.outside(path, Shape::Folder)),
        }
    }

    fn require_output(&self, key: &str) -> Result<()> {
        self.require_rewritable(key)?;
        self.zones.check_layout(key, Shape::File)?;
        if self.kind(Resource::main(key)) == Kind::Data {
            return Ok(());
        }
        Err(Code::LayoutViolation.because(format!("{key} would be scratch or bookkeeping; choose another prefix")))
    }

    /// Whether the zone no longer keeps a version that was replaced or deleted at `ended`.
    pub fn history_has_ended(&self, on: Resource, ended: Time, now: Time) -> bool {
        self.history(on).is_some_and(|history| ended + history <= now)
    }

    /// Whether retention drops this key. Markers and flags have no place in a layout, and go with their folder.
    pub fn is_expired(&self, key: &str, now: Time) -> bool {
        self.has_expired(if self.kind(Resource::main(key)) == Kind::Data { key } else { folder_of(key) }, now)
    }

    /// Whether all of the time that a file's or a folder's path names is further back than its zone keeps.
    pub fn has_expired(&self, path: &str, now: Time) -> bool {
        let dated = self.zone_of(path).and_then(|zone| zone.expire_after.zip(zone.period_of(path)));
        dated.is_some_and(|(keep, period)| period.end <= now - keep)
    }
}

/// Whether the key is a merged file's, outside the scope of an erasure that is after rows. A disposal is not.
fn follows_rows(erasure: Option<Approval>, key: &str) -> bool {
    key[folder_of(key).len()..].starts_with(MERGED_NAME)
        && erasure.is_some_and(|it| it.expired_by.is_none() && !it.covers(key))
}

/// A merge in place changes no row. A copy brings rows from elsewhere, as a write does.
fn upkeep_actions(by: &Authority) -> &'static [Action] {
    if matches!(by, Authority::Copy(_)) { &[Action::Maintain, Action::Write] } else { &[Action::Maintain] }
}

pub(super) fn require_unheld(hold: Option<&str>) -> Result<()> {
    hold.map_or(Ok(()), |hold| {
        Err(Code::ImmutableObject
            .because(format!("{hold} keeps it as it is until an admin runs `lakegate hold release`")))
    })
}

/// Requires two principals to have agreed to an erasure of `key`, and its delay to be over.
pub(super) fn require_approval<'a>(erasure: Option<Approval<'a>>, key: &str, now: Time) -> Result<Approval<'a>> {
    let approval = erasure.filter(|it| it.covers(key) && it.requester != it.approver && it.not_before <= now);
    approval.ok_or_else(|| Code::AccessDenied.because(format!("no erasure that is approved and due covers {key}")))
}

pub(super) fn beyond_authority(Attempt { by, on, op, .. }: &Attempt) -> Error {
    let work = match by {
        Authority::Caller(_) => "a client's request",
        Authority::Compaction(_) => "a compaction",
        Authority::Copy(_) => "a copy",
        Authority::Expiry(_) => "an expiry",
        Authority::History => "the end of a history",
        Authority::Adoption(_) => "an adoption",
        Authority::Outside => "a direct write",
        Authority::Acknowledgement(_) => "an acknowledgement",
        Authority::Erasure(_) => "this erasure",
    };
    let deed = match op {
        Op::Upload | Op::Stage { .. } | Op::Write { .. } => "write",
        Op::Delete => "delete",
        Op::Trim => "take rows out of",
        Op::Tag => "tag",
        Op::Hash => "record a hash of",
        Op::Collect { .. } => "give up an old version of",
        Op::Retire => "retire",
        Op::Erase => "erase",
    };
    Code::AccessDenied.because(format!("under the rules in force, {work} may not {deed} {on}"))
}
