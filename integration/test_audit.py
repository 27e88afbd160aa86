"""Tampering, rebuilding and erasure, on a folder and on MinIO, judged by the gateway and by an independent verifier."""

import gzip
import io
import json
import shutil
import tempfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import verify_ledger
from harness.gateway import ZONES, grant
from harness.tools import BINARY, run
from verifier.findings import segment_path

RAW = "raw/source=stripe/entity=charges/ingestion_date=2026-05-01/"
RULES = (
    ZONES + grant("auditor", "audit", "*") + grant("ann", "list read erase", "*") + grant("bob", "list read erase", "*")
)
VALUE = "cus_42"


def tamper(lake, key, body):
    """Writes or, without a body, removes an object behind the gateway."""
    if lake.backing and body is None:
        lake.backing.s3.delete_object(Bucket=lake.backing.bucket, Key=key)
    elif lake.backing:
        lake.backing.put(key, body)
    elif body is None:
        (lake.data / "bucket" / key).unlink()
    else:
        (lake.data / "bucket" / key).write_bytes(body)


def findings(result):
    found = [f"{finding['kind']} {finding['key']}" for finding in json.loads(result.stdout)["findings"]]
    assert result.returncode == bool(found)
    return found


def by_gateway(lake, *flags):
    return findings(lake.run("audit", "verify", "--json", *flags, check=False))


def by_bucket(lake, *flags):
    url, env = (f"s3://{lake.backing.bucket}", lake.backing.env) if lake.backing else (lake.data / "bucket", {})
    return findings(run(BINARY, "audit", "verify", "--json", "--backing", url, *flags, env=env, check=False))


def by_specification(lake, checkpoint=None):
    with tempfile.TemporaryDirectory() as copy:
        for key in lake.stored():
            if not key.startswith(("_lakegate/tmp/", "_lakegate/probe/")):
                Path(copy, key).parent.mkdir(parents=True, exist_ok=True)
                Path(copy, key).write_bytes(lake.stored_bytes(key))
        return verify_ledger.verify(Path(copy), checkpoint and json.loads(checkpoint.read_text()))


def fill(lake):
    for name in "abc":
        lake.root.put(RAW + name, f"file {name}".encode())
        lake.settle()
    lake.root.s3.upload_fileobj(io.BytesIO(b"x" * (9 << 20)), "lake", RAW + "parts")
    transaction, job = lake.begin(lake.root)
    job.put(RAW + "staged", b"staged")
    lake.cli("txn", "commit", transaction)
    for body in (b"old", b"new"):
        lake.root.put("processed/x", body)
    lake.settle()


