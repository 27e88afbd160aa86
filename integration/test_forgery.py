"""Forged ledgers, judged by the gateway, by `verify --backing` and by the independent verifier."""

import json
import secrets
import shutil
import tarfile

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import verify_ledger
from harness import fixture
from harness.forger import Forger, key_of, lose_catalog, public
from harness.gateway import ZONES, grant
from harness.tools import BINARY, run
from verifier.crypto import sha256
from verifier.findings import LEDGER, segment_path

RAW = "raw/source=stripe/entity=charges/ingestion_date=2026-05-01/"
RULES = ZONES + grant("ann", "erase", "*") + grant("bob", "erase", "*") + grant("etl", "write", "processed/*")
FUTURE = "2999-01-01T00:00:00Z"


def findings(result):
    found = [f"{finding['kind']} {finding['key']}" for finding in json.loads(result.stdout)["findings"]]
    assert result.returncode == bool(found)
    return found


def from_bucket(lake, *flags):
    return run(BINARY, "audit", "verify", "--deep", "--json", "--backing", lake.data / "bucket", *flags, check=False)


def from_gateway(lake, *flags):
    return lake.run("audit", "verify", "--deep", "--json", *flags, check=False)


def by_specification(lake, checkpoint=None):
    return verify_ledger.verify(lake.data / "bucket", checkpoint and verify_ledger.read_checkpoint(checkpoint))


def refused_start(lake):
    """What a gateway without a catalog says as it gives up."""
    lose_catalog(lake)
    result = run(BINARY, "serve", *lake.flags, env=lake.env, check=False)
    assert result.returncode == 1
    return result.stderr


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
    assert findings(from_bucket(lake)) == [f"violation {key}" for key in expected]
    assert findings(from_bucket(lake, "sandbox/")) == ["violation sandbox/hasty"]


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


def test_segments_without_the_lakes_signature_are_found_and_stop_a_rebuild(start_gateway, tmp_path):
    lake, kept, stranger = start_gateway(rules=RULES), tmp_path / "kept.note", Ed25519PrivateKey.generate()
    lake.run("audit", "checkpoint", "--format", "note", "--out", kept)
    for name in "abc":
        lake.root.put(f"sandbox/{name}", b"honest")
        lake.settle()
    lake.stop()
    shutil.copytree(lake.data, tmp_path / "honest")
    last = len(Forger(lake).segments)

    def append(forger):
        forger.append({"action": "tag_create", "name": "forged", "at": 1})
        return last + 1

    def announce(forger):
        forger.append({"action": "signing_key", "public_key": public(stranger)})
        return last + 1

    def edit(forger):
        forger.segments[-1][0]["principal"] = "etl"
        return last

    def reorder(forger):
        forger.segments[-2:] = reversed(forger.segments[-2:])
        return last - 1

    def drop(forger):
        (forger.bucket / forger.segments.pop(-2)[0]["changes"][0]["key"]).unlink()
        return last - 1

    cases = [(forgery, key) for forgery in [append, edit, reorder, drop] for key in [None, stranger]]
    for forgery, key in [*cases, (announce, stranger), (announce, key_of(lake)), (reorder, "same bytes")]:
        shutil.rmtree(lake.data)
        shutil.copytree(tmp_path / "honest", lake.data)
        lake.start()
        lake.settle()
        forger = Forger(lake)
        first = forgery(forger)
        if key == "same bytes":
            for number, text in zip([last, last - 1], forger.texts[-2:], strict=True):
                (forger.bucket / segment_path(number)).write_text(text)
        else:
            forger.write(key, first)
        expected = f"ledger {segment_path(first)}"
        assert expected in findings(from_gateway(lake, "raw/")), forgery
        lake.kill()
        (forger.bucket / "_lakegate/owner.json").unlink(missing_ok=True)
        assert expected in findings(from_bucket(lake, "--checkpoint", kept)), forgery
        assert by_specification(lake, kept) == [expected]
        assert segment_path(first) in refused_start(lake)


