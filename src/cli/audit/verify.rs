//! `audit verify`: through a gateway, or straight from the bucket.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use futures::TryStreamExt as _;
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncBufReadExt as _;
use tokio::sync::watch;

use super::proof::read_checkpoint;
use super::{Draft, read_text};
use crate::api::audit::{PROGRESS_EVERY, VerifyEvent};
use crate::cli::client::NOTHING;
use crate::cli::output::{Row, count, fields, note};
use crate::cli::{Context, Exit, progress};
use crate::features::audit::{Bookmark, Verdict, Verify, VerifyProgress, verify_bucket};
use crate::model::SystemClock;
use crate::model::units::{parse_rate, show_size};
use crate::store::backing::{self, Access};
use crate::store::catalog::Finding;

/// Check the ledger's chain and entries, the catalog and the backing store; exit 1 on any finding
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lakegate audit verify\n  \
    lakegate audit verify raw/ --deep --rate 200MB --resume progress.json\n  \
    lakegate audit verify --backing s3://company-lake --checkpoint 2026-q2.json")]
pub struct Command {
    /// Only files whose keys start with this; the ledger is always checked whole
    prefix: Option<String>,
    /// Hash every file's bytes again
    #[arg(long)]
    deep: bool,
    /// The most to read in a second, such as 200MB
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    rate: Option<u64>,
    /// Keep a deep run's progress in this file, and go on from it if it is there
    #[arg(long, value_name = "FILE", requires = "deep")]
    resume: Option<PathBuf>,
    /// Replay only the entries after the ledger's signed snapshot
    #[arg(long, conflicts_with_all = ["checkpoint", "backing"])]
    from_snapshot: bool,
    /// Also check that the ledger still leads through this checkpoint
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Ask no gateway, and read this folder or bucket instead; read access is enough
    #[arg(long, value_name = "URL")]
    backing: Option<String>,
    /// Put the verdict in the ledger, as a scheduled run does
    #[arg(long, conflicts_with_all = ["backing", "prefix"])]
    record: bool,
}

/// What `--resume` keeps.
#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    /// The lake and the prefix.
    scope: String,
    bookmark: Bookmark,
}

/// Shows progress, and saves it.
struct Follower<'a> {
    bar: ProgressBar,
    resume: Option<&'a Path>,
    saved: Saved,
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let (prefix, resume) = (self.prefix.unwrap_or_default(), self.resume.as_deref());
        let lake = self.backing.clone().map_or_else(|| cx.client().map(|client| client.endpoint()), Ok)?;
        let mut saved = Saved { format: 1, scope: format!("{lake} {prefix}"), bookmark: Bookmark::default() };
        if let Some(path) = resume.filter(|path| path.exists()) {
            let earlier = read_saved(path)?;
            ensure!(
                earlier.scope == saved.scope,
                "{} is of a run on {:?}; name a new file",
                path.display(),
                earlier.scope
            );
            note("Resuming: the files that were already hashed are checked by size and ETag.");
            saved = earlier;
        }
        let checkpoint = self.checkpoint.as_deref().map(read_checkpoint).transpose()?;
        let (deep, rate, record, bookmark) = (self.deep, self.rate, self.record, Some(saved.bookmark.clone()));
        let request = Verify {
            prefix,
            deep,
            rate,
            checkpoint,
            record,
            resume: bookmark,
            from_snapshot: self.from_snapshot,
            ..Verify::default()
        };

        let mut follower = Follower { bar: progress::spinner("Checking the ledger"), resume, saved };
        let verdict = match &self.backing {
            Some(url) => from_bucket(url, request, &mut follower).await?,
            None => from_gateway(cx, &request, &mut follower).await?,
        };
        drop(follower);
        if let Some(path) = resume.filter(|path| path.exists()) {
            std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        show(cx, &verdict).await?;
        if verdict.ok { Ok(()) } else { Err(Exit(1).into()) }
    }
}

async fn from_gateway(cx: &Context, request: &Verify, follower: &mut Follower<'_>) -> Result<Verdict> {
    let reply = cx.client()?.call(Method::POST, "/audit/verify/stream", NOTHING, serde_json::to_vec(request)?).await?;
    let mut lines = tokio_util::io::StreamReader::new(reply.bytes_stream().map_err(std::io::Error::other)).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match serde_json::from_str(&line).context("the gateway's reply is not one that this lakegate knows")? {
            VerifyEvent::Progress(progress) => follower.follow(progress)?,
            VerifyEvent::Verdict(verdict) => return Ok(*verdict),
            VerifyEvent::Error(problem) => return Err(problem.into()),
        }
    }
    bail!("the gateway's reply broke off before the verdict; run it again (a deep run goes on with --resume)")
}

async fn from_bucket(url: &str, request: Verify, follower: &mut Follower<'_>) -> Result<Verdict> {
    let backing = backing::open(url, Access::ReadOnly).await?;
    let (sender, progress) = watch::channel(VerifyProgress::default());
    let mut run = tokio::spawn(async move { verify_bucket(backing, Arc::new(SystemClock), &request, &sender).await });
    loop {
        if let Ok(verdict) = tokio::time::timeout(PROGRESS_EVERY, &mut run).await {
            return Ok(verdict??);
        }
        follower.follow(progress.borrow().clone())?;
    }
}

