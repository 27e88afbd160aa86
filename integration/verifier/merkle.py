"""The tree of RFC 6962 over the ledger's changes."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import groupby

from verifier.crypto import sha256
from verifier.entries import MAIN, Entry, place_of


def leaves(entries: Iterable[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Each leaf's data, with its entry."""
    sizes: dict[str, dict[int, int]] = {}
    for entry in entries:
        for index, change in enumerate(entry.changes):
            fields = [str(entry.version), str(index), sha256(f"{entry.hash} {index}".encode())]
            if change["action"] == "parts":
                sizes.setdefault(change["content"], {}).update({it["number"]: it["size"] for it in change["parts"]})
            elif change["action"] in ("put", "hashed") and place_of(change)[0] == MAIN:
                file = change["object"] if change["action"] == "put" else {"sha256": change["sha256"]}
                parts = sorted(sizes.get(file["content"], {}).items()) if (file.get("parts") or 0) > 1 else []
                runs = ",".join(f"{size}x{len(list(run))}" for size, run in groupby(size for _, size in parts))
                if file.get("sha256"):
                    fields += [entry.fields["time"], entry.fields["principal"], file["sha256"], runs, change["key"]]
            yield entry, "\0".join(fields).encode()


def root(data: Iterable[bytes]) -> bytes:
    level = [hashlib.sha256(b"\0" + leaf).digest() for leaf in data]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        level = [hashlib.sha256(b"\1" + left + right).digest() for left, right in pairs] + level[len(level) & ~1 :]
    return level[0] if level else hashlib.sha256().digest()
