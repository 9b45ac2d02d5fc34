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


async def page(views: Snapshot, wanted: Filter, period: Period, start: int, limit: int) -> IncidentPage:
    found, end = await incidents.spans(views, period.since, period.until, wanted.columns), start + limit
    items = await incidents.ranked(views, found, period.until, slice(start, end))
    return IncidentPage(period, len(found), items, str(end) if end < len(found) else None)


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
    sql = "SELECT * FROM signature_counts($1, $2, $3, $4, $5) ORDER BY cause"
    for row in await views.rows(sql, *incident.key, step):
        buckets[row["at"]].causes[row["cause"]] = row["failures"]
    report = await incidents.explain(views, incident)
    wanted = Filter({"cluster": [cluster], "signature": [incident.signature]})
    newest = await failures.newest(views, wanted, period, None, _NEWEST)
    return Course(
        report, period, int(step.total_seconds()), list(buckets.values()), newest, await gaps(views, cluster, around)
    )
