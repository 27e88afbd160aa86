//! Unwrapped jobs, played request by request as Hadoop's committers send them. The integration suite runs real Spark.

use serde_json::json;

use crate::support::{Client, Lake, RULES, Reply, Setup, column};

const TABLE: &str = "processed/t/";

struct Job<'a> {
    client: &'a Client,
    number: u32,
}

impl Job<'_> {
    fn name(&self, task: u32) -> String {
        format!("part-{task:05}-00000000-0000-0000-0000-{:012}-c000.csv", self.number)
    }

    fn attempt(&self, task: u32) -> String {
        let key =
            format!("{TABLE}_temporary/0/_temporary/attempt_{}_0000_m_{task:06}_0/{}", self.number, self.name(task));
        self.client.put(&key, "id\n1\n").ok();
        key
    }

    fn task(&self, task: u32) -> String {
        let key = format!("{TABLE}_temporary/0/task_{}_0000_m_{task:06}/{}", self.number, self.name(task));
        rename(self.client, &self.attempt(task), &key);
        key
    }

    fn stage(&self, partition: &str) -> String {
        let key = format!("{TABLE}.spark-staging-{}/{partition}/{}", self.number, self.name(0));
        self.client.put(&key, "id\n1\n").ok();
        key
    }

    fn swap(&self, partition: &str) -> Reply {
        for old in self.client.list(&format!("{TABLE}{partition}/")) {
            self.client.delete(&old).ok();
        }
        let file = format!("{partition}/{}", self.name(0));
        self.client.copy(&format!("{TABLE}.spark-staging-{}/{file}", self.number), &format!("{TABLE}{file}"))
    }
}

fn rename(client: &Client, from: &str, to: &str) {
    client.copy(from, to).ok();
    client.delete(from).ok();
}

fn final_key(key: &str) -> String {
    format!("{TABLE}{}", key.rsplit('/').next().unwrap())
}

/// Moves every task folder that the listing shows, up to `most` files.
fn move_tasks(client: &Client, most: usize) {
    let root = format!("{TABLE}_temporary/0/");
    let folders = client.listing(&root).query("delimiter", "/").send().ok().all("Prefix");
    let files = folders.iter().filter(|it| it.contains("/task_")).flat_map(|folder| client.list(folder));
    files.take(most).for_each(|file| rename(client, &file, &final_key(&file)));
}

fn clean_up(client: &Client) {
    client.list(&format!("{TABLE}_temporary/")).iter().for_each(|key| drop(client.delete(key).ok()));
}

fn commit(client: &Client) {
    move_tasks(client, usize::MAX);
    clean_up(client);
}

fn jobs<const N: usize>(client: &Client) -> [Job<'_>; N] {
    std::array::from_fn(|number| Job { client, number: number as u32 + 1 })
}

fn files_of(lake: &Lake, job: &Job) -> usize {
    lake.root.list(TABLE).iter().filter(|key| key.contains(&job.name(0)[11..])).count()
}

#[test]
fn others_see_none_of_a_job_and_then_all_across_a_crash_and_a_repeat() {
    let mut lake = Lake::start();
    let etl = lake.user("etl");
    let [job] = jobs(&etl);
    let [.., last] = [0, 1, 2].map(|task| job.task(task));
    move_tasks(&etl, 2);
    assert_eq!((files_of(&lake, &job), etl.list(&format!("{TABLE}part")).len()), (0, 2));
    assert_eq!(etl.read(&format!("{TABLE}{}", job.name(0))), "id\n1\n");
    lake.crash_and_restart();
    let before = lake.cli("log processed/").lines().len();
    for _ in 0..2 {
        etl.copy(&last, &final_key(&last)).ok();
    }
    let log = lake.cli("log processed/").lines();
    assert_eq!((before, log.len(), &log[0]["version"]), (0, 3, &log[2]["version"]));
    assert!(lake.cli("txn list").lines().is_empty() && lake.cli("log --refused").lines().is_empty());
}

