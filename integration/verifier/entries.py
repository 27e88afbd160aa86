"""One line of a segment, read and checked for its form."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from verifier.crypto import sha256
from verifier.times import parse_time

Json = dict[str, Any]
Form = Mapping[str, Any]
MAIN = 0

# A form gives each field's type: a class, a function that parses it, another form, or a list of one of these.
# A field whose name ends in `?` may be absent or null. Only the fields that a replay reads are here.
OBJECT: Form = {"content": str, "size": int, "etag": str, "sha256?": str, "parts?": int, "merged?": dict}
FILE: Form = {"bucket?": int, "key": str}
ENTRY: Form = {
    "format": int,
    "version": int,
    "time": parse_time,
    "clock?": parse_time,
    "principal": str,
    "groups?": [str],
    "confined?": {"issuer": str, "groups?": [str], "within": [str]},
    "access_key?": str,
    "admission?": int,
    "prev": str,
    "changes": [{"action": str}],
}
CHANGES: Mapping[str, Form] = {
    "lake": {"id": str},
    "signing_key": {"public_key": str, "endorsement?": str},
    "put": {**FILE, "object": OBJECT, "modified?": parse_time},
    "parts": {"content": str, "parts": [{"number": int, "size": int, "blob?": str}]},
    "delete": FILE,
    "hashed": {**FILE, "content": str, "sha256": str},
    "object_tags": FILE,
    "collect": {**FILE, "until": int},
    "ancestors": {"content": str, "piece": int, "files": [{"key": str}]},
    "trim": FILE,
    "retire": FILE,
    "rules": {"piece": int, "text": str},
    "key_create": {"access_key": str},
    "grant_add": {"id": str, "to": [str], "allow": [str], "on": [str], "until?": parse_time},
    "grant_revoke": {"id": str},
    "bucket_create": {"name": str},
    "bucket_delete": {"bucket?": int},
    "bucket_tags": {"bucket?": int},
    "hold_add": {"id": str, "prefix": str},
    "hold_release": {"id": str},
    "checkpoint": {"public_key": str},
    "access_anchor": {"batch": str, "sha256": str},
    "access_expiry": {"from": str, "to": str},
    "acknowledge": {"finding": {"kind": str, "key": str, "until?": int, "evidence?": str}},
    "erasure_request": {"id": str, "prefix": str, "exact": bool, "column?": str},
    "erasure": {"id": str, "step": str, "not_before?": parse_time},
    "erase": {**FILE, "erasure": str, "until": int, "size": int, "after?": OBJECT},
}


def has_form(value: Any, form: Any) -> bool:
    if isinstance(form, Mapping):
        return isinstance(value, dict) and all(
            name.endswith("?") if (field := value.get(name.rstrip("?"))) is None else has_form(field, inner)
            for name, inner in form.items()
        )
    if isinstance(form, list):
        return isinstance(value, list) and all(has_form(item, form[0]) for item in value)
    if isinstance(form, type):
        return type(value) is form
    try:
        form(value)
    except (ValueError, AttributeError):
        return False
    return True


def parse_json(data: bytes, form: Form) -> Json | None:
    try:
        value = json.loads(data.decode())
    except (ValueError, RecursionError):
        return None
    return value if has_form(value, form) else None


def place_of(change: Json) -> tuple[int, str]:
    """The bucket and the key that a change names."""
    return change.get("bucket") or MAIN, change["key"]


@dataclass(frozen=True)
class Entry:
    fields: Json
    hash: str
    version: int
    time: int
    changes: list[Json]

    def all(self, *actions: str) -> list[Json]:
        return [change for change in self.changes if change["action"] in actions]

    def rules_text(self) -> str | None:
        pieces = sorted(self.all("rules"), key=lambda change: change["piece"])
        return "".join(change["text"] for change in pieces) if pieces else None

    def can_be_applied(self) -> bool:
        written = set()
        for change in self.all("put", "delete"):
            if place_of(change) in written:
                return False
            if change["action"] == "put":
                written.add(place_of(change))
        return True


def read_entry(line: bytes) -> Entry | None:
    fields = parse_json(line, ENTRY)
    if fields is None or fields["format"] != 1:
        return None
    for change in fields["changes"]:
        if not has_form(change, CHANGES.get(change["action"], {})):
            return None
        if change["action"] == "erasure" and change["step"] == "approve" and not change.get("not_before"):
            return None
    return Entry(fields, sha256(line), fields["version"], parse_time(fields["time"]), fields["changes"])
