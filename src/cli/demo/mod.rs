//! `demo`: a throwaway lake with something in it. It ignores the variables of `serve`, so it cannot touch a real lake.

mod clock;
mod files;
mod receiver;
mod requests;
mod story;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde_json::json;

use self::clock::Lagging;
use self::receiver::Receiver;
use self::story::Story;
use super::client::Client;
use super::output::fields;
use super::serve::quoted;
use super::{Context, progress, status};
use crate::api::signature::REGION;
use crate::model::{Clock as _, SystemClock, Time, Version};
use crate::server::{self, Options, Server, Signals};

/// Start a throwaway lake with sample data, and print things to try
///
/// It takes its root key from LAKEGATE_ROOT_ACCESS_KEY and LAKEGATE_ROOT_SECRET_KEY, or makes one and prints it.
/// Ctrl-C stops it and deletes everything in it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lakegate demo --listen 127.0.0.1:9100")]
pub struct Demo {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, env = "LAKEGATE_LISTEN", default_value = server::DEFAULT_LISTEN, value_name = "HOST:PORT")]
    listen: String,
}

impl Demo {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let mut signals = Signals::watch()?;
        let folder = tempfile::Builder::new().prefix("lakegate-demo-").tempdir();
        let folder = folder.context("cannot make a temporary folder; set TMPDIR to a writable one")?;
        let rules = folder.path().join("rules.toml");
        let receiver = Receiver::start().await?;
        std::fs::write(&rules, include_str!("rules.toml").replace("{receiver}", &receiver.url()))?;
        let options = Options::local(self.listen, rules, receiver.address.to_string())?;
        server::logging::init(&options.logging);
        let now = SystemClock.now();
        let clock = Arc::new(Lagging::at(story::beginning(now)?));
        let server = Server::start(&options, folder.path(), clock.clone()).await?;

        let shown = tokio::select! {
            Err(error) = show(cx, &server, &receiver, &clock, now) => Err(error),
            _ = signals.next() => Ok(()),
        };
        server.stop(&mut signals).await.and(shown)
    }
}

async fn show(cx: &Context, server: &Server, receiver: &Receiver, clock: &Lagging, now: Time) -> Result<()> {
    let spinner = progress::spinner("Filling the lake");
    let root = Client::new(&server.endpoint, server.root.pair.clone(), None)?;
    let mut story = Story::begin(root.clone()).await?;
    let advance = async |time| {
        clock.advance_to(time);
        Ok(server.gate.follow_clock().await?)
    };
    let obstacle = Path::new(&server.backing).join(story::STUCK);
    let version = story.play(now, &obstacle, advance).await?;
    status::fetch(&root, true, &spinner).await?;
    drop(spinner);

    // A secret that the user chose may be in use elsewhere, so only a generated one is shown.
    let key = &server.root.pair;
    let secret = std::env::var(server::ROOT_SECRET_KEY).ok().is_none_or(|given| given != key.secret_key);
    let secret = secret.then_some(key.secret_key.as_str());
    let facts = json!({
        "endpoint": server.endpoint,
        "console": server.console(),
        "access_key": key.access_key,
        "secret_key": secret,
        "receiver": receiver.url(),
    });
    cx.out.one(&facts, |_| tour(server, secret, version, &story.charges_key(), &receiver.url(), &obstacle))
}

fn tour(
    server: &Server,
    secret: Option<&str>,
    version: Version,
    raw_key: &str,
    receiver: &str,
    obstacle: &Path,
) -> String {
    let (stuck, obstacle) = (story::STUCK, quoted(&obstacle.to_string_lossy()));
    let (endpoint, access_key, tag) = (&server.endpoint, quoted(&server.root.pair.access_key), story::TAG);
    let secret = secret.map_or_else(|| format!("${}", server::ROOT_SECRET_KEY), str::to_owned);
    let facts = fields([
        ("  Console", server.console()),
        ("  Access key", server.root.pair.access_key.clone()),
        ("  Secret key", secret.clone()),
    ]);
    format!(
        "The demo lake is ready.

{facts}

Things to try, in another shell:

  export LAKEGATE_ENDPOINT={endpoint} LAKEGATE_ACCESS_KEY={access_key} LAKEGATE_SECRET_KEY={secret}
  export AWS_ENDPOINT_URL={endpoint} AWS_DEFAULT_REGION={REGION}
  export AWS_ACCESS_KEY_ID=$LAKEGATE_ACCESS_KEY AWS_SECRET_ACCESS_KEY=$LAKEGATE_SECRET_KEY
  aws s3 ls s3://lake/processed/
  lakegate log --refused
  lakegate rules who raw/source=stripe/entity=customers/
  lakegate rules explain root delete {raw_key}
  lakegate diff {tag} {version} processed/transactions/
  lakegate restore processed/transactions/ --at {tag}
  lakegate dataset show raw/source=stripe/entity=charges
  lakegate dataset health processed/page_views
  lakegate compact processed/page_views
  lakegate audit verify --deep

A Spark job died with two of its three files in place, and published nothing:

  lakegate txn list

A webhook sends each commit under processed/ to a receiver, which lists the latest:

  curl --noproxy 127.0.0.1 {receiver}

The key {stuck} cannot settle, because a socket lies at its path in the bucket:

  lakegate status
  rm {obstacle}
  lakegate status --wait

Ctrl-C stops the demo and deletes its files."
    )
}
