//! A gate on memory stores, with its clock and its background steps moved by hand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;

use super::cleanup::{drain_once, expire_transactions};
use super::identity::{Caller, OwnCaller};
use super::object::{Description, ListQuery};
use super::transaction::{self, Begin};
use super::upload::{ChosenPart, Completion};
use super::{Gate, Settings};
use crate::model::{Conditions, Entry, Id, ManualClock, ObjectKey, Result};
use crate::store::backing::{Backing, MemoryBacking};
use crate::store::kv::{Kv, MemoryKv};
use crate::store::ledger::segment;

pub const BUCKET: &str = "lake";

pub struct TestLake {
    pub gate: Gate,
    pub root: OwnCaller,
    pub clock: Arc<ManualClock>,
    pub kv: Arc<dyn Kv>,
    pub backing: Arc<dyn Backing>,
}

pub fn key(text: &str) -> ObjectKey {
    ObjectKey::new(text).unwrap()
}

pub fn settings(rules: Option<&str>) -> Settings {
    Settings {
        bucket: BUCKET.into(),
        master_key: [7; 32],
        previous_master_key: None,
        root_access_key: "root".into(),
        root_secret_key: "secret".into(),
        rules: rules.map(Into::into),
        kms_keys: Vec::new(),
    }
}

impl TestLake {
    pub async fn new(rules: Option<&str>) -> Self {
        let clock = ManualClock::at("2026-05-01T12:00:00Z");
        Self::open(MemoryKv::new(), MemoryBacking::new(clock.clone()), clock, rules).await.unwrap()
    }

    pub async fn open(
        kv: Arc<dyn Kv>,
        backing: Arc<dyn Backing>,
        clock: Arc<ManualClock>,
        rules: Option<&str>,
    ) -> Result<Self> {
        let gate = Gate::open(kv.clone(), backing.clone(), clock.clone(), settings(rules)).await?;
        Ok(Self { root: gate.identify("root").await?.own()?, gate, clock, kv, backing })
    }

    /// The same bucket under a new, empty catalog.
    pub async fn rebuilt(&self) -> Self {
        self.gate.store.release_ownership().await.unwrap();
        Self::open(MemoryKv::new(), self.backing.clone(), self.clock.clone(), None).await.unwrap()
    }

    pub async fn advance(&self, by: Duration) {
        self.clock.advance(by);
        self.gate.store.renew_ownership().await.unwrap();
        while self.gate.store.ship_once().await.unwrap() {}
    }

    /// Runs every background step until none has anything to do.
    pub async fn catch_up(&self) {
        let (gate, store) = (&self.gate, &self.gate.store);
        expire_transactions(gate).await.unwrap();
        loop {
            let busy = usize::from(drain_once(gate).await.unwrap())
                + store.revoke_once().await.unwrap()
                + usize::from(store.ship_once().await.unwrap())
                + store.collect_once().await.unwrap().collected
                + store.settle_once().await.unwrap()
                + store.sweep_once().await.unwrap();
            if busy == 0 {
                return;
            }
        }
    }

    pub async fn begin(&self, begin: Begin) -> Result<(Id, Caller)> {
        let begun = transaction::begin(&self.gate, &self.root, begin).await?;
        Ok((begun.id, self.gate.identify(&begun.access_key).await?))
    }

    pub async fn put(&self, caller: &Caller, at: &str, body: &[u8]) -> Result<Entry> {
        let body = Bytes::copy_from_slice(body).into();
        self.gate.put(caller, BUCKET, &key(at), Description::default(), &Conditions::default(), body).await
    }

