"""The patterns of grants and of confined keys."""

import re
from dataclasses import dataclass

from verifier import globs

# Buckets are matched as one more segment. A further bucket's is its name after FURTHER, and the main one's is empty.
FURTHER = "/"


def bucket_segment(name: str | None) -> str:
    return "" if name is None else FURTHER + name


@dataclass(frozen=True)
class Pattern:
    """`segments` are globs, of which the first is the bucket's. A folder pattern has any number more after them."""

    segments: tuple[str, ...]
    folder: bool

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        if text == "*":
            return cls(("*",), True)
        bucket, path, slash = None, text, "/"
        if text.startswith("s3://"):
            bucket, slash, path = text.removeprefix("s3://").partition("/")
        *folders, last = path.split("/")
        if (
            not text
            or text != text.strip()
            or re.search(r"[\x00-\x1f\x7f-\x9f]|\*\*", text)
            or "://" in text.removeprefix("s3://")
            or path.startswith("/")
            or not slash
            or (last and ("*" not in last or ("=" in last and "." not in last)))
        ):
            raise ValueError(f"{text!r} is not a pattern")
        folder = last in ("", "*")
        return cls((bucket_segment(bucket), *folders, *([] if folder else [last])), folder)

    def matches(self, bucket: str | None, key: str) -> bool:
        names = [bucket_segment(bucket), *key.split("/")]
        fits = len(names) > len(self.segments) if self.folder else len(names) == len(self.segments)
        return fits and all(map(globs.matches, self.segments, names))

    def includes(self, other: "Pattern") -> bool:
        if self.folder:
            fits = len(other.segments) + other.folder > len(self.segments)
        else:
            fits = not other.folder and len(other.segments) == len(self.segments)
        return fits and all(map(globs.includes, self.segments, other.segments))

    def intersection(self, other: "Pattern") -> "Pattern | None":
        short, long = sorted([self, other], key=lambda it: (len(it.segments), not it.folder))
        if short.folder:
            fits = len(long.segments) + long.folder > len(short.segments)
        else:
            fits = not long.folder and len(long.segments) == len(short.segments)
        shared = [it for it in map(globs.intersection, self.segments, other.segments) if it is not None]
        if not fits or len(shared) < len(short.segments):
            return None
        return Pattern((*shared, *long.segments[len(shared) :]), long.folder)

    def example_under(self, bucket: str | None, prefix: str, depth: int = 1) -> str | None:
        """A key that starts with `prefix` and is as general as this matches, `depth` names below a folder pattern."""
        *whole, begun = prefix.split("/")
        segments = list(self.segments[1:])
        if self.folder:
            segments += ["*"] * max(depth, len(whole) + 1 - len(segments))
        if len(segments) <= len(whole):
            return None
        glob, rest = segments[len(whole)], segments[len(whole) + 1 :]
        start = glob.partition("*")[0]
        if not start.startswith(begun):
            glob = begun + glob[len(start) :]
        key = "/".join([*whole, *map(globs.example, [glob, *rest])])
        return key if self.matches(bucket, key) else None


def valid_patterns(texts: list[str]) -> list[Pattern]:
    patterns = []
    for text in texts:
        try:
            patterns.append(Pattern.parse(text))
        except ValueError:
            continue
    return patterns


def intersections(ones: list[Pattern], others: list[Pattern]) -> list[Pattern]:
    return [both for one in ones for other in others if (both := one.intersection(other))]
