//! Legal holds and erasure, as compaction and retention meet them.

use serde_json::json;

use super::*;
use crate::support::{RULES, Setup, eventually};

const ERASER: &str = "[[grants]]\nto = [\"ann\"]\nallow = [\"erase\"]\non = [\"processed/*\"]\n";

/// Requests the erasure of one row, and gives what approves it and waits for it.
fn request_erasure<'a>(lake: &'a Lake, table: &str, id: u64) -> impl FnOnce() + use<'a> {
    let request = format!("erase request {table}/ --where id={id} --reason asked");
    let request = lake.cli_as(&lake.user("ann"), &request).json();
    move || drop(lake.cli("erase approve").arg(request["id"].as_str().unwrap()).run().ok())
}

#[test]
fn a_hold_keeps_its_whole_partition_from_compaction_and_retention() {
    let rules = "[zones.processed]\nprefix = 'processed/'\nlayout = '<slug>/year=<year>/<file>'\nexpire_after = '1d'";
    let lake = Setup::new().rules(rules).start();
    fill(&lake.root, &format!("{TABLE}/year=2020"), 0..2);
    fill(&lake.root, &format!("{TABLE}/year=2021"), 2..4);
    lake.cli(&format!("hold add {TABLE}/year=2020/0.jsonl --reason case")).run().ok();

    let (compacted, expired) = (compact(&lake, ""), lake.cli("expire").json());
    assert_eq!((before_and_after(&compacted), &expired["deleted"]), ((4, 3), &1.into()));
    assert!([compacted, expired].iter().all(|job| left(job).contains("year=2020/: hold ")));
    assert_eq!(ids(&lake.root, TABLE), [0, 1]);
    lake.cli("hold add processed/ --reason case").run().ok();
    lake.cli(&format!("compact {TABLE}")).run().fails("hold release");
}

#[test]
fn erasure_reaches_the_files_that_were_compacted_away() {
    let lake = Setup::new().rules(&format!("{RULES}{ERASER}")).start();
    fill(&lake.root, TABLE, [1, 2, 424_242]);
    compact(&lake, "");
    let old = format!("{TABLE}/424242.jsonl");
    assert_eq!(lake.root.read(&old), row(424_242));

    request_erasure(&lake, TABLE, 424_242)();
    lake.settle();
    assert_eq!(ids(&lake.root, TABLE), [1, 2]);
    assert!(!lake.root.get(&old).text().contains(&row(424_242)));
    for path in lake.stored("processed/").into_iter().chain(lake.stored("_lakegate/blobs/")) {
        assert_ne!(std::fs::read_to_string(lake.backing(&path)).ok(), Some(row(424_242)), "{path}");
    }
    assert_eq!(lake.cli("audit verify").json()["ok"], true);
}

#[test]
fn a_request_for_erasure_stops_a_compaction_that_has_read_its_rows() {
    let lake = Setup::new().rules(&format!("{RULES}{ERASER}")).start();
    let mut round = 0;
    eventually("a request lands in the middle of a job", || {
        round += 1;
        let (table, last) = (format!("processed/round{round}"), round * 40_000);
        fill(&lake.root, &table, [0]);
        lake.root.put(&format!("{table}/long.jsonl"), (1..last).map(row).collect::<String>()).ok();
        let id = queue(&lake, json!({ "dataset": table, "cluster_by": ["id"] }));
        eventually("the job begins", || job(&lake, &id)["state"] != "queued");
        let approve = request_erasure(&lake, &table, 0);
        let stopped = lake.cli(&format!("jobs show {id} --wait")).json();
        approve();
        assert_eq!(ids(&lake.root, &table), (1..last).collect::<Vec<_>>());
        stopped["version"].is_null() && left(&stopped).contains("erasure")
    });
}
