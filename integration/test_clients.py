"""Every tool writes, reads, lists and is refused, with a key that is granted only its own prefix."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import deltalake
import pytest

from harness import clients
from harness.gateway import ZONES, grant
from harness.s3 import data_files
from harness.tools import failure_of

RAW = "raw/source=stripe/entity=charges"
TABLE = "processed/charges"
CLIENTS = {
    "spark": clients.SparkBatch,
    "spark-magic": clients.SparkMagic,
    "spark-streaming": clients.SparkStreaming,
    "pyarrow": clients.PyArrow,
    "duckdb": clients.DuckDb,
    "polars": clients.Polars,
    "pandas-s3fs": clients.PandasS3fs,
    "delta-rs": clients.DeltaRs,
    "pyiceberg": clients.PyIceberg,
    "dlt": clients.Dlt,
    "boto3": clients.Boto3,
    "aws-cp": clients.AwsCp,
    "aws-sync": clients.AwsSync,
    "rclone": clients.Rclone,
    "s5cmd": clients.S5cmd,
    "mc": clients.Mc,
}
# The logs that a tool keeps beside its data, which an immutable zone must be told to allow.
BOOKKEEPING = {
    "spark-streaming": '["_spark_metadata"]',
    "delta-rs": '["_delta_log"]',
    "dlt": '["init", "_dlt_*"]',
}
FURTHER_GRANTS = {
    "spark-streaming": grant("ingest", "list read write delete", f"{clients.SparkStreaming.checkpoint}/*"),
    "pyiceberg": grant("ingest", "list read write", f"{TABLE}/*"),
}


@pytest.fixture
def connect(start_gateway, tmp_path, request):
    """Starts a gateway for one tool, and returns both."""

    def connect(name, backing=None, bookkeeping=True):
        rules = ZONES + grant("ingest", "list read write", "raw/source=stripe/*") + FURTHER_GRANTS.get(name, "")
        if bookkeeping and name in BOOKKEEPING:
            rules = rules.replace("immutable = true", f"immutable = true\nbookkeeping = {BOOKKEEPING[name]}")
        lake = start_gateway(backing=backing, rules=rules)
        (tmp_path / "client").mkdir()
        client = CLIENTS[name](lake.key("ingest"), tmp_path / "client")
        if isinstance(client, clients.SparkBatch):
            client.spark = request.getfixturevalue("spark")
        return lake, client

    return connect


@pytest.mark.parametrize("name", CLIENTS)
def test_tool_writes_reads_lists_and_is_refused(connect, name, backing):
    lake, client = connect(name, backing)
    # Iceberg lays out its own folders, so it belongs in a zone without a layout, and raw is what refuses it.
    dataset = TABLE if name == "pyiceberg" else RAW

    client.write(dataset, "2026-05-01", [1, 2, 3])
    client.write(dataset, "2026-05-01", [4, 5])

    assert sorted(client.read(dataset)) == [1, 2, 3, 4, 5]
    landed = [key for key in data_files(lake.root.keys(f"{dataset}/")) if "/metadata/" not in key]
    assert len(landed) == 2
    assert sorted(path[path.index(dataset) :] for path in client.files(dataset)) == landed
    puts = [(line["key"], line["principal"]) for line in lake.cli_lines("log", dataset) if line["key"] in landed]
    assert sorted(puts) == [(key, "ingest") for key in landed]

    before = data_files(lake.root.keys("raw/"))
    shown = failure_of(client.write, RAW, "2026-02-30", [6])
    lake.assert_shows_refusal(shown, "LayoutViolation")
    assert data_files(lake.root.keys("raw/")) == before
    lake.assert_settled()


@pytest.mark.parametrize("name", ["pyarrow", "duckdb", "polars"])
def test_default_file_names_collide_on_a_second_load(connect, name):
    lake, client = connect(name)
    client.write(RAW, "2026-05-01", [1, 2, 3], unique=False)

    shown = failure_of(client.write, RAW, "2026-05-01", [4, 5], unique=False)

    lake.assert_shows_refusal(shown, "ImmutableObject")
    assert sorted(client.read(RAW)) == [1, 2, 3]


@pytest.mark.parametrize("name", ["aws-sync", "rclone", "s5cmd", "mc"])
def test_sending_a_touched_file_again_changes_nothing(connect, name):
    lake, client = connect(name)
    client.write(RAW, "2026-05-01", [1, 2, 3])
    version = lake.cli("status")["version"]
    [page] = client.folder.rglob("*.gz")
    later = time.time() + 3600
    os.utime(page, (later, later))

    client.send(RAW)

    assert lake.cli("status")["version"] == version


@pytest.mark.parametrize("name", BOOKKEEPING)
def test_a_log_that_raw_does_not_allow_is_refused_with_the_line_to_add(connect, name):
    _, client = connect(name, bookkeeping=False)

    assert "bookkeeping = [" in failure_of(client.write, RAW, "2026-05-01", [1])


def test_racing_delta_writers_lose_no_commit(start_gateway, backing, tmp_path):
    lake = start_gateway(backing=backing, rules=ZONES + grant("etl", "list read write", f"{TABLE}/*"))
    writers = [clients.DeltaRs(lake.key("etl"), tmp_path) for _ in range(2)]
    writers[0].write(TABLE, "2026-05-01", [0])
    rounds = 5
    together = Barrier(len(writers))

    def append(writer, first_id):
        for id in range(first_id, first_id + rounds):
            # Both open the same version, so both try to create the same log entry.
            table = writer.open(TABLE)
            together.wait(timeout=120)
            deltalake.write_deltalake(table, clients.rows("2026-05-01", [id]), mode="append")

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, writers, [1, 1 + rounds]))

    assert sorted(writers[0].read(TABLE)) == list(range(1 + 2 * rounds))
    assert writers[0].open(TABLE).version() == 2 * rounds
