//! One event for each commit that changes files, read from the ledger: for whoever asks, and for the rules' webhooks.

mod delivery;
mod hooks;
mod openlineage;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use self::hooks::{HookStatus, Secret, hook_statuses, secret, start};
use crate::gate::typed::typed_prefix;
use crate::gate::{Gate, OwnCaller, version_named};
use crate::model::units::{parse_duration, show_duration};
use crate::model::{Action, Address, Code, Principal, Ref, Result, Time, Version, limits};
use crate::rules::{RecordedAuthority, Resource};
use crate::store::catalog::Policy;
use crate::store::ledger::{self, COMPACTION_MESSAGE, Change, Header, Position, Record};
use crate::tabular::Place;

const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// How soon a wait finds what another gateway has committed.
const POLL_EVERY: Duration = Duration::from_millis(50);
/// One reply ends with the commit in which it has read this many changes.
const CHANGES_READ: usize = 20 * limits::PAGE;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub version: Version,
    #[schema(value_type = String)]
    pub time: Time,
    pub principal: Principal,
    /// `write`, `compaction` (which changes no row), `copy`, `expiry`, `erasure`, `adoption`, `outside` or `loss`.
    pub kind: String,
    /// Files, without folder markers, `_SUCCESS`, and the merged files that a changed name's old rows left.
    pub written: u64,
    pub deleted: u64,
    pub datasets: Vec<Touched>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = EventDataset)]
pub struct Touched {
    pub name: String,
    /// Their paths below the dataset.
    pub partitions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Events {
    pub events: Vec<Event>,
    /// The `after` of the next request.
    pub next: Version,
    /// Whether there are later commits already.
    pub more: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// A version (`42` or `v42`), a time, a tag, or `now`. Without it, from the first commit.
    pub after: Option<String>,
    pub prefix: Option<String>,
    /// How long to wait for an event if there is none yet, such as `30s`.
    pub wait: Option<String>,
}

/// The events hold only the keys that the caller may list.
pub async fn events(gate: &Gate, caller: &OwnCaller, query: &EventQuery) -> Result<Events> {
    let wait = query.wait.as_deref().map(parse_duration).transpose()?.unwrap_or_default();
    if wait > LONGEST_WAIT {
        return Err(
            Code::InvalidArgument.because(format!("wait is at most {}; ask again", show_duration(LONGEST_WAIT)))
        );
    }
    let (prefix, deadline) =
        (typed_prefix(gate, query.prefix.as_deref().unwrap_or_default())?, tokio::time::Instant::now() + wait);
    let (under, mut after) = (Resource::parse(&prefix), cursor(gate, query.after.as_deref()).await?);
    loop {
        // A key or a grant can end during the wait.
        let (who, policy) = (gate.identify_again(caller).await?.principal, gate.store.policy().await?);
        if !policy.rules.allows_below(&who, Action::List, under) {
            return Err(Code::AccessDenied.because(format!("{who} has the list action on no key under {under}")));
        }
        let is_shown = |on: Resource| {
            (prefix.is_empty() || on.bucket == under.bucket && on.key.starts_with(under.key))
                && policy.rules.allows(&who, Action::List, on)
        };
        let found = read(gate, &policy, after, under.key, &is_shown).await?;
        if !found.events.is_empty() || tokio::time::Instant::now() >= deadline {
            return Ok(found);
        }
        after = found.next;
        tokio::select! {
            later = await_commit(gate, after) => later?,
            () = tokio::time::sleep_until(deadline) => {}
            () = gate.closing() => return Ok(found),
        }
    }
}

async fn cursor(gate: &Gate, after: Option<&str>) -> Result<Version> {
    let at = match after {
        None | Some("0" | "v0") => return Ok(Version(0)),
        Some("now") => return Ok(gate.store.head().await?.version),
        Some(text) => text.parse().map(|number| Ref::Version(Version(number))).or_else(|_| text.parse())?,
    };
    match (&at, version_named(gate, Some(&at)).await) {
        // A time before the lake's first commit.
        (Ref::Time(time), Err(none)) if none.code == Code::NotFound && *time <= gate.store.now() => Ok(Version(0)),
        (_, version) => Ok(version?.unwrap_or_default()),
    }
}

async fn await_commit(gate: &Gate, after: Version) -> Result<()> {
    let mut changes = gate.store.changes();
    while gate.store.head().await?.version <= after {
        let _ = tokio::time::timeout(if gate.store.is_shared() { POLL_EVERY } else { LONGEST_WAIT }, changes.changed())
            .await;
    }
    Ok(())
}

/// One commit's event, while its changes are read.
struct Tally {
    event: Event,
    datasets: BTreeMap<String, BTreeSet<String>>,
}

/// The next events after a version. Every key that `is_shown` takes starts with `prefix`.
async fn read(
    gate: &Gate,
    policy: &Policy,
    after: Version,
    prefix: &str,
    is_shown: &(dyn Fn(Resource) -> bool + Sync),
) -> Result<Events> {
    let (rows, head) = (gate.store.rows(), gate.store.head().await?.version);
    let (mut at, mut tallies, mut read) = (Position::start_of(after.next()), Vec::<Tally>::new(), 0);
    let mut trimmed = None;
    let next = 'pages: loop {
        if !prefix.is_empty() {
            ledger::skip_unrelated(rows, &mut at, prefix, false).await?;
        }
        let page = if at.version <= head { ledger::changes_from(rows, at, limits::PAGE).await? } else { Vec::new() };
        let Some(last) = page.last() else { break head };
        at = last.position.next();
        for recorded in page {
            let version = recorded.position.version;
            let is_full = read >= CHANGES_READ || tallies.len() >= limits::PAGE;
            if version > head || is_full && recorded.position.index == 0 {
                break 'pages Version(version.0 - 1);
            }
            read += 1;
            let (address, is_written) = match recorded.change {
                Change::Put { bucket, key, .. } => (Address { bucket, key }, true),
                Change::Delete { bucket, key } => (Address { bucket, key }, false),
                Change::Record(Record::Trim { key }) => {
                    trimmed = Some((version, key));
                    continue;
                }
                _ => continue,
            };
            // A merged file only gives up the old rows of a name, which is counted itself.
            if trimmed.take().is_some_and(|(at, key)| at == version && key == address.key)
                || address.key.is_marker()
                || address.key.is_success_flag()
                || !policy.resource(&address).is_some_and(is_shown)
            {
                continue;
            }
            if tallies.last().is_none_or(|tally| tally.event.version != version) {
                tallies.push(Tally::of(&recorded.header));
            }
            tallies.last_mut().into_iter().for_each(|tally| tally.add(&address, is_written));
        }
    };
    Ok(Events { events: tallies.into_iter().map(Tally::finish).collect(), next, more: next < head })
}

