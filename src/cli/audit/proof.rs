//! Checkpoints and proofs: getting them from a gateway, and checking them without one.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Draft, read_text};
use crate::cli::client::NOTHING;
use crate::cli::output::{count, fields};
use crate::cli::{Context, Exit};
use crate::features::audit::{
    AnyCheckpoint, Checkpoint, Claim, Fact, PROOF_FORMAT, Proof, ProveConsistency, ProveFile, Proven, is_recorded_file,
};

/// Sign the head of the ledger, for you to keep and to verify against later
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lakegate audit checkpoint --out 2026-q2.json\n  \
    lakegate audit checkpoint --format note --out 2026-q2.note")]
pub struct TakeCheckpoint {
    /// Keep it where the gateway's operator cannot change it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[arg(long, value_enum, default_value = "json")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    /// A C2SP signed note, which tools for transparency logs read
    Note,
}

/// Write a proof of who recorded a file and when, which anyone can check offline
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lakegate audit prove raw/ledger.csv --out ledger.proof --checkpoint 2026-q2.json")]
pub struct Prove {
    key: String,
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Prove the file as it was at this checkpoint; otherwise the proof carries a new one
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

/// Write a proof that a later checkpoint continues the history of an earlier one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lakegate audit consistency 2026-q1.json 2026-q2.json --out q1-q2.proof")]
pub struct Consistency {
    /// The earlier checkpoint
    from: PathBuf,
    /// The later one; otherwise the proof carries a new one
    to: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

/// Check a proof with no gateway, bucket or key; exit 1 unless it holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lakegate audit check ledger.proof --checkpoint 2026-q2.json --file ledger.csv")]
pub struct Check {
    /// From `audit prove` or `audit consistency`
    proof: PathBuf,
    /// A checkpoint of the lake that you trust
    #[arg(long, value_name = "FILE")]
    checkpoint: PathBuf,
    /// Also check that this file has the bytes that were recorded
    #[arg(long, value_name = "LOCAL")]
    file: Option<PathBuf>,
}

/// Nothing is said of a file unless all of the check holds.
#[derive(Serialize)]
struct Checked {
    ok: bool,
    #[serde(flatten)]
    proven: Option<Proven>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl TakeCheckpoint {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let draft = Draft::beside(&self.out)?;
        let checkpoint: Checkpoint = cx.client()?.post("/audit/checkpoints", NOTHING).await?;
        let (text, remark) = match self.format {
            Format::Json => (serde_json::to_string_pretty(&checkpoint)? + "\n", String::new()),
            Format::Note => {
                let both = checkpoint.note.as_ref().zip(checkpoint.verifier_key.as_ref());
                let (note, key) = both.context("the gateway signs no notes; upgrade it")?;
                (note.to_string(), format!("\nIts verifier key is {key}"))
            }
        };
        draft.fill(text.as_bytes())?;
        cx.out.one(&checkpoint, |it| {
            let covers = it.note.as_ref().map(|note| format!(" It covers {}.", start_of_ledger(note.size)));
            format!(
                "Wrote a checkpoint of {} to {}.{}{remark}",
                it.version,
                self.out.display(),
                covers.unwrap_or_default()
            )
        })
    }
}

impl Prove {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let request =
            ProveFile { key: self.key, checkpoint: self.checkpoint.as_deref().map(read_checkpoint).transpose()? };
        fetch_proof(cx, "/audit/proofs", &request, &self.out).await
    }
}

impl Consistency {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let (from, to) = (read_checkpoint(&self.from)?, self.to.as_deref().map(read_checkpoint).transpose()?);
        fetch_proof(cx, "/audit/consistency-proofs", &ProveConsistency { from, to }, &self.out).await
    }
}

async fn fetch_proof(cx: &Context, route: &str, request: &impl Serialize, out: &Path) -> Result<()> {
    let draft = Draft::beside(out)?;
    let proof: Proof = cx.client()?.post(route, request).await?;
    // Without blanks, the file has no byte that could change unnoticed.
    draft.fill(&serde_json::to_vec(&proof)?)?;
    let mut written = json!({ "out": out.to_string_lossy(), "tree_size": proof.checkpoint.size });
    let subject = match &proof.claim {
        Claim::Includes { leaf, .. } => {
            let key = leaf.file.as_ref().map_or("", |file| &file.key);
            (written["key"], written["version"]) = (json!(key), json!(leaf.version));
            format!("{key}, as {} recorded it,", leaf.version)
        }
        Claim::Continues(_) => "consistency".to_owned(),
    };
    cx.out.one(&written, |_| format!("Wrote a proof of {subject} to {}.", out.display()))
}

