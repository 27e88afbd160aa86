//! The rules' decisions put into words, for `rules explain` and `rules who`.

use serde::{Deserialize, Serialize};

use super::grants::Grant;
use super::{Attempt, Facts, Kind, Op, Resource, Route, Rules, Verdict, spelling};
use crate::model::{Action, Conditions, Principal, Time, units};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Explanation {
    pub allowed: bool,
    pub reason: String,
}

/// What one principal may do below a prefix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Access {
    pub principal: Principal,
    /// The actions that it has on at least one key.
    pub actions: Vec<Action>,
    /// Those of them that it does not have on every key.
    pub partial: Vec<Action>,
}

impl Rules {
    /// Everyone who may do anything below `prefix`, root included.
    pub fn who(&self, prefix: Resource) -> Vec<Access> {
        let access = self.principals().into_iter().map(|principal| {
            let holdings = self.holdings(&principal);
            let actions: Vec<_> = Action::ALL.into_iter().filter(|action| holdings.reaches(*action, prefix)).collect();
            let partial = actions.iter().copied().filter(|action| !holdings.covers(*action, prefix)).collect();
            Access { principal, actions, partial }
        });
        access.filter(|access| !access.actions.is_empty()).collect()
    }

    /// The folders of the main bucket at which access may change: the zones, and where each pattern starts.
    pub fn landmarks(&self) -> Vec<String> {
        let patterns = self.grants.iter().flat_map(|grant| &grant.on).filter(|pattern| pattern.applies_in(None));
        let folders = patterns.filter_map(|pattern| Some(&pattern.lead()[..=pattern.lead().rfind('/')?]));
        let zones = self.zones().iter().map(|zone| zone.prefix.as_str());
        zones.chain(folders).map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    pub fn explain(&self, who: &Principal, action: Action, on: Resource) -> Explanation {
        let by_grant =
            Explanation { allowed: self.allows(who, action, on), reason: self.deciding_grant(who, action, on) };
        match action {
            Action::Write => self.explain_change(who, on, Op::Write { size: None }, by_grant),
            Action::Delete => self.explain_change(who, on, Op::Delete, by_grant),
            _ => by_grant,
        }
    }

    fn deciding_grant(&self, who: &Principal, action: Action, on: Resource) -> String {
        let holdings = self.holdings(who);
        let find = |verb: &str, actions: fn(&Grant) -> &[Action]| {
            holdings.grants().filter(|grant| actions(grant).contains(&action)).find_map(|grant| {
                let pattern = &grant.on.iter().find(|pattern| pattern.matches(on))?.text;
                let (line, to) = (grant.line, grant.to.join(", "));
                Some(format!("the grant on line {line} {verb} {action} on {pattern} to {to}"))
            })
        };
        if on.is_reserved() {
            "the gateway keeps this key for itself".to_owned()
        } else if who.is_root() {
            "root has every action".to_owned()
        } else if self.groups.iter().any(|group| group == who.as_str()) {
            format!("{who} is a group; ask about one of its members")
        } else if !self.knows(who) {
            let meant = spelling::closest(who.as_str(), self.principals.keys().map(Principal::as_str));
            let meant = meant.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
            format!("no grant or group names {who}{meant}")
        } else if let Some(reason) =
            find("denies", |grant| &grant.deny).or_else(|| find("allows", |grant| &grant.allow))
        {
            reason
        } else if holdings.reaches(action, on) {
            format!("no grant allows {who} {action} on {on} itself, only on some keys below it")
        } else {
            format!("no grant allows {who} {action} on {on}")
        }
    }

    /// Adds what the zone says. With no clock and no catalog here, the landing window is only mentioned.
    fn explain_change(&self, who: &Principal, on: Resource, op: Op, by_grant: Explanation) -> Explanation {
        let zone = self.zones.at(on);
        let now = zone.and_then(|zone| zone.period_of(on.key)).map_or(Time::UNIX_EPOCH, |period| period.start);
        let attempt = Attempt { who, on, op, conditions: &Conditions::default(), in_transaction: true, now };
        let Explanation { allowed: granted, reason } = by_grant;
        let verdict = |allowed, reason| Explanation { allowed, reason };
        let permit = match self.admit(&attempt, &Facts::default()) {
            Ok(Verdict::Permit(permit)) if granted || permit.kind() != Kind::Data => permit,
            Err(refusal) if granted && refusal.code != crate::model::Code::PartitionSealed => {
                return verdict(false, format!("{reason}, but {}", refusal.message));
            }
            _ => return verdict(granted, reason),
        };
        let Some(zone) = zone else { return verdict(true, reason) };
        let name = &zone.name;
        if op == Op::Delete && self.is_protected(on.key) {
            return verdict(
                false,
                format!("{reason}, but zone {name} is immutable, so nobody may delete a file there"),
            );
        }
        let mut notes = vec![match permit.route() {
            Route::Private => format!("this key stays private to {who}, which may write at or below its folder"),
            Route::Lake if granted => reason,
            Route::Lake => format!("{who} may write this key, and it is not data, so no delete grant is needed"),
        }];
        if let Some(refusal) = permit.tolerated() {
            notes.push(format!("the prefix is migrating, or else {}", refusal.message));
        }
        if self.is_protected(on.key) {
            notes.push(format!("zone {name} is immutable, so only while the key is new"));
        }
        if zone.transactions_required {
            notes.push(format!("zone {name} changes only in transactions"));
        }
        let windowed = op != Op::Delete && permit.kind() == Kind::Data && !self.allows(who, Action::Backfill, on);
        if let Some(window) = zone.landing_window.filter(|_| windowed) {
            notes.push(format!("the path's date must be within {} of the write", units::show_duration(window)));
        }
        verdict(true, notes.join("; "))
    }
}
