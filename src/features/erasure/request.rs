//! Takes a request for erasure, and shows one to whoever must judge it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::disposal::{narrow, require_feasible};
use super::erasure;
use super::files::keys_after;
use super::reach::{Reach, reach_of};
use super::state::{ErasureInfo, require_on};
use super::tables::{no_such_column, require_rewritable};
use super::value::{condition_of, forget_value, keep_value};
use crate::gate::typed::{check_prefix, check_reason};
use crate::gate::{Gate, OwnCaller, nothing_under};
use crate::model::{Action, Code, Id, Result, Version};
use crate::rules::Resource;
use crate::store::catalog::{ErasureTarget, OPEN_ERASURES};
use crate::store::ledger::Record;
use crate::tabular::Condition;

/// Compactions and the background job read all open erasures often.
const OPEN_AT_ONCE: u64 = 1000;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ErasureRequest {
    /// A folder, with or without its slash, or one file.
    pub prefix: String,
    /// `COLUMN=VALUE`, to erase only those rows.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// Only the files that are past their zone's `retain` and under no hold.
    #[serde(default)]
    pub expired: bool,
    pub reason: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ErasureDetail {
    #[serde(flatten)]
    pub info: ErasureInfo,
    #[serde(flatten)]
    pub reach: Reach,
    /// Shown only to those who may approve it, and only until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

pub async fn request_erasure(gate: &Gate, caller: &OwnCaller, request: &ErasureRequest) -> Result<ErasureDetail> {
    check_prefix(&request.prefix)?;
    check_reason(&request.reason)?;
    let condition = request.condition.as_deref().map(str::parse::<Condition>).transpose()?;
    let mut target = target_of(gate, caller, request, condition.as_ref()).await?;
    narrow(&*gate.store.policy().await?, &mut target)?;
    if condition.is_some() {
        require_rewritable(gate, &target).await?;
    }
    let mut searched = gate.store.head().await?.version;
    let (mut files, mut reach) = reach_of(gate, caller, &target, condition.as_ref(), searched).await?;
    require_feasible(&target, files, reach.retained.as_ref())?;
    if let Some(condition) = &condition {
        if let Some(known) = &reach.near_columns {
            return Err(no_such_column(&condition.column, known));
        }
        keep_value(gate, &target, condition).await?;
    }
    target.files = files;
    let recorded = match record_request(gate, caller, &target).await {
        // After any other fault the request may stand, and will need its value.
        Err(refusal) if refusal.code.status() < 500 => return forget_value(gate, &target).await.and(Err(refusal)),
        recorded => recorded?,
    };
    // The files that go are those of the recorded version, so the list must not be of an earlier one.
    if condition.is_none() && (target.expired || recorded != searched.next()) {
        searched = recorded;
        (files, reach) = reach_of(gate, caller, &target, None, searched).await?;
    }
    let mut info = erasure(gate, caller, target.id).await?;
    info.erasure.target.files = files;
    Ok(ErasureDetail { info, reach, value: None })
}

/// The erasure and, until it starts, what an approver needs to judge it by.
pub async fn erasure_detail(gate: &Gate, caller: &OwnCaller, id: Id) -> Result<ErasureDetail> {
    let mut info = erasure(gate, caller, id).await?;
    let erasure = &info.erasure;
    let (rules, target) = (&gate.store.policy().await?.rules, &erasure.target);
    // A grant on part of the prefix shows that the erasure exists, and names no file.
    let may_see = require_on(rules, caller, Action::Erase, target).is_ok()
        || target.column.is_none() && caller.require_audit(rules, &target.prefix).is_ok();
    let condition = condition_of(gate, &erasure.target).await?;
    let is_pending = erasure.started.is_none() && erasure.cancelled.is_none();
    if !is_pending || !may_see || target.column.is_some() && condition.is_none() {
        return Ok(ErasureDetail { info, reach: Reach::default(), value: None });
    }
    let (files, reach) = reach_of(gate, caller, &erasure.target, condition.as_ref(), erasure.requested.version).await?;
    let value = condition.filter(|_| erasure.approved.is_none()).map(|condition| condition.value);
    info.erasure.target.files = files;
    Ok(ErasureDetail { info, reach, value })
}

/// Reads the prefix as narrowly as the lake allows: `source=a` must not take in `source=ab`.
async fn target_of(
    gate: &Gate,
    caller: &OwnCaller,
    request: &ErasureRequest,
    condition: Option<&Condition>,
) -> Result<ErasureTarget> {
    let (given, policy) = (&request.prefix, gate.store.policy().await?);
    if given.is_empty() {
        return Err(Code::InvalidArgument.because("an erasure needs a prefix, such as raw/source=stripe/"));
    }
    let (id, column) = (gate.store.new_id(), condition.map(|condition| condition.column.clone()));
    let target = ErasureTarget {
        id,
        prefix: given.clone(),
        exact: false,
        column,
        reason: request.reason.clone(),
        files: None,
        expired: request.expired,
        except: Vec::new(),
    };
    let narrower = [
        ErasureTarget { prefix: format!("{given}/"), ..target.clone() },
        ErasureTarget { exact: true, ..target.clone() },
    ];
    let mut readings: Vec<_> = narrower.into_iter().filter(|_| !given.ends_with('/')).collect();
    // Whoever may not list could otherwise spell out names, one letter at a time.
    if readings.is_empty() || policy.rules.may_name(&caller.principal, Resource::main(given)) {
        readings.push(target);
    }
    for target in &readings {
        if !keys_after(gate.store.rows(), target, None, 1).await?.is_empty() {
            return require_on(&policy.rules, caller, Action::Erase, target).map(|()| target.clone());
        }
    }
    // The grant comes first, so that a refusal reveals nothing.
    require_on(&policy.rules, caller, Action::Erase, &readings[0])?;
    let fault = nothing_under(gate.store.rows(), &policy.rules, &caller.principal, &readings[0].prefix).await?;
    Err(Code::NotFound.because(fault.unwrap_or_else(|| format!("the lake has never had a file or a folder {given}"))))
}

async fn record_request(gate: &Gate, caller: &OwnCaller, target: &ErasureTarget) -> Result<Version> {
    let mut tx = gate.store.begin().await?;
    require_on(&tx.policy().await?.rules, caller, Action::Erase, target)?;
    if OPEN_ERASURES.row().count(&tx).await? >= OPEN_AT_ONCE {
        return Err(Code::LimitExceeded
            .because(format!("{OPEN_AT_ONCE} erasures are open, the limit; approve or cancel some first")));
    }
    let version = caller.record(&mut tx, Record::ErasureRequest(target.clone())).await?;
    tx.finish_shipped().await.map(|()| version)
}
