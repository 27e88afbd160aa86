use serde_json::json;

use super::*;
use crate::support::{RULES, Setup, column, raw};

const CHARGES: &str = "raw/source=stripe/entity=charges";

#[test]
fn what_a_committed_transaction_read_is_upstream_of_what_it_wrote() {
    let mut lake = Lake::start();
    lake.root.put(&raw("a.csv"), "n\n1\n").ok();
    lake.root.put("processed/listed/a.csv", "n\n1\n").ok();
    lake.root.put("processed/aborted/a.csv", "n\n1\n").ok();
    put(&lake.root, "old.csv", "n\n1\n");
    let etl = lake.user("etl");
    let (aborted, job) = etl.begin(json!({}));
    job.read("processed/aborted/a.csv");
    put(&job, "never.csv", "n\n1\n");
    etl.abort(&aborted).ok();

    let (id, job) = etl.begin(json!({}));
    job.read(&raw("a.csv"));
    job.read("processed/orders/old.csv");
    job.list("processed/listed/");
    job.head("processed/listed/a.csv").ok();
    lake.crash_and_restart();
    put(&job, "new.csv", "n\n2\n");
    etl.commit(&id).ok();
    assert_eq!(show(&lake, TABLE)["upstream"], json!([CHARGES]));
    assert_eq!(show(&lake, CHARGES)["downstream"], json!([TABLE]));

    lake.cli("dataset set warehouse:analytics.fct_orders --upstream processed/orders/").json();
    assert_eq!(
        lines(&lake.cli("dataset lineage").arg(CHARGES).json()["downstream"], "dataset declared observed"),
        ["processed/orders false true", "warehouse:analytics.fct_orders true false"]
    );
    let from_warehouse = lake.cli("dataset lineage warehouse:analytics.fct_orders").json();
    assert_eq!(lines(&from_warehouse["upstream"], "upstream"), [TABLE, CHARGES]);
    assert_eq!(column(&lake.cli_as(&etl, "dataset list fct").lines(), "name"), ["warehouse:analytics.fct_orders"]);
    assert!(lake.cli_as(&lake.user("stripe-ingest"), "dataset list fct").lines().is_empty());

    assert_eq!(lake.cli("dataset set processed/orders --upstream=").json()["upstream"], json!([CHARGES]));
    assert_eq!(lake.cli("dataset set processed/orders --reset").json()["upstream"], json!([]));
    lake.cli("dataset set warehouse:analytics.fct_orders --reset").json();
    assert!(lake.cli("dataset list fct").lines().is_empty());
}

#[test]
fn a_dataset_with_a_freshness_target_stays_listed_without_files() {
    let lake = Setup::new().rules(RULES).start();
    put(&lake.root, "a.csv", "n\n1\n");
    lake.cli(&format!("dataset set {TABLE} --freshness 1h")).json();
    lake.root.delete(&format!("{TABLE}/a.csv")).ok();
    let listed = lake.cli("dataset list").lines();
    assert_eq!((listed.len(), line(&listed[0], "name files")), (1, format!("{TABLE} 0")));
    assert!(lake.cli_as(&lake.user("stripe-ingest"), "dataset list").lines().is_empty());
}

#[test]
fn facts_need_the_describe_action_and_are_recorded() {
    let grant = "[[grants]]\nto = [\"steward\"]\nallow = [\"list\", \"describe\"]\non = [\"processed/*\"]\n";
    let lake = Setup::new().rules(&format!("{RULES}{grant}")).start();
    put(&lake.root, "a.csv", "n\n1\n");
    lake.root.put(&raw("a.csv"), "n\n1\n").ok();
    let (steward, etl) = (lake.user("steward"), lake.user("etl"));
    let set = |flags: &str| lake.cli_as(&steward, &format!("dataset set {TABLE} {flags}"));
    set("--owner payments --freshness 1ms --target-size 1KiB").json();
    let shown = set("--comment Orders").json();
    assert_eq!(line(&shown, "owner comment freshness target_size stale"), "payments Orders 1ms 1024 true");
    assert_eq!(lines(&lake.cli("dataset health").arg(TABLE).json()["findings"], "kind"), ["stale"]);
    assert_eq!(line(&set("--owner= --freshness=").json(), "owner comment stale"), "null Orders false");
    assert_eq!(line(lake.cli("log").lines().last().unwrap(), "principal action"), "steward dataset_set");

    lake.cli_as(&etl, "dataset set processed/orders --owner me").run().fails("describe");
    set(&format!("--upstream {CHARGES}")).run().fails("AccessDenied");
    set("--upstream processed/orders").run().fails("its own upstream");
    set("--upstream processed/ordres").run().fails("Did you mean processed/orders?");
    set("--target-size 0").run().fails("target size");
    set("--freshness soon").run().exits(2, "not a duration");
    lake.cli_as(&steward, "dataset set warehouse:t --upstream processed/orders").json();
}
