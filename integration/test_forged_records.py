"""Forged erasures, rules and administration, beside the allowed entries that are most like them."""

import secrets

import pytest

from harness.forger import Trial
from harness.gateway import grant
from test_forgery import assert_judged_alike

ZONES = {
    "raw": 'immutable = true\nerase_delay = "0s"',
    "vault": 'immutable = true\nerase_delay = "0s"\nretain = "10d"',
    "empty": 'immutable = true\nretain = "10d"',
    "plain": "immutable = true",
    "slow": 'erase_delay = "1h"',
    "whole": "erase_rows = false",
    "work": "",
}
GRANTS = (
    grant("ann", "erase", "*")
    + grant("bob", "erase", "*")
    + grant("narrow", "erase", "work/*/a*")
    + grant("steward", "admin", "work/*", "s3://own-*/*")
    + grant("chief", "admin", "*")
)


def rules_text(more="", **zones):
    return "".join(f'[zones.{it}]\nprefix = "{it}/"\n{text}\n' for it, text in (ZONES | zones).items()) + GRANTS + more


def rules(more="", **zones):
    return {"action": "rules", "piece": 0, "text": rules_text(more, **zones)}


@pytest.fixture
def lake(start_gateway):
    lake = start_gateway(rules=rules_text())
    lake.settle()
    lake.stop()
    return lake


class Erasure:
    """Forges the entries of one erasure. Each takes the reason `why` it is forbidden, if it is."""

    def __init__(self, trial, prefix, why=None, *, principal="ann", access_key=None, **request):
        self.trial, self.prefix, self.id = trial, prefix, request.get("id") or secrets.token_hex(16)
        change = {"action": "erasure_request", "id": self.id, "prefix": prefix, "exact": not prefix.endswith("/")}
        change |= {"column": None, "reason": "asked to", "files": 1} | request
        trial.add(why, change, at=prefix, principal=principal, access_key=access_key)

    def step(self, step, why=None):
        change = {"action": "erasure", "id": self.id, "step": step}
        change |= {"left": {"named": [], "count": 0}} if step == "end" else {}
        self.trial.add(why, change, at=self.prefix, principal="(lakegate)")
        return self

    def approve(self, why=None, *, principal="bob", access_key=None, **delay):
        change = {"action": "erasure", "id": self.id, "step": "approve", "not_before": self.trial.later(**delay)}
        self.trial.add(why, change, at=self.prefix, principal=principal, access_key=access_key)
        return self

    def record(self, key, **fields):
        file = self.trial.object_at(key)
        change = {"action": "erase", "erasure": self.id, "key": key, "until": self.trial.next_version()}
        return change | {"content": file["content"], "size": file["size"], "before": file["sha256"]} | fields

    def change(self, why, *changes):
        self.trial.add(why, *changes, principal="(lakegate)", authority={"erasure": self.id})
        return self

    def erase(self, key, why=None, **fields):
        return self.change(why, self.trial.delete(key), self.record(key, **fields))

    def rewrite(self, key, why=None):
        put = self.trial.put(key, b"the other rows")
        return self.change(why, put, self.record(key, after=put["object"]))

    def cancel(self):
        """So that a gateway has nothing to carry out."""
        self.step("cancel")


def steps(t):
    Erasure(t, "raw/a", "R3: no right", principal="chief").cancel()
    Erasure(t, "work/t/", "R3: no right to all of it", principal="narrow").cancel()
    first = Erasure(t, "work/t/a", principal="narrow")
    Erasure(t, "work/t/b", "R3: a taken id", id=first.id).cancel()
    t.forbid("R4", {"action": "erasure", "id": secrets.token_hex(16), "step": "cancel"})
    Erasure(t, "raw/b").approve().step("start").step("end").step("end", "R5: ended twice")
    Erasure(t, "raw/c").approve("R5: by its requester", principal="ann").cancel()
    Erasure(t, "raw/d").approve("R5: no right", principal="chief").cancel()
    Erasure(t, "raw/e").approve().approve("R5: approved twice").cancel()
    Erasure(t, "raw/f").step("start", "R5: unapproved").approve("R5: started").step("end")
    Erasure(t, "raw/g").approve(seconds=1).step("start", "R5: early").step("end")
    Erasure(t, "raw/h").approve().step("start").step("start", "R5: started twice").step("cancel", "R5: started")
    Erasure(t, "raw/i").approve().step("end", "R5: not started")
    Erasure(t, "raw/j").step("cancel").approve("R5: cancelled")


