"""Times and durations, as whole nanoseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
FOREVER = 10**7 * DAY
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

UNITS = {
    name: length
    for names, length in [
        ("w wk wks week weeks", 7 * DAY),
        ("d day days", DAY),
        ("h hr hrs hour hours", HOUR),
        ("m min mins minute minutes", MINUTE),
        ("s sec secs second seconds", SECOND),
        ("ms msec msecs milli millis millisecond milliseconds", 10**6),
        ("us µs usec usecs micro micros microsecond microseconds", 10**3),
        ("ns nsec nsecs nano nanos nanosecond nanoseconds", 1),
    ]
    for name in names.split()
}
NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
TERM = rf"({NUMBER})\s*([^\W\d]+)"
ISO_DURATION = rf"P(?!$)(?:{NUMBER}W)?(?:{NUMBER}D)?(?:T(?!$)(?:{NUMBER}H)?(?:{NUMBER}M)?(?:{NUMBER}S)?)?"


def instant(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000


def parse_time(text: str) -> int:
    found = re.fullmatch(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)", text.upper())
    if not found:
        raise ValueError(f"{text!r} is not an RFC 3339 time")
    return instant(datetime.fromisoformat(found[1] + found[3])) + int((found[2] or "").ljust(9, "0"))


def clamped(time: int) -> int:
    return min(max(time, 0), instant(datetime(3000, 1, 1, tzinfo=UTC)))


def spell_minute(time: int) -> str:
    return f"{EPOCH + timedelta(minutes=clamped(time) // MINUTE):%Y-%m-%d/%H%M}"


def parse_duration(text: str, *, m_is_minutes: bool) -> int:
    text = text.strip()
    if re.fullmatch(ISO_DURATION, text.upper()):
        terms = re.findall(rf"({NUMBER})([wdhms])", text.lower())
    elif re.fullmatch(rf"{TERM}(?:,?\s*{TERM})*", text):
        terms = re.findall(TERM, text)
    else:
        raise ValueError(f"{text!r} is not a duration")
    if any(unit.lower() not in UNITS for _, unit in terms):
        raise ValueError(f"{text!r} has an unknown unit")
    if not m_is_minutes and any(unit == "M" for _, unit in terms):
        return 36_500 * DAY
    return int(sum(Fraction(number.replace(",", ".")) * UNITS[unit.lower()] for number, unit in terms))
