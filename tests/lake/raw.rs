//! Raw is laid out as the rules say, and written once.

use std::sync::Barrier;

use crate::support::{Lake, RULES, column, raw};

#[test]
fn a_key_on_the_layout_is_taken_whatever_it_holds() {
    let lake = Lake::start();
    for (file, content) in [("page=00000.jsonl.gz", &b"not gzip"[..]), ("a.parquet", b"\xff\0"), ("empty.csv", b"")] {
        lake.user("stripe-ingest").put(&raw(file), content).ok();
        assert_eq!(lake.root.get(&raw(file)).ok().body, content);
    }
}

#[test]
fn a_key_off_the_layout_is_refused_by_every_path() {
    let lake = Lake::start();
    lake.root.put("sandbox/a", "a").ok();
    for (key, hint) in [
        ("raw/source=Stripe/entity=charges/ingestion_date=2026-05-01/a", raw("a").as_str()),
        ("raw/entity=charges/source=stripe/ingestion_date=2026-05-01/a", "source="),
        ("raw/source=stripe/entity=charges/ingestion_date=2026-02-30/a", "2026-02-30"),
        ("raw/source=stripe/ingestion_date=2026-05-01/a", "entity="),
        ("elsewhere/a", "zone"),
    ] {
        lake.root.put(key, "a").refused(400, "LayoutViolation").saying(hint);
        lake.root.copy("sandbox/a", key).refused(400, "LayoutViolation");
        lake.root.s3("POST", key).query("uploads", "").send().refused(400, "LayoutViolation");
    }
    lake.settle();
    assert_eq!([lake.root.list(""), lake.stored("")], [["sandbox/a"]; 2]);
}

#[test]
fn not_even_root_can_replace_or_remove_a_raw_file() {
    let (lake, key) = (Lake::start(), raw("a"));
    let root = &lake.root;
    let upload = root.begin_upload(&key);
    let parts = [root.put_part(&key, &upload, 1, "other").ok()];
    lake.user("stripe-ingest").put(&key, "first").ok();
    root.put("sandbox/other", "other").ok();

    root.put(&key, "other").refused(403, "ImmutableObject").saying("stripe-ingest");
    root.copy("sandbox/other", &key).refused(403, "ImmutableObject");
    root.complete_upload(&key, &upload, &parts).refused(403, "ImmutableObject");
    root.delete(&key).refused(403, "ImmutableObject");
    root.s3("PUT", &key).header("if-none-match", "*").body("other").send().refused(412, "PreconditionFailed");
    let bulk = root.delete_many(&[&key, "sandbox/other"]).ok();
    assert_eq!(bulk.all("Code"), ["ImmutableObject"]);

    lake.settle();
    assert_eq!([root.list(""), lake.stored("")], [[key.as_str()]; 2]);
    assert_eq!([root.read(&key), std::fs::read_to_string(lake.backing(&key)).unwrap()], ["first"; 2]);
}

