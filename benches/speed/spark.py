"""A real job: Spark writes 500 files with its default committer, through the gateway and straight to MinIO."""

import secrets
import statistics
import time
from argparse import Namespace
from pathlib import Path

from harness.s3 import data_files
from harness.servers import run_minio
from harness.spark import Spark, run_spark
from speed.load import spread, table
from speed.servers import Server, lakegate, subfolder

FILES = 500


def job(spark: Spark, server: Server, files: int = FILES) -> float:
    """The seconds until the job is done and its files are at their own keys."""
    session, prefix = spark.using(server.key), f"processed/{secrets.token_hex(4)}/"
    began = time.perf_counter()
    session.range(files, numPartitions=10).write.option("maxRecordsPerFile", 1).parquet(server.key.url(prefix, "s3a"))
    server.settle()
    elapsed = time.perf_counter() - began
    assert len(data_files(server.key.keys(prefix))) == files
    return elapsed


def main(folder: Path, options: Namespace) -> None:
    with (
        run_minio(subfolder(folder, "minio")) as minio,
        lakegate(folder, minio.new_bucket()) as gateway,
        run_spark(subfolder(folder, "spark")) as spark,
    ):
        servers = [gateway, Server("MinIO", minio.new_bucket())]
        for server in servers:
            job(spark, server, files=100)
        rounds = [[job(spark, server) for server in servers] for _ in range(options.rounds)]
    times = [f"{statistics.median(each):.1f} s" for each in zip(*rounds, strict=True)]
    table(["Through lakegate", "Straight to MinIO", "Ratio"], [[*times, spread([a / b for a, b in rounds])]])
