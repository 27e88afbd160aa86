//! Drops the partitions whose date is past their zone's `expire_after`. A partition goes whole or stays whole.

use std::collections::{BTreeMap, BTreeSet};

use super::obstacle::{contested, held, owner_of};
use super::{Expiry, Job, JobKind, JobState, Left, PlannedStep, Progress, end};
use crate::gate::{Caller, Gate};
use crate::model::{Action, Address, ObjectKey, Principal, Result, Time, limits, overlap};
use crate::rules::{Kind, Resource, Rules};
use crate::store::Commit;
use crate::store::catalog::{LIVE, Policy};
use crate::store::kv::Source;

/// What has expired in one folder.
#[derive(Default)]
struct Doomed {
    keys: Vec<ObjectKey>,
    /// Markers and flags are not counted.
    files: u64,
    bytes: u64,
}

fn folder_of(key: &str) -> &str {
    &key[..key.rfind('/').map_or(0, |slash| slash + 1)]
}

/// Markers and flags have no place in a layout, and go with their folder.
fn is_expired(rules: &Rules, key: &str, now: Time) -> bool {
    rules.has_expired(if rules.kind(Resource::main(key)) == Kind::Data { key } else { folder_of(key) }, now)
}

/// The folder's expired keys, or why they must stay.
async fn look(source: &dyn Source, policy: &Policy, folder: &str, now: Time) -> Result<Result<Doomed, String>> {
    let (mut pages, mut doomed) = (LIVE.in_main().bytes(folder).pages(), Doomed::default());
    while let Some(page) = pages.next(source).await? {
        for found in page.into_iter().filter(|found| !found.rest.contains(&b'/')) {
            let key = ObjectKey::new(format!("{folder}{}", String::from_utf8_lossy(&found.rest)))?;
            if !is_expired(&policy.rules, &key, now) {
                continue;
            }
            if let Some(hold) = policy.hold_on(&Address::main(key.clone())) {
                return Ok(Err(held(hold)));
            }
            doomed.files += u64::from(policy.rules.kind(Resource::main(&key)) == Kind::Data);
            doomed.bytes += found.value.object.size;
            doomed.keys.push(key);
        }
    }
    if doomed.keys.len() as u64 > limits::COMMIT_KEYS {
        return Ok(Err(format!("one commit changes at most {} keys; compact it first", limits::COMMIT_KEYS)));
    }
    let keys = doomed.keys.iter().map(ObjectKey::as_str).collect();
    Ok(owner_of(source, folder).await?.or(contested(source, folder, &keys, now).await?).map_or(Ok(doomed), Err))
}

fn may_expire(rules: &Rules, who: &Principal, folder: &str) -> bool {
    *who == Principal::gateway() || rules.require_under(who, Action::Maintain, Resource::main(folder)).is_ok()
}

impl Gate {
    /// Expires what the caller may maintain.
    pub async fn expire(&self, caller: &Caller, request: Expiry) -> Result<Job> {
        caller.require_own_key()?;
        let (policy, name) =
            (self.store.policy().await?, request.prefix.as_deref().unwrap_or_default().trim_end_matches('/'));
        crate::gate::admin::check_prefix(name)?;
        if !policy.rules.allows_somewhere(&caller.principal, Action::Maintain) {
            caller.require(&policy.rules, Action::Maintain)?;
        }
        self.expire_as(&caller.principal, name, request.dry_run).await
    }

    pub(super) async fn expire_as(&self, who: &Principal, name: &str, dry_run: bool) -> Result<Job> {
        let (rows, now) = (self.store.rows(), self.store.now());
        let mut job = Job::new(JobKind::Expire, name, who, now);
        let mut folders = self.expired_folders(who, name, now).await?;
        let mut progress = Progress { partitions: folders.len() as u64, ..Progress::default() };
        if dry_run {
            let policy = self.store.policy().await?;
            for folder in folders {
                let doomed = look(rows, &policy, &folder, now).await?;
                if let Some(Doomed { files, bytes, .. }) = count(&mut progress, &folder, doomed) {
                    job.foresee(PlannedStep { partition: folder, files, bytes, files_after: 0 });
                }
            }
            job.work.deleted = job.work.files_taken;
            job.advance(progress);
            return Ok(Job { state: JobState::Planned, ..job });
        }
        // One commit, unless there are more keys than one may change.
        loop {
            let mut tx = self.store.begin().await?;
            let (policy, mut commit, mut room) =
                (tx.policy().await?, Commit::by(who.clone()), limits::COMMIT_KEYS as usize);
            commit.message = Some(format!("retention {}", job.id));
            while let Some(folder) = folders.first().cloned() {
                let doomed = look(&tx, &policy, &folder, now).await?;
                if doomed.as_ref().is_ok_and(|doomed| doomed.keys.len() > room) {
                    break;
                }
                folders.pop_first();
                let Some(Doomed { keys, files, bytes }) = count(&mut progress, &folder, doomed) else { continue };
                room -= keys.len();
                for key in keys {
                    commit.delete(&policy.rules.admit_removal(&key)?, Address::main(key));
                }
                job.work.partitions_changed += u64::from(files > 0);
                job.work.files_taken += files;
                job.work.bytes_taken += bytes;
            }
            if !commit.is_empty() {
                job.work.version = Some(tx.commit(commit).await?);
            }
            if folders.is_empty() {
                job.work.deleted = job.work.files_taken;
                job.advance(progress);
                end(&mut tx, &mut job, JobState::Done).await?;
                return tx.conclude(Ok(job)).await;
            }
            tx.finish().await?;
        }
    }

    async fn expired_folders(&self, who: &Principal, name: &str, now: Time) -> Result<BTreeSet<String>> {
        let (policy, version) = (self.store.policy().await?, self.store.head().await?.version);
        let (within, mut folders) = (if name.is_empty() { String::new() } else { format!("{name}/") }, BTreeMap::new());
        let zones = policy.rules.zones().iter().filter(|zone| zone.expire_after.is_some());
        for zone in zones.filter(|zone| overlap(&zone.prefix, &within)).collect::<Vec<_>>() {
            self.each_key(zone.prefix.as_str().max(&within), version, |key, _| {
                let folder = folder_of(&key);
                if !folders.contains_key(folder) && is_expired(&policy.rules, &key, now) {
                    folders.insert(folder.to_owned(), may_expire(&policy.rules, who, folder));
                }
            })
            .await?;
        }
        Ok(folders.into_iter().filter_map(|(folder, allowed)| allowed.then_some(folder)).collect())
    }
}

/// Notes a folder as seen, and gives what is to go from it.
fn count(progress: &mut Progress, folder: &str, doomed: Result<Doomed, String>) -> Option<Doomed> {
    progress.pass(
        0,
        doomed.as_ref().err().map(|why| Left { key: folder.to_owned(), reason: why.clone() }).into_iter().collect(),
    );
    doomed.ok()
}
