//! The second story of each seed. Principals with different grants write, restore, compact, expire, hold, tag, adopt
//! and erase, under the same faults as in the first.

mod client;
mod model;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join, join_all, join4};
use tokio::time::{sleep, timeout};

use self::client::{Client, FILES, FOUND, PRINCIPALS, row};
use self::model::Model;
use super::world::{Process, Sabotage, World};
use super::{CALM, Seat, bucket, come_to_rest, open, rest, supervise, work_in_background};
use crate::features::{compaction, erasure, jobs, status};
use crate::gate::testing::{BUCKET, key};
use crate::gate::{Description, Gate, admin};
use crate::model::{Clock, Code, Conditions, Principal, Result};
use crate::store::kv::{MemoryKv, Source};

const CLIENTS: usize = 2;
const REQUESTS_EACH: usize = 10;
const RULES: &str = r#"
[zones.raw]
prefix = "raw/"
immutable = true
erase_delay = "0s"

[zones.tables]
prefix = "tables/"
history = "1s"

[zones.daily]
prefix = "daily/"
layout = "<slug>/day=<date>/<file>"
landing_window = "2d"
expire_after = "60d"

[[grants]]
to = "writer"
allow = ["list", "read", "write", "delete"]
on = "*"

[[grants]]
to = "keeper"
allow = ["list", "read", "write", "maintain"]
on = "*"

[[grants]]
to = ["writer", "keeper"]
deny = "read"
on = "tables/secret/*"

[[grants]]
to = ["writer", "keeper"]
deny = ["write", "delete"]
on = "tables/locked/*"

[[grants]]
to = ["ann", "bob"]
allow = "erase"
on = "*"

[[grants]]
to = "steward"
allow = "admin"
on = "tables/*"
"#;
/// What the ledger determines.
const TABLES: &str = "absorbed merge merge-ancestors lake live past ended kept retired rules key tag bucket hold erasure erasure-open erased lineage-up";

/// A refusal is an answer, and a fault of the simulation's making may fail anything. Nothing else may go wrong.
fn answered<T>(outcome: Result<T>) -> Option<T> {
    let is_expected = |code: Code| code.status() < 500 || code == Code::ServiceUnavailable;
    outcome.inspect_err(|error| assert!(is_expected(error.code), "{}", error.chain())).ok()
}

async fn work(world: &World, gate: &Gate) {
    let settings =
        compaction::Settings { memory: 64 << 20, spill: std::env::temp_dir(), grace: Duration::from_secs(2) };
    let lead = async |step: &dyn Fn() -> BoxFuture<'static, Result<bool>>| loop {
        if answered(gate.store.is_leader().await) != Some(true) || answered(step().await) != Some(true) {
            rest(world, gate).await;
        }
    };
    join4(
        work_in_background(world, gate),
        lead(&|| Box::pin(compaction::run_next(gate.clone(), settings.clone()))),
        lead(&|| {
            let gate = gate.clone();
            Box::pin(async move { erasure::erase_once(&gate).await.map(|()| false) })
        }),
        lead(&|| {
            let gate = gate.clone();
            Box::pin(async move { gate.store.read_pending_once().await.and(gate.store.follow_datasets().await) })
        }),
    )
    .await;
}

/// Makes a lake with some files, before any fault. Gives each principal's access key.
async fn found(world: &Arc<World>, rules: &str) -> BTreeMap<&'static str, String> {
    let gate = open(world.catalog.clone(), world.bucket.clone(), world.clone(), rules).await.unwrap();
    let (root, mut keys) = (gate.identify("root").await.unwrap().own().unwrap(), BTreeMap::new());
    for name in PRINCIPALS {
        keys.insert(name, admin::create_key(&gate, &root, &Principal::new(name), None).await.unwrap().access_key);
    }
    for name in FILES {
        let body = world.remember(row(world));
        gate.put(&root, BUCKET, &key(name), Description::default(), &Conditions::default(), body.into()).await.unwrap();
    }
    FOUND.iter().for_each(|name| bucket::place(&*world.bucket, name, world.remember(row(world))));
    come_to_rest(&gate).await;
    gate.store.release_ownership().await.unwrap();
    keys
}

