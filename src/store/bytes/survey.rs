//! Compares part of the main bucket with the catalog, from listings, to find what was written without the gateway.
//!
//! A listing is stale by the time it arrives. So each suspect is looked at again after its slot has been read, and
//! whoever records the difference first makes sure that the slot is still as it was.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, future};
use serde::{Deserialize, Serialize};

use super::slot::Step;
use super::{CONTENT, SLOTS, Slot};
use crate::model::{Address, Entry, ObjectKey, RESERVED_PREFIX, Result, Version, after_key, after_prefix, limits};
use crate::store::Store;
use crate::store::backing::{Listed, Stat};
use crate::store::catalog::LIVE;

/// The keys that start with `prefix`, above `after` and up to `until`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub prefix: String,
    pub after: Option<String>,
    pub until: Option<String>,
}

impl Span {
    pub fn under(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..Self::default() }
    }

    /// Moves past everything in `folder`, in the one form that a store's listing can start after.
    pub fn skip(&mut self, folder: &str) {
        self.after = self.after.take().max(Some(format!("{folder}{}", char::MAX)));
    }

    /// Gives away what lies beyond the widest folder that the span stands in, so that both parts can be walked at once.
    pub fn split(&mut self) -> Option<Self> {
        let after = self.after.as_ref()?;
        let slashes = after.match_indices('/').filter(|(at, _)| *at >= self.prefix.len());
        // '0' follows '/', so this bound is just above the folder.
        let mut bounds = slashes.map(|(at, _)| format!("{}0", &after[..at]));
        let bound = bounds.find(|bound| self.until.as_ref().is_none_or(|until| bound < until))?;
        let until = self.until.replace(bound.clone());
        Some(Self { prefix: self.prefix.clone(), after: Some(bound), until })
    }
}

/// A key at which the bucket does not hold what the gateway last knew to be there.
pub struct Difference {
    pub address: Address,
    /// What lies there; none if the file is gone.
    pub found: Option<Stat>,
    pub recorded: Option<Entry>,
    pub(super) slot: Slot,
    pub(super) seen_at: Version,
}

#[derive(Default)]
pub struct Survey {
    pub differences: Vec<Difference>,
    /// How many files the store listed.
    pub listed: u64,
    /// How many of them have a name that cannot be a key.
    pub unnameable: u64,
    /// What is left of the span.
    pub rest: Option<Span>,
}

impl Store {
    /// Compares about a page of `span`, heeding only the keys that `matters` accepts. It is told whether the gateway
    /// knows of a file there.
    pub async fn survey(&self, span: &Span, matters: &(dyn Fn(&str, bool) -> bool + Sync)) -> Result<Survey> {
        let mut listed: BTreeMap<_, _> = self.listing(span).take(limits::PAGE).try_collect().await?;
        let seen_at = self.head().await?.version;
        let mut slots = self.slots_in(span, listed.keys().nth(limits::PAGE - 1)).await?;
        let ends = [listed.keys().nth(limits::PAGE - 1), slots.keys().nth(limits::PAGE - 1)];
        let end = ends.into_iter().flatten().min().cloned();
        listed.retain(|path, _| !path.starts_with(RESERVED_PREFIX) && end.as_ref().is_none_or(|end| path <= end));

        let is_suspect = |path: &&String| {
            let slot = slots.get(*path);
            is_at_odds(slot, listed.get(*path)) && matters(path, slot.is_some_and(|slot| slot.occupant.is_some()))
        };
        let suspects: BTreeSet<_> = listed.keys().chain(slots.keys()).filter(is_suspect).cloned().collect();
        let mut survey = Survey { listed: listed.len() as u64, ..Survey::default() };
        if let Some(last) = suspects.last() {
            let again = self.listing(&Span { until: Some(last.clone()), ..span.clone() });
            listed = again.try_filter(|(path, _)| future::ready(suspects.contains(path))).try_collect().await?;
        }
        for path in suspects {
            let (slot, found) = (slots.remove(&path).unwrap_or_default(), listed.remove(&path));
            match ObjectKey::new(path) {
                Ok(key) => survey.differences.extend(self.compare(Address::main(key), slot, found, seen_at).await?),
                Err(_) => survey.unnameable += 1,
            }
        }
        survey.rest = end.map(|end| {
            let is_own = end.starts_with(RESERVED_PREFIX);
            let mut rest = Span { after: Some(end), ..span.clone() };
            if is_own {
                rest.skip(RESERVED_PREFIX);
            }
            rest
        });
        Ok(survey)
    }

