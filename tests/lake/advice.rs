//! Messages and help say what works here, in words that agree with each other.

use crate::support::{Cli, Lake, Setup, column};

const CIPHER: &str = "x-amz-server-side-encryption";

#[test]
fn a_folder_advises_only_what_it_takes_and_lists_each_refusal_in_short_lines() {
    let lake = Setup::new().flags("--encrypted-disk").start();
    let put = |name: &str, value: &str| lake.root.s3("PUT", "sandbox/a").header(name, value).body("x").send();
    let replies = [
        put(CIPHER, "aws:kms").refused(400, "EncryptionRefused").saying("ask for AES256"),
        put(CIPHER, "rot13").refused(400, "InvalidArgument").saying("such as AES256"),
        put(&format!("{CIPHER}-customer-algorithm"), "AES256").refused(501, "NotImplemented"),
        put("x-amz-storage-class", "COLD").refused(400, "InvalidStorageClass").saying("such as STANDARD"),
    ];
    assert!(replies[1..].iter().all(|reply| !reply.text().contains("aws:kms") && !reply.text().contains("GLACIER")));
    put(CIPHER, "AES256").ok();

    let refusals = lake.refusals(4);
    let codes = ["EncryptionRefused", "EncryptionRefused", "NotImplemented", "InvalidStorageClass"];
    assert_eq!(column(&refusals, "code"), codes);
    let shown = lake.cli("log --refused").run().ok().stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(column(&refusals, "message").iter().all(|message| words.contains(message)), "{shown}");
    assert!(shown.lines().all(|line| line.len() <= 100), "{shown}");
}

#[test]
fn a_command_that_calls_no_gateway_shows_no_option_for_one() {
    for command in ["audit check", "rules check", "completions"] {
        let help = Cli::new(&format!("{command} --help")).run().ok().stdout;
        let usage = Cli::new(command).env("LAKEGATE_ENDPOINT", "http://127.0.0.1:1").run().exits(2, "Usage").stderr;
        assert!(
            help.contains("--json") && !help.contains("--endpoint") && !usage.contains("--endpoint"),
            "{help}{usage}"
        );
    }
    assert!(Cli::new("audit prove --help").run().ok().stdout.contains("--endpoint"));
}

#[test]
fn a_checkpoint_is_described_alike_when_it_is_taken_and_when_it_is_used() {
    let lake = Lake::start();
    lake.root.put("sandbox/a", "x").ok();
    let said = |command: &str| lake.cli(command).run().ok().stdout;
    let taken = said("audit checkpoint --out q1.json");
    said("audit prove sandbox/a --checkpoint q1.json --out a.proof");
    let covers = taken.split_once("covers the ledger's first ").unwrap().1.trim_end().trim_end_matches('.');
    assert!(said("audit check a.proof --checkpoint q1.json").contains(&format!("covers the ledger's first {covers}")));
}

#[test]
fn json_without_columns_is_no_table_for_that_reason() {
    let lake = Lake::start();
    lake.root.put("processed/t/a.jsonl", "{}\n").ok();
    let reason = lake.cli("dataset show processed/t").json()["no_table"].to_string();
    assert!(reason.contains("without any column") && !reason.contains("move it"), "{reason}");
}
