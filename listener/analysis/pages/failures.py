"""Failures, a page at a time."""

from datetime import datetime, timedelta

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Cursor, Period, newest_first, select_record
from listener.analysis.snapshot import Snapshot
from listener.store.statements import column, compiled

_FIRST_STRETCH = timedelta(hours=2)
_GROWTH = 12


class ListedFailure(Struct):
    """A row of the view `failures`."""

    cluster: str
    id: str
    kind: str
    at: datetime
    resolved_at: datetime | None
    namespace: str | None
    job: str | None
    job_instance_id: str | None
    allocation_id: str | None
    run_id: str | None
    task: str | None
    node: str | None
    cause: str
    blame: str
    exit_code: int | None
    message: str | None


class FailurePage(Struct):
    period: Period
    items: list[ListedFailure]
    next: str | None


async def join_by_index(views: Snapshot) -> None:
    """For the rest of the snapshot. To join a few thousand failures, the planner would rather read every allocation."""
    await views.value("SELECT set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)")


async def page(views: Snapshot, wanted: Filter, period: Period, cursor: Cursor | None, limit: int) -> FailurePage:
    """Ever longer stretches are read until the page is full, since with a filter the planner may sort all of one."""
    await join_by_index(views)
    rows = newest_first(select_record(ListedFailure, "failures").where(*wanted.conditions()), "at", cursor)
    found: list[ListedFailure] = []
    end, stretch = period.until, _FIRST_STRETCH
    if cursor and cursor.at and cursor.at < end:
        end = cursor.at + timedelta.resolution
    while len(found) <= limit and end > period.since:
        start = end - min(stretch, end - period.since)
        part = rows.where(column("at") >= start, column("at") < end).limit(limit + 1 - len(found))
        found += await views.records(ListedFailure, *compiled(part))
        end, stretch = start, stretch * _GROWTH
    last = found[limit - 1] if len(found) > limit else None
    return FailurePage(period, found[:limit], Cursor(last.at, last.id, last.cluster).encode() if last else None)
