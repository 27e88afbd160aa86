"""Verifies a lake from docs/ledger.md alone, sharing no code with the gateway.

    python verify_ledger.py FOLDER [CHECKPOINT]

FOLDER is a copy of a settled bucket. Prints one `KIND KEY` line for each finding, and exits 1 if there is any.
"""

import hashlib
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

ZEROS = "0" * 64
Entries = dict[str, Any]


class BrokenChainError(Exception):
    """Names the first segment that does not continue the chain."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def segment_path(number: int) -> str:
    return f"_lakegate/ledger/{number:020}.jsonl"


def read_chain(bucket: Path) -> Entries:
    """Every entry in order, by its hash."""
    owner_file = bucket / "_lakegate/owner.json"
    owner = json.loads(owner_file.read_bytes()) if owner_file.exists() else {"segment": 0}
    last = max([1, owner["segment"], *(int(path.stem) for path in bucket.glob("_lakegate/ledger/*.jsonl"))])
    entries: Entries = {}
    head = previous = ZEROS
    for number in range(1, last + 1):
        try:
            data = (bucket / segment_path(number)).read_bytes()
            *lines, seal_line, end = data.split(b"\n")
            sound = end == b""
            for line in lines:
                entry = json.loads(line)
                sound &= (entry["format"], entry["version"], entry["prev"]) == (1, len(entries) + 1, head)
                head = sha256(line)
                entries[head] = entry
            seal = json.loads(seal_line)
            claimed = [seal[name] for name in ("format", "segment", "version", "head", "prev_segment")]
            sound &= claimed == [1, number, len(entries), head, previous]
            previous = sha256(data)
            sound &= number != owner["segment"] or previous == owner["segment_hash"]
        except (OSError, ValueError, KeyError):
            sound = False
        if not sound:
            raise BrokenChainError(segment_path(number))
    return entries


def holds(checkpoint: Any, entries: Entries) -> bool:
    fields = [checkpoint[name] for name in ("format", "lake", "version", "head", "time", "segment")]
    statement = "lakegate checkpoint " + "".join(f"{field}\n" for field in fields)
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(checkpoint["public_key"]))
    try:
        key.verify(bytes.fromhex(checkpoint["signature"]), statement.encode())
    except InvalidSignature:
        return False
    announcement = {"action": "checkpoint", "public_key": checkpoint["public_key"]}
    return checkpoint["head"] in entries and entries[checkpoint["head"]]["changes"] == [announcement]


def digest(path: Path, part_sizes: list[int]) -> str:
    with path.open("rb") as file:
        if len(part_sizes) <= 1:
            return hashlib.file_digest(file, "sha256").hexdigest()
        joined = b"".join(hashlib.sha256(file.read(size)).digest() for size in part_sizes)
    return f"{sha256(joined)}-{len(part_sizes)}"


def verify(bucket: Path, checkpoint: Any = None) -> list[str]:
    """The findings in the main bucket's current files."""
    try:
        entries = read_chain(bucket)
    except BrokenChainError as broken:
        return [f"ledger {broken}"]
    findings = (
        [f"ledger {segment_path(checkpoint['segment'])}"] if checkpoint and not holds(checkpoint, entries) else []
    )

    files: dict[str, Any] = {}
    parts: dict[str, dict[int, int]] = defaultdict(dict)
    for change in (change for entry in entries.values() for change in entry["changes"] if "bucket" not in change):
        match change["action"]:
            case "put":
                files[change["key"]] = change["object"]
            case "delete":
                files.pop(change["key"], None)
            case "hashed":
                files[change["key"]]["sha256"] = change["sha256"]
            case "parts":
                parts[change["content"]] |= {part["number"]: part["size"] for part in change["parts"]}

    stored = {str(path.relative_to(bucket)) for path in bucket.rglob("*") if path.is_file()}
    for key in sorted(files.keys() | {key for key in stored if not key.startswith("_lakegate/")}):
        if key not in files:
            findings.append(f"unrecorded {key}")
            continue
        file = files[key]
        path = bucket / key if key in stored else next(bucket.glob(f"_lakegate/blobs/{file['content']}*"), None)
        sizes = [size for _, size in sorted(parts[file["content"]].items())]
        if path is None:
            findings += [f"missing {key}"] if file["size"] else []
        elif path.stat().st_size != file["size"] or file["sha256"] not in (None, digest(path, sizes)):
            findings.append(f"altered {key}")
    return findings


if __name__ == "__main__":
    found = verify(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_bytes()) if len(sys.argv) > 2 else None)
    print("\n".join(found) or "ok")
    sys.exit(bool(found))
