//! Judges an entry before a replay applies it, by the lake as the entry before left it. Hashes and signatures show who
//! wrote an entry; this shows whether it was allowed. A violation is noted, and the entry still applies.

mod records;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use crate::model::{
    Address, BucketId, Error, Object, ObjectKey, Origin, RESERVED_PREFIX, Result, Time, Version, limits,
};
use crate::rules::{ADMISSION, Authority, Kind, Op, Resource, Rules};
use crate::store::catalog::{
    ENDED, ERASURES, ErasureTarget, FindingKind, LIVE, Policy, Table, VIOLATIONS, Violation, merged_into,
};
use crate::store::ledger::{Change, Header, Line, Record, segment};
use crate::store::wait::LATEST;
use crate::store::{Proposal, Tx, unless_refused};

/// The highest version of the admission that a replayed entry had. A later entry cannot choose a lower one.
const REPLAYED_ADMISSION: Table<u32> = Table::new("replayed-admission");

/// A change is admitted before its entry gets a time; in a large commit, long before.
const ADMISSION_LEAD: Duration = Duration::from_mins(15);

struct Judge<'a> {
    tx: &'a Tx,
    policy: &'a Policy,
    header: &'a Header,
    admission: u32,
    by: Authority,
    time: Time,
    /// What the gateway took the time to be.
    clock: Time,
    /// The current files that the entry records as erased, with what takes their place.
    erased: HashMap<&'a str, Option<&'a Object>>,
    /// The current files and the old versions that it acknowledges as missing.
    lost: HashSet<(&'a str, Option<Version>)>,
    /// The files that it says it takes rows out of, and those that have the rows of a name that it changes.
    trimmed: HashSet<&'a str>,
    absorbing: HashSet<ObjectKey>,
}

impl Tx {
    /// Notes the entry's violations, and gives the keys of the immutable files that it erases or acknowledges.
    pub(super) async fn judge(&mut self, header: &Header, line: &Line, changes: &[Change]) -> Result<Vec<String>> {
        let before = REPLAYED_ADMISSION.row().get(self).await?.unwrap_or(0);
        let admission = before.max(header.admission.unwrap_or(0).min(ADMISSION));
        if admission > before {
            REPLAYED_ADMISSION.row().put(self, &admission)?;
        }
        let (mut refusals, mut losses) = (Vec::new(), Vec::new());
        if header.admission > Some(ADMISSION) {
            refusals.push((segment::FOLDER.to_owned(), "needs a newer lakegate to judge it".to_owned()));
        }
        if header.time < self.head.time || header.clock.is_some() && believed_clock(header, self.head.time).is_none() {
            refusals.push((segment::FOLDER.to_owned(), "has a time that cannot follow the entry before".to_owned()));
        }
        match unless_refused(self.store.policy_at(&self.head, self, bounded(header.time)).await)? {
            Ok(policy) => {
                let judge = Judge::new(self, &policy, header, admission, changes).await?;
                refusals.extend(judge.refusals(changes).await?);
                losses.extend(changes.iter().filter_map(|change| judge.loss(change)));
            }
            // Only the first entry follows no rules. The entry that spoilt them is a violation already.
            Err(_) if header.version > Version(1) => {}
            Err(_) => refusals.extend(new_rules(changes).and_then(Result::err).map(unreadable_rules)),
        }
        let entry = if refusals.is_empty() { return Ok(losses) } else { line.hash() };
        // The first refusal at a key is the one that is kept.
        for (key, how) in refusals.into_iter().rev() {
            let Header { version, principal, time, .. } = header;
            let mut detail = format!("{version}, by {principal} at {time:.0}, {how}");
            detail.truncate(detail.floor_char_boundary(limits::NOTE_BYTES));
            let key = key[..key.floor_char_boundary(2 * limits::KEY_BYTES)].to_owned();
            let row = VIOLATIONS.row().number(version.0).bytes(&key);
            row.put(self, &Violation { version: *version, entry, key, detail })?;
        }
        Ok(losses)
    }
}