#[test]
fn a_rerun_neither_sees_nor_publishes_a_dead_job() {
    for moved in [0, 2] {
        let lake = Lake::start();
        let etl = lake.user("etl");
        let [dead, rerun] = jobs(&etl);
        (0..3).for_each(|task| drop(dead.task(task)));
        dead.attempt(3);
        move_tasks(&etl, moved);
        (0..3).for_each(|task| drop(rerun.task(task)));
        assert!(etl.list(TABLE).iter().all(|key| key.contains(&rerun.name(0)[11..])));
        commit(&etl);
        assert_eq!((files_of(&lake, &dead), files_of(&lake, &rerun)), (0, 3));
        let open = lake.cli("txn list").lines();
        assert_eq!(open.len(), moved / 2);
        for transaction in open {
            assert_eq!((&transaction["job"], &transaction["files"]), (&json!(true), &json!(2)));
            etl.commit(transaction["id"].as_str().unwrap()).ok();
            assert_eq!(files_of(&lake, &dead), 2);
        }
    }
}

#[test]
fn an_abort_publishes_nothing_and_fails_any_move_that_was_under_way() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    let [job] = jobs(&etl);
    let files: Vec<_> = (0..3).map(|task| job.task(task)).collect();
    move_tasks(&etl, 1);
    etl.delete(&files[1]).ok();
    etl.copy(&files[2], &final_key(&files[2])).refused(403, "TransactionClosed");
    clean_up(&etl);
    etl.put(&format!("{TABLE}_SUCCESS"), "").ok();
    assert_eq!((files_of(&lake, &job), lake.cli("txn list").lines().len()), (0, 1));
}

#[test]
fn no_job_that_reports_success_is_lost_to_another() {
    type Story = fn(&Client, &Job, &Job);
    let overlapping: Story = |etl, one, two| {
        let _ = (one.task(0), two.task(0), one.task(1), two.task(1));
        commit(etl);
        commit(etl);
    };
    let slow: Story = |etl, one, two| {
        let _ = (one.task(0), one.task(1), two.task(0), two.task(1));
        commit(etl);
        commit(etl);
    };
    // The first job commits while it is taken for dead, and the second goes on writing.
    let mistaken: Story = |etl, one, two| {
        let _ = (one.task(0), one.task(1), two.task(0));
        commit(etl);
        two.task(1);
        commit(etl);
    };
    for story in [overlapping, slow, mistaken] {
        let lake = Lake::start();
        let etl = lake.user("etl");
        let [one, two] = jobs(&etl);
        story(&etl, &one, &two);
        assert_eq!((files_of(&lake, &one), files_of(&lake, &two)), (2, 2));
        assert!(lake.cli("txn list").lines().is_empty());
    }
}

#[test]
fn the_clean_up_of_a_job_that_was_taken_for_dead_spares_its_rival_or_makes_it_fail() {
    for is_seen in [false, true] {
        let lake = Lake::start();
        let etl = lake.user("etl");
        let [silent, rival] = jobs(&etl);
        let (_, last) = (silent.task(0), silent.task(1));
        move_tasks(&etl, 1);
        rival.task(0);
        rename(&etl, &last, &final_key(&last));
        if is_seen {
            rival.task(1);
        }
        clean_up(&etl);
        let left = rival.task(2);
        if is_seen {
            etl.copy(&left, &final_key(&left)).refused(400, "JobConflict").saying("run it again");
        } else {
            commit(&etl);
        }
        assert_eq!((files_of(&lake, &silent), files_of(&lake, &rival)), (2, if is_seen { 0 } else { 2 }));
    }
}

#[test]
fn a_task_that_commits_again_has_lost_nothing() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    let [job] = jobs(&etl);
    let (_, first) = (job.task(0), job.task(1));
    etl.delete(&first).ok();
    job.task(1);
    commit(&etl);
    assert_eq!((files_of(&lake, &job), lake.cli("log --refused").lines().len()), (2, 0));
}

#[test]
fn what_is_not_certain_is_published_at_once_and_logged() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    let [second_algorithm, by_hand] = jobs(&etl);
    let (attempt, _) = (second_algorithm.attempt(0), second_algorithm.attempt(1));
    rename(&etl, &attempt, &final_key(&attempt));
    assert_eq!(files_of(&lake, &second_algorithm), 1);
    clean_up(&etl);

    let (_, last) = (by_hand.task(0), by_hand.task(1));
    move_tasks(&etl, 1);
    etl.put(&final_key(&last), etl.read(&last)).ok();
    etl.delete(&last).ok();
    assert_eq!(files_of(&lake, &by_hand), 2);
    assert_eq!(column(&lake.refusals(2), "code"), ["JobNotAtomic"; 2]);
}

