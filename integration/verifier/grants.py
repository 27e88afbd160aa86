"""Who may do what."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from verifier.entries import Json
from verifier.patterns import Pattern, intersections, valid_patterns
from verifier.rules import Grant, Rules
from verifier.times import parse_time

GATEWAY = "(lakegate)"
NEVER_DELEGATED = {"erase", "admin"}


@dataclass(frozen=True)
class Actor:
    principal: str
    groups: Collection[str] = ()
    confined: Json | None = None

    @classmethod
    def of(cls, entry: Json) -> "Actor":
        return cls(entry["principal"], entry.get("groups") or (), entry.get("confined"))


@dataclass(frozen=True)
class Delegation:
    issuer: Actor
    change: Json


@dataclass(frozen=True)
class Reach:
    """An actor's patterns for one action. A `bucket` is a further bucket's name, or None for the main one."""

    allowing: list[Pattern]
    denying: list[Pattern]

    def names(self, key: str, bucket: str | None = None) -> bool:
        return any(pattern.matches(bucket, key) for pattern in self.allowing)

    def on(self, key: str, bucket: str | None = None) -> bool:
        if bucket is None and key.partition("/")[0] == "_lakegate":
            return False
        return self.names(key, bucket) and not any(pattern.matches(bucket, key) for pattern in self.denying)

    def on_all_of(self, prefix: str, bucket: str | None = None) -> bool:
        return any(pattern.folder and pattern.matches(bucket, prefix) for pattern in self.allowing) and all(
            pattern.example_under(bucket, prefix) is None for pattern in self.denying
        )

    def somewhere_under(self, prefix: str) -> bool:
        deeper = 1 + max((len(pattern.segments) for pattern in self.denying), default=0)
        keys = (pattern.example_under(None, prefix, depth) for pattern in self.allowing for depth in (1, deeper))
        return any(key is not None and self.on(key) for key in keys)

    def can_give(self, pattern: Pattern) -> bool:
        return any(it.includes(pattern) for it in self.allowing) and not intersections(self.denying, [pattern])


@dataclass(frozen=True)
class Grants:
    """The grants at one time."""

    rules: Rules
    time: int
    delegations: Collection[Delegation] = ()

    def reach(self, actor: Actor, action: str) -> Reach:
        if actor.confined is None:
            return self.among([*self.rules.grants, *self.delegated(action)], actor, action)
        if action in NEVER_DELEGATED:
            return Reach([], [])
        issuer = Actor(actor.confined["issuer"], actor.confined.get("groups") or ())
        admin, same = (self.among(self.rules.grants, issuer, it) for it in ("admin", action))
        own = self.reach(Actor(actor.principal), action)
        bounds = intersections(intersections(valid_patterns(actor.confined["within"]), admin.allowing), same.allowing)
        return Reach(intersections(own.allowing, bounds), own.denying + admin.denying + same.denying)

    def among(self, grants: Iterable[Grant], actor: Actor, action: str) -> Reach:
        if actor.principal in ("root", GATEWAY):
            return Reach([Pattern.parse("*")], [])
        names = self.names_of(actor)
        own = [it for it in grants if names.intersection(it.to) and (it.until is None or it.until > self.time)]
        return Reach(
            [pattern for grant in own if action in grant.allow for pattern in grant.on],
            [pattern for grant in own if action in grant.deny for pattern in grant.on],
        )

    def names_of(self, actor: Actor) -> set[str]:
        groups = self.rules.groups
        names = {actor.principal, *actor.groups} - groups.keys()
        while more := {group for group, members in groups.items() if names.intersection(members)} - names:
            names |= more
        return names

    def delegated(self, action: str) -> Iterable[Grant]:
        for delegation in self.delegations:
            change, issuer = delegation.change, delegation.issuer
            if action in NEVER_DELEGATED or issuer.confined or action not in map(str.lower, change["allow"]):
                continue
            on = valid_patterns(change["on"])
            reaches = [self.among(self.rules.grants, issuer, it) for it in (action, "admin")]
            if all(reach.can_give(pattern) for reach in reaches for pattern in on):
                to = [name for name in change["to"] if self.rules.knows_provider_of(name)]
                until = parse_time(change["until"]) if change.get("until") else None
                yield Grant(to, on, frozenset([action]), frozenset(), until)
