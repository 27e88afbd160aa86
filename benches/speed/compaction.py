"""Compacts 2,000 small Parquet files in 20 partitions on a local folder, beside DuckDB's COPY of the same files."""

import argparse
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from speed.load import spread, table
from speed.servers import lakegate

FILES = 2000
PARTITIONS = 20
TABLE = "processed/orders"


def generate(folder: Path, rows: int) -> list[Path]:
    db, files = duckdb.connect(), []
    for number in range(FILES):
        file = folder / f"day={number % PARTITIONS}" / f"{number}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        db.execute(f"""
            COPY (
                SELECT id, 'm' || hash(id) % 500 AS merchant, (hash(id, 1) % 50000 / 100)::DECIMAL(12, 2) AS amount,
                       TIMESTAMP '2026-05-01' + to_seconds(id) AS created, md5(id::VARCHAR) AS reference
                FROM range({number * rows}, {(number + 1) * rows}) ids(id)
            ) TO '{file}'
        """)
        files.append(file)
    return files


def with_duckdb(source: Path, clustered: bool) -> float:
    """Both write Snappy. DuckDB syncs nothing and hashes nothing."""
    db, target = duckdb.connect(), source.with_name("copied")
    query = f"FROM '{source}/*/*.parquet'" + (" ORDER BY merchant" if clustered else "")
    began = time.perf_counter()
    db.execute(f"COPY ({query}) TO '{target}' (FORMAT parquet, PARTITION_BY (day))")
    seconds = time.perf_counter() - began
    shutil.rmtree(target)
    return seconds


def with_lakegate(source: Path, files: list[Path], clustered: bool) -> tuple[float, float]:
    """The seconds until the command returns, and until the old files have also left their keys in the folder."""
    with lakegate(source.parent) as server, ThreadPoolExecutor(8) as pool:
        gateway = server.gateway
        assert gateway
        list(pool.map(lambda file: server.key.put(f"{TABLE}/{file.relative_to(source)}", file.read_bytes()), files))
        gateway.settle()
        began = time.perf_counter()
        job = gateway.cli("compact", TABLE, *(["--cluster-by", "merchant"] if clustered else []))
        committed = time.perf_counter() - began
        gateway.settle()
        settled = time.perf_counter() - began
    shutil.rmtree(gateway.folder)
    if (job["files_before"], job["files_after"]) != (FILES, PARTITIONS):
        raise RuntimeError(f"the compaction went wrong: {job}")
    return committed, settled


def main(folder: Path, options: argparse.Namespace) -> None:
    lines = []
    for rows in [100, 5000]:
        source = folder / f"rows-{rows}"
        files = generate(source, rows)
        for clustered in [False, True]:
            rounds = [
                (with_duckdb(source, clustered), *with_lakegate(source, files, clustered))
                for _ in range(options.rounds)
            ]
            theirs, ours, settled = zip(*rounds, strict=True)
            ratio = statistics.median(ours) / statistics.median(theirs)
            work = "sort by merchant" if clustered else "merge"
            lines.append([f"{rows:,}", work, spread(theirs), spread(ours), f"{ratio:.2f}", spread(settled)])
    table(["Rows in a file", "Work", "DuckDB, s", "lakegate, s", "Ratio", "Until settled, s"], lines)
