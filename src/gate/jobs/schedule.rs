//! Starts the jobs that the rules ask for. When each last ran is stored, so restarts neither repeat nor starve one.

use std::time::Duration;

use sha2::{Digest as _, Sha256};

use super::obstacle::owner_of;
use super::{Compaction, Job, JobKind, QUEUE, enqueue, row_of};
use crate::gate::Gate;
use crate::model::units::show_duration;
use crate::model::{Principal, Result, Time};
use crate::rules::{Rules, Schedule};
use crate::store::catalog::{Row, Table};
use crate::store::datasets::DATASETS;

/// By the hash of what a schedule does; retention has the row without one.
const LAST_RUN: Table<Time> = Table::new("job-schedule");

fn last_run(schedule: &Schedule) -> Row<Time> {
    let Schedule { datasets, cluster_by, into, target_size, .. } = schedule;
    let what = serde_json::json!([datasets, cluster_by, into, target_size, schedule.window.map(show_duration)]);
    LAST_RUN.row().bytes(Sha256::digest(what.to_string()))
}

impl Gate {
    /// Queues a job for each dataset of each schedule that is due.
    pub async fn queue_due_compactions(&self) -> Result<()> {
        let (policy, now) = (self.store.policy().await?, self.store.now());
        for schedule in policy.rules.schedules() {
            if last_run(schedule).get(self.store.rows()).await?.is_some_and(|last| now < last + schedule.every) {
                continue;
            }
            let datasets = self.datasets_of(&policy.rules, schedule).await?;
            let mut tx = self.store.begin().await?;
            tx.require_leader().await?;
            let mut waiting = Vec::new();
            for id in QUEUE.row().all(&tx).await? {
                waiting.extend(row_of(id).get(&tx).await?.and_then(|job| job.request));
            }
            for dataset in datasets {
                let job = Job::new(JobKind::Compact, &dataset, &Principal::gateway(), now);
                let request = Compaction {
                    dataset,
                    cluster_by: schedule.cluster_by.clone(),
                    target_size: schedule.target_size.map(|size| size.to_string()),
                    into: schedule.into.clone(),
                    window: schedule.window.map(show_duration),
                    ..Compaction::default()
                };
                if !waiting.contains(&request) {
                    enqueue(&mut tx, &Job { request: Some(request), ..job })?;
                }
            }
            last_run(schedule).put(&mut tx, &now)?;
            tx.finish().await?;
        }
        Ok(())
    }

    /// A dataset that is named outright fails visibly if it cannot be compacted. One that a `*` matches is passed over.
    async fn datasets_of(&self, rules: &Rules, schedule: &Schedule) -> Result<Vec<String>> {
        let (rows, mut pages, mut names) = (self.store.rows(), DATASETS.row().pages(), Vec::new());
        while let Some(page) = pages.next(rows).await? {
            for name in page.into_iter().map(|found| found.value.name) {
                let folder = format!("{name}/");
                if schedule.datasets.contains(&name)
                    || schedule.covers(&name)
                        && rules.require_rewritable(&folder).is_ok()
                        && owner_of(rows, &folder).await?.is_none()
                {
                    names.push(name);
                }
            }
        }
        Ok(names)
    }

    /// The first pass comes `every` after the rules first ask for retention, which leaves time for a dry run.
    pub async fn expire_if_due(&self, every: Duration) -> Result<()> {
        let (policy, now) = (self.store.policy().await?, self.store.now());
        let wanted = policy.rules.zones().iter().any(|zone| zone.expire_after.is_some());
        match LAST_RUN.row().get(self.store.rows()).await? {
            Some(last) if wanted && now >= last + every => {
                drop(self.expire_as(&Principal::gateway(), "", false).await?)
            }
            last if last.is_some() == wanted => return Ok(()),
            _ => {}
        }
        let mut tx = self.store.begin().await?;
        LAST_RUN.row().set(&mut tx, wanted.then_some(&now))?;
        tx.finish().await
    }
}
