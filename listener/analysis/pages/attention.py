"""What the overview leads with: incidents, overdue work and failed rollouts."""

from datetime import datetime

from msgspec import Struct

from listener.analysis import incidents
from listener.analysis.allocations import Filter
from listener.analysis.incidents import LULL, Incident
from listener.analysis.pages.paging import DAY, Period
from listener.analysis.snapshot import Snapshot

_INCIDENTS = 5
_MOST = 100


class ListedOverdue(Struct):
    """A row of the function `overdue`."""

    cluster: str
    kind: str
    namespace: str | None
    job: str | None
    allocation_id: str | None
    since: datetime
    detail: str
    judged_at: datetime


class ListedRollout(Struct):
    """A row of the view `rollouts`."""

    cluster: str
    id: str
    namespace: str | None
    job: str | None
    version: str | None
    started_at: datetime | None
    finished_at: datetime | None
    state: str | None
    reason: str | None
    is_rollback: bool
    restored_version: str | None


class Attention(Struct):
    period: Period
    """The last day of the overview's."""
    incidents: list[Incident]
    """The first 5 of those that are new, or not over by the period's end."""
    pressing_total: int
    incidents_total: int
    """Of all kinds."""
    overdue: list[ListedOverdue]
    """At the period's end. This list and the next hold at most 100, and are empty with a filter on the cause."""
    overdue_total: int
    failed_rollouts: list[ListedRollout]
    failed_rollouts_total: int


async def attention(views: Snapshot, wanted: Filter, whole: Period) -> Attention:
    period = Period(max(whole.since, whole.until - DAY), whole.until)
    found = await incidents.spans(views, period.since, period.until, wanted.columns)
    pressing = [each for each in found if each.is_new or period.until - each.last_at <= LULL]
    late: list[ListedOverdue] = []
    failed: list[ListedRollout] = []
    if not wanted.columns.get("cause"):
        cluster, namespaces = next(iter(wanted.columns.get("cluster", ())), None), wanted.columns.get("namespace")
        source = """overdue($1, $2, $3) WHERE judged_at >= $4
            ORDER BY due_at DESC, cluster, namespace, job, allocation_id, kind"""
        late = await views.all(ListedOverdue, source, period.until, namespaces, cluster, period.since)
        source = """rollouts_during($1, $2, $3) WHERE state = 'failed' AND ($4::text IS NULL OR cluster = $4)
            ORDER BY coalesce(finished_at, started_at) DESC, cluster, id"""
        failed = await views.all(ListedRollout, source, period.since, period.until, namespaces, cluster)
    first = await incidents.ranked(views, pressing, period.until, slice(_INCIDENTS))
    return Attention(period, first, len(pressing), len(found), late[:_MOST], len(late), failed[:_MOST], len(failed))
