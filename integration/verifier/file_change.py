"""One change to a file, and the rules F1 to F8 that hold for it at every level."""

from verifier.case import Case
from verifier.entries import MAIN, Json, place_of
from verifier.grants import Actor, Reach
from verifier.zones import Kind, Sorted, Zones

FILE_ACTIONS = ("put", "delete", "object_tags", "hashed", "retire", "collect", "erase")
# The authorities that can write or delete an absorbed name, and so trim a merged file.
WRITERS = ("caller", "adoption", "outside")


class FileChange:
    def __init__(self, case: Case, change: Json) -> None:
        assert case.state.rules
        self.case, self.state, self.change = case, case.state, change
        self.action: str = change["action"]
        self.bucket, self.key = place_of(change)
        self.main = self.bucket == MAIN
        self.zones = case.state.rules.zones if self.main else Zones([])
        self.zone = self.zones.of(self.key)
        self.mutable = self.zone is not None and not self.zone.immutable
        self.immutable = self.zone is not None and self.zone.immutable
        self.migrating = self.zone is not None and self.zone.is_migrating(self.key)
        self.history = self.state.history(self.bucket, self.key)
        self.current = self.history.current
        writes = self.action in ("put", "delete")
        self.trim = writes and self.key in case.trimmed
        self.held = self.state.is_held(
            self.bucket, self.key, old_too=self.action in ("collect", "erase"), trim=self.trim
        )
        absorbed = self.main and self.state.absorbed[self.key] > 0
        if case.authority in WRITERS and writes and not self.trim and absorbed and self.history.old:
            self.current = self.current or self.history.old[-1]

    def sort(self, *, new: bool) -> Sorted:
        return self.zones.sort(self.key, new=new) if self.main else Sorted(Kind.DATA, self.key)

    def reach(self, action: str, time: int, actor: Actor | None = None) -> Reach:
        return self.state.grants(time).reach(actor or self.case.actor, action)

    def may(self, action: str, time: int, actor: Actor | None = None) -> bool:
        return self.reach(action, time, actor).on(self.key, self.state.buckets.get(self.bucket))

    def passes_at_every_level(self) -> bool:
        change, state = self.change, self.state
        if not self.main and self.bucket not in state.buckets and self.action != "collect":  # F1
            return False
        if self.action == "put":
            if self.main and not self.trim and self.key in state.retired:  # F2
                return False
            if change.get("modified") and not change["object"].get("origin"):  # F7
                return False
        return self.passes_f3() and self.passes_f4() and self.passes_f5() and self.passes_f6() and self.passes_f8()

    def passes_f3(self) -> bool:
        if self.action != "hashed":
            return True
        file = self.current.object if self.current else {}
        return file.get("content") == self.change["content"] and file.get("sha256") is None

    def passes_f4(self) -> bool:
        if self.action != "erase":
            return True
        erasure = self.case.erasure
        if not erasure or self.change["erasure"] != self.case.erasure_id:
            return False
        return erasure.by_row() or not erasure.covers(self.key) if self.change.get("after") else not erasure.by_row()

    def passes_f5(self) -> bool:
        if self.case.erasure_id is None or self.action not in ("put", "delete"):
            return True
        erase = self.case.erased_now.get(self.key)
        return erase is not None and erase.get("after") == (self.change["object"] if self.action == "put" else None)

    def passes_f6(self) -> bool:
        if self.case.authority != "acknowledgement":
            return True
        older = self.action == "collect" and self.change["until"] != self.case.entry.version
        return (self.state.reported(self.bucket, self.key), self.change["until"] if older else None) in self.case.lost

    def passes_f8(self) -> bool:
        if not self.trim:
            return True
        return self.main and any((MAIN, it["key"]) in self.case.written for it in self.state.absorbed_by(self.current))
