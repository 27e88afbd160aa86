"""Reads a rules file."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from verifier.entries import Json, has_form
from verifier.findings import OWN
from verifier.layouts import Layout
from verifier.patterns import Pattern
from verifier.times import DAY, FOREVER, HOUR, parse_duration, parse_time
from verifier.zones import Zone, Zones

ACTIONS = frozenset(["list", "read", "write", "delete", "backfill", "describe", "maintain", "audit", "erase", "admin"])
TABLES = {"zones", "grants", "groups", "providers", "access_log", "compactions", "checks", "webhooks", "backing"}
ZONE_LISTS = ["scratch", "bookkeeping", "migrating"]
ZONE_DURATIONS = ["landing_window", "expire_after", "retain", "erase_delay"]
ZONE_KEYS = {"prefix", "immutable", "erase_rows", "layout", "history", "transactions", "schema", "jobs"}


@dataclass(frozen=True)
class Grant:
    to: list[str]
    on: list[Pattern]
    allow: frozenset[str]
    deny: frozenset[str]
    until: int | None


@dataclass(frozen=True)
class Rules:
    """`providers` holds the settings that say who a provider's subjects are."""

    zones: Zones = field(default_factory=lambda: Zones([]))
    grants: list[Grant] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    providers: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    keep: int = 400 * DAY

    def knows_provider_of(self, name: str) -> bool:
        return provider_of(name) in (None, *self.providers)


def provider_of(principal: str) -> str | None:
    return principal.partition(":")[0] if ":" in principal else None


def need(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)


def table(value: Any, known: Collection[str] | None = None) -> Json:
    need(isinstance(value, dict) and (known is None or all(key in known for key in value)), "a table of known keys")
    return value


def texts(value: Any) -> list[str]:
    value = value if isinstance(value, list) else [value]
    need(has_form(value, [str]), "a list of strings")
    return value


def duration(value: Any, m_is_minutes: bool, *, may_be_forever: bool = False) -> int:
    need(isinstance(value, str), "a duration")
    if may_be_forever and value.strip().lower() == "forever":
        return FOREVER
    return parse_duration(value, m_is_minutes=m_is_minutes)


def is_prefix(text: str) -> bool:
    *segments, rest = text.split("/")
    return not rest and "*" not in text and not {"", ".", ".."}.intersection(segments) and not text.startswith(OWN)


def read_zone(value: Any, m_is_minutes: bool) -> Zone:
    given = table(value, {*ZONE_KEYS, *ZONE_LISTS, *ZONE_DURATIONS})
    need(has_form(given, {"prefix": str, "immutable?": bool, "erase_rows?": bool}), "a prefix, and flags")
    settings: Json = {name: texts(given.get(name, [])) for name in ZONE_LISTS}
    settings |= {name: duration(given[name], m_is_minutes) if name in given else None for name in ZONE_DURATIONS}
    zone = Zone(
        prefix=given["prefix"],
        immutable=given.get("immutable", False),
        erase_rows=given.get("erase_rows", True),
        layouts=[Layout.parse(text) for text in texts(given.get("layout", []))],
        history=duration(given["history"], m_is_minutes, may_be_forever=True) if "history" in given else HOUR,
        **settings,
    )
    need(all(map(is_prefix, [zone.prefix, *zone.migrating])), "prefixes that are folders")
    need(all(it.startswith(zone.prefix) for it in zone.migrating), "migrating prefixes inside the zone")
    need(("expire_after" if zone.immutable else "retain") not in given, "settings of its own sort")
    if "landing_window" in given or "expire_after" in given:
        need(any(layout.has_year() for layout in zone.layouts), "a dated layout")
    return zone


def read_until(value: Any) -> int:
    text = value.isoformat() if isinstance(value, date) else value
    need(isinstance(text, str), "a time or a day")
    return parse_time(f"{text}T00:00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text)


def read_grant(value: Any) -> Grant:
    given = table(value, {"to", "on", "allow", "deny", "until"})
    allow, deny = (frozenset(action.lower() for action in texts(given.get(name, []))) for name in ("allow", "deny"))
    need(allow | deny and allow | deny <= ACTIONS and not allow & deny, "known actions, each allowed or denied")
    to, on = texts(given.get("to")), [Pattern.parse(text) for text in texts(given.get("on"))]
    need(to and on, "names and patterns")
    return Grant(to, on, allow, deny, read_until(given["until"]) if "until" in given else None)


def read_provider(value: Any) -> tuple[Any, ...]:
    given = table(value, {"issuer", "audience", "jwks", "groups_claim", "scopes"})
    need(has_form(given, {"issuer": str, "groups_claim?": str}), "an issuer")
    return given["issuer"], texts(given.get("audience")), given.get("jwks"), given.get("groups_claim", "groups")


def parse_rules(text: str, m_is_minutes: bool) -> Rules:
    need(len(text.encode()) <= 1 << 20, "at most 1 MiB")
    given = table(tomllib.loads(text.removeprefix("\ufeff")), TABLES)
    need(given and isinstance(given.get("grants", []), list), "a table, and grants in a list")
    keep = table(given.get("access_log", {}), {"keep"}).get("keep", "400d")
    rules = Rules(
        Zones([read_zone(zone, m_is_minutes) for zone in table(given.get("zones", {})).values()]),
        [read_grant(grant) for grant in given.get("grants", [])],
        {name: texts(members) for name, members in table(given.get("groups", {})).items()},
        {name: read_provider(provider) for name, provider in table(given.get("providers", {})).items()},
        duration(keep, True, may_be_forever=True),
    )
    need(len({zone.prefix for zone in rules.zones.all}) == len(rules.zones.all), "a prefix for each zone")
    for names in [rules.groups, *rules.groups.values(), *(grant.to for grant in rules.grants)]:
        need(all(name != "root" and rules.knows_provider_of(name) for name in names), "names that can be granted")
    return rules


def read_rules(text: str, *, m_is_minutes: bool) -> Rules | None:
    """None if they are unreadable."""
    try:
        return parse_rules(text, m_is_minutes)
    except (ValueError, RecursionError):
        return None
