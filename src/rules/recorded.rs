//! What an entry of the ledger records of its admission, and how a replay judges it again.

use serde::{Deserialize, Serialize};

use super::kind::is_named;
use super::own_work::{beyond_authority, require_approval, require_unheld};
use super::{Attempt, Authority, Facts, Kind, Op, Route, Rules, Zone};
use crate::model::{Code, Id, Principal, Result};

/// The version of [`Rules::admit`], which new entries record. Once a release has recorded it, a check that would
/// refuse what that release allowed needs a new version, or honest lakes would stop verifying.
pub const ADMISSION: u32 = 1;

/// An [`Authority`] as the ledger stores it, beside the entry's principal. Add variants, and change none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordedAuthority {
    Caller,
    Compaction,
    Copy,
    Expiry,
    History,
    Adoption,
    Outside,
    Acknowledgement,
    Erasure(Id),
}

impl From<&Authority> for RecordedAuthority {
    fn from(authority: &Authority) -> Self {
        match authority {
            Authority::Caller(_) => Self::Caller,
            Authority::Compaction(_) => Self::Compaction,
            Authority::Copy(_) => Self::Copy,
            Authority::Expiry(_) => Self::Expiry,
            Authority::History => Self::History,
            Authority::Adoption(_) => Self::Adoption,
            Authority::Outside => Self::Outside,
            Authority::Acknowledgement(_) => Self::Acknowledgement,
            Authority::Erasure(id) => Self::Erasure(*id),
        }
    }
}

impl RecordedAuthority {
    pub fn with_principal(self, who: Principal) -> Authority {
        match self {
            Self::Caller => Authority::Caller(who),
            Self::Compaction => Authority::Compaction(who),
            Self::Copy => Authority::Copy(who),
            Self::Expiry => Authority::Expiry(who),
            Self::History => Authority::History,
            Self::Adoption => Authority::Adoption(who),
            Self::Outside => Authority::Outside,
            Self::Acknowledgement => Authority::Acknowledgement(who),
            Self::Erasure(id) => Authority::Erasure(id),
        }
    }
}

impl Rules {
    /// Judges a change by the admission of this version. 0 stands for the entries that record none.
    pub fn admit_recorded(&self, admission: u32, attempt: &Attempt, facts: &Facts) -> Result<()> {
        if admission == 0 {
            return self.admit_unversioned(attempt, facts);
        }
        match self.admit(attempt, facts)?.permit()?.route() {
            Route::Lake => Ok(()),
            Route::Private => {
                Err(Code::AccessDenied.because(format!("{} could not publish {}", attempt.by.principal(), attempt.on)))
            }
        }
    }

    /// What every way of writing was held to before there was one admission.
    fn admit_unversioned(&self, attempt: &Attempt, facts: &Facts) -> Result<()> {
        let &Attempt { by, on, op, now, .. } = attempt;
        if let Some(why) = facts.retired.filter(|_| op.writes()) {
            return Err(Code::ImmutableObject.because(format!("{on} can never be written again: {why}")));
        }
        match (by, op, facts.committed) {
            // No name was absorbed then.
            (_, Op::Trim, _) => Err(beyond_authority(attempt)),
            (Authority::Erasure(_), _, _) => {
                let is_meant = match require_approval(facts.erasure, on.key, now)?.by_row {
                    true => op == Op::Erase || op.writes() && facts.committed.is_some(),
                    false => matches!(op, Op::Erase | Op::Delete | Op::Retire),
                };
                if is_meant { require_unheld(facts.hold) } else { Err(beyond_authority(attempt)) }
            }
            (_, Op::Collect { .. }, _) | (Authority::Acknowledgement(_), Op::Delete, _) => require_unheld(facts.hold),
            (_, Op::Write { .. } | Op::Delete, Some(entry)) => {
                let (class, zone) = (self.zones.classify_committed(on), self.zones.at(on));
                // A zone's own scratch names counted for committed files too.
                let is_scratch =
                    |zone: &Zone| on.key[zone.prefix.len()..].split('/').any(|it| is_named(&zone.scratch, it));
                let is_file = !zone.is_some_and(is_scratch)
                    && (class.kind == Kind::Data || (class.kind == Kind::Marker && entry.object.size > 0));
                require_unheld(facts.hold.filter(|_| is_file || !class.is_flag))?;
                match zone.filter(|zone| zone.immutable && is_file && !zone.is_migrating(on.key)) {
                    Some(zone) => {
                        Err(Code::ImmutableObject.because(format!("it lies in immutable zone {}", zone.name)))
                    }
                    None => Ok(()),
                }
            }
            (_, Op::Write { .. } | Op::Delete, None) | (_, Op::Tag | Op::Hash | Op::Retire, _) => Ok(()),
            (_, Op::Upload | Op::Stage { .. } | Op::Erase, _) => Err(beyond_authority(attempt)),
        }
    }
}