def erased_files(t):
    def due(key, **request):
        return Erasure(t, key, **request).approve()

    due(key := t.file("raw/whole")).erase(key).change(None, {"action": "retire", "key": key, "why": "erased"}).cancel()
    due(key := t.file("raw/rows"), column="customer").rewrite(key).cancel()
    Erasure(t, key := t.file("raw/unapproved")).erase(key, "not approved").cancel()
    Erasure(t, key := t.file("raw/early")).approve(seconds=1).erase(key, "not yet due").cancel()
    Erasure(t, key := t.file("raw/alone")).approve("R5", principal="ann").erase(key, "by one person").cancel()
    due(key := t.file("raw/cancelled")).step("cancel").erase(key, "cancelled")
    due("raw/beside").erase(t.file("raw/beside-it"), "not covered").cancel()
    due("raw/folder/").erase(t.file("raw/folder/a")).cancel()
    t.hold(key := t.file("raw/held"))
    due(key).erase(key, "held").cancel()
    due(key := t.file("raw/f4-id")).erase(key, "F4: another erasure", erasure=secrets.token_hex(16)).cancel()
    due(key := t.file("raw/f4-after")).rewrite(key, "F4: `after` without a column").cancel()
    due(key := t.file("raw/f4-column"), column="customer").erase(key, "F4: a column without `after`").cancel()
    due(key := t.file("raw/f5-bare")).change("F5: no `erase`", t.delete(key)).cancel()
    erasure = due(key := t.file("raw/f5-other"), column="customer")
    erasure.change("F5: another object", t.put(key), erasure.record(key, after=t.object_at(key))).cancel()
    t.allow(t.delete(key := t.file("work/absent")))
    due(key, column="customer").rewrite(key, "a new `put`").cancel()


def zones_and_merged_files(t):
    Erasure(t, key := t.file("whole/rows"), column="id").approve().rewrite(key, "`erase_rows` is off").cancel()
    Erasure(t, key := t.file("whole/file")).approve().erase(key).cancel()
    for folder, why, request in [
        ("work/merged/", None, {}),
        ("work/by-row/", None, {"column": "customer"}),
        ("work/narrow/", "its requester cannot erase the merged file", {"principal": "narrow"}),
        ("work/expired/", "a disposal", {"expired": True}),
        ("whole/merged/", "`erase_rows` is off", {}),
        ("raw/merged/", "an immutable zone", {}),
    ]:
        Erasure(t, folder + "a", **request).approve().rewrite(t.file(folder + "compacted-1"), why).cancel()
    Erasure(t, "whole/dropped/a").approve().erase(t.file("whole/dropped/compacted-1"), "`erase_rows` is off").cancel()
    erasure = Erasure(t, "work/dropped/a").approve().erase(t.file("work/dropped/compacted-1"))
    erasure.rewrite(t.file("work/dropped/plain"), "no merged name").cancel()


def retention(t):
    early, rows, due, disposed, hasty = (t.file(f"vault/{name}") for name in "abcde")
    t.wait(days=10, minutes=-1)
    Erasure(t, early).approve().erase(early, "retained").cancel()
    Erasure(t, rows, column="customer").approve().rewrite(rows).cancel()
    disposal = Erasure(t, hasty, expired=True).approve()
    t.wait(minutes=1)
    disposal.erase(hasty, "retained when its disposal was asked for").cancel()
    Erasure(t, due).approve().erase(due).cancel()
    Erasure(t, disposed, expired=True).approve().erase(disposed).cancel()
    Erasure(t, rows).approve().erase(rows).cancel()
    Erasure(t, key := t.file("raw/undated"), expired=True).approve().erase(key, "no `retain`").cancel()


def waits(t):
    def must_wait(why, prefix, hours, *, requester=(), **approver):
        Erasure(t, prefix, **dict(requester)).approve(why, hours=hours, seconds=-61, **approver).cancel()
        Erasure(t, prefix, **dict(requester)).approve(hours=hours, seconds=-60, **approver).cancel()

    t.file("slow/a")
    must_wait("the zone's delay", "slow/a", 1)
    must_wait("a lake under 72 hours old", t.file("plain/a"), 72)
    t.wait(hours=73)
    must_wait("a time in the past", "plain/a", 0)
    for name, issuer in [("ANN", "chief"), ("BOB", "chief"), ("OTHER", "root")]:
        key = {"action": "key_create", "access_key": name, "principal": "ann" if name == "ANN" else "bob"}
        t.allow(key | {"expires": None}, principal=issuer)
    must_wait("one issuer", "plain/a", 72, requester={"access_key": "ANN"}, access_key="BOB")
    must_wait("a time in the past", "plain/a", 0, requester={"access_key": "ANN"}, access_key="OTHER")
    must_wait("the other's issuer", "plain/a", 72, requester={"principal": "root"}, access_key="OTHER")
    t.allow(rules(grant("new", "erase", "*"), slow=""))
    must_wait("a right that is new", "plain/a", 72, principal="new")
    must_wait("a delay that was just removed", "slow/a", 1)
    t.wait(hours=73)
    must_wait("a time in the past", "slow/a", 0)
    must_wait("a time in the past", "plain/a", 0, principal="new")
    t.allow(rules())


