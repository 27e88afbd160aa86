//! Whatever comes from inside a file needs `read`, and is in the access log. A key's name needs `list`.

use std::fs;

use serde_json::{Value, json};

use crate::datasets::parquet;
use crate::support::{Client, Lake, RULES, Setup, column, grant, raw};

const TABLE: &str = "processed/people";

fn lake_with(grants: &str) -> Lake {
    Setup::new().rules(&format!("{RULES}{grants}")).start()
}

/// All that a command prints, as text and as JSON, whether or not it succeeds.
fn printed(lake: &Lake, who: &Client, command: &str) -> String {
    let runs = [command.to_owned(), format!("{command} --json")].map(|command| lake.cli_as(who, &command).run());
    runs.map(|run| run.stdout + &run.stderr).concat()
}

#[test]
fn a_caller_with_list_alone_sees_no_column_name_and_no_tag() {
    let lake = lake_with(&(grant("lister", "list maintain", "processed/*") + &grant("auditor", "audit", "*")));
    lake.root.put(&format!("{TABLE}/a.csv"), "secret@example.com,London\nother@example.com,Paris\n").ok();
    lake.root.put(&format!("{TABLE}/b.jsonl"), "{\"by_user\":{\"secret_handle\":1}}\n").ok();
    let tagging = "<Tagging><TagSet><Tag><Key>case</Key><Value>secret</Value></Tag></TagSet></Tagging>";
    lake.root.s3("PUT", &format!("{TABLE}/a.csv")).query("tagging", "").body(tagging).send().ok();
    let (lister, version) = (lake.user("lister"), lake.version());
    let commands = [
        format!("dataset show {TABLE}"),
        format!("dataset show {TABLE} --at v{version}"),
        format!("dataset history {TABLE}"),
        format!("dataset ddl {TABLE} --for duckdb"),
        format!("dataset plan {TABLE} --where zzz=1"),
        format!("compact {TABLE} --cluster-by zzz"),
        "log".to_owned(),
    ];
    for command in commands {
        assert!(printed(&lake, &lake.root, &command).contains("secret"), "{command}");
        assert!(!printed(&lake, &lister, &command).contains("secret"), "{command}");
    }
    assert!(!printed(&lake, &lake.user("auditor"), "log").contains("secret"));
    let found = |who| lake.cli_as(who, "dataset list secret_handle").lines().len();
    assert_eq!([found(&lake.root), found(&lister)], [1, 0]);
    let shown = lake.cli_as(&lister, &format!("dataset show {TABLE}")).json();
    assert_eq!(json!([shown["files"], shown["columns"], shown["columns_hidden"]]), json!([2, [], true]));
}

#[test]
fn a_copy_of_a_forbidden_file_is_logged_under_that_file() {
    let (lake, file) = (lake_with(&grant("narrow", "read write", "sandbox/*")), format!("{TABLE}/a.csv"));
    lake.root.put(&file, "n\n1\n").ok();
    lake.user("narrow").copy(&file, "sandbox/mine").is(403);
    for (log, field) in [("--reads", "outcome"), ("--refused", "code")] {
        let lines = lake.cli(&format!("log {log} {TABLE}/")).lines();
        assert_eq!(
            ["principal", "key", field].map(|it| column(&lines, it).concat()),
            ["narrow", &file, "AccessDenied"]
        );
    }
}

#[test]
fn a_caller_with_erase_alone_cannot_guess_names_by_their_start() {
    let lake = lake_with(&(grant("blind", "erase", "processed/*") + &grant("sighted", "erase list", "processed/*")));
    lake.root.put(&format!("{TABLE}/part-1.csv"), "n\n1\n").ok();
    let request = |who, name| lake.cli_as(&lake.user(who), &format!("erase request {TABLE}/{name} --reason r")).run();
    assert_eq!(request("blind", "pa").fails("NotFound").stderr.replace("/pa", "/qa"), request("blind", "qa").stderr);
    request("blind", "part-1.csv").ok();
    request("sighted", "pa").ok();
}

#[test]
fn a_refusal_of_a_retyped_column_tells_only_readers_what_the_dataset_has() {
    let rules = RULES.replace("history = \"30d\"", "schema = 'compatible'") + &grant("auditor", "audit", "*");
    let lake = Setup::new().rules(&(rules + &grant("writer", "write", "processed/*"))).start();
    lake.root.put(&format!("{TABLE}/a"), parquet("salary:int64")).ok();
    let refusal = |who: &str| lake.user(who).put(&format!("{TABLE}/b"), parquet("salary:string")).is(400).text();
    assert_eq!(["etl", "writer"].map(|who| refusal(who).contains("int64")), [true, false]);
    let names_it = |who: &Client| printed(&lake, who, "log --refused").contains("salary");
    assert_eq!([names_it(&lake.root), names_it(&lake.user("auditor"))], [true, false]);
}