impl Tally {
    fn of(header: &Header) -> Self {
        let is_merge = header.transaction.is_none()
            && header.message.as_ref().is_some_and(|it| it.starts_with(COMPACTION_MESSAGE));
        let kind = match header.authority {
            Some(RecordedAuthority::Compaction) => "compaction",
            None if is_merge => "compaction",
            Some(RecordedAuthority::Copy) => "copy",
            Some(RecordedAuthority::Expiry) => "expiry",
            Some(RecordedAuthority::Erasure(_)) => "erasure",
            Some(RecordedAuthority::Adoption) => "adoption",
            Some(RecordedAuthority::Outside) => "outside",
            Some(RecordedAuthority::Acknowledgement) => "loss",
            Some(RecordedAuthority::Caller | RecordedAuthority::History) | None => "write",
        };
        let (version, time, principal) = (header.version, header.time, header.principal.clone());
        let event =
            Event { version, time, principal, kind: kind.to_owned(), written: 0, deleted: 0, datasets: Vec::new() };
        Self { event, datasets: BTreeMap::new() }
    }

    fn add(&mut self, address: &Address, is_written: bool) {
        *(if is_written { &mut self.event.written } else { &mut self.event.deleted }) += 1;
        if let Some(place) = Place::of(&address.key).filter(|_| address.bucket.is_main()) {
            let partitions = self.datasets.entry(place.dataset.to_owned()).or_default();
            partitions.extend((!place.partition.is_empty()).then(|| place.partition.to_owned()));
        }
    }

    fn finish(self) -> Event {
        let touched = |(name, partitions)| Touched { name, partitions: Vec::from_iter(partitions) };
        Event { datasets: self.datasets.into_iter().map(touched).collect(), ..self.event }
    }
}
