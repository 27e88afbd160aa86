//! Finds a compaction's partitions, and then for one partition at a time the files to take.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::convert::{has_other_types, text_schema};
use super::files::{files_in, files_where, home, lacks_a_copy, lost_in};
use super::order::{Order, check_order, no_such_dataset, require_known_columns};
use crate::features::jobs::{
    Compaction, Job, JobState, Left, PlannedStep, Progress, contested, each_key, erasing, summary_of, table_format_of,
};
use crate::gate::Gate;
use crate::model::{Address, Code, Copied, Id, MERGED_NAME, ObjectKey, Principal, Result, Stamp, Time, Version};
use crate::rules::{Op, Rules};
use crate::store::catalog::Table;
use crate::store::kv::Source;
use crate::store::unless_refused;
use crate::tabular::rewrite::{Aim, Choice, File, Folding, Lifted, Pile, extension};
use crate::tabular::{Schema, partition_date};

/// By folder: a partition in which files were read and then left. They are not read again until it changes.
pub const MARKS: Table<Mark> = Table::new("compaction-mark");

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub aim: Aim,
    /// The sum of its files' content ids.
    #[serde(rename = "print")]
    pub content_sum: Id,
    pub left: Vec<Left>,
}

pub const OTHER_READERS: &str = "a grant or a deny goes by its name, and would not hold for a merged file";

pub struct Plan {
    pub(super) job: Id,
    pub(super) order: Order,
    folding: Folding,
    /// For a conversion, the columns of the source's text.
    pub(super) text_schema: Option<Schema>,
    pub partitions: Vec<Partition>,
}

/// One partition of the result.
pub struct Partition {
    pub folder: String,
    /// The folders that a copy takes its rows from.
    pub(super) sources: Vec<String>,
}

/// What to do in one partition, as it stood at one version.
pub struct Task {
    pub choice: Choice,
    /// The files that it has.
    pub files: u64,
    pub left: Vec<Left>,
    pub(super) version: Version,
    pub(super) content_sum: u128,
}

impl Plan {
    pub fn aim(&self) -> &Aim {
        &self.order.aim
    }

    /// For a copy, the partition keys that become columns.
    pub fn lifted(&self) -> Option<&[Lifted]> {
        self.order.into.as_ref().map(|_| &self.folding.lifted[..])
    }
}

impl Task {
    pub(super) fn inputs(&self) -> impl Iterator<Item = &File> {
        self.choice.piles.iter().flat_map(|pile| &pile.files).chain(&self.choice.dropped)
    }

    /// The inputs that the commit deletes. Those of a copy's source stay.
    pub(super) fn replaced(&self, partition: &Partition) -> impl Iterator<Item = &File> {
        self.inputs().filter(|file| file.key.starts_with(&partition.folder))
    }
}

pub fn sum_of(contents: impl Iterator<Item = Id>) -> u128 {
    contents.fold(0, |sum, id| sum.wrapping_add(u128::from_be_bytes(id.0)))
}

/// The end of the time that a folder's path names, if it names one.
fn dated_until(rules: &Rules, folder: &str) -> Option<Time> {
    let next_day = || Offset::UTC.to_timestamp(partition_date(folder)?.tomorrow().ok()?.at(0, 0, 0, 0)).ok();
    let by_layout = rules.zone_of(folder).and_then(|zone| zone.period_of(folder));
    by_layout.map(|period| period.end).or_else(next_day)
}

/// The first reason why the task may not be committed now.
pub async fn reason_to_wait(
    source: &dyn Source,
    partition: &Partition,
    task: &Task,
    now: Time,
) -> Result<Option<String>> {
    let folders: BTreeSet<_> = task.inputs().map(File::folder).chain([&*partition.folder]).collect();
    for folder in folders {
        if let Some(why) = table_format_of(source, folder).await?.or(erasing(source, folder).await?) {
            return Ok(Some(why));
        }
    }
    if let Some(why) = summary_of(source, &partition.folder).await? {
        return Ok(Some(why));
    }
    let keys: HashSet<_> = task.replaced(partition).map(|file| file.key.as_str()).collect();
    contested(source, &partition.folder, &keys, now).await
}

pub async fn plan_job(gate: &Gate, job: &Job) -> Result<Plan> {
    let request = job.request.clone().unwrap_or_default();
    let order = check_order(gate, &request, &job.principal).await?;
    require_known_columns(gate, None, &order).await?;
    plan_order(gate, job.id, order).await
}

