"""The access log: its signed batches, their anchors and their removal by retention."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from verifier.chain import Chain
from verifier.crypto import sha256, signed
from verifier.entries import Entry, Json, parse_json
from verifier.findings import ACCESS, Finding
from verifier.state import Epoch
from verifier.times import FOREVER, MINUTE, spell_minute

HEAD = {"format": int, "previous?": {"batch": str, "sha256": str}, "public_key?": str, "signature?": str}


@dataclass(frozen=True)
class Expiry:
    start: str
    end: str
    version: int
    allowed: bool


def minute_path(time: int) -> str:
    return ACCESS + spell_minute(time)


def expired_ranges(epochs: list[Epoch], time: int) -> Iterator[tuple[str, str]]:
    taken: list[Epoch] = []
    for epoch in reversed(epochs):
        if not taken or epoch.rules.keep > taken[-1].rules.keep:
            taken.append(epoch)
    start = ACCESS
    for epoch in reversed(taken):
        end = minute_path(time - epoch.rules.keep)
        border = end if epoch.end is None else minute_path(epoch.end + MINUTE)
        if epoch.rules.keep != FOREVER:
            yield start, min(end, border)
        start = border


def expiries_of(entry: Entry, epochs: list[Epoch]) -> Iterator[Expiry]:
    for change in entry.all("access_expiry"):
        if (start := change["from"]) < (end := change["to"]):
            allowed = any(low <= start and end <= high for low, high in expired_ranges(epochs, entry.time))
            yield Expiry(start, end, entry.version, allowed)


def counted(expiries: list[Expiry]) -> list[Expiry]:
    longest: dict[str, Expiry] = {}
    for expiry in expiries:
        if expiry.start not in longest or expiry.end > longest[expiry.start].end:
            longest[expiry.start] = expiry
    return [longest[start] for start in sorted(longest)]


def sound_head(path: str, data: bytes, chain: Chain) -> Json | None:
    """A batch's first line, if the batch is signed as it must be."""
    try:
        line, _, records = gzip.decompress(data).partition(b"\n")
    except (OSError, EOFError, zlib.error):
        return None
    head = parse_json(line, HEAD)
    if head is None or head["format"] != 1:
        return None
    if head.keys() == {"format"}:
        if not chain.keys:
            return head
        first = chain.keys[0][0]
        return head if first.version > 1 and path < minute_path(first.time + MINUTE) else None
    previous = [head["previous"]["batch"], head["previous"]["sha256"]] if head.get("previous") else []
    text = " ".join(["lakegate access", str(chain.lake()), path, sha256(records), *previous])
    announced = any(key == head.get("public_key") for _, key in chain.keys)
    return head if announced and signed(head["public_key"], head.get("signature"), text) else None


def check_access_log(folder: Path, chain: Chain, expiries: list[Expiry]) -> list[Finding]:
    expiries = counted(expiries)
    links = [change for entry in chain.entries for change in entry.all("access_anchor")]
    hashes, failed = {}, set()
    for file in filter(Path.is_file, (folder / ACCESS).rglob("*")):
        path, data = str(file.relative_to(folder)), file.read_bytes()
        hashes[path] = sha256(data)
        if (head := sound_head(path, data, chain)) is None:
            failed.add(path)
        elif head.get("previous"):
            links.append(head["previous"])
    named = defaultdict(set)
    for link in links:
        named[link["batch"]].add(link["sha256"])
    for path, claimed in named.items():
        expired = any(it.allowed and it.start <= path < it.end for it in expiries)
        if claimed != {hashes[path]} if path in hashes else not expired:
            failed.add(path)
    violations = [Finding("violation", ACCESS, f"v{it.version}") for it in expiries if not it.allowed]
    return violations + [Finding("ledger", path, hashes.get(path, "missing")) for path in sorted(failed)]
