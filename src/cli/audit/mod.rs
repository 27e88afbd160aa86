//! `audit`: an auditor's commands. A file that one of them writes appears whole or not at all.

mod export;
mod proof;
mod verify;

use std::io::{Read as _, Write as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use tempfile::NamedTempFile;

use super::log::{end_of, start_of};
use super::output::{Row, time};
use super::{Context, progress};
use crate::api::audit::Acknowledge;
use crate::api::report::{ACKNOWLEDGED_HEADER, VERDICT_HEADER};
use crate::features::report::ReportQuery;
use crate::gate::Page;
use crate::model::Time;
use crate::store::catalog::Acknowledged;
use crate::store::ledger::segment;

/// A checkpoint, a proof or a bookmark is far smaller; a larger file was named by mistake.
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// Prove that the lake is as its ledger says
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  lakegate audit verify --deep")]
pub enum Audit {
    Verify(verify::Command),
    Checkpoint(proof::TakeCheckpoint),
    Prove(proof::Prove),
    Consistency(proof::Consistency),
    Check(proof::Check),
    /// Verify the lake, and write a report on a period as one HTML page; exit 1 if it has findings
    #[command(after_help = "Example:\n  lakegate audit report --from 2026-04-01 --to 2026-06-30 --out q2.html")]
    Report {
        /// Only keys that start with this
        prefix: Option<String>,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// From this RFC 3339 time, or the start of this day in UTC
        #[arg(long, value_name = "TIME", value_parser = start_of)]
        from: Option<Time>,
        /// Up to this RFC 3339 time, or the end of this day in UTC
        #[arg(long, value_name = "TIME", value_parser = end_of)]
        to: Option<Time>,
        /// Hash every file's bytes again for the verdict
        #[arg(long)]
        deep: bool,
    },
    Export(export::Command),
    /// Record the explanation of a finding, so that it stays in reports but no longer fails verification
    #[command(after_help = "Example:\n  lakegate audit acknowledge raw/lost.csv --reason 'disk fault, ticket 4411'")]
    Acknowledge {
        /// As `audit verify` names it. A missing file is taken out of listings
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        /// Why; it stays in the ledger
        #[arg(long)]
        reason: String,
    },
}

impl Audit {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Verify(command) => command.run(cx).await,
            Self::Checkpoint(command) => command.run(cx).await,
            Self::Prove(command) => command.run(cx).await,
            Self::Consistency(command) => command.run(cx).await,
            Self::Check(command) => command.run(cx),
            Self::Report { prefix, out, from, to, deep } => {
                let (draft, spinner) = (Draft::beside(&out)?, progress::spinner("Verifying"));
                let query = ReportQuery { prefix: prefix.unwrap_or_default(), from, to, deep };
                let reply = cx.client()?.call(http::Method::GET, "/audit/report", &query, Vec::new()).await?;
                let ok = reply.headers().get(VERDICT_HEADER).is_some_and(|verdict| verdict == "ok");
                let has_exceptions = reply.headers().get(ACKNOWLEDGED_HEADER).is_some_and(|number| number != "0");
                draft.fill(&reply.bytes().await.context("the report broke off")?)?;
                drop(spinner);
                let verdict = match (ok, has_exceptions) {
                    (true, false) => "nothing fails verification",
                    (true, true) => "nothing fails verification but what was acknowledged",
                    (false, _) => "verification FAILED",
                };
                let written = serde_json::json!({ "out": out.to_string_lossy(), "ok": ok });
                cx.out.one(&written, |_| format!("Wrote the report to {}: {verdict}.", out.display()))?;
                if ok { Ok(()) } else { Err(super::Exit(1).into()) }
            }
            Self::Export(command) => command.run(cx).await,
            Self::Acknowledge { keys, reason } => {
                let (client, mut all) = (cx.client()?, Vec::new());
                let outcome = async {
                    for key in keys {
                        let body = Acknowledge { key, reason: reason.clone() };
                        all.extend(client.post::<Page<Acknowledged>>("/audit/acknowledgements", &body).await?.items);
                    }
                    Ok(())
                }
                .await;
                // Those before a key that failed are on the record for good.
                if outcome.is_ok() || !all.is_empty() {
                    unrebuildable(&all).iter().for_each(|warning| super::output::note(&format!("warning: {warning}")));
                    cx.out.list(all).await?;
                }
                outcome
            }
        }
    }
}

/// An acknowledgement quiets a segment's finding, and gives a rebuild nothing to go on.
fn unrebuildable(acknowledged: &[Acknowledged]) -> Option<String> {
    let mut broken = acknowledged.iter().map(|it| &it.finding.key).filter(|key| segment::number(key).is_some());
    broken.next().map(|key| format!("a rebuild of the catalog stops at {key}; restore it, and back the catalog up"))
}

impl Row for Acknowledged {
    const HEADER: &[&str] = &["ACKNOWLEDGED", "KEY", "TIME", "BY", "REASON"];
    const NONE: &str = "Nothing was acknowledged.";

    fn cells(&self) -> Vec<String> {
        let Self { finding, reason, principal, .. } = self;
        vec![finding.kind.to_string(), finding.key.clone(), time(self.time), principal.to_string(), reason.clone()]
    }
}

/// The text of a small file, which must be `what`, without a byte order mark.
fn read_text(path: &Path, what: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(SMALL_FILE_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8 text; it must be {what}, saved as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A file that takes its name when it is whole. Making it first shows a bad path before any work is done.
struct Draft<'a> {
    file: NamedTempFile,
    path: &'a Path,
}

impl<'a> Draft<'a> {
    fn beside(path: &'a Path) -> Result<Self> {
        use std::os::unix::fs::PermissionsExt as _;
        let is_special = path.metadata().is_ok_and(|there| !there.is_file());
        anyhow::ensure!(!is_special, "{} is not a plain file; name one to write", path.display());
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let file = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)).tempfile_in(folder);
        Ok(Self { file: file.with_context(|| format!("cannot write {}", path.display()))?, path })
    }

    fn fill(mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| format!("cannot write {}", self.path.display()))?;
        self.publish()
    }

    fn publish(self) -> Result<()> {
        let published = self.file.as_file().sync_all().and_then(|()| Ok(self.file.persist(self.path)?));
        published.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
