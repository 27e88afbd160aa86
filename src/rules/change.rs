//! What a change of rules could take away. No change may free a file that is written once.

use super::{Rules, Zone};

impl Rules {
    /// Prefixes, none inside another, outside which every key that these rules protect is protected by `next` too.
    pub fn prefixes_at_risk(&self, next: &Rules) -> Vec<String> {
        // Between these boundaries neither set of rules changes zone, and `next` does not start migrating.
        let zones = self.zones.iter().chain(next.zones());
        let boundaries = zones.flat_map(|zone| std::iter::once(&zone.prefix).chain(&zone.migrating));
        let at_risk = boundaries.filter(|prefix| {
            let protecting = |zone: &&Zone| zone.immutable && !zone.is_migrating(prefix);
            let Some(before) = self.zone_of(prefix).filter(protecting) else { return false };
            next.zone_of(prefix).filter(protecting).is_none_or(|after| names_more(after, before))
        });
        outermost(at_risk.cloned().collect())
    }
}

/// Whether `after` could take for scratch or bookkeeping a key that is data in `before`.
fn names_more(after: &Zone, before: &Zone) -> bool {
    let known =
        |name| after.prefix == before.prefix && before.scratch.iter().chain(&before.bookkeeping).any(|n| n == name);
    !after.scratch.iter().chain(&after.bookkeeping).all(known)
}

pub fn outermost(mut prefixes: Vec<String>) -> Vec<String> {
    prefixes.sort();
    prefixes.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
    prefixes
}
