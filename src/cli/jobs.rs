//! `compact`, `expire` and `jobs`. The work runs in the server; these start it and watch it.

use anyhow::{Context as _, Result};

use super::client::{Client, NOTHING, segment};
use super::output::{Row, count, fields, note, time};
use super::{Context, Exit, duration, progress};
use crate::api::jobs::JobQuery;
use crate::features::jobs::{Compaction, CopyFormat, Expiry, Job, JobKind, JobState, PlannedStep};
use crate::model::units::{parse_size, show_size};

/// Merge a dataset's small files, and sort them if asked
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lakegate compact processed/transactions --cluster-by merchant_id\n  \
    lakegate compact raw/source=stripe/entity=charges --into processed/charges --format parquet\n  \
    lakegate compact processed/sales --into processed/sales_v2 --partition-by none --cluster-by date,merchant_id")]
pub struct Compact {
    /// As `dataset list` shows it
    name: String,
    /// Sort each partition by these columns, so that queries on them skip most files
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cluster_by: Vec<String>,
    /// The size of the new files [default: the dataset's, or 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    target_size: Option<String>,
    /// Write a copy there and leave the dataset as it is; later runs take only new files
    #[arg(long, value_name = "PREFIX")]
    into: Option<String>,
    /// The partition keys that the copy keeps; the others become columns
    #[arg(long, value_name = "COLUMNS|none", value_delimiter = ',', requires = "into")]
    partition_by: Option<Vec<String>>,
    /// Convert JSON and CSV, so that the copy is an Iceberg table
    #[arg(long, ignore_case = true, requires = "into")]
    format: Option<CopyFormat>,
    /// Only partitions whose date is at most this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    window: Option<String>,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the job is queued
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
}

fn size(text: &str) -> crate::model::Result<String> {
    parse_size(text).map(|_| text.to_owned())
}

impl Compact {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let Self { name: dataset, cluster_by, target_size, into, partition_by, format, window, dry_run, no_wait } =
            self;
        let is_none = |keys: &[String]| matches!(keys, [only] if only.eq_ignore_ascii_case("none"));
        let partition_by = partition_by.map(|keys| if is_none(&keys) { Vec::new() } else { keys });
        let request = Compaction { dataset, cluster_by, target_size, into, partition_by, format, window, dry_run };
        let client = cx.client()?;
        let job = client.post("/compact", &request).await?;
        conclude(cx, if no_wait { job } else { follow(&client, job).await? }).await
    }
}

/// Drop the partitions that are older than their zone's expire_after
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lakegate expire --dry-run\n  lakegate expire processed/transactions")]
pub struct Expire {
    /// Only partitions in this folder
    prefix: Option<String>,
    /// List them, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Expire {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let spinner = progress::spinner("Looking for expired partitions");
        let job = cx.client()?.post("/expire", &Expiry { prefix: self.prefix, dry_run: self.dry_run }).await?;
        drop(spinner);
        conclude(cx, job).await
    }
}

/// List compactions and expiries, with their progress and outcome
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lakegate jobs")]
pub struct Jobs {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the jobs, newest first
    #[command(after_help = "Example:\n  lakegate jobs list --json")]
    List,
    /// Show one job, and what it left
    #[command(after_help = "Example:\n  lakegate jobs show 019de1a4c2f07b3e9a41d6c85f20e7b1 --wait")]
    Show {
        /// As `jobs` shows it
        id: String,
        /// Wait for it to end, and exit with 1 unless it ends well
        #[arg(long)]
        wait: bool,
    },
    /// Stop a job; the partitions that it has finished stay so
    #[command(after_help = "Example:\n  lakegate jobs cancel 019de1a4c2f07b3e9a41d6c85f20e7b1")]
    Cancel {
        /// As `jobs` shows it
        id: String,
    },
}

impl Jobs {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let client = cx.client()?;
        match self.command.unwrap_or(Command::List) {
            Command::List => cx.out.pages(client.pages::<Job>("/jobs", NOTHING)).await,
            Command::Show { id, wait } => {
                let job = client.get(&format!("/jobs/{}", segment(&id)), NOTHING).await?;
                if wait { conclude(cx, follow(&client, job).await?).await } else { show(cx, &job).await }
            }
            Command::Cancel { id } => {
                show(cx, &client.post(&format!("/jobs/{}/cancel", segment(&id)), NOTHING).await?).await
            }
        }
    }
}

