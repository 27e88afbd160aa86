//! `adopt`: recording the files that a bucket already has.

use anyhow::Result;
use serde::Serialize;

use super::client::Client;
use super::output::{Row, count, note};
use super::{Context, progress};
use crate::api::migration::{self, OffLayoutQuery};
use crate::features::migration::{Adopted, HashQuery, Hashed, OffLayout};
use crate::model::units::{parse_rate, show_size};

/// The off-layout keys that the summary for people names.
const KEYS_SHOWN: usize = 20;

/// Record the files already in the bucket, where they lie; run it again to resume
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lakegate adopt\n  lakegate adopt raw/ --hash --rate 50MiB\n  \
    lakegate adopt --off-layout")]
pub struct Adopt {
    /// Only keys that start with this
    #[arg(default_value = "", hide_default_value = true)]
    prefix: String,
    /// Then read each file that has no SHA-256, and record it
    #[arg(long)]
    hash: bool,
    /// The most bytes that --hash reads in a second [default: 100MiB]
    #[arg(long, value_name = "SIZE", requires = "hash", value_parser = parse_rate)]
    rate: Option<u64>,
    /// Adopt nothing; list the recorded files whose keys do not fit the rules
    #[arg(long, conflicts_with = "hash")]
    off_layout: bool,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    adopted: Adopted,
    hashed: u64,
    hashed_bytes: u64,
    /// The files that `--hash` could not read.
    unhashed: u64,
}

impl Adopt {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let client = cx.client()?;
        if self.off_layout {
            let query = OffLayoutQuery { prefix: self.prefix, after: None };
            return cx.out.pages(client.pages::<OffLayout>("/off-layout", &query)).await;
        }
        let adopted = self.adopt(&client).await?;
        let hashed = if self.hash { self.hash(&client).await? } else { Hashed::default() };
        warn(&adopted, &hashed);
        let summary = Summary { adopted, hashed: hashed.hashed, hashed_bytes: hashed.bytes, unhashed: hashed.unhashed };
        cx.out.one(&summary, |summary| self.describe(summary))
    }

    async fn adopt(&self, client: &Client) -> Result<Adopted> {
        let (spinner, mut total) = (progress::spinner("Listing the bucket"), Adopted::default());
        while !total.done {
            total.add(client.post("/adopt", &migration::Adopt { prefix: self.prefix.clone() }).await?);
            let (seen, bytes) = (count(total.seen, "file"), show_size(total.bytes));
            spinner.set_message(format!("Listed {seen}, adopted {} ({bytes})", total.adopted));
        }
        Ok(total)
    }

    async fn hash(&self, client: &Client) -> Result<Hashed> {
        let (spinner, mut total) = (progress::spinner("Hashing"), Hashed::default());
        let mut query = HashQuery { prefix: self.prefix.clone(), after: None, rate: self.rate };
        loop {
            let step: Hashed = client.post("/adopt/hash", &query).await?;
            total.hashed += step.hashed;
            total.bytes += step.bytes;
            total.unhashed += step.unhashed;
            spinner.set_message(format!("Hashed {} ({})", count(total.hashed, "file"), show_size(total.bytes)));
            query.after = step.next;
            if query.after.is_none() {
                return Ok(total);
            }
        }
    }

    fn describe(&self, Summary { adopted, hashed, hashed_bytes, .. }: &Summary) -> String {
        let (files, bytes) = (count(adopted.adopted, "file"), show_size(adopted.bytes));
        let mut lines = vec![format!("Adopted {files} ({bytes}) of {} listed.", adopted.seen)];
        if adopted.off_layout > 0 {
            lines.push(format!("Off the layout: {}. `lakegate adopt --off-layout` says why.", adopted.off_layout));
            let keys = adopted.off_layout_keys.iter().take(KEYS_SHOWN);
            lines.extend(keys.map(|key| format!("  {}", key.replace('\n', "\\n"))));
        }
        if self.hash {
            lines.push(format!("Hashed {} ({}).", count(*hashed, "file"), show_size(*hashed_bytes)));
        }
        lines.join("\n")
    }
}

fn warn(adopted: &Adopted, hashed: &Hashed) {
    let left = [
        (adopted.changed, "changed or removed since being recorded, which adoption never accepts"),
        (adopted.skipped, "skipped: the key was erased, is held in a merged file, or is not valid"),
        (hashed.unhashed, "not hashed, being archived or changed"),
    ];
    for (files, why) in left.into_iter().filter(|(files, _)| *files > 0) {
        note(&format!("warning: {} {why}; see `lakegate audit verify`", count(files, "file")));
    }
}

impl Row for OffLayout {
    const HEADER: &[&str] = &["KEY", "SIZE", "REASON"];
    const NONE: &str = "Every recorded file there fits the rules.";

    fn cells(&self) -> Vec<String> {
        vec![self.key.clone(), show_size(self.size), self.reason.clone()]
    }
}
