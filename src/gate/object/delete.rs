//! Deletes one key or many, as one commit.

use std::collections::HashSet;

use super::publish::lay;
use super::{Judged, Write, admit};
use crate::gate::jobs::{lingering, take_back};
use crate::gate::site::Site;
use crate::gate::{Caller, Gate};
use crate::model::{Conditions, ObjectKey, Result, Time};
use crate::rules::{Attempt, Kind, Op, Permit, Route};
use crate::store::catalog::{Layer, Overlay};
use crate::store::{Commit, Tx};

impl Gate {
    /// Gives each key's own outcome, in order.
    pub async fn delete(
        &self,
        caller: &Caller,
        bucket: &str,
        keys: Vec<(ObjectKey, Conditions)>,
    ) -> Result<Vec<Result<()>>> {
        self.site_at(caller, bucket, &keys.iter().map(|(key, _)| key).collect::<Vec<_>>()).await?;
        let mut tx = self.store.begin().await?;
        let outcomes = self.delete_in(&mut tx, caller, bucket, &keys).await;
        tx.conclude(outcomes).await
    }

    /// A file that was compacted away is brought back to be deleted, or its rows would outlive it.
    async fn judge_delete(&self, tx: &mut Tx, site: &Site, write: Write<'_>) -> Result<Judged> {
        let judged = self.judge(tx, site, write, Op::Delete).await?;
        if !site.is_live || judged.visible.is_some() {
            return Ok(judged);
        }
        let Some(entry) = lingering(tx, &judged.address, tx.now()).await? else { return Ok(judged) };
        let attempt = Attempt {
            who: &write.caller.principal,
            on: site.on(write.key),
            op: Op::Delete,
            conditions: write.conditions,
            in_transaction: false,
            now: tx.now(),
        };
        admit(tx, &site.policy, &judged.address, &attempt, Some(&entry), Some(&entry)).await?;
        take_back(tx, &judged.address, Time::MIN).await?;
        self.judge(tx, site, write, Op::Delete).await
    }

    async fn delete_in(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        bucket: &str,
        keys: &[(ObjectKey, Conditions)],
    ) -> Result<Vec<Result<()>>> {
        let site = self.site_in(tx, caller, bucket).await?;
        site.require_present()?;
        let (mut judgements, mut refused_file) = (Vec::with_capacity(keys.len()), None);
        for (key, conditions) in keys {
            let judged = match self.judge_delete(tx, &site, Write { caller, bucket, key, conditions }).await {
                Err(fault) if fault.code.status() >= 500 => return Err(fault),
                judged => judged,
            };
            if let Err(refusal) = &judged
                && refusal.code.is_refusal()
                && site.policy.rules.kind(site.on(key)) == Kind::Data
            {
                refused_file.get_or_insert_with(|| refusal.clone());
            }
            judgements.push(judged);
        }

        let (mut commit, mut seen, mut outcomes) = (caller.commit(), HashSet::new(), Vec::with_capacity(keys.len()));
        for ((key, _), judged) in keys.iter().zip(judgements) {
            // A job that fails to empty a table must not strip it of its flags on the way.
            let is_flag = matches!(site.policy.rules.kind(site.on(key)), Kind::Marker | Kind::Bookkeeping);
            outcomes.push(match (judged, &refused_file) {
                (Err(refusal), _) => Err(refusal),
                (Ok(judged), Some(refusal)) if is_flag && judged.committed.is_some() => Err(refusal.clone()),
                (Ok(judged), _) if seen.insert(key) => {
                    let permit = remove(tx, &site, caller, judged, &mut commit).await?;
                    self.note_waiver(caller, key, Op::Delete, &permit);
                    Ok(())
                }
                (Ok(_), _) => Ok(()),
            });
        }
        tx.commit(commit).await?;
        Ok(outcomes)
    }
}

async fn remove(tx: &mut Tx, site: &Site, caller: &Caller, judged: Judged, commit: &mut Commit) -> Result<Permit> {
    let (overlaid, address) = (judged.is_overlaid(), judged.address);
    let permit = judged.verdict.permit()?;
    if overlaid {
        tx.lift(&caller.scratch(), &address).await?;
    }
    match caller.overlay_for(&permit) {
        _ if permit.route() == Route::Private => {}
        Some(changes @ Overlay::Changes(_)) => match site.view.committed(tx, &address).await? {
            Some(_) => lay(tx, &permit, &changes, &address, Layer::Delete).await?,
            None => tx.lift(&changes, &address).await?,
        },
        _ if judged.committed.is_some() => commit.delete(&permit, address),
        _ => {}
    }
    Ok(permit)
}
