"""Level 1 under `caller`: the rules C1 to C5."""

from verifier.file_change import FileChange
from verifier.grants import GATEWAY
from verifier.zones import LOGS, Kind, Sorted, matches_any

LARGEST_FLAG = 1 << 20


def caller_may(it: FileChange, time: int) -> bool:
    if it.trim:
        return it.current is not None and it.current.is_merged() and it.mutable and not it.held
    if it.action == "put":
        new = it.sort(new=True)
        may_write = new.kind is not Kind.SCRATCH and it.may("write", time)  # C1
        return may_write and has_its_place(it, new) and is_in_time(it, new, time) and may_end_current(it, new)
    if it.action == "delete":
        sort = it.sort(new=it.current is None)
        return may_delete(it, sort, time) and may_end_current(it, sort)
    return it.action == "object_tags" and it.may("write", time)


def has_its_place(it: FileChange, new: Sorted) -> bool:
    """C2."""
    if not it.main or it.migrating:
        return True
    size = it.change["object"]["size"]
    return (
        (it.zones.fits_as_file(it.key) if new.kind is Kind.DATA else it.zones.fits_as_folder(new.base))
        and not (it.immutable and any(matches_any(LOGS, name) for name in new.within))
        and not (new.kind is Kind.MARKER and size > 0)
        and not (new.flag and size > LARGEST_FLAG)
        and not {".", ".."}.intersection(new.after)
        and "" not in new.after[:-1]
    )


def is_in_time(it: FileChange, new: Sorted, time: int) -> bool:
    """C3."""
    if not it.zones.is_sealed(it.key, time):
        return True
    return it.case.actor.principal != GATEWAY and (new.kind is not Kind.DATA or it.may("backfill", time))


def may_delete(it: FileChange, sort: Sorted, time: int) -> bool:
    """C4."""
    allowed = it.may("delete", time) or (sort.kind in (Kind.MARKER, Kind.BOOKKEEPING) and it.may("write", time))
    if it.current:
        return allowed
    if sort.kind is Kind.SCRATCH:
        return False
    if sort.flag and not it.may("write", time) and it.reach("write", time).somewhere_under(sort.base):
        return False
    deletes, bucket = it.reach("delete", time), it.state.buckets.get(it.bucket)
    return allowed or (deletes.on(f"{it.key}/", bucket) and not deletes.names(it.key, bucket))


def may_end_current(it: FileChange, sort: Sorted, *, never_data: bool = False) -> bool:
    """C5."""
    if not it.current:
        return True
    data = not never_data and sort.counts_as_data(it.current.object["size"])
    if it.held and (data or not sort.flag):
        return False
    return not data or not it.immutable or it.migrating
