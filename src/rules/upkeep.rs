//! What the gateway's own compaction and retention may change. They need no grant to write, and break no zone.

use super::layout::Shape;
use super::{Kind, Permit, Resource, Rules};
use crate::model::{Code, Result, Time};

impl Rules {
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

    /// Admits a file that a compaction wrote. Holds are the caller's to check.
    pub fn admit_upkeep(&self, key: &str) -> Result<Permit> {
        self.require_rewritable(key)?;
        self.zones.check_layout(key, Shape::File)?;
        match self.kind(Resource::main(key)) {
            Kind::Data => Ok(Permit::for_upkeep(Kind::Data)),
            _ => {
                Err(Code::LayoutViolation
                    .because(format!("{key} would be scratch or bookkeeping; choose another prefix")))
            }
        }
    }

    /// Admits taking away a file that is there, or putting it back, whatever the layout is today.
    pub fn admit_removal(&self, key: &str) -> Result<Permit> {
        self.require_mutable(key).map(|()| Permit::for_upkeep(self.kind(Resource::main(key))))
    }

    /// Whether all of the time that a file's or a folder's path names is further back than its zone keeps.
    pub fn has_expired(&self, path: &str, now: Time) -> bool {
        let dated = self.zone_of(path).and_then(|zone| zone.expire_after.zip(zone.period_of(path)));
        dated.is_some_and(|(keep, period)| period.end <= now - keep)
    }
}
