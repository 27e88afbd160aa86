//! Two weeks in the life of a small lake, played through the S3 endpoint and the JSON API like any other client.

use anyhow::{Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _};
use http::Method;
use jiff::civil::Date;
use serde_json::{Value, json};

use super::files;
use crate::api::signature::KeyPair;
use crate::cli::client::{Client, NOTHING, segment};
use crate::gate::{Begun, Committed, NewKey};

pub const TAG: &str = "before-backfill";
const DAYS: usize = 14;
/// From this day on, charges have one more column.
const RISK_SCORE_DAY: usize = 9;
/// The small files that the streaming job leaves in each day's partition.
const BATCHES: u64 = 12;
const UPLOADS_AT_ONCE: usize = 16;

type File = (String, Vec<u8>);

/// Fills the lake, and gives the version after its last commit.
pub async fn play(root: &Client, today: Date) -> Result<Committed> {
    let dates: Vec<Date> = today.series(jiff::Span::new().days(-1)).take(DAYS).collect();
    let days: Vec<(usize, Date)> = dates.into_iter().rev().enumerate().collect();
    let etl = user(root, "etl").await?;
    ingest(root, &days).await?;

    let charges = |&(day, date): &(usize, Date)| files::charges(day, date, day >= RISK_SCORE_DAY);
    let table = |day @ &(_, date): &(usize, Date), rows: usize| {
        let rows: Vec<_> = charges(day).into_iter().take(rows).collect();
        Ok((format!("{}part-0.parquet", partition("transactions", date)), files::parquet(&rows)?))
    };
    // The first run catches only the start of today, which a backfill then puts right.
    let first = days.iter().map(|day| table(day, if day.1 == today { 30 } else { usize::MAX }));
    let source = [charges_key(today)];
    job(&etl, json!({ "message": "Build transactions" }), &source, first.collect::<Result<_>>()?).await?;
    root.post::<Value>("/tags", &json!({ "name": TAG })).await?;

    let views = days[DAYS - 4..].iter().flat_map(|day| (0..BATCHES).map(move |batch| (day, batch)));
    let views = views.map(|(&(day, date), batch)| {
        let key = format!("{}batch-{batch:03}.parquet", partition("page_views", date));
        Ok((key, files::parquet(&files::page_views(day, batch))?))
    });
    job(&etl, json!({ "message": "Stream page views" }), &[views_key(today)], views.collect::<Result<_>>()?).await?;

    let backfill = json!({ "replace": [partition("transactions", today)], "message": "Backfill today's transactions" });
    let committed = job(&etl, backfill, &source, vec![table(&days[DAYS - 1], usize::MAX)?]).await?;
    make_mistakes(root, today).await?;
    Ok(committed)
}

async fn ingest(root: &Client, days: &[(usize, Date)]) -> Result<()> {
    let stripe = user(root, "stripe-ingest").await?;
    let salesforce = user(root, "salesforce-ingest").await?;
    let web = user(root, "web-ingest").await?;
    let customers = raw("stripe", "customers", days[0].1, "customers.jsonl.gz");
    put(&stripe, (customers, files::gzipped_lines(&files::customers())?)).await?;
    for &(day, date) in days {
        let charges = files::gzipped_lines(&files::charges(day, date, day >= RISK_SCORE_DAY))?;
        let views: Vec<_> = (0..BATCHES).flat_map(|batch| files::page_views(day, batch)).collect();
        tokio::try_join!(
            put(&stripe, (charges_key(date), charges)),
            put(&salesforce, (raw("salesforce", "accounts", date, "accounts.csv"), files::accounts_csv(day))),
            put(&web, (views_key(date), files::gzipped_lines(&views)?)),
        )?;
    }
    Ok(())
}

/// An overwrite of raw, a key off the layout, and a read that is denied.
async fn make_mistakes(root: &Client, today: Date) -> Result<()> {
    let (stripe, analyst) = (user(root, "stripe-ingest").await?, user(root, "bi").await?);
    s3(&stripe, Method::PUT, (charges_key(today), b"{}".into()), 403).await?;
    s3(&stripe, Method::PUT, (raw("stripe", "Refunds", today, "refunds.jsonl"), b"{}".into()), 400).await?;
    s3(&analyst, Method::GET, (raw("stripe", "customers", today, "customers.jsonl.gz"), Vec::new()), 403).await
}

/// A transaction that reads `sources`, which makes them its lineage, and writes `files`.
async fn job(owner: &Client, options: Value, sources: &[String], files: Vec<File>) -> Result<Committed> {
    let Begun { id, access_key, secret_key, .. } = owner.post("/transactions", &options).await?;
    let job = owner.with_key(KeyPair { access_key, secret_key });
    for source in sources {
        s3(&job, Method::GET, (source.clone(), Vec::new()), 200).await?;
    }
    futures::stream::iter(files).map(Ok).try_for_each_concurrent(UPLOADS_AT_ONCE, |file| put(&job, file)).await?;
    owner.post(&format!("/transactions/{id}/commit"), NOTHING).await
}

async fn user(root: &Client, principal: &str) -> Result<Client> {
    let NewKey { access_key, secret_key, .. } = root.post("/keys", &json!({ "principal": principal })).await?;
    Ok(root.with_key(KeyPair { access_key, secret_key }))
}

async fn put(client: &Client, file: File) -> Result<()> {
    s3(client, Method::PUT, file, 200).await
}

async fn s3(client: &Client, method: Method, (key, body): File, expected: u16) -> Result<()> {
    let path = key.split('/').fold("/lake".to_owned(), |path, name| format!("{path}/{}", segment(name)));
    let reply = client.send(method, &path, NOTHING, body).await?;
    let (status, text) = (reply.status(), reply.text().await?);
    ensure!(status == expected, "the demo's request for {key} got {status} and not {expected}: {text}");
    Ok(())
}

fn raw(source: &str, entity: &str, date: Date, file: &str) -> String {
    format!("raw/source={source}/entity={entity}/ingestion_date={date}/{file}")
}

pub fn charges_key(date: Date) -> String {
    raw("stripe", "charges", date, "page=00000.jsonl.gz")
}

fn views_key(date: Date) -> String {
    raw("web", "page_views", date, "views.jsonl.gz")
}

fn partition(table: &str, date: Date) -> String {
    format!("processed/{table}/{}/", date.strftime("year=%Y/month=%m/day=%d"))
}
