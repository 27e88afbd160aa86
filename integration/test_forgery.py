"""Forged ledgers, judged by the gateway, by `verify --backing` and by the independent verifier."""

import json
import secrets
import tarfile
from collections import Counter

import pytest

import verify_ledger
from harness import fixture
from harness.forger import Forger, key_of, lose_catalog
from harness.gateway import ZONES, grant
from harness.tools import BINARY, run
from verifier.crypto import sha256
from verifier.findings import LEDGER
from verifier.verdict import examine

RAW = "raw/source=stripe/entity=charges/ingestion_date=2026-05-01/"
RULES = ZONES + grant("ann", "erase", "*") + grant("bob", "erase", "*") + grant("etl", "write", "processed/*")
FUTURE = "2999-01-01T00:00:00Z"


def reported(result):
    verdict = json.loads(result.stdout)
    assert "findings" in verdict, result.stdout
    assert result.returncode == bool(verdict["findings"])
    return verdict["findings"]


def findings(result):
    return [f"{finding['kind']} {finding['key']}" for finding in reported(result)]


def from_bucket(lake, *flags):
    return run(BINARY, "audit", "verify", "--deep", "--json", "--backing", lake.data / "bucket", *flags, check=False)


def from_gateway(lake, *flags):
    return lake.run("audit", "verify", "--deep", "--json", *flags, check=False)


def by_specification(lake, checkpoint=None):
    return verify_ledger.verify(lake.data / "bucket", checkpoint and verify_ledger.read_checkpoint(checkpoint))


def assert_judged_alike(trial):
    """Each of the three verifiers finds exactly the entries that were meant to be forbidden, each at its key."""
    trial.seal()
    lake = trial.lake
    verdicts = {"verify_ledger": [vars(finding) for finding in examine(trial.bucket).findings]}
    verdicts["--backing"] = reported(from_bucket(lake))
    lose_catalog(lake)
    lake.start()
    verdicts["gateway"] = reported(from_gateway(lake))
    wrong = []
    for name, found in verdicts.items():
        wrong += [f"{name} finds {it}" for it in found if it["kind"] != "violation"]
        named = [(int(it["evidence"].split()[0][1:]), it["key"]) for it in found if it["kind"] == "violation"]
        for verb, these, those in [("misses", trial.expected, named), ("finds", named, trial.expected)]:
            extra = sorted(Counter(these) - Counter(those))
            wrong += [f"{name} {verb} {key}, {trial.describe(version)}" for version, key in extra]
    assert not wrong, "\n".join(wrong)


