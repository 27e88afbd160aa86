"""What a verification reports, and the paths that it reports at."""

from dataclasses import dataclass

OWN = "_lakegate/"
LEDGER = f"{OWN}ledger/"
ACCESS = f"{OWN}access/"


def segment_path(number: int) -> str:
    return f"{LEDGER}{number:020}.jsonl"


@dataclass(frozen=True)
class Finding:
    """`evidence` is None for one that no acknowledgement can name."""

    kind: str
    key: str
    evidence: str | None = None
    until: int | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"
