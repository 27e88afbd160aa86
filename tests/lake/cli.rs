//! What all commands have in common: exit statuses, output for people and for scripts, and helpful errors.

use std::process::Stdio;

use serde_json::Value;

use crate::support::{Cli, Lake, RULES, Run, column};

#[test]
fn wrong_usage_exits_2_before_anything_is_sent() {
    for line in [
        "",
        "frobnicate",
        "key create",
        "key create etl --ttl soon",
        "rules explain bi fly a",
        "diff v1 Q1",
        "log --from May",
    ] {
        assert_eq!(Cli::new(line).run().exits(2, "--help").stdout, "", "{line}");
    }
}

#[test]
fn the_version_and_completions_need_no_server() {
    assert_eq!(Cli::new("--version").run().ok().stdout, concat!("lakegate ", env!("CARGO_PKG_VERSION"), "\n"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(Cli::new("completions").arg(shell).run().ok().stdout.contains("allow-empty"));
    }
}

#[test]
fn trouble_with_the_endpoint_or_the_key_says_what_to_do() {
    let mut lake = Lake::start();
    let keyless =
        || Cli::new("status --data").arg(lake.path("elsewhere")).env("LAKEGATE_ENDPOINT", lake.root.endpoint());
    keyless().run().fails("set LAKEGATE_ACCESS_KEY");
    let as_root = || {
        keyless()
            .env("LAKEGATE_ROOT_ACCESS_KEY", &lake.root.access_key)
            .env("LAKEGATE_ROOT_SECRET_KEY", &lake.root.secret_key)
    };
    as_root().run().ok();
    as_root().env("LAKEGATE_ACCESS_KEY", "half").run().fails("set both");
    as_root().env("LAKEGATE_ACCESS_KEY", "").env("LAKEGATE_SECRET_KEY", "").run().fails("set both");
    lake.cli("status --endpoint localhost:9000").run().fails("such as http://");
    lake.stop();
    lake.cli("status").run().fails("lakegate serve");
}

#[test]
fn with_json_a_failure_is_one_object_too() {
    let run = Lake::start().cli("tag delete absent --json").run().fails("absent");
    assert_eq!(serde_json::from_str::<Value>(&run.stdout).unwrap()["error"]["code"], "NotFound");
}

#[test]
fn people_get_tables_and_no_progress_outside_a_terminal() {
    let lake = Lake::start();
    let empty = lake.cli("tag list").run().exits(0, "No tags yet");
    assert_eq!(empty.stdout, "");
    lake.cli("tag create first --at v1").run().ok();
    let table = lake.cli("tag list").run().ok().stdout;
    assert!(table.starts_with("NAME   VERSION  CREATED") && table.contains("\nfirst  v1       20"), "{table}");
    assert_eq!(lake.cli("status --wait").run().ok().stderr, "");
}

#[test]
fn a_key_with_control_characters_stays_text() {
    let (lake, key) = (Lake::start(), "sandbox/a b+&\u{1b}[2J\n\u{9b}é");
    lake.root.put(key, "x").ok();
    let log = || lake.cli("log").arg("sandbox/a b+&");
    assert_eq!(column(&log().lines(), "key"), [key]);
    let table = log().run().ok().stdout;
    assert!(table.ends_with("sandbox/a b+&\\u001b[2J\\u000a\\u009bé\n"), "{table}");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let lake = Lake::start();
    for line in ["log", "log --json", "rules show", "status", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = Run::from(lake.cli(line).0.stdout(writer).stderr(Stdio::piped()).output().unwrap());
        assert_eq!(run.ok().stderr, "", "{line}");
    }
}

#[test]
fn a_rules_file_is_read_as_editors_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let check = |content: Vec<u8>| {
        std::fs::write(folder.path().join("rules.toml"), content).unwrap();
        Cli::new("rules check").arg(folder.path().join("rules.toml"))
    };
    let plain = check(RULES.into()).json();
    assert_eq!(plain["zones"], 3);
    assert_eq!(check(format!("\u{feff}{}", RULES.replace('\n', "\r\n")).into()).json(), plain);
    check(RULES.encode_utf16().flat_map(u16::to_le_bytes).collect()).run().fails("save it as UTF-8");
    check(vec![b'#'; 2 << 20]).run().fails("larger than");
}
