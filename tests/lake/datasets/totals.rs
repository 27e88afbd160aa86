use serde_json::json;

use super::*;
use crate::support::{RULES, Setup, column, raw};

#[test]
fn datasets_appear_from_keys_and_can_be_searched() {
    let lake = Lake::start();
    lake.root.put(&raw("page.CSV"), "\u{feff}charge;amount\r\nch_1;5\r\n").ok();
    put(&lake.root, "year=2026/month=05/no-extension", parquet("id:int32"));
    put(&lake.root, "_SUCCESS", "");
    lake.root.put("sandbox/ann/notes/a.jsonl", "{\"u\":{\"email\":\"a@example.com\"}}").ok();
    lake.cli("dataset set processed/orders --owner Payments --comment").arg("One row for each order").json();
    let all = lake.cli("dataset list").lines();
    assert_eq!(
        all.iter().map(|dataset| line(dataset, "name files rows partitions formats")).collect::<Vec<_>>(),
        [
            r#"processed/orders 1 1 1 ["parquet"]"#,
            r#"raw/source=stripe/entity=charges 1 1 1 ["csv"]"#,
            r#"sandbox/ann/notes 1 1 0 ["jsonl"]"#
        ]
    );
    for (words, found) in [("STRIPE", 1), ("amount", 1), ("email", 2), ("payments", 0), ("each order month", 0)] {
        assert_eq!(lake.cli(&format!("dataset list {words}")).lines(), [all[found].clone()], "{words}");
    }
    assert_eq!(columns(&show(&lake, TABLE)), ["id int32 1 1 0", "year int64 2026 2026 0", "month int64 5 5 0"]);
    lake.cli("dataset show processed/ordres").run().fails("Did you mean processed/orders?");
    lake.cli("dataset show processed/orders/year=2026").run().fails("partition of processed/orders");
}

#[test]
fn totals_follow_overwrites_deletes_and_restores_and_the_past_can_be_shown() {
    let lake = Lake::start();
    let state = |at: &str| {
        let shown = lake.cli(&format!("dataset show {TABLE} {at}")).json();
        format!("{}: {}", line(&shown, "files bytes rows partitions"), columns(&shown)[0])
    };
    put(&lake.root, "p=a/1.csv", "n\n1\n2\n");
    put(&lake.root, "p=b/2.csv", "n\n90\n");
    let (first, at_first) = ("2 11 3 2: n int64 1 90 0", format!("--at v{}", lake.version()));
    assert_eq!(state(""), first);
    put(&lake.root, "p=a/1.csv", "n\n7\n");
    assert_eq!(state(""), "2 9 2 2: n int64 7 90 0");
    lake.root.delete("processed/orders/p=b/2.csv").is(204);
    assert_eq!(state(""), "1 4 1 1: n int64 7 7 0");
    assert_eq!(state(&at_first), first);
    assert_eq!(plan(&lake, TABLE, "n = 2")["files"], 0);
    assert_eq!(lake.cli(&format!("dataset plan {TABLE} --where n=2 {at_first}")).json()["files"], 1);
    lake.root.delete("processed/orders/p=a/1.csv").is(204);
    assert_eq!(lake.cli("dataset list").lines(), [] as [Value; 0]);
    lake.cli(&format!("restore {TABLE}/ {at_first}")).json();
    assert_eq!(state(""), first);
}

#[test]
fn an_unreadable_file_is_stored_shown_with_its_cause_and_always_planned() {
    let lake = Lake::start();
    let whole = parquet("id:int64");
    put(&lake.root, "a.parquet", &whole[..whole.len() - 3]);
    put(&lake.root, "b.parquet", &whole);
    lake.settle();
    let shown = show(&lake, TABLE);
    assert_eq!(line(&shown, "files rows unreadable"), "2 1 1");
    assert!(lines(&shown["unreadable_files"], "key cause")[0].starts_with("processed/orders/a.parquet it begins as"));
    assert_eq!(plan(&lake, TABLE, "id = 9")["keys"], json!(["processed/orders/a.parquet"]));
    put(&lake.root, "a.parquet", &whole);
    assert_eq!(line(&show(&lake, TABLE), "rows unreadable unreadable_files"), "2 0 []");
}