    /// Compares one key of the main bucket.
    pub async fn survey_key(&self, key: &ObjectKey) -> Result<Option<Difference>> {
        let address = Address::main(key.clone());
        let seen_at = self.head().await?.version;
        let slot = SLOTS.at(&address).get(self.rows()).await?.unwrap_or_default();
        let found = if self.backing.can_hold(key) {
            self.backing.stat(key).await?
        } else {
            // Such a name, a folder marker for one, shows only in a listing.
            let first = self.backing.list(key, None).try_next().await?;
            first.filter(|first| first.path == key.as_str()).map(|first| first.stat)
        };
        self.compare(address, slot, found, seen_at).await
    }

    fn listing(&self, span: &Span) -> impl futures::Stream<Item = Result<(String, Stat)>> + Send + use<> {
        let until = span.until.clone();
        let within = move |it: &Listed| future::ready(Ok(until.as_ref().is_none_or(|until| it.path <= *until)));
        let listing = self.backing.list(&span.prefix, span.after.as_deref());
        listing.try_take_while(within).map_ok(|it| (it.path, it.stat)).map_err(Into::into)
    }

    async fn slots_in(&self, span: &Span, end: Option<&String>) -> Result<BTreeMap<String, Slot>> {
        let from = span.after.as_deref().map(after_key).unwrap_or_default().max(span.prefix.clone().into_bytes());
        let to = end.or(span.until.as_ref()).map(|end| after_key(end)).into_iter().chain([after_prefix(&span.prefix)]);
        let Some(to) = to.min().filter(|to| from < *to) else { return Ok(BTreeMap::new()) };
        let found = SLOTS.in_main().range(self.rows(), &from, Some(&to), limits::PAGE).await?;
        found.into_iter().map(|found| Ok((found.key()?.into(), found.value))).collect()
    }

    /// `slot` must have been read before `found` was looked at.
    async fn compare(
        &self,
        address: Address,
        slot: Slot,
        found: Option<Stat>,
        seen_at: Version,
    ) -> Result<Option<Difference>> {
        if !is_at_odds(Some(&slot), found.as_ref()) {
            return Ok(None);
        }
        let recorded = LIVE.at(&address).get(self.rows()).await?;
        let differs = match (&found, &recorded) {
            (None, recorded) => {
                slot.dirty.is_none() && slot.occupant_id() == recorded.as_ref().map(|it| it.object.content)
            }
            (Some(found), Some(recorded)) if found.size == 0 && recorded.object.size == 0 => false,
            (Some(found), _) => !self.is_own_work(&address, &slot, found).await?,
        };
        Ok(differs.then_some(Difference { address, found, recorded, slot, seen_at }))
    }

    /// Whether a file with an unknown ETag has bytes that the gateway put there, or may have.
    async fn is_own_work(&self, address: &Address, slot: &Slot, found: &Stat) -> Result<bool> {
        if let Some(print) = slot.occupant.as_ref().map(|it| it.print).filter(|print| print.size == found.size)
            && let Some(content) = CONTENT.of(print.content).get(self.rows()).await?
            && let Some(place) = content.places.iter().find(|place| place.is_at(address))
            && let [spot] = &self.spots(print.content, &content, place).await?[..]
            && self.reconfirm(spot).await?.is_some()
        {
            return Ok(true);
        }
        for doubt in &slot.doubts {
            if let Step::Writing(print) = &doubt.step
                && print.size == found.size
                && self.recognise(&address.key, print).await?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// A key that the gateway is writing just now is nobody else's business.
fn is_at_odds(slot: Option<&Slot>, found: Option<&Stat>) -> bool {
    let expected = slot.and_then(|slot| slot.occupant.as_ref()).map(|occupant| occupant.etag.as_ref());
    slot.is_none_or(|slot| slot.pending.is_none()) && expected != found.map(|found| Some(&found.etag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_splits_at_ever_narrower_folders_and_loses_no_key() {
        let mut span = Span { after: Some("raw/a/b/file".into()), ..Span::under("raw/") };
        let parts: Vec<_> = std::iter::from_fn(|| span.split()).map(|part| (part.after.unwrap(), part.until)).collect();
        assert_eq!(parts, [("raw/a0".into(), None), ("raw/a/b0".into(), Some("raw/a0".into()))]);
        assert_eq!(span.until.unwrap(), "raw/a/b0");
    }
}
