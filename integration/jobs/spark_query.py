"""spark_query.py URL: counts a table's rows by generation, then waits for the file `again` and counts once more."""

import json
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()


def answer() -> None:
    counts = spark.read.parquet(sys.argv[1]).groupBy("generation").count().collect()
    print("answer:", json.dumps(sorted(counts)), flush=True)


answer()
while not Path("again").exists():
    time.sleep(0.1)
answer()