#[test]
fn a_refused_commit_restore_or_copy_tells_others_no_column_and_no_key() {
    let rules = RULES.replace("history = \"30d\"", "history = '30d'\nschema = 'compatible'");
    let grants = grant("ops", "admin audit", "*") + &grant("blind", "read write delete", "processed/*");
    let lake = Setup::new().rules(&(rules + &grants)).start();
    let (ops, blind) = (lake.user("ops"), lake.user("blind"));
    lake.root.put(&format!("{TABLE}/day=1/hidden"), parquet("salary:string")).ok();
    let before = lake.version();
    lake.root.delete(&format!("{TABLE}/day=1/hidden")).ok();
    lake.root.put(&format!("{TABLE}/day=2/a"), parquet("salary:int64")).ok();
    let tells = |who: &Client, command: &str| {
        let text = printed(&lake, who, command);
        [text.contains("salary"), text.contains("hidden")]
    };

    let restore = format!("restore {TABLE}/day=1/ --at v{before}");
    assert_eq!([tells(&lake.root, &restore), tells(&blind, &restore)], [[true; 2], [false; 2]]);

    let (id, job) = lake.user("etl").begin(json!({}));
    job.put(&format!("{TABLE}/day=3/hidden"), parquet("salary:string")).ok();
    let commit = format!("txn commit {id}");
    assert_eq!([tells(&lake.root, &commit), tells(&ops, &commit)], [[true; 2], [false; 2]]);

    lake.root.put("sandbox/t/day=1/a.parquet", parquet("salary:string")).ok();
    assert!(tells(&lake.root, &format!("compact sandbox/t --into {TABLE}"))[0]);
    assert_eq!([tells(&lake.root, "jobs")[0], tells(&ops, "jobs")[0]], [true, false]);
}

#[test]
fn a_maintainer_learns_no_column_by_clustering_and_no_partition_from_a_plan() {
    let lake = lake_with(&grant("keeper", "maintain", "processed/*"));
    for file in ["a", "b"] {
        lake.root.put(&format!("{TABLE}/client=secret/{file}.parquet"), parquet("salary:int64")).ok();
    }
    let (keeper, plan) = (lake.user("keeper"), format!("compact {TABLE} --dry-run"));
    let asked = ["salary", "zzz"].map(|column| printed(&lake, &keeper, &format!("{plan} --cluster-by {column}")));
    assert!(asked[0] == asked[1] && asked[0].contains("the read action"), "{asked:?}");
    let partition = |who| lake.cli_as(who, &plan).json()["plan"][0]["partition"].clone();
    assert_eq!([partition(&lake.root), partition(&keeper)], [format!("{TABLE}/client=secret/"), format!("{TABLE}/")]);
}

#[test]
fn a_deep_verification_is_one_read_of_its_prefix() {
    let lake = lake_with("");
    lake.root.put(&raw("a"), "x").ok();
    lake.cli("audit verify raw/").run().ok();
    lake.cli("audit verify raw/ --deep").run().ok();
    assert_eq!(column(&lake.cli("log --reads raw/source=stripe/").lines(), "key"), ["raw/"]);
}

#[test]
fn each_look_at_columns_is_one_read_of_the_dataset_in_the_access_log() {
    let lake = lake_with(&grant("narrow", "audit", &format!("{TABLE}/day=1/*")));
    for day in 1..=3 {
        lake.root.put(&format!("{TABLE}/day={day}/a.jsonl"), "{\"age\":1}\n").ok();
    }
    let bi = lake.user("bi");
    let on_table = ["show", "plan --where age=1", "ddl --for spark", "history", "health", "partitions"];
    for command in
        on_table.map(|command| format!("dataset {command} {TABLE}")).iter().chain(&["dataset list age".into()])
    {
        lake.cli_as(&bi, command).run().ok();
    }
    let looks =
        ["GET /datasets/show", "POST /datasets/plan", "GET /datasets/ddl", "GET /datasets/history", "GET /datasets"];
    for prefix in ["processed/".to_owned(), format!("{TABLE}/"), format!("{TABLE}/day=1/")] {
        let reads = lake.cli(&format!("log --reads {prefix}")).lines();
        assert_eq!((column(&reads, "action"), column(&reads, "key")), (looks.into(), vec![&*format!("{TABLE}/"); 5]));
    }
    assert_eq!(lake.cli_as(&lake.user("narrow"), "log --reads").lines().len(), 5);
    assert_eq!(lake.cli("log --reads processed/other/").lines(), [""; 0]);
}

