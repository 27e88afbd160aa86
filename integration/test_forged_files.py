"""Forged changes to files, against each rule of docs/ledger.md, beside the allowed changes that are most like them."""

import secrets

import pytest

from harness.forger import Trial
from harness.gateway import grant
from test_forgery import assert_judged_alike
from verifier.crypto import sha256

RAW, OLD = "raw/day=2020-06-01/", "raw/day=2019-01-01/"
RULES = (
    """
[zones.raw]
prefix = "raw/"
layout = "day=<date>/<file>"
immutable = true
scratch = "tmp-*"
migrating = "raw/day=2019-01-01/"

[zones.window]
prefix = "window/"
layout = "day=<date>/<file>"
landing_window = "2d"
expire_after = "30d"

[zones.work]
prefix = "work/"
history = "1d"
migrating = "work/old/"

[[grants]]
to = "writer"
deny = "write"
on = "work/denied/*"
"""
    + grant("writer", "write", "*")
    + grant("deleter", "delete", "work/*")
    + grant("narrow", "write delete", "work/narrow/*")
    + grant("backfiller", "write backfill maintain", "*")
    + grant("copier", "write maintain", "*")
    + grant("keeper", "maintain", "*")
    + grant("steward", "admin write", "work/*")
    + grant("temp", "write", "*")
    + 'until = "2020-06-01T01:00:00Z"\n'
)
GATEWAY = {"principal": "(lakegate)"}
OUTSIDE = {"principal": "(outside)", "authority": "outside"}


@pytest.fixture
def lake(start_gateway):
    lake = start_gateway(rules=RULES)
    lake.settle()
    lake.stop()
    return lake


def collect(key, until):
    return {"action": "collect", "key": key, "until": until}


def retire(key):
    return {"action": "retire", "key": key, "why": "lost"}


def lost(key, **finding):
    finding = {"kind": "missing", "key": key, "detail": "", "evidence": "nothing"} | finding
    return {"action": "acknowledge", "finding": finding, "reason": "lost"}


def hashed(t, key, **fields):
    return {
        "action": "hashed",
        "key": key,
        "content": t.object_at(key)["content"],
        "sha256": sha256(b"honest"),
    } | fields


def tagged(key):
    return {"action": "object_tags", "key": key, "tags": {"class": "cold"}}


def merge(t, folder):
    """Compacts the files `a` and `b` of a folder, and gives the merged file's key."""
    versions = {folder + name: t.allow(t.put(folder + name)) for name in "ab"}
    put = t.put(folder + "compacted-1", merged={"arrived": t.time})
    files = [{"key": key, "version": version, "arrived": t.time} for key, version in versions.items()]
    ancestors = {"action": "ancestors", "content": put["object"]["content"], "piece": 0, "files": files}
    t.allow(ancestors, put, *map(t.delete, versions), authority="compaction", **GATEWAY)
    return put["key"]


def trim(t, key):
    return {"action": "trim", "key": key}, t.delete(key)


def headers(t):
    t.forbid("an unknown admission", t.put("work/admitted"), admission=2, at="_lakegate/ledger/")
    t.allow(t.put("work/admitted"), admission=1)
    t.wait(minutes=74)
    t.allow(t.put("work/temp"), principal="temp")
    t.wait(minutes=2)
    t.forbid("a grant that ended over 15 minutes ago", t.put("work/temp"), principal="temp")
    t.allow(t.put("work/temp"), principal="temp", clock=t.later(minutes=-5))
    tag = {"action": "tag_delete", "name": "none"}
    t.forbid("a clock that is not behind", tag, clock=t.time)
    t.wait(minutes=1)
    t.forbid("a clock in an entry whose time moved on", tag, clock=t.later(minutes=-5))
    t.forbid("a time that goes back", tag, time=t.later(seconds=-1))
    t.allow(tag)


