//! Verification names exactly what was done behind the gateway, with the gateway and without it.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use ed25519_dalek::{Signer as _, SigningKey};
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::support::{Cli, Client, Lake, RULES, Setup, column, eventually, raw};

const AUDITOR: &str = "[[grants]]\nto = ['auditor']\nallow = ['audit']\non = ['*']\n";

pub fn audited() -> Lake {
    Setup::new().rules(&format!("{RULES}{AUDITOR}")).start()
}

/// The kind and key of each finding. The exit status must agree with them.
#[track_caller]
pub fn findings(command: Cli) -> Vec<String> {
    let run = command.arg("--json").run();
    let verdict: Value = serde_json::from_str(&run.stdout).unwrap();
    let found = verdict["findings"].as_array().unwrap_or_else(|| panic!("{run:?}"));
    assert_eq!((run.status, &verdict["ok"]), (Some(i32::from(!found.is_empty())), &json!(found.is_empty())), "{run:?}");
    found.iter().map(|it| format!("{} {}", it["kind"].as_str().unwrap(), it["key"].as_str().unwrap())).collect()
}

/// `audit verify` with no key and no gateway.
pub fn from_bucket(lake: &Lake, flags: &str) -> Cli {
    let mut cli = Cli::new(&format!("audit verify --backing lakegate-data/bucket {flags}"));
    cli.0.current_dir(lake.path(""));
    cli
}

#[track_caller]
pub fn assert_sound(lake: &Lake) {
    lake.settle();
    assert_eq!(findings(lake.cli("audit verify --deep")), [""; 0]);
    assert_eq!(findings(from_bucket(lake, "--deep")), [""; 0]);
}

fn put_in_parts(client: &Client, key: &str) {
    let upload = client.begin_upload(key);
    let parts = [client.put_part(key, &upload, 1, vec![b'a'; 5 << 20]), client.put_part(key, &upload, 2, "tail")];
    client.complete_upload(key, &upload, &parts).ok();
}

/// Files that reached their keys in every way there is.
fn fill(lake: &Lake) {
    for name in ["a", "b", "c"] {
        lake.root.put(&raw(name), format!("file {name}")).ok();
        lake.settle();
    }
    put_in_parts(&lake.root, &raw("parts"));
    let (id, job) = lake.root.begin(json!({}));
    job.put(&raw("staged"), "staged").ok();
    job.put("processed/t/_SUCCESS", "").ok();
    lake.root.commit(&id).ok();
    for (key, content) in
        [("processed/x", "old"), ("processed/x", "new"), ("processed/t/", ""), ("sandbox/a//b", "odd")]
    {
        lake.root.put(key, content).ok();
    }
    lake.root.copy("processed/x", "processed/renamed").ok();
    lake.root.copy("processed/renamed", "processed/y").ok();
    lake.root.delete("processed/renamed").ok();
    lake.root.bucket("other").s3("PUT", "").send().ok();
    lake.root.bucket("other").put("k", "further").ok();
    lake.settle();
}

fn change_keeping_time(lake: &Lake, key: &str) {
    let (path, mut bytes) = (lake.backing(key), fs::read(lake.backing(key)).unwrap());
    let modified = path.metadata().unwrap().modified().unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    fs::File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
}

fn segment_with(lake: &Lake, text: &str) -> String {
    let has = |path: &String| fs::read_to_string(lake.backing(path)).unwrap().contains(text);
    lake.stored("_lakegate/ledger/").into_iter().find(has).unwrap()
}

#[test]
fn an_untouched_lake_verifies_for_an_auditor_who_can_read_no_file() {
    let lake = audited();
    fill(&lake);
    assert_sound(&lake);
    let auditor = lake.user("auditor");
    auditor.get(&raw("a")).refused(403, "AccessDenied");
    let before = lake.version();
    let verdict = lake.cli_as(&auditor, "audit verify").json();
    assert_eq!([&verdict["checked"], &verdict["old_versions"], &verdict["hashed_bytes"]], [11, 2, 0]);
    assert_eq!(lake.cli_as(&auditor, "audit verify raw/ --deep").json()["hashed_bytes"], (5 << 20) + 28);
    assert_eq!(lake.version(), before);
    lake.cli_as(&lake.user("etl"), "audit verify").run().fails("audit action");
    lake.cli("audit verify /raw/*").run().fails("like raw/");
    Cli::new("audit verify --backing").arg(lake.path("")).run().fails("has no ledger");
}

