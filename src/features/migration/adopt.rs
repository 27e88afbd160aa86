//! Adoption records the files that a bucket already has, from listings alone. It only ever adds: a recorded file that
//! has changed is counted, and left for the audit.

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::gate::typed::check_prefix;
use crate::gate::{Gate, OwnCaller, Page, Recording};
use crate::model::{Action, BucketId, RESERVED_PREFIX, Result, limits};
use crate::rules::{Authority, Resource, Rules};
use crate::store::bytes::{Difference, Span};
use crate::store::catalog::{RETIRED, Table, View};

/// By prefix: what an unfinished adoption has yet to walk.
const ADOPTIONS: Table<Vec<Span>> = Table::new("adoption");

const SPANS_AT_ONCE: usize = 8;
/// The off-layout keys that one result names. `off_layout` has them all.
const KEYS_NAMED: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Adopted {
    /// The files listed, recorded before or not.
    pub seen: u64,
    pub adopted: u64,
    pub bytes: u64,
    /// The adopted files that the gateway would have refused for their keys.
    pub off_layout: u64,
    /// The first of them.
    pub off_layout_keys: Vec<String>,
    /// The recorded files that are no longer as recorded, and were left so.
    pub changed: u64,
    /// The files at erased keys, at names whose old rows cannot leave a merged file, or with names that cannot be keys.
    pub skipped: u64,
    /// Whether the prefix has been walked to its end. Until then, ask again.
    pub done: bool,
}

impl Adopted {
    /// Adds a later step.
    pub fn add(&mut self, step: Self) {
        self.seen += step.seen;
        self.adopted += step.adopted;
        self.bytes += step.bytes;
        self.off_layout += step.off_layout;
        self.off_layout_keys.extend(step.off_layout_keys);
        self.off_layout_keys.truncate(KEYS_NAMED);
        self.changed += step.changed;
        self.skipped += step.skipped;
        self.done = step.done;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OffLayout {
    pub key: String,
    pub size: u64,
    pub reason: String,
}

/// Adoption is for whoever administers the prefix, which must be one of the main bucket.
pub fn require_adopter(rules: &Rules, caller: &OwnCaller, prefix: &str) -> Result<()> {
    check_prefix(prefix)?;
    rules.require_under(&caller.principal, Action::Admin, Resource::main(prefix))
}

/// Under a migrating prefix, a temporary file may belong to a job that is still running.
fn is_adoptable(rules: &Rules, key: &str) -> bool {
    !rules.is_migrating(key) || rules.scratch_root(key).is_none()
}

/// Takes the next step of adopting `prefix`, from where the last one stopped, even if that was before a crash.
pub async fn adopt(gate: &Gate, caller: &OwnCaller, prefix: &str) -> Result<Adopted> {
    require_adopter(&gate.store.policy().await?.rules, caller, prefix)?;
    let progress = ADOPTIONS.row().bytes(prefix);
    let spans = progress.get(gate.store.rows()).await?.unwrap_or_else(|| vec![Span::under(prefix)]);
    let (mut total, mut left) = (Adopted::default(), Vec::new());
    for (step, rest) in try_join_all(spans.iter().map(|span| adopt_page(gate, caller, span))).await? {
        total.add(step);
        left.extend(rest);
    }
    let room = SPANS_AT_ONCE.saturating_sub(left.len());
    let split: Vec<_> = left.iter_mut().filter_map(Span::split).take(room).collect();
    left.extend(split);

    let mut tx = gate.store.begin().await?;
    total.done = left.is_empty();
    progress.set(&mut tx, (!total.done).then_some(&left))?;
    // Waiting for the ledger keeps a long adoption from getting so far ahead of it that other writes are refused.
    tx.finish_shipped().await.map(|()| total)
}

async fn adopt_page(gate: &Gate, caller: &OwnCaller, span: &Span) -> Result<(Adopted, Option<Span>)> {
    let rules = &gate.store.policy().await?.rules;
    let survey = gate.store.survey(span, &|key, _| is_adoptable(rules, key)).await?;
    let mut step = Adopted { seen: survey.listed, skipped: survey.unnameable, ..Adopted::default() };
    let mut new = Vec::new();
    for difference in &survey.differences {
        match &difference.recorded {
            _ if RETIRED.at(&difference.address).exists(gate.store.rows()).await? => step.skipped += 1,
            None => new.extend(difference.found.is_some().then_some(difference)),
            Some(_) => step.changed += u64::from(!rules.is_migrating(&difference.address.key)),
        }
    }
    let outcomes = gate.record_found(&Authority::Adoption(caller.principal.clone()), || caller.commit(), &new).await?;
    for (Difference { address, found, .. }, outcome) in new.into_iter().zip(outcomes) {
        match (found, outcome) {
            (Some(found), Recording::Done) => {
                step.adopted += 1;
                step.bytes += found.size;
                if rules.misfit(&address.key, found.size).is_some() {
                    step.off_layout += 1;
                    step.off_layout_keys.push(address.key.to_string());
                }
            }
            (_, Recording::Refused) => step.skipped += 1,
            _ => {}
        }
    }
    Ok((step, survey.rest))
}

/// The recorded files that today's rules would refuse for their keys.
pub async fn off_layout(gate: &Gate, caller: &OwnCaller, prefix: &str, after: Option<&str>) -> Result<Page<OffLayout>> {
    let rules = &gate.store.policy().await?.rules;
    check_prefix(prefix)?;
    caller.require_oversight(rules).or_else(|_| require_adopter(rules, caller, prefix))?;
    let mut cursor = View::names_at(BucketId::MAIN, gate.store.head().await?.version).cursor(prefix, limits::PAGE);
    after.inspect(|after| cursor.resume_after(after));
    let mut page = Page { items: Vec::new(), next: None };
    for _ in 0..limits::PAGE {
        let Some((key, entry)) = cursor.next(gate.store.rows()).await? else {
            return Ok(Page { next: None, ..page });
        };
        let size = entry.object.size;
        page.items.extend(rules.misfit(&key, size).map(|reason| OffLayout { key: key.to_string(), size, reason }));
        page.next = Some(key.into());
    }
    Ok(page)
}

/// A file that is in the bucket but not in the catalog, if the first page of the bucket or of a zone has one.
pub async fn find_unrecorded(gate: &Gate) -> Result<Option<String>> {
    let rules = &gate.store.policy().await?.rules;
    let mut starts: Vec<_> = rules.zones().iter().map(|zone| Span::under(&zone.prefix)).collect();
    let mut past_own = Span::under("");
    past_own.skip(RESERVED_PREFIX);
    starts.extend([Span::under(""), past_own]);
    for span in starts {
        let survey = gate.store.survey(&span, &|key, known| !known && is_adoptable(rules, key)).await?;
        if let Some(new) = survey.differences.into_iter().find(|difference| difference.recorded.is_none()) {
            return Ok(Some(new.address.key.into()));
        }
    }
    Ok(None)
}
