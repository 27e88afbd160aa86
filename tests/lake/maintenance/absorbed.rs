//! Whatever concerns a name that a merged file absorbed reaches that name's rows.

use serde_json::json;

use super::*;
use crate::audit::{assert_sound, lose_catalog};
use crate::support::{RULES, Setup, column, eventually};

fn file(id: u64) -> String {
    format!("{TABLE}/{id}.jsonl")
}

fn merged(lake: &Lake) -> String {
    lake.root.list(&format!("{TABLE}/compacted-")).remove(0)
}

fn compacted(ids: impl IntoIterator<Item = u64>) -> Lake {
    let lake = Lake::start();
    fill(&lake.root, TABLE, ids);
    compact(&lake, "");
    lake
}

fn create(client: &Client, key: &str) -> u16 {
    client.s3("PUT", key).header("if-none-match", "*").body(row(99)).send().status
}

#[test]
fn a_rerun_or_a_delete_takes_the_old_rows_out_in_the_same_commit() {
    let lake = compacted(0..6);
    lake.user("bi").delete(&file(1)).refused(403, "AccessDenied");
    let (etl, version) = (lake.user("etl"), lake.version());
    etl.put(&file(0), row(10)).ok();
    etl.delete_many(&[&file(1), &file(2)]).ok();
    assert_eq!((ids(&etl, TABLE), lake.version()), (vec![3, 4, 5, 10], version + 2));
    etl.get(&file(1)).is(404);

    let upload = etl.begin_upload(&file(3));
    etl.complete_upload(&file(3), &upload, &[etl.put_part(&file(3), &upload, 1, row(13))]).ok();
    etl.copy(&file(3), &file(4)).ok();
    etl.delete(&file(5)).ok();
    assert_eq!((ids(&etl, TABLE), etl.list(TABLE)), (vec![10, 13, 13], [0, 3, 4].map(file).into()));
    assert_eq!(ids(&etl.bucket(&format!("lake--v{version}")), TABLE), [0, 1, 2, 3, 4, 5]);
    assert_sound(&lake);
}

#[test]
fn writers_that_rerun_side_by_side_leave_each_row_once() {
    let lake = compacted(0..12);
    std::thread::scope(|scope| {
        for id in 0..10 {
            let root = &lake.root;
            scope.spawn(move || root.put(&file(id), row(id + 100)).ok());
        }
    });
    assert_eq!(ids(&lake.root, TABLE), [10, 11].into_iter().chain(100..110).collect::<Vec<_>>());
}

#[test]
fn names_outlast_clustering_a_second_merge_the_end_of_history_and_a_rebuild() {
    let rules = RULES.replace("history = \"30d\"", "history = \"0s\"");
    let mut lake = Setup::new().rules(&rules).env("LAKEGATE_COMPACTION_GRACE", "0s").start();
    // The rows are dealt out at random, so that their provenance is too long for the ledger.
    let mut random = fastrand::Rng::with_seed(1);
    let dealt: Vec<_> = (0..24_000).map(|id| (id, random.u64(0..8))).collect();
    let put = |to: u64| {
        lake.root.put(&file(to), dealt.iter().filter(|it| it.1 == to).map(|it| row(it.0)).collect::<String>()).ok();
    };
    (0..4).for_each(put);
    compact(&lake, "");
    let first = merged(&lake);
    (4..8).for_each(put);
    assert_eq!(before_and_after(&compact(&lake, "--cluster-by id --target-size 160KiB")), (5, 2));
    eventually("only the provenance is left in blobs", || {
        column(&lake.cli("log --action collect").lines(), "key").len() == 9
            && lake.stored("_lakegate/blobs/").len() == 2
    });
    lake.stop();
    lose_catalog(&lake);
    lake.resume();

    lake.root.delete(&first).refused(403, "InvalidObjectState").saying("list the folder again");
    lake.root.delete(&file(1)).ok();
    lake.root.put(&file(6), row(30_000)).ok();
    let rest = dealt.iter().filter(|it| ![1, 6].contains(&it.1)).map(|it| it.0);
    assert_eq!(ids(&lake.root, TABLE), rest.chain([30_000]).collect::<Vec<_>>());
    assert_sound(&lake);
    lake.root.list(TABLE).iter().for_each(|key| drop(lake.root.delete(key).ok()));
    eventually("the provenance goes with its file", || lake.stored("_lakegate/blobs/").is_empty());
}

