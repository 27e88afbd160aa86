//! The demo's made-up files. They depend only on their arguments, so every demo holds the same rows.

use std::io::Write as _;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use flate2::{Compression, write::GzEncoder};
use jiff::civil::Date;
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use crate::model::Hash;

const CUSTOMERS: u64 = 60;
const MERCHANTS: [&str; 6] = ["books", "coffee", "garden", "music", "shoes", "toys"];
const COUNTRIES: [&str; 5] = ["BR", "DE", "IN", "JP", "US"];
const PAGES: [&str; 4] = ["/", "/cart", "/pricing", "/search"];

/// A number below `limit` that looks random.
fn pick(what: &str, day: usize, row: u64, limit: u64) -> u64 {
    let hash = Hash::of(format!("{what} {day} {row}").as_bytes()).0;
    u64::from(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])) % limit
}

fn one_of<const N: usize>(choices: [&'static str; N], day: usize, row: u64) -> &'static str {
    choices[pick(choices[0], day, row, N as u64) as usize]
}

pub fn charges(day: usize, date: Date, with_risk: bool) -> Vec<Value> {
    let charge = |row| {
        let mut charge = json!({
            "id": format!("ch_{day:02}{row:04}"),
            "customer_id": format!("cus_{}", pick("customer", day, row, CUSTOMERS)),
            "merchant": one_of(MERCHANTS, day, row),
            "amount": 200 + pick("amount", day, row, 20_000),
            "created": format!("{date}T{:02}:{:02}:00Z", pick("hour", day, row, 24), row % 60),
        });
        if with_risk {
            charge["risk_score"] = pick("risk", day, row, 100).into();
        }
        charge
    };
    (0..120 + pick("charges", day, 0, 160)).map(charge).collect()
}

pub fn customers() -> Vec<Value> {
    let customer = |row| {
        let (id, email) = (format!("cus_{row}"), format!("customer{row}@example.com"));
        json!({ "customer_id": id, "email": email, "country": one_of(COUNTRIES, 0, row) })
    };
    (0..CUSTOMERS).map(customer).collect()
}

pub fn page_views(day: usize, batch: u64) -> Vec<Value> {
    let view = |row| {
        let (visitor, millis) = (pick("visitor", day, row, 500), 40 + pick("load", day, row, 900));
        json!({ "visitor_id": visitor, "page": one_of(PAGES, day, row), "load_ms": millis })
    };
    (batch * 25..(batch + 1) * 25).map(view).collect()
}

/// How many batches of page views one round of a day brings: the site is quiet at night.
pub fn traffic(day: usize, round: usize) -> u64 {
    1 + pick("traffic", day, round as u64, 2) + [0, 1, 3, 1][round % 4]
}

pub fn revenue(charges: &[Value]) -> Result<Vec<u8>> {
    let total = |merchant| {
        let amounts = charges.iter().filter(|it| it["merchant"] == merchant).filter_map(|it| it["amount"].as_u64());
        json!({ "merchant": merchant, "amount": amounts.sum::<u64>() })
    };
    parquet(&MERCHANTS.map(total))
}

pub fn accounts_csv(day: usize) -> Vec<u8> {
    let line = |row| format!("acc_{row},{},{}\n", one_of(COUNTRIES, 0, row), 5 + pick("seats", day, row, 200));
    format!("account_id,country,seats\n{}", (0..40).map(line).collect::<String>()).into()
}

pub fn gzipped_lines(rows: &[Value]) -> Result<Vec<u8>> {
    let mut file = GzEncoder::new(Vec::new(), Compression::fast());
    rows.iter().try_for_each(|row| writeln!(file, "{row}"))?;
    Ok(file.finish()?)
}

/// The first row's fields become the columns, each of text or of whole numbers.
pub fn parquet(rows: &[Value]) -> Result<Vec<u8>> {
    let first = rows.first().and_then(Value::as_object).into_iter().flatten();
    let batch = RecordBatch::try_from_iter(first.map(|(name, sample)| -> (_, ArrayRef) {
        let values = rows.iter().map(|row| &row[name]);
        if sample.is_string() {
            (name, Arc::new(values.map(Value::as_str).collect::<StringArray>()))
        } else {
            (name, Arc::new(values.map(Value::as_i64).collect::<Int64Array>()))
        }
    }))?;
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}
