//! What is put on record of a request, in the access log and among the refusals, and who may see it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::log::has_any;
use super::{AccessRecord, LogQuery};
use crate::gate::{Caller, Gate};
use crate::model::{Action, Code, Error, Principal, Time, limits};
use crate::rules::{Resource, Rules};

/// One request by a known principal, and how it ended.
pub struct Visit<'a> {
    pub access_key: &'a str,
    pub principal: &'a Principal,
    pub address: IpAddr,
    pub operation: &'a str,
    pub bucket: &'a str,
    pub key: &'a str,
    pub error: Option<&'a Error>,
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
}

impl Gate {
    /// Tells the access log and, if the rules said no, the record of refusals.
    pub fn observe(&self, visit: Visit<'_>) {
        let clipped = |text: &str| text[..text.floor_char_boundary(limits::KEY_BYTES)].to_owned();
        let request = Request {
            time: self.store.now(),
            principal: visit.principal.clone(),
            access_key: visit.access_key.to_owned(),
            address: visit.address.to_string(),
            action: visit.operation.to_owned(),
            bucket: clipped(visit.bucket),
            key: clipped(visit.key),
        };
        if let Some(error) = visit.error.filter(|it| it.code.is_refusal() || it.code == Code::InvalidAccessKeyId) {
            self.note_refusal(request.clone(), error, false);
        }
        let outcome = visit.error.map_or("OK", |error| error.code.name()).to_owned();
        self.access.push(AccessRecord { request, outcome });
    }

    /// Passes the requests that match the query and that the caller may see.
    pub(super) fn request_filter(&self, rules: &Rules, caller: &Caller, query: &LogQuery) -> impl Fn(&Request) -> bool {
        let oversees = caller.require_oversight(rules).is_ok();
        move |request| {
            let on = Resource { bucket: self.further_bucket(&request.bucket), key: &request.key };
            let may_see = oversees
                || request.principal == caller.principal
                || has_any(rules, &caller.principal, &[Action::Audit, Action::Admin], on);
            may_see && query.matches(request.time, &request.principal, &request.action, Some(on))
        }
    }

    /// None if the name is the main bucket's, or that of a view of it.
    pub(in crate::gate) fn further_bucket<'a>(&self, name: &'a str) -> Option<&'a str> {
        let rest = name.strip_prefix(self.bucket());
        let is_main = name.is_empty()
            || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(crate::gate::site::SNAPSHOT_MARK));
        (!is_main).then_some(name)
    }
}
