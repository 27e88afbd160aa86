//! Gathers the facts about one key and puts a write to the rules. Every write and delete passes through here.

use crate::gate::datasets::guards_schema;
use crate::gate::site::Site;
use crate::gate::{Caller, Gate};
use crate::model::{Address, Conditions, Entry, ObjectKey, Result, Version};
use crate::rules::{Attempt, Facts, Op, Verdict};
use crate::store::catalog::{LIVE, RETIRED};
use crate::store::kv::Source;

/// Who wants to change which key, on what conditions.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub caller: &'a Caller,
    pub bucket: &'a str,
    pub key: &'a ObjectKey,
    pub conditions: &'a Conditions,
}

pub struct Judged {
    pub verdict: Verdict,
    pub address: Address,
    /// What the caller sees at the key.
    pub visible: Option<Entry>,
    /// What everyone else sees there.
    pub committed: Option<Entry>,
    /// Whether the file's schema has to pass a check before it may show.
    pub guarded: bool,
}

impl Judged {
    /// Whether what the caller sees comes from one of its overlays.
    pub fn is_overlaid(&self) -> bool {
        self.visible.as_ref().is_some_and(|entry| entry.version == Version(0))
    }
}

impl Gate {
    pub(in crate::gate) async fn judge(
        &self,
        source: &dyn Source,
        site: &Site,
        write: Write<'_>,
        op: Op,
    ) -> Result<Judged> {
        site.require_present()?;
        let address = site.address(write.key);
        let committed = LIVE.at(&address).get(source).await?;
        let visible = match site.is_live {
            true => match write.caller.scratch().layers().address(&address).get(source).await? {
                Some(layer) => layer.into_entry(),
                None => committed.clone(),
            },
            false => site.view.get(source, write.key).await?,
        };
        let attempt = Attempt {
            who: &write.caller.principal,
            on: site.on(write.key),
            op,
            conditions: write.conditions,
            in_transaction: write.caller.transaction.is_some(),
            now: self.store.now(),
        };
        let verdict = admit(source, &site.policy, &address, &attempt, visible.as_ref(), committed.as_ref()).await?;
        let guarded = guards_schema(&site.policy.rules, &address);
        Ok(Judged { verdict, address, visible, committed, guarded })
    }

    /// Judges a write before its body is read.
    pub(in crate::gate) async fn judge_early(&self, write: Write<'_>, size: Option<u64>) -> Result<Judged> {
        let site = self.site_at(write.caller, write.bucket, &[write.key]).await?;
        self.judge(self.store.rows(), &site, write, Op::Write { size }).await
    }
}

/// Asks the rules, with the holds and the retired keys as they stand in `source`.
pub async fn admit(
    source: &dyn Source,
    policy: &crate::store::catalog::Policy,
    address: &Address,
    attempt: &Attempt<'_>,
    visible: Option<&Entry>,
    committed: Option<&Entry>,
) -> Result<Verdict> {
    let hold = policy.hold_on(address).map(|hold| format!("hold {} on {:?}", hold.id, hold.prefix));
    let retired = RETIRED.at(address).get(source).await?;
    policy.rules.admit(attempt, &Facts { visible, committed, hold: hold.as_deref(), retired: retired.as_deref() })
}
