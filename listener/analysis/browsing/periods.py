"""Which stretch of time to show, and in what steps."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from listener.analysis.snapshot import Snapshot
from listener.model.errors import UsageError

DAY = timedelta(days=1)
_SECOND = timedelta(seconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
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
    sql = """
        SELECT CASE WHEN min(queued_at) < $2 THEN $2 ELSE least(min(queued_at),
            (SELECT min(at) FROM failure_times WHERE ($1::text IS NULL OR cluster = $1) AND at >= $2)) END
        FROM allocations WHERE $1::text IS NULL OR cluster = $1"""
    since = await views.value(sql, cluster, until - DAY)
    return Period(min(since.replace(microsecond=0), until - _SECOND) if since else until - DAY, until)


async def end_of_history(views: Snapshot, cluster: str | None) -> datetime:
    """Just after the last that is known. A cluster's clock that is far ahead doesn't count."""
    own = "($1::text IS NULL OR cluster = $1)"
    sql = f"""
        WITH newest AS (
            SELECT max(queued_at) AS queued_at, max(finished_at) FILTER (WHERE finished_at < $2) AS finished_at FROM (
                SELECT queued_at, finished_at FROM allocations WHERE {own} AND queued_at < $2
                ORDER BY queued_at DESC LIMIT 1000) a)
        SELECT greatest(queued_at, finished_at, (SELECT max(to_at) FROM coverage WHERE {own}), (
            SELECT max(at) FROM failure_times WHERE {own} AND at BETWEEN coalesce(queued_at, '-infinity') AND $2))
        FROM newest"""
    now = datetime.now(UTC)
    end: datetime = await views.value(sql, cluster, now + DAY) or now
    return end.replace(microsecond=0) + _SECOND
