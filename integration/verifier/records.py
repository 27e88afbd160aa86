"""Changes that are not to files: the rules R1 to R9."""

from collections.abc import Iterator

from verifier.case import Case
from verifier.entries import MAIN, Json
from verifier.findings import LEDGER
from verifier.grants import Grants
from verifier.rules import read_rules
from verifier.state import Erasure, State, has_right
from verifier.times import MINUTE, parse_time
from verifier.wait import end_of_wait
from verifier.zones import Kind, Zone, Zones


def grants_then(case: Case) -> list[Grants]:
    return [case.state.grants(time) for time in (case.entry.time, case.clock - MINUTE)]


def actor_has_right(case: Case, request: Json) -> bool:
    return any(has_right(grants, case.actor, request) for grants in grants_then(case))


def breaches_of_record(case: Case, change: Json) -> Iterator[str]:
    """The keys at which one change breaks a rule, apart from R6 to R8."""
    state = case.state
    match change["action"]:
        case "lake":  # R1
            yield LEDGER
        case "bucket_delete" if change["bucket"] == MAIN or state.current(change["bucket"]):  # R2
            yield LEDGER
        case "erasure_request" if change["id"] in state.erasures or not actor_has_right(case, change):  # R3
            yield change["prefix"]
        case "erasure" if change["id"] not in state.erasures:  # R4
            yield LEDGER
        case "erasure" if not is_in_order(case, state.erasures[change["id"]], change):  # R5
            yield state.erasures[change["id"]].request["prefix"]
    where = administered(state, change) if case.level else None
    if where and not any(it.reach(case.actor, "admin").on_all_of(*where) for it in grants_then(case)):  # R9
        yield LEDGER


def administered(state: State, change: Json) -> tuple[str, str | None] | None:
    """The prefix, and the further bucket, on all of which a change needs `admin`."""
    match change["action"]:
        case "rules" | "acknowledge" | "subject_revoke" | "subject_restore":
            return "", None
        case "key_create" if not change.get("within"):
            return "", None
        case "hold_add":
            return change["prefix"], None
        case "hold_release" if change["id"] in state.holds:
            return state.holds[change["id"]], None
        case "bucket_create":
            return "", change["name"]
        case "bucket_delete" | "bucket_tags" if change["bucket"] in (MAIN, *state.buckets):
            return "", state.buckets.get(change["bucket"])
    return None


def is_in_order(case: Case, erasure: Erasure, change: Json) -> bool:
    if not erasure.open or erasure.started != (change["step"] == "end"):
        return False
    if change["step"] == "start":
        return erasure.approver is not None and erasure.not_before <= case.time
    if change["step"] != "approve":
        return True
    if erasure.approver or case.actor.principal == erasure.requester.actor.principal:
        return False
    parties = erasure.requester, case.state.party(case.entry)
    end = end_of_wait(case.state.epochs, erasure.request, parties, case.level, case.clock)
    return actor_has_right(case, erasure.request) and parse_time(change["not_before"]) >= end - MINUTE


def breach_of_rules(state: State, text: str) -> str | None:
    """The key at which new rules break R6, R7 or R8."""
    rules = read_rules(text, m_is_minutes=True)
    if rules is None or state.rules is None:
        return None if rules else LEDGER
    old, new = state.rules.zones, rules.zones
    for key, file in sorted(state.current().items(), key=lambda item: item[0].encode()):
        name = f"{key}file" if key.endswith("/") and file.object["size"] else key
        if frees(old, new, name) or shortens(old.of(key), new.of(key)):
            return key
    successors = {zone.prefix: zone for zone in new.all if zone.immutable}
    return LEDGER if any(shortens(it, successors[it.prefix]) for it in old.all if it.prefix in successors) else None


def frees(old: Zones, new: Zones, key: str) -> bool:
    if not old.is_protected(key):
        return False
    was_data, is_data = (zones.sort(key, new=True).kind is Kind.DATA for zones in (old, new))
    return not new.is_protected(key) or (was_data and not is_data)


def shortens(old: Zone | None, new: Zone | None) -> bool:
    if old is None or old.retain is None:
        return False
    return new is None or new.retain is None or new.retain < old.retain
