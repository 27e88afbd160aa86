//! A lake with more history than its catalog keeps. The limits are tiny in these tests.

use std::time::Duration;

use tokio::sync::watch;

use crate::features::audit::{self, Verdict, Verify};
use crate::gate::admin::{self, LogLine};
use crate::gate::testing::{BUCKET, TestLake};
use crate::gate::trail::LogQuery;
use crate::gate::transaction::{self, Begin};
use crate::model::{Code, Tags, Version};
use crate::store::backing::{Mode, Target};
use crate::store::ledger::{Snapshot, segment};

async fn churn(lake: &TestLake, rounds: std::ops::Range<u32>) {
    for round in rounds {
        lake.put(&lake.root, "sandbox/hot/key", &round.to_be_bytes()).await.unwrap();
        lake.catch_up().await;
        lake.advance(Duration::from_hours(2)).await;
        lake.catch_up().await;
    }
}

async fn trim(lake: &TestLake) {
    lake.gate.store.grow_tree().await.unwrap();
    lake.gate.store.trim_through(lake.gate.store.head().await.unwrap().version).await.unwrap();
}

async fn aged() -> TestLake {
    let lake = TestLake::new(None).await;
    lake.put(&lake.root, "processed/rare/file", b"once").await.unwrap();
    churn(&lake, 0..12).await;
    lake
}

async fn log(lake: &TestLake, prefix: Option<&str>, newest_first: bool) -> Vec<LogLine> {
    let query = LogQuery { prefix: prefix.map(Into::into), newest_first: Some(newest_first), ..LogQuery::default() };
    admin::log(&lake.gate, &lake.root, &query).await.unwrap().items
}

async fn rows(lake: &TestLake, table: &str) -> usize {
    lake.kv.scan(format!("{table}:").as_bytes(), format!("{table};").as_bytes(), usize::MAX).await.unwrap().len()
}

async fn verify(lake: &TestLake, from_snapshot: bool) -> Verdict {
    let request = Verify { from_snapshot, ..Verify::default() };
    audit::verify(&lake.gate, &lake.root, &request, &watch::Sender::default()).await.unwrap()
}

async fn overwrite(lake: &TestLake, path: &str, edit: impl Fn(String) -> String) {
    let text = String::from_utf8_lossy(&segment::fetch(&*lake.backing, path).await.unwrap().unwrap()).into_owned();
    lake.backing.put(Target { path, mode: &Mode::Any, metadata: &Tags::new() }, edit(text).into()).await.unwrap();
}

#[tokio::test]
async fn no_entry_leaves_the_catalog_before_its_time_because_its_block_began_earlier() {
    let lake = aged().await;
    let (store, mut ends) = (&lake.gate.store, std::collections::BTreeSet::new());
    for last in (1..=store.head().await.unwrap().version.0).map(Version) {
        store.trim_through(last).await.unwrap();
        let trimmed = store.trimmed_through().await.unwrap();
        assert!(trimmed <= last && last.0 - trimmed.0 < 4, "{trimmed} for {last}");
        ends.insert(trimmed);
    }
    assert!(ends.len() > 3);
}

#[tokio::test]
async fn the_collector_asks_to_go_on_only_while_much_of_the_history_has_ended() {
    let lake = TestLake::new(None).await;
    let overwrite = async |times: u8| {
        for round in 0..times {
            lake.put(&lake.root, "sandbox/key", &[round]).await.unwrap();
        }
        lake.gate.store.ship_through(lake.gate.store.head().await.unwrap().version).await.unwrap();
    };
    overwrite(2).await;
    lake.advance(Duration::from_mins(40)).await;
    overwrite(20).await;
    let mut answers = Vec::new();
    for _ in 0..3 {
        lake.advance(Duration::from_mins(35)).await;
        answers.push(lake.gate.store.collect_once().await.unwrap().is_worth_repeating());
        lake.catch_up().await;
    }
    assert_eq!(answers, [false, true, false]);
}