#[test]
fn of_32_writers_racing_for_one_key_exactly_one_wins() {
    let lake = Lake::start();
    let (ingest, start) = (lake.user("stripe-ingest"), Barrier::new(32));
    for (file, repeat) in [("small", 1), ("large", 200_000)] {
        let (key, body) = (raw(file), |writer: usize| format!("{writer:02}").repeat(repeat));
        let write = |writer| {
            start.wait();
            ingest.put(&key, body(writer))
        };
        let replies: Vec<_> = std::thread::scope(|scope| {
            let writers: Vec<_> = (0..32).map(|writer| scope.spawn(move || write(writer))).collect();
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        let winner = replies.iter().position(|reply| reply.status == 200).unwrap();
        for (_, loser) in replies.into_iter().enumerate().filter(|(writer, _)| *writer != winner) {
            loser.refused(403, "ImmutableObject");
        }
        lake.settle();
        assert!(
            ingest.read(&key) == body(winner) && std::fs::read_to_string(lake.backing(&key)).unwrap() == body(winner)
        );
        assert_eq!(lake.cli("log").arg(&key).lines().len(), 1);
    }
}

#[test]
fn a_repeat_is_harmless_only_from_the_same_principal_with_the_same_bytes() {
    let (lake, key) = (Lake::start(), raw("a"));
    let (ingest, its_other_key) = (lake.user("stripe-ingest"), lake.user("stripe-ingest"));
    let first = ingest.s3("PUT", &key).header("x-amz-meta-run", "1").body("same").send().ok();
    let version = lake.version();

    let again = its_other_key.s3("PUT", &key).header("x-amz-meta-run", "2").body("same").send().ok();
    assert_eq!(again.header("etag"), first.header("etag"));
    let upload = ingest.begin_upload(&key);
    ingest.complete_upload(&key, &upload, &[ingest.put_part(&key, &upload, 1, "same").ok()]).ok();
    ingest.put(&key, "sane").refused(403, "ImmutableObject");
    lake.root.put(&key, "same").refused(403, "ImmutableObject");
    assert_eq!((lake.version(), ingest.head(&key).header("x-amz-meta-run")), (version, "1"));
}

#[test]
fn a_file_that_only_the_backing_store_knows_is_never_replaced() {
    let lake = Lake::start();
    let root = &lake.root;
    root.put("sandbox/source", "ours").ok();
    for key in [raw("foreign"), "processed/foreign".to_owned()] {
        lake.write(&format!("lakegate-data/bucket/{key}"), "theirs");
        assert_eq!(root.put(&key, "ours").status / 100, 4);
        assert_eq!(root.put(&key, vec![0; 3 << 20]).status / 100, 4);
        // These paths may be refused, or may keep their bytes elsewhere.
        root.copy("sandbox/source", &key);
        let upload = root.s3("POST", &key).query("uploads", "").send().all("UploadId").pop().unwrap_or_default();
        root.complete_upload(&key, &upload, &[root.put_part(&key, &upload, 1, "ours")]);
        let (id, job) = root.begin(serde_json::json!({}));
        job.put(&key, "ours");
        root.commit(&id);
        lake.settle();
        root.delete(&key);
        lake.settle();
        assert_eq!(std::fs::read_to_string(lake.backing(&key)).unwrap(), "theirs");
    }
}

#[test]
fn no_change_of_rules_frees_a_raw_file() {
    let lake = Lake::start();
    let loosened = RULES.replace("immutable = true", "");
    lake.apply_rules(&loosened).ok();
    lake.apply_rules(RULES).ok();
    lake.root.put(&raw("part-0"), "a").ok();

    for rules in [
        loosened,
        "[zones.sandbox]\nprefix = \"sandbox/\"\n".to_owned(),
        RULES.replace("prefix = \"raw/\"", "prefix = \"landing/\""),
        format!("{RULES}[zones.inner]\nprefix = \"raw/source=stripe/\"\n"),
        RULES.replace("immutable = true", "immutable = true\nscratch = [\"part-*\"]"),
        RULES.replace("immutable = true", "immutable = true\nbookkeeping = [\"part-*\"]"),
        RULES.replace("immutable = true", "immutable = true\nmigrating = [\"raw/source=stripe/\"]"),
    ] {
        lake.apply_rules(&rules).fails("raw");
        lake.root.delete(&raw("part-0")).refused(403, "ImmutableObject");
    }
    assert_eq!(lake.cli("rules show").run().ok().stdout, RULES);
    lake.apply_rules(&RULES.replace("immutable = true", "immutable = true\nbookkeeping = [\"_dlt_*\"]")).ok();
}

#[test]
fn scratch_is_private_and_leaves_no_record() {
    let lake = Lake::start();
    let (ingest, scratch) = (lake.user("stripe-ingest"), "raw/source=stripe/_temporary/0/part-0");
    ingest.put(scratch, "first try").ok();
    ingest.put(scratch, "second try").ok();
    lake.root.head(scratch).is(404);
    ingest.copy(scratch, &raw("part-0")).ok();
    ingest.delete(scratch).ok();

    lake.settle();
    assert_eq!(lake.root.read(&raw("part-0")), "second try");
    assert_eq!(column(&lake.cli("log raw/").lines(), "key"), [raw("part-0")]);
    assert_eq!(lake.stored(""), [raw("part-0")]);
}
