"""Failures, a page at a time."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import func, select, table

from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Cursor, Period, newest_first, select_record
from listener.analysis.pages.recording import Qualified
from listener.analysis.snapshot import Snapshot
from listener.store.statements import Condition, among, column, compiled

_FIRST_STRETCH = timedelta(hours=2)
_GROWTH = 12
_FEW = 3000
"""Up to so many allocations, a job's or a node's failures are counted quicker from them than from the tallies."""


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


class FailurePage(Qualified):
    period: Period
    items: list[ListedFailure]
    next: str | None
    total: int
    """Of all pages."""


class Newest(Struct):
    total: int
    items: list[ListedFailure]


@contextlib.asynccontextmanager
async def _joining_by_index(views: Snapshot) -> AsyncIterator[None]:
    """To join a few thousand failures, the planner would rather read every allocation."""
    sql = "SELECT set_config('enable_hashjoin', $1, true), set_config('enable_mergejoin', $1, true)"
    await views.value(sql, "off")
    yield
    await views.value(sql, "on")


async def page(views: Snapshot, wanted: Filter, period: Period, cursor: Cursor | None, limit: int) -> FailurePage:
    count = await total(views, wanted, period)
    found = await newest(views, wanted, period, cursor, min(limit + 1, count))
    last = found[limit - 1] if len(found) > limit else None
    return FailurePage(period, found[:limit], Cursor(last.at, last.id, last.cluster).encode() if last else None, count)


async def total(views: Snapshot, wanted: Filter, period: Period) -> int:
    given = {name: list(values) for name, values in wanted.columns.items() if values}
    scope = (period.since, period.until, *map(given.get, ("cluster", "namespace", "cause")))
    others = sorted(given.keys() - {"cluster", "namespace", "cause"})
    if not others:
        sql = """
            SELECT coalesce(sum(failures), 0) FROM failure_counts($1, $2, '1 day', $3, $4)
            WHERE $5::text[] IS NULL OR cause = ANY($5)"""
        return int(await views.value(sql, *scope))
    if given.keys() - {"cause"} == {"cluster", "signature"}:
        sql = """
            SELECT coalesce(sum(failures), 0) FROM signature_counts($1, $2, $3, $4, '1 day')
            WHERE $5::text[] IS NULL OR cause = ANY($5)"""
        key = given["cluster"][0], given["signature"][0], period.since, period.until - timedelta.resolution
        return int(await views.value(sql, *key, given.get("cause")))
    split, *_ = others
    many = f"SELECT true FROM allocations WHERE {split} = $1 OFFSET {_FEW} LIMIT 1"
    if others in (["job"], ["node"]) and await views.value(many, given[split][0]):
        sql = "SELECT coalesce(sum(failures), 0) FROM most_failing($1, $2, $6, NULL, $3, $4, $5) WHERE name = ANY($7)"
        return int(await views.value(sql, *scope, split, given[split]))
    rows = select(func.count()).select_from(table("failure_signatures" if "signature" in given else "failure_times"))
    async with _joining_by_index(views):
        return int(await views.value(*compiled(rows.where(*wanted.conditions(), *_within(period.since, period.until)))))


async def first_few(views: Snapshot, wanted: Filter, period: Period, limit: int) -> Newest:
    """By a filter on allocations, whose state and period are not those of a failure."""
    own = Filter({name: values for name, values in wanted.columns.items() if name != "state"})
    count = await total(views, own, period)
    return Newest(count, await newest(views, own, period, None, min(limit, count)))


async def newest(
    views: Snapshot, wanted: Filter, period: Period, cursor: Cursor | None, limit: int
) -> list[ListedFailure]:
    """Ever longer stretches are read until there are enough, since with a filter the planner may sort all of one."""
    if wanted.columns.get("signature"):
        keys = select(*map(column, ("cluster", "id", "at"))).select_from(table("failure_signatures"))
        keys = keys.where(*wanted.conditions(), *_within(period.since, period.until))
        return await by_keys(views, await views.rows(*compiled(newest_first(keys, "at", cursor).limit(limit))))
    rows = newest_first(select_record(ListedFailure, "failures").where(*wanted.conditions()), "at", cursor)
    found: list[ListedFailure] = []
    end, stretch = period.until, _FIRST_STRETCH
    if cursor and cursor.at and cursor.at < end:
        end = cursor.at + timedelta.resolution
    async with _joining_by_index(views):
        while len(found) < limit and end > period.since:
            start = end - min(stretch, end - period.since)
            part = rows.where(*_within(start, end)).limit(limit - len(found))
            found += await views.records(ListedFailure, *compiled(part))
            end, stretch = start, stretch * _GROWTH
    return found


async def by_keys(views: Snapshot, keys: Sequence[dict[str, Any]]) -> list[ListedFailure]:
    """Each has the `cluster`, `id` and `at` of a failure. Only the time leads to its row by an index."""
    if not keys:
        return []
    rows = select_record(ListedFailure, "failures")
    rows = rows.where(*(among(name, [*{key[name] for key in keys}]) for name in ("cluster", "id", "at")))
    async with _joining_by_index(views):
        found = await views.records(ListedFailure, *compiled(newest_first(rows, "at")))
    wanted = {(key["cluster"], key["id"]) for key in keys}
    return [each for each in found if (each.cluster, each.id) in wanted]


def _within(since: datetime, until: datetime) -> list[Condition]:
    return [column("at") >= since, column("at") < until]
