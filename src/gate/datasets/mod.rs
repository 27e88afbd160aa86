//! The catalog of datasets as each caller may see it: totals of the files it may list, values of those it may read.

mod describe;
mod guard;
mod lineage;
mod plan;
mod show;
mod survey;
#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::guard::{Vetted, guards_schema};
pub(super) use self::lineage::{forget_reads, observe_lineage};
pub use self::types::*;
use super::{Caller, Gate};
use crate::model::{Action, Principal, Result};
use crate::rules::{Resource, Scope};
use crate::store::Store;
use crate::store::catalog::Policy;
use crate::store::kv::Source;

/// How long a request waits for the commits before it to be counted. After that it answers with what is known.
const PATIENCE: Duration = Duration::from_secs(10);

/// One caller's look at the datasets.
struct Viewer<'a> {
    store: &'a Store,
    policy: Arc<Policy>,
    who: &'a Principal,
    listing: Scope,
    /// Whether every commit before the request has been counted.
    current: bool,
}

impl Viewer<'_> {
    fn rows(&self) -> &dyn Source {
        self.store.rows()
    }

    fn may(&self, action: Action, key: &str) -> bool {
        self.policy.rules.allows(self.who, action, Resource::main(key))
    }

    fn require_under(&self, action: Action, prefix: &str) -> Result<()> {
        self.policy.rules.require_under(self.who, action, Resource::main(prefix))
    }

    fn covers(&self, action: Action, prefix: &str) -> bool {
        self.require_under(action, prefix).is_ok()
    }
}

impl Gate {
    async fn viewer<'a>(&'a self, caller: &'a Caller) -> Result<Viewer<'a>> {
        caller.require_own_key()?;
        let current = self.store.await_datasets(PATIENCE).await?;
        let (policy, who) = (self.store.policy().await?, &caller.principal);
        Ok(Viewer { store: &self.store, listing: policy.rules.scope(who, Action::List, None), policy, who, current })
    }

    /// Counts what was committed since the last step. Tells whether there was anything.
    pub async fn follow_datasets(&self) -> Result<bool> {
        self.store.follow_datasets().await
    }

    /// Reads the files that were too long, or out of reach, to read in passing.
    pub async fn read_pending_files(&self) -> Result<()> {
        self.store.read_pending_once().await
    }
}
