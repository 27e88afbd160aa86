//! A transaction is a key pair whose writes appear all at once, or never.

use std::io::{Read as _, Write as _};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::{Lake, RULES, Reply, Setup, column, eventually, raw};

#[test]
fn a_transaction_reads_its_base_and_its_own_changes_which_nobody_else_sees() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    etl.put_all(&["processed/dropped", "processed/kept"]);
    let (id, job) = etl.begin(json!({}));
    etl.put("processed/kept", "changed later").ok();
    etl.put("processed/later", "later").ok();
    job.put("processed/new", "new").ok();
    job.delete("processed/dropped").ok();

    assert_eq!(job.list_by("processed/", 1), ["processed/kept", "processed/new"]);
    assert_eq!([job.read("processed/kept"), job.read("processed/new")], ["processed/kept", "new"]);
    job.head("processed/later").is(404);
    job.head("processed/dropped").is(404);
    etl.head("processed/new").is(404);
    lake.settle();
    assert_eq!(
        [etl.list("processed/"), lake.stored("")],
        [["processed/dropped", "processed/kept", "processed/later"]; 2]
    );

    etl.commit(&id).ok();
    lake.settle();
    assert_eq!([etl.list("processed/"), lake.stored("")], [["processed/kept", "processed/later", "processed/new"]; 2]);
}

#[test]
fn its_key_has_the_owners_grants_no_api_and_dies_with_the_owners_key() {
    let lake = Lake::start();
    let ingest = lake.user("stripe-ingest");
    let (id, job) = ingest.begin(json!({}));
    job.put("processed/a", "a").refused(403, "AccessDenied");
    job.put("raw/source=stripe/a", "a").refused(400, "LayoutViolation");
    job.put(&raw("a"), "a").ok();

    let (roots, as_root) = lake.root.begin(json!({}));
    as_root.commit(&roots).refused(403, "AccessDenied");
    for command in ["status", "key create etl", "rules show", "txn begin", "txn list", "log", "tag create t"] {
        lake.cli_as(&as_root, command).run().fails("AccessDenied");
    }

    lake.cli("key revoke").arg(&ingest.access_key).run().ok();
    job.put(&raw("b"), "b").is(403);
    job.get(&raw("a")).is(403);
    lake.root.commit(&id).refused(403, "TransactionClosed");
    assert!(lake.root.list("").is_empty());
}

