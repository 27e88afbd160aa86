use super::*;
use crate::support::{Setup, column, eventually};

const RULES: &str = r#"
[zones.processed]
prefix = "processed/"
layout = ["<slug>/date=<date>/<file>", "<slug>/year=<year>/<file>"]
expire_after = "30d"

[zones.sandbox]
prefix = "sandbox/"

[[grants]]
to = ["keeper"]
allow = ["maintain"]
on = ["processed/logs/*"]

[[grants]]
to = ["etl"]
allow = ["write", "delete"]
on = ["*"]
"#;

fn days_ago(days: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)).strftime("date=%F").to_string()
}

#[test]
fn whole_partitions_past_their_date_go_in_one_commit() {
    let lake = Setup::new().rules(RULES).start();
    fill(&lake.root, &format!("{TABLE}/{}", days_ago(32)), 0..2);
    lake.root.put(&format!("{TABLE}/{}/_SUCCESS", days_ago(32)), "").ok();
    fill(&lake.root, &format!("{TABLE}/year=2020"), [2]);
    fill(&lake.root, &format!("{TABLE}/{}", days_ago(29)), [3]);
    fill(&lake.root, "processed/logs/year=2020", [4]);
    fill(&lake.root, "sandbox/orders/year=2020", [5]);
    lake.root.put("processed/delta/_delta_log/0.json", "{}").ok();
    fill(&lake.root, "processed/delta/year=2020", [6]);
    let version = lake.version();

    lake.cli_as(&lake.user("etl"), "expire").run().fails("maintain");
    assert_eq!(lake.cli_as(&lake.user("keeper"), "expire --dry-run").json()["deleted"], 1);
    assert_eq!(lake.cli(&format!("expire {TABLE} --dry-run")).json()["deleted"], 3);
    let before = lake.version();
    let job = lake.cli("expire").json();
    assert_eq!((&job["deleted"], lake.version()), (&4.into(), before + 1));
    assert!(left(&job).contains("belongs to Delta Lake"));
    assert_eq!((ids(&lake.root, "processed"), ids(&lake.root, "sandbox")), (vec![3, 6], vec![5]));
    assert_eq!(lake.root.list(TABLE).len(), 1);
    lake.root.get(&format!("{TABLE}/year=2020/2.jsonl")).is(404);
    assert_eq!(ids(&lake.root.bucket(&format!("lake--v{version}")), TABLE), [0, 1, 2, 3]);
    assert_eq!(lake.cli("expire").json()["deleted"], 0);
}

#[test]
fn retention_runs_by_itself_and_a_copy_does_not_bring_partitions_back() {
    let lake = Setup::new().rules(RULES).env("LAKEGATE_EXPIRE_EVERY", "1s").start();
    fill(&lake.root, &format!("{TABLE}/year=2020"), [0]);
    eventually("the partition expires", || lake.root.list(TABLE).is_empty());
    assert_eq!(column(&lake.cli("jobs").lines(), "kind"), ["expire"]);

    fill(&lake.root, &format!("sandbox/orders/{}", days_ago(40)), [1]);
    fill(&lake.root, &format!("sandbox/orders/{}", days_ago(1)), [2]);
    assert_eq!(lake.cli(&format!("compact sandbox/orders --into {TABLE}")).json()["files_taken"], 1);
}