#[test]
fn each_file_changed_behind_the_gateway_is_named() {
    let mut lake = audited();
    fill(&lake);
    let old = lake.stored("_lakegate/blobs/").into_iter().find(|it| fs::read(lake.backing(it)).unwrap() == b"old");
    fs::remove_file(lake.backing(&old.unwrap())).unwrap();
    fs::write(lake.backing(&raw("a")), "a longer file").unwrap();
    fs::write(lake.backing(&raw("staged")), "STAGED").unwrap();
    fs::remove_file(lake.backing(&raw("b"))).unwrap();
    fs::write(lake.backing(&raw("added")), "added").unwrap();
    fs::write(lake.backing(&lake.stored("_lakegate/buckets/")[0]), "other bytes").unwrap();
    fs::write(lake.backing(&raw("c")), "file c").unwrap();
    change_keeping_time(&lake, &raw("parts"));

    let in_raw = [("altered", "a"), ("unrecorded", "added"), ("missing", "b"), ("altered", "staged")];
    let mut expected = in_raw.map(|(kind, name)| format!("{kind} {}", raw(name))).to_vec();
    assert_eq!(findings(lake.cli("audit verify raw/")), expected);
    expected.extend(["altered s3://other/k".into(), "missing processed/x".into()]);
    assert_eq!(findings(lake.cli("audit verify")), expected);
    expected.insert(3, format!("altered {}", raw("parts")));
    assert_eq!(findings(lake.cli("audit verify --deep")), expected);
    lake.stop();
    assert_eq!(findings(from_bucket(&lake, "--deep")), expected);
}

#[test]
fn each_damaged_segment_is_named_and_no_other() {
    let mut lake = audited();
    fill(&lake);
    let path = segment_with(&lake, &raw("b"));
    let whole = fs::read_to_string(lake.backing(&path)).unwrap();
    let edits = [
        Some(whole.replace("\"root\"", "\"toor\"")),
        Some(whole.replace("\"catalog\":\"0", "\"catalog\":\"1")),
        Some(whole[..whole.len() / 2].to_owned()),
        Some(whole.lines().next().unwrap().to_owned() + "\n"),
        Some(whole.lines().last().unwrap().to_owned() + "\n"),
        None,
    ];
    let damage = |lake: &Lake, edit: &Option<String>| match edit {
        Some(text) => fs::write(lake.backing(&path), text).unwrap(),
        None => fs::remove_file(lake.backing(&path)).unwrap(),
    };
    for edit in &edits {
        damage(&lake, edit);
        assert_eq!(findings(lake.cli("audit verify")), [format!("ledger {path}")], "{edit:?}");
    }
    // The last segment must hold nothing of raw, or dropping it would rightly leave a file there unrecorded.
    lake.root.put("sandbox/last", "x").ok();
    lake.stop();
    for edit in &edits {
        damage(&lake, edit);
        assert_eq!(findings(from_bucket(&lake, "processed/")), [format!("ledger {path}")], "{edit:?}");
    }
    damage(&lake, &Some(whole));
    let last = lake.stored("_lakegate/ledger/").pop().unwrap();
    fs::remove_file(lake.backing(&last)).unwrap();
    assert_eq!(findings(from_bucket(&lake, "raw/")), [format!("ledger {last}")]);
}

/// Edits the ledger as a forger with the master key would, with every hash and signature made right again.
fn rewrite_ledger(lake: &Lake, edit: impl Fn(&str) -> String) {
    let sha256 = |text: &str| hex::encode(Sha256::digest(text));
    let master = Hmac::<Sha256>::new_from_slice(&Vec::from_iter(0..32)).unwrap();
    let key = SigningKey::from_bytes(&master.chain_update("checkpoint\0").finalize().into_bytes().into());
    let (mut head, mut prev_segment) = ("0".repeat(64), "0".repeat(64));
    for path in lake.stored("_lakegate/ledger/") {
        let mut text = String::new();
        for line in fs::read_to_string(lake.backing(&path)).unwrap().lines() {
            let mut fields: Value = serde_json::from_str(line).unwrap();
            if let Some(prev) = fields["prev"].as_str() {
                let line = edit(line).replace(prev, &head);
                head = sha256(&line);
                text += &(line + "\n");
            } else {
                (fields["head"], fields["prev_segment"]) = (json!(head), json!(prev_segment));
                fields.as_object_mut().unwrap().remove("signature");
                text += fields.to_string().strip_suffix('}').unwrap();
                let signature = key.sign(format!("lakegate segment {}\n", sha256(&text)).as_bytes());
                text += &format!(",\"signature\":\"{}\"}}\n", hex::encode(signature.to_bytes()));
            }
        }
        prev_segment = sha256(&text);
        fs::write(lake.backing(&path), text).unwrap();
    }
    fs::remove_file(lake.backing("_lakegate/owner.json")).unwrap();
}