#[test]
fn the_rules_are_checked_again_at_commit() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    let (id, job) = etl.begin(json!({}));
    job.put("processed/a", "a").ok();
    lake.apply_rules(&RULES.replace(r#"["write", "delete"]"#, r#"["delete"]"#)).ok();
    etl.commit(&id).refused(403, "AccessDenied");
    lake.apply_rules(&RULES.replace("history = ", "layout = \"<slug>/<file>\"\nhistory = ")).ok();
    etl.commit(&id).refused(400, "LayoutViolation");
    assert!(lake.root.list("").is_empty());
}

#[test]
fn a_raw_file_may_be_retried_until_it_is_committed() {
    let lake = Lake::start();
    let ingest = lake.user("stripe-ingest");
    ingest.put(&raw("old"), "old").ok();
    ingest.put(&raw("old"), "retried").refused(403, "ImmutableObject").saying("txn run");

    let (id, job) = ingest.begin(json!({}));
    job.put(&raw("old"), "other").refused(403, "ImmutableObject");
    job.delete(&raw("old")).is(403);
    job.put_all(&[raw("a"), raw("b")]);
    job.put(&raw("a"), "second try").ok();
    job.delete(&raw("b")).ok();
    assert_eq!(ingest.commit(&id).ok().json()["written"], 1);
    assert_eq!(ingest.list("raw/"), [raw("a"), raw("old")]);
    assert_eq!(ingest.read(&raw("a")), "second try");
}

#[test]
fn a_commit_is_one_version_and_a_repeat_gives_the_same_answer_after_a_crash() {
    let mut lake = Lake::start();
    lake.root.put_all(&["processed/source", "sandbox/old"]);
    let base = lake.version();
    let (id, job) = lake.root.begin(json!({ "message": "nightly" }));
    job.put(&raw("a"), "a").ok();
    job.copy("processed/source", "sandbox/copy").ok();
    job.delete("sandbox/old").ok();
    let upload = job.begin_upload("processed/parts");
    job.complete_upload("processed/parts", &upload, &[job.put_part("processed/parts", &upload, 1, "part").ok()]).ok();
    assert_eq!(lake.version(), base);

    let first = lake.cli("txn commit").arg(&id).json();
    assert_eq!([&first["version"], &first["written"], &first["deleted"]], [base + 1, 3, 1]);
    lake.crash_and_restart();
    assert_eq!(lake.root.commit(&id).is(200).json(), first);
    assert_eq!(lake.root.abort(&id).status / 100, 4);
    assert_eq!(lake.cli("txn show").arg(&id).json()["state"], "committed");
    assert_eq!(
        lake.cli("log").lines().iter().filter(|line| line["version"] == base + 1 && line["key"].is_string()).count(),
        4
    );
    assert_eq!(lake.root.read("sandbox/copy"), "processed/source");
}

#[test]
fn the_first_committer_wins_and_the_loser_publishes_nothing() {
    let lake = Lake::start();
    let root = &lake.root;
    for shared in ["processed/shared".to_owned(), raw("shared")] {
        let [(first, one), (second, other)] = [(); 2].map(|()| root.begin(json!({})));
        one.put(&shared, "one").ok();
        other.put_all(&[shared.as_str(), "processed/only-other"]);
        root.commit(&first).ok();
        assert_eq!(root.commit(&second).refused(409, "Conflict").json()["error"]["keys"], json!([shared]));
        assert_eq!(root.read(&shared), "one");
        root.head("processed/only-other").is(404);
    }
}

#[test]
fn a_key_that_came_and_went_since_the_base_is_still_a_conflict() {
    let lake = Lake::start();
    let (id, job) = lake.root.begin(json!({}));
    job.put("processed/a", "mine").ok();
    lake.root.put("processed/a", "theirs").ok();
    lake.root.delete("processed/a").ok();
    lake.cli("txn commit").arg(&id).run().fails("Conflict").fails("processed/a");
}

#[test]
fn two_jobs_appending_to_one_table_both_commit() {
    let lake = Lake::start();
    let jobs = ["a", "b"].map(|name| {
        let (id, job) = lake.root.begin(json!({}));
        job.put("processed/t/", "").ok();
        job.put_all(&[format!("processed/t/{name}"), "processed/t/_SUCCESS".to_owned()]);
        id
    });
    for id in jobs {
        lake.root.commit(&id).ok();
    }
    assert_eq!(lake.root.list(""), ["processed/t/", "processed/t/_SUCCESS", "processed/t/a", "processed/t/b"]);
}

#[test]
fn an_upload_that_a_commit_overtakes_fails() {
    let lake = Lake::start();
    let (id, job) = lake.root.begin(json!({}));
    job.put("processed/early", "early").ok();
    let mut late = job.s3("PUT", "processed/late").header("expect", "100-continue").open(4);
    late.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    lake.root.commit(&id).ok();
    late.write_all(b"late").unwrap();
    Reply::read(late).refused(403, "TransactionClosed");
    assert_eq!(lake.root.list(""), ["processed/early"]);
}

#[test]
fn a_commit_amid_uploads_holds_exactly_those_that_succeeded() {
    let lake = Lake::start();
    let (id, job) = lake.root.begin(json!({}));
    let upload = |writer: usize| {
        let keys = (0..).map(|number| format!("processed/{writer}-{number:05}"));
        keys.take_while(|key| job.put(key, "x").status == 200).collect::<Vec<_>>()
    };
    let staged: Vec<_> = std::thread::scope(|scope| {
        let writers: Vec<_> = (0..4).map(|writer| scope.spawn(move || upload(writer))).collect();
        eventually("some files are staged", || job.list("processed/").len() >= 20);
        lake.root.commit(&id).ok();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!(lake.root.list(""), staged);
}

#[test]
fn a_reader_that_pages_counts_all_of_a_commit_or_none() {
    let lake = Lake::start();
    let (id, job) = lake.root.begin(json!({}));
    job.put_all(&(0..60).map(|number| format!("processed/{number}")).collect::<Vec<_>>());
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!([0, 60].contains(&lake.root.list_by("processed/", 7).len()));
            }
        });
        let (next, emptying) = (lake.root.commit(&id), json!({ "replace": ["processed/"], "allow_empty": true }));
        let emptied = lake.root.commit(&lake.root.begin(emptying).0);
        done.store(true, Ordering::Relaxed);
        assert_eq!([&next.json()["written"], &emptied.json()["deleted"]], [60, 60]);
    });
}

#[test]
fn replace_starts_empty_and_swaps_the_prefix_at_commit() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    etl.put_all(&["processed/t/m=05/old", "processed/t/m=05/same", "processed/t/m=06/other"]);
    let (id, job) = etl.begin(json!({ "replace": ["processed/t/m=05/"] }));
    assert_eq!(job.list("processed/"), ["processed/t/m=06/other"]);
    job.head("processed/t/m=05/old").is(404);
    job.put("processed/t/m=05/same", "new").ok();
    etl.put("processed/t/m=06/meanwhile", "x").ok();

    let committed = etl.commit(&id).ok().json();
    assert_eq!([&committed["written"], &committed["deleted"]], [1, 1]);
    assert_eq!(etl.list("processed/t/m=05/"), ["processed/t/m=05/same"]);
    assert_eq!(etl.read("processed/t/m=05/same"), "new");
}

