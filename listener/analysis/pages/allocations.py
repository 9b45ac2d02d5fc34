"""Allocations by filter, a page at a time."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import and_, case, func, select, table, true, union_all

from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Cursor, newest_first, select_record
from listener.analysis.pages.recording import Qualified
from listener.analysis.snapshot import Snapshot
from listener.model.causes import Cause
from listener.store.statements import Condition, among, column, compiled

SEARCHED = 100_000
"""How many allocations one page looks through, where no index helps."""
COUNTED = 50_000
"""How many it looks through for its total."""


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
    step: str | None
    error: str | None = None
    """Of its newest failure, if a fault ended it or holds it up."""


class AllocationPage(Qualified):
    items: list[ListedAllocation]
    next: str | None
    searched_to: datetime | None = None
    """Set on a page that is short because its search stopped there. `next` goes on."""
    total: int = 0
    is_total_whole: bool = True
    """False if there are more than `total`, or may be. With `thorough`, all are counted."""


class ExactFilter(Filter):
    """For the rows behind a count of outcomes: `failed` is only that, and no cause means that they have none."""

    def conditions(self) -> list[Condition]:
        others = Filter({**self.columns, "state": ()}, self.labels, self.since, self.until).conditions()
        causeless = [] if self.columns.get("cause") else [column("cause").is_(None)]
        return [*others, among("state", self.columns.get("state", ())), *causeless]


async def counted_page(
    views: Snapshot, wanted: Filter, cursor: Cursor | None, limit: int, *, thorough: bool
) -> AllocationPage:
    found = await page(views, wanted, cursor, limit, thorough=thorough)
    await add_errors(views, found.items)
    found.total = len(found.items)
    if cursor or found.next:
        # The limit is on the rows that an index leads to, so that a rare label can't make it read them all.
        indexed = {name: wanted.columns.get(name, ()) for name in ("job", "node", "cause")}
        fits = case((and_(true(), *wanted.conditions()), true())).label("fits")
        rows = select(fits).select_from(table("allocations"))
        rows = rows.where(*Filter(indexed, {}, wanted.since, wanted.until).conditions())
        looked_at = (rows if thorough else rows.limit(COUNTED)).subquery()
        [row] = await views.rows(
            *compiled(select(func.count().label("seen"), func.count(looked_at.c.fits).label("fit")))
        )
        found.total, found.is_total_whole = max(row["fit"], found.total), thorough or row["seen"] < COUNTED
    return found


async def add_errors(views: Snapshot, items: list[ListedAllocation]) -> None:
    faulty = {(each.cluster, each.id): each for each in items if each.cause and Cause(each.cause).is_fault}
    sql = """
        SELECT DISTINCT ON (allocation_id, cause) allocation_id, cause, error FROM failure_signatures
        WHERE cluster = $1 AND allocation_id = ANY($2) ORDER BY allocation_id, cause, at DESC NULLS LAST, id"""
    for cluster in {cluster for cluster, _ in faulty}:
        for row in await views.rows(sql, cluster, [own for home, own in faulty if home == cluster]):
            if (item := faulty[cluster, row["allocation_id"]]).cause == row["cause"]:
                item.error = row["error"]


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
