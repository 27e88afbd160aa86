//! Frees what closed transactions, idle scratch and abandoned uploads leave behind.

use std::collections::HashMap;

use super::records::{CLOSED, DRAINING, State, TRANSACTIONS, Transaction};
use super::upload::{COMPLETED, UPLOADS, uploads_in};
use super::{Gate, jobs, keep};
use crate::model::{Address, Result, Time, limits};
use crate::store::catalog::{Layer, Overlay, Policy};

pub async fn expire_transactions(gate: &Gate) -> Result<()> {
    let ran_out = |it: &Transaction| it.state == State::Open && it.state_at(gate.store.now()) == State::Expired;
    for id in Transaction::all_open(gate.store.rows()).await?.into_iter().filter(ran_out).map(|it| it.id) {
        let mut tx = gate.store.begin().await?;
        if let Some(mut transaction) = Transaction::find(&tx, id).await?.filter(ran_out) {
            transaction.close(&mut tx, State::Expired).await?;
        }
        tx.finish().await?;
    }
    Ok(())
}

/// Frees a batch of what closed transactions still hold, and says whether there was any.
pub async fn drain_once(gate: &Gate) -> Result<bool> {
    if is_drained(gate).await? {
        return Ok(false);
    }
    let mut tx = gate.store.begin().await?;
    if gate.store.is_applying() {
        return Ok(false);
    }
    let mut budget = limits::PAGE;
    for id in DRAINING.row().first(&tx, 64).await?.into_iter().map(|found| found.value) {
        for overlay in [Overlay::Changes(id), Overlay::TransactionScratch(id)] {
            let layers = overlay.layers().first(&tx, budget).await?;
            let files = layers.iter().filter_map(|found| found.value.clone().into_entry());
            tx.read_ahead_of_releasing(&files.map(|entry| entry.object.content).collect::<Vec<_>>()).await?;
            for found in layers {
                tx.lift(&overlay, &found.address()?).await?;
                budget -= 1;
            }
        }
        for found in uploads_in(Some(id)).first(&tx, budget).await? {
            found.value.discard(&mut tx).await?;
            budget -= 1;
        }
        if budget == 0 {
            break;
        }
        DRAINING.of(id).delete(&mut tx);
    }
    tx.conclude(Ok(true)).await
}

pub async fn is_drained(gate: &Gate) -> Result<bool> {
    Ok(DRAINING.row().first(gate.store.rows(), 1).await?.is_empty())
}

/// One pass over everything that goes with age.
pub async fn tidy_once(gate: &Gate) -> Result<()> {
    let (policy, now) = (gate.store.policy().await?, gate.store.now());
    for usage in Overlay::in_use(gate.store.rows()).await? {
        if let Overlay::Scratch(_) = usage.overlay {
            drop_idle_scratch(gate, &policy, &usage.overlay, now - limits::IDLE).await?;
        }
    }
    drop_idle_uploads(gate, now - limits::IDLE).await?;
    jobs::forget_idle(gate).await?;
    keep::expire_tags(gate).await?;
    forget_results(gate, now).await
}

/// A scratch folder goes as a whole, so that a long job never loses its early files.
async fn drop_idle_scratch(gate: &Gate, policy: &Policy, overlay: &Overlay, cutoff: Time) -> Result<()> {
    let folder_of = |address: &Address| policy.rules.scratch_root(&address.key).unwrap_or(&address.key).to_owned();
    let is_idle = |layer: &Layer| matches!(layer, Layer::Put(entry) if entry.time < cutoff);
    let (mut pages, mut idle) = (overlay.layers().pages(), HashMap::new());
    while let Some(page) = pages.next(gate.store.rows()).await? {
        for found in page {
            *idle.entry(folder_of(&found.address()?)).or_insert(true) &= is_idle(&found.value);
        }
    }
    idle.retain(|_, idle| *idle);
    let mut pages = overlay.layers().pages();
    while !idle.is_empty() {
        let mut tx = gate.store.begin().await?;
        let Some(page) = pages.next(&tx).await? else { break };
        for found in page.into_iter().filter(|found| is_idle(&found.value)) {
            let address = found.address()?;
            if idle.contains_key(&folder_of(&address)) {
                tx.lift(overlay, &address).await?;
            }
        }
        tx.finish().await?;
    }
    Ok(())
}

async fn drop_idle_uploads(gate: &Gate, cutoff: Time) -> Result<()> {
    let mut pages = UPLOADS.row().pages();
    while let Some(page) = pages.next(gate.store.rows()).await? {
        // Read after the page, so that it knows every bucket that the page does.
        let policy = gate.store.policy().await?;
        let dead = page
            .into_iter()
            .map(|found| found.value)
            .filter(|it| it.touched < cutoff || !policy.buckets.contains_key(&it.bucket));
        for upload in dead {
            let mut tx = gate.store.begin().await?;
            if upload.row().get(&tx).await?.as_ref() == Some(&upload) {
                upload.discard(&mut tx).await?;
            }
            tx.finish().await?;
        }
    }
    Ok(())
}

/// Drops the records that only served to answer a repeated completion or commit.
async fn forget_results(gate: &Gate, now: Time) -> Result<()> {
    let mut pages = COMPLETED.row().pages();
    while let Some(page) = pages.next(gate.store.rows()).await? {
        let mut tx = gate.store.begin().await?;
        for found in page.into_iter().filter(|found| found.value.time + limits::COMPLETION_MEMORY < now) {
            COMPLETED.row().bytes(found.rest).delete(&mut tx);
        }
        tx.finish().await?;
    }
    let cutoff = ((now - limits::TRANSACTION_MEMORY).as_millisecond() as u64).to_be_bytes();
    loop {
        let mut tx = gate.store.begin().await?;
        let page = CLOSED.row().range(&tx, &[], Some(&cutoff), limits::PAGE).await?;
        if page.is_empty() {
            return Ok(());
        }
        for found in page {
            TRANSACTIONS.of(found.value).delete(&mut tx);
            CLOSED.row().bytes(found.rest).delete(&mut tx);
        }
        tx.finish().await?;
    }
}
