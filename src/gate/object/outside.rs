//! Direct writes under a migrating prefix. There the bucket is still the authority, so the catalog catches up with it
//! before a request is answered. Everywhere else a change made directly is never taken in.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::found::Recording;
use super::list::{ListQuery, rolled_up};
use crate::gate::Gate;
use crate::gate::identity::Caller;
use crate::gate::site::Site;
use crate::model::{Action, ObjectKey, Principal, Result};
use crate::rules::{Authority, Resource, Rules};
use crate::store::Commit;
use crate::store::bytes::{Difference, Span};
use crate::store::catalog::{LIVE, merged_into};

/// How often a look is repeated when another request records the same key first, perhaps from an earlier look.
const LOOKS: usize = 8;
const LOOKS_AT_ONCE: usize = 16;

type Matters<'a> = &'a (dyn Fn(&str, bool) -> bool + Sync);

/// Direct jobs' temporary files come and go, and must not reach a reader.
fn is_followed(rules: &Rules, key: &str, known: bool) -> bool {
    rules.is_migrating(key) && (known || rules.scratch_root(key).is_none())
}

impl Gate {
    /// The site, once the catalog agrees with the bucket at those of `keys` that are migrating.
    pub(in crate::gate) async fn site_at(&self, caller: &Caller, bucket: &str, keys: &[&ObjectKey]) -> Result<Site> {
        let site = self.site(caller, bucket).await?;
        let rules = &site.policy.rules;
        let is_granted = |key: &str| {
            let actions = [Action::Read, Action::Write, Action::Delete];
            actions.into_iter().any(|action| rules.allows(&caller.principal, action, Resource::main(key)))
        };
        let migrating = keys.iter().filter(|key| is_followed(rules, key, false) && is_granted(key));
        let migrating: Vec<_> = migrating.map(|key| (*key).clone()).collect();
        if migrating.is_empty() || site.snapshot.is_some() || !site.view.bucket.is_main() {
            return Ok(site);
        }
        for _ in 0..LOOKS {
            let looks = stream::iter(migrating.clone()).map(|key| async move { self.store.survey_key(&key).await });
            let differences: Vec<_> = looks.buffer_unordered(LOOKS_AT_ONCE).try_collect().await?;
            // A key named twice must not be changed twice.
            let mut differences: Vec<_> = differences.into_iter().flatten().collect();
            differences.sort_by(|a, b| a.address.cmp(&b.address));
            differences.dedup_by(|a, b| a.address == b.address);
            if self.record_outside(&differences).await? {
                break;
            }
        }
        self.site(caller, bucket).await
    }

    /// The site, once the catalog agrees with the bucket in all that this listing could show. Later pages are read at
    /// the first one's version, so the first answers for them all.
    pub(super) async fn site_under_prefix(&self, caller: &Caller, bucket: &str, query: &ListQuery) -> Result<Site> {
        let site = self.site(caller, bucket).await?;
        let rules = &site.policy.rules;
        let mut prefixes = rules.migrating_under(&query.prefix);
        prefixes.retain(|prefix| rules.allows_below(&caller.principal, Action::List, Resource::main(prefix)));
        if prefixes.is_empty() || query.version.is_some() || !site.is_live || !site.view.bucket.is_main() {
            return Ok(site);
        }
        // One file that the caller can see is enough to show its folder.
        let shown_folder = |key: &str| {
            let is_shown =
                is_followed(rules, key, false) && rules.allows(&caller.principal, Action::List, Resource::main(key));
            rolled_up(key, &query.prefix, query.delimiter.as_deref()).filter(|_| is_shown).map(str::to_owned)
        };
        for prefix in prefixes {
            let mut left = Some(Span { after: query.after.clone(), ..Span::under(&prefix) });
            while let Some(span) = left {
                left = self.catch_up_page(&span, &|key, known| is_followed(rules, key, known)).await?;
                if let Some(rest) = &mut left
                    && let Some(last) = rest.after.clone().and_then(|last| ObjectKey::new(last).ok())
                    && let Some(folder) = shown_folder(&last)
                    && LIVE.at(&site.address(&last)).exists(self.store.rows()).await?
                {
                    rest.skip(&folder);
                }
            }
        }
        self.site(caller, bucket).await
    }

