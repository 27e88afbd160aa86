//! Deletes one key or many, as one commit.

use std::collections::{BTreeSet, HashSet};

use super::judge::{Judged, Write};
use super::publish::lay;
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::jobs::{self, Deletes};
use crate::gate::merged::Trims;
use crate::gate::site::Site;
use crate::gate::trail::note_waiver;
use crate::model::{Address, Conditions, Id, ObjectKey, Result};
use crate::rules::{Kind, Op, Route};
use crate::store::catalog::{LIVE, Layer, Overlay};
use crate::store::{Commit, Tx, unless_refused};

impl Gate {
    /// Gives each key's own outcome, in order.
    pub async fn delete(
        &self,
        caller: &Caller,
        bucket: &str,
        keys: Vec<(ObjectKey, Conditions)>,
    ) -> Result<Vec<Result<()>>> {
        let site = self.site_at(caller, bucket, &keys.iter().map(|(key, _)| key).collect::<Vec<_>>()).await?;
        let rows: BTreeSet<_> =
            keys.iter().flat_map(|(key, _)| self.rows_for(&caller.access_key, Some(&site.address(key)))).collect();
        let mut trims = Trims::new(self);
        loop {
            let mut tx = self.store.begin_reading(rows.iter().cloned().collect()).await?;
            let outcomes = self.delete_in(&mut tx, caller, bucket, &keys, &mut trims).await;
            let outcomes = tx.conclude(outcomes).await;
            if !trims.prepare().await? {
                let (outcomes, ready) = outcomes?;
                for key in &ready {
                    jobs::publish_ready(self, caller, key, false).await?;
                }
                return Ok(outcomes);
            }
        }
    }

    /// Also gives a scratch key of each job that is now to be published.
    async fn delete_in(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        bucket: &str,
        keys: &[(ObjectKey, Conditions)],
        trims: &mut Trims<'_>,
    ) -> Result<(Vec<Result<()>>, Vec<ObjectKey>)> {
        let site = self.site_in(tx, caller, bucket).await?;
        site.require_present()?;
        let (mut judgements, mut refused_file) = (Vec::with_capacity(keys.len()), None);
        let mut jobs = Deletes::new(self, caller, &site, keys.iter().map(|(key, _)| key));
        for (key, conditions) in keys {
            let judged = async {
                let holder = jobs.holder(tx, key).await?;
                let is_own = !site.jobs.is_empty() && site.view.layer(tx, &site.address(key)).await?.is_some();
                let is_held = holder.is_some() || is_own && !LIVE.at(&site.address(key)).exists(tx).await?;
                let write = Write { is_held, ..Write::new(caller, bucket, key, conditions) };
                Ok((write.judge(tx, &site, Op::Delete, None, tx.now()).await?, holder))
            };
            let judged = unless_refused(judged.await)?;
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
                (Ok((judged, _)), Some(refusal)) if is_flag && judged.committed.is_some() => Err(refusal.clone()),
                (Ok((judged, holder)), _) if seen.insert(key) => {
                    if let Some(entry) = judged.visible.as_ref().filter(|_| judged.is_overlaid()) {
                        jobs.note_deleted(tx, key, entry).await?;
                        withdraw(tx, &site, caller, &site.address(key)).await?;
                    }
                    Ok(remove(self, tx, &site, caller, (judged, holder), &mut commit).await?)
                }
                (Ok(_), _) => Ok(()),
            });
        }
        trims.add_to(tx, &caller.authority(), &mut commit).await?;
        tx.commit(commit).await?;
        Ok((outcomes, jobs.ready))
    }
}

/// Takes a file out of the running job that has moved it there, if one has.
async fn withdraw(tx: &mut Tx, site: &Site, caller: &Caller, address: &Address) -> Result<()> {
    for job in &site.jobs {
        let overlay = Overlay::Changes(job.transaction);
        if let Some(Layer::Put(_)) = overlay.layers().address(address).get(tx).await? {
            tx.lift(&overlay, address).await?;
            jobs::note_withdrawn(tx, caller, &job.output, job.transaction).await?;
        }
    }
    Ok(())
}

async fn remove(
    gate: &Gate,
    tx: &mut Tx,
    site: &Site,
    caller: &Caller,
    (judged, holder): (Judged, Option<Id>),
    commit: &mut Commit,
) -> Result<()> {
    let (is_overlaid, permit) = (judged.is_overlaid(), judged.admission.permit()?);
    note_waiver(gate, caller, &permit);
    if is_overlaid {
        tx.lift(&caller.scratch(), permit.address()).await?;
    }
    match caller.overlay_for(&permit).or(holder.map(Overlay::Changes)) {
        _ if permit.route() == Route::Private => {}
        Some(changes @ Overlay::Changes(_)) => match site.view.committed(tx, permit.address()).await? {
            None if !permit.is_absorbed() => tx.lift(&changes, permit.address()).await?,
            _ => lay(tx, permit, &changes, Layer::Delete).await?,
        },
        _ if judged.committed.is_some() || permit.is_absorbed() => commit.delete(permit),
        _ => {}
    }
    Ok(())
}