#[test]
fn an_eraser_who_may_not_read_gets_the_same_answers_whether_or_not_the_value_is_there() {
    let lake = lake_with(&(grant("ann", "erase", "raw/*") + &grant("bob", "erase", "raw/*")));
    let (file, ann, bob) = (raw("ledger-7.jsonl"), lake.user("ann"), lake.user("bob"));
    lake.root.s3("PUT", &file).header("x-amz-meta-for", "present").body("{\"email\":\"present\"}\n").send().ok();
    lake.root.copy(&file, "sandbox/ledger-7.jsonl").ok();
    let answers = |condition: &str| {
        let request = lake.cli_as(&ann, &format!("erase request raw/ --where {condition} --reason asked")).json();
        let on_it =
            |step: &str| lake.cli_as(&bob, &format!("erase {step}")).arg(request["id"].as_str().unwrap()).json();
        let (shown, done) = (on_it("show"), on_it("approve"));
        let listed = lake.cli_as(&ann, "erase list").lines().pop().unwrap();
        let facts = ["state", "files", "keys", "rows", "copies", "warnings", "removed", "rewritten", "left"];
        Value::from([request, shown, done, listed].map(|answer| Value::from(facts.map(|fact| answer[fact].clone()))))
    };
    let absent = answers("email=absent");
    assert_eq!([answers("phone=absent"), answers("email=present")], [absent.clone(), absent]);
    assert_eq!(lake.root.read(&file), "");

    let by_prefix = printed(&lake, &ann, "erase request raw/ --reason asked");
    assert!(by_prefix.contains("\"files\":1") && !by_prefix.contains("ledger-7"), "{by_prefix}");
}

#[test]
fn why_an_erasure_left_a_file_is_told_only_to_those_who_read_or_audit_it() {
    let lake = lake_with(&(grant("ann", "erase", "raw/*") + &grant("bob", "erase", "raw/*")));
    lake.root.put(&raw("renamed.jsonl"), "{\"mail\":\"present\"}\n").ok();
    lake.root.put(&raw("torn.jsonl"), "{\"email\":").ok();
    let (ann, bob) = (lake.user("ann"), lake.user("bob"));
    let request = lake.cli_as(&ann, "erase request raw/ --where email=present --reason asked").json();
    let id = request["id"].as_str().unwrap();
    lake.cli_as(&bob, "erase approve").arg(id).run().fails("");
    let left = |who: &Client| lake.cli_as(who, "erase show").arg(id).json()["left"]["named"].take();
    let (hidden, told) = (left(&ann), left(&lake.root));
    assert_eq!(column(hidden.as_array().unwrap(), "why"), ["the reason needs the read or the audit action"; 2]);
    assert!(told[0]["why"] != told[1]["why"] && told[0]["why"] != hidden[0]["why"], "{told}");
}

#[test]
fn a_transaction_names_no_key_that_its_viewer_may_not_list() {
    let lake = lake_with(&(grant("blind", "write delete", "processed/*") + &grant("ops", "admin", "*")));
    let (blind, ops) = (lake.user("blind"), lake.user("ops"));
    let replace = || {
        let (id, job) = blind.begin(json!({ "replace": ["processed/t/"] }));
        job.put("processed/t/own", "x").ok();
        id
    };
    let overtaken = replace();
    lake.root.put("processed/t/hidden", "x").ok();
    assert!(!blind.commit(&overtaken).refused(409, "Conflict").text().contains("t/hidden"));
    let hold = lake.cli("hold add processed/t/hidden --reason case").json();
    let id = replace();
    assert!(!blind.commit(&id).refused(403, "ImmutableObject").text().contains("t/hidden"));
    lake.cli("hold release").arg(hold["id"].as_str().unwrap()).run().ok();

    let shown = |who: &Client| {
        let detail = lake.cli_as(who, "txn show").arg(&id).json();
        format!("{:?} {}", column(detail["changes"].as_array().unwrap(), "key"), detail["hidden"])
    };
    assert_eq!([shown(&blind), shown(&ops)], [r#"["processed/t/own"] 0"#, "[] 1"]);
    blind.commit(&id).ok();
    assert_eq!([shown(&blind), shown(&ops)], [r#"["processed/t/own"] 1"#, "[] 2"]);
    assert_eq!(shown(&lake.root), r#"["processed/t/hidden", "processed/t/own"] 0"#);
}

#[test]
fn a_report_on_a_prefix_says_nothing_of_the_rest_of_the_lake() {
    let lake = lake_with(&(grant("auditor", "audit", "*") + &grant("acquisition-team", "read", "sandbox/merger/*")));
    lake.root.put(&raw("a"), "x").ok();
    lake.root.put("sandbox/merger/a", "x").ok();
    let report = |prefix: &str| {
        lake.cli_as(&lake.user("auditor"), &format!("audit report {prefix} --out r.html")).run().ok();
        let page = fs::read_to_string(lake.path("r.html")).unwrap();
        ["stripe-ingest", "acquisition-team", "merger"].map(|text| page.contains(text))
    };
    assert_eq!([report(""), report("raw/source=stripe/")], [[true; 3], [true, false, false]]);
}
