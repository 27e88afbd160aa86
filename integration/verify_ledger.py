"""Verifies a copy of a settled bucket by docs/ledger.md, without lakegate.

Prints `KIND KEY` for each finding, and exits 1 if there is any. Given a checkpoint, it also names on standard error
each immutable file that was erased or acknowledged since.
"""

import argparse
import sys
from pathlib import Path

from verifier.checkpoints import Checkpoint, read_checkpoint
from verifier.findings import OWN
from verifier.verdict import examine

__all__ = ["read_checkpoint", "verify"]


def verify(folder: Path, checkpoint: Checkpoint | None = None) -> list[str]:
    return [str(finding) for finding in examine(folder, checkpoint).findings]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the copy of the bucket")
    parser.add_argument("checkpoint", type=Path, nargs="?", help="a checkpoint, as JSON or as a signed note")
    given = parser.parse_args()
    if not (given.folder / OWN).is_dir():
        parser.error(f"{given.folder} has no {OWN}; give a copy of the whole bucket")
    try:
        checkpoint = read_checkpoint(given.checkpoint) if given.checkpoint else None
    except (OSError, ValueError) as error:
        parser.error(str(error))
    verdict = examine(given.folder, checkpoint)
    for key in verdict.erased:
        print(f"erased since the checkpoint: {key}", file=sys.stderr)
    for finding in verdict.findings:
        print(finding)
    return int(bool(verdict.findings))


if __name__ == "__main__":
    sys.exit(main())