/// Leaves nothing in the data folder of a stopped gateway but the bucket.
pub fn lose_catalog(lake: &Lake) {
    for entry in fs::read_dir(lake.path("lakegate-data")).unwrap().flatten().filter(|it| it.file_name() != "bucket") {
        fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path())).unwrap();
    }
}

#[test]
fn only_a_checkpoint_catches_a_history_that_was_rewritten_or_rolled_back() {
    let mut lake = audited();
    let auditor = lake.user("auditor");
    lake.root.put(&raw("a"), "paid 100").ok();
    lake.settle();
    let signed = lake.cli_as(&auditor, "audit checkpoint --out kept.json").json();
    assert_eq!(signed["version"], lake.version());
    lake.root.put(&raw("later"), "later").ok();
    assert_eq!(findings(lake.cli_as(&auditor, "audit verify --checkpoint kept.json")), [""; 0]);
    lake.write("edited.json", signed.to_string().replace("\"segment\":", "\"segment\":1"));
    assert!(lake.cli("audit verify --checkpoint edited.json").run().fails("").stdout.contains("signature"));
    lake.cli("audit verify --checkpoint rules.toml").run().fails("is not a file from `audit checkpoint`");

    lake.stop();
    let [before, after] = ["paid 100", "paid 900"].map(|text| hex::encode(Sha256::digest(text)));
    fs::write(lake.backing(&raw("a")), "paid 900").unwrap();
    rewrite_ledger(&lake, |line| line.replace(&before, &after));
    lose_catalog(&lake);
    lake.resume();
    assert_sound(&lake);
    let signed_in = segment_with(&lake, "checkpoint");
    for command in [lake.cli("audit verify --checkpoint kept.json"), from_bucket(&lake, "--checkpoint kept.json")] {
        assert!(command.run().fails("").stdout.contains("rewritten"));
    }
    assert_eq!(findings(lake.cli("audit verify --checkpoint kept.json")), [format!("ledger {signed_in}")]);

    lake.stop();
    let mut undone = lake.stored("_lakegate/ledger/");
    undone.retain(|path| *path >= signed_in);
    undone.extend([raw("later"), "_lakegate/owner.json".into()]);
    undone.iter().for_each(|path| fs::remove_file(lake.backing(path)).unwrap());
    assert_eq!(findings(from_bucket(&lake, "--deep")), [""; 0]);
    assert!(from_bucket(&lake, "--checkpoint kept.json").run().fails("").stdout.contains("rolled back"));
}

#[test]
fn a_catalog_that_was_edited_is_told_from_the_ledger() {
    let mut lake = Setup::new().rules(RULES).engine("sled").start();
    lake.root.put(&raw("a"), "a").ok();
    lake.stop();
    let catalog = sled::open(lake.path("lakegate-data/catalog.sled")).unwrap();
    let key = [b"live:\0\0\0\0\0\0\0\0", raw("a").as_bytes()].concat();
    let row = String::from_utf8(catalog.get(&key).unwrap().unwrap().to_vec()).unwrap();
    catalog.insert(key, row.replace("\"root\"", "\"etl\"").as_bytes()).unwrap();
    catalog.flush().unwrap();
    drop(catalog);
    lake.resume();
    assert_eq!(findings(lake.cli("audit verify")), [format!("ledger {}", raw("a"))]);
}

#[test]
fn writes_during_a_run_cause_no_finding() {
    let (lake, done) = (audited(), AtomicBool::new(false));
    let found = std::thread::scope(|scope| {
        for writer in 0..2 {
            let (root, done) = (&lake.root, &done);
            scope.spawn(move || {
                for round in (0..400).take_while(|_| !done.load(Ordering::Relaxed)) {
                    root.put(&raw(&format!("{writer}-{round}")), "new").ok();
                    root.put(&format!("processed/{}", round % 3), format!("{writer} {round}")).ok();
                    root.delete(&format!("processed/{}", (round + 1) % 3)).ok();
                    let (id, job) = root.begin(json!({}));
                    job.put(&format!("sandbox/{writer}"), round.to_string()).ok();
                    root.commit(&id).ok();
                    std::thread::sleep(std::time::Duration::from_millis(50));
                }
            });
        }
        eventually("some writes are in", || lake.version() > 40);
        let runs = [lake.cli("audit verify"), lake.cli("audit verify --deep"), from_bucket(&lake, "--deep")];
        let found = runs.map(|command| command.run());
        done.store(true, Ordering::Relaxed);
        found
    });
    found.into_iter().for_each(|run| drop(run.ok()));
}

