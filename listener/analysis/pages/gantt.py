"""A page of one cluster's allocations with their runs, as a Gantt chart needs them."""

from datetime import datetime, timedelta

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages import allocations, overview, paging
from listener.analysis.pages.paging import Cursor, Period
from listener.analysis.snapshot import Snapshot, columns

_RUNS = 40


class Run(Struct):
    """A row of the view `task_runs`."""

    allocation_id: str
    task: str
    attempt: int
    state: str
    cause: str | None
    exit_code: int | None
    started_at: datetime | None
    finished_at: datetime | None


class Lanes(Struct):
    period: Period
    """What these allocations span, within the period that was asked for."""
    items: list[allocations.ListedAllocation]
    runs: list[Run]
    """Of each allocation, the newest 40."""
    gaps: list[overview.ListedGap]
    next: str | None


async def lanes(views: Snapshot, cluster: str, wanted: Filter, cursor: Cursor | None, limit: int) -> Lanes:
    page = await allocations.page(views, wanted, cursor, limit)
    source = f"""unnest($2::text[]) own (id), LATERAL (
        SELECT {columns(Run)} FROM task_runs WHERE cluster = $1 AND allocation_id = own.id
            AND (coalesce(started_at, finished_at) > $3) IS NOT TRUE
        ORDER BY coalesce(started_at, finished_at) DESC, attempt DESC LIMIT {_RUNS}) r ORDER BY task, attempt"""
    runs = await views.all(Run, source, cluster, [each.id for each in page.items], wanted.until)
    times = [at for each in page.items for at in (each.queued_at, each.started_at, each.finished_at) if at]
    times += [at for run in runs for at in (run.started_at, run.finished_at) if at]
    if not times or any(each.finished_at is None for each in page.items):
        end = await paging.end_of_history(views, cluster)
        if any(each.finished_at for each in page.items) and not (wanted.since or wanted.until):
            # Months of quiet running would squeeze all that happened into the chart's edge.
            end = min(end, max(times) + (max(times) - min(times)) / 3)
        times.append(end)
    period = spanning(times, wanted.since, wanted.until)
    return Lanes(period, page.items, runs, await overview.gaps(views, cluster, period), page.next)


def spanning(times: list[datetime], since: datetime | None = None, until: datetime | None = None) -> Period:
    start, end = max(min(times), since or min(times)), min(max(times), until or max(times))
    return Period(start, max(end, start + timedelta(seconds=1)))
