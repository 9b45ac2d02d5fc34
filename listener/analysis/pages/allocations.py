"""Allocations by filter, a page at a time."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import union_all

from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Cursor, newest_first, select_record
from listener.analysis.snapshot import Snapshot
from listener.store.statements import column, compiled

SEARCHED = 100_000
"""How many allocations one page looks through, where no index helps."""


class ListedAllocation(Struct):
    """A row of the view `allocations`."""

    cluster: str
    id: str
    name: str | None
    namespace: str | None
    job: str | None
    job_instance_id: str | None
    job_version_id: str | None
    node: str | None
    state: str
    cause: str | None
    message: str | None
    exit_code: int | None
    restarts: int
    queued_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    end_inferred: bool


class AllocationPage(Struct):
    items: list[ListedAllocation]
    next: str | None
    searched_to: datetime | None = None
    """Set on a page that is short because its search stopped there. `next` goes on."""


async def page(
    views: Snapshot, wanted: Filter, cursor: Cursor | None, limit: int, *, thorough: bool = False
) -> AllocationPage:
    rows, floor = select_record(ListedAllocation, "allocations").where(*wanted.conditions()), None
    if wanted.columns.get("node"):
        # Left to itself, the planner walks the whole index of time in hope of meeting the node early.
        rows = select_record(ListedAllocation, rows.offset(0).subquery())
    elif not (thorough or wanted.columns.get("job")):
        top = min(filter(None, (cursor.at if cursor else None, wanted.until)), default=None)
        sql = f"""
            SELECT queued_at FROM allocations WHERE queued_at < coalesce($1::timestamptz, 'infinity')
            ORDER BY queued_at DESC OFFSET {SEARCHED} LIMIT 1"""
        if floor := await views.value(sql, top):
            # Two branches, since an OR would keep the index from ending the search.
            bounds = (column("queued_at").is_(None), column("queued_at") >= floor)
            branches = (newest_first(rows.where(bound), "queued_at", cursor).limit(limit + 1) for bound in bounds)
            rows = select_record(ListedAllocation, union_all(*branches).subquery())
    found = await views.records(ListedAllocation, *compiled(newest_first(rows, "queued_at", cursor).limit(limit + 1)))
    if len(found) > limit:
        last = found[limit - 1]
        return AllocationPage(found[:limit], Cursor(last.queued_at, last.id, last.cluster).encode())
    return AllocationPage(found, Cursor(floor).encode() if floor else None, floor)
