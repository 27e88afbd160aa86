//! `log`: what was changed, refused or read, oldest first.

use anyhow::Result;

use super::output::{Row, note, optional, time};
use super::{Context, trail};
use crate::api::log::{PrefixCheck, PrefixQuery};
use crate::gate::admin::LogLine;
use crate::gate::trail::{AccessRecord, LogQuery, Refusal, Request};
use crate::model::Time;
use crate::model::units::show_size;

/// List the recorded changes, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lakegate log raw/source=stripe/\n  \
    lakegate log --refused --principal stripe-ingest --from 2026-05-01\n  \
    lakegate log --reads raw/source=stripe/entity=customers/ --from 2026-04-01 --to 2026-04-30\n  \
    lakegate log --access-key \"$LEAKED_KEY\"\n  \
    lakegate log --reads --action all --follow --json")]
pub struct Log {
    /// List refused requests instead
    #[arg(long)]
    refused: bool,
    /// List reads and listings from the access log instead; with --action, that operation, or all
    #[arg(long, conflicts_with = "refused")]
    reads: bool,
    /// Only this key and the transactions begun with it; on its own, their changes and all their requests
    #[arg(long, value_name = "KEY")]
    access_key: Option<String>,
    /// Go on printing records as they are written
    #[arg(long, requires = "reads", conflicts_with = "to")]
    follow: bool,
    /// Start behind the record that had this cursor
    #[arg(long, value_name = "CURSOR", requires = "reads")]
    after: Option<String>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only keys that start with this
    prefix: Option<String>,
    /// Only this principal
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Only this action, such as put or delete
    #[arg(long)]
    action: Option<String>,
    /// From this RFC 3339 time, or the start of this day in UTC
    #[arg(long, value_name = "TIME", value_parser = start_of)]
    from: Option<Time>,
    /// Up to this RFC 3339 time, or the end of this day in UTC
    #[arg(long, value_name = "TIME", value_parser = end_of)]
    to: Option<Time>,
}

impl Filter {
    pub fn query(self) -> LogQuery {
        let Self { prefix, principal, action, from, to } = self;
        LogQuery { prefix, principal, action, from, to, ..LogQuery::default() }
    }
}

impl Log {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let client = cx.client()?;
        let query = LogQuery { access_key: self.access_key, after: self.after, ..self.filter.query() };
        if let Some(prefix) = query.prefix.clone() {
            client.get::<PrefixCheck>("/prefix", &PrefixQuery { prefix }).await?.warning.inspect(|it| note(it));
        }
        if self.refused {
            cx.out.pages(client.pages::<Refusal>("/refusals", &query)).await
        } else if self.follow {
            cx.out.pages(trail::follow(&client, query)).await
        } else if self.reads {
            cx.out.pages(client.pages::<AccessRecord>("/reads", &query)).await
        } else if query.access_key.is_some() {
            let requests = LogQuery { action: query.action.clone().or(Some("all".to_owned())), ..query.clone() };
            cx.out.pages(trail::of_key(&client, &query, &requests)).await
        } else {
            cx.out.pages(client.pages::<LogLine>("/log", &query)).await
        }
    }
}

/// Parses the start of a period.
pub fn start_of(text: &str) -> Result<Time, &'static str> {
    time_or_day(text, "00:00:00")
}

/// Parses the end of a period.
pub fn end_of(text: &str) -> Result<Time, &'static str> {
    time_or_day(text, "23:59:59.999999999")
}

fn time_or_day(text: &str, time_of_day: &str) -> Result<Time, &'static str> {
    let time = text.parse().or_else(|_| format!("{text}T{time_of_day}Z").parse());
    time.map_err(|_| "write a day (2026-05-01) or a time with its zone (2026-05-01T12:00:00Z)")
}

impl Row for LogLine {
    const HEADER: &[&str] = &["VERSION", "TIME", "PRINCIPAL", "ACTION", "SIZE", "WHAT"];
    const NONE: &str = "No recorded change matches.";

    fn cells(&self) -> Vec<String> {
        let bucket = self.bucket.as_ref().map(|name| format!("s3://{name}/")).unwrap_or_default();
        let key = self.key.as_ref().map(|key| format!("{bucket}{key}"));
        vec![
            self.version.to_string(),
            time(self.time),
            self.principal.to_string(),
            self.action.clone(),
            optional(self.size.map(show_size)),
            optional(key.or_else(|| self.detail.clone())),
        ]
    }
}

impl Row for Refusal {
    const HEADER: &[&str] = &["TIME", "PRINCIPAL", "OPERATION", "CODE", "KEY"];
    const NONE: &str = "No refusal matches.";

    fn cells(&self) -> Vec<String> {
        let Request { time: at, principal, action, key, .. } = self.request.clone();
        vec![time(at), principal.to_string(), action, self.label(), key]
    }

    fn remark(&self) -> &str {
        &self.message
    }
}

impl Row for AccessRecord {
    const HEADER: &[&str] = &["TIME", "PRINCIPAL", "ACCESS KEY", "ADDRESS", "OPERATION", "OUTCOME", "KEY"];
    const NONE: &str = "No request in the access log matches.";

    fn cells(&self) -> Vec<String> {
        let Request { time: at, principal, access_key, address, action, key, .. } = self.request.clone();
        vec![time(at), principal.to_string(), access_key, address, action, self.outcome.clone(), key]
    }
}
