"""A period's incidents, and one of them with its course over time."""

from datetime import timedelta

from listener.analysis import incidents
from listener.analysis.allocations import Filter
from listener.analysis.incidents import LULL, Incident
from listener.analysis.pages import failures
from listener.analysis.pages.paging import Bucket, NotFoundError, Period
from listener.analysis.pages.recording import ListedGap, Qualified, gaps
from listener.analysis.snapshot import Snapshot
from listener.model.errors import UsageError

_BUCKETS = 60
_NEWEST = 10


class IncidentPage(Qualified):
    period: Period
    total: int
    items: list[Incident]
    """Those that are not over by the period's end, the largest leading; then the others, newest first."""
    next: str | None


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
    """A filter leaves each of them whole."""
    clusters, namespaces, jobs, nodes, causes = (
        wanted.columns.get(name, ()) for name in ("cluster", "namespace", "job", "node", "cause")
    )
    found = await incidents.listed(
        views, period.since, period.until, clusters=clusters, namespaces=namespaces, jobs=jobs
    )
    return [each for each in found if (not causes or each.cause in causes) and set(nodes) <= set(each.nodes)]


async def page(views: Snapshot, wanted: Filter, period: Period, start: int, limit: int) -> IncidentPage:
    found, end = await matching(views, wanted, period), start + limit
    return IncidentPage(period, len(found), found[start:end], str(end) if end < len(found) else None)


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
