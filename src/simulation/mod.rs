//! Seeded simulation: real gates on stores that fail, stall, land late and lose replies, with crashes at any call.
//!
//! Time, ids and every fault come from the seed, on one thread, so a failing seed fails the same way again.
//! `LAKEGATE_SEEDS=0..10000` or `LAKEGATE_SEEDS=42` chooses the seeds, and `LAKEGATE_TRACE=1` prints each event.

mod bucket;
mod catalog;
mod durability;
mod governance;
mod jobs;
mod runtime;
mod world;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::join4;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::world::{Process, Trouble, World};
use crate::gate::cleanup::drain_once;
use crate::gate::testing::settings;
use crate::gate::{Caller, Found, Gate};
use crate::model::{Clock, Code, Result, Version};
use crate::store::backing::Backing;
use crate::store::kv::Kv;

const DEFAULT_SEEDS: Range<u64> = 0..60;
/// Longer than every stall, late landing and lease.
const CALM: Duration = Duration::from_mins(3);

/// A place for one gateway: empty while its process is down or starting.
type Seat = Mutex<Option<(Gate, Arc<Process>)>>;

async fn open(kv: Arc<dyn Kv>, backing: Arc<dyn Backing>, clock: Arc<dyn Clock>, rules: &str) -> Result<Gate> {
    Gate::open(kv, backing, clock, settings(Some(rules))).await
}

/// Only a fault that the simulation caused may fail anything.
fn tolerate<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_eq!(error.code, Code::ServiceUnavailable, "{}", error.chain())).ok()
}

/// One request, to whichever gateway is up, signed with `key`.
async fn call<T>(
    world: &World,
    seats: &[Seat],
    key: &str,
    request: impl AsyncFnOnce(&Gate, &Caller) -> Result<T>,
) -> Result<T> {
    let (gate, process) = loop {
        let seated = seats[world.below(seats.len())].lock().clone();
        match seated.filter(|(_, process)| !process.is_dead()) {
            Some(seated) => break seated,
            None => sleep(Duration::from_millis(300)).await,
        }
    };
    let signed = async {
        request(&gate, &gate.identify_for(crate::gate::Presented { access_key: key, token: None }, None).await?).await
    };
    let cut = || Err(Code::ServiceUnavailable.because("the connection was cut"));
    // A client that hangs up drops the request wherever it is.
    let limit = if world.strikes(Trouble::HangUp, 2) { world.millis(1..30) } else { Duration::from_hours(1) };
    let served = tokio::time::timeout(limit, process.while_alive(Box::pin(signed))).await;
    served.ok().flatten().unwrap_or_else(cut)
}

async fn read_whole(gate: &Gate, found: &Found) -> Result<Bytes> {
    Ok(gate.read(found, 0..found.entry.object.size).await?.try_collect::<Vec<_>>().await?.concat().into())
}

/// Runs a gateway, and starts it again whenever it dies.
async fn supervise(world: &Arc<World>, seat: &Seat, rules: &str, work: impl AsyncFn(&World, &Gate)) {
    loop {
        let process = Process::start(world);
        let life = async {
            let Some(gate) = tolerate(open(process.clone(), process.clone(), world.clone(), rules).await) else {
                return;
            };
            *seat.lock() = Some((gate.clone(), process.clone()));
            work(world, &gate).await;
        };
        process.while_alive(life).await;
        process.kill();
        *seat.lock() = None;
        sleep(world.millis(1..2000)).await;
    }
}

async fn rest(world: &World, gate: &Gate) {
    let _ = timeout(Duration::from_secs(3), gate.store.changes().changed()).await;
    sleep(world.millis(1..120)).await;
}

async fn work_in_background(world: &World, gate: &Gate) {
    let store = &gate.store;
    let stay = async {
        loop {
            tolerate(store.heartbeat().await);
            tolerate(store.renew_ownership().await);
            sleep(Duration::from_secs(3)).await;
        }
    };
    let ship = async {
        loop {
            tolerate(store.ship_once().await);
            rest(world, gate).await;
        }
    };
    let settle = async {
        loop {
            tolerate(store.settle_once().await);
            rest(world, gate).await;
        }
    };
    let tidy = async {
        loop {
            tolerate(tidy(gate).await);
            rest(world, gate).await;
        }
    };
    join4(stay, ship, settle, tidy).await;
}

async fn tidy(gate: &Gate) -> Result<usize> {
    let revoked = gate.store.revoke_once().await?;
    if !gate.store.is_leader().await? {
        return Ok(revoked);
    }
    let drained = usize::from(drain_once(gate).await?);
    gate.store.trim_through(Version(gate.store.head().await?.version.0.saturating_sub(4))).await?;
    Ok(revoked + drained + gate.store.collect_once().await?.collected + gate.store.sweep_once().await?)
}

/// Runs the background steps until none has anything left to do.
async fn come_to_rest(gate: &Gate) {
    let store = &gate.store;
    for _ in 0..30 {
        store.heartbeat().await.unwrap();
        store.renew_ownership().await.unwrap();
        let shipped = store.ship_once().await.unwrap();
        let done = store.settle_once().await.unwrap() + tidy(gate).await.unwrap();
        if !shipped && done == 0 && store.backlog().await.unwrap().unsettled == 0 {
            return;
        }
    }
    panic!("the background work never ends");
}

/// A digest of all that happened in each story; none if one failed.
fn run(seed: u64) -> Option<[u64; 3]> {
    Some([
        runtime::run(durability::simulate(seed, None)).ok()?,
        runtime::run(governance::simulate(seed, None)).ok()?,
        runtime::run(jobs::simulate(seed)).ok()?,
    ])
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("LAKEGATE_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("LAKEGATE_SEEDS is N or FROM..TO");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn nothing_is_lost_on_any_seed() {
    let failed = seeds().filter(|seed| run(*seed).is_none()).inspect(|seed| eprintln!("seed {seed} failed"));
    let failed: Vec<u64> = failed.take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with LAKEGATE_SEEDS=N LAKEGATE_TRACE=1");
}

#[test]
fn a_copy_that_landed_is_recognised_after_its_source_has_gone() {
    runtime::run(durability::simulate(1867, None)).unwrap();
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run(seed).unwrap(), run(seed).unwrap(), "seed {seed}");
    }
}