pub async fn simulate(seed: u64, sabotage: Option<Sabotage>) -> u64 {
    let world = World::new(seed, sabotage);
    let rules = &match sabotage {
        Some(Sabotage::Rules(right, wrong)) => RULES.replace(right, wrong),
        _ => RULES.to_owned(),
    };
    if sabotage.is_some() {
        world.calm_down();
    }
    let keys = found(&world, rules).await;
    let seats: Vec<Seat> = (0..if world.is_shared { 2 } else { 1 }).map(|_| Seat::default()).collect();
    let client = Client { world: &world, seats: &seats, keys: &keys };
    let users = join(join_all((0..CLIENTS).map(|_| client.run(REQUESTS_EACH))), sleep(Duration::from_secs(2)));
    tokio::select! {
        biased;
        done = timeout(Duration::from_hours(1), users) => drop(done.expect("a request never ended")),
        _ = join_all(seats.iter().map(|seat| supervise(&world, seat, rules, work))) => {}
    }
    world.calm_down();
    sleep(CALM).await;

    let process = Process::start(&world);
    let gate = open(process.clone(), process, world.clone(), rules).await.unwrap();
    let root = gate.identify("root").await.unwrap().own().unwrap();
    let finished = async {
        for _ in 0..100 {
            sleep(Duration::from_millis(500)).await;
            if status::status(&gate, &root, false).await.unwrap().idle && jobs::next_job(&gate).await.unwrap().is_none()
            {
                return;
            }
            // A write that may still land keeps an erasure from ending.
            world.set_clock(world.now() + CALM);
            gate.store.heartbeat().await.unwrap();
            gate.store.renew_ownership().await.unwrap();
        }
        panic!("a job or an erasure never ends");
    };
    tokio::select! {
        biased;
        () = finished => {}
        () = work(&world, &gate) => {}
    }
    world.set_clock(world.now() + CALM);
    come_to_rest(&gate).await;
    let model = Model::check_ledger(&world, &gate).await;
    model.check_views(&gate).await;

    gate.store.release_ownership().await.unwrap();
    let (catalog, bucket) = (MemoryKv::new(), bucket::copy_of(&world));
    let rebuilt = open(catalog.clone(), bucket, world.clone(), rules).await.unwrap();
    for table in TABLES.split(' ') {
        let (from, to) = (format!("{table}:"), format!("{table};"));
        let rows = async |catalog: &dyn Source| catalog.scan(from.as_bytes(), to.as_bytes(), usize::MAX).await.unwrap();
        assert!(rows(&*catalog).await == rows(&*world.catalog).await, "the rebuilt catalog differs in {table}");
    }
    model.check_views(&rebuilt).await;
    let violations = crate::store::catalog::VIOLATIONS.row().all(&*catalog).await.unwrap();
    assert!(violations.is_empty(), "a replay refuses what was admitted: {violations:?}");
    world.digest()
}

#[test]
fn each_check_that_is_taken_out_is_missed() {
    let cases = [
        (Sabotage::Rules("deny = \"read\"", "deny = \"admin\""), "without the grant to read"),
        (Sabotage::Rules("deny = [\"write\", \"delete\"]", "deny = \"delete\""), "a copy without the grant to write"),
        (Sabotage::Rules("deny = [\"write\", \"delete\"]", "deny = \"write\""), "without the grant to delete"),
        (
            Sabotage::Rules("\"write\", \"delete\"]\non = \"*\"", "\"maintain\"]\non = \"*\""),
            "without the grant to maintain",
        ),
        (Sabotage::Rules("allow = \"erase\"", "allow = [\"erase\", \"admin\"]"), "without the grant to admin"),
        (Sabotage::Rules("on = \"tables/*\"", "on = \"*\""), "released a hold of root"),
        (Sabotage::Rules("immutable = true", ""), "is immutable"),
        (Sabotage::Rules("landing_window = \"2d\"", ""), "is sealed"),
        (Sabotage::Rules("\"60d\"", "\"1d\""), "has not expired"),
        (Sabotage::Hides("hold:"), "is held"),
        (Sabotage::Hides("retired:"), "is retired"),
        (Sabotage::Hides("absorbed:"), "left old rows"),
        (Sabotage::Hides("tag:"), "was collected"),
        (Sabotage::ForgetsRequester, "lacks a second principal"),
        (Sabotage::Loses("erased:"), "the rebuilt catalog differs"),
    ];
    for (sabotage, wanted) in cases {
        let fails = |seed| super::runtime::run(simulate(seed, Some(sabotage))).is_err_and(|why| why.contains(wanted));
        let seed = (0..300).find(|seed| fails(*seed));
        println!("{sabotage:?} shows at seed {seed:?}");
        assert!(seed.is_some(), "{sabotage:?}");
    }
}