#[test]
fn long_and_wide_files_are_read_too() {
    let lake = Lake::start();
    let padded = format!("{{\"n\":1}}{}\n", " ".repeat(1 << 20));
    put(&lake.root, "long.jsonl.zst", zstd::encode_all(padded.as_bytes(), 1).unwrap().repeat(20));
    put(&lake.root, "streamed.jsonl", "{\"n\":2}\n".repeat(40_000));
    let wide: Vec<_> = (0..3000).map(|index| format!("feature_{index}:int64")).collect();
    lake.root.put("processed/wide/f", parquet(&wide.join(" "))).ok();
    lake.settle();
    let shown = show(&lake, TABLE);
    assert_eq!((line(&shown, "rows pending"), columns(&shown)), ("40020 0".into(), vec!["n int64 1 2 0".into()]));
    assert_eq!(columns(&show(&lake, "processed/wide"))[2999], "feature_2999 int64 2 2 0");
}

#[test]
fn a_caller_sees_totals_of_what_it_may_list_and_values_of_what_it_may_read() {
    let grants = r#"
        [[grants]]
        to = ["guest"]
        allow = ["list", "read"]
        on = ["processed/orders/*"]
        [[grants]]
        to = ["guest"]
        deny = ["read"]
        on = ["processed/orders/p=listed/*", "processed/orders/p=open/*.private"]
        [[grants]]
        to = ["guest"]
        deny = ["list", "read"]
        on = ["processed/orders/p=hidden/*"]
    "#;
    let lake = Setup::new().rules(&format!("{RULES}{grants}")).start();
    for (path, n) in [("p=open/a", 5), ("p=open/b.private", 1), ("p=listed/c", 77), ("p=hidden/d", 99)] {
        put(&lake.root, path, format!("{{\"n\":{n}}}"));
    }
    put(&lake.root, "p=hidden/broken.parquet", "no");
    lake.root.put("processed/salaries/a.csv", "n\n1\n").ok();
    lake.cli("dataset set processed/orders --upstream processed/salaries").json();
    let guest = lake.user("guest");
    assert_eq!(column(&lake.cli_as(&guest, "dataset list").lines(), "name"), [TABLE]);
    for at in [String::new(), format!("--at v{}", lake.version())] {
        let shown = lake.cli_as(&guest, &format!("dataset show {TABLE} {at}")).json();
        assert_eq!(line(&shown, "files partitions upstream unreadable_files"), "3 2 [] []");
        assert_eq!(columns(&shown), ["n int64 5 5 0", "p string listed open 0"]);
    }
    // Were files that it cannot read pruned by their values, it could find those values by asking.
    assert_eq!(lake.cli_as(&guest, "dataset plan processed/orders --where n=1234").json()["files"], 2);
    assert_eq!(lake.cli_as(&guest, "dataset health processed/orders").json()["partitions"], 2);
    for command in ["show", "health", "history", "lineage", "partitions", "ddl --for spark", "plan --where n=1"] {
        for name in ["processed/salaries", "processed/absent"] {
            lake.cli_as(&guest, &format!("dataset {command} {name}")).run().fails("AccessDenied");
        }
    }
}

#[test]
fn the_catalog_survives_a_crash_and_comes_back_from_the_bucket() {
    let mut lake = Lake::start();
    let (id, job) = lake.root.begin(json!({}));
    (0..600).for_each(|n| put(&job, &format!("p={}/{n}.jsonl", n % 7), format!("{{\"n\":{n}}}")));
    lake.root.commit(&id).ok();
    lake.crash_and_restart();
    lake.root.delete("processed/orders/p=4/599.jsonl").is(204);
    lake.cli("dataset set processed/orders --owner payments --upstream crm:orders").json();
    lake.settle();
    let before = show(&lake, TABLE);
    assert_eq!(line(&before, "files rows partitions owner upstream"), r#"599 599 7 payments ["crm:orders"]"#);
    assert_eq!(columns(&before)[0], "n int64 0 598 0");
    lake.stop();
    std::fs::remove_file(lake.path("lakegate-data/catalog.redb")).unwrap();
    lake.resume();
    lake.settle();
    assert_eq!(show(&lake, TABLE), before);
    assert!(!lake.ledger().contains("\"n598\""));
}
