"""Changes to files at level 1 under any authority but `caller`, and at level 0."""

from verifier.callers import caller_may, is_in_time, may_end_current
from verifier.file_change import WRITERS, FileChange
from verifier.grants import GATEWAY
from verifier.state import Erasure, folder_of, has_merged_name
from verifier.times import HOUR
from verifier.zones import Kind, matches_any


def is_allowed(it: FileChange) -> bool:
    passes = passes_level_1 if it.case.level else passes_level_0
    return it.passes_at_every_level() and any(passes(it, time) for time in it.case.admission_times())


def passes_level_0(it: FileChange, time: int) -> bool:
    if it.trim:
        return False
    if it.case.erasure_id is not None:
        erasure = it.case.erasure
        if not erasure or not it.main or not erasure.is_due(time) or not erasure.covers(it.key) or it.held:
            return False
        return rewrites(it) if erasure.by_row() else it.action in ("erase", "delete", "retire")
    if it.action == "collect" or (it.action, it.case.authority) == ("delete", "acknowledgement"):
        return not it.held
    if it.action in ("put", "delete"):
        zone = it.zone
        scratch = zone is not None and any(matches_any(zone.scratch, name) for name in zone.names(it.key))
        return may_end_current(it, it.sort(new=False), never_data=scratch)
    return True


def passes_level_1(it: FileChange, time: int) -> bool:
    authority = it.case.authority
    if authority == "caller" or (it.trim and authority in WRITERS):
        return caller_may(it, time)
    new_put = it.action == "put" and it.current is None
    if it.trim or (not it.main and authority not in ("history", "acknowledgement")):
        return False
    if it.held and it.action != "hashed" and not (new_put and authority in WRITERS):
        return False
    match authority, it.action:
        case "compaction", "put":
            return new_put and may_merge(it, time)
        case "copy", "put":
            return new_put and may_merge(it, time) and it.may("write", time) and copy_is_in_time(it, time)
        case (("compaction" | "copy"), "delete"):
            return it.mutable and it.may("maintain", time)
        case "expiry", "delete":
            return it.mutable and it.may("maintain", time) and has_expired(it, time)
        case "history", "collect":
            version = it.history.ended_by(it.change["until"])
            ended = version.ended if version and version.ended is not None else it.case.time
            return time - ended >= (it.zone.history if it.zone else HOUR)
        case "adoption", ("put" | "hashed"):
            return (it.history.current is None or it.action == "hashed") and it.may("admin", time)
        case "outside", ("put" | "delete" | "collect"):
            return it.migrating
        case "acknowledgement", ("delete" | "retire" | "collect"):
            return it.reach("admin", time).on_all_of("")
    return it.case.erasure is not None and erasure_may(it, it.case.erasure, time)


def may_merge(it: FileChange, time: int) -> bool:
    migrating = (prefix for zone in it.zones.all for prefix in zone.migrating)
    return (
        it.mutable
        and it.may("maintain", time)
        and it.zones.fits_as_file(it.key)
        and it.sort(new=False).kind is Kind.DATA
        and not it.migrating
        and not any(prefix.startswith(it.key) for prefix in migrating)
    )


def copy_is_in_time(it: FileChange, time: int) -> bool:
    new = it.sort(new=True)
    if new.kind is not Kind.SCRATCH:
        return is_in_time(it, new, time)
    folder = new.base + "".join(f"{name}/" for name in new.after[1:-1] if "=" in name)
    if not it.zones.is_sealed(folder, time):
        return True
    return it.case.actor.principal != GATEWAY and it.reach("backfill", time).somewhere_under(folder)


def has_expired(it: FileChange, time: int) -> bool:
    period = it.zones.period(it.key if it.sort(new=False).kind is Kind.DATA else folder_of(it.key))
    after = it.zone.expire_after if it.zone else None
    return period is not None and after is not None and time - period[1] >= after


def rewrites(it: FileChange) -> bool:
    return it.action == "erase" or (it.action == "put" and it.current is not None)


def erasure_may(it: FileChange, erasure: Erasure, time: int) -> bool:
    if not erasure.is_due(time) or not erasure.approver:
        return False
    rows_may_go = it.zone is None or it.zone.erase_rows
    if erasure.covers(it.key):
        if erasure.by_row():
            return rewrites(it) and rows_may_go
        return it.action in ("erase", "delete", "retire") and not is_retained(it, erasure, time)
    if erasure.request.get("expired") or not has_merged_name(it.key) or not it.mutable:
        return False
    if not all(it.may("erase", time, party.actor) for party in (erasure.requester, erasure.approver)):
        return False
    return rows_may_go and (not erasure.by_row() if it.action == "delete" else rewrites(it))


def is_retained(it: FileChange, erasure: Erasure, time: int) -> bool:
    committed, retain = it.history.committed(), it.zone.retain if it.zone else None
    disposal = bool(erasure.request.get("expired"))
    if committed is None or retain is None:
        return disposal
    return committed + retain > (erasure.requested if disposal else time)
