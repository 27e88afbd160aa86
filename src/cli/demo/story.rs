//! Two weeks in the life of a small lake, played through the S3 endpoint and the JSON API like any other client.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt as _, TryStreamExt as _};
use http::Method;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::files;
use super::requests::{File, put, s3, spark_job};
use crate::api::signature::KeyPair;
use crate::cli::client::{Client, NOTHING};
use crate::features::status::Status;
use crate::gate::Committed;
use crate::gate::admin::NewKey;
use crate::gate::transaction::Begun;
use crate::model::{Time, Version};

pub const TAG: &str = "before-backfill";
/// The key that cannot settle.
pub const STUCK: &str = "sandbox/forecast/accounts.csv";
const DAYS: usize = 14;
/// The jobs run this many times a day.
const ROUNDS: usize = 4;
const ROUND: Duration = Duration::from_hours(24 / ROUNDS as u64);
/// From this day on, charges have one more column.
const RISK_SCORE_DAY: usize = 9;
/// From this day on, the Salesforce job uses a wrong path, so its dataset goes stale.
const BROKEN_DAY: usize = 11;
/// The small files that the streaming job leaves in each day's partition.
const BATCHES: u64 = 12;
const UPLOADS_AT_ONCE: usize = 16;
/// The jobs end this long before the present, so that the clock can skip the pauses between the tries of a key.
const EPILOGUE: Duration = Duration::from_mins(20);
const SKIP: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The midnight at which a story that ends at `now` begins.
pub fn beginning(now: Time) -> Result<Time> {
    let midnight = Offset::UTC.to_timestamp(Offset::UTC.to_datetime(now - EPILOGUE).start_of_day())?;
    Ok(midnight - ROUND * (ROUNDS * (DAYS - 1)) as u32)
}

pub struct Story {
    root: Client,
    stripe: Client,
    salesforce: Client,
    web: Client,
    etl: Client,
    analyst: Client,
    /// How many days have passed, and the date.
    day: usize,
    date: Date,
}

impl Story {
    pub async fn begin(root: Client) -> Result<Self> {
        Ok(Self {
            stripe: user(&root, "stripe-ingest").await?,
            salesforce: user(&root, "salesforce-ingest").await?,
            web: user(&root, "web-ingest").await?,
            etl: user(&root, "etl").await?,
            analyst: user(&root, "bi").await?,
            root,
            day: 0,
            date: Date::ZERO,
        })
    }

    /// Plays up to `now`, having the lake's clock `advance` as it goes, and gives the version of the backfill.
    /// `obstacle` is the path of [`STUCK`] in the backing folder.
    pub async fn play(
        &mut self,
        now: Time,
        obstacle: &Path,
        advance: impl AsyncFn(Time) -> Result<()>,
    ) -> Result<Version> {
        let times = std::iter::successors(Some(beginning(now)?), |time| Some(*time + ROUND));
        for (round, time) in times.take_while(|time| *time <= now - EPILOGUE).enumerate() {
            advance(time).await?;
            (self.day, self.date) = (round / ROUNDS, Offset::UTC.to_datetime(time).date());
            self.run_jobs(round % ROUNDS).await?;
        }
        advance(now - EPILOGUE).await?;
        let backfill = self.work_on_tables().await?;
        self.run_spark().await?;
        self.describe().await?;
        self.govern().await?;
        self.write_behind(obstacle).await?;
        let mut time = now - EPILOGUE;
        while time < now && self.root.get::<Status>("/status", NOTHING).await?.stuck_count == 0 {
            tokio::time::sleep(LOOK_EVERY).await;
            time += SKIP;
            advance(time).await?;
        }
        advance(Time::MAX).await?;
        self.make_mistakes().await?;
        Ok(backfill.version)
    }

