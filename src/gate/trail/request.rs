//! What is put on record of a request, in the access log and among the refusals, and who may see it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::access::AccessRecord;
use super::query::LogQuery;
use super::refusals::note_refusal;
use crate::gate::Gate;
use crate::gate::identity::{Caller, OwnCaller, Read};
use crate::gate::site::SNAPSHOT_MARK;
use crate::model::{Action, Error, Principal, Time, Version, limits};
use crate::rules::{Resource, Rules};

const USER_AGENT_BYTES: usize = 256;

/// Where a request came from.
#[derive(Clone, Debug)]
pub struct Sender {
    pub address: IpAddr,
    pub request_id: String,
    pub user_agent: Option<http::HeaderValue>,
}

/// What a request asks for.
#[derive(Clone, Copy)]
pub struct RequestLine<'a> {
    pub sender: &'a Sender,
    pub operation: &'a str,
    pub bucket: &'a str,
    pub key: &'a str,
}

/// One request by a known principal, and how it ended.
pub struct Visit<'a> {
    pub line: RequestLine<'a>,
    pub caller: &'a Caller,
    pub error: Option<&'a Error>,
    /// The length of its reply's body.
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = RecordedRequest)]
pub struct Request {
    #[schema(value_type = String)]
    pub time: Time,
    pub principal: Principal,
    pub access_key: String,
    pub address: String,
    /// The operation, such as `GetObject`. The source of a copy counts as one.
    pub action: String,
    pub bucket: String,
    /// The object's key, or a listing's prefix.
    pub key: String,
    /// As in the reply's `x-amz-request-id`. Empty for the gateway's own work.
    #[serde(default)]
    pub request_id: String,
    #[serde(default)]
    pub user_agent: String,
    /// The length of the reply's body, whether or not the client took all of it.
    #[serde(default)]
    pub bytes: u64,
    /// The version that it saw, in a snapshot bucket or a transaction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Version>,
    /// For a transaction's key: the key or session that began it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begun_with: Option<String>,
    /// Those of a subject's groups that the rules named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Principal>,
    /// Set if it was not let in. `principal` is then only whose key or token it claimed to have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sign_in: bool,
}

impl Request {
    /// One that no client sent.
    pub(super) fn by(principal: Principal, action: &str, time: Time) -> Self {
        let (access_key, address, bucket, key, request_id, user_agent) = Default::default();
        let (action, bytes, snapshot, begun_with, groups, sign_in) =
            (action.to_owned(), 0, None, None, Vec::new(), false);
        Self {
            time,
            principal,
            access_key,
            address,
            action,
            bucket,
            key,
            request_id,
            user_agent,
            bytes,
            snapshot,
            begun_with,
            groups,
            sign_in,
        }
    }
}

fn clipped(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

impl RequestLine<'_> {
    pub(super) fn by(self, principal: Principal, access_key: &str, time: Time) -> Request {
        let agent = self.sender.user_agent.as_ref().map(|agent| String::from_utf8_lossy(agent.as_bytes()));
        Request {
            access_key: access_key.to_owned(),
            address: self.sender.address.to_string(),
            bucket: clipped(self.bucket, limits::KEY_BYTES),
            key: clipped(self.key, limits::KEY_BYTES),
            request_id: self.sender.request_id.clone(),
            user_agent: clipped(&agent.unwrap_or_default(), USER_AGENT_BYTES),
            ..Request::by(principal, self.operation, time)
        }
    }
}

impl Gate {
    /// Tells the access log and, if the rules said no, the record of refusals. What the request was permitted to read
    /// goes on the record with it.
    pub fn observe(&self, Visit { line, caller, error, bytes }: Visit<'_>) {
        let mut request = Request {
            bytes,
            snapshot: caller.snapshot.get().copied().flatten(),
            begun_with: caller.transaction.as_ref().map(|transaction| transaction.owner_key.clone()),
            groups: caller.groups.clone(),
            ..line.by(caller.principal.clone(), &caller.access_key, self.store.now())
        };
        let (read, outcome) = (caller.read.lock().take(), error.map_or("OK", |error| error.code.name()).to_owned());
        let source = match &read {
            Some(Read::File { bucket, key } | Read::Denied { bucket, key })
                if **key != *line.key || line.operation.contains("Copy") =>
            {
                let (action, bucket, key) = ("GetObject".to_owned(), bucket.clone(), key.to_string());
                Some(Request { action, bucket, key, bytes: 0, ..request.clone() })
            }
            _ => None,
        };
        let is_denied = matches!(read, Some(Read::Denied { .. }));
        if let Some(error) = error.filter(|it| it.code.is_recorded()) {
            note_refusal(self, source.as_ref().filter(|_| is_denied).unwrap_or(&request).clone(), error, true);
        }
        if let Some(source) = source {
            self.access.push(AccessRecord::of(source, if is_denied { &outcome } else { "OK" }.to_owned()));
            request.snapshot.take_if(|_| caller.transaction.is_none());
        }
        let mut read_under = false;
        if let Some(Read::Under(prefix)) = read {
            (request.key, read_under) = (clipped(&prefix, limits::KEY_BYTES), true);
        }
        let gzip_repeat = caller.gzip_repeat.lock().take();
        self.access.push(AccessRecord { read_under, gzip_repeat, ..AccessRecord::of(request, outcome) });
    }
}

/// Passes the requests that match the query and that the caller may see. One that read all that lies under its key
/// concerns every narrower prefix too.
pub fn request_filter(
    gate: &Gate,
    rules: &Rules,
    caller: &OwnCaller,
    query: &LogQuery,
) -> impl Fn(&Request, bool) -> bool {
    let oversees = caller.require_oversight(rules).is_ok();
    move |request, read_under| {
        let narrower = query.prefix.as_ref().filter(|prefix| read_under && prefix.starts_with(&request.key));
        let on = Resource { bucket: further_bucket(gate, &request.bucket), key: narrower.unwrap_or(&request.key) };
        let has = |action| {
            rules.allows(&caller.principal, action, on)
                || read_under && rules.allows_below(&caller.principal, action, on)
        };
        let keys = || request.begun_with.iter().chain([&request.access_key]);
        let is_own = caller.principal.owns(&request.principal) || keys().any(|key| *key == caller.access_key);
        let may_see = oversees || is_own || has(Action::Audit) || has(Action::Admin);
        may_see
            && query.matches_key(keys())
            && query.matches(request.time, &request.principal, &request.action, Some(on))
    }
}

/// None if the name is the main bucket's, or that of a view of it.
pub fn further_bucket<'a>(gate: &Gate, name: &'a str) -> Option<&'a str> {
    let rest = name.strip_prefix(gate.bucket());
    let is_main = name.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(SNAPSHOT_MARK));
    (!is_main).then_some(name)
}
