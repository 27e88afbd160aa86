"""aggregate.py DAY...: writes those days of fct_merchant_daily. `txn run` gives DuckDB its endpoint and its key."""

import os
import sys
from datetime import date

import duckdb

if "DUCKDB_S3_ENDPOINT" not in os.environ:
    sys.exit("Run this through refresh.py, which puts it under `lakegate txn run`.")

db = duckdb.connect()
db.load_extension(os.environ.get("DUCKDB_HTTPFS", "httpfs"))
db.execute("SET s3_url_style = 'path'")
for day in map(date.fromisoformat, sys.argv[1:]):
    payments = f"s3://lake/processed/payments/ingestion_date={day}/*.parquet"
    # A day whose payments have all gone is left empty.
    if db.execute("FROM glob(?)", [payments]).fetchone():
        db.execute(f"""
            COPY (
                SELECT merchant_id,
                       count(*) AS payments,
                       sum(amount_cents)::BIGINT AS gross_cents,
                       coalesce(sum(amount_cents) FILTER (refunded), 0)::BIGINT AS refunded_cents
                FROM '{payments}'
                GROUP BY merchant_id
                ORDER BY merchant_id
            ) TO 's3://lake/gold/fct_merchant_daily/day={day}/data.parquet'
        """)