    /// Commits a merged file as version 0.1.0 did: without a trace, and with its stamp in its metadata.
    pub async fn merge_untraced(&self, at: &str, body: &str, stamp: &[(&str, &str)], inputs: &[&str]) {
        use crate::rules::{Authority, Op};
        let (store, by) = (&self.gate.store, &Authority::Compaction(self.root.principal.clone()));
        let (address, op) = (&crate::model::Address::main(key(at)), Op::Write { size: body.len() as u64 });
        let permit = store.policy().await.unwrap().permit(store.rows(), by, address, op, store.now()).await.unwrap();
        let staged = store.stage_blob(&permit, Bytes::from(body.to_owned()).into(), &Default::default()).await.unwrap();
        let stamp = stamp.iter().map(|(name, value)| (format!("x-amz-meta-lakegate-{name}"), (*value).to_owned()));
        let (mut tx, mut commit) = (store.begin().await.unwrap(), crate::store::Commit::by(by.principal()));
        commit.message = Some("compaction 1 of a dataset".into());
        commit.put(permit, staged.hashes.object(staged.content(), stamp.collect(), Default::default()), None);
        for input in inputs {
            commit.delete(tx.permit(by, &crate::model::Address::main(key(input)), Op::Delete).await.unwrap());
        }
        tx.keep(&staged).await.unwrap();
        tx.commit(commit).await.unwrap();
        tx.finish().await.unwrap();
    }

    pub async fn put_in_parts(&self, caller: &Caller, at: &str, bodies: &[&[u8]]) -> Result<Entry> {
        let id = self.gate.begin_upload(caller, BUCKET, &key(at), Description::default(), None).await?.id;
        let mut parts = Vec::new();
        for (number, body) in (1..).zip(bodies) {
            let (_, part) =
                self.gate.put_part(caller, BUCKET, &key(at), id, number, Bytes::copy_from_slice(body).into()).await?;
            parts.push(ChosenPart { number, etag: part.etag, checksum: None });
        }
        let completion = Completion { parts, checksum: None, size: None };
        let completed =
            self.gate.complete_upload(caller, BUCKET, &key(at), id, completion, &Conditions::default()).await;
        if completed.is_err() {
            self.gate.abort_upload(caller, BUCKET, &key(at), id).await?;
        }
        completed
    }

    pub async fn copy(&self, caller: &Caller, from: &str, to: &str) -> Result<Entry> {
        let found = self.gate.find(caller, BUCKET, &key(from)).await?;
        self.gate.copy(caller, &found, BUCKET, &key(to), Description::default(), None, &Conditions::default()).await
    }

    pub async fn delete(&self, caller: &Caller, at: &str) -> Result<()> {
        self.gate.delete(caller, BUCKET, vec![(key(at), Conditions::default())]).await?.remove(0)
    }

    pub async fn get(&self, caller: &Caller, bucket: &str, at: &str) -> Result<Vec<u8>> {
        let found = self.gate.find(caller, bucket, &key(at)).await?;
        Ok(self.gate.read(&found, 0..found.entry.object.size).await?.try_collect::<Vec<_>>().await?.concat())
    }

    /// Every key under a prefix, in pages of `max`.
    pub async fn keys(&self, caller: &Caller, bucket: &str, prefix: &str, max: usize) -> Result<Vec<String>> {
        let mut query = ListQuery { prefix: prefix.into(), delimiter: None, after: None, version: None, max };
        let mut keys = Vec::new();
        loop {
            let page = self.gate.list(caller, bucket, &query).await?;
            keys.extend(page.entries.into_iter().map(|(key, _)| String::from(key)));
            if page.next.is_none() {
                return Ok(keys);
            }
            (query.after, query.version) = (page.next, Some(page.version));
        }
    }

    /// Every file that the caller sees, with its bytes.
    pub async fn files(&self, caller: &Caller, bucket: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for key in self.keys(caller, bucket, "", 3).await? {
            files.insert(key.clone(), self.get(caller, bucket, &key).await?);
        }
        Ok(files)
    }

    /// The backing store's objects whose paths pass `wanted`, with their bytes.
    pub async fn stored(&self, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::new();
        for listed in self.backing.list("", None).try_collect::<Vec<_>>().await.unwrap() {
            if wanted(&listed.path) {
                let bytes = segment::fetch(&*self.backing, &listed.path).await.unwrap().unwrap();
                files.insert(listed.path, bytes);
            }
        }
        files
    }
}
