//! Finds the grants and keys that the access log shows no use of. Where a record leaves it open which grant a request
//! needed, every one that it may have needed counts as used.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt as _;
use serde::{Deserialize, Serialize};

use super::access::AccessRecord;
use super::batch::minute_of;
use super::fetch::{Fetched, batches};
use super::request::{Request, further_bucket};
use super::write::write_access_log;
use crate::gate::Gate;
use crate::gate::identity::OwnCaller;
use crate::model::units::show_duration;
use crate::model::{Action, Code, Id, Principal, Result, Time};
use crate::rules::{Place, Resource};
use crate::store::catalog::KEYS;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct UnusedLine {
    /// `grant` or `key`.
    pub kind: String,
    pub principal: Principal,
    /// Of a grant in the rules file.
    pub line: Option<usize>,
    /// Of a delegated grant.
    pub id: Option<Id>,
    pub actions: Vec<Action>,
    pub on: Vec<String>,
    pub access_key: Option<String>,
}

/// The actions that a route of the JSON API may rest on.
fn actions_of_route(method: &str, path: &str) -> &'static [Action] {
    use Action::{Admin, Audit, Delete, Describe, Erase, List, Maintain, Write};
    match (method, path.split('/').nth(1).unwrap_or_default()) {
        (_, "session" | "status" | "prefix") => &[],
        ("GET", "datasets" | "files" | "diff" | "tags" | "off-layout" | "events") => &[List],
        (_, "datasets") if path.ends_with("/plan") => &[List],
        ("GET", "log" | "activity") => &[List, Audit, Admin],
        ("GET", "jobs" | "transactions") => &[Maintain, Audit, Admin],
        (_, "erasures") | ("GET", "holds") => &[Erase, Audit, Admin],
        (_, "audit") | ("GET", "rules" | "keys" | "grants" | "subjects" | "reads" | "refusals") => &[Audit, Admin],
        (_, "rules" | "keys" | "grants" | "subjects" | "holds" | "adopt" | "webhooks") => &[Admin],
        (_, "datasets") => &[Describe],
        (_, "transactions") if path.ends_with("/commit") => &[Delete],
        (_, "transactions") => &[],
        (_, "restore" | "revert") => &[Write, Delete],
        (_, "compact" | "expire" | "jobs" | "tags") => &[Maintain, Write],
        _ => &Action::ALL,
    }
}

fn uses<'r>(gate: &Gate, record: &'r AccessRecord) -> Vec<(&'static [Action], Place<'r>)> {
    let Request { action, bucket, key, .. } = &record.request;
    let on = Resource { bucket: further_bucket(gate, bucket), key };
    let is = |families: &[&str]| families.iter().any(|family| action.starts_with(family));
    let own: (&[Action], _) = match action.split_once(' ') {
        Some((method, path)) => (actions_of_route(method, path), Place::Anywhere),
        None if is(&["GetObjectLock"]) => (&[], Place::Anywhere),
        None if is(&["GetObject", "HeadObject", "RestoreObject"]) => (&[Action::Read], Place::Key(on)),
        None if is(&["ListObject"]) => (&[Action::List], Place::Below(on)),
        None if is(&["DeleteObjects"]) => (&[Action::Delete], Place::Below(on)),
        None if is(&["CreateBucket", "DeleteBucket", "PutBucket"]) => (&[Action::Admin], Place::Below(on)),
        None if is(&["PutObject", "Copy", "Upload", "Complete", "CreateMultipart", "DeleteObjectTagging"]) => {
            (&[Action::Write, Action::Backfill], Place::Key(on))
        }
        None if is(&["DeleteObject"]) => (&[Action::Delete], Place::Key(on)),
        None => (&[], Place::Anywhere),
    };
    let read: Option<(&[Action], _)> = record.read_under.then_some((&[Action::Read], Place::Below(on)));
    [own].into_iter().chain(read).collect()
}

/// Grants that allow something, for each principal that they name, and then the keys in force.
pub async fn unused(gate: &Gate, caller: &OwnCaller, period: Duration) -> Result<Vec<UnusedLine>> {
    let (policy, now) = (gate.store.policy().await?, gate.store.now());
    caller.require_oversight(&policy.rules)?;
    if let Some(keep) = policy.rules.access_log_keep().filter(|keep| *keep < period) {
        let keep = show_duration(keep);
        return Err(Code::InvalidArgument.because(format!("the access log is kept for {keep}; ask about no more")));
    }
    write_access_log(gate).await?;
    let (from, mut grants) = ((now - period).max(Time::UNIX_EPOCH), policy.rules.unused());
    let keys = KEYS.row().all(gate.store.rows()).await?.into_iter();
    let keys = keys.filter(|key| key.revoked.is_none() && key.expires.is_none_or(|expires| now < expires));
    let mut keys: BTreeMap<_, _> = keys.map(|key| (key.access_key, key.principal)).collect();
    let mut batches = batches(gate, Some(&minute_of(from)), None).await?;
    while !(grants.is_empty() && keys.is_empty())
        && let Some(Fetched { records, .. }) = batches.try_next().await?
    {
        for record in records.iter().filter(|it| from <= it.request.time && !it.request.sign_in) {
            let Request { principal, groups, access_key, begun_with, .. } = &record.request;
            keys.remove(begun_with.as_ref().unwrap_or(access_key));
            if record.outcome == "OK" {
                for (actions, place) in uses(gate, record) {
                    groups.iter().chain([principal]).for_each(|who| grants.note(who, actions, place));
                }
            }
        }
    }
    let line = |kind: &str, principal| UnusedLine {
        kind: kind.to_owned(),
        principal,
        line: None,
        id: None,
        actions: Vec::new(),
        on: Vec::new(),
        access_key: None,
    };
    let grants = grants.into_grants().map(|it| UnusedLine {
        line: it.line,
        id: it.id,
        actions: it.actions,
        on: it.on,
        ..line("grant", it.principal)
    });
    let keys = keys.into_iter().map(|(key, principal)| UnusedLine { access_key: Some(key), ..line("key", principal) });
    Ok(grants.chain(keys).collect())
}
