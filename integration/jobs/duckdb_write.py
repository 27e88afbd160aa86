"""duckdb_write.py URL HTTPFS: writes two partitions, with the endpoint and key that it finds in its environment."""

import os
import sys

import duckdb

url, httpfs = sys.argv[1:]
# Without this variable DuckDB would turn to AWS.
assert os.environ["DUCKDB_S3_ENDPOINT"].startswith("127.0.0.1:")
db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.load_extension(httpfs)
db.execute("SET s3_url_style = 'path'")
load = "FROM (VALUES (1, '2026-05-01'), (2, '2026-05-02')) load(id, ingestion_date)"
db.execute(f"COPY ({load}) TO '{url}' (FORMAT parquet, PARTITION_BY (ingestion_date))")
assert db.execute(f"SELECT count(*) FROM '{url}/*/*.parquet'").fetchone() == (2,)
