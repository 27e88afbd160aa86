"""The steps of a verification, in order."""

from dataclasses import dataclass
from pathlib import Path

from verifier.access_log import check_access_log
from verifier.chain import read_chain
from verifier.checkpoints import Checkpoint, check_checkpoint
from verifier.findings import Finding
from verifier.replay import replay
from verifier.stored import check_files


@dataclass(frozen=True)
class Verdict:
    """`erased` has the immutable files that went since the checkpoint."""

    findings: list[Finding]
    erased: list[str]


def examine(folder: Path, checkpoint: Checkpoint | None = None) -> Verdict:
    chain = read_chain(folder)
    vouched, contradictions = check_checkpoint(checkpoint, chain) if checkpoint else (None, [])
    done = replay(chain.entries)
    acknowledged = [(entry.version, it["finding"]) for entry in chain.entries for it in entry.all("acknowledge")]
    latest = {(it["key"], it.get("until"), it.get("evidence") or ""): version for version, it in acknowledged}

    def acknowledged_at(finding: Finding) -> int | None:
        return None if finding.evidence is None else latest.get((finding.key, finding.until, finding.evidence))

    def is_excused(violation: Finding) -> bool:
        version = acknowledged_at(violation)
        if version is None or not chain.keys:
            return False
        return version > chain.keys[0][0].version and (vouched is None or version <= vouched)

    others = [] if chain.findings else check_access_log(folder, chain, done.expiries)
    if done.state.rules:
        others += check_files(folder, done.state, [finding for _, finding in acknowledged])
    findings = [it for it in chain.findings if checkpoint or acknowledged_at(it) is None] + contradictions
    findings += [it for it in done.violations if not is_excused(it)]
    findings += [it for it in others if acknowledged_at(it) is None]
    return Verdict(findings, sorted({key for version, key in done.erased if vouched is not None and version > vouched}))
