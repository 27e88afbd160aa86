"""Writes ledger segments behind a stopped gateway, as someone who can write to its folder could."""

import hashlib
import hmac
import json
import secrets
import shutil
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness.gateway import Gateway
from verifier.crypto import ZEROS, sha256
from verifier.findings import segment_path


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

    def put(self, key: str, body: bytes) -> Any:
        """Changes a file, and gives the change that records it."""
        if (self.bucket / key).exists():
            self.delete(key)
        (self.bucket / key).parent.mkdir(parents=True, exist_ok=True)
        (self.bucket / key).write_bytes(body)
        etag = hashlib.md5(body).hexdigest()
        file = {"content": secrets.token_hex(16), "size": len(body), "etag": etag, "sha256": sha256(body)}
        return {"action": "put", "key": key, "object": file}

    def delete(self, key: str) -> Any:
        """Moves a file to where old versions lie, so that nothing is missing, and gives the change."""
        (self.bucket / "_lakegate/blobs").mkdir(exist_ok=True)
        (self.bucket / key).rename(self.bucket / "_lakegate/blobs" / self.object_at(key)["content"])
        return {"action": "delete", "key": key}

    def object_at(self, key: str) -> Any:
        changes = [change for entry in self.entries() for change in entry["changes"]]
        return [change["object"] for change in changes if change["action"] == "put" and change["key"] == key][-1]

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
