"""What a replay keeps."""

from collections import Counter
from dataclasses import dataclass, field

from verifier.entries import MAIN, Entry, Json, place_of
from verifier.grants import Actor, Delegation, Grants
from verifier.history import History, Version
from verifier.rules import Rules, read_rules
from verifier.times import parse_time


def folder_of(key: str) -> str:
    return key[: key.rfind("/") + 1]


def has_merged_name(key: str) -> bool:
    return key.rpartition("/")[2].startswith("compacted-")


@dataclass(frozen=True)
class Party:
    actor: Actor
    issuer: str | None


@dataclass
class Erasure:
    request: Json
    requested: int
    requester: Party
    approver: Party | None = None
    not_before: int = 0
    started: bool = False
    open: bool = True

    def covers(self, key: str) -> bool:
        return key == self.request["prefix"] if self.request["exact"] else key.startswith(self.request["prefix"])

    def by_row(self) -> bool:
        return self.request.get("column") is not None

    def is_due(self, time: int) -> bool:
        if not self.approver or self.approver.actor.principal == self.requester.actor.principal:
            return False
        return self.open and self.not_before <= time


def has_right(grants: Grants, actor: Actor, request: Json) -> bool:
    """Whether the actor has the right to the erasure that `request` asks for."""
    reach = grants.reach(actor, "erase")
    return reach.on_all_of(request["prefix"]) or (request["exact"] and reach.on(request["prefix"]))


@dataclass
class Epoch:
    """One rules file, with `M` as minutes. `empty` has the prefixes of the zones that were empty when it ended."""

    rules: Rules
    start: int
    end: int | None = None
    empty: frozenset[str] = frozenset()


@dataclass
class State:
    time: int = 0
    level: int = 0
    rules: Rules | None = None
    epochs: list[Epoch] = field(default_factory=list)
    files: dict[tuple[int, str], History] = field(default_factory=dict)
    parts: dict[str, dict[int, Json]] = field(default_factory=dict)
    ancestors: dict[str, dict[int, list[Json]]] = field(default_factory=dict)
    # For each absorbed name, the number of current files that have absorbed it.
    absorbed: Counter[str] = field(default_factory=Counter)
    buckets: dict[int, str] = field(default_factory=dict)
    holds: dict[str, str] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    issuers: dict[str, str] = field(default_factory=dict)
    delegations: dict[str, Delegation] = field(default_factory=dict)
    erasures: dict[str, Erasure] = field(default_factory=dict)

    def history(self, bucket: int, key: str) -> History:
        return self.files.get((bucket, key)) or History()

    def current(self, bucket: int = MAIN) -> dict[str, Version]:
        return {key: it.current for (where, key), it in self.files.items() if where == bucket and it.current}

    def reported(self, bucket: int, key: str) -> str:
        return f"s3://{self.buckets[bucket]}/{key}" if bucket in self.buckets else key

    def grants(self, time: int) -> Grants:
        return Grants(self.rules or Rules(), time, self.delegations.values())

    def party(self, entry: Entry) -> Party:
        return Party(Actor.of(entry.fields), self.issuers.get(entry.fields.get("access_key", "")))

    def absorbed_by(self, version: Version | None) -> list[Json]:
        """The ancestors of a merged file that were not copied."""
        if not version or not version.is_merged():
            return []
        pieces = self.ancestors.get(version.object["content"], {}).values()
        return [ancestor for piece in pieces for ancestor in piece if not ancestor.get("copied")]

    def is_held(self, bucket: int, key: str, *, old_too: bool = False, trim: bool = False) -> bool:
        if bucket != MAIN:
            return False
        if key.startswith(tuple(self.holds.values())):
            return True
        if not has_merged_name(key):
            return False
        history = self.history(bucket, key)
        inside = tuple(prefix for prefix in self.holds.values() if prefix.startswith(folder_of(key)))
        return any(
            ancestor["key"].startswith(inside) and (not trim or ancestor.get("intermediate"))
            for version in [history.current, *(it for it in history.old if old_too and it.kept)]
            for ancestor in self.absorbed_by(version)
        )

    def apply(self, entry: Entry) -> None:
        party = self.party(entry)
        for change in entry.changes:
            if change["action"] in ("put", "delete", "hashed", "collect", "erase"):
                self.change_file(entry, change)
            else:
                self.change_record(entry, change, party)
        if (text := entry.rules_text()) is not None:
            self.set_rules(text, entry.time)
        self.time = entry.time
        self.level = max(self.level, min(entry.fields.get("admission") or 0, 1))

    def change_file(self, entry: Entry, change: Json) -> None:
        history, action = self.files.setdefault(place_of(change), History()), change["action"]
        if action in ("put", "delete"):
            self.absorbed.subtract(ancestor["key"] for ancestor in self.absorbed_by(history.current))
            history.end(entry.version, entry.time)
        if action == "put":
            backdated = change.get("modified") and not change["object"].get("origin")
            committed = parse_time(change["modified"]) if backdated else entry.time
            history.current = Version(change["object"], entry.version, entry.fields["principal"], committed)
            self.absorbed.update(ancestor["key"] for ancestor in self.absorbed_by(history.current))
        elif action == "hashed" and history.current and history.current.object["content"] == change["content"]:
            history.current.object = history.current.object | {"sha256": change["sha256"]}
        elif action in ("collect", "erase"):
            if action == "collect" and change.get("fold"):
                history.fold(change["until"])
            if (version := history.ended_by(change["until"])) and version.kept:
                if action == "erase" and change.get("after"):
                    version.object = change["after"]
                else:
                    version.kept, version.collected = False, action == "collect"

    def change_record(self, entry: Entry, change: Json, party: Party) -> None:
        match change["action"]:
            case "parts":
                self.parts.setdefault(change["content"], {}).update({it["number"]: it for it in change["parts"]})
            case "ancestors":
                self.ancestors.setdefault(change["content"], {})[change["piece"]] = change["files"]
            case "retire":
                self.retired.add(change["key"])
            case "key_create":
                self.issuers[change["access_key"]] = entry.fields["principal"]
            case "grant_add":
                self.delegations[change["id"]] = Delegation(party.actor, change)
            case "grant_revoke":
                self.delegations.pop(change["id"], None)
            case "bucket_create":
                self.buckets[entry.version] = change["name"]
            case "bucket_delete":
                self.buckets.pop(change["bucket"], None)
            case "hold_add":
                self.holds[change["id"]] = change["prefix"]
            case "hold_release":
                self.holds.pop(change["id"], None)
            case "erasure_request":
                self.erasures[change["id"]] = Erasure(change, entry.time, party)
            case "erasure" if erasure := self.erasures.get(change["id"]):
                if change["step"] == "approve":
                    erasure.approver, erasure.not_before = party, parse_time(change["not_before"])
                erasure.started |= change["step"] == "start"
                erasure.open &= change["step"] not in ("cancel", "end")

    def set_rules(self, text: str, time: int) -> None:
        if self.epochs:
            last = self.epochs[-1]
            files = [key for key, it in self.current().items() if it.object["size"] or not key.endswith("/")]
            prefixes = [zone.prefix for zone in last.rules.zones.all]
            last.end = time
            last.empty = frozenset(it for it in prefixes if not any(key.startswith(it) for key in files))
        self.rules = read_rules(text, m_is_minutes=False)
        self.epochs.append(Epoch(read_rules(text, m_is_minutes=True) or Rules(), time))
