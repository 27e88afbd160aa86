//! Puts an explanation of a finding on the record. It covers what was found then, and no later change.

use super::{Acknowledged, Finding, FindingKind, check_reason};
use crate::gate::{Caller, Gate};
use crate::model::{Action, Address, BucketId, Code, ObjectKey, RESERVED_PREFIX, Result};
use crate::rules::Resource;
use crate::store::catalog::{LIVE, Policy};
use crate::store::ledger::Change;
use crate::store::{Commit, Tx};

impl Gate {
    /// Acknowledges whatever a deep look finds at one key, or at one segment of the ledger.
    pub async fn acknowledge(&self, caller: &Caller, key: &str, reason: &str) -> Result<Vec<Acknowledged>> {
        caller.require(&self.store.policy().await?.rules, Action::Admin)?;
        check_reason(reason)?;
        let began = self.store.head().await?.version;
        let mut findings = self.findings_at(key, false).await?;
        if findings.is_empty() {
            findings = self.findings_at(key, true).await?;
        }
        if findings.is_empty() {
            return Err(Code::NotFound.because(format!(
                "{key:?} has no finding that can still be acknowledged; give a key as `lakegate audit verify` names it"
            )));
        }

        let mut tx = self.store.begin().await?;
        let (policy, mut commit) = (tx.policy().await?, caller.commit());
        caller.require(&policy.rules, Action::Admin)?;
        for finding in &findings {
            commit.record(Change::Acknowledge { finding: finding.clone(), reason: reason.to_owned() });
            if finding.kind == FindingKind::Missing {
                let address = address_of(&policy, &finding.key)?;
                if LIVE.at(&address).get(&tx).await?.is_some_and(|entry| entry.version > began) {
                    return Err(Code::Conflict.because(format!("{key} was written meanwhile; verify it again")));
                }
                unlist(&tx, &policy, address, finding, &mut commit);
            }
        }
        let (version, time) = (tx.commit(commit).await?, tx.head().time);
        tx.finish_shipped().await?;
        let (reason, principal) = (reason.to_owned(), &caller.principal);
        let explained =
            |finding| Acknowledged { finding, reason: reason.clone(), principal: principal.clone(), time, version };
        Ok(findings.into_iter().map(explained).collect())
    }

    async fn findings_at(&self, key: &str, deep: bool) -> Result<Vec<Finding>> {
        let verdict = match (key.starts_with(RESERVED_PREFIX), deep) {
            (true, true) => return Ok(Vec::new()),
            (true, false) => self.store.verify_segments().await?,
            (false, _) => self.store.verify_stored(key, true, deep).await?,
        };
        Ok(verdict.findings.into_iter().filter(|it| it.key == key && it.evidence.is_some()).collect())
    }
}

fn address_of(policy: &Policy, name: &str) -> Result<Address> {
    let on = Resource::parse(name);
    let bucket = on.bucket.and_then(|name| policy.bucket_named(name)).map_or(BucketId::MAIN, |bucket| bucket.id);
    Ok(Address { bucket, key: ObjectKey::new(on.key)? })
}

/// Takes a lost file out of listings, so that queries work again. A hold keeps even the record of it in place.
fn unlist(tx: &Tx, policy: &Policy, address: Address, finding: &Finding, commit: &mut Commit) {
    if policy.hold_on(&address).is_some() {
        return;
    }
    let (Address { bucket, key }, version) = (address, tx.head().version.next());
    if finding.until.is_none() {
        commit.record(Change::Delete { bucket, key: key.clone() });
        if bucket.is_main() && policy.rules.is_protected(&key) {
            commit.record(Change::Retire {
                key: key.clone(),
                why: format!("its file was acknowledged as lost at {version}"),
            });
        }
    }
    commit.record(Change::Collect { bucket, key, until: finding.until.unwrap_or(version) });
}
