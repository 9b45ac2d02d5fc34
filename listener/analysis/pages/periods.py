"""Which stretch of time to show, and in what steps."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from listener.analysis.snapshot import Snapshot
from listener.model.errors import UsageError

DAY = timedelta(days=1)
_SECOND = timedelta(seconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OWN = "($1::text IS NULL OR cluster = $1)"
_DATED = (("coverage", "to_at"), ("allocations", "queued_at"), ("allocations", "finished_at"), ("failure_times", "at"))
_STEPS = [
    *(timedelta(seconds=n) for n in (1, 2, 5, 10, 15, 30)),
    *(timedelta(minutes=n) for n in (1, 2, 5, 10, 15, 30)),
    *(timedelta(hours=n) for n in (1, 2, 3, 6, 12)),
    *(timedelta(days=n) for n in (1, 2, 7, 14, 28, 91, 364, 3640, 36_400)),
]


class Period(Struct):
    """From `since` up to but excluding `until`."""

    since: datetime
    until: datetime

    def step(self, most: int) -> timedelta:
        """The shortest round one that cuts it into about so many parts at most."""
        return next(step for step in _STEPS if (self.until - self.since) / step <= most)

    def starts(self, step: timedelta) -> list[datetime]:
        """Of the steps that touch it, counted from 1970."""
        first = self.since - (self.since - _EPOCH) % step
        return [first + n * step for n in range(-((first - self.until) // step))]


async def choose(views: Snapshot, cluster: str | None, since: datetime | None, until: datetime | None) -> Period:
    """By default the last day that was recorded, or as much of it as there is."""
    if since:
        until = until or datetime.now(UTC).replace(microsecond=0) + _SECOND
        if since >= until:
            raise UsageError("the period is empty: `since` must be before `until`, which is now by default")
        return Period(since, until)
    if until:
        return Period(until - DAY, until)
    until = await end_of_history(views, cluster)
    since = until - DAY
    first = await views.value(f"SELECT min(queued_at) FROM allocations WHERE {_OWN}", cluster)
    if first is None or first > since:
        unplaced = await views.value(f"SELECT min(at) FROM failure_times WHERE {_OWN} AND at >= $2", cluster, since)
        since = min(filter(None, (first, unplaced)), default=since)
    return Period(min(since.replace(microsecond=0), until - _SECOND), until)


async def end_of_history(views: Snapshot, cluster: str | None) -> datetime:
    """Just after the last that is known. A cluster's clock that is far ahead doesn't count."""
    now = datetime.now(UTC)
    end: datetime | None = None
    for view, column in _DATED:
        sql = f"SELECT max({column}) FROM {view} WHERE {_OWN} AND {column} > coalesce($2::timestamptz, '-infinity')"
        end = await views.value(f"{sql} AND {column} < $3", cluster, end, now + DAY) or end
    return (end or now).replace(microsecond=0) + _SECOND
