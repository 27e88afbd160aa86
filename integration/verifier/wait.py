"""How long an approved erasure must wait."""

from itertools import pairwise

from verifier.entries import Json
from verifier.grants import Grants
from verifier.rules import provider_of
from verifier.state import Epoch, Party, has_right
from verifier.times import HOUR

WAIT = 72 * HOUR


def end_of(epoch: Epoch, clock: int) -> int:
    return clock if epoch.end is None else epoch.end


def end_of_wait(epochs: list[Epoch], request: Json, parties: tuple[Party, Party], level: int, clock: int) -> int:
    dependent = level > 0 and are_dependent(epochs, request, parties, clock)
    ends, prefix = [clock], request["prefix"]
    for epoch in epochs:
        zones, end = epoch.rules.zones, end_of(epoch, clock)
        for zone in zones.all:
            if zone is not zones.of(prefix) and (request["exact"] or not zone.prefix.startswith(prefix)):
                continue
            delay = (WAIT if zone.immutable and dependent else 0) if zone.erase_delay is None else zone.erase_delay
            if level == 0:
                ends.append(end + delay)
            elif zone.prefix not in epoch.empty:
                ends.append(min(clock + delay, end + max(delay, WAIT)))
    return max(ends)


def are_dependent(epochs: list[Epoch], request: Json, parties: tuple[Party, Party], clock: int) -> bool:
    one, other = parties
    since = clock - WAIT
    old_enough = [place for place, epoch in enumerate(epochs) if epoch.start <= since]
    recent = epochs[max(old_enough, default=0) :]
    provider, others = (provider_of(party.actor.principal) for party in parties)
    settings = [epoch.rules.providers.get(provider) for epoch in recent] if provider is not None else []
    return (
        (one.issuer is not None and one.issuer in (other.issuer, other.actor.principal))
        or other.issuer == one.actor.principal
        or any(
            not has_right(Grants(epoch.rules, time), party.actor, request)
            for epoch in recent
            for time in (end_of(epoch, clock), max(epoch.start, since))
            for party in parties
        )
        or (not old_enough and any(party.actor.principal != "root" for party in parties))
        or any(before and after and before != after for before, after in pairwise(settings))
        or provider != others
    )
