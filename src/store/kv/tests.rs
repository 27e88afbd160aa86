//! One suite for every engine, and what is particular to each.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;

use super::embedded::Disk;
use super::*;
use crate::model::{Id, Time, limits};

fn batch(writes: &[(&str, Option<&str>)]) -> Batch {
    writes.iter().map(|(key, value)| (key.as_bytes().to_vec(), value.map(|value| value.as_bytes().to_vec()))).collect()
}

async fn write(kv: &dyn Kv, batch: Batch) {
    kv.turn().await.unwrap().commit(batch).await.unwrap();
}

async fn conforms(kv: Arc<dyn Kv>) {
    agrees_with_a_map(&*kv).await;
    dropped_turn_frees_the_store(&*kv).await;
    for (value, is_written) in [(1, true), (2, false)] {
        let rows = vec![(b"claim".to_vec(), vec![value])];
        assert_eq!(kv.write_unless(vec![b"free".to_vec(), b"claim".to_vec()], rows).await.unwrap(), is_written);
        assert_eq!(kv.get(b"claim").await.unwrap(), Some(vec![1]));
    }
    holds_the_largest_rows(&*kv).await;
    turns_exclude_each_other(&kv).await;
    reads_see_whole_batches(&kv).await;
}

async fn agrees_with_a_map(kv: &dyn Kv) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut key = || (0..random.usize(1..4)).map(|_| [0, 1, b'/', 0x7F, 0x80, 0xFF][random.usize(..6)]).collect();
    let mut model = BTreeMap::<Vec<u8>, Vec<u8>>::new();
    for round in 0..30 {
        let batch: Batch = (0..round).map(|n| (key(), (n % 3 != 0).then(|| vec![round as u8; n - 1]))).collect();
        for (key, value) in batch.clone() {
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
        write(kv, batch).await;
        let turn = kv.turn().await.unwrap();
        for source in [kv as &dyn Source, &*turn] {
            let keys: Vec<Vec<u8>> = (0..round).map(|_| key()).collect();
            let ranges = vec![key()..key(), key()..key()];
            let folders = Some(Folders { range: vec![]..vec![0xFF; 4], depth: round % 2, delimiter: b"/".to_vec() });
            let wanted = Wanted { keys, ranges, folders, limit: round };
            let known = source.read_ahead(&wanted).await.unwrap();
            assert!(wanted.keys.iter().all(|key| known.get(key) == Some(model.get(key))));
            assert!(model.iter().all(|(key, value)| known.get(key).is_none_or(|known| known == Some(value))));
            for range in wanted.ranges.iter().filter(|range| round > 0 && range.start < range.end) {
                assert_eq!(
                    known.scan(&range.start, &range.end, round),
                    source.scan(&range.start, &range.end, round).await.ok()
                );
            }
            let (from, to): (Vec<u8>, Vec<u8>) = (key(), key());
            assert_eq!(source.get(&from).await.unwrap().as_ref(), model.get(&from));
            for limit in [0, 3, usize::MAX] {
                let wanted: Vec<Pair> =
                    model.clone().into_iter().filter(|(key, _)| from <= *key && *key < to).take(limit).collect();
                assert_eq!(source.scan(&from, &to, limit).await.unwrap(), wanted);
            }
        }
    }
}

async fn dropped_turn_frees_the_store(kv: &dyn Kv) {
    let turn = kv.turn().await.unwrap();
    assert!(kv.turn().now_or_never().is_none());
    drop(turn);
    write(kv, batch(&[("after", Some("1"))])).await;
}

async fn holds_the_largest_rows(kv: &dyn Kv) {
    let mut random = fastrand::Rng::with_seed(2);
    let mut bytes = |size| std::iter::repeat_with(|| random.u8(..)).take(size).collect::<Vec<u8>>();
    let mut key = || [b"large".to_vec(), bytes(2 * limits::KEY_BYTES)].concat();
    let rows: Batch = (0..20).map(|n| (key(), Some(vec![n; limits::VALUE_BYTES]))).collect();
    write(kv, rows.clone()).await;
    let found = kv.scan(b"large", b"largf", 100).await.unwrap();
    assert!(found.into_iter().map(|(key, value)| (key, Some(value))).eq(rows));
}

async fn turns_exclude_each_other(kv: &Arc<dyn Kv>) {
    let count = |kv: Arc<dyn Kv>| async move {
        for _ in 0..5 {
            let turn = kv.turn().await.unwrap();
            let seen = turn.get(b"count").await.unwrap().map_or(0, |value| value[0]);
            tokio::task::yield_now().await;
            turn.commit([(b"count".to_vec(), Some(vec![seen + 1]))].into()).await.unwrap();
        }
    };
    futures::future::try_join_all((0..4).map(|_| tokio::spawn(count(kv.clone())))).await.unwrap();
    assert_eq!(kv.get(b"count").await.unwrap(), Some(vec![20]));
}

async fn reads_see_whole_batches(kv: &Arc<dyn Kv>) {
    // Each round deletes half of the keys and writes the other half.
    let round = |round: u8| (0..100).map(|n| (vec![b'w', n], (n % 2 == round % 2).then(|| vec![round]))).collect();
    write(&**kv, round(0)).await;
    let writer = kv.clone();
    let writing = tokio::spawn(async move {
        for number in 1..20 {
            write(&*writer, round(number)).await;
        }
    });
    while !writing.is_finished() {
        let values: Vec<_> = kv.scan(b"w", b"x", 100).await.unwrap().into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, vec![values[0].clone(); 50]);
        tokio::task::yield_now().await;
    }
    writing.await.unwrap();
}

