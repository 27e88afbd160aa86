"""pyarrow_write.py URL: writes two partitions, with the endpoint and key that it finds in its environment."""

import sys

import pyarrow
import pyarrow.parquet

table = pyarrow.table({"id": [1, 2], "ingestion_date": ["2026-05-01", "2026-05-02"]})
pyarrow.parquet.write_to_dataset(table, sys.argv[1], partition_cols=["ingestion_date"])
assert pyarrow.parquet.read_table(sys.argv[1]).num_rows == 2
