"""Which rows a page shows: its period, and its place in a list.

A cursor is the last row's key, so new rows don't shift the pages that follow.
"""

import base64
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import FromClause, or_, select, table, tuple_

from listener.analysis.snapshot import Snapshot, columns
from listener.model.errors import AlloclogError, UsageError
from listener.store.statements import Rows, column

_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]
_DAMAGED = "the cursor is damaged; pass the `next` of an answer as it is"


class NotFoundError(AlloclogError):
    pass


class Cursor(NamedTuple):
    at: Annotated[datetime, msgspec.Meta(tz=True)] | None
    id: _Text = ""
    cluster: _Text = ""

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @staticmethod
    def decode(text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=Cursor) if text else None
        except ValueError:
            raise UsageError(_DAMAGED) from None


def number(cursor: str) -> int:
    """The cursor of a list that is paged by counting."""
    if not (cursor.isdecimal() and len(cursor) < 10):
        raise UsageError(_DAMAGED)
    return int(cursor)


def select_record(record: type[msgspec.Struct], source: str | FromClause) -> Rows:
    """The record's fields, from a view or a subquery."""
    return select(*map(column, columns(record).split(", "))).select_from(
        table(source) if isinstance(source, str) else source
    )


def newest_first(rows: Rows, time: str, after: Cursor | None = None) -> Rows:
    """The rows that follow the cursor, in the order of paging. Those without a time lead."""
    at, key = column(time), (column("id"), column("cluster"))
    if after:
        rest = tuple_(*key) < (after.id, after.cluster)
        rows = rows.where(
            or_(at.is_not(None), rest) if after.at is None else (at <= after.at) & or_(at < after.at, rest)
        )
    return rows.order_by(*(each.desc() for each in (at, *key)))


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


class Bucket(Struct):
    at: datetime
    causes: dict[str, int]


def onwards(since: datetime, until: datetime | None) -> Period:
    """For a question that has no end unless it is given one, and so may begin in the future."""
    return Period(since, until or max(datetime.now(UTC), since).replace(microsecond=0) + _SECOND)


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
    for view, time in _DATED:
        sql = f"SELECT max({time}) FROM {view} WHERE {_OWN} AND {time} > coalesce($2::timestamptz, '-infinity')"
        end = await views.value(f"{sql} AND {time} < $3", cluster, end, now + DAY) or end
    return (end or now).replace(microsecond=0) + _SECOND