async fn follow(client: &Client, mut job: Job) -> Result<Job> {
    let (bar, id) = (progress::styled("{msg} {wide_bar} {pos}/{len} partitions ({elapsed})", "Queued"), job.id);
    while job.state.is_active() {
        let next = client.get(&format!("/jobs/{id}"), &JobQuery { wait: true }).await;
        job = next.with_context(|| {
            format!("the job goes on in the server; follow it with `lakegate jobs show {id} --wait`")
        })?;
        if job.state == JobState::Running {
            bar.set_message("Compacting");
            bar.set_length(job.progress.partitions);
            bar.set_position(job.progress.partitions_done);
        }
    }
    Ok(job)
}

async fn conclude(cx: &Context, job: Job) -> Result<()> {
    show(cx, &job).await?;
    if matches!(job.state, JobState::Failed | JobState::Cancelled) {
        note(&format!("error: {}", job.error.as_deref().unwrap_or("the job was cancelled")));
        return Err(Exit(1).into());
    }
    Ok(())
}

async fn show(cx: &Context, job: &Job) -> Result<()> {
    if !cx.out.json && !job.plan.is_empty() {
        cx.out.list(job.plan.clone()).await?;
    }
    cx.out.one(job, |job| {
        let (left, kept) = (&job.progress.left, job.state != JobState::Planned);
        let unlisted = job.progress.left_count - left.len() as u64;
        let facts = [
            ("Job", if kept { format!("{} ({})", job.id, job.state) } else { String::new() }),
            (if kept { "Outcome" } else { "Plan" }, outcome(job)),
            ("Last commit", job.work.version.map(|version| version.to_string()).unwrap_or_default()),
        ];
        let left = left.iter().map(|left| ("Left", format!("{}: {}", left.key, left.reason)));
        let rest = (unlisted > 0).then(|| ("Left", format!("and {unlisted} more")));
        fields(facts.into_iter().chain(left).chain(rest))
    })
}

fn outcome(job: &Job) -> String {
    let (work, progress) = (&job.work, &job.progress);
    let (files, bytes) = (count(work.files_taken, "file"), show_size(work.bytes_taken));
    let changed = count(work.partitions_changed, "partition");
    match (job.state, job.kind) {
        (JobState::Queued, _) => "waiting for its turn".into(),
        (JobState::Running, _) => {
            format!("{} of {}", progress.partitions_done, count(progress.partitions, "partition"))
        }
        _ if let Some(error) = &job.error => error.clone(),
        (_, JobKind::Compact) if work.partitions_changed == 0 && progress.left_count > 0 => {
            "no partition changes, because of what is left".into()
        }
        (_, JobKind::Compact) if work.partitions_changed == 0 => "nothing to compact".into(),
        (_, JobKind::Expire) if work.files_taken == 0 => "nothing to expire".into(),
        (_, JobKind::Compact) => format!("{files} ({bytes}) into {}, in {changed}", work.files_written),
        (_, JobKind::Expire) => format!("drop {changed}: {files} ({bytes})"),
    }
}

impl Row for Job {
    const HEADER: &[&str] = &["ID", "KIND", "STATE", "CREATED", "BY", "DATASET", "LEFT", "OUTCOME"];
    const NONE: &str = "No jobs yet. Start one with `lakegate compact NAME`.";

    fn cells(&self) -> Vec<String> {
        let by = if self.scheduled { "schedule".to_owned() } else { self.principal.to_string() };
        let dataset = if self.dataset.is_empty() { "-".to_owned() } else { self.dataset.clone() };
        let (id, left) = (self.id.to_string(), self.progress.left_count.to_string());
        vec![id, self.kind.to_string(), self.state.to_string(), time(self.created), by, dataset, left, outcome(self)]
    }
}

impl Row for PlannedStep {
    const HEADER: &[&str] = &["FILES", "SIZE", "AFTER", "PARTITION"];
    const NONE: &str = "Nothing to do.";

    fn cells(&self) -> Vec<String> {
        vec![self.files.to_string(), show_size(self.bytes), self.files_after.to_string(), self.partition.clone()]
    }
}
