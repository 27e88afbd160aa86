//! What is said about files, and when their rows came, holds through a merge.

use super::*;

#[test]
fn headers_and_tags_are_kept_and_files_that_differ_stay_apart() {
    let lake = Lake::start();
    let put = |id: u64, kind: &str, tags: &str, team: &str| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        std::io::Write::write_all(&mut gzip, row(id).as_bytes()).unwrap();
        let request = lake.root.s3("PUT", &format!("{TABLE}/{id}.json")).header("content-encoding", "gzip");
        let request = request.header("content-type", kind).header("x-amz-tagging", tags);
        let request = request.header("x-amz-meta-team", team).header("x-amz-meta-mtime", &id.to_string());
        request.body(gzip.finish().unwrap()).send().ok();
    };
    (0..3).for_each(|id| put(id, "application/x-ndjson", "pii=no", "risk"));
    put(3, "application/x-ndjson", "pii=yes", "risk");
    put(4, "text/plain", "pii=no", "risk");
    put(5, "application/x-ndjson", "pii=no", "sales");
    let job = compact(&lake, "");
    assert!(before_and_after(&job) == (6, 4) && left(&job).contains("3.json: its content type"), "{job}");

    lake.root.delete(&format!("{TABLE}/0.json")).ok();
    let key = lake.root.list(&format!("{TABLE}/compacted-")).remove(0);
    let head = lake.root.head(&key).ok();
    let headers = ["content-encoding", "content-type", "x-amz-meta-team"].map(|name| head.header(name));
    assert_eq!(headers, ["gzip", "application/x-ndjson", "risk"]);
    assert!(!head.headers.contains_key("x-amz-meta-mtime"));
    assert_eq!(lake.root.head(&format!("{TABLE}/5.json")).ok().header("x-amz-meta-team"), "sales");
    assert_eq!(lake.root.s3("GET", &key).query("tagging", "").send().ok().all("Value"), ["no"]);
}

#[test]
fn a_dataset_is_as_fresh_as_its_newest_rows() {
    let lake = Lake::start();
    let updated = |name: &str| {
        lake.settle();
        lake.cli(&format!("dataset show {name}")).json()["updated"].take()
    };
    fill(&lake.root, &format!("{TABLE}/day=1"), 0..2);
    let earlier = updated(TABLE);
    fill(&lake.root, &format!("{TABLE}/day=1"), [2]);
    fill(&lake.root, &format!("{TABLE}/day=2"), [3]);
    let arrived = updated(TABLE);
    compact(&lake, "");
    compact(&lake, "--into sandbox/copy");
    assert!(updated(TABLE) == arrived && updated("sandbox/copy") == arrived && arrived != earlier);
    lake.root.delete_many(&[&format!("{TABLE}/day=1/2.jsonl"), &format!("{TABLE}/day=2/3.jsonl")]).ok();
    assert_eq!(updated(TABLE), earlier);
}

#[test]
fn a_file_that_the_store_cannot_give_is_left_and_named() {
    let lake = Lake::start();
    fill(&lake.root, TABLE, 0..3);
    lake.settle();
    let altered = lake.backing(&format!("{TABLE}/1.jsonl"));
    std::fs::write(&altered, row(7)).unwrap();
    for (flags, files) in [("--into sandbox/copy", (0, 0)), ("", (3, 2))] {
        let job = compact(&lake, flags);
        assert!(before_and_after(&job) == files && left(&job).contains("1.jsonl was changed"), "{job}");
    }
    std::fs::write(&altered, row(1)).unwrap();
    assert_eq!(before_and_after(&compact(&lake, "")), (2, 1));
    compact(&lake, "--into sandbox/copy");
    assert_eq!(ids(&lake.root, "sandbox/copy"), [0, 1, 2]);
}

#[test]
fn small_files_are_a_finding_only_while_a_compaction_would_clear_it() {
    let lake = Lake::start();
    let is_found = || {
        let health = lake.cli(&format!("dataset health {TABLE}")).json();
        health["findings"].as_array().unwrap().iter().any(|finding| finding["kind"] == "small_files")
    };
    for name in ["day=1/000000_0", "day=1/000000_0_copy_1", "day=2/1.jsonl", "day=2/2.json"] {
        lake.root.put(&format!("{TABLE}/{name}"), row(1)).ok();
    }
    assert!(!is_found());
    fill(&lake.root, &format!("{TABLE}/day=3"), 0..2);
    lake.root.put(&format!("{TABLE}/day=3/2.jsonl"), "{\"id\":").ok();
    assert!(is_found());
    let hold = lake.cli(&format!("hold add {TABLE}/day=3/ --reason case")).json();
    assert!(!is_found());
    lake.cli("hold release").arg(hold["id"].as_str().unwrap()).run().ok();
    assert_eq!(before_and_after(&compact(&lake, "")), (7, 6));
    assert!(!is_found());
}
