//! Records files that were written straight to the bucket. As with any write, one at an absorbed name takes that
//! name's old rows out of the merged file.

use crate::gate::Gate;
use crate::gate::merged::Trims;
use crate::model::{Code, Result};
use crate::rules::Authority;
use crate::store::bytes::Difference;
use crate::store::catalog::merged_into;
use crate::store::{Commit, Tx, unless_refused};

/// What came of one difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recording {
    Done,
    /// The key has changed since it was looked at.
    Stale,
    /// It is left for the audit to find.
    Refused,
}

impl Gate {
    /// Records the differences in one commit, and gives the outcome of each.
    pub async fn record_found(
        &self,
        by: &Authority,
        commit: impl Fn() -> Commit,
        differences: &[&Difference],
    ) -> Result<Vec<Recording>> {
        let mut trims = Some(Trims::new(self));
        loop {
            let mut tx = self.store.begin().await?;
            let outcomes = record_in(&mut tx, by, commit(), differences, trims.as_mut()).await;
            let outcomes = tx.conclude(outcomes).await;
            let (Err(fault), Some(pending)) = (&outcomes, &mut trims) else { return outcomes };
            let fault = match Box::pin(pending.prepare()).await {
                Ok(true) => continue,
                Ok(false) => fault.clone(),
                Err(fault) => fault,
            };
            if fault.code.status() >= 500 && fault.code != Code::ObjectAltered {
                return Err(fault);
            }
            tracing::warn!(reason = fault.message, "files at absorbed names stay unrecorded");
            trims = None;
        }
    }
}

/// Without `trims`, as when a merged file is held or altered, absorbed names are refused.
async fn record_in(
    tx: &mut Tx,
    by: &Authority,
    mut commit: Commit,
    differences: &[&Difference],
    trims: Option<&mut Trims<'_>>,
) -> Result<Vec<Recording>> {
    let mut outcomes = Vec::with_capacity(differences.len());
    for difference in differences {
        if trims.is_none() && !merged_into(tx, &difference.address.key).await?.is_empty() {
            outcomes.push(Recording::Refused);
            continue;
        }
        outcomes.push(match unless_refused(tx.take_in(&mut commit, by, difference).await)? {
            Ok(true) => Recording::Done,
            Ok(false) => Recording::Stale,
            Err(_) => Recording::Refused,
        });
    }
    if let Some(trims) = trims {
        trims.add_to(tx, by, &mut commit).await?;
    }
    tx.commit(commit).await.map(|_| outcomes)
}
