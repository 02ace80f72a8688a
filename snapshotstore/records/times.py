"""Moments and durations, as they are stored and as people spell them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from snapshotstore.errors import InvalidInput

Clock = Callable[[], datetime]
MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d+(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) ?"
_LONGEST = timedelta(days=36500)


def utc_now() -> datetime:
    return datetime.now(UTC)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def parse_duration(value: str | timedelta) -> timedelta:
    """Reads "72h", "1d12h" or "7 days". A bare number is refused, because its unit would be a guess."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", text := value.strip().replace("M", "?").lower()):
        seconds = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(_PART, text))
    else:
        raise InvalidInput(f'{value!r} is not a duration; write a number and a unit (s, m, h, d or w), such as "72h"')
    if not 0 <= seconds <= _LONGEST.total_seconds():
        raise InvalidInput(f"the duration {value!r} is out of range; use one from 0s to 36500d")
    return timedelta(seconds=seconds)


def parse_moment(value: str | datetime | timedelta, now: datetime) -> datetime:
    """Reads an age ("2h") or a date and time ("2027-01-02"). Like every time that we print, it is UTC by default."""
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    try:
        return now - parse_duration(value)
    except InvalidInput:
        try:
            return parse_moment(datetime.fromisoformat(str(value).strip()), now)
        except ValueError:
            raise InvalidInput(f"{value!r} is not a time; write an age like 2h or a date like 2027-01-02") from None


def spell_duration(seconds: float) -> str:
    if seconds < 0.001:
        return "<1ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    for unit, limit in (("m", 119), ("h", 96)):
        if round(seconds / _UNITS[unit]) <= limit:
            return f"{seconds / _UNITS[unit]:.0f}{unit}"
    return f"{seconds / _UNITS['d']:.0f}d"


def spell_moment(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
