"""spark_convert.py FROM TO: rewrites JSON Lines as Parquet, with the same partitions."""

import sys

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
spark.read.json(sys.argv[1]).write.partitionBy("ingestion_date").parquet(sys.argv[2])
