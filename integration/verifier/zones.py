"""Zones, and what they make of a key of the main bucket."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from verifier import globs
from verifier.layouts import Dated, Layout, period_of

SCRATCH_NAMES = ["_temporary", ".spark-staging-*", "__magic", "__magic_job-*"]
SCRATCH_LAST_NAMES = ["*._COPYING_", "_airbyte_connection_test_*", "_*_tmp_*-*-*-*-*"]
LOGS = ["_spark_metadata", "_delta_log", "_dlt_*"]


def matches_any(patterns: Sequence[str], name: str) -> bool:
    return any(globs.matches(glob, name) for glob in patterns)


class Kind(Enum):
    SCRATCH = auto()
    BOOKKEEPING = auto()
    MARKER = auto()
    DATA = auto()


@dataclass(frozen=True)
class Sorted:
    """A key's kind, with its names within the base and after it."""

    kind: Kind
    base: str
    flag: bool = False
    within: Sequence[str] = ()
    after: Sequence[str] = ()

    def counts_as_data(self, size: int) -> bool:
        return self.kind is Kind.DATA or (self.kind is Kind.MARKER and size > 0)


@dataclass(frozen=True)
class Zone:
    prefix: str
    immutable: bool
    erase_rows: bool
    layouts: list[Layout]
    scratch: list[str]
    bookkeeping: list[str]
    migrating: list[str]
    history: int
    landing_window: int | None
    expire_after: int | None
    retain: int | None
    erase_delay: int | None

    def names(self, key: str) -> list[str]:
        return key[len(self.prefix) :].split("/")

    def is_migrating(self, key: str) -> bool:
        return key.startswith(tuple(self.migrating))

    def sort(self, key: str, *, new: bool) -> Sorted:
        names = self.names(key)
        last = len(names) - 1

        def at(place: int, kind: Kind, flag: bool = False) -> Sorted:
            base = self.prefix + "".join(f"{name}/" for name in names[:place])
            return Sorted(kind, base, flag, names[:place], names[place:])

        for scratch in [SCRATCH_NAMES, self.scratch if new else []]:
            for place, name in enumerate(names):
                if matches_any(scratch, name):
                    return at(place, Kind.SCRATCH)
        if new and matches_any(SCRATCH_LAST_NAMES, names[last]):
            return at(last, Kind.SCRATCH)
        bookkeeping = self.bookkeeping + ([] if self.immutable else LOGS)
        for place, name in enumerate(names):
            if (place, name) != (last, "_SUCCESS") and matches_any(bookkeeping, name):
                return at(place, Kind.MARKER if key.endswith("/") else Kind.BOOKKEEPING)
        if names[last] == "_SUCCESS":
            return at(last, Kind.BOOKKEEPING, flag=True)
        if names[last] == "init" and not self.immutable and self.layouts:
            return at(last, Kind.BOOKKEEPING)
        marker = key.endswith("/")
        return Sorted(Kind.MARKER if marker else Kind.DATA, key, marker, names)

    def fit(self, path: str, *, as_folder: bool) -> Dated | None:
        fits = (layout.fit(self.names(path), as_folder=as_folder) for layout in self.layouts)
        return next((dated for dated in fits if dated is not None), None) if self.layouts else {}


@dataclass(frozen=True)
class Zones:
    all: list[Zone]

    def of(self, key: str) -> Zone | None:
        around = (zone for zone in self.all if key.startswith(zone.prefix))
        return max(around, key=lambda zone: len(zone.prefix), default=None)

    def sort(self, key: str, *, new: bool) -> Sorted:
        if zone := self.of(key):
            return zone.sort(key, new=new)
        return Sorted(Kind.MARKER, key, True) if key.endswith("/") else Sorted(Kind.DATA, key)

    def fits_as_file(self, key: str) -> bool:
        zone = self.of(key)
        return zone is not None and zone.fit(key, as_folder=False) is not None

    def fits_as_folder(self, path: str) -> bool:
        zone = self.of(path)
        leads_to_zone = any(it.prefix.startswith(path) for it in self.all)
        return leads_to_zone or (zone is not None and zone.fit(path, as_folder=True) is not None)

    def period(self, path: str) -> tuple[int, int] | None:
        zone = self.of(path)
        return period_of((zone and zone.fit(path, as_folder=path.endswith("/"))) or {})

    def is_sealed(self, path: str, time: int) -> bool:
        zone = self.of(path)
        if not zone or zone.landing_window is None or not (period := self.period(path)):
            return False
        return period[0] - time > zone.landing_window or time - period[1] > zone.landing_window

    def is_protected(self, key: str) -> bool:
        zone = self.of(key)
        if not zone or not zone.immutable or zone.is_migrating(key):
            return False
        return zone.sort(key, new=False).kind is Kind.DATA
