"""Times as people type them."""

import re
from datetime import MAXYEAR, UTC, datetime, time, timedelta, tzinfo

from listener.model.errors import UsageError

_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_UNITS |= {"d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_PART = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted(_UNITS, key=len, reverse=True))})(?:(?<=[a-z]{{2}})s)? ?")
_DATE = r"\d{4}-\d\d-\d\d|today|yesterday"
_DAY = re.compile(r"(today|yesterday)?\s*(?:(\d?\d):(\d\d)(?::(\d\d))?)?\s*(z|utc)?")


def parse_moment(text: str, now: datetime | None = None, *, local: tzinfo | None = None) -> datetime:
    """A time without a zone is local; by default, to this machine."""
    now = now or datetime.now(UTC)
    words = " ".join(text.lower().split())
    try:
        if re.search(r"\d ?M\b", text):
            raise ValueError("months, to some, and minutes to others")
        if words == "now":
            return now
        span = words.removeprefix("-").removesuffix(" ago")
        if span and not _PART.sub("", span):
            return now - timedelta(seconds=sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(span)))
        if (day := _DAY.fullmatch(words)) and (day[1] or day[2]):
            zone = UTC if day[5] else local
            date = now.astimezone(zone).date() - timedelta(days=day[1] == "yesterday")
            return datetime.combine(date, time(int(day[2] or 0), int(day[3] or 0), int(day[4] or 0)), zone).astimezone(
                UTC
            )
        moment = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", words.upper()))
        return moment.replace(tzinfo=moment.tzinfo or local).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is not a time; write it like 2h, yesterday, 03:12, 2026-03-01 or 2026-03-01T03:12:00Z"
        ) from None


def is_day(text: str) -> bool:
    """Whether it names a day, and no time of it."""
    return bool(re.fullmatch(_DATE, text.strip().lower()))


def form_end(since: str, until: str, now: datetime) -> datetime | None:
    """In a form, a day as the end is part of the period, and a time of day follows the start's day. All is UTC.

    None if `until` means there what it means anywhere.
    """
    end = parse_moment(until, now, local=UTC)
    if is_day(until):
        return end + timedelta(days=1) if end.year < MAXYEAR else None
    clock = _DAY.fullmatch(until.strip().lower())
    if clock and not clock[1] and re.match(_DATE, since.strip().lower()):
        start = parse_moment(since, now, local=UTC)
        end = datetime.combine(start.date(), end.timetz())
        return end + timedelta(days=end <= start and end.year < MAXYEAR)
    return None