def rules_of_every_level(t):
    bucket = t.allow({"action": "bucket_create", "name": "further"})
    t.allow(t.put("any", bucket=bucket))
    t.forbid("F1", t.delete("nowhere", bucket=9999))
    t.allow(lost("work/retired"), retire("work/retired"), authority="acknowledgement")
    t.forbid("F2", t.put("work/retired"))
    t.allow(t.put("work/retired", bucket=bucket))
    key = t.file("work/unread", sha256=None)
    t.forbid("F3: other content", hashed(t, key, content=secrets.token_hex(16)), authority="adoption")
    t.allow(hashed(t, key), authority="adoption")
    t.forbid("F3: it has a digest", hashed(t, key), authority="adoption")
    t.forbid("F6: another key", lost("work/other"), t.delete(t.file("work/kept")), authority="acknowledgement")
    t.forbid("F6: not missing", lost(key, kind="altered"), t.delete(key), authority="acknowledgement")
    until = t.allow(t.delete(t.file(key := "work/lost")))
    t.forbid("F6: no `until`", lost(key), collect(key, until), authority="acknowledgement")
    until = t.allow(t.delete(t.file(key)))
    t.allow(lost(key, until=until), collect(key, until), authority="acknowledgement")
    t.allow(lost("s3://further/any"), t.delete("any", bucket), authority="acknowledgement")
    t.forbid("F7", t.put("work/backdated") | {"modified": "2001-01-01T00:00:00Z"})
    t.allow(t.put("work/old/dated", origin="outside") | {"modified": "2001-01-01T00:00:00Z"}, **OUTSIDE)


def callers(t):
    t.allow(t.put("work/granted"), principal="writer")
    t.forbid("C1: no grant", t.put("work/ungranted"), principal="deleter")
    t.forbid("C1: denied", t.put("work/denied/a"), principal="writer")
    for name in ["_temporary/0/a", "tmp-a", "a._COPYING_"]:
        t.forbid("C1: scratch", t.put(RAW + name))
    confined = {"principal": "writer", "confined": {"issuer": "steward", "within": ["work/in/*", "raw/*"]}}
    t.allow(t.put("work/in/a"), **confined)
    t.forbid("C1: outside a key's bounds", t.put("work/out/a"), **confined)
    t.forbid("C1: outside its issuer's grants", t.put(RAW + "confined"), **confined)
    for on, why in [("work/lent/", None), (RAW, "C1: a grant that its issuer could not give")]:
        id = secrets.token_hex(16)
        lent = {"id": id, "to": ["guest"], "allow": ["write"], "on": [on + "*"], "until": t.later(days=1)}
        t.allow({"action": "grant_add"} | lent, principal="steward")
        t.add(why, t.put(on + "lent"), principal="guest")
        t.allow({"action": "grant_revoke", "id": id}, principal="steward")
        t.forbid("C1: a revoked grant", t.put(on + "revoked"), principal="guest")

    for key in ["no-zone", "raw/off-layout", "raw/day=2020-02-30/a", "raw/off/_SUCCESS", "raw/off/"]:
        t.forbid("C2: off the layout", t.put(key, b""))
    t.allow(t.put(OLD + "off/layout"), t.put(RAW, b""), t.put(RAW + "_SUCCESS", bytes(1 << 20)))
    t.forbid("C2: a large flag", t.put("work/_SUCCESS", bytes((1 << 20) + 1)))
    t.forbid("C2: a log in an immutable zone", t.put(RAW + "_delta_log/_SUCCESS"))
    t.forbid("C2: a marker with bytes", t.put("work/marker/"))
    t.allow(t.put("work/t/_delta_log/a"))
    for rest in ["../a", "./a", "/a"]:
        t.forbid("C2: an odd name after the base", t.put(f"work/t/_delta_log/{rest}"))

    sealed = "window/day=2020-05-01/"
    t.allow(t.put("window/day=2020-05-30/a"), t.put("window/day=2020-06-03/a"), principal="writer")
    for day in ["05-29", "06-04"]:
        t.forbid("C3: sealed", t.put(f"window/day=2020-{day}/a"), principal="writer")
    t.allow(t.put(sealed + "a"), principal="backfiller")
    t.allow(t.put(sealed + "_SUCCESS"), principal="writer")
    t.forbid("C3: the gateway", t.put(sealed + "b"), **GATEWAY)

    t.allow(t.delete(t.file("work/deleted")), principal="deleter")
    t.forbid("C4: no grant", t.delete(t.file("work/deleted")), principal="writer")
    t.allow(t.delete(t.file("work/t/_SUCCESS")), principal="writer")
    t.allow(t.delete("work/narrow"), principal="narrow")
    t.forbid("C4: a file named like its folder", t.delete(t.file("work/narrow")), principal="narrow")
    t.forbid("C4: absent scratch", t.delete("work/_temporary/a"))

    t.forbid("C5: replaced", t.put(t.file(RAW + "replaced")))
    t.forbid("C5: deleted", t.delete(t.file(RAW + "deleted")))
    t.allow(t.put(t.file(OLD + "replaced")), t.delete(RAW + "_SUCCESS"))
    hold = t.hold("work/held/")
    t.forbid("C5: held and replaced", t.put(t.file("work/held/a")))
    t.forbid("C5: held bookkeeping", t.delete(t.file("work/held/_delta_log/a")))
    t.allow(t.delete(t.file("work/held/_SUCCESS")))
    t.forbid("C5: released in the same entry", {"action": "hold_release", "id": hold}, t.delete(t.file("work/held/b")))
    t.allow(t.delete("work/held/a"))

    t.allow(tagged(RAW + "replaced"), principal="writer")
    t.forbid("tags without a grant", tagged(RAW + "replaced"), principal="deleter")
    t.forbid("a caller retires", retire("work/unused"))
    t.forbid("a caller collects", collect("work/gone", t.allow(t.delete(t.file("work/gone")))))
    t.forbid("a caller hashes", hashed(t, t.file("work/unhashed", sha256=None)))


