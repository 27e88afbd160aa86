//! The ledger as people read it: a line for each change that the caller may know of.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::bad_cursor;
use crate::gate::{Caller, Gate, Page};
use crate::model::{Action, BucketId, Id, ObjectKey, Origin, Principal, Result, Time, Version, limits};
use crate::rules::{Resource, Rules};
use crate::store::catalog::Policy;
use crate::store::ledger::{self, Change, Position, Recorded};

/// One request reads at most this many batches, however few lines pass its filter.
pub(super) const BATCHES: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// Only keys that start with this; `s3://NAME/...` for a further bucket.
    pub prefix: Option<String>,
    pub principal: Option<String>,
    pub action: Option<String>,
    /// From this time on.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>)]
    pub from: Option<Time>,
    /// Up to and including this time.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>)]
    pub to: Option<Time>,
    pub after: Option<String>,
    pub limit: Option<usize>,
    pub newest_first: Option<bool>,
}

impl LogQuery {
    pub(in crate::gate) fn page_size(&self) -> usize {
        self.limit.unwrap_or(limits::PAGE).clamp(1, limits::PAGE)
    }

    pub(in crate::gate) fn matches(
        &self,
        time: Time,
        principal: &Principal,
        action: &str,
        on: Option<Resource>,
    ) -> bool {
        let under =
            |prefix: Resource| on.is_some_and(|on| on.bucket == prefix.bucket && on.key.starts_with(prefix.key));
        self.prefix.as_deref().filter(|prefix| !prefix.is_empty()).map(Resource::parse).is_none_or(under)
            && self.principal.as_ref().is_none_or(|wanted| wanted == principal.as_str())
            && self.action.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(action))
            && self.from.is_none_or(|from| from <= time)
            && self.to.is_none_or(|to| time <= to)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub version: Version,
    #[schema(value_type = String)]
    pub time: Time,
    pub principal: Principal,
    pub action: String,
    pub key: Option<String>,
    pub size: Option<u64>,
    pub etag: Option<String>,
    /// `HEX-N` for a file of N parts: the SHA-256 of its parts' hashes.
    pub sha256: Option<String>,
    /// Set for a further bucket.
    pub bucket: Option<String>,
    pub transaction: Option<Id>,
    /// What a change without a key was about, or the commit's message.
    pub detail: Option<String>,
}

impl LogLine {
    /// None for a change that only supports another.
    pub(in crate::gate) fn of(Recorded { header, change, .. }: Recorded, policy: &Policy) -> Option<Self> {
        let bucket_name = |id: BucketId| {
            policy.buckets.get(&id).map_or_else(|| Some(format!("deleted-{}", id.0)), |it| it.name.clone())
        };
        let line = |action: &str, detail: Option<String>| Self {
            version: header.version,
            time: header.time,
            principal: header.principal.clone(),
            action: action.to_owned(),
            key: None,
            size: None,
            etag: None,
            sha256: None,
            bucket: None,
            transaction: header.transaction,
            detail: detail.or_else(|| header.message.clone()),
        };
        let keyed = |action, bucket, key: ObjectKey, detail| Self {
            bucket: bucket_name(bucket),
            key: Some(key.into()),
            ..line(action, detail)
        };
        Some(match change {
            Change::Lake { .. }
            | Change::Parts { .. }
            | Change::Vanished { .. }
            | Change::RulesFile { .. }
            | Change::Rules { piece: 1.., .. } => return None,
            Change::Put { bucket, key, object, .. } => {
                let action = match object.origin {
                    Origin::Gateway => "put",
                    Origin::Adopted => "adopt",
                    Origin::Outside => "outside",
                };
                let sha256 = object.sha256.map(|digest| digest.to_string());
                Self { size: Some(object.size), etag: Some(object.etag), sha256, ..keyed(action, bucket, key, None) }
            }
            Change::Delete { bucket, key } => keyed("delete", bucket, key, None),
            Change::ObjectTags { bucket, key, tags } => {
                keyed("object_tags", bucket, key, serde_json::to_string(&tags).ok())
            }
            Change::Collect { bucket, key, until } => {
                keyed("collect", bucket, key, Some(format!("as it was before {until}")))
            }
            Change::Hashed { key, sha256, .. } => {
                Self { sha256: Some(sha256.to_string()), ..keyed("hash", BucketId::MAIN, key, None) }
            }
            Change::MasterKey { .. } => line("master_key", None),
            Change::Grace { until } => line("grace", Some(format!("compacted files are readable until {until:.0}"))),
            Change::Rules { .. } => line("rules", None),
            Change::KeyCreate { access_key, principal, .. } => {
                line("key_create", Some(format!("{access_key} for {principal}")))
            }
            Change::KeyRevoke { access_key } => line("key_revoke", Some(access_key)),
            Change::TagCreate { name, at } => line("tag_create", Some(format!("{name} at {at}"))),
            Change::TagDelete { name } => line("tag_delete", Some(name)),
            Change::BucketCreate { name, .. } => line("bucket_create", Some(name)),
            Change::BucketDelete { bucket } => line("bucket_delete", Some(format!("created at v{}", bucket.0))),
            Change::BucketTags { bucket, tags } => {
                Self { bucket: bucket_name(bucket), ..line("bucket_tags", serde_json::to_string(&tags).ok()) }
            }
            Change::HoldAdd { id, prefix, reason } => line("hold_add", Some(format!("{id} on {prefix:?}: {reason}"))),
            Change::DatasetSet { dataset, facts } => {
                line("dataset_set", Some(format!("{dataset}: {}", serde_json::json!(facts.unwrap_or_default()))))
            }
            Change::Lineage(edge) => {
                let action = if edge.declared || edge.observed { "lineage" } else { "lineage_remove" };
                line(action, Some(format!("{} from {}", edge.dataset, edge.upstream)))
            }
            Change::HoldRelease { id } => line("hold_release", Some(id.to_string())),
            Change::Checkpoint { public_key } => line("checkpoint", Some(format!("signed with {public_key}"))),
            Change::Verdict(summary) => line("verify", Some(summary.to_string())),
            Change::Acknowledge { finding, reason } => {
                let on = Resource::parse(&finding.key);
                let line = line("acknowledge", Some(format!("{}: {reason}", finding.kind)));
                Self { bucket: on.bucket.map(Into::into), key: Some(on.key.into()), ..line }
            }
            Change::Retire { key, why } => keyed("retire", BucketId::MAIN, key, Some(why)),
            Change::ErasureRequest(plea) => line("erase_request", Some(plea.to_string())),
            Change::Erasure { id, step } => line(step.action(), Some(format!("{id}{step}"))),
            Change::Erase(erased) => {
                let (size, sha256) = (Some(erased.size), erased.before.map(|digest| digest.to_string()));
                Self { size, sha256, ..keyed("erase", BucketId::MAIN, erased.key.clone(), Some(erased.to_string())) }
            }
        })
    }

