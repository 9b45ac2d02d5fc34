"""A node: what ran there, and its state, devices and zones over time."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages import failures, paging
from listener.analysis.pages.gantt import Lanes, beyond, lanes, spanning
from listener.analysis.pages.paging import Cursor, NotFoundError, Period
from listener.analysis.pages.recording import Qualified, gaps
from listener.analysis.postmortem.surroundings import troubles
from listener.analysis.snapshot import Snapshot, scheduler_of
from listener.model.dialects import Dialects

SPANS = 500
_FAILURES = 5
_DURING = f"""(valid_from > $4) IS NOT TRUE AND (valid_to IS NULL OR valid_to >= $3)
    ORDER BY valid_from DESC LIMIT {SPANS}"""


class NodeSpan(Struct):
    """A row of the view `nodes`."""

    node_id: str
    valid_from: datetime | None
    valid_to: datetime | None
    ready: bool | None
    schedulable: bool | None
    conditions: Any
    taints: list[Any]
    labels: dict[str, Any]
    troubles: list[str] = []


class Capacity(Struct):
    """A row of the view `node_resources`."""

    name: str
    unit: str | None
    capacity: float | None
    allocatable: float | None
    valid_from: datetime | None
    valid_to: datetime | None


class DeviceTaint(Struct):
    """A row of the view `device_taints`."""

    driver: str | None
    pool: str | None
    device: str | None
    key: str | None
    value: str | None
    effect: str | None
    valid_from: datetime | None
    valid_to: datetime | None


class ZoneResource(Struct):
    """A row of the view `topology_resources`."""

    zone: str
    name: str
    capacity: float | None
    allocatable: float | None
    available: float | None
    valid_from: datetime | None
    valid_to: datetime | None


class NodeHistory(Qualified):
    """Each list of spans holds the newest 500 that touch the period of `allocations`, newest first."""

    cluster: str
    name: str
    states: list[NodeSpan]
    resources: list[Capacity]
    device_taints: list[DeviceTaint]
    zones: list[ZoneResource]
    allocations: Lanes
    period: Period
    """The one asked for, or else from the last day on which work ended there."""
    failures: list[failures.ListedFailure]
    """The newest of `period`."""
    failures_total: int
    removed_at: datetime | None

    @property
    def is_empty(self) -> bool:
        return not (self.allocations.items or self.failures)


async def node(
    views: Snapshot, cluster: str, name: str, wanted: Filter, cursor: Cursor | None, limit: int, dialects: Dialects
) -> NodeHistory:
    """By default, the last day on which work ended there."""
    here = "cluster = $1 AND node = $2"
    ids = [row["node_id"] for row in await views.rows(f"SELECT node_id FROM node_names WHERE {here}", cluster, name)]
    sql = f"""
        (SELECT true FROM allocations WHERE {here} LIMIT 1)
        UNION ALL (SELECT true FROM node_resources WHERE {here} AND node_id = $2 LIMIT 1) LIMIT 1"""
    if not ids and not await views.value(sql, cluster, name):
        raise NotFoundError(f"no node {name!r} is recorded in {cluster!r}")
    last = await views.value(f"SELECT max(finished_at) FROM allocations WHERE {here}", cluster, name)
    is_chosen = wanted.since is not None
    if wanted.since is None and (end := wanted.until or last):
        wanted = replace(wanted, since=end - paging.DAY)
    work = await lanes(views, cluster, wanted, cursor, limit)

    # What befell the node after its last work, or before its first, belongs on the first page and the last.
    end = min(wanted.until or (work.period.until if cursor else work.recorded_until), work.recorded_until)
    period = paging.onwards(wanted.since, wanted.until) if is_chosen and wanted.since else None
    period = period or spanning([wanted.since or end - paging.DAY, wanted.until or work.recorded_until])
    # A period that was chosen is shown whole: the trouble may lie before the work that fits on one page.
    start = work.period.since if work.next and not is_chosen else period.since
    states = await views.all(
        NodeSpan, f"nodes WHERE cluster = $1 AND node_id = ANY($2) AND {_DURING}", cluster, ids, start, wanted.until
    )
    changes = [at for span in states for at in (span.valid_from, span.valid_to) if at and not (cursor and at > end)]
    work.recorded_until = beyond(work.recorded_until, changes)
    last_change = [] if cursor or not changes else [beyond(end, changes)]
    work.period = spanning([work.period.since, work.period.until, end, *changes, *last_change], start, wanted.until)
    work.gaps = await gaps(views, cluster, work.period)
    states = [span for span in states if not span.valid_from or span.valid_from <= work.period.until]
    dialect = dialects.of(await scheduler_of(views, cluster), {})
    for span in states:
        span.troubles = troubles(dialect, {field: getattr(span, field) for field in span.__struct_fields__})
    during = (cluster, name, work.period.since, work.period.until if cursor else wanted.until)
    # Only the id narrows the view's work. The devices of a node that was never seen have its name for one.
    offered = f"node_resources WHERE node_id = ANY($5) AND {here} AND {_DURING}"
    sql = """
        SELECT max(valid_to) FROM nodes WHERE cluster = $1 AND node_id = ANY($2) HAVING count(valid_to) = count(*)"""
    is_there = any(span.valid_to is None for span in states)
    failed = await failures.first_few(views, wanted, period, _FAILURES)
    return NodeHistory(
        cluster,
        name,
        states,
        await views.all(Capacity, offered, *during, [*ids, name]),
        await views.all(DeviceTaint, f"device_taints WHERE {here} AND {_DURING}", *during),
        await views.all(ZoneResource, f"topology_resources WHERE {here} AND {_DURING}", *during),
        work,
        period,
        failed.items,
        failed.total,
        None if is_there else await views.value(sql, cluster, ids),
    )
