//! `revert`, dry runs, tags of one folder, and jobs that read the past.

use serde_json::json;

use crate::support::{Lake, RULES, Setup, column, eventually, grant, raw};

#[test]
fn a_revert_undoes_one_commit_and_leaves_the_later_ones() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    etl.put("processed/t/replaced", "old").ok();
    let first = lake.version();
    etl.put("processed/t/deleted", "old").ok();
    let (id, job) = etl.begin(json!({}));
    job.put_all(&["processed/t/replaced", "processed/t/added"]);
    job.delete("processed/t/deleted").ok();
    let version = etl.commit(&id).ok().json()["version"].clone();
    etl.put("processed/t/later", "x").ok();

    lake.cli(&format!("revert v{first}"))
        .run()
        .fails("processed/t/replaced changed after")
        .fails(&format!("back to v{version}"));
    lake.cli_as(&lake.user("bi"), &format!("revert {version}")).run().fails("AccessDenied");
    let before = etl.list("processed/");
    let plan = lake.cli(&format!("restore processed/t --at v{first} --dry-run")).json();
    assert_eq!((&plan["written"], &plan["deleted"]), (&json!(1), &json!(2)));
    for flag in ["--dry-run", ""] {
        assert_eq!(etl.list("processed/"), before);
        let result = lake.cli_as(&etl, &format!("revert v{version} {flag}")).json();
        assert_eq!((&result["written"], &result["deleted"]), (&json!(2), &json!(1)));
    }
    assert_eq!(etl.list("processed/"), ["processed/t/deleted", "processed/t/later", "processed/t/replaced"]);
    assert_eq!(etl.read("processed/t/replaced"), "old");
    let undone = lake.cli("watch --once").lines().pop().unwrap()["version"].clone();
    lake.cli(&format!("revert v{version}")).run().fails(&format!("v{undone} has reverted it already"));
    lake.root.put(&raw("a"), "x").ok();
    lake.cli(&format!("revert v{}", lake.version())).run().fails("ImmutableObject");
}

#[test]
fn reverting_a_compaction_or_a_write_at_a_compacted_name_keeps_each_row_once() {
    let lake = Lake::start();
    for number in 0..3 {
        lake.root.put(&format!("processed/t/part-{number}.jsonl"), format!("{{\"id\":{number}}}\n")).ok();
    }
    let ids = || {
        let mut lines: Vec<_> = lake
            .root
            .list("processed/")
            .iter()
            .flat_map(|key| lake.root.read(key).lines().map(str::to_owned).collect::<Vec<_>>())
            .collect();
        lines.sort();
        lines
    };
    let (before, last) = (ids(), || lake.cli("watch --once").lines().pop().unwrap()["version"].clone());
    lake.cli("compact processed/t").run().ok();
    lake.cli(&format!("revert {}", last())).run().ok();
    assert_eq!((ids(), lake.root.list("processed/").len()), (before.clone(), 3));
    lake.cli("compact processed/t").run().ok();
    lake.root.put("processed/t/part-1.jsonl", "{\"id\":7}\n").ok();
    lake.cli(&format!("revert {}", last())).run().ok();
    assert_eq!(ids(), before);

    let merged = lake.root.list("processed/").remove(0);
    lake.root.delete(&merged).ok();
    lake.cli(&format!("revert {}", last())).run().ok();
    lake.root.delete(&merged).ok();
    let deleted = last();
    lake.root.put("processed/t/part-1.jsonl", "{\"id\":7}\n").ok();
    lake.cli(&format!("revert {deleted}")).run().fails("part-1.jsonl changed after");
    assert_eq!(ids(), ["{\"id\":7}"]);
    lake.cli("audit verify").run().ok();
}

#[test]
fn a_folders_tag_needs_and_keeps_that_folder_alone() {
    let rules = RULES.replace("\"30d\"", "\"1s\"") + &grant("etl", "maintain", "processed/mine/*");
    let lake = Setup::new().rules(&rules).start();
    let (etl, files) = (lake.user("etl"), ["processed/mine/a", "processed/mine2/a"]);
    etl.put_all(&files);
    lake.cli_as(&etl, "tag create all").run().fails("AccessDenied");
    lake.cli("tag create typo --prefix processed/mien").run().fails("never had a file");
    assert_eq!(lake.cli_as(&etl, "tag create mine --prefix processed/mine").json()["prefix"], "processed/mine/");
    etl.delete_many(&files).ok();
    let past = etl.bucket("lake--mine");
    eventually("the other folder is collected", || past.get(files[1]).status == 410);
    past.get(files[0]).ok();
    lake.cli_as(&etl, "tag delete mine").run().ok();
}

#[test]
fn a_backfill_reads_the_past_and_writes_the_present() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    etl.put_all(&["processed/a/old", "processed/out/old", "processed/z/old"]);
    let then = format!("v{}", lake.version());
    etl.delete_many(&["processed/a/old", "processed/out/old", "processed/z/old"]).ok();
    etl.put_all(&["processed/a/new", "processed/out/new", "processed/z/new"]);
    let (id, job) = etl.begin(json!({ "at": then, "write": ["processed/out"] }));
    for size in [1, 1000] {
        assert_eq!(job.list_by("processed/", size), ["processed/a/old", "processed/out/new", "processed/z/old"]);
    }
    job.get("processed/a/old").ok();
    job.get("processed/out/old").is(404);
    job.put("processed/a/x", "x").refused(403, "ReadOnlySnapshot").saying("--write");
    job.delete("processed/out/new").ok();
    job.put("processed/out/filled", "x").ok();
    etl.commit(&id).ok();
    assert_eq!(etl.list("processed/"), ["processed/a/new", "processed/out/filled", "processed/z/new"]);
}

#[test]
fn an_unsupported_header_is_among_the_refusals() {
    let lake = Lake::start();
    lake.root.s3("PUT", "sandbox/a").header("x-amz-acl", "public-read").send().is(400);
    lake.root.s3("PUT", "sandbox/a").header("x-amz-object-lock-mode", "GOVERNANCE").send().is(501);
    assert_eq!(column(&lake.refusals(2), "code"), ["AccessControlListNotSupported", "NotImplemented"]);
}
