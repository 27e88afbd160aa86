use std::time::Duration;

use super::*;
use crate::tabular::{Checkup, Field, Health, PartitionSize, Schema, Type};

fn sum(files: &[&str]) -> Tally {
    let mut all = Tally::default();
    files.iter().for_each(|text| all.add(&tally("t/f", 1, profile("f", text))));
    all
}

#[test]
fn a_column_that_a_file_lacks_is_null_there() {
    let all = sum(&[r#"{"a":1,"Day":"2026-05-01"}"#, r#"{"a":2.5,"b":true,"day":"soon"}"#, r#"{"a":null}"#]);
    assert_eq!(columns(&all), ["a double 1 2.5 1", r#"Day string "2026-05-01" "soon" 1"#, "b boolean true true 2"]);
}

#[test]
fn shed_statistics_become_unknown_rather_than_wrong() {
    let mut all = sum(&[r#"{"a":1,"b":1}"#]);
    all.shed();
    all.add(&sum(&[r#"{"a":2,"b":2}"#]));
    assert_eq!(columns(&all), ["a int64 1 2 0", "b int64 null null null"]);
}

#[test]
fn history_names_what_was_added_dropped_and_retyped() {
    let mut schema = profile("f", r#"{"a":1.5,"b":1,"u":{"x":1},"n":1}"#).schema;
    let next = profile("f", r#"{"a":2,"c":1,"u":{"x":"one"},"n":null}"#).schema;
    let changes = schema.evolve(&next, true);
    let changes: Vec<_> = changes.iter().map(|c| format!("{:?} {}", c.change, c.column)).collect();
    assert_eq!(changes, ["Added c", "Retyped u.x", "Dropped b"]);
    assert_eq!(schema.evolve(&next, true), []);
}

#[test]
fn only_widening_is_compatible() {
    let schema =
        |ty| Schema(vec![Field { name: "u".into(), ty: Type::Struct(Schema(vec![Field { name: "x".into(), ty }])) }]);
    let list = |ty| Type::List(Box::new(ty));
    for (narrow, wide) in [
        (Type::Int(32), Type::Int(64)),
        (Type::Float(32), Type::Float(64)),
        (Type::Decimal(10, 2), Type::Decimal(22, 2)),
        (list(Type::Int(8)), list(Type::Int(16))),
    ] {
        assert_eq!(schema(narrow.clone()).conflict(&schema(wide.clone())), None);
        assert_eq!(schema(wide).conflict(&schema(narrow)).unwrap().0, "u.x");
    }
    for (from, to) in [
        (Type::Int(64), Type::String),
        (Type::Int(32), Type::Float(64)),
        (Type::Uint(32), Type::Uint(64)),
        (Type::Decimal(10, 2), Type::Decimal(12, 4)),
    ] {
        assert!(schema(from).conflict(&schema(to)).is_some());
    }
}

fn health(partitions: impl IntoIterator<Item = (String, u64)>, freshness: Option<Duration>) -> Health {
    let size = |(path, rows)| PartitionSize { path, files: 1, bytes: rows * 100, rows, small: (rows < 4).into() };
    let partitions: Vec<_> = partitions.into_iter().map(size).collect();
    let (tally, now) = (&sum(&["{}"]), Time::UNIX_EPOCH + Duration::from_hours(1));
    Checkup {
        name: "t",
        tally,
        partitions: &partitions,
        target_size: 1000,
        freshness,
        immutable: false,
        mergeable: true,
        now,
    }
    .health()
}

fn kinds(health: &Health) -> Vec<&str> {
    health.findings.iter().map(|finding| finding.kind.as_str()).collect()
}

#[test]
fn health_finds_gaps_skew_staleness_and_fine_partitions() {
    let days = [("01", 35), ("02", 0), ("5", 10)].map(|(day, rows)| (format!("year=2026/month=05/day={day}/"), rows));
    let daily = health(days, Some(Duration::from_mins(30)));
    assert_eq!(kinds(&daily), ["skew", "missing_days", "stale"]);
    assert_eq!((daily.skew, daily.missing_days), (3.5, vec!["2026-05-03".to_owned(), "2026-05-04".to_owned()]));
    let by_user = health((0..200).map(|user| (format!("user={user}/"), 1)), None);
    assert_eq!(kinds(&by_user), ["too_fine", "high_cardinality"]);
    let monthly = health((1..=9).map(|month| (format!("month=2026-0{month}-01/"), 10)), Some(Duration::from_hours(2)));
    assert_eq!(kinds(&monthly), [""; 0]);
}
