"""Forged changes to files under each authority but a caller's or an erasure's, beside their allowed twins."""

from harness.forger import Trial
from test_forged_files import GATEWAY, OLD, OUTSIDE, RAW, RULES, collect, hashed, lost, retire, tagged
from test_forgery import assert_judged_alike


def maintenance(t):
    t.hold("work/frozen/")
    for authority in ["compaction", "copy"]:
        by = {"authority": authority, "principal": "copier"}
        t.allow(t.put(f"work/{authority}"), **by)
        t.forbid("not new", t.put(f"work/{authority}"), **by)
        t.forbid("no `maintain`", t.put(f"work/{authority}-2"), authority=authority, principal="writer")
        for folder in [RAW, "window/", "work/_delta_log/", "work/old/", "work/frozen/"]:
            t.forbid("no place for a merged file", t.put(folder + authority), **by)
        t.forbid("no `maintain`", t.delete(f"work/{authority}-2"), authority=authority, principal="deleter")
        t.forbid("tags", tagged(f"work/{authority}"), **by)
        t.forbid("immutable", t.delete(RAW + authority), **by)
        t.forbid("held", t.delete("work/frozen/" + authority), **by)
        t.allow(t.delete(f"work/{authority}"), authority=authority, principal="keeper")
    t.forbid("a migrating prefix starts with it", t.put("work/ol"), authority="compaction")
    sealed = "window/day=2020-05-02/"
    t.allow(t.put(sealed + "compacted"), authority="compaction", principal="keeper")
    t.forbid("a copy without `write`", t.put("work/copied"), authority="copy", principal="keeper")
    t.forbid("a copy into a sealed day", t.put(sealed + "late"), authority="copy", principal="copier")
    t.allow(t.put(sealed + "backfilled"), authority="copy", principal="backfiller")
    bucket = t.allow({"action": "bucket_create", "name": "beyond"})
    t.forbid("a further bucket", t.put("work/a", bucket=bucket), authority="adoption", at="s3://beyond/work/a")

    expiry = {"authority": "expiry"} | GATEWAY
    t.allow(t.delete(t.file("window/day=2020-05-01/old")), t.delete(t.file("window/day=2020-05-01/_SUCCESS")), **expiry)
    t.forbid("not expired", t.delete(t.file(sealed + "young")), **expiry)
    t.forbid("no `expire_after`", t.delete(t.file("work/lasting")), **expiry)
    t.forbid("no `maintain`", t.delete(t.file("window/day=2020-04-01/a")), authority="expiry", principal="writer")
    t.forbid("expiry puts", t.put("window/day=2020-04-01/b"), **expiry)

    history = {"authority": "history"} | GATEWAY
    ended = {key: t.allow(t.delete(t.file(key))) for key in ["work/early", "work/due", "work/late/held"]}
    t.hold("work/late/")
    t.wait(hours=23, minutes=59)
    t.forbid("within `history`", collect("work/early", ended["work/early"]), **history)
    t.wait(minutes=1)
    t.allow(collect("work/due", ended["work/due"]), **history)
    t.forbid("held", collect("work/late/held", ended["work/late/held"]), **history)
    t.forbid("history deletes", t.delete(t.file("work/current")), **history)


def adoption_and_direct_writes(t):
    adoption = {"authority": "adoption", "principal": "steward"}
    t.hold("work/found/")
    t.allow(t.put("work/found/a", b"honest", origin="adopted", sha256=None), **adoption)
    t.allow(hashed(t, "work/found/a"), **adoption)
    t.allow(t.put("raw/adopted-off-layout", origin="adopted"), authority="adoption")
    t.forbid("no `admin`", t.put(RAW + "adopted", origin="adopted"), **adoption)
    t.forbid("not new", t.put(t.file("work/known"), origin="adopted"), **adoption)
    t.forbid("adoption deletes", t.delete("work/known"), **adoption)

    t.allow(t.put(t.file(key := OLD + "direct"), origin="outside"), **OUTSIDE)
    t.allow(t.delete(key), collect(key, t.next_version()), **OUTSIDE)
    t.forbid("not migrating", t.put("work/direct", origin="outside"), **OUTSIDE)
    t.forbid("not migrating", t.delete("work/direct"), **OUTSIDE)
    t.hold(key := OLD + "held")
    t.allow(t.put(key, origin="outside"), **OUTSIDE)
    t.forbid("held", t.put(key, origin="outside"), **OUTSIDE)

    by = {"authority": "acknowledgement"}
    key = t.file(RAW + "lost")
    t.allow(lost(key), t.delete(key), collect(key, t.next_version()), retire(key), **by)
    t.forbid("held", lost("work/found/a"), t.delete("work/found/a"), **by)
    t.forbid("an acknowledgement puts", lost("work/back"), t.put("work/back"), **by)
    key = t.file("work/not-theirs")
    version = t.forbid("no `admin` on everything", lost(key), t.delete(key), principal="steward", **by)
    t.expected.add((version, "_lakegate/ledger/"))


def test_three_verifiers_agree_on_what_each_authority_may_do(start_gateway):
    lake = start_gateway(rules=RULES)
    lake.settle()
    lake.stop()
    trial = Trial(lake)
    maintenance(trial)
    adoption_and_direct_writes(trial)
    assert_judged_alike(trial)
