"""Checkpoints, as JSON and as signed notes."""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from itertools import islice
from pathlib import Path

from verifier.chain import Chain
from verifier.crypto import signed
from verifier.entries import Json, has_form
from verifier.findings import LEDGER, Finding, segment_path
from verifier.merkle import leaves, root

Checkpoint = Json | str
SIGNED_FIELDS = {"format": int, "lake": str, "version": int, "head": str, "time": str, "segment": int}
NOTE = re.compile(r"((lakegate/[0-9a-f]{32})\n([1-9][0-9]{0,17})\n(\S+))\n\n((?:— \S+ \S+\n)+)")


def read_checkpoint(path: Path) -> Checkpoint:
    text = path.read_text(encoding="utf-8")
    if NOTE.fullmatch(text):
        return text
    if text.lstrip().startswith("{"):
        value = json.loads(text)
        if has_form(value, {**SIGNED_FIELDS, "public_key": str, "signature": str, "note?": str}):
            return value
    raise ValueError(f"{path} is not a checkpoint; give a file that `lakegate audit checkpoint` wrote")


def signs_note(key: str, origin: str, text: str, line: str) -> bool:
    _, name, encoded = line.split(" ")
    try:
        signature, public = b64decode(encoded, validate=True), bytes.fromhex(key)
    except ValueError:
        return False
    key_id = hashlib.sha256(f"{origin}\n\1".encode() + public).digest()[:4]
    return (name, signature[:4]) == (origin, key_id) and signed(key, signature[4:].hex(), text)


def note_size(note: str, chain: Chain) -> int | None:
    """The size of the tree, if the note holds."""
    found = NOTE.fullmatch(note)
    if not found or found[2] != f"lakegate/{chain.lake()}":
        return None
    text, origin, size, claimed, lines = found.groups()
    tree = list(islice(leaves(chain.entries), int(size)))
    if len(tree) != int(size) or b64encode(root(data for _, data in tree)).decode() != claimed:
        return None
    keys = [key for entry, key in chain.keys if entry.version <= tree[-1][0].version]
    return len(tree) if keys and any(signs_note(keys[-1], origin, text, it) for it in lines.splitlines()) else None


def json_holds(checkpoint: Json, chain: Chain) -> bool:
    text = "lakegate checkpoint " + "\n".join(str(checkpoint[name]) for name in SIGNED_FIELDS)
    place = next((place for place, entry in enumerate(chain.entries) if entry.hash == checkpoint["head"]), None)
    if place is None or not signed(checkpoint["public_key"], checkpoint["signature"], text):
        return False
    changes = [(change["action"], change.get("public_key")) for change in chain.entries[place].changes]
    size = sum(len(entry.changes) for entry in chain.entries[: place + 1])
    note = checkpoint.get("note")
    return changes == [("checkpoint", checkpoint["public_key"])] and (note is None or note_size(note, chain) == size)


def check_checkpoint(checkpoint: Checkpoint, chain: Chain) -> tuple[int, list[Finding]]:
    """The version up to which the checkpoint speaks, and its finding if it does not hold."""
    if not isinstance(checkpoint, str):
        finding = Finding("ledger", segment_path(checkpoint["segment"]))
        return checkpoint["version"], [] if json_holds(checkpoint, chain) else [finding]
    if size := note_size(checkpoint, chain):
        return next(islice(leaves(chain.entries), size - 1, None))[0].version, []
    return 0, [Finding("ledger", LEDGER)]