#[test]
fn any_change_under_a_replaced_prefix_is_a_conflict() {
    let lake = Lake::start();
    let (id, job) = lake.root.begin(json!({ "replace": ["processed/t/"] }));
    job.put("processed/t/mine", "x").ok();
    lake.root.put("processed/t/theirs", "x").ok();
    assert_eq!(lake.root.commit(&id).refused(409, "Conflict").json()["error"]["keys"], json!(["processed/t/theirs"]));
}

#[test]
fn replace_needs_a_mutable_zone_and_the_right_to_delete() {
    let lake = Lake::start();
    lake.cli("txn begin --replace raw/source=stripe/").run().fails("immutable");
    lake.apply_rules(&RULES.replace(r#"["write", "delete"]"#, r#"["write"]"#)).ok();
    lake.cli_as(&lake.user("etl"), "txn begin --replace processed/t/").run().fails("AccessDenied").fails("delete");
    assert!(lake.cli("txn list").lines().is_empty());
}

#[test]
fn a_replace_that_only_empties_must_be_asked_for() {
    let lake = Lake::start();
    lake.root.put("processed/t/a", "a").ok();
    let (id, job) = lake.root.begin(json!({ "replace": ["processed/t/"] }));
    job.put("processed/t/_SUCCESS", "").ok();
    lake.cli("txn commit").arg(&id).run().fails("--allow-empty");
    assert_eq!(lake.root.list(""), ["processed/t/a"]);
    lake.cli("txn run --replace processed/t/ --allow-empty -- true").run().ok();
    assert!(lake.root.list("").is_empty());
}

#[test]
fn abort_and_expiry_close_the_key_and_free_the_staged_bytes() {
    let lake = Lake::start();
    for (end, state) in [("txn abort", "aborted"), ("txn renew --ttl 1s", "expired")] {
        let (id, job) = lake.root.begin(json!({}));
        job.put("processed/a", vec![7; 2 << 20]).ok();
        job.put("processed/_temporary/b", vec![7; 2 << 20]).ok();
        job.put_part("processed/c", &job.begin_upload("processed/c"), 1, vec![7; 2 << 20]).ok();
        assert!(!lake.stored("_lakegate/blobs/").is_empty());
        lake.cli(end).arg(&id).run().ok();

        eventually("the staged bytes are gone", || lake.stored("_lakegate/blobs/").is_empty());
        job.get("processed/a").refused(403, "TransactionClosed");
        job.put("processed/a", "a").refused(403, "TransactionClosed");
        lake.cli("txn commit").arg(&id).run().fails(state);
        lake.cli("txn renew").arg(&id).run().fails(state);
        assert_eq!(lake.cli("txn show").arg(&id).json()["state"], state);
    }
    assert!(lake.root.list("").is_empty() && lake.stored("").is_empty());
}

#[test]
fn an_open_transaction_survives_a_crash_and_can_be_renewed() {
    let mut lake = Lake::start();
    let begun = lake.cli("txn begin --ttl 10m").json();
    let (id, job) = (begun["id"].as_str().unwrap(), lake.root.with_key(&begun));
    assert_eq!(begun["base_version"], lake.version());
    job.put("processed/a", "a").ok();
    lake.crash_and_restart();

    job.put("processed/b", "b").ok();
    assert!(lake.cli("txn renew --ttl 2h").arg(id).json()["expires"].as_str() > begun["expires"].as_str());
    assert_eq!(column(&lake.cli("txn list").lines(), "id"), [id]);
    let shown = lake.cli("txn show").arg(id).json();
    assert_eq!(column(shown["changes"].as_array().unwrap(), "key"), ["processed/a", "processed/b"]);
    lake.root.commit(id).ok();
    assert_eq!(lake.root.read("processed/a"), "a");
}

#[test]
fn only_the_owner_or_an_admin_handles_a_transaction() {
    let lake = Lake::start();
    let ((id, job), stranger) = (lake.user("etl").begin(json!({})), lake.user("bi"));
    job.put("processed/a", "a").ok();
    for command in ["txn show", "txn commit", "txn abort", "txn renew"] {
        lake.cli_as(&stranger, command).arg(&id).run().fails("AccessDenied");
    }
    assert!(lake.cli_as(&stranger, "txn list").lines().is_empty());
    lake.cli_as(&lake.user("etl"), "txn show").arg(&id).run().ok();
    lake.root.commit(&id).ok();
    assert_eq!(column(&lake.cli("log processed/").lines(), "principal"), ["etl"]);
}

#[test]
fn a_zone_can_require_transactions() {
    let lake = Setup::new().rules(&RULES.replace("history = ", "transactions = \"required\"\nhistory = ")).start();
    lake.root.put("processed/a", "a").refused(403, "TransactionRequired");
    let (id, job) = lake.root.begin(json!({}));
    job.put("processed/a", "a").ok();
    lake.root.commit(&id).ok();
    lake.root.delete("processed/a").refused(403, "TransactionRequired");
    lake.root.copy("processed/a", "processed/b").refused(403, "TransactionRequired");
    lake.root.copy("processed/a", "sandbox/a").ok();
}
