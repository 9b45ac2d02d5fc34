"""A page of one cluster's allocations with their runs, as a Gantt chart needs them."""

from collections import Counter
from datetime import datetime, timedelta

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages import allocations, paging, recording
from listener.analysis.pages.paging import Cursor, Period
from listener.analysis.snapshot import Snapshot, columns

_LEAST_RUNS = 40
_RUNS_OF_A_PAGE = 1000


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


class EarlierRuns(Struct):
    """Those of an allocation that `runs` has no room for."""

    allocation_id: str
    runs: int
    since: datetime | None
    until: datetime | None


class Lanes(Struct):
    period: Period
    """What these allocations span, within the period that was asked for."""
    items: list[allocations.ListedAllocation]
    runs: list[Run]
    """Of each allocation, at least the newest 40."""
    gaps: list[recording.ListedGap]
    next: str | None
    earlier_runs: list[EarlierRuns]
    recorded_until: datetime
    """Nothing is known of the time after, not even of what was still running."""


async def lanes(views: Snapshot, cluster: str, wanted: Filter, cursor: Cursor | None, limit: int) -> Lanes:
    page = await allocations.page(views, wanted, cursor, limit)
    most = max(_RUNS_OF_A_PAGE // max(len(page.items), 1), _LEAST_RUNS)
    newest = """task_runs WHERE cluster = $1 AND allocation_id = own.id
            AND (coalesce(started_at, finished_at) > $3) IS NOT TRUE AND (finished_at < $4) IS NOT TRUE
        ORDER BY coalesce(started_at, finished_at) DESC, attempt DESC, task"""
    own = "unnest($2::text[]) own (id), LATERAL"
    source = f"{own} (SELECT {columns(Run)} FROM {newest} LIMIT {most}) r ORDER BY task, attempt"
    runs = await views.all(Run, source, cluster, [each.id for each in page.items], wanted.until, wanted.since)
    full = [own_id for own_id, count in Counter(run.allocation_id for run in runs).items() if count == most]
    sql = f"""
        SELECT own.id AS allocation_id, count(*) AS runs, min(coalesce(started_at, finished_at)) AS since,
            max(finished_at) AS until
        FROM {own} (SELECT started_at, finished_at FROM {newest} OFFSET {most}) r GROUP BY 1 ORDER BY 1"""
    earlier = await views.records(EarlierRuns, sql, cluster, full, wanted.until, wanted.since) if full else []
    times = [at for each in page.items for at in (each.queued_at, each.started_at, each.finished_at) if at]
    times += [at for run in runs for at in (run.started_at, run.finished_at) if at]
    end = recorded_until = beyond(await paging.end_of_history(views, cluster), times)
    if not times or any(each.finished_at is None for each in page.items):
        if times and any(each.finished_at for each in page.items) and not (wanted.since or wanted.until):
            # Months of quiet running would squeeze all that happened into the chart's edge.
            end = min(end, max(times) + (max(times) - min(times)) / 3)
        times.append(end)
    period = spanning(times, wanted.since, wanted.until)
    gaps = await recording.gaps(views, cluster, period)
    return Lanes(period, page.items, runs, gaps, page.next, earlier, recorded_until)


def beyond(end: datetime, times: list[datetime]) -> datetime:
    """The end of history, moved past times that are known although they are later, as a fast clock's are."""
    return max([end, *(at.replace(microsecond=0) + timedelta(seconds=1) for at in times)])


def spanning(times: list[datetime], since: datetime | None = None, until: datetime | None = None) -> Period:
    start, end = max(min(times), since or min(times)), min(max(times), until or max(times))
    return Period(start, max(end, start + timedelta(seconds=1)))