    async fn run_jobs(&self, round: usize) -> Result<()> {
        let (day, date) = (self.day, self.date);
        for batch in 0..files::traffic(day, round) {
            let views = files::gzipped_lines(&files::page_views(day, round as u64 * BATCHES + batch))?;
            put(&self.web, (raw("web", "page_views", date, &format!("{round}-{batch}.jsonl.gz")), views)).await?;
        }
        match round {
            0 => {
                put(&self.stripe, (self.charges_key(), files::gzipped_lines(&self.charges())?)).await?;
                // Today's run catches only the first few charges, which a backfill later puts right.
                let rows = if day == DAYS - 1 { 30 } else { usize::MAX };
                self.build_transactions(json!({ "message": "Daily transactions" }), rows).await?;
            }
            1 => {
                let (entity, status) = if day < BROKEN_DAY { ("accounts", 200) } else { ("Accounts", 400) };
                let file = (raw("salesforce", entity, date, "accounts.csv"), files::accounts_csv(day));
                s3(&self.salesforce, Method::PUT, file, status).await?;
            }
            2 if day % 7 == 0 => {
                put(&self.stripe, (self.customers_key(), files::gzipped_lines(&files::customers())?)).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn work_on_tables(&self) -> Result<Committed> {
        let today = partition("transactions", self.date);
        self.root.post::<Value>("/tags", &json!({ "name": TAG })).await?;
        let backfill = json!({ "replace": [today], "message": "Backfill today's transactions" });
        let committed = self.build_transactions(backfill, usize::MAX).await?;

        // Two streaming jobs leave small files. One table is compacted, and the other is left for the user.
        let views = raw("web", "page_views", self.date, "0-0.jsonl.gz");
        for (table, days, message) in [("page_views", 4, "Stream page views"), ("sessions", 1, "Stream sessions")] {
            let mut small = Vec::new();
            for (back, date) in self.date.series(jiff::Span::new().days(-1)).take(days).enumerate() {
                for batch in 0..BATCHES {
                    let key = format!("{}batch-{batch:03}.parquet", partition(table, date));
                    small.push((key, files::parquet(&files::page_views(self.day - back, batch))?));
                }
            }
            self.job(json!({ "message": message }), &views, small).await?;
        }
        self.etl.post::<Value>("/compact", &json!({ "dataset": "processed/sessions" })).await?;

        let revenue =
            || Ok::<_, anyhow::Error>(("processed/revenue/part-0.parquet".into(), files::revenue(&self.charges())?));
        self.job(json!({ "message": "Revenue by merchant" }), &format!("{today}part-0.parquet"), vec![revenue()?])
            .await?;
        let refresh = json!({ "replace": ["processed/revenue/"], "message": "Refresh revenue", "ttl": "24h" });
        put(&begin_job(&self.etl, refresh).await?.1, revenue()?).await?;
        Ok(committed)
    }

    /// Yesterday's run becomes one commit. Today's dies on the way, and stays an open transaction.
    async fn run_spark(&self) -> Result<()> {
        for (job, date, completed) in [(1, self.date.yesterday()?, 3), (2, self.date, 2)] {
            let file = |task| {
                let rows = files::page_views(self.day + job as usize, task);
                Ok((format!("date={date}/part-{task:05}.parquet"), files::parquet(&rows)?))
            };
            let files = (0..3).map(file).collect::<Result<_>>()?;
            spark_job(&self.etl, "processed/visits/", job, files, completed).await?;
        }
        Ok(())
    }

    /// Commits a file whose own path in the backing folder was taken after its upload.
    async fn write_behind(&self, obstacle: &Path) -> Result<()> {
        let notebooks = user(&self.root, "notebooks").await?;
        let (path, job) = begin_job(&notebooks, json!({ "message": "Forecast of seats" })).await?;
        put(&job, (STUCK.to_owned(), files::accounts_csv(self.day))).await?;
        obstruct(obstacle)?;
        notebooks.post::<Value>(&format!("{path}/commit"), NOTHING).await.map(drop)
    }

    async fn describe(&self) -> Result<()> {
        let described = [
            ("raw/source=stripe/entity=charges", "payments", "Card charges, as Stripe exports them", "2d"),
            ("raw/source=salesforce/entity=accounts", "sales-ops", "A daily snapshot of every account", "1d"),
            ("raw/source=web/entity=page_views", "web", "Events from the site", "12h"),
            ("processed/transactions", "data-platform", "One row for each charge", "2d"),
            ("processed/revenue", "finance", "One row for each merchant", ""),
        ];
        for (name, owner, comment, freshness) in described {
            let facts = json!({ "name": name, "owner": owner, "comment": comment, "freshness": freshness });
            self.root.post::<Value>("/datasets/set", &facts).await?;
        }
        // Against the usual target, every file of so small a lake would count as too small.
        for (name, size) in [("processed/transactions", "16KiB"), ("raw/source=stripe/entity=charges", "6KiB")] {
            self.root.post::<Value>("/datasets/set", &json!({ "name": name, "target_size": size })).await?;
        }
        let upstream = ["processed/transactions", "raw/source=salesforce/entity=accounts"];
        let outside = json!({ "name": "warehouse:analytics.fct_orders", "owner": "analytics", "upstream": upstream });
        self.root.post::<Value>("/datasets/set", &outside).await.map(drop)
    }

    /// A delegated grant, a hold, an erasure that awaits its second principal, and a verification.
    async fn govern(&self) -> Result<()> {
        let grant = json!({ "to": ["marketing"], "allow": ["list", "read"], "on": ["raw/source=web/*"] });
        user(&self.root, "web-lead").await?.post::<Value>("/grants", &grant).await?;
        let hold = json!({ "prefix": "raw/source=salesforce/", "reason": "Contract dispute 2041" });
        self.root.post::<Value>("/holds", &hold).await?;
        let customers = "raw/source=stripe/entity=customers/";
        let erasure = json!({ "prefix": customers, "where": "customer_id=cus_42", "reason": "Privacy request 118" });
        user(&self.root, "privacy").await?.post::<Value>("/erasures", &erasure).await?;
        let auditor = user(&self.root, "auditor").await?;
        auditor.post::<Value>("/audit/verify", &json!({ "deep": true, "record": true })).await.map(drop)
    }

    /// An overwrite of raw, and a read that is denied.
    async fn make_mistakes(&self) -> Result<()> {
        s3(&self.stripe, Method::PUT, (self.charges_key(), b"{}".into()), 403).await?;
        s3(&self.analyst, Method::GET, (self.customers_key(), Vec::new()), 403).await
    }

    async fn build_transactions(&self, options: Value, rows: usize) -> Result<Committed> {
        let rows: Vec<_> = self.charges().into_iter().take(rows).collect();
        let file = (format!("{}part-0.parquet", partition("transactions", self.date)), files::parquet(&rows)?);
        self.job(options, &self.charges_key(), vec![file]).await
    }

    /// A transaction that reads `source`, which makes that its lineage, and writes `files`.
    async fn job(&self, options: Value, source: &str, files: Vec<File>) -> Result<Committed> {
        let (path, job) = begin_job(&self.etl, options).await?;
        s3(&job, Method::GET, (source.to_owned(), Vec::new()), 200).await?;
        futures::stream::iter(files).map(Ok).try_for_each_concurrent(UPLOADS_AT_ONCE, |file| put(&job, file)).await?;
        self.etl.post(&format!("{path}/commit"), NOTHING).await
    }

    fn charges(&self) -> Vec<Value> {
        files::charges(self.day, self.date, self.day >= RISK_SCORE_DAY)
    }

    pub fn charges_key(&self) -> String {
        raw("stripe", "charges", self.date, "page=00000.jsonl.gz")
    }

    fn customers_key(&self) -> String {
        raw("stripe", "customers", self.date, "customers.jsonl.gz")
    }
}

/// The transaction's path in the API, and a client with its key.
async fn begin_job(owner: &Client, options: Value) -> Result<(String, Client)> {
    let Begun { id, access_key, secret_key, .. } = owner.post("/transactions", &options).await?;
    Ok((format!("/transactions/{id}"), owner.with_key(KeyPair { access_key, secret_key })))
}

async fn user(root: &Client, principal: &str) -> Result<Client> {
    let NewKey { access_key, secret_key, .. } = root.post("/keys", &json!({ "principal": principal })).await?;
    Ok(root.with_key(KeyPair { access_key, secret_key }))
}

/// Leaves a socket at `path`. No file can be opened there, even by root, whom a read-only folder would not stop.
fn obstruct(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    // To bind one would fail under a long TMPDIR.
    #[cfg(target_os = "linux")]
    rustix::fs::mknodat(rustix::fs::CWD, path, rustix::fs::FileType::Socket, 0o600.into(), 0)?;
    #[cfg(not(target_os = "linux"))]
    std::os::unix::net::UnixListener::bind(path)?;
    Ok(())
}

fn raw(source: &str, entity: &str, date: Date, file: &str) -> String {
    format!("raw/source={source}/entity={entity}/ingestion_date={date}/{file}")
}

fn partition(table: &str, date: Date) -> String {
    format!("processed/{table}/{}/", date.strftime("year=%Y/month=%m/day=%d"))
}