impl Follower<'_> {
    fn follow(&mut self, progress: VerifyProgress) -> Result<()> {
        if let Some(total) = progress.total_bytes {
            if self.bar.length().is_none() {
                let template = "{msg} {wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left";
                self.bar.set_style(ProgressStyle::with_template(template)?);
            }
            self.bar.set_length(total);
            self.bar.set_position(progress.bytes.max(progress.hashed_bytes));
        }
        self.bar.set_message(match progress.files {
            0 => format!("Checking the ledger: {}", count(progress.segments, "segment")),
            files => format!("Checked {}", count(files, "file")),
        });
        if let Some(path) = self.resume.filter(|_| progress.bookmark.through > self.saved.bookmark.through) {
            self.saved.bookmark = progress.bookmark;
            Draft::beside(path)?.fill(&serde_json::to_vec(&self.saved)?)?;
        }
        Ok(())
    }
}

fn read_saved(path: &Path) -> Result<Saved> {
    let what = "the progress of `audit verify --resume`";
    serde_json::from_str(&read_text(path, what)?).with_context(|| format!("{} is not {what}", path.display()))
}

async fn show(cx: &Context, verdict: &Verdict) -> Result<()> {
    if !cx.out.json {
        if !verdict.findings.is_empty() {
            cx.out.list(verdict.findings.clone()).await?;
            cx.out.line("")?;
        }
        if let Some(erased) = verdict.erased.as_ref().filter(|erased| !erased.is_empty()) {
            cx.out.list(erased.iter().map(|key| ErasedKey(key)).collect()).await?;
            cx.out.line("")?;
        }
        if !verdict.acknowledged.is_empty() {
            cx.out.list(verdict.acknowledged.clone()).await?;
            cx.out.line("")?;
        }
    }
    cx.out.one(verdict, |verdict| {
        let unless_zero = |number: u64, what: &str| {
            if number > 0 { format!("{} {what}", count(number, "file")) } else { String::new() }
        };
        let how = if verdict.deep { "by SHA-256" } else { "by size and ETag" };
        let reach = match verdict.vouches_for_later {
            true => "its key vouches for later entries too",
            false if verdict.finding_count() > 0 => "keep it, since it shows what the ledger was",
            false => "it does not vouch for later entries, so take a new one",
        };
        let gone = verdict.erased.as_ref().map_or(0, Vec::len) as u64 + verdict.more_erased;
        let outcome = match verdict.finding_count() {
            0 if gone > 0 => format!(
                "OK: no finding, but {} erased or acknowledged since the checkpoint",
                count(gone, "immutable file")
            ),
            0 if !verdict.acknowledged.is_empty() => {
                format!("OK: no finding, but {} acknowledged", verdict.acknowledged.len())
            }
            0 => "OK: no finding".to_owned(),
            findings => format!("FAILED: {}", count(findings, "finding")),
        };
        fields([
            ("Ledger", format!("{} in {}", verdict.version, count(verdict.segments, "segment"))),
            (
                "Started from",
                Some(verdict.started_from)
                    .filter(|from| from.0 > 0)
                    .map(|from| format!("the snapshot at {from}"))
                    .unwrap_or_default(),
            ),
            ("Checkpoint", verdict.checkpoint.map(|version| format!("{version}; {reach}")).unwrap_or_default()),
            ("Checked", format!("{} ({}) {how}", count(verdict.checked, "file"), show_size(verdict.bytes))),
            ("Old versions", unless_zero(verdict.old_versions, "kept as history")),
            ("No SHA-256", unless_zero(verdict.unhashed, "known only by size and ETag; run `lakegate adopt --hash`")),
            ("Unchecked", unless_zero(verdict.archived, "archived")),
            ("Unchecked", unless_zero(verdict.migrating, "written directly under migrating prefixes")),
            ("Unchecked", unless_zero(verdict.settling, "being written")),
            ("Access log", verdict.access_log.as_ref().map_or_else(|| "not checked".to_owned(), ToString::to_string)),
            ("Warning", super::unrebuildable(&verdict.acknowledged).unwrap_or_default()),
            ("Verdict", outcome),
        ])
    })
}

#[derive(Serialize)]
struct ErasedKey<'a>(&'a str);

impl Row for ErasedKey<'_> {
    const HEADER: &'static [&'static str] = &["ERASED OR ACKNOWLEDGED SINCE THE CHECKPOINT"];
    const NONE: &'static str = "No immutable file has gone.";

    fn cells(&self) -> Vec<String> {
        vec![self.0.to_owned()]
    }
}

impl Row for Finding {
    const HEADER: &[&str] = &["FINDING", "KEY", "DETAIL"];
    const NONE: &str = "No finding.";

    fn cells(&self) -> Vec<String> {
        vec![self.kind.to_string(), self.key.clone(), self.detail.clone()]
    }
}
