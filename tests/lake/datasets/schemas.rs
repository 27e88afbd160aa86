use serde_json::json;

use super::*;
use crate::support::{RULES, Setup, raw};

fn strict_lake() -> Lake {
    Setup::new().rules(&RULES.replace("history = \"30d\"", "history = \"30d\"\nschema = \"compatible\"")).start()
}

#[test]
fn history_has_each_change_with_its_commit_and_writer() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    put(&lake.root, "1.parquet", parquet("id:int32 note:string"));
    let first = lake.version();
    put(&etl, "2.parquet", parquet("id:int64 amount:int64"));
    put(&etl, "3.parquet", parquet("id:int64 amount:int64"));
    let shown = show(&lake, TABLE);
    let second = first + 1;
    assert_eq!(
        lines(&shown["history"], "version principal change column from to"),
        [
            format!("{first} root added id null int32"),
            format!("{first} root added note null string"),
            format!("{second} etl retyped id int32 int64"),
            format!("{second} etl added amount null int64"),
            format!("{second} etl dropped note string null"),
        ]
    );
    assert_eq!(columns(&shown), ["id int64 1 2 0", "note string x x 2", "amount int64 2 2 1"]);
    assert_eq!(lake.cli("dataset history").arg(TABLE).lines()[0], shown["history"][4]);
    let past = lake.cli(&format!("dataset show {TABLE} --at v{first}")).json();
    assert_eq!(lines(&past["history"], "column"), ["id", "note"]);
}

#[test]
fn a_compatible_zone_refuses_a_retyped_column_however_it_is_written() {
    let lake = strict_lake();
    let (root, key, retyped) = (&lake.root, "processed/orders/bad", parquet("id:string"));
    put(root, "1.parquet", parquet("id:int32 note:string"));
    put(root, "2.parquet", parquet("id:int64 extra:int32"));
    put(root, "notes.jsonl", "{\"other\":true}");
    root.put("sandbox/t/bad", &retyped).ok();
    let upload = root.begin_upload(key);
    let part = root.put_part(key, &upload, 1, &retyped).ok();
    let (id, job) = root.begin(json!({}));
    job.put(key, &retyped).ok();
    for reply in [
        root.put(key, &retyped),
        root.put(key, parquet("id:int32")),
        root.copy("sandbox/t/bad", key),
        root.complete_upload(key, &upload, &[part]),
        root.commit(&id),
    ] {
        reply.refused(400, "IncompatibleSchema").saying("column id");
    }
    root.head(key).is(404);
    lake.settle();
    assert!(!lake.backing(key).exists());

    root.put(&raw("1.parquet"), parquet("id:int64")).ok();
    root.put(&raw("2.parquet"), &retyped).ok();
    root.delete_many(&["processed/orders/1.parquet", "processed/orders/2.parquet"]).ok();
    root.commit(&id).ok();
}

#[test]
fn of_writers_that_race_with_different_types_only_one_type_gets_in() {
    let lake = strict_lake();
    let accepted: Vec<bool> = std::thread::scope(|scope| {
        let write = |n: usize| {
            let (root, body) = (&lake.root, parquet(["id:int64", "id:string"][n % 2]));
            scope.spawn(move || root.put(&format!("{TABLE}/{n}.parquet"), body).status == 200)
        };
        (0..8).map(write).collect::<Vec<_>>().into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    assert!(accepted == [true, false].repeat(4) || accepted == [false, true].repeat(4), "{accepted:?}");
}

#[test]
fn one_commit_cannot_hold_two_types_of_a_column() {
    let lake = strict_lake();
    let (id, job) = lake.root.begin(json!({}));
    put(&job, "1.parquet", parquet("id:int64"));
    put(&job, "2.parquet", parquet("id:string"));
    lake.root.commit(&id).refused(400, "IncompatibleSchema").saying("column id");
    put(&job, "2.parquet", parquet("id:int32"));
    lake.root.commit(&id).ok();
}

#[test]
fn definitions_quote_what_people_wrote() {
    let lake = Lake::start();
    put(&lake.root, "day=2026-05-01/a.jsonl", r#"{"it's `odd`":1}"#);
    lake.cli("dataset set processed/orders --comment").arg("Ann's; table").json();
    let ddl = |engine| lake.cli("dataset ddl processed/orders --for").arg(engine).run().ok().stdout;
    assert!(
        ddl("spark").contains("`it's ``odd``` BIGINT,\n  `day` DATE\n)") && ddl("spark").contains(r"'Ann\'s; table'")
    );
    assert!(ddl("duckdb").contains("{'it''s `odd`': 'BIGINT'}") && ddl("duckdb").contains("'Ann''s; table'"));
}

#[test]
fn one_file_that_escapes_with_a_backslash_decides_it_for_the_table() {
    let lake = Lake::start();
    for (name, note) in [("a", "plain"), ("b", "plain"), ("c", r#""say \"hi\", then go""#)] {
        lake.root.put(&format!("processed/notes/{name}.csv"), format!("id,note\n1,{note}\n2,x\n")).ok();
    }
    lake.settle();
    let ddl = lake.cli("dataset ddl processed/notes --for spark").run().ok().stdout;
    assert!(ddl.contains(r"escape '\\'"), "{ddl}");
}
