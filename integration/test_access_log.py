"""A forged access log, judged by the gateway, by `verify --backing` and by the independent verifier."""

import gzip
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness.forger import Forger, key_of, lose_catalog, public
from test_forgery import by_specification, findings, from_bucket, from_gateway
from verifier.crypto import sha256
from verifier.findings import ACCESS


class Log:
    """A lake's batches, of which `reads` have a read each. The last of those is anchored."""

    def __init__(self, lake):
        self.bucket = lake.data / "bucket"
        lake.root.put("sandbox/a", b"a")
        for _ in range(3):
            lake.root.get("sandbox/a")
            lake.cli_lines("log", "--reads")
        lake.settle()
        self.id = Forger(lake).entries()[0]["changes"][0]["id"]
        self.reads = [path for path in self.paths() if b"GetObject" in self.parts(path)[1]]
        assert len(self.reads) == 3

    def paths(self):
        return sorted(str(path.relative_to(self.bucket)) for path in self.bucket.glob(f"{ACCESS}*/*"))

    def parts(self, path):
        line, _, records = gzip.decompress((self.bucket / path).read_bytes()).partition(b"\n")
        return json.loads(line), records

    def link(self, path):
        return {"batch": path, "sha256": sha256((self.bucket / path).read_bytes())}

    def write(self, path, head, records, key=None):
        """Signs it anew, if there is a key."""
        if key:
            words = [self.id, path, sha256(records), *(head["previous"] or {}).values()]
            signature = key.sign(f"lakegate access {' '.join(words)}\n".encode()).hex()
            head = head | {"public_key": public(key), "signature": signature}
        (self.bucket / path).write_bytes(gzip.compress(json.dumps(head).encode() + b"\n" + records))

    def mend_after(self, path, key):
        """Makes every later hash right."""
        for later in (it for it in self.paths() if it > path):
            head, records = self.parts(later)
            self.write(later, head | {"previous": self.link(path)}, records, key)
            path = later


def forgeries(log, stranger):
    """Each one damages the log, and yields a batch that must be named."""
    first, middle, last = log.reads
    head, records = log.parts(middle)
    edited, added = records.replace(b'"root"', b'"toor"'), last.replace(".jsonl", "0.jsonl")
    for key in (None, stranger):
        log.write(middle, head, edited, key)
        yield middle
        log.write(middle, head, edited, key)
        log.mend_after(middle, key)
        yield middle
        log.write(added, head | {"previous": log.link(last)}, edited, key)
        yield added
    log.write(added, {"format": 1}, edited)
    yield added
    (log.bucket / middle).write_bytes((log.bucket / middle).read_bytes()[:-9])
    yield middle
    one, other = ((log.bucket / path).read_bytes() for path in (first, middle))
    (log.bucket / first).write_bytes(other)
    (log.bucket / middle).write_bytes(one)
    yield first
    for path in log.reads:
        (log.bucket / path).unlink()
        yield path
    (log.bucket / middle).unlink()
    log.mend_after(first, None)
    yield last


def test_three_verifiers_name_every_batch_that_is_appended_edited_reordered_or_dropped(start_gateway):
    lake = start_gateway()
    log = Log(lake)
    lake.stop()
    lake.start()
    whole = {path: (log.bucket / path).read_bytes() for path in log.paths()}
    assert findings(from_gateway(lake)) == findings(from_bucket(lake)) == by_specification(lake) == []
    # Only the first process's chain is forged: the second is still being written.
    log.paths = lambda: [path for path in whole if (log.bucket / path).exists()]
    for named in forgeries(log, Ed25519PrivateKey.generate()):
        found = findings(from_bucket(lake))
        assert f"ledger {named}" in found
        assert by_specification(lake) == found
        assert set(found) <= set(findings(from_gateway(lake)))
        answer = lake.run("log", "--reads", check=False)
        assert named in answer.stdout + answer.stderr
        assert "toor" not in answer.stdout
        (log.bucket / named).unlink(missing_ok=True)
        for path, data in whole.items():
            (log.bucket / path).write_bytes(data)

    (log.bucket / log.reads[1]).unlink()
    lake.cli_lines("audit", "acknowledge", log.reads[1], "--reason", "a lifecycle rule took it")
    assert findings(from_gateway(lake)) == findings(from_bucket(lake)) == []


@pytest.mark.parametrize("forgery", ["rewritten", "expired early"])
def test_not_even_the_master_key_changes_what_is_anchored(start_gateway, forgery):
    lake = start_gateway()
    log = Log(lake)
    lake.stop()
    forger = Forger(lake)
    anchored = [it["batch"] for entry in forger.entries() for it in entry["changes"] if "batch" in it]
    if forgery == "rewritten":
        head, records = log.parts(log.reads[0])
        log.write(log.reads[0], head, records.replace(b'"root"', b'"toor"'), key_of(lake))
        log.mend_after(log.reads[0], key_of(lake))
        expected = [f"ledger {path}" for path in anchored]
    else:
        for path in log.paths():
            (log.bucket / path).unlink()
        expiry = {"action": "access_expiry", "from": ACCESS, "to": f"{ACCESS}2999"}
        forger.append(expiry, principal="(lakegate)", admission=1)
        forger.write(key_of(lake))
        expected = [f"violation {ACCESS}"]
    assert findings(from_bucket(lake))[: len(expected)] == by_specification(lake)[: len(expected)] == expected != []
    lose_catalog(lake)
    lake.start()
    assert findings(from_gateway(lake))[: len(expected)] == expected