def trims(t):
    for name, fields in [("caller", {}), ("adoption", {"authority": "adoption"}), ("outside", OUTSIDE)]:
        key = merge(t, folder := f"work/trim-{name}/")
        if name == "outside":
            t.allow({"action": "rules", "piece": 0, "text": RULES.replace('"work/old/"', f'["work/old/", "{folder}"]')})
        t.allow(t.put(folder + "a"), *trim(t, key), **fields)
    key = merge(t, "work/trim-ungranted/")
    lent = {"id": secrets.token_hex(16), "to": ["guest"], "allow": ["delete"], "on": ["work/trim-ungranted/a*"]}
    t.allow({"action": "grant_add", "until": t.later(days=1)} | lent)
    t.allow(t.delete("work/trim-ungranted/a"), *trim(t, key), principal="guest")
    key = merge(t, "work/trim-unrelated/")
    t.forbid("F8", t.put("work/trim-unrelated/c"), *trim(t, key))
    key = t.file("work/trim-plain/compacted-1")
    t.forbid("a trim of a file that is not merged", t.delete("work/trim-plain/a"), *trim(t, key))
    key = merge(t, "work/trim-compaction/")
    t.forbid("a trim by compaction", t.delete("work/trim-compaction/a"), *trim(t, key), authority="compaction")
    key = merge(t, "work/trim-held/")
    t.hold(key)
    t.forbid("a trim of a held file", t.delete("work/trim-held/a"), *trim(t, key))
    for name, fields in [("caller", {}), ("adoption", {"authority": "adoption"})]:
        key = merge(t, folder := f"work/absorbed-{name}/")
        t.hold(folder + "a")
        t.forbid("a held absorbed name", t.put(folder + "a"), **fields)
        t.allow(t.put(folder + "b"), *trim(t, key), **fields)
    key = merge(t, "work/ancestor-held/")
    t.hold("work/ancestor-held/a")
    t.forbid("a file with a held ancestor", t.delete(key))


def test_three_verifiers_agree_on_each_rule_for_changes_to_files(lake):
    trial = Trial(lake)
    for forge in [headers, rules_of_every_level, callers, trims]:
        forge(trial)
    assert_judged_alike(trial)


def test_three_verifiers_agree_on_entries_from_before_there_was_one_admission(lake):
    t = Trial(lake, level=0)
    t.allow(t.put("raw/off-layout"), t.put(RAW + "tmp-a"), t.put("window/day=2001-01-01/a"), principal="nobody")
    t.allow(t.put(RAW + "tmp-a"), t.delete(t.file(RAW + "_SUCCESS")), retire("work/retired"), principal="nobody")
    t.allow({"action": "subject_revoke", "subject": "corp:eve"}, principal="nobody")
    t.forbid("F2", t.put("work/retired"))
    t.forbid("C5: replaced", t.put(t.file(RAW + "a")))
    t.forbid("C5: the field `authority` is ignored", t.delete(RAW + "a"), authority="acknowledgement")
    t.allow(lost(key := t.file(RAW + "lost")), t.delete(key), principal="nobody")
    t.allow(collect("work/early", t.allow(t.delete(t.file("work/early")))), principal="nobody")
    until = t.allow(t.put(t.file(key := "work/held")))
    t.hold(key)
    t.forbid("C5: held", t.put(key))
    t.forbid("held and collected", collect(key, until))
    t.forbid("held and written off", lost(key), t.delete(key))
    key = merge(t, "work/merged/")
    t.forbid("a trim", t.delete("work/merged/a"), *trim(t, key))
    t.forbid("the first entry at level 1", t.put("work/a"), principal="nobody", admission=1)
    t.forbid("no way back to level 0", t.put("work/b"), principal="nobody", admission=0)
    assert_judged_alike(t)