async fn plan_order(gate: &Gate, job: Id, order: Order) -> Result<Plan> {
    let (policy, now, version) = (gate.store.policy().await?, gate.store.now(), gate.store.head().await?.version);
    let (rules, prefix, mut folders) = (&policy.rules, format!("{}/", order.dataset), BTreeSet::new());
    each_key(gate, &prefix, version, |key, _| match home(rules, &key) {
        Some((dataset, folder)) if dataset == order.dataset && !folders.contains(folder) => {
            folders.insert(folder.to_owned());
        }
        _ => {}
    })
    .await?;
    if folders.is_empty() {
        return Err(no_such_dataset(&order.dataset));
    }
    let partitions = folders.iter().map(|folder| &folder[prefix.len()..]);
    let folding = Folding::new(partitions, order.partition_by.as_deref())?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for folder in folders {
        groups.entry(format!("{}/{}", order.target(), folding.fold(&folder[prefix.len()..]))).or_default().push(folder);
    }
    let is_recent = |folder: &String| {
        order.window.zip(dated_until(rules, folder)).is_none_or(|(window, until)| until > now - window)
    };
    // Retention would drop such a partition again, and the two would take turns for ever.
    groups.retain(|folder, sources| {
        sources.iter().any(is_recent) && !(order.into.is_some() && rules.has_expired(folder, now))
    });
    let partitions = groups.into_iter().map(|(folder, sources)| Partition { folder, sources }).collect();
    require_same_folding(gate, &order, version).await?;
    let text_schema = text_schema(gate, &order).await?;
    Ok(Plan { job, order, folding, text_schema, partitions })
}

/// Two copies with different partitions in one folder would hold every row twice.
async fn require_same_folding(gate: &Gate, order: &Order, version: Version) -> Result<()> {
    let Some(into) = &order.into else { return Ok(()) };
    let by = order.partition_by.as_deref().map(Stamp::list);
    let files = files_where(gate, &format!("{into}/"), version, |key| key.name().starts_with(MERGED_NAME)).await?;
    let other = files.iter().filter_map(File::copied).find(|it| it.of == order.dataset && it.by != by).cloned();
    let Some(Copied { of, by, .. }) = other else { return Ok(()) };
    let how = by.map_or("without --partition-by".into(), |by| format!("with --partition-by {by}"));
    Err(Code::Conflict
        .because(format!("{into} holds a copy of {of} made {how}; do the same, or choose another prefix")))
}

pub async fn choose(gate: &Gate, plan: &Plan, partition: &Partition) -> Result<Task> {
    let (rows, policy, version) = (gate.store.rows(), gate.store.policy().await?, gate.store.head().await?.version);
    let (order, rules) = (&plan.order, &policy.rules);
    let mut files = files_in(gate, rules, &partition.folder, version).await?;
    let (count, content_sum) = (files.len() as u64, sum_of(files.iter().map(|file| file.content)));
    let mut task = Task { choice: Choice::default(), files: count, left: Vec::new(), version, content_sum };
    task.choice = if order.into.is_some() {
        let by = order.partition_by.as_deref().map(Stamp::list);
        let copied = Copied { of: order.dataset.clone(), by, through: version };
        files.retain(|file| file.copied().is_some_and(|it| it.of == copied.of));
        let (mut sources, mut lost) = (Vec::new(), BTreeSet::new());
        for folder in &partition.sources {
            sources.extend(files_in(gate, rules, folder, version).await?);
            lost.extend(lost_in(rows, rules, folder).await?);
        }
        let through = files.iter().filter_map(File::copied).map(|it| it.through).max();
        let is_stale = match through {
            Some(through) if lost.iter().any(|(since, until)| (since..until).contains(&&through)) => true,
            Some(through) => lacks_a_copy(rows, &partition.folder, &order.dataset, through).await?,
            None => false,
        };
        let is_stale = is_stale || has_other_types(gate, plan.text_schema.as_ref(), &files).await?;
        order.aim.copy(&partition.folder, &copied, sources, files, is_stale, plan.text_schema.is_some())
    } else {
        let grants = rules.file_grants(&partition.folder);
        for file in &mut files {
            let merged = merged_name(&partition.folder, plan.job, 0, extension(&file.key));
            file.barred = (!grants.allow_move(&file.key, &merged)).then_some(OTHER_READERS);
        }
        order.aim.in_place(files)
    };
    let unfit = std::mem::take(&mut task.choice.left).into_iter();
    task.left.extend(unfit.map(|(key, reason)| Left { key: key.into(), reason }));
    if task.choice.piles.is_empty() {
        return Ok(Task { choice: Choice::default(), ..task });
    }
    let mark = MARKS.row().bytes(&partition.folder).get(rows).await?.filter(|_| order.into.is_none());
    if let Some(mark) = mark.filter(|mark| mark.aim == order.aim && mark.content_sum.0 == content_sum.to_be_bytes()) {
        task.left.extend(mark.left);
    } else if let Some(reason) = reason_to_wait(rows, partition, &task, gate.store.now()).await? {
        task.left.push(Left { key: partition.folder.clone(), reason });
    } else {
        match admit_early(gate, plan, partition, &task).await {
            // A hold leaves its partition as it is, and fails no job.
            Err(held) if held.code == Code::ImmutableObject => {
                task.left.push(Left { key: partition.folder.clone(), reason: held.message })
            }
            admitted => return admitted.map(|()| task),
        }
    }
    Ok(Task { choice: Choice::default(), ..task })
}

