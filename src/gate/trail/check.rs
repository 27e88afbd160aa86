//! Verifies the access log: every batch is signed, and every batch that another, an anchor or the catalog names is
//! there with that hash, unless retention removed it.
//!
//! It keeps only the loose ends of chains in memory, and so does not depend on the order of a chain's names.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::access::AccessRecord;
use super::batch::{AT_ONCE, Batch, FOLDER};
use super::chain::unanchored_ends;
use super::expiry::expired;
use super::signers::{Signers, UNSIGNED};
use crate::model::{Error, Hash, Result, Version, limits};
use crate::store::catalog::{ACCESS_ANCHORS, ACCESS_EXPIRIES, BatchLink, Finding, FindingKind};
use crate::store::kv::Source;
use crate::store::ledger::segment;
use crate::store::{Store, unless_refused};

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AccessSummary {
    pub batches: u64,
    /// Those of them from before the log was chained, for which nothing vouches.
    pub unchained: u64,
    /// The latest 1,000 records that stand for lost ones.
    #[schema(value_type = Vec<AccessRecord>)]
    pub gaps: VecDeque<AccessRecord>,
}

impl std::fmt::Display for AccessSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "batches {}, gaps {}", self.batches, self.gaps.len())?;
        match self.unchained {
            0 => Ok(()),
            unchained => write!(f, "; nothing vouches for the {unchained} from before it was chained"),
        }
    }
}

/// What one batch showed by itself.
struct Look {
    link: BatchLink,
    previous: Option<BatchLink>,
    is_chained: bool,
    fault: Option<&'static str>,
    gaps: Vec<AccessRecord>,
}

#[derive(Default)]
pub struct AccessCheck {
    summary: AccessSummary,
    /// The batches that were read, and that no later one has named yet.
    ends: BTreeMap<String, Hash>,
    /// The batches that were named, and are not among those.
    wanted: Vec<BatchLink>,
    /// By path: what is wrong, and the hash of what is there.
    faults: BTreeMap<String, (&'static str, Option<Hash>)>,
}

const ALTERED: &str = "is not the one that its successor, its anchor or the catalog names";

/// Reads every batch. `store` is the catalog, or a replica of the ledger.
pub async fn check_access_log(store: &Store) -> Result<AccessCheck> {
    let (rows, mut check) = (store.rows(), AccessCheck::default());
    let Some(signers) = Signers::of(rows).await?.map(Arc::new) else { return Ok(check) };
    check.wanted = unanchored_ends(rows).await?;
    let (mut pages, mut anchors) = (ACCESS_ANCHORS.row().pages(), VecDeque::<BatchLink>::new());
    let listed = store.backing.list(FOLDER, None).map_err(Error::from);
    let mut looks = listed.map_ok(|it| look(store, signers.clone(), it.path)).try_buffered(AT_ONCE).boxed();
    let mut missed = Vec::new();
    loop {
        let next = looks.try_next().await?;
        let path = match &next {
            Some(Some(look)) => Some(&look.link.batch),
            Some(None) => continue,
            None => None,
        };
        loop {
            if anchors.is_empty() {
                anchors.extend(pages.next(rows).await?.into_iter().flatten().map(|found| found.value));
            }
            let Some(anchor) = anchors.pop_front_if(|it| path.is_none_or(|path| it.batch <= *path)) else { break };
            if Some(&anchor.batch) == path { check.wanted.push(anchor) } else { missed.push(anchor) }
        }
        let Some(Some(look)) = next else { break };
        // A listing is in order, so what it has passed is left for the end.
        missed.extend(check.wanted.extract_if(.., |it| it.batch < look.link.batch));
        check.take(look);
    }
    // The listing misses what was written behind it meanwhile.
    missed.append(&mut check.wanted);
    while let Some(link) = missed.pop() {
        match look(store, signers.clone(), link.batch.clone()).await? {
            Some(look) if look.link != link => check.note(look.link, ALTERED),
            Some(_) => {}
            None => drop(check.faults.insert(link.batch, ("is missing", None))),
        }
    }
    Ok(check)
}

impl AccessCheck {
    fn take(&mut self, Look { link, previous, is_chained, fault, gaps }: Look) {
        self.summary.batches += 1;
        self.summary.unchained += u64::from(!is_chained && fault.is_none());
        self.summary.gaps.extend(gaps);
        self.summary.gaps.drain(..self.summary.gaps.len().saturating_sub(limits::PAGE));
        let named: Vec<_> = self.wanted.extract_if(.., |it| it.batch == link.batch).collect();
        if let Some(fault) = fault.or(named.iter().any(|it| *it != link).then_some(ALTERED)) {
            self.note(link.clone(), fault);
        }
        if let Some(previous) = previous {
            match self.ends.remove(&previous.batch) {
                Some(sha256) if sha256 != previous.sha256 => self.note(BatchLink { sha256, ..previous }, ALTERED),
                Some(_) => {}
                None => self.wanted.push(previous),
            }
        }
        if is_chained {
            self.ends.insert(link.batch, link.sha256);
        }
    }

    fn note(&mut self, found: BatchLink, fault: &'static str) {
        self.faults.entry(found.batch).or_insert((fault, Some(found.sha256)));
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// The findings, by what the ledger says now of retention: batches may have expired during the check.
    pub async fn conclude(self, source: &dyn Source) -> Result<(AccessSummary, Vec<Finding>)> {
        let (mut findings, mut expiries) = (Vec::new(), Vec::new());
        for expiry in ACCESS_EXPIRIES.row().all(source).await? {
            let allowed =
                unless_refused(expired(source, Version(expiry.version.0.saturating_sub(1)), expiry.time).await)?;
            if allowed.iter().flatten().any(|it| it.paths.start <= expiry.from && expiry.to <= it.paths.end) {
                expiries.push(expiry);
            } else {
                let detail = format!("{} removes batches of the access log that were still to be kept", expiry.version);
                let finding = Finding::ledger(FOLDER, detail, Some(expiry.version.to_string()));
                findings.push(Finding { kind: FindingKind::Violation, ..finding });
            }
        }
        for (path, (fault, hash)) in self.faults {
            if hash.is_some() || !expiries.iter().any(|expiry| expiry.covers(&path)) {
                let evidence = hash.map_or_else(|| "missing".to_owned(), |hash| hash.to_string());
                findings.push(Finding::ledger(path, format!("this batch of the access log {fault}"), Some(evidence)));
            }
        }
        Ok((self.summary, findings))
    }
}

impl Look {
    fn at(path: String, bytes: &[u8], signers: &Signers) -> Self {
        let batch = Batch::open(bytes).ok();
        let fault = match &batch {
            Some(batch) => (!signers.accept(&path, batch)).then_some(UNSIGNED),
            None => Some("is damaged"),
        };
        let sound = batch.filter(|_| fault.is_none());
        let gaps = sound.as_ref().map(Batch::gaps).unwrap_or_default();
        let chained = sound.map(|batch| batch.first).filter(|first| first.public_key.is_some());
        let link = BatchLink { batch: path, sha256: Hash::of(bytes) };
        Self { link, is_chained: chained.is_some(), previous: chained.and_then(|first| first.previous), fault, gaps }
    }
}

/// None if the batch is not there.
async fn look(store: &Store, signers: Arc<Signers>, path: String) -> Result<Option<Look>> {
    let Some(bytes) = segment::fetch(&*store.backing, &path).await? else { return Ok(None) };
    Ok(Some(tokio::task::spawn_blocking(move || Look::at(path, &bytes, &signers)).await?))
}