    /// Catches up with each migrating part of `under` in which `who` has one of the actions.
    pub async fn catch_up_for(&self, who: &Principal, actions: &[Action], under: &str) -> Result<()> {
        let rules = &self.store.policy().await?.rules;
        for prefix in rules.migrating_under(under) {
            if actions.iter().any(|action| rules.allows_below(who, *action, Resource::main(&prefix))) {
                self.catch_up(&prefix, &|key, known| is_followed(rules, key, known)).await?;
            }
        }
        Ok(())
    }

    /// Reconciles, a last time, whatever `next` takes off the list. Leftover temporary files are taken too, since
    /// from then on each would be a finding.
    pub(in crate::gate) async fn cut_over(&self, next: &Rules) -> Result<()> {
        let rules = &self.store.policy().await?.rules;
        for prefix in rules.migrating_under("") {
            if !next.is_migrating(&prefix) || next.zones().iter().any(|zone| zone.prefix.starts_with(&prefix)) {
                self.catch_up(&prefix, &|key, _| rules.is_migrating(key) && !next.is_migrating(key)).await?;
            }
        }
        Ok(())
    }

    /// `cut_over` before the background jobs have started, and so doing for them what cannot wait.
    pub(in crate::gate) async fn cut_over_at_start(&self, next: &Rules) -> Result<()> {
        let upkeep = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.store.heartbeat().await?;
                self.store.renew_ownership().await?;
                while self.store.ship_once().await? {}
            }
        };
        futures::future::select(Box::pin(self.cut_over(next)), Box::pin(upkeep)).await.factor_first().0
    }

    async fn catch_up(&self, prefix: &str, matters: Matters<'_>) -> Result<()> {
        let mut left = Some(Span::under(prefix));
        while let Some(span) = left {
            left = self.catch_up_page(&span, matters).await?;
        }
        Ok(())
    }

    /// Gives what is left of the span.
    async fn catch_up_page(&self, span: &Span, matters: Matters<'_>) -> Result<Option<Span>> {
        let mut looks = 1;
        loop {
            let survey = self.store.survey(span, matters).await?;
            if self.record_outside(&survey.differences).await? || looks == LOOKS {
                return Ok(survey.rest);
            }
            looks += 1;
        }
    }

    /// Records the differences as outside changes, and says whether none needs another look. A change to a held file
    /// or an erased key is left for the audit to find.
    async fn record_outside(&self, differences: &[Difference]) -> Result<bool> {
        if differences.is_empty() {
            return Ok(true);
        }
        // A job that writes an absorbed name again may have removed its merged file first.
        let merged = self.changed_merged_files(differences).await?;
        let all: Vec<_> = differences.iter().chain(&merged).collect();
        let outcomes = self.record_found(&Authority::Outside, || Commit::by(Principal::outside()), &all).await?;
        Ok(!outcomes.contains(&Recording::Stale))
    }

    /// How the merged files that have the rows of these new names differ, where that is not among the differences.
    async fn changed_merged_files(&self, differences: &[Difference]) -> Result<Vec<Difference>> {
        let new: Vec<_> =
            differences.iter().filter(|it| it.recorded.is_none()).map(|it| it.address.key.clone()).collect();
        let looks = stream::iter(new).map(|key| async move { merged_into(self.store.rows(), &key).await });
        let merged: Vec<_> = looks.buffered(LOOKS_AT_ONCE).boxed().try_collect().await?;
        let (mut keys, mut changed) = (merged.into_iter().flatten().collect::<BTreeSet<_>>(), Vec::new());
        for difference in differences {
            keys.remove(&difference.address.key);
        }
        for key in keys {
            changed.extend(self.store.survey_key(&key).await?);
        }
        Ok(changed)
    }
}