impl Check {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let checkpoint = read_checkpoint(&self.checkpoint)?;
        let mut outcome = read_proof(&self.proof)?.and_then(|proof| proof.check(&checkpoint));
        if let (Ok(proven), Some(path)) = (&outcome, &self.file) {
            let Fact::File { file, .. } = &proven.fact else {
                anyhow::bail!(
                    "{} is a proof of consistency, and names no file; leave out --file",
                    self.proof.display()
                );
            };
            let compared = std::fs::File::open(path).and_then(|local| is_recorded_file(file, local));
            if !compared.with_context(|| format!("cannot read {}", path.display()))? {
                outcome = Err(format!("{} does not have the bytes that were recorded at {}", path.display(), file.key));
            }
        }
        let checked = Checked { ok: outcome.is_ok(), reason: outcome.as_ref().err().cloned(), proven: outcome.ok() };
        cx.out.one(&checked, |checked| match (&checked.proven, &checked.reason) {
            (Some(proven), _) => describe(proven, self.file.as_deref()),
            (_, reason) => format!("FAILED: the proof does not hold: {}", reason.as_deref().unwrap_or_default()),
        })?;
        if checked.ok { Ok(()) } else { Err(Exit(1).into()) }
    }
}

/// A note and a proof name no version. They count changes, of which one version can have many.
fn start_of_ledger(size: u64) -> String {
    format!("the ledger's first {}", count(size, "change"))
}

fn describe(proven: &Proven, local: Option<&Path>) -> String {
    let (lake, verdict) = (("Lake", proven.lake.to_string()), ("Verdict", "OK: the proof holds".to_owned()));
    let whose = if proven.carried { "the proof's own, signed by a key that yours vouches for" } else { "yours" };
    let checkpoint = ("Checkpoint", format!("{whose}; it covers {}", start_of_ledger(proven.tree_size)));
    match &proven.fact {
        Fact::File { version, file } => fields([
            lake,
            ("Key", file.key.clone()),
            ("SHA-256", file.sha256.clone()),
            ("Recorded", format!("by {} at {}, in {version}", file.principal, file.time)),
            checkpoint,
            ("Bytes", local.map_or("not compared; give --file".into(), |it| format!("those of {}", it.display()))),
            verdict,
        ]),
        Fact::Growth { old_tree_size } => {
            fields([lake, checkpoint, ("Continues", start_of_ledger(*old_tree_size)), verdict])
        }
    }
}

/// The inner error is that of a file that could be read, and is no intact proof.
fn read_proof(path: &Path) -> Result<Result<Proof, String>> {
    let text = read_text(path, "a file from `audit prove`")?;
    let format = serde_json::from_str::<Value>(&text).unwrap_or_default()["format"].as_u64().unwrap_or_default();
    ensure!(format <= PROOF_FORMAT.into(), "{} has format {format}; upgrade lakegate to read it", path.display());
    Ok(parse_proof(&text).ok_or_else(|| format!("{} is not a file from `audit prove`, or was edited", path.display())))
}

/// Another spelling of a value, such as a hash in capitals, is a change too.
fn parse_proof(text: &str) -> Option<Proof> {
    let value: Value = serde_json::from_str(text).ok()?;
    serde_json::from_str(text).ok().filter(|proof| json!(proof) == value)
}

pub(super) fn read_checkpoint(path: &Path) -> Result<AnyCheckpoint> {
    let what = "a file from `audit checkpoint`";
    let text = read_text(path, what)?;
    let checkpoint = match text.trim_start().starts_with('{') {
        true => serde_json::from_str(&text).map(AnyCheckpoint::Json).map_err(anyhow::Error::from),
        false => text.replace("\r\n", "\n").parse().map(AnyCheckpoint::Note).map_err(anyhow::Error::from),
    };
    let checkpoint = checkpoint.with_context(|| format!("{} is not {what}", path.display()))?;
    checkpoint.require_known_format()?;
    Ok(checkpoint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::audit::{checkpoint, prove_file};
    use crate::gate::testing::TestLake;

    #[tokio::test]
    async fn a_proof_or_a_note_with_any_one_byte_changed_is_refused() {
        let lake = TestLake::new(None).await;
        lake.put(&lake.root, "processed/a", b"x").await.unwrap();
        let note = checkpoint(&lake.gate, &lake.root).await.unwrap().note.unwrap();
        let request = ProveFile { key: "processed/a".into(), checkpoint: None };
        let proof = serde_json::to_vec(&prove_file(&lake.gate, &lake.root, request).await.unwrap()).unwrap();
        let holds = |[proof, note]: &[Vec<u8>; 2]| {
            let proof = str::from_utf8(proof).ok().and_then(parse_proof);
            let note = str::from_utf8(note).ok().and_then(|text| text.parse().ok());
            proof.zip(note).is_some_and(|(proof, note)| proof.check(&AnyCheckpoint::Note(note)).is_ok())
        };
        let intact = [proof, note.to_string().into_bytes()];
        assert!(holds(&intact));
        for (file, place) in (0..2).flat_map(|file| (0..intact[file].len()).map(move |place| (file, place))) {
            for bits in [0x01, 0x20] {
                let mut edited = intact.clone();
                edited[file][place] ^= bits;
                assert!(!holds(&edited), "{}", String::from_utf8_lossy(&edited[file]));
            }
        }
    }
}
