"""ingest.py DAY...: lands five small files of made-up payments for each day, as a stream's sink would."""

import io
import random
import sys
import uuid

import boto3
import pyarrow
import pyarrow.parquet

s3 = boto3.client("s3")
for day in sys.argv[1:]:
    for _ in range(5):
        payments = [
            {
                "payment_id": uuid.uuid4().hex,
                "merchant_id": f"m{random.randrange(20):02}",
                "amount_cents": random.randrange(100, 20_000),
                "refunded": random.random() < 0.05,
            }
            for _ in range(200)
        ]
        file = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(payments), file)
        key = f"raw/source=shop/entity=payments/ingestion_date={day}/{uuid.uuid4()}.parquet"
        s3.put_object(Bucket="lake", Key=key, Body=file.getvalue())