#[test]
fn conditions_see_an_absorbed_name_as_taken_until_the_merged_file_goes() {
    let lake = Lake::start();
    let etag = lake.root.put(&file(0), row(0)).ok().header("etag").to_owned();
    fill(&lake.root, TABLE, 1..3);
    lake.root.put(&file(3), "").ok();
    compact(&lake, "");
    assert_eq!([create(&lake.root, &file(1)), create(&lake.root, &file(3))], [412, 412]);
    lake.root.s3("PUT", &file(1)).header("if-match", &etag).body(row(11)).send().is(412);
    lake.root.s3("PUT", &file(0)).header("if-match", &etag).body(row(10)).send().ok();
    assert_eq!(ids(&lake.root, TABLE), [1, 2, 10]);

    // A client's copy of the merged file absorbs nothing, and neither new metadata nor the same bytes free anything.
    let key = merged(&lake);
    lake.root.copy(&key, "processed/other/all.jsonl").ok();
    let onto_itself = lake.root.s3("PUT", &key).header("x-amz-copy-source", &format!("/lake/{key}"));
    onto_itself.header("x-amz-metadata-directive", "REPLACE").send().ok();
    lake.root.put(&key, lake.root.read(&key)).ok();
    assert_eq!(create(&lake.root, &file(1)), 412);
    lake.root.delete(&key).ok();
    lake.root.get(&file(2)).is(404);
    assert_eq!((create(&lake.root, &file(1)), ids(&lake.root, TABLE)), (200, vec![10, 99]));
}

#[test]
fn a_transaction_takes_the_rows_out_when_it_commits() {
    let lake = compacted(0..4);
    let [(first, one), (second, other)] = [(); 2].map(|()| lake.root.begin(json!({})));
    assert_eq!(create(&one, &file(0)), 412);
    one.delete(&file(0)).ok();
    assert_eq!(create(&one, &file(0)), 200);
    one.delete(&file(1)).ok();
    one.get(&merged(&lake)).refused(403, "InvalidObjectState").saying("until it commits");
    other.put(&file(2), row(12)).ok();
    assert_eq!(ids(&lake.root, TABLE), [0, 1, 2, 3]);
    let version = lake.version();
    [first, second].iter().for_each(|id| drop(lake.root.commit(id).ok()));
    assert_eq!((ids(&lake.root, TABLE), lake.version()), (vec![3, 12, 99], version + 2));

    let (id, job) = lake.root.begin(json!({ "replace": [format!("{TABLE}/")] }));
    assert_eq!(create(&job, &file(3)), 200);
    lake.root.commit(&id).ok();
    assert_eq!(ids(&lake.root, TABLE), [99]);
    assert_sound(&lake);
}

#[test]
fn a_restore_brings_back_names_with_their_rows_and_never_half_of_a_merge() {
    let lake = compacted(0..3);
    let (after, key) = (lake.version(), merged(&lake));
    lake.root.put(&file(0), row(10)).ok();
    for (alone, at) in [(&file(0), after), (&file(1), after - 1), (&key, after), (&key, after - 1)] {
        lake.cli(&format!("restore {alone} --at v{at}")).run().fails(&format!("restore all of {TABLE}/"));
    }
    lake.cli(&format!("restore {TABLE} --at v{after}")).run().ok();
    lake.root.delete(&file(0)).ok();
    assert_eq!(ids(&lake.root, TABLE), [1, 2]);
    lake.cli(&format!("restore {TABLE} --at v{}", after - 1)).run().ok();
    assert_eq!(lake.root.list(TABLE), [0, 1, 2].map(file));
}

#[test]
fn a_hold_on_an_absorbed_name_keeps_its_rows() {
    let lake = compacted(0..3);
    lake.cli(&format!("hold add {} --reason case", file(0))).run().ok();
    lake.root.put(&file(0), row(10)).refused(403, "ImmutableObject");
    [file(0), merged(&lake)].iter().for_each(|key| drop(lake.root.delete(key).refused(403, "ImmutableObject")));
    lake.root.put(&file(1), row(11)).ok();
    assert!(left(&compact(&lake, "")).contains("hold"));
    assert_eq!(ids(&lake.root, TABLE), [0, 2, 11]);
}

