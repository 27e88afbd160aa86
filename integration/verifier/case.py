"""An entry as it comes to be judged: its level, its times and its authority."""

from dataclasses import dataclass
from functools import cached_property

from verifier.entries import Entry, Json, place_of
from verifier.grants import Actor
from verifier.state import Erasure, State
from verifier.times import MINUTE, clamped, parse_time


@dataclass
class Case:
    """`state` is the lake as the entry before left it."""

    state: State
    entry: Entry

    @cached_property
    def actor(self) -> Actor:
        return Actor.of(self.entry.fields)

    @cached_property
    def level(self) -> int:
        return max(self.state.level, min(self.entry.fields.get("admission") or 0, 1))

    @cached_property
    def sound_clock(self) -> int | None:
        text = self.entry.fields.get("clock")
        return parse_time(text) if text and parse_time(text) < self.entry.time == self.state.time else None

    def has_sound_header(self) -> bool:
        fields = self.entry.fields
        clock_holds = fields.get("clock") is None or self.sound_clock is not None
        return (fields.get("admission") or 0) <= 1 and self.entry.time >= self.state.time and clock_holds

    @cached_property
    def time(self) -> int:
        """T."""
        return clamped(max(self.entry.time, self.state.time))

    @cached_property
    def clock(self) -> int:
        """C."""
        return self.time if self.sound_clock is None else clamped(self.sound_clock)

    def admission_times(self) -> set[int]:
        return {self.time, self.clock, self.clock - 15 * MINUTE}

    @cached_property
    def lost(self) -> set[tuple[str, int | None]]:
        """The key and the `until` of each `missing` finding that the entry acknowledges."""
        findings = [change["finding"] for change in self.entry.all("acknowledge")]
        return {(finding["key"], finding.get("until")) for finding in findings if finding["kind"] == "missing"}

    @cached_property
    def authority(self) -> str | Json:
        if self.level:
            return self.entry.fields.get("authority") or "caller"
        if erased := self.entry.all("erase"):
            return {"erasure": erased[-1]["erasure"]}
        return "acknowledgement" if any(until is None for _, until in self.lost) else "caller"

    @cached_property
    def erasure_id(self) -> str | None:
        return str(self.authority.get("erasure")) if isinstance(self.authority, dict) else None

    @cached_property
    def erasure(self) -> Erasure | None:
        return self.state.erasures.get(self.erasure_id or "")

    @cached_property
    def trimmed(self) -> set[str]:
        return {change["key"] for change in self.entry.all("trim")}

    @cached_property
    def written(self) -> set[tuple[int, str]]:
        return {place_of(change) for change in self.entry.all("put", "delete")}

    @cached_property
    def erased_now(self) -> dict[str, Json]:
        """For each key, the last `erase` of the version that this entry ends."""
        return {change["key"]: change for change in self.entry.all("erase") if change["until"] == self.entry.version}