@pytest.mark.parametrize("signer", [None, Ed25519PrivateKey.generate()], ids=["unsigned", "another key"])
def test_a_ledger_that_was_written_anew_fails_its_checkpoint_and_is_not_served(signer, start_gateway, tmp_path):
    lake, kept = start_gateway(rules=RULES), tmp_path / "kept.note"
    lake.run("audit", "checkpoint", "--format", "note", "--out", kept)
    lake.stop()
    forger = Forger(lake)
    first = forger.entries()[0]
    first["changes"] = [change for change in first["changes"] if change["action"] != "signing_key"]
    first["changes"] += [{"action": "signing_key", "public_key": public(signer)}] if signer else []
    forger.write(signer, 1)

    # The access log is signed by a key that this ledger does not know.
    batches = sorted(f"ledger {path.relative_to(forger.bucket)}" for path in forger.bucket.glob("_lakegate/access/*/*"))
    expected = [f"ledger {LEDGER}", *batches]
    assert findings(from_bucket(lake, "--checkpoint", kept)) == by_specification(lake, kept) == expected
    assert "forged" in refused_start(lake)


def test_an_edit_before_a_released_checkpoint_cannot_be_acknowledged_away(tmp_path):
    lake, kept = released_lake(tmp_path)
    first = lake.data / "bucket" / segment_path(1)
    first.write_text(first.read_text().replace('"root"', '"toor"', 1))
    forger = Forger(lake)
    for finding in json.loads(from_bucket(lake).stdout)["findings"]:
        forger.append({"action": "acknowledge", "finding": finding, "reason": "forged"})
    forger.write(None)

    assert findings(from_bucket(lake)) == []
    assert f"ledger {segment_path(1)}" in findings(from_bucket(lake, "--checkpoint", kept))


def test_a_released_lake_is_signed_from_its_upgrade_on_and_its_files_have_proofs(tmp_path):
    (lake, old), new, proof = released_lake(tmp_path), tmp_path / "new.json", tmp_path / "proof"
    lake.start()
    with lake.process:
        lake.run("audit", "checkpoint", "--out", new)
        lake.run("audit", "prove", fixture.RAW + "a.jsonl", "--out", proof)
        assert "does not vouch for later entries" in lake.run("audit", "verify", "--checkpoint", old).stdout
        assert lake.cli("audit", "verify", "--checkpoint", new)["vouches_for_later"]
        lake.stop()
    for checkpoint in [old, new]:
        assert findings(from_bucket(lake, "--checkpoint", checkpoint)) == by_specification(lake, checkpoint) == []
        local = lake.data / "bucket" / fixture.RAW / "a.jsonl"
        assert lake.cli("audit", "check", proof, "--checkpoint", checkpoint, "--file", local)["principal"] == "ingest"

    forger = Forger(lake)
    path = forger.append({"action": "tag_create", "name": "forged", "at": 1})
    forger.write(None)
    assert findings(from_bucket(lake)) == by_specification(lake) == [f"ledger {path}"]


def test_gateways_that_share_a_catalog_go_on_through_a_rotation(start_gateway, postgres, minio):
    shared = {"backing": minio.new_bucket(), "catalog": postgres.new_database()}
    first = start_gateway(rules=RULES, **shared)
    first.settle()
    second = start_gateway(like=first, **shared)
    second.settle()
    first.stop()
    first.env |= {"LAKEGATE_PREVIOUS_MASTER_KEY": first.env["LAKEGATE_MASTER_KEY"], "LAKEGATE_MASTER_KEY": "77" * 32}
    first.start()
    first.settle()
    second.run("hold", "add", "raw/", "--reason", "shipped by the other", "--allow-empty")
    first.stop()
    segments = second.stored("_lakegate/ledger/")
    second.root.put("sandbox/waits", b"for the key")
    assert "lacks the key" in second.run("audit", "checkpoint", "--out", second.folder / "none", check=False).stderr
    second.process.wait_until(lambda: "lacks the key" in second.process.output(), "it tried to ship")
    assert second.stored("_lakegate/ledger/") == segments
    first.start()
    first.assert_verified()
