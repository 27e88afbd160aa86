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
# A field whose name ends in `?` may be absent or null.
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
    "lake": {"id": str, "master": str},
    "master_key": {"master": str},
    "signing_key": {"public_key": str, "endorsement?": str},
    "put": {**FILE, "object": OBJECT, "modified?": parse_time},
    "parts": {"content": str, "parts": [{"number": int, "size": int, "blob?": str}]},
    "delete": FILE,
    "vanished": FILE,
    "hashed": {**FILE, "content": str, "sha256": str},
    "object_tags": {**FILE, "tags": dict},
    "collect": {**FILE, "until": int},
    "grace": {"until": parse_time},
    "merge": {**FILE, "content": str, "provenance": dict},
    "ancestors": {"content": str, "piece": int, "files": [{"key": str}]},
    "trim": FILE,
    "retire": {**FILE, "why": str},
    "rules": {"piece": int, "text": str},
    "rules_file": {"sha256": str},
    "key_create": {"access_key": str, "principal": str},
    "key_revoke": {"access_key": str},
    "key_restore": {"access_key": str},
    "root_key": {"access_key": str},
    "grant_add": {"id": str, "to": [str], "allow": [str], "on": [str], "until?": parse_time},
    "grant_revoke": {"id": str},
    "subject_revoke": {"subject": str},
    "subject_restore": {"subject": str},
    "tag_create": {"name": str, "at": int},
    "tag_delete": {"name": str},
    "bucket_create": {"name": str},
    "bucket_delete": {"bucket": int},
    "bucket_tags": {"bucket": int, "tags": dict},
    "hold_add": {"id": str, "prefix": str, "reason": str},
    "hold_release": {"id": str},
    "dataset_set": {"dataset": str, "facts": dict},
    "lineage": {"dataset": str, "upstream": str},
    "column_key": {"sealed": str},
    "column_ids": {"dataset": str, "columns": list},
    "checkpoint": {"public_key": str},
    "access_anchor": {"batch": str, "sha256": str},
    "access_expiry": {"from": str, "to": str},
    "verdict": {"ok": bool, "deep": bool, "through": int, "checked": int, "findings": int, "first": list},
    "acknowledge": {"finding": {"kind": str, "key": str, "until?": int, "evidence?": str}, "reason": str},
    "erasure_request": {"id": str, "prefix": str, "exact": bool, "column?": str, "reason": str, "files": int},
    "erasure": {"id": str, "step": str},
    "erase": {**FILE, "erasure": str, "until": int, "content": str, "size": int, "after?": OBJECT},
}
STEPS: Mapping[str, Form] = {
    "approve": {"not_before": parse_time},
    "cancel": {},
    "start": {},
    "end": {"left": {"named": list, "count": int}},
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


def is_readable(change: Json) -> bool:
    if change["action"] not in CHANGES or not has_form(change, CHANGES[change["action"]]):
        return False
    return change["action"] != "erasure" or (change["step"] in STEPS and has_form(change, STEPS[change["step"]]))


def read_entry(line: bytes) -> Entry | None:
    fields = parse_json(line, ENTRY)
    if fields is None or fields["format"] != 1 or not all(map(is_readable, fields["changes"])):
        return None
    return Entry(fields, sha256(line), fields["version"], parse_time(fields["time"]), fields["changes"])
