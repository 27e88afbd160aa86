"""One key's current file and old versions."""

from dataclasses import dataclass, field, replace

from verifier.entries import Json
from verifier.grants import GATEWAY

FOLDED_AT_ONCE = 256


@dataclass
class Version:
    """`put` is the version of the entry that put it. `until` and `ended` are those of the entry that ended it."""

    object: Json
    put: int
    principal: str
    committed: int
    until: int | None = None
    ended: int | None = None
    kept: bool = True
    collected: bool = False

    def is_merged(self) -> bool:
        return self.object.get("merged") is not None

    def can_fold(self) -> bool:
        return self.collected and not self.is_merged()


@dataclass
class History:
    current: Version | None = None
    old: list[Version] = field(default_factory=list)

    def versions(self) -> list[Version]:
        return [*self.old, self.current] if self.current else self.old

    def ended_by(self, until: int) -> Version | None:
        return next((version for version in reversed(self.old) if version.until == until), None)

    def end(self, until: int, time: int) -> None:
        if self.current:
            self.old.append(replace(self.current, until=until, ended=time))
        self.current = None

    def fold(self, until: int) -> None:
        count = sum(1 for version in self.old[:FOLDED_AT_ONCE] if version.until and version.until < until)
        folded: list[Version] = []
        for version in self.old[:count]:
            if folded and folded[-1].can_fold() and version.can_fold() and folded[-1].until == version.put:
                folded[-1] = replace(folded[-1], object=version.object, until=version.until, ended=version.ended)
            else:
                folded.append(version)
        self.old[:count] = folded

    def committed(self) -> int | None:
        versions = self.versions()
        by_callers = [version for version in versions if version.principal != GATEWAY]
        return (by_callers or versions[:1])[-1].committed if versions else None