impl<'a> Judge<'a> {
    async fn new(
        tx: &'a Tx,
        policy: &'a Policy,
        header: &'a Header,
        admission: u32,
        changes: &'a [Change],
    ) -> Result<Self> {
        let (mut erased, mut lost, mut erasure) = (HashMap::new(), HashSet::new(), None);
        let mut trimmed = HashSet::new();
        for change in changes {
            match change {
                Change::Record(Record::Trim { key }) => drop(trimmed.insert(key.as_str())),
                Change::Erase(it) => {
                    erasure = Some(it.erasure);
                    erased.extend((it.until == header.version).then(|| (it.key.as_str(), it.after.as_deref())));
                }
                Change::Record(Record::Acknowledge { finding, .. }) if finding.kind == FindingKind::Missing => {
                    lost.insert((finding.key.as_str(), finding.until));
                }
                _ => {}
            }
        }
        let mut absorbing = HashSet::new();
        for change in if trimmed.is_empty() { &[] } else { changes } {
            if let Change::Put { bucket, key, .. } | Change::Delete { bucket, key } = change
                && bucket.is_main()
            {
                absorbing.extend(merged_into(tx, key).await?);
            }
        }
        let who = header.principal.clone();
        let by = match (header.authority, erasure) {
            (Some(recorded), _) if admission > 0 => recorded.with_principal(who),
            // An entry without a version of the admission shows its authority only by what it does.
            (_, Some(id)) if admission == 0 => Authority::Erasure(id),
            _ if admission == 0 && lost.iter().any(|(_, until)| until.is_none()) => Authority::Acknowledgement(who),
            _ => Authority::Caller(who),
        };
        let time = bounded(header.time.max(tx.head.time));
        let clock = believed_clock(header, tx.head.time).map_or(time, bounded);
        Ok(Self { tx, policy, header, admission, by, time, clock, erased, lost, trimmed, absorbing })
    }

    /// Each key at which the entry does what it must not, and how.
    async fn refusals(&self, changes: &[Change]) -> Result<Vec<(String, String)>> {
        let mut refusals = Vec::new();
        for change in changes {
            let refusal = match change {
                Change::Record(record) => self.judge_record(record).await?,
                _ => self.judge_file(change).await?,
            };
            refusals.extend(refusal);
            tokio::task::coop::consume_budget().await;
        }
        match new_rules(changes) {
            Some(Ok(next)) => {
                if let Err(refusal) = unless_refused(self.tx.admit_rules(&self.policy.rules, &next).await)? {
                    let key = refusal.keys.first().cloned().unwrap_or_else(|| segment::FOLDER.to_owned());
                    refusals.push((key, format!("changed the rules, which was not allowed: {}", refusal.message)));
                }
            }
            Some(Err(mistake)) => refusals.push(unreadable_rules(mistake)),
            None => {}
        }
        Ok(refusals)
    }

    async fn judge_file(&self, change: &Change) -> Result<Option<(String, String)>> {
        let at = |bucket: &BucketId, key: &ObjectKey| Address { bucket: *bucket, key: key.clone() };
        let (address, op, deed) = match change {
            Change::Put { bucket, key, .. } | Change::Delete { bucket, key } if self.trimmed.contains(key.as_str()) => {
                (at(bucket, key), Op::Trim, "took rows out of it")
            }
            Change::Put { bucket, key, object, .. } => (at(bucket, key), Op::Write { size: object.size }, "wrote it"),
            Change::Delete { bucket, key } => (at(bucket, key), Op::Delete, "deleted it"),
            Change::ObjectTags { bucket, key, .. } => (at(bucket, key), Op::Tag, "tagged it"),
            Change::Hashed { key, .. } => (at(&BucketId::MAIN, key), Op::Hash, "gave it a digest"),
            Change::Retire { key, .. } => (at(&BucketId::MAIN, key), Op::Retire, "retired it"),
            Change::Erase(erased) => (at(&BucketId::MAIN, &erased.key), Op::Erase, "erased it"),
            Change::Collect { bucket, key, until, .. } => {
                let ended = ENDED.ended(&at(bucket, key), *until).get(self.tx).await?;
                let ended = ended.map_or(self.time, |ended| bounded(ended.time));
                (at(bucket, key), Op::Collect { ended }, "gave up an old version of it")
            }
            Change::Parts { .. } | Change::Vanished { .. } | Change::Record(_) => return Ok(None),
        };
        let mut outcome = self.admit(&address, op, self.time).await?;
        for earlier in [self.clock, self.clock - ADMISSION_LEAD] {
            if outcome.is_err() && self.admit(&address, op, earlier).await?.is_ok() {
                outcome = Ok(());
            }
        }
        let why = match outcome {
            Ok(()) => self.mismatch(&address, change).await?.map(str::to_owned),
            Err(refusal) => Some(refusal.message),
        };
        Ok(why.map(|why| (self.policy.name_of(&address), format!("{deed}, which was not allowed: {why}"))))
    }

