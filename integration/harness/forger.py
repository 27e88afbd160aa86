"""Writes ledger segments behind a stopped gateway, as someone who can write to its folder could."""

import hashlib
import hmac
import json
import secrets
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness.gateway import Gateway
from verifier.crypto import ZEROS, sha256
from verifier.entries import MAIN
from verifier.findings import LEDGER, segment_path
from verifier.stored import BLOBS, path_of


def spell(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def key_of(lake: Gateway) -> Ed25519PrivateKey:
    """The key that signs the lake's segments, as a forger who has the master key would derive it."""
    seed = hmac.digest(bytes.fromhex(lake.env["LAKEGATE_MASTER_KEY"]), b"checkpoint\0", "sha256")
    return Ed25519PrivateKey.from_private_bytes(seed)


def public(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def lose_catalog(lake: Gateway) -> None:
    for path in lake.data.iterdir():
        if path.name != "bucket":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


class Forger:
    """Holds a ledger as lists of entries, one for each segment, and writes it back with every hash made right."""

    def __init__(self, lake: Gateway) -> None:
        self.bucket: Path = lake.data / "bucket"
        self.texts = [path.read_text() for path in sorted(self.bucket.glob("_lakegate/ledger/*"))]
        self.segments = [[json.loads(line) for line in text.split("\n")[:-2]] for text in self.texts]
        self.catalog: str = json.loads(self.texts[-1].split("\n")[-2])["catalog"]
        self.time: str = self.entries()[-1]["time"]

    def entries(self) -> list[Any]:
        return [entry for segment in self.segments for entry in segment]

    def next_version(self) -> int:
        return len(self.entries()) + 1

    def append(self, *changes: Any, principal: str = "root", **fields: Any) -> str:
        """Adds a segment of one entry, and gives its path."""
        header = {"format": 1, "version": self.next_version(), "time": self.time, "principal": principal}
        self.segments.append([header | fields | {"prev": ZEROS, "changes": list(changes)}])
        return segment_path(len(self.segments))

    def put(self, key: str, body: bytes = b"forged", bucket: int | None = None, **fields: Any) -> Any:
        """Changes a file, and gives the change that records it. `fields` go into its object."""
        change = self.delete(key, bucket)
        etag = hashlib.md5(body).hexdigest()
        file = {"content": secrets.token_hex(16), "size": len(body), "etag": etag, "sha256": sha256(body)} | fields
        path = self.path_of(key, bucket) or self.blob_of(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body)
        return change | {"action": "put", "object": file}

    def delete(self, key: str, bucket: int | None = None) -> Any:
        """Moves any file to where old versions lie, so that nothing is missing, and gives the change."""
        if (path := self.path_of(key, bucket)) and path.is_file():
            path.rename(self.blob_of(self.object_at(key, bucket)))
        return {"action": "delete", "key": key} | ({"bucket": bucket} if bucket else {})

    def path_of(self, key: str, bucket: int | None) -> Path | None:
        """None for a key that a folder cannot hold."""
        return None if {"", ".", ".."} & {*key.split("/")} else self.bucket / path_of(bucket or MAIN, key)

    def blob_of(self, file: Any) -> Path:
        (self.bucket / BLOBS).mkdir(exist_ok=True)
        return self.bucket / BLOBS / file["content"]

    def object_at(self, key: str, bucket: int | None = None) -> Any:
        puts = [change for entry in self.entries() for change in entry["changes"] if change["action"] == "put"]
        return [change["object"] for change in puts if (change["key"], change.get("bucket")) == (key, bucket)][-1]

    def write(self, key: Ed25519PrivateKey | None, first: int | None = None) -> None:
        """Writes the segments from number `first` on, or else the new ones, signed with `key` or unsigned."""
        first = first or len(self.texts) + 1
        for path in sorted(self.bucket.glob("_lakegate/ledger/*"))[first - 1 :]:
            path.unlink()
        (self.bucket / "_lakegate/owner.json").unlink(missing_ok=True)
        seal, previous = {"version": 0, "head": ZEROS}, ZEROS
        if first > 1:
            seal, previous = json.loads(self.texts[first - 2].split("\n")[-2]), sha256(self.texts[first - 2].encode())
        version, head = int(str(seal["version"])), seal["head"]
        for number, entries in enumerate(self.segments[first - 1 :], first):
            text = ""
            for entry in entries:
                version += 1
                line = spell(entry | {"version": version, "prev": head})
                text, head = text + line + "\n", sha256(line.encode())
            seal = {"format": 1, "segment": number, "catalog": self.catalog, "version": version, "head": head}
            text += spell(seal | {"prev_segment": previous} | ({"public_key": public(key)} if key else {}))
            if key:
                signature = key.sign(f"lakegate segment {sha256(text[:-1].encode())}\n".encode())
                text = f'{text[:-1]},"signature":"{signature.hex()}"}}'
            (self.bucket / segment_path(number)).write_text(text + "\n")
            previous = sha256(text.encode() + b"\n")


class Trial(Forger):
    """Forges entries that are each meant to be allowed or forbidden, in a lake whose time starts on 1 June 2020.

    At `level` 0, no entry has an `admission`. `expected` has the version and the key of each violation.
    """

    def __init__(self, lake: Gateway, level: int = 1) -> None:
        super().__init__(lake)
        self.lake, self.time = lake, "2020-06-01T00:00:00Z"
        self.expected: set[tuple[int, str]] = set()
        self.reasons: dict[int, str] = {}
        for entry in self.entries():
            entry["time"] = self.time
            if level == 0:
                del entry["admission"]

    def later(self, **duration: float) -> str:
        return f"{datetime.fromisoformat(self.time) + timedelta(**duration):%Y-%m-%dT%H:%M:%SZ}"

    def wait(self, **duration: float) -> None:
        self.time = self.later(**duration)

    def allow(self, *changes: Any, **fields: Any) -> int:
        """Adds an entry that is no violation, and gives its version."""
        self.append(*changes, **fields)
        return self.next_version() - 1

    def forbid(self, why: str, *changes: Any, at: str | None = None, **fields: Any) -> int:
        """Adds an entry with one violation: `at` a key, or else at that of its last change, or else at the ledger."""
        version = self.allow(*changes, **fields)
        self.expected.add((version, changes[-1].get("key", LEDGER) if at is None else at))
        self.reasons[version] = why
        return version

    def add(self, why: str | None, *changes: Any, at: str | None = None, **fields: Any) -> int:
        """Adds an entry that is forbidden if there is a reason why."""
        return self.forbid(why, *changes, at=at, **fields) if why else self.allow(*changes, **fields)

    def file(self, key: str, body: bytes = b"honest", **fields: Any) -> str:
        self.allow(self.put(key, body, **fields))
        return key

    def hold(self, prefix: str) -> str:
        id = secrets.token_hex(16)
        self.allow({"action": "hold_add", "id": id, "prefix": prefix, "reason": "a case"})
        return id

    def describe(self, version: int) -> str:
        return f"{self.reasons.get(version, 'allowed')}: {spell(self.entries()[version - 1])}"

    def seal(self) -> None:
        """Writes the whole ledger anew, as one segment under the lake's own key."""
        self.segments = [self.entries()]
        self.write(key_of(self.lake), 1)
