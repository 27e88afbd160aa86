"""Mixed load that remembers what it was promised, for tests that break things under it.

Each writer has keys of its own and one request in flight, so at any moment a key has at most two allowed values.
"""

import http.client
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from harness.s3 import Key

RAW = "raw/source=load/entity=events/ingestion_date=2026-05-01/"
# Empty, small, and large enough to be streamed.
SIZES = (0, 10, 10, 3_000, 3_000, 70_000, 1_200_000)

Files = dict[str, bytes | None]


class Unavailable(Exception):
    """The JSON API answered with a server error."""


def is_outage(error: Exception) -> bool:
    if isinstance(error, ClientError):
        # A slow copy has answered 200 already when it fails.
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return status in (502, 503, 504) or error.response["Error"]["Code"] == "ServiceUnavailable"
    return isinstance(error, BotoCoreError | OSError | http.client.HTTPException | Unavailable)


def read(key: Key, path: str) -> bytes | None:
    try:
        return key.get(path)
    except key.s3.exceptions.NoSuchKey:
        return None


@dataclass
class Writer:
    key: Key
    name: str
    rng: random.Random
    files: Files = field(default_factory=dict)
    # What the request in flight would change, all or nothing.
    unsure: Files = field(default_factory=dict)
    acknowledged: int = 0

    def __post_init__(self) -> None:
        self.s3: Any = self.key.client(retries={"total_max_attempts": 1})

    def step(self) -> None:
        self.rng.choice((self.land, self.land, self.overwrite, self.delete, self.copy, self.upload, self.commit))()
        self.acknowledged += 1

    def body(self) -> bytes:
        return self.rng.randbytes(self.rng.choice(SIZES))

    def fresh_path(self) -> str:
        return f"{RAW}{self.name}-{self.rng.getrandbits(64):x}.bin"

    def reused_path(self) -> str:
        return f"sandbox/{self.name}/{self.rng.randrange(4)}"

    def change(self, files: Files, request: Callable[[], object]) -> None:
        self.unsure = files
        request()
        self.files |= files
        self.unsure = {}

    def put(self, path: str, body: bytes) -> None:
        self.change({path: body}, lambda: self.s3.put_object(Bucket=self.key.bucket, Key=path, Body=body))

    def land(self) -> None:
        self.put(self.fresh_path(), self.body())

    def overwrite(self) -> None:
        self.put(self.reused_path(), self.body())

    def delete(self) -> None:
        path = self.reused_path()
        self.change({path: None}, lambda: self.s3.delete_object(Bucket=self.key.bucket, Key=path))

    def copy(self) -> None:
        source, path = self.reused_path(), self.rng.choice((self.fresh_path, self.reused_path))()
        if source != path and (body := self.files.get(source)) is not None:
            request = {"Bucket": self.key.bucket, "Key": path, "CopySource": f"{self.key.bucket}/{source}"}
            self.change({path: body}, lambda: self.s3.copy_object(**request))

    def upload(self) -> None:
        path, body = self.rng.choice((self.fresh_path, self.reused_path))(), self.body()
        upload = {"Bucket": self.key.bucket, "Key": path}
        upload["UploadId"] = self.s3.create_multipart_upload(**upload)["UploadId"]
        parts = [{"PartNumber": 1, "ETag": self.s3.upload_part(**upload, PartNumber=1, Body=body)["ETag"]}]
        self.change({path: body}, lambda: self.s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}))

    def commit(self) -> None:
        begun = self.api("transactions", {})
        key = replace(self.key, access_key=begun["access_key"], secret_key=begun["secret_key"])
        staging = key.client(retries={"total_max_attempts": 1})
        files: Files = {path: self.body() for path in (self.fresh_path(), self.fresh_path(), self.reused_path())}
        for path, body in files.items():
            staging.put_object(Bucket=key.bucket, Key=path, Body=body)
        self.change(files, lambda: self.api(f"transactions/{begun['id']}/commit", None))

    def api(self, route: str, body: object) -> Any:
        try:
            status, reply = self.key.api("POST", route, body)
        except ValueError as not_json:
            raise Unavailable from not_json
        if status in (502, 503, 504):
            raise Unavailable(reply)
        assert status < 300, reply
        return reply

    def resolve(self) -> None:
        """The request that was cut off happened wholly or not at all, and a file of it can be sent again at once."""
        found = {path: read(self.key, path) for path in self.unsure}
        before = {path: self.files.get(path) for path in self.unsure}
        assert found in (self.unsure, before), f"{list(found)} changed in part, or to something never sent"
        self.files |= found
        for path, body in self.unsure.items():
            if body is not None:
                self.key.put(path, body)
                self.files[path] = body
        self.unsure = {}


class Load:
    def __init__(self, key: Key, seed: int, writers: int = 3) -> None:
        self.key = key
        self.writers = [Writer(key, f"writer{n}", random.Random(f"{seed}-{n}")) for n in range(writers)]

    @property
    def acknowledged(self) -> int:
        return sum(writer.acknowledged for writer in self.writers)

    @property
    def files(self) -> dict[str, bytes]:
        return {path: body for writer in self.writers for path, body in writer.files.items() if body is not None}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Each writer goes on until the block ends, or until it meets an outage. Any other error fails the test."""
        stop = threading.Event()

        def work(writer: Writer) -> None:
            try:
                while not stop.is_set():
                    writer.step()
            except Exception as error:
                if not is_outage(error):
                    raise

        with ThreadPoolExecutor(len(self.writers)) as pool:
            working = [pool.submit(work, writer) for writer in self.writers]
            try:
                yield
            finally:
                stop.set()
            for future in working:
                future.result()

    def assert_nothing_lost(self) -> None:
        for writer in self.writers:
            writer.resolve()
        assert self.key.files(RAW) + self.key.files("sandbox/writer") == sorted(self.files)
        for path, body in self.files.items():
            assert self.key.get(path) == body, path

    def give_up_unfinished(self) -> None:
        """Aborts the uploads and transactions that were cut off, as their expiry would."""
        for upload in self.key.s3.list_multipart_uploads(Bucket=self.key.bucket).get("Uploads", []):
            self.key.s3.abort_multipart_upload(Bucket=self.key.bucket, Key=upload["Key"], UploadId=upload["UploadId"])
        for transaction in self.key.api("GET", "transactions")[1]["items"]:
            self.writers[0].api(f"transactions/{transaction['id']}/abort", None)
