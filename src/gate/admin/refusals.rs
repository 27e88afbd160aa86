//! The recent refusals of each known principal. Each has a ring of its own, so one noisy job cannot push out the
//! record of another, and they are stored in batches, off the request's path.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::log::BATCHES;
use super::{LogQuery, Request, bad_cursor};
use crate::gate::{Caller, Gate, Page};
use crate::model::{Error, Result, limits};
use crate::rules::{Op, Permit};
use crate::store::catalog::{Row, Table};

/// By serial number, counted up and, for reading the newest first, counted down.
const OLDEST_FIRST: Table<Refusal> = Table::new("refusal");
const NEWEST_FIRST: Table<u64> = Table::new("refusal-back");
/// The last serial number; by principal, how many it has had.
const COUNTS: Table<u64> = Table::new("refusal-count");
/// By principal, then place in its ring: a serial number.
const RINGS: Table<u64> = Table::new("refusal-ring");

/// Refusals waiting for the next batch. Past this, more are dropped until it is stored.
const WAITING: usize = 10_000;
const MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Refusal {
    #[serde(flatten)]
    pub request: Request,
    pub code: String,
    pub message: String,
    /// Whether the request went through all the same, because its prefix is migrating. Then it has no address.
    #[serde(default)]
    pub waived: bool,
}

impl Refusal {
    /// The code, as people are shown it.
    pub fn label(&self) -> String {
        if self.waived { format!("{} (waived)", self.code) } else { self.code.clone() }
    }
}

#[derive(Default)]
pub struct Pending {
    waiting: Mutex<Vec<Refusal>>,
    /// Held while a batch is stored, so that a reader can wait for it.
    storing: tokio::sync::Mutex<()>,
}

impl Gate {
    /// Shows the lake's owner what a permitted change would have met, were its prefix not migrating.
    pub(in crate::gate) fn note_waiver(&self, caller: &Caller, key: &str, op: Op, permit: &Permit) {
        let Some(error) = permit.tolerated() else { return };
        let request = Request {
            time: self.store.now(),
            principal: caller.principal.clone(),
            access_key: caller.access_key.clone(),
            address: String::new(),
            action: if op == Op::Delete { "DeleteObject" } else { "PutObject" }.to_owned(),
            bucket: self.bucket().to_owned(),
            key: key.to_owned(),
        };
        self.note_refusal(request, error, true);
    }

    pub(super) fn note_refusal(&self, request: Request, error: &Error, waived: bool) {
        let (code, message) = (error.code.name().to_owned(), &error.message);
        let message = message[..message.floor_char_boundary(MESSAGE_BYTES)].to_owned();
        let mut waiting = self.refused.waiting.lock();
        if waiting.len() < WAITING {
            waiting.push(Refusal { request, code, message, waived });
        }
    }

    pub(in crate::gate) async fn store_refusals(&self) -> Result<()> {
        let _alone = self.refused.storing.lock().await;
        if self.refused.waiting.lock().is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        let batch = std::mem::take(&mut *self.refused.waiting.lock());
        let mut serial = COUNTS.row().get(&tx).await?.unwrap_or(0);
        for refusal in batch {
            serial += 1;
            let (who, counter) =
                (refusal.request.principal.as_str(), COUNTS.row().bytes(refusal.request.principal.as_str()));
            let count = counter.get(&tx).await?.unwrap_or(0);
            counter.put(&mut tx, &(count + 1))?;
            let place = RINGS.row().name(who).number(count % limits::REFUSALS_PER_PRINCIPAL);
            if let Some(oldest) = place.get(&tx).await? {
                OLDEST_FIRST.row().number(oldest).delete(&mut tx);
                counted_down(oldest).delete(&mut tx);
            }
            place.put(&mut tx, &serial)?;
            OLDEST_FIRST.row().number(serial).put(&mut tx, &refusal)?;
            counted_down(serial).put(&mut tx, &serial)?;
        }
        COUNTS.row().put(&mut tx, &serial)?;
        tx.finish().await
    }

    /// Everybody sees their own; admins and auditors see those within their grant.
    pub async fn refusals(&self, caller: &Caller, query: &LogQuery) -> Result<Page<Refusal>> {
        let query = &self.typed_query(query)?;
        caller.require_own_key()?;
        self.store_refusals().await?;
        let (rules, mut items) = (&self.store.policy().await?.rules, Vec::new());
        let is_shown = self.request_filter(rules, caller, query);
        let mut after = query.after.as_deref().map(str::parse::<u64>).transpose().map_err(|_| bad_cursor())?;
        for _ in 0..BATCHES {
            let batch = self.refusals_after(after, query.newest_first.unwrap_or(false)).await?;
            if batch.is_empty() {
                return Ok(Page { items, next: None });
            }
            for (serial, refusal) in batch {
                if items.len() == query.page_size() {
                    return Ok(Page { items, next: after.map(|serial| serial.to_string()) });
                }
                after = Some(serial);
                if is_shown(&refusal.request) {
                    items.push(refusal);
                }
            }
        }
        Ok(Page { items, next: after.map(|serial| serial.to_string()) })
    }

    async fn refusals_after(&self, after: Option<u64>, backwards: bool) -> Result<Vec<(u64, Refusal)>> {
        let rows = self.store.rows();
        let (from, to) = if backwards {
            let start = after.map_or(0, |serial| (!serial).saturating_add(1));
            let serials = NEWEST_FIRST.row().range(rows, &start.to_be_bytes(), None, limits::PAGE).await?;
            let Some((newest, oldest)) = serials.first().zip(serials.last()) else { return Ok(Vec::new()) };
            (oldest.value, newest.value + 1)
        } else {
            (after.map_or(0, |serial| serial.saturating_add(1)), u64::MAX)
        };
        let found = OLDEST_FIRST.row().range(rows, &from.to_be_bytes(), Some(&to.to_be_bytes()), limits::PAGE).await?;
        let mut batch: Vec<_> = found
            .into_iter()
            .map(|it| (u64::from_be_bytes(it.rest.try_into().unwrap_or_default()), it.value))
            .collect();
        if backwards {
            batch.reverse();
        }
        Ok(batch)
    }
}

fn counted_down(serial: u64) -> Row<u64> {
    NEWEST_FIRST.row().number(!serial)
}