async fn conforms_and_reopens(engine: Engine) {
    let data = tempfile::tempdir().unwrap();
    let kv = open(&engine, data.path()).await.unwrap();
    conforms(kv.clone()).await;
    let rows = kv.scan(b"", &[0xFF; 4], usize::MAX).await.unwrap();
    kv.close().await.unwrap();
    assert_eq!(kv.get(b"count").await.unwrap_err().code, Code::ServiceUnavailable);
    let kv = open(&engine, data.path()).await.unwrap();
    assert!(kv.scan(b"", &[0xFF; 4], usize::MAX).await.unwrap() == rows);
}

#[tokio::test]
async fn memory_conforms() {
    conforms(MemoryKv::new()).await;
}

#[tokio::test]
async fn redb_conforms() {
    conforms_and_reopens(Engine::Redb).await;
}

#[tokio::test]
async fn sled_conforms() {
    conforms_and_reopens(Engine::Sled).await;
}

#[tokio::test]
async fn sled_opens_after_a_crash_in_the_middle_of_its_snapshot() {
    let data = tempfile::tempdir().unwrap();
    let kv = open(&Engine::Sled, data.path()).await.unwrap();
    write(&*kv, batch(&[("key", Some("value"))])).await;
    kv.close().await.unwrap();
    std::fs::write(data.path().join("catalog.sled/snap.0000000000FFFFFF.generating"), [7; 100]).unwrap();
    let kv = open(&Engine::Sled, data.path()).await.unwrap();
    assert_eq!(kv.get(b"key").await.unwrap().unwrap(), b"value");
}

#[tokio::test]
async fn data_folder_of_the_other_engine_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let first = open(&Engine::Redb, data.path()).await.unwrap();
    first.close().await.unwrap();
    assert!(open(&Engine::Sled, data.path()).await.err().unwrap().message.contains("--catalog redb"));
}

static DISK_IS_FULL: AtomicBool = AtomicBool::new(false);

/// redb on a disk that can fill up. Like redb itself, it stays broken after one failed write.
struct Filling(redb::Redb, AtomicBool);

impl Disk for Filling {
    const NAME: &str = "redb";

    fn open(path: &Path) -> Result<Self, Cause> {
        Ok(Self(Disk::open(path)?, AtomicBool::new(false)))
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Cause> {
        self.0.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Pair>, Cause> {
        self.0.scan(from, to, limit)
    }

    fn commit(&self, batch: Batch) -> Result<(), Cause> {
        self.1.fetch_or(DISK_IS_FULL.load(Ordering::SeqCst), Ordering::SeqCst);
        if self.1.load(Ordering::SeqCst) {
            return Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into());
        }
        self.0.commit(batch)
    }
}

#[tokio::test]
async fn full_disk_leaves_reads_working_and_needs_no_restart() {
    let data = tempfile::tempdir().unwrap();
    let kv = Embedded::<Filling>::open(data.path()).await.unwrap();
    write(&kv, batch(&[("a", Some("1"))])).await;
    DISK_IS_FULL.store(true, Ordering::SeqCst);
    let error = kv.turn().await.unwrap().commit(batch(&[("a", Some("2"))])).await.unwrap_err();
    assert_eq!((error.code, error.message.contains("is full")), (Code::ServiceUnavailable, true));
    assert_eq!(kv.get(b"a").await.unwrap().unwrap(), b"1");
    DISK_IS_FULL.store(false, Ordering::SeqCst);
    tokio::time::sleep(Duration::from_millis(1100)).await;
    write(&kv, batch(&[("a", Some("3"))])).await;
    assert_eq!(kv.get(b"a").await.unwrap().unwrap(), b"3");
}

#[test]
fn postgres_password_is_never_shown() {
    for url in ["postgres://me:hunter2@db:5433/lake", "postgresql://me@db:5433/lake?password=hunter2&sslmode=require"] {
        let engine: Engine = url.parse().unwrap();
        assert_eq!(format!("{engine} {engine:?}"), "postgres://db:5433/lake postgres://db:5433/lake");
    }
    for url in ["postgres://me:hunter2@db:port/lake", "postgres://me:hunter2@db/lake?sslmode=x", "mysql://:hunter2@db"]
    {
        assert!(!url.parse::<Engine>().unwrap_err().chain().contains("hunter2"));
    }
}

/// A database of its own on the test server.
async fn postgres_engine() -> Engine {
    let url = std::env::var("LAKEGATE_TEST_POSTGRES").expect("LAKEGATE_TEST_POSTGRES is a server's URL");
    let (config, tls) = postgres_url::parse(&url).unwrap();
    let (client, connection) = config.connect(tls.connector().unwrap()).await.unwrap();
    tokio::spawn(connection);
    let name = format!("test_{}", Id::new(Time::now()));
    client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    let mut url = url::Url::parse(&url).unwrap();
    url.set_path(&name);
    url.as_str().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL at LAKEGATE_TEST_POSTGRES"]
async fn postgres_conforms() {
    conforms_and_reopens(postgres_engine().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at LAKEGATE_TEST_POSTGRES"]
async fn stalled_gateway_loses_its_turn_and_cannot_commit() {
    let engine = postgres_engine().await;
    let (stalled, other) = tokio::try_join!(open(&engine, Path::new("")), open(&engine, Path::new(""))).unwrap();
    let turn = stalled.turn().await.unwrap();
    write(&*other, batch(&[("a", Some("other"))])).await;
    assert_eq!(turn.commit(batch(&[("a", Some("stalled"))])).await.unwrap_err().code, Code::ServiceUnavailable);
    assert_eq!(stalled.get(b"a").await.unwrap().unwrap(), b"other");
    write(&*stalled, batch(&[("a", None)])).await;
}
