"""Failures, a page at a time."""

from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import func, select, table

from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Cursor, Period, newest_first, select_record
from listener.analysis.snapshot import Snapshot
from listener.store.statements import among, column, compiled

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
    error: str | None
    signature: str


class FailurePage(Struct):
    period: Period
    items: list[ListedFailure]
    next: str | None
    total: int
    """Of all pages."""


async def join_by_index(views: Snapshot) -> None:
    """For the rest of the snapshot. To join a few thousand failures, the planner would rather read every allocation."""
    await views.value("SELECT set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)")


async def page(views: Snapshot, wanted: Filter, period: Period, cursor: Cursor | None, limit: int) -> FailurePage:
    count = await total(views, wanted, period)
    found = await newest(views, wanted, period, cursor, min(limit + 1, count))
    last = found[limit - 1] if len(found) > limit else None
    return FailurePage(period, found[:limit], Cursor(last.at, last.id, last.cluster).encode() if last else None, count)


async def total(views: Snapshot, wanted: Filter, period: Period) -> int:
    given = {name: list(values) for name, values in wanted.columns.items() if values}
    if given.keys() <= {"cluster", "namespace", "cause"}:
        sql = """
            SELECT coalesce(sum(failures), 0) FROM failure_counts($1, $2, '1 day', $3, $4)
            WHERE $5::text[] IS NULL OR cause = ANY($5)"""
        return int(
            await views.value(sql, period.since, period.until, *map(given.get, ("cluster", "namespace", "cause")))
        )
    rows = select(func.count()).select_from(table("failure_signatures" if "signature" in given else "failure_times"))
    rows = rows.where(*wanted.conditions(), column("at") >= period.since, column("at") < period.until)
    return int(await views.value(*compiled(rows)))


async def newest(
    views: Snapshot, wanted: Filter, period: Period, cursor: Cursor | None, limit: int
) -> list[ListedFailure]:
    """Ever longer stretches are read until there are enough, since with a filter the planner may sort all of one."""
    await join_by_index(views)
    rows = select_record(ListedFailure, "failures")
    if wanted.columns.get("signature"):
        keys = select(*map(column, ("cluster", "id", "at"))).select_from(table("failure_signatures"))
        keys = keys.where(*wanted.conditions(), column("at") >= period.since, column("at") < period.until)
        chosen = await views.rows(*compiled(newest_first(keys, "at", cursor).limit(limit)))
        if not chosen:
            return []
        rows = rows.where(*(among(name, [*{row[name] for row in chosen}]) for name in ("cluster", "id", "at")))
        return await views.records(ListedFailure, *compiled(newest_first(rows, "at", cursor).limit(limit)))
    rows = newest_first(rows.where(*wanted.conditions()), "at", cursor)
    found: list[ListedFailure] = []
    end, stretch = period.until, _FIRST_STRETCH
    if cursor and cursor.at and cursor.at < end:
        end = cursor.at + timedelta.resolution
    while len(found) < limit and end > period.since:
        start = end - min(stretch, end - period.since)
        part = rows.where(column("at") >= start, column("at") < end).limit(limit - len(found))
        found += await views.records(ListedFailure, *compiled(part))
        end, stretch = start, stretch * _GROWTH
    return found
