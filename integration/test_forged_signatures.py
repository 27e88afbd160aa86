"""Segments that the lake's key did not sign, and the lake's signature through an upgrade and a rotation."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import fixture
from harness.forger import Forger, key_of, lose_catalog, public
from harness.tools import BINARY, run
from test_forgery import RULES, by_specification, findings, from_bucket, from_gateway, released_lake
from verifier.findings import LEDGER, segment_path


def refused_start(lake):
    """What a gateway without a catalog says as it gives up."""
    lose_catalog(lake)
    result = run(BINARY, "serve", *lake.flags, env=lake.env, check=False)
    assert result.returncode == 1
    return result.stderr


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
        found = findings(from_bucket(lake, "--checkpoint", kept))
        assert found[0] == expected, forgery
        assert by_specification(lake, kept) == found, forgery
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
