//! `catalog`: work on a stopped gateway's catalog. It opens the stores itself, and calls no API.

use anyhow::Result;
use serde_json::json;

use super::Context;
use super::output::count;
use crate::server::DataFolder;
use crate::store::kv::{Engine, move_catalog};

/// Work on the catalog of a gateway that is stopped
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  lakegate catalog move --to postgres://lakegate@db/lake")]
pub enum Catalog {
    /// Move the embedded catalog in the data folder to PostgreSQL, so that several gateways can share it
    #[command(
        after_help = "Example:\n  lakegate catalog move --data /var/lib/lakegate --to postgres://lakegate@db/lake"
    )]
    Move {
        /// A database that holds no catalog yet
        #[arg(long, env = "LAKEGATE_TO", hide_env_values = true, value_name = "URL")]
        to: String,
    },
}

impl Catalog {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let Self::Move { to } = self;
        // Parsed here, because a usage error would repeat the URL with its password.
        let to: Engine = to.parse()?;
        let data = &cx.connection.data;
        let _held = data.is_dir().then(|| DataFolder::claim(data)).transpose()?;
        let rows = move_catalog(data, &to).await?;
        cx.out.one(&json!({ "rows": rows, "catalog": to.to_string() }), |_| {
            let rows = count(rows, "row");
            format!("Moved {rows} to {to}. Start each gateway with that --catalog, and the same backing and secrets.")
        })
    }
}