def released_lake(folder):
    """A lake as the release left it, and a checkpoint of it."""
    with tarfile.open(fixture.FIXTURES / "format-2/redb.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return fixture.gateway_in(folder, "redb", None)[0], folder / "checkpoint.json"


def erase(forger, key, *, approver="bob", not_before=None, prefix=None, steps=("approve", "start"), column=None):
    """Forges a whole erasure of one file."""
    id, file = secrets.token_hex(16), forger.object_at(key)
    request = {"id": id, "prefix": prefix or key, "exact": True, "column": column, "reason": "forged", "files": 1}
    forger.append({"action": "erasure_request"} | request, principal="ann")
    for step in steps:
        change = {"action": "erasure", "id": id, "step": step}
        change |= {"not_before": not_before or forger.time} if step == "approve" else {}
        forger.append(change, principal=approver if step == "approve" else "(lakegate)")
    record = {"action": "erase", "erasure": id, "key": key, "until": forger.next_version()}
    record |= {"content": file["content"], "size": file["size"], "before": file["sha256"]}
    forger.append(forger.delete(key), record, principal="(lakegate)", authority={"erasure": id})


def forbidden_changes(forger):
    """Appends each kind of forbidden change, and gives the keys that must be named."""
    files = ["replaced", "deleted", "rehashed", "alone", "early", "unapproved", "cancelled", "beside", "rows", "fine"]
    files = {name: RAW + name for name in files} | {name: f"processed/held-{name}" for name in "abcde"}
    forger.append({"action": "rules", "piece": 0, "text": RULES})
    forger.append(*(forger.put(key, b"honest") for key in files.values()))
    forger.append(forger.delete(files["d"]))
    ended, hold = forger.next_version() - 1, secrets.token_hex(16)
    forger.append({"action": "hold_add", "id": hold, "prefix": "processed/held-", "reason": "a case"})
    forger.append({"action": "retire", "key": RAW + "retired", "why": "lost"}, authority="acknowledgement")
    erase(forger, files.pop("fine"))

    forger.append(forger.put(files["replaced"], b"forged"))
    forger.append(forger.delete(files["deleted"]))
    (forger.bucket / files["rehashed"]).write_bytes(b"forged")
    content = forger.object_at(files["rehashed"])["content"]
    hashed = {"action": "hashed", "key": files["rehashed"], "content": content, "sha256": sha256(b"forged")}
    forger.append(hashed, authority="adoption")
    forger.append(forger.put(RAW + "retired", b"back again"))
    erase(forger, files["alone"], approver="ann")
    erase(forger, files["early"], not_before=FUTURE)
    erase(forger, files["unapproved"], steps=[])
    erase(forger, files["cancelled"], steps=["approve", "cancel"])
    erase(forger, files["beside"], prefix=RAW + "another")
    erase(forger, files["rows"], column="customer")
    forger.append(forger.put(files["a"], b"forged"))
    lost = {"action": "acknowledge", "finding": {"kind": "missing", "key": files["b"], "detail": ""}, "reason": "lost"}
    forger.append(lost, forger.delete(files["b"]), authority="acknowledgement")
    erase(forger, files["c"])
    forger.append({"action": "collect", "key": files["d"], "until": ended}, principal="(lakegate)", authority="history")
    forger.append({"action": "hold_release", "id": hold}, forger.delete(files["e"]))
    forger.append(forger.entries()[0]["changes"][0])
    forger.append(forger.put("raw/source=a/entity=a/ingestion_date=2026-05-01/freed", b"honest"))
    forger.append({"action": "rules", "piece": 0, "text": RULES.replace("immutable = true", "")})
    return {*files.values(), RAW + "retired", LEDGER, "raw/source=a/entity=a/ingestion_date=2026-05-01/freed"}


@pytest.mark.parametrize("forger_has", ["a released lake", "the master key"])
def test_each_forbidden_change_is_a_violation_for_all_three_verifiers(forger_has, start_gateway, tmp_path):
    if forger_has == "a released lake":
        (lake, kept), key = released_lake(tmp_path), None
    else:
        lake, kept = start_gateway(rules=RULES), tmp_path / "kept.json"
        lake.run("audit", "checkpoint", "--out", kept)
        lake.stop()
        key = key_of(lake)
    forger = Forger(lake)
    expected = {f"violation {name}" for name in forbidden_changes(forger)}
    forger.write(key)

    verdict = from_bucket(lake, "--checkpoint", kept)
    assert set(findings(verdict)) == set(by_specification(lake, kept)) == expected
    assert RAW + "fine" in json.loads(verdict.stdout)["erased"]
    assert json.loads(verdict.stdout)["vouches_for_later"] == bool(key)
    lose_catalog(lake)
    lake.start()
    with lake.process:
        assert set(findings(from_gateway(lake, "--checkpoint", kept))) == expected
        assert "the ledger holds changes that the rules forbid" in lake.process.output()
        lake.stop()


def test_a_new_entry_is_judged_by_its_grant_its_layout_and_its_authority(start_gateway):
    lake = start_gateway(rules=RULES.replace("[zones.sandbox]", "[zones.sandbox]\nerase_delay = '1h'"))
    names = ["processed/deleted", "processed/expired", "processed/outside", "sandbox/hasty", "processed/unentitled"]
    for key in [*names, RAW + "compacted", RAW + "written-off"]:
        lake.root.put(key, b"honest")
    lake.stop()
    forger = Forger(lake)
    assert {(it["admission"], it.get("authority")) for it in forger.entries()} == {(1, None), (1, "caller")}
    forger.append(forger.put("processed/granted", b"fine"), principal="etl")
    forger.append(forger.put(RAW + "ungranted", b"forged"), principal="etl")
    forger.append(forger.put("raw/off-layout", b"forged"))
    forger.append(forger.delete(names[0]), principal="etl")
    forger.append(forger.delete(names[1]), principal="(lakegate)", authority="expiry")
    forger.append(forger.delete(names[2]), principal="(outside)", authority="outside")
    erase(forger, names[3])
    erase(forger, names[4], approver="etl")
    forger.append(forger.delete(RAW + "compacted"), authority="compaction")
    forger.append(forger.delete(RAW + "written-off"), authority="acknowledgement")
    forger.write(key_of(lake))

    expected = [RAW + "ungranted", "raw/off-layout", *names, RAW + "compacted", RAW + "written-off"]
    expected = [f"violation {key}" for key in expected]
    assert findings(from_bucket(lake)) == by_specification(lake) == expected
    assert findings(from_bucket(lake, "sandbox/")) == ["violation sandbox/hasty"]
    lose_catalog(lake)
    lake.start()
    assert findings(from_gateway(lake)) == expected


def test_a_violation_stays_until_it_is_acknowledged_in_a_signed_entry_before_the_checkpoint(tmp_path):
    (lake, kept), key = released_lake(tmp_path), fixture.RAW + "a.jsonl"
    forger = Forger(lake)
    forger.append(forger.put(key, b"forged"))
    forger.write(None)
    finding = json.loads(from_bucket(lake).stdout)["findings"][0]
    forger = Forger(lake)
    forger.append({"action": "acknowledge", "finding": finding, "reason": "forged too"})
    forger.write(None)
    assert findings(from_bucket(lake)) == [f"violation {key}"]

    lose_catalog(lake)
    lake.start()
    with lake.process:
        lake.run("audit", "acknowledge", key, "--reason", "incident 7")
        assert findings(from_gateway(lake)) == []
        verdict = from_gateway(lake, "--checkpoint", kept)
        assert (findings(verdict), json.loads(verdict.stdout)["erased"]) == ([f"violation {key}"], [key])
        lake.run("audit", "checkpoint", "--out", kept)
        assert findings(from_gateway(lake, "--checkpoint", kept)) == []
        lake.stop()


@pytest.mark.parametrize(
    "change",
    [
        {"action": "from_a_later_release"},
        {"action": "bucket_delete"},
        {"action": "erasure", "id": "0" * 32, "step": "end"},
    ],
    ids=lambda change: change["action"],
)
def test_a_change_that_is_unknown_or_lacks_a_field_is_a_finding_at_its_segment(change, tmp_path):
    lake, _ = released_lake(tmp_path)
    forger = Forger(lake)
    path = forger.append(change)
    forger.write(None)
    assert findings(from_bucket(lake)) == by_specification(lake) == [f"ledger {path}"]
