"""Small lakes as a release stored them, which every later release must open whole.

`integration/make-fixtures NAME` writes a new set under `tests/fixtures/NAME`. A set is never written again.
"""

import hashlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from harness.gateway import ZONES, Gateway, grant
from harness.s3 import Key
from harness.servers import Postgres, run_postgres
from harness.tools import REPOSITORY, isolate_environment, run

FIXTURES = REPOSITORY / "tests/fixtures"
ENGINES = ["redb", "sled", "postgres"]
RAW = "raw/source=shop/entity=orders/ingestion_date=2026-05-01/"
# These guard nothing but the fixtures.
SECRETS = {"LAKEGATE_MASTER_KEY": "5a" * 32, "LAKEGATE_ROOT_SECRET_KEY": "the-root-secret-of-the-fixtures"}
RULES = (
    ZONES.replace('"30d"', '"forever"')
    + grant("ingest", "list read write", "raw/source=shop/*")
    + grant("privacy", "erase", "*")
)
LISTS = ["log", "log --refused", "key list", "tag list", "hold list", "erase list", "dataset list"]


def gateway_in(folder: Path, engine: str, postgres: Postgres) -> tuple[Gateway, str]:
    """A gateway that is not started yet, and its catalog."""
    catalog = postgres.new_database() if engine == "postgres" else engine
    gateway = Gateway(folder, catalog=catalog, env=SECRETS)
    gateway.root = Key(gateway.endpoint, gateway.root.access_key, SECRETS["LAKEGATE_ROOT_SECRET_KEY"])
    return gateway, catalog


def files_of(gateway: Gateway) -> dict[str, Any]:
    """Everything that S3 says of each file, now, in the past and in a further bucket."""
    files, s3 = {}, gateway.root.s3
    for bucket in ["lake", "lake--first", "further"]:
        for entry in s3.list_objects_v2(Bucket=bucket)["Contents"]:
            got = s3.get_object(Bucket=bucket, Key=entry["Key"], ChecksumMode="ENABLED")
            facts = {name: got.get(name) for name in ["ETag", "ContentType", "Metadata", "TagCount", "ChecksumCRC32"]}
            files[f"{bucket}/{entry['Key']}"] = facts | {"sha256": hashlib.sha256(got["Body"].read()).hexdigest()}
    return files


def fill(gateway: Gateway) -> dict[str, Any]:
    root, s3 = gateway.root, gateway.root.s3
    gateway.apply_rules(RULES)
    ingest = gateway.key("ingest")
    gateway.run("key", "revoke", gateway.key("ingest").access_key)
    described = {"ContentType": "application/x-ndjson", "Metadata": {"job": "nightly"}, "Tagging": "class=cold"}
    ingest.s3.put_object(Bucket="lake", Key=f"{RAW}a.jsonl", Body=b'{"customer": "c1"}\n', **described)
    ingest.put(f"{RAW}b.jsonl", b'{"customer": "c2"}\n{"customer": "c3"}\n')
    ingest.put(f"{RAW}_temporary/0/scratch", b'{"customer": "c4"}\n')
    s3.delete_objects(Bucket="lake", Delete={"Objects": [{"Key": f"{RAW}a.jsonl"}]})
    root.put("processed/t/day=1/a.csv", b"n\n1\n")
    root.put("processed/odd//key", b"stays a blob")
    where = {"Bucket": "lake", "Key": "processed/parts/zeros.bin"}
    upload = s3.create_multipart_upload(**where)["UploadId"]
    parts = [
        {"PartNumber": number, "ETag": s3.upload_part(**where, UploadId=upload, PartNumber=number, Body=body)["ETag"]}
        for number, body in [(1, bytes(5 << 20)), (2, b"end")]
    ]
    s3.complete_multipart_upload(**where, UploadId=upload, MultipartUpload={"Parts": parts})
    gateway.run("tag", "create", "first")
    transaction, job = gateway.begin(root, "--replace", "processed/t/", "--message", "backfill")
    job.put("processed/t/day=2/b.csv", b"n\n2\n")
    gateway.run("txn", "commit", transaction)
    gateway.begin(root)[1].put("sandbox/staged", b"never committed")
    s3.create_bucket(Bucket="further")
    s3.put_object(Bucket="further", Key="any key", Body=b"further")
    (gateway.data / "bucket/processed/adopted.txt").write_text("was here")
    gateway.run("adopt", "--hash")
    gateway.run("dataset", "set", "processed/t", "--owner", "analytics")
    gateway.run("hold", "add", "processed/parts/", "--reason", "a dispute")
    erasure = gateway.cli("erase", "request", RAW, "--where", "customer=c2", "--reason", "asked to")["id"]
    gateway.run("erase", "approve", erasure, key=gateway.key("privacy"))
    gateway.run("audit", "checkpoint", "--out", gateway.folder / "checkpoint.json")
    gateway.settle()
    lists = {command: gateway.cli_lines(*command.split()) for command in LISTS}
    return {"files": files_of(gateway), "lists": lists, "key": [ingest.access_key, ingest.secret_key]}


def make(target: Path, engine: str, postgres: Postgres, folder: Path) -> None:
    gateway, catalog = gateway_in(folder, engine, postgres)
    gateway.start()
    with gateway.process:
        (folder / "expected.json").write_text(json.dumps(fill(gateway), indent=1))
        # An embedded catalog keeps its journal only after a crash.
        (gateway.stop if engine == "postgres" else gateway.kill)()
    if engine == "postgres":
        run(postgres.programs / "pg_dump", "--no-owner", "--file", folder / "catalog.sql", catalog)
    with tarfile.open(target / f"{engine}.tar.gz", "x:gz") as archive:
        for path in folder.iterdir():
            if path.name in {"data", "expected.json", "checkpoint.json", "catalog.sql"}:
                archive.add(path, path.name)


def main(name: str) -> None:
    (FIXTURES / name).mkdir()
    with run_postgres() as postgres:
        for engine in ENGINES:
            with tempfile.TemporaryDirectory() as folder:
                isolate_environment(Path(folder))
                make(FIXTURES / name, engine, postgres, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
