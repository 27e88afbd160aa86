"""The main job, in front of MinIO: ingest to raw, Spark from raw to processed, DuckDB on the result, and a crash."""

import gzip
import hashlib
import json
import random

import pytest
from botocore.exceptions import ClientError

from harness import duck
from harness.clients import json_lines
from harness.gateway import ZONES, grant
from harness.s3 import data_files
from harness.tools import failure_of, run

RULES = (
    ZONES
    + grant("stripe-ingest", "list read write", "raw/source=stripe/*")
    + grant("etl", "list read", "raw/*")
    + grant("etl", "list read write delete", "processed/transactions/*")
)
EVENTS = "raw/source=stripe/entity=events/ingestion_date=2026-05-01"
CHARGES = "raw/source=stripe/entity=charges"
FOREIGN = "raw/source=salesforce/entity=accounts/ingestion_date=2026-05-01/page=00000.jsonl.gz"
TRANSACTIONS = "processed/transactions"
CHARGE_COUNT = 600


@pytest.fixture
def lake(start_gateway, minio):
    return start_gateway(backing=minio.new_bucket(), rules=RULES)


def large_page():
    """About 10 MiB once compressed: above the 8 MiB at which the AWS CLI and boto3 switch to multipart."""
    noise = random.Random(1)
    lines = (json.dumps({"id": id, "payload": noise.randbytes(4096).hex()}) + "\n" for id in range(2200))
    return gzip.compress("".join(lines).encode(), compresslevel=1)


def aws(key, *arguments):
    return run("aws", "s3", *arguments, env=key.env).stdout


def charges(session, first_id):
    """Charges made over three days that cross a month's end, and fetched over two."""
    return session.range(first_id, first_id + CHARGE_COUNT, numPartitions=2).selectExpr(
        "id",
        "id * 7 AS amount",
        "date_add(DATE '2026-04-29', int(id % 3)) AS created",
        "date_add(DATE '2026-05-01', int(id % 2)) AS ingestion_date",
    )


def save_charges(spark, key, first_id, mode="append"):
    writer = charges(spark.using(key), first_id).write.mode(mode).partitionBy("ingestion_date")
    writer.parquet(key.url(CHARGES, "s3a"))


def transactions_seen_by_duckdb(key):
    with duck.connect(key) as db:
        query = "SELECT id, amount, make_date(year, month::int, day::int)::text FROM read_parquet(?) ORDER BY id"
        return db.execute(query, [key.url(f"{TRANSACTIONS}/*/*/*/*.parquet")]).fetchall()


def test_aws_cli_and_boto3_land_json_lines_whole_and_by_multipart(lake, tmp_path):
    ingest = lake.key("stripe-ingest")
    pages = {"small": json_lines([1, 2, 3]), "large": large_page()}
    for size, page in pages.items():
        (tmp_path / size).write_bytes(page)
        aws(ingest, "cp", tmp_path / size, ingest.url(f"{EVENTS}/cli-{size}.jsonl.gz"))
        ingest.s3.upload_file(tmp_path / size, ingest.bucket, f"{EVENTS}/boto3-{size}.jsonl.gz")

    logged = {line["key"]: line for line in lake.cli_lines("log", EVENTS)}
    assert len(logged) == 4
    for tool in ("cli", "boto3"):
        for size, page in pages.items():
            key = f"{EVENTS}/{tool}-{size}.jsonl.gz"
            assert ingest.get(key) == page
            assert (logged[key]["principal"], logged[key]["size"]) == ("stripe-ingest", len(page))
        assert logged[f"{EVENTS}/{tool}-small.jsonl.gz"]["sha256"] == hashlib.sha256(pages["small"]).hexdigest()
        assert logged[f"{EVENTS}/{tool}-large.jsonl.gz"]["etag"].strip('"').endswith("-2")
    lake.assert_settled()


