//! Reads batches of the access log for an answer. One that was forged or dropped shows as a gap.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};

use super::access::AccessRecord;
use super::batch::{AT_ONCE, Batch, FOLDER, time_of};
use super::chain::unanchored_ends;
use super::signers::{Signers, UNSIGNED};
use crate::gate::Gate;
use crate::model::{Code, Error, Result, limits};
use crate::store::catalog::{ACCESS_ANCHORS, ACCESS_EXPIRIES};
use crate::store::ledger::segment;

#[derive(Default)]
pub struct Fetched {
    pub path: String,
    pub records: Vec<AccessRecord>,
    /// The path of the batch before it in its chain.
    pub previous: Option<String>,
}

/// The batches with paths after `start` and before `end`, in order.
pub async fn batches(
    gate: &Gate,
    start: Option<&str>,
    end: Option<String>,
) -> Result<BoxStream<'static, Result<Fetched>>> {
    let Some(signers) = Signers::of(gate.store.rows()).await?.map(Arc::new) else {
        return Ok(futures::stream::empty().boxed());
    };
    let paths = gate.store.backing.list(FOLDER, start).map_ok(|batch| batch.path).map_err(Error::from);
    let paths = paths.try_take_while(move |path| future::ready(Ok(end.as_ref().is_none_or(|end| path < end))));
    let gate = gate.clone();
    Ok(paths.map_ok(move |path| fetch(gate.clone(), signers.clone(), path)).try_buffered(AT_ONCE).boxed())
}

async fn fetch(gate: Gate, signers: Arc<Signers>, path: String) -> Result<Fetched> {
    // It may have expired after it was listed.
    let Some(bytes) = segment::fetch(&*gate.store.backing, &path).await? else {
        return Ok(Fetched { path, ..Fetched::default() });
    };
    let open = move || {
        let damaged = |cause| {
            let message = format!("{path} is damaged or needs a newer lakegate; read around it with `from` and `to`");
            Code::InternalError.because(message).caused_by(cause)
        };
        let batch = Batch::open(&bytes).map_err(damaged)?;
        if !signers.accept(&path, &batch) {
            return Ok(Fetched { records: vec![gap_at(&path, UNSIGNED)], previous: None, path });
        }
        let records = batch.records().map_err(damaged)?;
        Ok(Fetched { records, previous: batch.first.previous.map(|link| link.batch), path })
    };
    tokio::task::spawn_blocking(open).await?
}

fn gap_at(path: &str, fault: &str) -> AccessRecord {
    let time = time_of(path).unwrap_or_default();
    AccessRecord::gap(time, time, format!("the batch {path} {fault}; run `lakegate audit verify`"))
}

/// The batches that were read for one page, and those that they name.
#[derive(Default)]
pub struct Links {
    seen: BTreeSet<String>,
    named: BTreeSet<String>,
}

impl Links {
    pub fn note(&mut self, path: String, previous: Option<String>) {
        self.seen.insert(path);
        self.named.extend(previous);
    }

    /// A gap for each batch that should be there and is not: those named from `first` on, and the anchored ones among
    /// the paths that were `listed`.
    pub async fn gaps(mut self, gate: &Gate, first: &str, listed: Range<&str>) -> Result<Vec<AccessRecord>> {
        let (rows, mut gone) = (gate.store.rows(), Vec::new());
        let (from, to) = (listed.start.as_bytes(), Some(listed.end.as_bytes()));
        let anchors = ACCESS_ANCHORS.row().range(rows, from, to, limits::PAGE).await?.into_iter().map(|it| it.value);
        let ends = anchors.chain(unanchored_ends(rows).await?).map(|link| link.batch);
        self.named.extend(ends.filter(|path| listed.contains(&path.as_str())));
        for path in self.named.difference(&self.seen).filter(|path| first <= path.as_str()) {
            if gate.store.backing.stat(path).await?.is_none() {
                gone.push(path);
            }
        }
        let expiries = if gone.is_empty() { Vec::new() } else { ACCESS_EXPIRIES.row().all(rows).await? };
        gone.retain(|path| !expiries.iter().any(|expiry| expiry.covers(path)));
        Ok(gone.into_iter().map(|path| gap_at(path, "is missing")).collect())
    }
}