    fn on(&self) -> Option<Resource<'_>> {
        self.key.as_deref().map(|key| Resource { bucket: self.bucket.as_deref(), key })
    }
}

/// Whether `who` has one of these actions on a key.
pub(super) fn has_any(rules: &Rules, who: &Principal, actions: &[Action], on: Resource) -> bool {
    actions.iter().any(|action| rules.allows(who, *action, on))
}

impl Gate {
    /// Admins and auditors of the whole lake see every line; others see those of the keys that they may list or audit.
    pub async fn log(&self, caller: &Caller, query: &LogQuery) -> Result<Page<LogLine>> {
        let query = &self.typed_query(query)?;
        caller.require_own_key()?;
        let (rows, policy) = (self.store.rows(), self.store.policy().await?);
        let oversees = caller.require_oversight(&policy.rules).is_ok();
        let may_see =
            |on: Resource| has_any(&policy.rules, &caller.principal, &[Action::List, Action::Audit, Action::Admin], on);
        let backwards = query.newest_first.unwrap_or(false);
        let mut at = self.log_start(query, backwards).await?;
        let mut items = Vec::new();
        for _ in 0..BATCHES {
            let batch = match backwards {
                true => ledger::changes_before(rows, at, limits::PAGE).await?,
                false => ledger::changes_from(rows, at, limits::PAGE).await?,
            };
            let more = batch.len() == limits::PAGE;
            for recorded in batch {
                let time = recorded.header.time;
                if if backwards {
                    query.from.is_some_and(|from| time < from)
                } else {
                    query.to.is_some_and(|to| time > to)
                } {
                    return Ok(Page { items, next: None });
                }
                if items.len() == query.page_size() {
                    return Ok(Page { items, next: Some(cursor(at)) });
                }
                at = if backwards { recorded.position } else { recorded.position.next() };
                items.extend(LogLine::of(recorded, &policy).filter(|line| {
                    query.matches(line.time, &line.principal, &line.action, line.on())
                        && (oversees || line.on().is_some_and(may_see))
                }));
            }
            if !more {
                return Ok(Page { items, next: None });
            }
            tokio::task::yield_now().await;
        }
        Ok(Page { items, next: Some(cursor(at)) })
    }

    async fn log_start(&self, query: &LogQuery, backwards: bool) -> Result<Position> {
        let head = self.store.head().await?.version;
        if let Some(after) = &query.after {
            let numbers =
                after.split_once('.').and_then(|(version, index)| version.parse().ok().zip(index.parse().ok()));
            let position = numbers.map(|(version, index)| Position { version: Version(version), index });
            return position.filter(|position| position.version <= head.next()).ok_or_else(bad_cursor);
        }
        let last_skipped = match query.to {
            _ if !backwards => ledger::version_before(self.store.rows(), query.from, head).await?,
            Some(to) => ledger::version_at(self.store.rows(), to, head).await?.unwrap_or_default(),
            None => head,
        };
        Ok(Position::start_of(last_skipped.next()))
    }
}

fn cursor(at: Position) -> String {
    format!("{}.{}", at.version.0, at.index)
}
