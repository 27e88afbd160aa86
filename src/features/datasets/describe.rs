//! Sets what only people know of a dataset. Each request is one commit.

use std::collections::BTreeSet;

use super::inventory::Depth;
use super::types::{DatasetInfo, SetDataset};
use super::{Viewer, viewer};
use crate::gate::{Gate, OwnCaller};
use crate::model::units::{parse_duration, parse_size};
use crate::model::{Action, Code, Error, Principal, Result, limits};
use crate::rules::{Resource, Rules};
use crate::store::catalog::{Edge, PROPERTIES, Properties, UPSTREAM};
use crate::store::ledger::Record;
use crate::store::statistics::DATASETS;
use crate::tabular::limits::{OWNER_BYTES, UPSTREAMS};
use crate::tabular::{check_name, is_external};

fn invalid(message: String) -> Error {
    Code::InvalidArgument.because(message)
}

/// No grant can name a table outside the lake, so `describe` anywhere is enough for one.
fn require_describe(rules: &Rules, who: &Principal, name: &str) -> Result<()> {
    match is_external(name) {
        true if rules.allows_somewhere(who, Action::Describe) => Ok(()),
        true => {
            Err(Code::AccessDenied.because(format!("{who} does not have the describe action; ask an admin for it")))
        }
        false => rules.require_under(who, Action::Describe, Resource::main(&format!("{name}/"))),
    }
}

impl SetDataset {
    fn apply(&self, facts: &mut Properties) -> Result<()> {
        fn set<T>(field: &mut Option<T>, given: &Option<String>, parse: impl Fn(&str) -> Result<T>) -> Result<()> {
            if let Some(text) = given.as_deref().map(str::trim) {
                *field = Some(text).filter(|text| !text.is_empty()).map(parse).transpose()?;
            }
            Ok(())
        }
        let text = |what: &'static str, limit: usize| {
            move |text: &str| match text.len() {
                size if size > limit => Err(invalid(format!("the {what} has {size} bytes; the limit is {limit}"))),
                _ => Ok(text.to_owned()),
            }
        };
        let positive = |what: &str, number: u64| {
            Some(number)
                .filter(|number| *number > 0)
                .ok_or_else(|| invalid(format!("the {what} must be more than zero")))
        };
        set(&mut facts.owner, &self.owner, text("owner", OWNER_BYTES))?;
        set(&mut facts.comment, &self.comment, text("comment", limits::NOTE_BYTES))?;
        set(&mut facts.freshness_ms, &self.freshness, |text| {
            positive("freshness", parse_duration(text)?.as_millis() as u64)
        })?;
        set(&mut facts.target_size, &self.target_size, |text| positive("target size", parse_size(text)?))
    }
}

impl Viewer<'_> {
    /// The upstreams to declare, each of which the caller can see.
    async fn check_upstreams<'n>(&self, name: &str, given: &'n [String]) -> Result<BTreeSet<&'n str>> {
        if given.len() > UPSTREAMS {
            return Err(invalid(format!("a dataset can be given at most {UPSTREAMS} upstreams")));
        }
        let names = given.iter().filter(|text| !text.is_empty()).map(|text| check_name(text));
        let names: BTreeSet<_> = names.collect::<Result<_>>()?;
        if names.contains(name) {
            return Err(invalid(format!("{name} cannot be its own upstream")));
        }
        for upstream in &names {
            if !is_external(upstream) {
                self.inventory(upstream, Depth::Totals, None, None).await?;
            }
        }
        Ok(names)
    }
}

pub async fn set_dataset(gate: &Gate, caller: &OwnCaller, request: SetDataset) -> Result<DatasetInfo> {
    let (name, viewer) = (check_name(&request.name)?, viewer(gate, caller).await?);
    require_describe(&viewer.policy.rules, &caller.principal, name)?;
    // A steward need not be able to list what it describes.
    if !is_external(name) && !DATASETS.row().bytes(name).exists(viewer.rows()).await? {
        viewer.inventory(name, Depth::Totals, None, None).await?;
    }
    let declared = viewer.check_upstreams(name, request.upstream.as_deref().unwrap_or_default()).await?;
    // Edges that the caller cannot see stay as they are.
    let mut dropped = Vec::new();
    if request.reset || request.upstream.is_some() {
        for edge in UPSTREAM.row().name(name).all(viewer.rows()).await? {
            if !declared.contains(&*edge.upstream) && viewer.sees(&edge.upstream).await? {
                dropped.push(edge.upstream);
            }
        }
    }

    let (mut tx, mut commit) = (gate.store.begin().await?, caller.commit());
    require_describe(&tx.policy().await?.rules, &caller.principal, name)?;
    let before = PROPERTIES.row().bytes(name).get(&tx).await?;
    let mut facts = before.clone().filter(|_| !request.reset).unwrap_or_default();
    request.apply(&mut facts)?;
    let facts = Some(facts).filter(|facts| !request.reset || *facts != Properties::default() || !declared.is_empty());
    if facts != before {
        commit.record(Record::DatasetSet { dataset: name.to_owned(), facts });
    }
    for upstream in dropped.iter().map(String::as_str).chain(declared.clone()).collect::<Vec<_>>() {
        let old = Edge::between(&tx, name, upstream).await?;
        let edge =
            Edge { declared: declared.contains(upstream), observed: old.observed && !request.reset, ..old.clone() };
        if edge.declared && is_external(upstream) && !PROPERTIES.row().bytes(upstream).exists(&tx).await? {
            commit.record(Record::DatasetSet { dataset: upstream.to_owned(), facts: Some(Properties::default()) });
        }
        if edge != old {
            commit.record(Record::Lineage(edge));
        }
    }
    tx.commit(commit).await?;
    tx.finish().await?;
    viewer.info(&viewer.inventory_now(name, Depth::Totals, None).await?).await
}