#[tokio::test]
async fn the_log_reads_the_same_from_the_bucket_and_the_catalog_levels_off() {
    let lake = aged().await;
    let mut before = Vec::new();
    for query in [(None, false), (None, true), (Some("processed/"), false), (Some("processed/"), true)] {
        before.push((query, log(&lake, query.0, query.1).await));
    }
    trim(&lake).await;
    for ((prefix, newest_first), lines) in before {
        assert!(!lines.is_empty());
        assert_eq!(log(&lake, prefix, newest_first).await, lines);
    }
    churn(&lake, 12..40).await;
    trim(&lake).await;
    for table in ["entry", "change", "past", "ended"] {
        assert!(rows(&lake, table).await <= 3, "{table} grows");
    }
    let folded = lake.get(&lake.root, &format!("{BUCKET}--v6"), "sandbox/hot/key").await;
    assert_eq!(folded.unwrap_err().code, Code::HistoryCollected);
    assert!(verify(&lake, false).await.ok);
}

#[tokio::test]
async fn an_edited_segment_is_never_shown_as_the_log() {
    let lake = aged().await;
    trim(&lake).await;
    overwrite(&lake, &segment::path(2), |text| text.replace("rare", "fake")).await;
    let refusal = admin::log(&lake.gate, &lake.root, &LogQuery::default()).await.unwrap_err();
    assert!(refusal.code == Code::ObjectAltered && refusal.message.contains(&segment::path(2)), "{refusal}");
    assert!(!verify(&lake, false).await.ok);
}

#[tokio::test]
async fn a_rebuild_and_a_verification_start_from_the_snapshot() {
    let lake = aged().await;
    trim(&lake).await;
    assert!(lake.gate.store.renew_snapshot().await.unwrap());
    let at = lake.gate.store.head().await.unwrap().version;
    churn(&lake, 12..14).await;
    let verdict = verify(&lake, true).await;
    assert_eq!((verdict.ok, verdict.started_from, verdict.checked), (true, at, 2));

    // Only a whole replay reads what lies before it.
    lake.backing.delete(&segment::path(3)).await.unwrap();
    let files = lake.files(&lake.root, BUCKET).await.unwrap();
    let again = lake.rebuilt().await;
    assert_eq!(again.files(&again.root, BUCKET).await.unwrap(), files);
    assert!(verify(&again, true).await.ok && !verify(&again, false).await.ok);
}

#[tokio::test]
async fn an_edited_snapshot_is_a_finding_and_is_not_used() {
    for is_piece in [false, true] {
        let lake = aged().await;
        trim(&lake).await;
        lake.gate.store.renew_snapshot().await.unwrap();
        let piece = lake.stored(|path| path.ends_with(".zst")).await.into_keys().next().unwrap();
        overwrite(&lake, if is_piece { &piece } else { Snapshot::PATH }, |text| {
            text.replacen("\"segment\":", "\"segment\":1", 1) + " "
        })
        .await;
        assert_eq!(verify(&lake, true).await.started_from, Version(0));
        assert_eq!(verify(&lake, false).await.findings[0].key, Snapshot::PATH);
        let again = lake.rebuilt().await;
        assert_eq!(again.files(&again.root, BUCKET).await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_large_commit_shows_whole_or_not_at_all_while_others_write() {
    let lake = TestLake::new(None).await;
    let (id, job) = lake.begin(Begin::default()).await.unwrap();
    for number in 0..60 {
        lake.put(&job, &format!("processed/t/{number}"), b"x").await.unwrap();
    }
    let others = async {
        loop {
            let _turn = lake.gate.store.begin().await.unwrap();
            match rows(&lake, "live").await {
                0 => tokio::task::yield_now().await,
                applied => break assert!(applied < 60, "no other writer had a turn between the pieces"),
            }
        }
        lake.keys(&lake.root, BUCKET, "processed/", 7).await.unwrap().len()
    };
    let (committed, listed) = tokio::join!(transaction::commit(&lake.gate, &lake.root, id), others);
    assert_eq!((committed.unwrap().written, listed), (60, 60));
}
