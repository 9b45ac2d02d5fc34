"""A period's incidents, and one of them with its course over time."""

from collections.abc import Sequence
from datetime import timedelta
from operator import attrgetter

from listener.analysis import incidents
from listener.analysis.allocations import Filter
from listener.analysis.incidents import LULL, Incident
from listener.analysis.pages import failures
from listener.analysis.pages.paging import DAY, Bucket, Cursor, NotFoundError, Period, number
from listener.analysis.pages.recording import ListedGap, Qualified, gaps
from listener.analysis.snapshot import Snapshot
from listener.model.errors import UsageError

_BUCKETS = 60
_NEWEST = 10
_ENOUGH = 200
"""After so many incidents, wanted or not, a page reads no further back: each takes a search for its suspect."""


class IncidentPage(Qualified):
    period: Period
    total: int
    items: list[Incident]
    """Those that are not over by the period's end, the largest leading; then the others, newest first."""
    next: str | None
    is_total_whole: bool
    """False if only a part of a period of over a day was read. `next` goes on."""


class Course(Qualified):
    report: incidents.IncidentReport
    """As `alloclog why INCIDENT --format json` gives it."""
    period: Period
    """From its first failure to just after its last."""
    step_seconds: int
    buckets: list[Bucket]
    newest: list[failures.ListedFailure]
    gaps: list[ListedGap]

    @property
    def is_empty(self) -> bool:
        return False


async def matching(views: Snapshot, wanted: Filter, period: Period) -> list[Incident]:
    return [each for each in await _in_place(views, wanted, period) if _fits(each, wanted)]


async def page(views: Snapshot, wanted: Filter, period: Period, cursor: Cursor | None, limit: int) -> IncidentPage:
    """Ever longer stretches are read until the page is full. The cursor has the end of the first, and what to skip."""
    top, start = (cursor.at, number(cursor.id)) if cursor else (None, 0)
    found: list[Incident] = []
    end, stretch, read = min(top or period.until, period.until), DAY + LULL, 0
    while end > period.since and len(found) <= start + limit and read < _ENOUGH:
        since = max(end - stretch, period.since)
        part = await _in_place(views, wanted, Period(since, end))
        if end < period.until:
            # Those that went on past the stretch have been listed.
            part = sorted((each for each in part if each.last_at < end), key=attrgetter("last_at"), reverse=True)
        found += [each for each in part if _fits(each, wanted)]
        end, stretch, read = since, stretch * 2, read + len(part)
    following = None if end <= period.since else Cursor(end, "0")
    following = Cursor(top, str(start + limit)) if len(found) > start + limit else following
    is_whole = top is None and end <= period.since
    items = found[start : start + limit]
    return IncidentPage(period, len(found), items, following.encode() if following else None, is_whole)


async def _in_place(views: Snapshot, wanted: Filter, period: Period) -> list[Incident]:
    clusters, namespaces = (wanted.columns.get(name, ()) for name in ("cluster", "namespace"))
    return await incidents.listed(views, period.since, period.until, clusters=clusters, namespaces=namespaces)


def _fits(incident: Incident, wanted: Filter) -> bool:
    """A filter leaves an incident whole."""
    namespaces = wanted.columns.get("namespace")
    jobs = [own.job for own in incident.by_job if not namespaces or own.namespace in namespaces]
    has: dict[str, Sequence[str | None]] = {"job": jobs, "node": incident.nodes, "cause": [incident.cause]}
    return all(value in own for name, own in has.items() for value in wanted.columns.get(name, ()))


async def course(views: Snapshot, cluster: str, text: str) -> Course:
    found = await incidents.named(views, text, cluster)
    if not found:
        raise NotFoundError(f"no incident {text!r} is recorded in {cluster!r}; it may have been pruned")
    if len(found) > 1:
        raise UsageError(f"{text!r} fits {len(found)} incidents: {', '.join(each.id for each in found)}")
    [incident] = found
    period = Period(incident.first_at, incident.last_at + timedelta.resolution)
    # The quiet on either side belongs to its course. No other incident of its signature is that near.
    margin = min(max((period.until - period.since) / 10, timedelta(seconds=10)), LULL)
    around = Period(period.since - margin, period.until + margin)
    step = around.step(_BUCKETS)
    buckets = {start: Bucket(start, {}) for start in around.starts(step)}
    sql = """
        SELECT date_bin($5, at, 'epoch') AS at, cause, count(*) FROM failure_signatures
        WHERE cluster = $1 AND signature = $2 AND at BETWEEN $3 AND $4 GROUP BY 1, 2 ORDER BY 2"""
    for row in await views.rows(sql, *incident.key, step):
        buckets[row["at"]].causes[row["cause"]] = row["count"]
    report = await incidents.explain(views, incident)
    wanted = Filter({"cluster": [cluster], "signature": [incident.signature]})
    newest = await failures.newest(views, wanted, period, None, _NEWEST)
    return Course(
        report, period, int(step.total_seconds()), list(buckets.values()), newest, await gaps(views, cluster, around)
    )
