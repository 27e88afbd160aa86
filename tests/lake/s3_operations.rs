//! The core operations, and how grants show through the protocol. `integration/s3/` goes through the reference.

use crate::support::{Lake, column, eventually, raw};

const FOREIGN: &str = "raw/source=salesforce/entity=leads/ingestion_date=2026-05-01/file";

#[test]
fn an_object_is_written_read_copied_listed_and_deleted() {
    let lake = Lake::start();
    let (root, key) = (&lake.root, "sandbox/a b+é%/file");
    let put = root.s3("PUT", key).header("content-type", "text/csv").header("x-amz-meta-a", "b").body("123456789");
    let etag = "\"25f9e794323b453885f5181f1b624d0b\"";
    assert_eq!(put.send().ok().header("etag"), etag);
    let range = root.s3("GET", key).header("range", "bytes=-2").send().is(206);
    assert_eq!((&*range.text(), range.header("content-range")), ("89", "bytes 7-8/9"));
    root.s3("GET", key).header("if-none-match", etag).send().is(304);
    root.s3("PUT", key).header("if-none-match", "*").send().refused(412, "PreconditionFailed");

    assert_eq!(root.copy(key, "sandbox/copy").ok().all("ETag"), [etag]);
    let head = root.head("sandbox/copy").ok();
    assert_eq!(
        ["content-type", "x-amz-meta-a", "content-length"].map(|name| head.header(name)),
        ["text/csv", "b", "9"]
    );
    assert_eq!(root.list_by("sandbox/", 1), [key, "sandbox/copy"]);
    assert_eq!(
        root.listing("sandbox/").query("delimiter", "/").send().ok().all("Prefix"),
        ["sandbox/", "sandbox/a b+é%/"]
    );
    root.delete(key).is(204);
    root.get(key).refused(404, "NoSuchKey");
}

#[test]
fn a_multipart_upload_appears_whole_at_its_completion() {
    let lake = Lake::start();
    let (root, key, first) = (&lake.root, "sandbox/file", vec![b'a'; 5 << 20]);
    let upload = root.begin_upload(key);
    let parts = [root.put_part(key, &upload, 1, &first).ok(), root.put_part(key, &upload, 2, "end").ok()];
    root.head(key).is(404);
    let hashes = [md5::compute(&first).0, md5::compute("end").0].concat();
    let etag = format!("\"{:x}-2\"", md5::compute(hashes));
    assert_eq!(root.complete_upload(key, &upload, &parts).ok().all("ETag"), [etag]);
    assert!(root.get(key).ok().body == [&first[..], b"end"].concat());
    assert_eq!(root.s3("GET", key).query("partNumber", "2").send().is(206).text(), "end");
}

#[test]
fn a_narrow_key_gets_the_answers_that_tools_probe_for() {
    let lake = Lake::start();
    lake.root.put(FOREIGN, "x").ok();
    let writer = lake.user("stripe-ingest");
    writer.put(&raw("file"), "x").ok();
    writer.head("").ok();
    writer.s3("GET", "").query("location", "").send().ok();
    writer.s3("PUT", "").send().refused(409, "BucketAlreadyOwnedByYou");
    writer.s3("GET", "").query("object-lock", "").send().is(404);
    for parent in ["raw", "raw/", "raw/source=stripe", "raw/source=stripe/"] {
        writer.head(parent).is(404);
    }
    for prefix in ["", "raw/", "raw/source="] {
        assert_eq!(writer.list(prefix), [raw("file")]);
    }
    assert_eq!(writer.request("GET", "/").send().ok().all("Name"), ["lake"]);
}

#[test]
fn every_way_to_read_an_object_needs_the_grant() {
    let lake = Lake::start();
    lake.root.put(FOREIGN, "x").ok();
    let (writer, key) = (lake.user("stripe-ingest"), raw("file"));
    for sub_resource in ["x-id", "acl", "tagging", "attributes"] {
        let read = writer.s3("GET", FOREIGN).query(sub_resource, "").header("x-amz-object-attributes", "ETag");
        read.send().refused(403, "AccessDenied");
    }
    writer.copy(FOREIGN, &key).refused(403, "AccessDenied");
    let part = writer.s3("PUT", &key).query("uploadId", &writer.begin_upload(&key)).query("partNumber", "1");
    part.header("x-amz-copy-source", &format!("lake/{FOREIGN}")).send().refused(403, "AccessDenied");
    assert!(writer.s3("GET", "").query("versions", "").send().ok().all("Key").is_empty());
}

#[test]
fn each_entry_of_a_bulk_delete_is_judged_and_its_refusal_recorded() {
    let lake = Lake::start();
    for key in [&raw("file"), "processed/file", "sandbox/file"] {
        lake.root.put(key, "x").ok();
    }
    let reply = lake.user("etl").delete_many(&["sandbox/file", "processed/file"]).ok();
    assert_eq!((reply.all("Code"), reply.all("Deleted").len()), (vec!["AccessDenied".to_owned()], 1));
    assert_eq!(lake.root.delete_many(&[&raw("file")]).ok().all("Code"), ["ImmutableObject"]);
    assert_eq!(lake.root.list(""), [&raw("file"), "sandbox/file"]);
    eventually("both refusals are recorded", || {
        let refusals = lake.cli("log --refused").lines();
        let mut keys = column(&refusals, "key");
        keys.sort_unstable();
        keys == [&raw("file"), "sandbox/file"]
    });
}

#[test]
fn a_request_with_a_closed_transactions_key_is_recorded_under_its_owner() {
    let lake = Lake::start();
    let owner = lake.user("etl");
    let (id, staging) = owner.begin(serde_json::json!({}));
    owner.abort(&id).ok();
    staging.put("processed/file", "x").refused(403, "TransactionClosed");
    eventually("the refusal is recorded", || !lake.cli("log --refused").lines().is_empty());
    let refusal = lake.cli("log --refused").lines().remove(0);
    assert_eq!(["principal", "action", "key"].map(|field| &refusal[field]), ["etl", "PutObject", "processed/file"]);
}

#[test]
fn the_gateways_own_files_do_not_exist() {
    let lake = Lake::start();
    lake.root.put("sandbox/file", "x").ok();
    lake.settle();
    let segment = lake.stored("_lakegate/ledger/").remove(0);
    lake.root.get(&segment).refused(404, "NoSuchKey");
    lake.root.copy(&segment, "sandbox/copy").refused(404, "NoSuchKey");
    lake.root.put(&segment, "x").refused(403, "AccessDenied");
    assert!(lake.root.list("_lakegate/").is_empty());
}