#[test]
fn an_interrupted_deep_run_resumes_and_keeps_its_findings() {
    let lake = audited();
    for number in 0..60 {
        lake.root.put(&raw(&format!("{number:02}")), [b'x'; 1000]).ok();
    }
    lake.settle();
    change_keeping_time(&lake, &raw("00"));
    let mut slow = lake.cli("audit verify --deep --rate 2KB --resume progress.json").0.spawn().unwrap();
    eventually("progress is saved", || {
        fs::read_to_string(lake.path("progress.json")).is_ok_and(|it| !it.contains("/00\","))
    });
    slow.kill().unwrap();
    slow.wait().unwrap();
    lake.cli("audit verify raw/ --deep --resume progress.json").run().fails("name a new file");
    let run = lake.cli("audit verify --deep --resume progress.json --json").run().fails("Resuming");
    let verdict: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(column(verdict["findings"].as_array().unwrap(), "key"), [raw("00")]);
    assert!(verdict["checked"] == 60 && verdict["hashed_bytes"].as_u64().unwrap() < 60_000, "{verdict}");
    assert!(!lake.path("progress.json").exists());
}

#[test]
fn an_acknowledged_finding_stays_on_show_and_covers_no_later_change() {
    let lake = audited();
    fill(&lake);
    let segment = segment_with(&lake, &raw("c"));
    fs::write(lake.backing(&raw("a")), "changed").unwrap();
    fs::remove_file(lake.backing(&raw("b"))).unwrap();
    let acknowledge = |key: &str| lake.cli("audit acknowledge --reason ticket-7").arg(key);
    lake.cli_as(&lake.user("auditor"), "audit acknowledge --reason mine").arg(raw("a")).run().fails("admin");
    acknowledge(&raw("c")).run().fails("no finding");
    let partly = acknowledge(&raw("a")).arg(raw("b")).arg(raw("c")).run().fails("no finding");
    assert!(partly.stdout.contains(&raw("a")) && partly.stdout.contains(&raw("b")), "{partly:?}");
    assert_sound(&lake);
    assert!(!lake.root.list("raw/").contains(&raw("b")));
    lake.root.put(&raw("b"), "file b").refused(403, "ImmutableObject").saying("lost");

    fs::remove_file(lake.backing(&segment)).unwrap();
    assert!(acknowledge(&segment).run().ok().stderr.contains(&format!("a rebuild of the catalog stops at {segment}")));
    let said = lake.cli("audit verify").run().ok().stdout;
    assert!(said.contains("a rebuild of the catalog stops") && said.contains("but 3 acknowledged"), "{said}");
    let report = lake.cli("audit report --out").arg(lake.path("report.html")).run().ok();
    assert!(report.stdout.contains("but what was acknowledged"), "{report:?}");
    let verdict = lake.cli("audit verify").json();
    assert_eq!(column(verdict["acknowledged"].as_array().unwrap(), "kind"), ["ledger", "altered", "missing"]);
    fs::write(lake.backing(&raw("a")), "changed again").unwrap();
    assert_eq!(findings(lake.cli("audit verify")), [format!("altered {}", raw("a"))]);
}

#[test]
fn a_scheduled_verdict_enters_the_ledger_and_the_metrics() {
    let lake = Setup::new().flags("--verify-every 1s").start();
    lake.root.put(&raw("a"), "a").ok();
    let verdicts = || column(&lake.cli("log --action verify").lines(), "detail").join("\n");
    eventually("a sound verdict is recorded", || verdicts().contains("ok"));
    fs::remove_file(lake.backing(&raw("a"))).unwrap();
    eventually("a failed verdict is recorded", || verdicts().contains("failed"));
    assert!(lake.root.request("GET", "/_lakegate/metrics").send().ok().text().contains("lakegate_audit_findings 1"));
}