    /// The ledger does not hold a file's columns or a request's conditions, so those count as met.
    async fn admit(&self, address: &Address, op: Op, now: Time) -> Result<Result<()>> {
        let proposal = Proposal { by: &self.by, address, op, request: None, schema: Some(Ok(())) };
        unless_refused(self.policy_at(now).await?.admit_recorded(self.tx, self.admission, proposal, now).await)
    }

    async fn policy_at(&self, time: Time) -> Result<std::sync::Arc<Policy>> {
        self.tx.store.policy_at(&self.tx.head, self.tx, time).await
    }

    /// How a change that its authority allows disagrees with the rest of its entry, or with the file.
    async fn mismatch(&self, address: &Address, change: &Change) -> Result<Option<&'static str>> {
        if matches!(self.by, Authority::Acknowledgement(_)) {
            let until = match change {
                Change::Collect { until, .. } if *until != self.header.version => Some(*until),
                _ => None,
            };
            if !self.lost.contains(&(&self.policy.name_of(address), until)) {
                return Ok(Some("the entry does not acknowledge it as missing"));
            }
        }
        let replacement = match change {
            Change::Put { object, modified: Some(_), .. } if object.origin == Origin::Gateway => {
                return Ok(Some("only a file that was found in the bucket has a time of its own"));
            }
            Change::Put { object, .. } => Some(&**object),
            Change::Delete { .. } => None,
            Change::Hashed { content, .. } => {
                let file = LIVE.at(address).get(self.tx).await?.map(|entry| entry.object);
                let is_unhashed = file.is_some_and(|file| file.content == *content && file.sha256.is_none());
                return Ok((!is_unhashed).then_some("the key held no such file that lacked one"));
            }
            Change::Erase(erased) => {
                // Outside its scope, an erasure of whole files takes their rows out of a merged one.
                let is_asked = |target: &ErasureTarget| match erased.after {
                    Some(_) => target.column.is_some() || !target.covers(&erased.key),
                    None => target.column.is_none(),
                };
                let erasure = ERASURES.of(erased.erasure).get(self.tx).await?;
                let fits =
                    self.by == Authority::Erasure(erased.erasure) && erasure.is_some_and(|it| is_asked(&it.target));
                return Ok((!fits).then_some("that is not what its erasure asked for"));
            }
            _ => return Ok(None),
        };
        Ok(match self.by {
            Authority::Erasure(_) if self.erased.get(address.key.as_str()) != Some(&replacement) => {
                Some("the entry does not record that as an erasure")
            }
            _ if self.trimmed.contains(address.key.as_str())
                && !(address.bucket.is_main() && self.absorbing.contains(&address.key)) =>
            {
                Some("the entry changes no name that it has absorbed")
            }
            _ => None,
        })
    }

    fn loss(&self, change: &Change) -> Option<String> {
        let key = match change {
            Change::Erase(erased) => erased.key.as_str(),
            Change::Record(Record::Acknowledge { finding, .. }) if finding.kind != FindingKind::Unrecorded => {
                &finding.key
            }
            _ => return None,
        };
        let (rules, on) = (&self.policy.rules, Resource::parse(key));
        let is_immutable = on.bucket.is_none()
            && !key.starts_with(RESERVED_PREFIX)
            && rules.zone_of(key).is_some_and(|it| it.immutable);
        let has_bytes = matches!(change, Change::Erase(erased) if erased.size > 0);
        let is_file = rules.kind(on) == Kind::Data || rules.kind(on) == Kind::Marker && has_bytes;
        (is_immutable && is_file).then(|| key.to_owned())
    }
}

/// The rules that an entry sets, if it does.
fn new_rules(changes: &[Change]) -> Option<Result<Rules>> {
    let pieces = changes.iter().filter_map(|change| match change {
        Change::Record(Record::Rules { piece, text }) => Some((*piece, text.as_str())),
        _ => None,
    });
    let pieces: BTreeMap<_, _> = pieces.collect();
    (!pieces.is_empty()).then(|| Rules::parse_past(&pieces.into_values().collect::<String>()))
}

fn unreadable_rules(mistake: Error) -> (String, String) {
    (
        segment::FOLDER.to_owned(),
        format!("set rules that cannot be read, so nothing after it is judged: {}", mistake.message),
    )
}

/// A gateway records its clock only when that is behind, and then gives the entry the time of the one before.
fn believed_clock(header: &Header, before: Time) -> Option<Time> {
    header.clock.filter(|clock| *clock < before && header.time == before)
}

fn bounded(time: Time) -> Time {
    time.clamp(Time::UNIX_EPOCH, LATEST)
}
