"""Judges each entry, and applies it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from verifier.access_log import Expiry, expiries_of
from verifier.authorities import is_allowed
from verifier.case import Case
from verifier.entries import Entry, place_of
from verifier.file_change import FILE_ACTIONS, FileChange
from verifier.findings import LEDGER, OWN, Finding
from verifier.records import breach_of_rules, breaches_of_record
from verifier.state import State
from verifier.zones import Kind, Zones


@dataclass
class Replay:
    """`erased` has each immutable key that an entry erased or acknowledged, with the entry's version."""

    state: State = field(default_factory=State)
    violations: list[Finding] = field(default_factory=list)
    erased: list[tuple[int, str]] = field(default_factory=list)
    expiries: list[Expiry] = field(default_factory=list)


def breaches(case: Case, first: bool) -> Iterator[str]:
    state, entry = case.state, case.entry
    if not case.has_sound_header():
        yield LEDGER
    if state.rules:
        for change in entry.changes:
            if change["action"] not in FILE_ACTIONS:
                yield from breaches_of_record(case, change)
            elif not is_allowed(FileChange(case, change)):
                yield state.reported(*place_of(change))
    text = entry.rules_text()
    if text is not None and (first or state.rules) and (key := breach_of_rules(state, text)) is not None:
        yield key


def erased_by(entry: Entry, zones: Zones) -> Iterator[str]:
    for change in entry.all("erase", "acknowledge"):
        if change["action"] == "erase":
            key, size = change["key"], change["size"]
        elif change["finding"]["kind"] != "unrecorded":
            key, size = change["finding"]["key"], 0
        else:
            continue
        zone, kind = zones.of(key), zones.sort(key, new=False).kind
        is_data = kind is Kind.DATA or (kind is Kind.MARKER and size > 0)
        if zone and zone.immutable and is_data and not key.startswith(OWN):
            yield key


def replay(entries: list[Entry]) -> Replay:
    done = Replay()
    for entry in entries:
        keys = dict.fromkeys(breaches(Case(done.state, entry), first=entry is entries[0]))
        done.violations += [Finding("violation", key, f"v{entry.version} with sha256 {entry.hash}") for key in keys]
        if done.state.rules:
            done.erased += [(entry.version, key) for key in erased_by(entry, done.state.rules.zones)]
        done.expiries += expiries_of(entry, done.state.epochs)
        done.state.apply(entry)
    return done
