"""Allocations by filter, a page at a time."""

from datetime import datetime

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Arguments, Cursor, newest_first
from listener.analysis.snapshot import Snapshot

SEARCHED = 100_000
"""How many allocations one page looks through, where no index helps."""
_ORDER = newest_first("queued_at")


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
    arguments = Arguments([limit + 1])
    where = f"{wanted.conditions(arguments)} AND {arguments.after(cursor, 'queued_at')}"
    source, floor = f"allocations WHERE {where}", None
    if wanted.columns.get("node"):
        # Left to itself, the planner walks the whole index of time in hope of meeting the node early.
        source = f"(SELECT {', '.join(ListedAllocation.__struct_fields__)} FROM {source} OFFSET 0) a"
    elif not (thorough or wanted.columns.get("job")):
        top = min(filter(None, (cursor.at if cursor else None, wanted.until)), default=None)
        sql = f"""
            SELECT queued_at FROM allocations WHERE queued_at < coalesce($1::timestamptz, 'infinity')
            ORDER BY queued_at DESC OFFSET {SEARCHED} LIMIT 1"""
        if floor := await views.value(sql, top):
            # Two branches, since an OR would keep the index from ending the search.
            bounds = ("queued_at IS NULL", f"queued_at >= {arguments.bind(floor)}")
            part = f"(SELECT {', '.join(ListedAllocation.__struct_fields__)} FROM {source} AND "
            source = "(" + " UNION ALL ".join(f"{part}{bound} {_ORDER} LIMIT $1)" for bound in bounds) + ") a"
    found = await views.all(ListedAllocation, f"{source} {_ORDER} LIMIT $1", *arguments)
    if len(found) > limit:
        last = found[limit - 1]
        return AllocationPage(found[:limit], Cursor(last.queued_at, last.id, last.cluster).encode())
    return AllocationPage(found, Cursor(floor).encode() if floor else None, floor)
