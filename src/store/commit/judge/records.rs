//! Judges the changes that touch no file: who made them, and the order of an erasure's steps.

use std::time::Duration;

use super::{Judge, bounded};
use crate::model::{Action, BucketId, Id, Result, Time, Version};
use crate::rules::{Resource, Rules};
use crate::store::catalog::{ERASURES, Erasure, ErasureStep, ErasureTarget, LIVE, Signer, rules_at};
use crate::store::ledger::{self, Record, segment};
use crate::store::{erasure_wait, unless_refused};

/// A right is asked for, and an erasure's `not_before` worked out, just before the entry gets its time.
const RECORD_LEAD: Duration = Duration::from_mins(1);

impl Judge<'_> {
    pub(super) async fn judge_record(&self, record: &Record) -> Result<Option<(String, String)>> {
        let whole = |how: &str| Some((segment::FOLDER.to_owned(), how.to_owned()));
        Ok(match record {
            Record::Lake { .. } => whole("opened the ledger a second time"),
            Record::BucketDelete { bucket } if bucket.is_main() => whole("deleted the main bucket"),
            Record::BucketDelete { bucket } if !LIVE.row().number(bucket.0).first(self.tx, 1).await?.is_empty() => {
                whole("deleted a bucket that held files")
            }
            Record::ErasureRequest(target) => {
                let is_repeat = ERASURES.of(target.id).exists(self.tx).await?;
                let why =
                    if is_repeat { Some("its id was taken".to_owned()) } else { self.lacks_erase(target).await? };
                why.map(|why| (target.prefix.clone(), format!("requested erasure {}, but {why}", target.id)))
            }
            Record::Erasure { id, step } => self.judge_step(*id, step).await?,
            _ => match self.administered(record).filter(|_| self.admission > 0) {
                Some((deed, on)) => {
                    let why =
                        self.lacks(|rules| rules.require_under(&self.header.principal, Action::Admin, on)).await?;
                    why.and_then(|why| whole(&format!("{deed}, which was not allowed: {why}")))
                }
                None => None,
            },
        })
    }

    /// What a record does that takes an admin, and an admin of what.
    fn administered<'r>(&'r self, record: &'r Record) -> Option<(&'static str, Resource<'r>)> {
        let lake = Resource::main("");
        let bucket = |id: &BucketId| Some(Resource { bucket: self.policy.buckets.get(id)?.name.as_deref(), key: "" });
        Some(match record {
            Record::Rules { .. } => ("changed the rules", lake),
            Record::Acknowledge { .. } => ("acknowledged a finding", lake),
            Record::KeyCreate { within: None, .. } => ("issued a key that is not confined", lake),
            Record::SubjectRevoke { .. } | Record::SubjectRestore { .. } => ("revoked or restored a subject", lake),
            Record::HoldAdd { prefix, .. } => ("placed a hold", Resource::main(prefix)),
            Record::HoldRelease { id } => {
                ("released a hold", Resource::main(&self.policy.holds.iter().find(|hold| hold.id == *id)?.prefix))
            }
            Record::BucketCreate { name, .. } => ("created a bucket", Resource { bucket: Some(name), key: "" }),
            Record::BucketDelete { bucket: id } => ("deleted a bucket", bucket(id)?),
            Record::BucketTags { bucket: id, .. } => ("tagged a bucket", bucket(id)?),
            _ => return None,
        })
    }

    async fn judge_step(&self, id: Id, step: &ErasureStep) -> Result<Option<(String, String)>> {
        let Some(erasure) = ERASURES.of(id).get(self.tx).await? else {
            return Ok(Some((segment::FOLDER.to_owned(), format!("carried on erasure {id}, which nobody requested"))));
        };
        let is_open = erasure.cancelled.is_none() && erasure.ended.is_none();
        let why = match (step, erasure.not_before, erasure.started) {
            (ErasureStep::Approve { not_before, .. }, None, None) if is_open => {
                let due = self.earliest_start(&erasure).await?;
                if erasure.requested.principal == self.header.principal {
                    Some("is the one who requested it".to_owned())
                } else if *not_before < due - RECORD_LEAD {
                    Some(format!("let it start before {due:.0}, when its wait ended"))
                } else {
                    self.lacks_erase(&erasure.target).await?
                }
            }
            (ErasureStep::Start, Some(due), None) if is_open => {
                (self.time < due).then(|| format!("it was not due until {due:.0}"))
            }
            (ErasureStep::Cancel, _, None) | (ErasureStep::End { .. }, _, Some(_)) if is_open => None,
            _ => Some("that step was not its next".to_owned()),
        };
        Ok(why.map(|why| (erasure.target.prefix, format!("recorded {} of erasure {id}, but {why}", step.action()))))
    }

    async fn lacks_erase(&self, target: &ErasureTarget) -> Result<Option<String>> {
        let require = if target.exact { Rules::require } else { Rules::require_under };
        self.lacks(|rules| require(rules, &self.header.principal, Action::Erase, Resource::main(&target.prefix))).await
    }

    /// Why the entry's principal did not have a right. A grant may have ended between the check and the entry.
    async fn lacks(&self, require: impl Fn(&Rules) -> Result<()>) -> Result<Option<String>> {
        let earlier = self.policy_at(self.clock - RECORD_LEAD).await?;
        Ok(require(&earlier.rules).or_else(|_| require(&self.policy.rules)).err().map(|refusal| refusal.message))
    }

    /// When an erasure that this entry approves may start.
    async fn earliest_start(&self, erasure: &Erasure) -> Result<Time> {
        let (target, now) = (&erasure.target, self.clock);
        if self.admission > 0 {
            let approver = Signer { time: now, ..self.tx.signer(self.header).await? };
            let wait = unless_refused(erasure_wait(self.tx, erasure, &approver, self.tx.head.version).await)?;
            return Ok(wait.map_or(now, |wait| wait.until));
        }
        // Before that, a delay bound for its own length after its rules ended, and there was no other wait.
        let (mut due, mut version, mut ended) = (now, self.tx.head.version, now);
        while let Ok((since, rules)) = unless_refused(rules_at(self.tx, version).await)? {
            let inner = rules.zones().iter().filter(|zone| target.covers(&zone.prefix));
            let delays = inner.chain(rules.zone_of(&target.prefix)).filter_map(|zone| zone.erase_delay);
            due = due.max(ended + delays.max().unwrap_or_default());
            if since <= Version(1) {
                break;
            }
            (version, ended) = (Version(since.0 - 1), bounded(ledger::stamp(self.tx, since).await?.header()?.time));
        }
        Ok(due)
    }
}
