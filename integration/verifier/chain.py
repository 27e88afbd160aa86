"""The segments: their chain of hashes, their seals and their signatures."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from verifier.crypto import ZEROS, sha256, signed
from verifier.entries import Entry, Json, parse_json, read_entry
from verifier.findings import LEDGER, OWN, Finding, segment_path

SEAL = {"format": int, "segment": int, "version": int, "head": str, "prev_segment": str}
# An owner record can name any number, and each missing segment is a finding.
MOST_MISSING = 100_000


@dataclass
class Segment:
    number: int
    data: bytes
    entries: list[Entry]
    seal: Json | None
    whole: bool

    @classmethod
    def read(cls, number: int, data: bytes) -> "Segment":
        *lines, rest = data.split(b"\n")
        seal = parse_json(lines[-1], SEAL) if lines and not rest else None
        entries = [read_entry(line) for line in (lines[:-1] if seal else lines)]
        return cls(number, data, [entry for entry in entries if entry], seal, all(entries))

    def is_sound(self) -> bool:
        if not self.whole or not self.seal or (self.seal["format"], self.seal["segment"]) != (1, self.number):
            return False
        ends = [(entry.version, entry.hash) for entry in self.entries[-1:]]
        return (
            all((b.version, b.fields["prev"]) == (a.version + 1, a.hash) for a, b in pairwise(self.entries))
            and all(end == (self.seal["version"], self.seal["head"]) for end in ends)
            and all(entry.can_be_applied() for entry in self.entries)
        )

    def start(self) -> tuple[int, str, str]:
        """The version, the head and the hash of the segment that a sound one claims to follow."""
        assert self.seal
        if not self.entries:
            return self.seal["version"], self.seal["head"], self.seal["prev_segment"]
        return self.entries[0].version - 1, self.entries[0].fields["prev"], self.seal["prev_segment"]

    def end(self) -> tuple[int, str, str]:
        assert self.seal
        return self.seal["version"], self.seal["head"], sha256(self.data)

    def is_signed_by(self, key: str) -> bool:
        text, _, rest = self.data.rpartition(b',"signature":"')
        found = re.fullmatch(rb'([0-9a-f]{128})"}\n', rest)
        return bool(found and signed(key, found[1].decode(), f"lakegate segment {sha256(text)}"))


@dataclass
class Chain:
    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # Each announced key, with the entry that announced it.
    keys: list[tuple[Entry, str]] = field(default_factory=list)

    def lake(self) -> str | None:
        return next((change["id"] for entry in self.entries[:1] for change in entry.all("lake")), None)

    def check_signatures(self, segment: Segment) -> bool:
        """Also notes the keys that the segment announces."""
        announced = [(entry, change) for entry in segment.entries for change in entry.all("signing_key")]
        if self.keys or announced:
            key = self.keys[-1][1] if self.keys else announced[0][1]["public_key"]
        else:
            key = (segment.seal or {}).get("public_key")
        good = key is None or segment.is_signed_by(key)
        for entry, change in announced:
            text = f"lakegate key {entry.version} {change['public_key']}"
            if self.keys and not signed(self.keys[-1][1], change.get("endorsement"), text):
                good = False
            else:
                self.keys.append((entry, change["public_key"]))
        return good


def read_chain(folder: Path) -> Chain:
    paths = {str(path.relative_to(folder)) for path in (folder / LEDGER).rglob("*") if path.is_file()}
    named = (re.fullmatch(rf"{LEDGER}([0-9]{{20}})\.jsonl", path) for path in paths)
    numbers = {int(found[1]) for found in named if found} - {0}
    record = folder / OWN / "owner.json"
    owner = (record.is_file() and parse_json(record.read_bytes(), {"segment": int, "segment_hash": str})) or {}
    last = min(max(1, owner.get("segment", 0), *numbers), len(numbers) + MOST_MISSING)

    chain, failed = Chain(), set()
    evidence: dict[int, str] = {}
    end = (0, ZEROS, ZEROS)
    for number in sorted({*range(1, last + 1), *numbers}):
        if number not in numbers:
            evidence[number] = "missing"
            failed.add(number)
            continue
        segment = Segment.read(number, (folder / segment_path(number)).read_bytes())
        evidence[number] = f"sha256 {sha256(segment.data)}"
        chain.entries += segment.entries
        if not (chain.check_signatures(segment) and segment.is_sound()):
            failed.add(number)
            continue
        if number - 1 not in failed and segment.start() != end:
            failed.add(number - 1 if number - 1 in numbers else number)
        if number == owner.get("segment") and sha256(segment.data) != owner["segment_hash"]:
            failed.add(number)
        end = segment.end()
    chain.findings = [Finding("ledger", segment_path(number), evidence[number]) for number in sorted(failed)]
    chain.findings += [Finding("ledger", path, "stray") for path in sorted(paths - set(map(segment_path, numbers)))]
    return chain