#[test]
fn only_files_with_the_same_readers_merge_and_no_later_deny_is_void() {
    let deny = |on: &str| format!("[[grants]]\nto = [\"bi\"]\ndeny = [\"read\"]\non = [\"{TABLE}/{on}\"]\n");
    let rules = format!("{RULES}{}", deny("2*"));
    let lake = Setup::new().rules(&rules).start();
    fill(&lake.root, TABLE, [0, 1, 20, 21]);
    assert!(left(&compact(&lake, "")).contains("20.jsonl: a grant or a deny"));
    assert_eq!(lake.user("bi").read(&merged(&lake)), row(0) + &row(1));

    let later = rules + &deny("1*");
    lake.apply_rules(&later).fails("compacted-*");
    // An old version has the rows as well.
    lake.root.delete(&file(1)).ok();
    lake.apply_rules(&later).fails("compacted-*");
    lake.apply_rules(&(later + &deny("compacted-*"))).ok();

    let by_name = "[[grants]]\nto = [\"app\"]\nallow = [\"read\"]\non = [\"processed/parts/*1.jsonl\"]\n";
    lake.apply_rules(&format!("{RULES}{by_name}")).ok();
    fill(&lake.root, "processed/parts", [1, 11]);
    assert_eq!(lake.cli("compact processed/parts").json()["left_count"], 2);
}

#[test]
fn names_that_hive_picks_because_they_are_free_are_left() {
    let lake = Lake::start();
    for name in ["000000_0", "000000_0_copy_1"] {
        lake.root.put(&format!("{TABLE}/day=1/{name}"), row(1)).ok();
    }
    let job = compact(&lake, "");
    assert!(before_and_after(&job) == (2, 2) && left(&job).contains("look like a rerun"), "{job}");
}

fn write_directly(lake: &Lake, id: u64, new: u64) {
    std::fs::write(lake.backing(&file(id)), row(new)).unwrap();
}

#[test]
fn adopting_a_file_at_an_absorbed_name_takes_the_old_rows_out_unless_they_must_stay() {
    let lake = compacted(0..4);
    lake.cli(&format!("hold add {} --reason case", file(2))).run().ok();
    lake.settle();
    let adopt = || {
        ["adopted", "skipped"].map({
            let result = lake.cli("adopt").json();
            move |count| result[count].as_u64().unwrap()
        })
    };
    (0..3).for_each(|id| write_directly(&lake, id, id + 10));
    assert_eq!((adopt(), ids(&lake.root, TABLE)), ([2, 1], vec![2, 3, 10, 11]));
    std::fs::remove_file(lake.backing(&file(2))).unwrap();
    assert_sound(&lake);

    // A merged file that was altered cannot be rewritten, and holds up no other file.
    lake.settle();
    std::fs::write(lake.backing(&merged(&lake)), row(7)).unwrap();
    [3, 4].into_iter().for_each(|id| write_directly(&lake, id, id + 10));
    assert_eq!(adopt(), [1, 1]);
}

#[test]
fn a_direct_rerun_under_a_migrating_prefix_leaves_each_row_once() {
    let lake = compacted(0..4);
    lake.settle();
    lake.apply_rules(&RULES.replace("history = \"30d\"", &format!("migrating = [\"{TABLE}/\"]"))).ok();
    write_directly(&lake, 0, 10);
    assert_eq!(lake.root.read(&file(0)), row(10));
    write_directly(&lake, 1, 11);
    assert_eq!(ids(&lake.root, TABLE), [2, 3, 10, 11]);

    lake.settle();
    std::fs::remove_file(lake.backing(&merged(&lake))).unwrap();
    write_directly(&lake, 2, 12);
    assert_eq!((lake.root.read(&file(2)), ids(&lake.root, TABLE)), (row(12), vec![10, 11, 12]));
    assert_sound(&lake);
}

#[test]
fn an_event_counts_the_name_and_a_proof_points_to_the_merged_file() {
    let lake = compacted(0..3);
    lake.cli(&format!("audit prove {} --out none", file(0))).run().fails("a compaction merged").fails(&merged(&lake));
    let version = lake.version();
    lake.root.put(&file(0), row(10)).ok();
    lake.root.delete_many(&[&file(1), &file(2)]).ok();
    let events = lake.cli(&format!("watch --once --after v{version}")).lines();
    let counts: Vec<_> = events.iter().map(|event| json!([event["written"], event["deleted"]])).collect();
    assert_eq!(counts, [json!([1, 0]), json!([0, 2])]);
}
