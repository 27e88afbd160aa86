//! Opens a lake, starts the core's background work, and stops it in order.

use std::sync::Arc;
use std::time::Duration;

use super::background::{Background, Pace};
use super::cleanup::{drain_once, expire_transactions, tidy_once};
use super::{Gate, Settings, Shared, admin, trail};
use crate::model::{Clock, Code, Hash, Principal, Result, check_bucket_name};
use crate::rules::{DEFAULT_RULES, Rules};
use crate::store::backing::Backing;
use crate::store::catalog::{LAKE, RULES_FILE};
use crate::store::kv::Kv;
use crate::store::ledger::signing::announced_keys;
use crate::store::ledger::{RENEW_EVERY, Record};
use crate::store::{Commit, Store};

/// How long a shutdown goes on settling. What is left is settled after the next start.
const DRAIN_FOR: Duration = Duration::from_secs(5);

impl Gate {
    /// Opens the lake in these stores: a new one, this catalog's own, or one rebuilt from the bucket's ledger.
    pub async fn open(
        kv: Arc<dyn Kv>,
        backing: Arc<dyn Backing>,
        clock: Arc<dyn Clock>,
        settings: Settings,
    ) -> Result<Self> {
        check_bucket_name(&settings.bucket)?;
        let given = settings.rules.as_deref().map(Rules::parse_stored).transpose()?;
        given.iter().try_for_each(|rules| rules.check_bucket_names(&settings.bucket))?;
        let store = Store::new(kv, backing, clock);
        let gate = Self(Arc::new(Shared {
            store,
            settings,
            background: Background::default(),
            refused: Default::default(),
            access: Default::default(),
            sign_ins: Default::default(),
            issuers: Default::default(),
            tokens: Default::default(),
            trim_turns: Default::default(),
            habits: Default::default(),
            vacancies: Default::default(),
            states: Default::default(),
        }));
        gate.store.sign_with(gate.derive_all("checkpoint", ""));
        gate.store.load().await?;
        // A file that the lake has had before may be one that would be refused today.
        if let Some(given) = &given
            && RULES_FILE.row().get(gate.store.rows()).await? != Some(Hash::of(given.text().as_bytes()))
        {
            Rules::parse(given.text())?;
        }
        gate.found_or_recognise(given.as_ref()).await?;
        trail::inherit_access_log(&gate).await?;
        gate.store.claim().await?;
        admin::record_starting_keys(&gate).await?;
        gate.store.unlock(&gate.seals("catalog")).await?;
        if let Some(given) = given {
            admin::apply_rules_file(&gate, &given).await?;
        }
        trail::open_access_log(&gate).await?;
        Ok(gate)
    }

    /// Makes the gate ready at once after its clock has jumped ahead, which lapses its claim and ages its ledger.
    pub async fn follow_clock(&self) -> Result<()> {
        self.store.renew_ownership().await?;
        self.store.ship_through(self.store.head().await?.version).await
    }

    /// Fails with the reason if a write would be turned away now.
    pub async fn ready(&self) -> Result<()> {
        self.store.require_working_catalog().await?;
        self.store.require_writable(&self.store.head().await?)
    }

    /// Writes a new lake's first entry, or checks that the master key is this lake's.
    async fn found_or_recognise(&self, given: Option<&Rules>) -> Result<()> {
        let master = self.master_print();
        let mut tx = self.store.begin().await?;
        match LAKE.row().get(&tx).await?.map(|lake| self.recognise_print(lake.master)) {
            Some(Some((_, true))) if announced_keys(&tx).await?.is_empty() => Err(Code::InternalError.because(
                "this lake's ledger was signed and no longer is, so it was forged. Restore it from a backup or from \
                 the bucket's older versions, and start with an empty data folder",
            )),
            Some(Some(_)) => Ok(()),
            Some(None) => Err(Code::AccessDenied.because(
                "this lake was made with another master key, and its access keys derive from that one; set \
                 LAKEGATE_MASTER_KEY to it or, to rotate, LAKEGATE_PREVIOUS_MASTER_KEY",
            )),
            None => {
                let mut commit = Commit::by(Principal::root());
                commit.record(Record::Lake { id: self.store.new_id(), master });
                tx.announce_signing_key().await?.into_iter().for_each(|key| commit.record(key));
                admin::root_key_record(self, &tx).await?.into_iter().for_each(|key| commit.record(key));
                commit.rules(given.map_or(DEFAULT_RULES, Rules::text));
                given.map(admin::file_mark).into_iter().for_each(|mark| commit.record(mark));
                tx.commit(commit).await?;
                tx.finish().await
            }
        }
    }

    pub fn start(&self) {
        let (second, quarter) = (Duration::from_secs(1), Duration::from_millis(250));
        self.repeat("ship", Pace::AfterWrites(quarter), |gate| async move { gate.store.ship_once().await });
        self.repeat("own", Pace::Everywhere(RENEW_EVERY), |gate| async move {
            gate.store.renew_ownership().await.map(|()| false)
        });
        self.repeat("heartbeat", Pace::Everywhere(second), |gate| async move { gate.store.heartbeat().await });
        self.repeat("revoke", Pace::Everywhere(quarter), |gate| async move { Ok(gate.store.revoke_once().await? > 0) });
        self.repeat("refusals", Pace::Everywhere(quarter), |gate| async move {
            trail::count_unlisted(&gate, false);
            trail::store_refusals(&gate).await.map(|()| false)
        });
        self.repeat("tree", Pace::Everywhere(second), |gate| async move {
            if gate.store.is_leader().await? { gate.store.grow_tree().await.map(|()| false) } else { Ok(false) }
        });
        self.repeat("trim", Pace::Everywhere(second), |gate| async move {
            if gate.store.is_leader().await? { gate.store.trim_once().await.map(|()| false) } else { Ok(false) }
        });
        trail::start_access_log(self);
        self.repeat("settle", Pace::Leader, |gate| async move { Ok(gate.store.settle_once().await? > 0) });
        self.repeat("sweep", Pace::Leader, |gate| async move { Ok(gate.store.sweep_once().await? > 0) });
        self.repeat("drain", Pace::Leader, |gate| async move { drain_once(&gate).await });
        self.repeat("collect", Pace::LeaderPass(second), |gate| async move {
            Ok(gate.store.collect_once().await?.is_worth_repeating())
        });
        self.repeat("expire", Pace::LeaderPass(quarter), |gate| async move {
            expire_transactions(&gate).await.map(|()| false)
        });
        self.repeat(
            "tidy",
            Pace::LeaderPass(60 * second),
            |gate| async move { tidy_once(&gate).await.map(|()| false) },
        );
    }

    /// Finishes what is quick to finish, ships the ledger and lets go of the bucket.
    pub async fn close(&self) -> Result<()> {
        trail::count_unlisted(self, true);
        let drained = async {
            let version = self.store.head().await?.version;
            self.store.ship_through(version).await?;
            while !self.store.is_settled_through(version).await? {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            trail::store_refusals(self).await
        };
        if !matches!(tokio::time::timeout(DRAIN_FOR, drained).await, Ok(Ok(()))) {
            tracing::info!("some files are not at their own keys yet; they will be after the next start");
        }
        self.background.stop().await;
        if !matches!(tokio::time::timeout(DRAIN_FOR, trail::close_access_log(self)).await, Ok(Ok(()))) {
            tracing::warn!("the last records of the access log could not be written");
        }
        let released = self.store.release_ownership().await;
        self.store.close().await.and(released)
    }
}