def test_a_source_key_can_neither_write_nor_read_nor_see_another_source(lake, tmp_path):
    lake.root.put(FOREIGN, json_lines([1]))
    ingest = lake.key("stripe-ingest")
    own = f"{EVENTS}/page=00000.jsonl.gz"
    ingest.put(own, json_lines([2]))
    (tmp_path / "page").write_bytes(json_lines([3]))
    beside_foreign = FOREIGN.replace("00000", "00001")

    attempts = [
        lambda: ingest.put(beside_foreign, b"mine"),
        lambda: ingest.get(FOREIGN),
        lambda: ingest.get(beside_foreign),
        lambda: ingest.keys("raw/source=salesforce/"),
        lambda: ingest.s3.copy_object(Bucket="lake", Key=f"{EVENTS}/copy.gz", CopySource=f"lake/{FOREIGN}"),
    ]
    for attempt in attempts:
        with pytest.raises(ClientError, match=r"AccessDenied.*stripe-ingest"):
            attempt()
    shown = failure_of(aws, ingest, "cp", tmp_path / "page", ingest.url(beside_foreign))
    lake.assert_shows_refusal(shown, "AccessDenied")

    assert ingest.keys() == [own]
    assert aws(ingest, "ls", ingest.url("raw/")).split() == ["PRE", "source=stripe/"]
    assert lake.root.keys() == [FOREIGN, own]


def test_spark_overwrite_of_raw_is_refused_even_for_root_and_changes_nothing(lake, spark):
    ingest = lake.key("stripe-ingest")
    save_charges(spark, ingest, 0)
    before = lake.root.s3.list_objects_v2(Bucket="lake")["Contents"]

    for key, code in [(ingest, "AccessDenied"), (lake.root, "ImmutableObject")]:
        shown = failure_of(save_charges, spark, key, CHARGE_COUNT, mode="overwrite")
        lake.assert_shows_refusal(shown, code)
        assert "Append instead of overwriting" in shown
        assert lake.root.s3.list_objects_v2(Bucket="lake")["Contents"] == before


@pytest.mark.parametrize("committer", ["default", "magic"])
def test_one_null_date_fails_a_spark_job_before_it_publishes_anything(lake, spark, committer):
    ingest = lake.key("stripe-ingest")
    day = "CASE WHEN id < 9 THEN '2026-05-01' END AS ingestion_date"
    frame = spark.using(ingest, committer).range(10, numPartitions=2).selectExpr("id", day)

    shown = failure_of(frame.write.mode("append").partitionBy("ingestion_date").parquet, ingest.url(CHARGES, "s3a"))

    lake.assert_shows_refusal(shown, "LayoutViolation")
    assert lake.root.files() == []


@pytest.mark.parametrize("catalog", ["redb", "sled"])
def test_raw_to_processed_is_recorded_and_survives_kill_9(start_gateway, minio, spark, catalog):
    lake = start_gateway(backing=minio.new_bucket(), rules=RULES, catalog=catalog)
    ingest, etl = lake.key("stripe-ingest"), lake.key("etl")
    ingest.put(f"{EVENTS}/page=00000.jsonl.gz", json_lines([1, 2, 3]))
    save_charges(spark, ingest, 0)
    save_charges(spark, ingest, CHARGE_COUNT)
    landed = data_files(lake.root.keys(CHARGES))
    assert len(landed) == 8
    assert all(key.endswith(".snappy.parquet") for key in landed)

    raw = spark.using(etl).read.parquet(etl.url(CHARGES, "s3a"))
    dated = raw.selectExpr(
        "id",
        "amount",
        "year(created) AS year",
        "date_format(created, 'MM') AS month",
        "date_format(created, 'dd') AS day",
    )
    dated.write.mode("overwrite").partitionBy("year", "month", "day").parquet(etl.url(TRANSACTIONS, "s3a"))
    visible = lake.root.files()
    lake.kill()
    lake.start()

    assert lake.root.files() == visible
    assert {key.rpartition("/")[0] for key in data_files(visible) if key.startswith(TRANSACTIONS)} == {
        f"{TRANSACTIONS}/year=2026/month=04/day=29",
        f"{TRANSACTIONS}/year=2026/month=04/day=30",
        f"{TRANSACTIONS}/year=2026/month=05/day=01",
    }
    log = [line for line in lake.cli_lines("log") if line["action"] in ("put", "delete")]
    assert not [line for line in log if "_temporary" in line["key"]]
    latest = {line["key"]: (line["action"], line["principal"]) for line in log}
    for key in visible:
        assert latest[key] == ("put", "stripe-ingest" if key.startswith("raw/") else "etl"), key

    days = ["2026-04-29", "2026-04-30", "2026-05-01"]
    expected = [(id, id * 7, days[id % 3]) for id in range(2 * CHARGE_COUNT)]
    assert transactions_seen_by_duckdb(etl) == expected
    lake.assert_settled()
    assert transactions_seen_by_duckdb(lake.backing) == expected
