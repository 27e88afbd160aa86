"""Globs, which match one whole name."""

# Stands for text that no glob spells out: a pattern has no control character.
ANYTHING = "\0"


def matches(glob: str, name: str) -> bool:
    if "*" not in glob:
        return glob == name
    start, *middle, end = glob.split("*")
    if len(name) < len(start) + len(end) or not name.startswith(start) or not name.endswith(end):
        return False
    rest = name[len(start) : len(name) - len(end)]
    for piece in middle:
        if piece not in rest:
            return False
        rest = rest[rest.index(piece) + len(piece) :]
    return True


def example(glob: str) -> str:
    """A name that another glob matches only if it matches all that this one does."""
    return glob.replace("*", ANYTHING)


def includes(wide: str, narrow: str) -> bool:
    return matches(wide, example(narrow))


def intersection(one: str, other: str) -> str | None:
    if includes(one, other) or includes(other, one):
        return other if includes(one, other) else one
    if "*" not in one or "*" not in other:
        return None
    pieces = [one.split("*"), other.split("*")]
    (short_start, start), (short_end, end) = (sorted((it[place] for it in pieces), key=len) for place in (0, -1))
    if not start.startswith(short_start) or not end.endswith(short_end):
        return None
    return "*".join([start, *pieces[0][1:-1], *pieces[1][1:-1], end])
