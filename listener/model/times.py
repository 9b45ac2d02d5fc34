"""Times are whole microseconds since 1970: PostgreSQL's resolution, and cheap to compare and store."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

Micros = int

SECOND: Micros = 1_000_000
MINUTE: Micros = 60 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
# Schedulers write "never" as 1970 or year 1. Beyond 2200 a time is nonsense, and no longer exact as a double.
_EARLIEST = 365 * 86_400 * SECOND
_LATEST = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH) // _TICK


def now() -> Micros:
    return time.time_ns() // 1000


def plausible(at: Micros) -> Micros | None:
    return at if _EARLIEST < at < _LATEST else None


def from_nanos(value: object) -> Micros | None:
    if isinstance(value, (int, float)) and _EARLIEST < (at := int(value) // 1000) < _LATEST:
        return at
    return None


def from_datetime(moment: datetime) -> Micros:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _TICK


def from_text(value: object) -> Micros | None:
    """An RFC 3339 time, or None for anything else."""
    return _parsed(value) if isinstance(value, str) and len(value) < 64 else None


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Micros | None:
    try:
        return plausible(from_datetime(datetime.fromisoformat(text)))
    except ValueError:
        return None


def to_datetime(at: Micros) -> datetime:
    return _EPOCH + at * _TICK


def earliest(*times: Micros | None) -> Micros | None:
    return min((at for at in times if at is not None), default=None)


def latest(*times: Micros | None) -> Micros | None:
    found = None
    for at in times:
        if at is not None and (found is None or at > found):
            found = at
    return found
