"""A zone's layouts, and the periods that they give."""

import re
from calendar import monthrange
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from verifier.times import DAY, EPOCH, HOUR

FORMS = {
    "<slug>": r"[a-z0-9][a-z0-9_-]*",
    "<int>": r"[0-9]+",
    "<year>": r"[0-9]{4}",
    "<date>": r"[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "<month>": r"0?[1-9]|1[0-2]",
    "<day>": r"0?[1-9]|[12][0-9]|3[01]",
    "<hour>": r"[01]?[0-9]|2[0-3]",
    "<text>": r".+",
    "<file>": r"[^_.].*",
}
PARTS = ["<year>", "<month>", "<day>", "<hour>"]
Dated = dict[str, int]


def day_start(year: int, month: int, day: int) -> int | None:
    """None if it is no real date. The calendar repeats after 400 years, which reaches the year 0."""
    try:
        return (date(year or 400, month, day).toordinal() - EPOCH.toordinal() - (0 if year else 146_097)) * DAY
    except ValueError:
        return None


def candidates(tokens: Sequence[str], place: int, text: str) -> Iterator[str]:
    """The starts of `text` that a token matches, in the order in which it prefers them."""
    token = tokens[place]
    if token not in FORMS:
        choices = [it.strip() for it in token[1:-1].split("|")] if token.startswith("<") else [token]
        yield from (choice for choice in reversed(choices) if text.startswith(choice))
        return
    neighbours = [*tokens[max(place - 1, 0) : place], *tokens[place + 1 : place + 2]]
    shortest = 2 if token in PARTS and any(it.startswith("<") for it in neighbours) else 1
    for length in range(len(text), shortest - 1, -1):
        start = text[:length]
        if re.fullmatch(FORMS[token], start, re.DOTALL) and (
            token != "<date>" or day_start(*map(int, start.split("-"))) is not None
        ):
            yield start


def fit_name(tokens: Sequence[str], name: str) -> list[str] | None:
    """The text that each token takes."""
    dead_ends = set()

    def rest(place: int, text: str) -> list[str] | None:
        if place == len(tokens):
            return None if text else []
        if (place, len(text)) not in dead_ends:
            for start in candidates(tokens, place, text):
                if (later := rest(place + 1, text[len(start) :])) is not None:
                    return [start, *later]
            dead_ends.add((place, len(text)))
        return None

    return None if name in (".", "..") else rest(0, name)


@dataclass(frozen=True)
class Layout:
    segments: list[list[str]]

    @classmethod
    def parse(cls, text: str) -> "Layout":
        segments = [re.findall(r"<[^<>]*>|[^<>]+", segment) for segment in text.split("/")]
        known = all(it in FORMS or "|" in it or it[0] != "<" for tokens in segments for it in tokens)
        if not known or not all(segments) or "/".join(map("".join, segments)) != text:
            raise ValueError(f"{text!r} is not a layout")
        return cls(segments)

    def has_year(self) -> bool:
        return any(token in ("<date>", "<year>") for tokens in self.segments for token in tokens)

    def fit(self, names: list[str], *, as_folder: bool) -> Dated | None:
        """The parts of a date that the names give, if they fit."""
        if as_folder:
            names = names[:-1]
        if len(names) >= len(self.segments) if as_folder else len(names) != len(self.segments):
            return None
        dated: Dated = {}
        for tokens, name in zip(self.segments, names, strict=False):
            if (texts := fit_name(tokens, name)) is None:
                return None
            for token, text in zip(tokens, texts, strict=True):
                if token == "<date>" and "<day>" not in dated:
                    dated.update(zip(PARTS, map(int, text.split("-")), strict=False))
                elif token in PARTS:
                    dated.setdefault(token, int(text))
        real = day_start(dated.get("<year>", 2000), dated.get("<month>", 1), dated.get("<day>", 1)) is not None
        return dated if real else None


def period_of(dated: Dated) -> tuple[int, int] | None:
    """Its start and its end."""
    year, month, day, hour = map(dated.get, PARTS)
    if year is None:
        return None
    start = day_start(year, month or 1, (day or 1) if month else 1)
    assert start is not None
    if month is None or day is None:
        months = [month] if month else range(1, 13)
        return start, start + sum(monthrange(year or 400, it)[1] for it in months) * DAY
    return (start, start + DAY) if hour is None else (start + hour * HOUR, start + (hour + 1) * HOUR)