def providers(t):
    provider = '[providers.corp]\nissuer = "https://127.0.0.1:1"\naudience = "{}"\n'
    more = grant("corp:ann", "erase", "*") + grant("corp:bob", "erase", "*") + provider
    t.allow(rules(more.format("lake")))
    t.wait(hours=73)
    Erasure(t, "plain/a", principal="corp:ann").approve(principal="corp:bob").cancel()
    Erasure(t, "plain/a").approve("only one has a provider", principal="corp:bob").cancel()
    t.allow(rules(more.format("another")))
    Erasure(t, "plain/a", principal="corp:ann").approve("a provider that changed", principal="corp:bob").cancel()
    t.allow(rules())


def new_rules(t):
    t.forbid("R6", {"action": "rules", "piece": 0, "text": "[zones"})
    t.allow(t.put("unjudged"), principal="nobody")
    t.allow(rules())
    for prefix in ["work/a", "work//a/", "work/../", "work/*/", "raw/a/"]:
        t.forbid("R6", rules(work=f'migrating = "{prefix}"'))
        t.allow(rules())
    t.file("plain/0/a")
    for text in ["", 'migrating = "plain/0/"', 'bookkeeping = "0"', 'scratch = "0"']:
        t.forbid("R7: frees", rules(plain=text and f"immutable = true\n{text}"), at="plain/0/a")
        t.allow(rules())
    t.allow(rules(plain='immutable = true\nmigrating = "plain/unused/"'))
    t.forbid("R7: shortens", rules(vault=ZONES["vault"].replace("10d", "9d")), at=t.file("vault/0"))
    t.allow(rules())
    t.forbid("R8", rules(empty='immutable = true\nretain = "9d"'))
    t.allow(rules())
    t.allow(rules(empty=""))
    t.allow(rules())


def administration(t):
    t.forbid("R1", next(change for change in t.entries()[0]["changes"] if change["action"] == "lake"))
    bucket = t.allow({"action": "bucket_create", "name": "full"})
    t.allow(t.put("a", b"", bucket))
    t.forbid("R2: not empty", t.delete("a", bucket), {"action": "bucket_delete", "bucket": bucket})

    finding = {"kind": "unrecorded", "key": "work/a", "detail": "", "evidence": "nothing"}
    key = {"action": "key_create", "access_key": "NEW", "principal": "ann", "expires": None}
    subjects = [{"action": f"subject_{verb}", "subject": "corp:eve"} for verb in ["revoke", "restore"]]
    for change in [rules(), {"action": "acknowledge", "finding": finding, "reason": "known"}, key, *subjects]:
        t.forbid("R9", change, principal="steward")
        t.allow(change, principal="chief")
    t.allow(key | {"access_key": "CONFINED", "within": ["work/*"]}, principal="steward")
    for prefix, name, why in [("work/case/", "own-a", None), ("raw/case/", "other", "R9")]:
        id = secrets.token_hex(16)
        t.add(why, {"action": "hold_add", "id": id, "prefix": prefix, "reason": "a case"}, principal="steward")
        t.add(why, {"action": "hold_release", "id": id}, principal="steward")
        bucket = t.add(why, {"action": "bucket_create", "name": name}, principal="steward")
        t.add(why, {"action": "bucket_tags", "bucket": bucket, "tags": {"team": "a"}}, principal="steward")
        t.add(why, {"action": "bucket_delete", "bucket": bucket}, principal="steward")


def test_three_verifiers_agree_on_each_rule_for_erasures_rules_and_administration(lake):
    trial = Trial(lake)
    for forge in [waits, providers, steps, erased_files, zones_and_merged_files, retention, administration, new_rules]:
        forge(trial)
    assert_judged_alike(trial)


def test_three_verifiers_agree_on_erasures_from_before_there_was_one_admission(lake):
    t = Trial(lake, level=0)
    steps(t)
    erased_files(t)
    Erasure(t, key := t.file("vault/retained")).approve().erase(key).cancel()
    Erasure(t, key := t.file("whole/rows"), column="customer").approve().rewrite(key).cancel()
    Erasure(t, "work/merged/a").approve().rewrite(t.file("work/merged/compacted-1"), "not covered").cancel()
    Erasure(t, "plain/a").approve().cancel()
    Erasure(t, "slow/a").approve("the zone's delay", minutes=58).cancel()
    Erasure(t, "slow/a").approve(minutes=59).cancel()
    new_rules(t)
    assert_judged_alike(t)


def test_three_verifiers_agree_on_the_deletion_of_the_main_bucket(lake):
    t = Trial(lake)
    t.file("raw/a")
    t.forbid("R2: the main bucket", {"action": "bucket_delete", "bucket": 0})
    t.forbid("C5: the main bucket is still judged", t.put("raw/a"))
    assert_judged_alike(t)