#[test]
fn a_hold_stops_every_change_until_it_is_released() {
    let lake = Setup::new().rules(&RULES.replace("30d", "1s")).start();
    let etl = lake.user("etl");
    lake.cli_as(&etl, "hold add processed/t/ --reason mine").run().fails("admin");
    lake.cli("hold add procesed/ --reason typo --allow-empty").run().fails("outside every zone");
    etl.put("processed/t/a", "old").ok();
    lake.cli("tag create pin").run().ok();
    let past = etl.bucket(&format!("lake--v{}", lake.version()));
    etl.put("processed/t/a", "new").ok();
    let hold = lake.cli("hold add processed/t/ --reason case-117").json();
    assert!(lake.ledger().contains("case-117"));
    lake.cli("tag delete pin").run().ok();

    etl.put("processed/t/a", "newer").refused(403, "ImmutableObject").saying("hold");
    lake.root.delete("processed/t/a").refused(403, "ImmutableObject");
    for content in ["1", "2"] {
        etl.put("processed/free", content).ok();
    }
    eventually("history outside the hold is collected", || lake.cli("log --action collect").lines().len() == 1);
    assert_eq!(past.read("processed/t/a"), "old");
    assert_eq!(lake.cli("hold list").lines(), std::slice::from_ref(&hold));

    lake.cli("hold release").arg(hold["id"].as_str().unwrap()).run().ok();
    etl.delete("processed/t/a").ok();
    eventually("the held history is collected", || past.get("processed/t/a").status == 410);
    assert_eq!(lake.cli("log --action hold_release").lines().len(), 1);
}

#[test]
fn an_empty_data_folder_is_rebuilt_to_the_same_lake() {
    let mut lake = audited();
    fill(&lake);
    let (ingest, revoked) = (lake.user("stripe-ingest"), lake.user("etl"));
    ingest.s3("PUT", &raw("typed")).header("x-amz-meta-run", "7").body("typed").send().ok();
    lake.root.put("processed/x", "newest").ok();
    let commands = ["tag create q1 --at v9", "hold add processed/t/ --reason case", "audit checkpoint --out kept.json"];
    commands.iter().for_each(|command| drop(lake.cli(command).run().ok()));
    lake.cli("key revoke").arg(&revoked.access_key).run().ok();
    let state = |lake: &Lake| {
        let lists = ["log", "tag list", "hold list", "rules who raw/", "rules show"].map(|it| lake.cli(it).lines());
        let past =
            (2..=lake.version()).map(|version| lake.root.bucket(&format!("lake--v{version}")).get("processed/x"));
        let past: Vec<_> = past.map(|reply| (reply.status == 200).then_some(reply.body)).collect();
        let files: Vec<_> = lake.root.list("").iter().map(|key| lake.root.get(key).ok().body).collect();
        (lists, lake.root.listing("").send().ok().text(), past, files)
    };
    let before = state(&lake);
    lake.stop();
    lose_catalog(&lake);
    fs::write(lake.backing(&raw("late")), "never shipped").unwrap();

    lake.set("LAKEGATE_MASTER_KEY", &"f".repeat(64));
    lake.start_again().fails("another master key");
    lake.set("LAKEGATE_MASTER_KEY", &hex::encode(Vec::from_iter(0..32)));
    lake.resume();
    assert!(state(&lake) == before);
    assert_eq!(ingest.head(&raw("typed")).ok().header("x-amz-meta-run"), "7");
    revoked.get(&raw("a")).refused(403, "InvalidAccessKeyId");
    ingest.put(&raw("late"), "other").refused(403, "ImmutableObject");
    lake.settle();
    assert_eq!(
        findings(lake.cli("audit verify --deep --checkpoint kept.json")),
        [format!("unrecorded {}", raw("late"))]
    );
    assert_eq!(fs::read(lake.backing(&raw("late"))).unwrap(), b"never shipped");

    lake.stop();
    lose_catalog(&lake);
    let segment = segment_with(&lake, &raw("b"));
    fs::remove_file(lake.backing(&segment)).unwrap();
    lake.start_again().fails(&format!("chain is broken: {segment} is missing"));
}

#[test]
fn a_prefix_that_would_match_nothing_is_refused_and_not_passed() {
    let lake = audited();
    for prefix in ["raw/*", "/raw/"] {
        for command in [from_bucket(&lake, ""), lake.cli("audit verify"), lake.cli("adopt --off-layout")] {
            command.arg(prefix).run().fails("write it like raw/");
        }
    }
}