#[test]
fn a_plain_zone_holds_nothing_back_and_a_job_is_no_transaction() {
    let lake = Setup::new().rules(&RULES.replace("history = \"30d\"", "jobs = \"plain\"")).start();
    let etl = lake.user("etl");
    let [job] = jobs(&etl);
    let (_, last) = (job.task(0), job.task(1));
    move_tasks(&etl, 1);
    assert_eq!(files_of(&lake, &job), 1);
    lake.apply_rules(&RULES.replace("history = \"30d\"", "transactions = \"required\"")).ok();
    etl.copy(&last, &final_key(&last)).refused(403, "TransactionRequired");
}

#[test]
fn a_file_that_is_moved_in_parts_is_held_too() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    let [job] = jobs(&etl);
    for (seen, file) in [(0, job.task(0)), (2, job.task(1))] {
        let (key, upload) = (final_key(&file), etl.begin_upload(&final_key(&file)));
        let part = etl.s3("PUT", &key).query("uploadId", &upload).query("partNumber", "1");
        let mut part = part.header("x-amz-copy-source", &format!("lake/{file}")).send().ok();
        part.headers.insert("etag", part.all("ETag")[0].parse().unwrap());
        etl.complete_upload(&key, &upload, &[part]).ok();
        assert_eq!(files_of(&lake, &job), seen);
    }
}

#[test]
fn the_magic_committers_last_completion_publishes_and_hears_of_a_failed_check() {
    for (check, published) in [("", 2), ("[[checks]]\non = 'processed/t'\nmin_rows = 3", 0)] {
        let lake = Setup::new().rules(&format!("{RULES}{check}")).start();
        let etl = lake.user("etl");
        let [job] = jobs(&etl);
        let pending = [0, 1].map(|task| {
            let key = format!("{TABLE}{}", job.name(task));
            let upload = etl.begin_upload(&key);
            let set = json!({ "commits": [{ "destinationKey": key, "uploadId": upload }] });
            etl.put(&format!("{TABLE}__magic_job-1/job-1/00/task_{task}.pendingset"), set.to_string()).ok();
            ([etl.put_part(&key, &upload, 1, "id\n1\n").ok()], key, upload)
        });
        let complete = |task: usize| etl.complete_upload(&pending[task].1, &pending[task].2, &pending[task].0);
        complete(0).ok();
        assert_eq!(files_of(&lake, &job), 0);
        for _ in 0..2 {
            if published > 0 {
                complete(1).ok()
            } else {
                complete(1).refused(400, "CheckFailed")
            };
        }
        assert_eq!((files_of(&lake, &job), lake.cli("txn list").lines().len()), (published, 1 - published / 2));
    }
}

#[test]
fn a_dynamic_overwrite_swaps_its_partitions_at_once_and_holds_no_other_delete() {
    let lake = Lake::start();
    let (etl, old) = (lake.user("etl"), [1, 2, 3].map(|day| format!("{TABLE}day={day}/old.csv")));
    etl.put_all(&old);
    let [dead, rerun] = jobs(&etl);
    for job in [&dead, &rerun] {
        let _ = (job.stage("day=1"), job.stage("day=2"));
        job.swap("day=1").ok();
        etl.delete(&old[2]).ok();
        assert_eq!(lake.root.list(TABLE), old[..2]);
    }
    rerun.swap("day=2").ok();
    assert_eq!((lake.root.list(TABLE).len(), files_of(&lake, &rerun)), (2, 2));
}

#[test]
fn a_dynamic_overwrite_fails_rather_than_mix_with_another_writers_files() {
    let lake = Lake::start();
    let etl = lake.user("etl");
    let [job] = jobs(&etl);
    let _ = (job.stage("day=1"), job.stage("day=2"));
    job.swap("day=1").ok();
    lake.root.put(&format!("{TABLE}day=1/other.csv"), "x").ok();
    job.swap("day=2").refused(400, "JobConflict").saying("day=1/other.csv");
    assert_eq!(files_of(&lake, &job), 0);
}

#[test]
fn a_static_overwrite_after_a_dead_dynamic_one_really_deletes() {
    let lake = Lake::start();
    let (etl, old) = (lake.user("etl"), format!("{TABLE}day=1/old.csv"));
    etl.put(&old, "x").ok();
    let [dead] = jobs(&etl);
    etl.delete_many(&[&dead.stage("day=1"), &old]).ok();
    assert!(lake.root.list(TABLE).is_empty());
}