/// Asks the rules, before any file is read, about what the commit would write and delete.
async fn admit_early(gate: &Gate, plan: &Plan, partition: &Partition, task: &Task) -> Result<()> {
    let mut changes: Vec<_> = task.replaced(partition).map(|file| (file.key.clone(), Op::Delete)).collect();
    for pile in &task.choice.piles {
        changes.push((output_key(pile, plan.job, 0)?, Op::Stage { size: None }));
    }
    let policy = gate.store.policy().await?;
    for (key, op) in changes {
        policy.permit(gate.store.rows(), &plan.order.by, &Address::main(key), op, gate.store.now()).await?;
    }
    Ok(())
}

/// Reads no file, so it cannot know which have schemas that will not merge.
pub async fn dry_run(gate: &Gate, mut job: Job, order: Order) -> Result<Job> {
    let plan = plan_order(gate, job.id, order).await?;
    let mut progress = Progress { partitions: plan.partitions.len() as u64, ..Progress::default() };
    for partition in &plan.partitions {
        let task = choose(gate, &plan, partition).await?;
        let sizes = task.choice.piles.iter().map(|pile| pile.files.iter().map(|file| file.size).sum::<u64>());
        let files_after = sizes.clone().map(|size| size.div_ceil(plan.aim().target_size).max(1)).sum();
        let replaced = task.replaced(partition).count() as u64;
        if files_after > 0 {
            let (partition, files) = (partition.folder.clone(), task.inputs().count() as u64);
            job.foresee(PlannedStep { partition, files, bytes: sizes.sum(), files_after });
            job.work.deleted += replaced;
        }
        progress.pass(task.files - replaced + files_after, task.left);
    }
    job.advance(progress);
    Ok(Job { state: JobState::Planned, ..job })
}

/// Whether an erasure has been asked for where this partition's files come from or go.
pub async fn is_erasing(gate: &Gate, partition: &Partition) -> Result<bool> {
    for folder in partition.sources.iter().chain([&partition.folder]) {
        if erasing(gate.store.rows(), folder).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn output_key(pile: &Pile, id: Id, number: usize) -> Result<ObjectKey> {
    ObjectKey::new(merged_name(&pile.folder, id, number, &pile.extension))
}

fn merged_name(folder: &str, id: Id, number: usize, extension: &str) -> String {
    format!("{folder}{MERGED_NAME}{id}-{number:05}{extension}")
}

/// Whether a plain compaction would now take files in any of the dataset's folders. It stops at the first.
pub async fn would_merge(gate: &Gate, dataset: &str, folders: Vec<String>) -> Result<bool> {
    let request = Compaction { dataset: dataset.to_owned(), ..Compaction::default() };
    let Ok(order) = unless_refused(check_order(gate, &request, &Principal::gateway()).await)? else { return Ok(false) };
    let partitions = folders.into_iter().map(|folder| Partition { folder, sources: Vec::new() }).collect();
    let plan = Plan { job: gate.store.new_id(), order, folding: Folding::default(), text_schema: None, partitions };
    for partition in &plan.partitions {
        if unless_refused(choose(gate, &plan, partition).await)?.is_ok_and(|task| !task.choice.piles.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}
