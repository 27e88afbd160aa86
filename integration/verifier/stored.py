"""Compares the bytes in the bucket with the files that the ledger records."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from verifier.entries import MAIN, Json
from verifier.findings import OWN, Finding
from verifier.history import Version
from verifier.state import State

BLOBS = f"{OWN}blobs/"
BUCKETS = f"{OWN}buckets/"
CHUNK = 1 << 20


def path_of(bucket: int, key: str) -> str:
    return key if bucket == MAIN else f"{BUCKETS}{bucket}/{key}"


def digest(files: list[Path], sizes: list[int]) -> str:
    """Of the files' bytes, joined and then cut at `sizes`."""
    hashes = [hashlib.sha256() for _ in sizes]
    left, part = list(sizes), 0
    for file in files:
        with file.open("rb") as stream:
            while chunk := stream.read(CHUNK):
                while part < len(sizes) - 1 and len(chunk) > left[part]:
                    hashes[part].update(chunk[: left[part]])
                    chunk, part = chunk[left[part] :], part + 1
                hashes[part].update(chunk)
                left[part] -= len(chunk)
    if len(hashes) == 1:
        return hashes[0].hexdigest()
    return f"{hashlib.sha256(b''.join(it.digest() for it in hashes)).hexdigest()}-{len(hashes)}"


class Store:
    def __init__(self, folder: Path, state: State, acknowledged: list[Json]) -> None:
        self.folder, self.state = folder, state
        self.evidence = defaultdict(list)
        for finding in acknowledged:
            self.evidence[finding["key"]].append(finding.get("evidence") or "")
        walked = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        self.paths = {str(path.relative_to(folder)) for path in walked if not path.is_symlink()}
        # For each content or part, the blobs that bear its id and the keys of the current files that have it.
        self.blobs, self.copies = defaultdict(list), defaultdict(list)
        for path in sorted(it for it in self.paths if it.startswith(BLOBS)):
            self.blobs[path[len(BLOBS) :][:32]].append(path)
        for place, history in state.files.items():
            if history.current and path_of(*place) in self.paths:
                self.copies[history.current.object["content"]].append(path_of(*place))

    def describe(self, key: str, paths: list[str]) -> str:
        """A copy has no ETags. So an acknowledged one is taken if the file bears it out, as S3's or as a folder's."""
        if not paths:
            return "nothing"
        stat = (self.folder / paths[0]).stat()
        with (self.folder / paths[0]).open("rb") as stream:
            md5 = hashlib.file_digest(stream, "md5").hexdigest()
        etags = (text.partition(" with ETag ")[2].partition(" ")[0] for text in self.evidence[key])
        etag = next((it for it in etags if it.endswith(f"-{stat.st_size:x}-{stat.st_mtime_ns:x}")), md5)
        return f"{stat.st_size} bytes with ETag {etag}"

    def parts(self, file: Json) -> list[Json]:
        return [part for _, part in sorted(self.state.parts.get(file["content"], {}).items())]

    def places(self, file: Json) -> list[list[str]]:
        """Where bytes may lie away from their key. Each place is a list of paths to join."""
        places = [[path] for path in self.blobs[file["content"]]]
        blobs = [self.blobs[part.get("blob", "")] for part in self.parts(file)]
        if blobs and all(blobs):
            places.append([paths[0] for paths in blobs])
        return places + [[path] for path in self.copies[file["content"]]]

    def holds(self, paths: list[str], file: Json) -> bool:
        files = [self.folder / path for path in paths]
        if sum(it.stat().st_size for it in files) != file["size"]:
            return False
        sizes = [part["size"] for part in self.parts(file)] if "-" in (file.get("sha256") or "") else []
        return file.get("sha256") is None or file["sha256"] == digest(files, sizes or [file["size"]])

    def check(self, bucket: int, key: str, version: Version) -> Iterator[Finding]:
        file, path, name = version.object, path_of(bucket, key), self.state.reported(bucket, key)
        places = [[path]] if version.until is None and path in self.paths else self.places(file)
        if any(self.holds(place, file) for place in places) or (not places and file["size"] == 0):
            return
        evidence = f"{self.describe(name, places[0] if places else [])} for v{version.put}"
        yield Finding("altered" if places else "missing", name, evidence, version.until)

    def is_migrating(self, bucket: int, key: str) -> bool:
        zone = self.state.rules.zones.of(key) if self.state.rules and bucket == MAIN else None
        return zone is not None and zone.is_migrating(key)

    def findings(self) -> Iterator[Finding]:
        state = self.state
        for (bucket, key), history in state.files.items():
            if not self.is_migrating(bucket, key) or state.is_held(bucket, key):
                for version in history.versions():
                    yield from self.check(bucket, key, version) if version.kept else ()
        for path in self.paths - {path_of(*place) for place, it in state.files.items() if it.current}:
            number, _, key = path.removeprefix(BUCKETS).partition("/")
            finding = Finding("unrecorded", path)
            if path.startswith(BUCKETS) and number.isdecimal() and int(number) in state.buckets:
                finding = Finding("unrecorded", state.reported(int(number), key))
            elif path.startswith(OWN) or (self.is_migrating(MAIN, path) and path not in state.retired):
                continue
            yield replace(finding, evidence=self.describe(finding.key, [path]))


def check_files(folder: Path, state: State, acknowledged: list[Json]) -> list[Finding]:
    findings = Store(folder, state, acknowledged).findings()
    return sorted(findings, key=lambda finding: (finding.key, finding.until or 0))
