//! Answers questions from the access log in the bucket.
//!
//! Gateways write their batches a little out of order. Whoever follows the log gets only those from before the time up
//! to which all of them have written, so no batch ever lands behind a follower's cursor.

use std::time::Duration;

use futures::TryStreamExt;

use super::access::{AccessRecord, GAP};
use super::batch::{ENDING, FOLDER, first_path_at, minute_of};
use super::chain::GAPS;
use super::fetch::{Fetched, Links, batches};
use super::query::LogQuery;
use super::request::request_filter;
use super::write::write_access_log;
use crate::gate::identity::OwnCaller;
use crate::gate::{Gate, Page, bad_cursor};
use crate::model::{Code, Result, limits};

/// One page reads at most this many batches, however few records pass its filter.
const BATCHES_PER_PAGE: usize = 2000;
/// A follower's request looks this many times for a record, a second apart, before it is answered with none.
const LOOKS: usize = 5;

/// The place before a record: its batch's path without the ending, and its index. A listing that starts after the
/// former starts with that batch.
fn cursor(path: &str, index: usize) -> String {
    format!("{}+{index}", path[FOLDER.len()..].trim_end_matches(ENDING))
}

fn place(cursor: &str) -> Result<(String, usize)> {
    let (batch, index) = cursor.split_once('+').ok_or_else(bad_cursor)?;
    let is_batch = super::batch::time_of(&format!("{batch}{ENDING}")).is_some() && !batch.contains("..");
    Ok((format!("{FOLDER}{batch}"), index.parse().ok().filter(|_| is_batch).ok_or_else(bad_cursor)?))
}

/// Reads and listings, oldest first, or the requests of the query's `action`, which may be `all`. Everybody sees
/// their own; admins and auditors see those within their grant. A gap shows in every answer for its time.
pub async fn reads(gate: &Gate, caller: &OwnCaller, query: &LogQuery) -> Result<Page<AccessRecord>> {
    let mut query = query.typed(gate)?;
    if query.newest_first == Some(true) {
        return Err(Code::InvalidArgument.because("the access log is read oldest first; narrow it with `from`"));
    }
    if query.follow != Some(true) {
        write_access_log(gate).await?;
        let end = query.to.map(|to| format!("{}~", minute_of(to)));
        return read_page(gate, caller, &query, end).await;
    }
    if query.to.is_some() {
        return Err(Code::InvalidArgument.because("a log that is followed has no end; leave out `to`"));
    }
    let mut looks = 0;
    loop {
        let end = first_path_at(gate.store.logged_by_all(gate.access.written_before(gate.store.now())).await?);
        let Page { items, next } = read_page(gate, caller, &query, Some(end.clone())).await?;
        let is_behind = next.is_some();
        let is_ahead = query.after.as_deref().map(place).transpose()?.is_some_and(|(start, _)| end <= start);
        query.after = next.or(query.after.filter(|_| is_ahead)).or_else(|| Some(cursor(&end, 0)));
        looks += 1;
        if is_behind || !items.is_empty() || looks == LOOKS {
            return Ok(Page { items, next: query.after });
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn read_page(
    gate: &Gate,
    caller: &OwnCaller,
    query: &LogQuery,
    end: Option<String>,
) -> Result<Page<AccessRecord>> {
    let after = query.after.as_deref().map(place).transpose()?;
    let start = after.as_ref().map(|(start, _)| start.clone()).max(query.from.map(minute_of));
    let rules = &gate.store.policy().await?.rules;
    let action = query.action.clone().filter(|action| !action.eq_ignore_ascii_case("all"));
    let filter = LogQuery { action, ..query.clone() };
    let is_shown = request_filter(gate, rules, caller, &filter);
    let is_wanted = |record: &AccessRecord| match record.request.action.as_str() {
        GAP => record.since.zip(query.to).is_none_or(|(since, to)| since <= to),
        _ => (query.action.is_some() || record.is_read()) && is_shown(&record.request, record.read_under),
    };

    let (mut batches, mut items, mut count) = (batches(gate, start.as_deref(), end.clone()).await?, Vec::new(), 0);
    let (start, first) = (start.unwrap_or_default(), query.from.map(minute_of).unwrap_or_default());
    let mut links = Links::default();
    while let Some(Fetched { path, records, previous }) = batches.try_next().await? {
        count += 1;
        // The batch that a cursor points into may have expired since.
        let skip = after.as_ref().filter(|(start, _)| path.starts_with(start)).map_or(0, |(_, index)| *index);
        for (index, record) in records.into_iter().enumerate().skip(skip) {
            if items.len() == query.page_size() || count > BATCHES_PER_PAGE {
                items.extend(links.gaps(gate, &first, &start..&path).await?);
                return Ok(Page { items, next: Some(cursor(&path, index)) });
            }
            if is_wanted(&record) {
                items.push(AccessRecord { cursor: Some(cursor(&path, index + 1)), ..record });
            }
        }
        links.note(path, previous);
    }
    items.extend(links.gaps(gate, &first, &start..end.as_deref().unwrap_or("~")).await?);
    if let Some(to) = query.to {
        // A crash within the period may have been noticed only after it.
        let after = ((to.as_second().max(0) as u64 / 60 + 1) * 60_000).to_be_bytes();
        let later = GAPS.row().range(gate.store.rows(), &after, None, limits::PAGE).await?;
        items.extend(later.into_iter().map(|gap| gap.value).filter(is_wanted));
    }
    Ok(Page { items, next: None })
}