def lose_data_folder(lake):
    lake.stop()
    for path in lake.data.iterdir():
        if path.name != "bucket":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_three_verifiers_name_the_same_tampering(start_gateway, backing):
    lake = start_gateway(backing=backing, rules=RULES)
    fill(lake)
    assert by_gateway(lake, "--deep") == by_bucket(lake, "--deep") == by_specification(lake) == []

    segment = next(key for key in lake.stored("_lakegate/ledger/") if b"/b" in lake.stored_bytes(key))
    whole = lake.stored_bytes(segment)
    damages = [whole.replace(b'"root"', b'"toor"'), whole[: len(whole) // 2], None]
    for damage, kind in zip(damages, ["violation", "unrecorded", "unrecorded"], strict=True):
        tamper(lake, segment, damage)
        assert by_gateway(lake) == [f"ledger {segment}"]
        # Without the catalog's copy of the entry, the file that it put is in question too.
        assert by_specification(lake) == [f"ledger {segment}", f"{kind} {RAW}b"]
    tamper(lake, segment, whole)

    changes = {"a": b"FILE A", "added": b"added", "b": None, "parts": b"x" * ((9 << 20) - 1) + b"y", "staged": b"cut"}
    for name, body in changes.items():
        tamper(lake, RAW + name, body)
    kinds = ["altered", "unrecorded", "missing", "altered", "altered"]
    expected = [f"{kind} {RAW}{name}" for kind, name in zip(kinds, changes, strict=True)]
    assert by_gateway(lake) == by_gateway(lake, "--deep") == expected
    lake.stop()
    assert by_bucket(lake) == by_specification(lake) == expected
    for damage in damages:
        tamper(lake, segment, damage)
        assert by_bucket(lake, "processed/") == [f"ledger {segment}"]


def test_a_checkpoint_catches_a_history_that_was_rolled_back_and_written_anew(start_gateway, backing, tmp_path):
    lake, kept = start_gateway(backing=backing, rules=RULES), tmp_path / "kept.json"
    lake.settle()
    early = lake.stored("_lakegate/ledger/")
    lake.root.put(RAW + "a", b"paid 100")
    signed = lake.cli("audit", "checkpoint", "--out", kept, key=lake.key("auditor"))
    assert by_gateway(lake, "--checkpoint", kept) == by_specification(lake, kept) == []

    lose_data_folder(lake)
    for key in {*lake.stored("_lakegate/ledger/"), "_lakegate/owner.json", RAW + "a"} - {*early}:
        tamper(lake, key, None)
    caught = [f"ledger {segment_path(signed['segment'])}"]
    assert (by_bucket(lake), by_bucket(lake, "--checkpoint", kept)) == ([], caught)
    lake.start()
    lake.root.put(RAW + "a", b"paid 900")
    lake.cli("audit", "checkpoint", "--out", tmp_path / "forged.json", key=lake.key("auditor"))
    assert by_gateway(lake, "--deep") == []
    assert by_gateway(lake, "--checkpoint", kept) == by_specification(lake, kept) == caught


def test_a_lost_data_folder_gives_the_same_listing_log_and_grants_back(start_gateway, backing):
    lake = start_gateway(backing=backing, rules=RULES)
    fill(lake)
    lake.apply_rules(RULES + grant("etl", "list read", "raw/*"))
    etl = lake.key("etl")
    lake.cli("hold", "add", "processed/", "--reason", "case 117")

    def state():
        listing = lake.root.s3.list_objects_v2(Bucket="lake")["Contents"]
        commands = [["log"], ["rules", "who", "raw/"], ["hold", "list"]]
        return listing, [lake.cli_lines(*command) for command in commands], [etl.get(key) for key in etl.keys("raw/")]

    before = state()
    lose_data_folder(lake)
    lake.start()
    assert state() == before
    assert by_gateway(lake, "--deep") == []


def parquet_of(table):
    out = io.BytesIO()
    pq.write_table(table, out, row_group_size=2, compression="zstd", use_deprecated_int96_timestamps=True)
    return out.getvalue()


def expanded(data):
    """The bytes, and whatever they decompress to."""
    if data.startswith(b"\x1f\x8b"):
        return data + gzip.decompress(data)
    if data.startswith(b"PAR1"):
        table = pq.read_table(io.BytesIO(data))
        dictionaries = [chunk.dictionary for chunk in table["customer_id"].chunks]
        return data + repr([table.to_pylist(), [values.to_pylist() for values in dictionaries]]).encode()
    return data


def every_stored_byte(lake):
    """The data folder, the server's log, and every version of every object."""
    for path in lake.folder.rglob("*"):
        if path.is_file() and "tmp" not in path.relative_to(lake.folder).parts:
            yield str(path), path.read_bytes()
    if store := lake.backing:
        for page in store.s3.get_paginator("list_object_versions").paginate(Bucket=store.bucket):
            for version in page.get("Versions", []):
                reply = store.s3.get_object(Bucket=store.bucket, Key=version["Key"], VersionId=version["VersionId"])
                yield version["Key"], reply["Body"].read()


def erase(lake, *arguments):
    request = lake.cli("erase", "request", *arguments, "--reason", "request 311", key=lake.key("ann"))
    return lake.cli("erase", "approve", request["id"], key=lake.key("bob"), check=False)


def erase_one_customer(lake):
    table = pa.table(
        {
            "customer_id": pa.array(["cus_1", VALUE, VALUE, VALUE, None, "cus_7"]).dictionary_encode(),
            "amount": [Decimal(f"{number}.50") for number in range(6)],
            "at": [datetime(2026, 5, 1, hour) for hour in range(6)],
            "items": [[{"sku": "a"}, None], [{"sku": "b"}], [], None, [{"sku": None}], [{"sku": "c"}, {"sku": "d"}]],
        }
    )
    lines = [b'{"customer_id": "cus_1", "n": 1.50}\n', b'{"customer_id": "cus_42"}\n', b'{"n":3}']
    rows = [b"n;Customer_ID\r\n", b'1;"cus_42"\r\n', b'"two\r\nlines";cus_7\r\n']
    files = {"a.parquet": parquet_of(table), "b.jsonl": b"".join(lines), "c.csv": b"".join(rows)}
    files |= {"d.jsonl.gz": gzip.compress(files["b.jsonl"]), "e.csv.gz": gzip.compress(files["c.csv"])}
    untouched = gzip.compress(lines[0])
    transaction, job = lake.begin(lake.root)
    for name, body in files.items():
        lake.root.put(RAW + name, body)
        job.put(RAW + "staged-" + name, body)
    lake.cli("txn", "commit", transaction)
    lake.root.put(RAW + "untouched.jsonl.gz", untouched)
    lake.begin(lake.root)[1].put(RAW + "never-committed.jsonl", files["b.jsonl"])
    lake.cli("tag", "create", "before")
    lake.settle()
    assert any(VALUE.encode() in expanded(data) for _, data in every_stored_byte(lake))

    done = erase(lake, "raw/", "--where", f"customer_id={VALUE}")

    assert (done["state"], done["rewritten"]) == ("complete", 10), done
    lake.assert_settled()
    before, after = (
        pq.ParquetFile(io.BytesIO(data)) for data in (files["a.parquet"], lake.root.get(RAW + "a.parquet"))
    )
    assert after.schema.equals(before.schema)
    assert after.read().to_pylist() == [row for row in before.read().to_pylist() if row["customer_id"] != VALUE]
    assert lake.root.get(RAW + "b.jsonl") == gzip.decompress(lake.root.get(RAW + "d.jsonl.gz")) == lines[0] + lines[2]
    assert lake.root.get(RAW + "c.csv") == gzip.decompress(lake.root.get(RAW + "e.csv.gz")) == rows[0] + rows[2]
    assert lake.root.get(RAW + "untouched.jsonl.gz") == untouched
    assert by_gateway(lake, "--deep") == by_bucket(lake, "--deep") == []
    lake.stop()
    assert by_specification(lake) == []
    assert [name for name, data in every_stored_byte(lake) if VALUE.encode() in expanded(data)] == []


def test_one_customer_is_erased_from_every_stored_byte(start_gateway, backing):
    erase_one_customer(start_gateway(backing=backing, rules=RULES))


def test_erasure_removes_the_old_versions_of_a_versioned_bucket(start_gateway, minio):
    store = minio.new_bucket()
    store.s3.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration={"Status": "Enabled"})
    lake = start_gateway(backing=store, rules=RULES)
    erase_one_customer(lake)
    lake.start()
    assert erase(lake, RAW + "c.csv")["state"] == "complete"
    assert "Versions" not in store.s3.list_object_versions(Bucket=store.bucket, Prefix=RAW + "c.csv")


def test_erasure_is_incomplete_while_a_locked_bucket_keeps_a_version(start_gateway, minio):
    store = minio.new_bucket()
    store.s3.delete_bucket(Bucket=store.bucket)
    store.s3.create_bucket(Bucket=store.bucket, ObjectLockEnabledForBucket=True)
    lake = start_gateway(backing=store, rules=RULES)
    lake.root.put(RAW + "a", b"locked")
    locked = {"Bucket": store.bucket, "Key": RAW + "a"}
    locked["VersionId"] = store.s3.head_object(**locked)["VersionId"]
    store.s3.put_object_legal_hold(**locked, LegalHold={"Status": "ON"})

    done = erase(lake, "raw/")

    assert (done["state"], [left["key"] for left in done["left"]["named"]]) == ("incomplete", [RAW + "a"])
    store.s3.put_object_legal_hold(**locked, LegalHold={"Status": "OFF"})
    assert erase(lake, "raw/")["state"] == "complete"
    assert "Versions" not in store.s3.list_object_versions(Bucket=store.bucket, Prefix="raw/")
