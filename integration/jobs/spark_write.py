"""spark_write.py URL FILES: appends that many Parquet files of one row each."""

import sys

from pyspark.sql import SparkSession

url, files = sys.argv[1], int(sys.argv[2])
spark = SparkSession.builder.getOrCreate()
spark.range(files, numPartitions=10).write.option("maxRecordsPerFile", 1).mode("append").parquet(url)
