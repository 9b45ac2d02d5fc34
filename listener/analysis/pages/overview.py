"""A period's failures over time, where they gather, and how the recording is doing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.health import Health, Stream, clusters, streams
from listener.analysis.pages import failures
from listener.analysis.pages.attention import Attention, attention
from listener.analysis.pages.paging import Bucket, Period
from listener.analysis.pages.recording import ListedGap, Qualified, gaps
from listener.analysis.snapshot import Snapshot

_BUCKETS = 60
_SHOWN = 8
_SPARSE = 4
_MARGIN = timedelta(seconds=5)


class Burst(Struct):
    step_seconds: int
    buckets: list[Bucket]


class CauseCount(Struct):
    cause: str
    blame: str
    description: str
    failures: int


class Worst(Struct):
    """A job, or a node."""

    cluster: str
    namespace: str | None
    name: str
    failures: int
    causes: dict[str, int]


class Overview(Qualified):
    period: Period
    step_seconds: int
    buckets: list[Bucket]
    causes: list[CauseCount]
    jobs: list[Worst]
    nodes: list[Worst]
    newest: list[failures.ListedFailure]
    gaps: list[ListedGap]
    streams: list[Stream]
    burst: Burst | None
    """In finer steps, if all the failures lie within a quarter of the period."""
    attention: Attention
    health: list[Health]

    @property
    def is_empty(self) -> bool:
        return not self.causes


async def overview(views: Snapshot, wanted: Filter, period: Period) -> Overview:
    filters = [wanted.columns.get(name) for name in ("cluster", "namespace", "cause")]
    scope, step = (period.since, period.until, *filters), period.step(_BUCKETS)
    buckets = await _buckets(views, filters, period)
    totals: Counter[str] = sum((Counter(bucket.causes) for bucket in buckets), Counter())
    known = {row["cause"]: row for row in await views.rows("SELECT cause, blame, description FROM causes")}
    return Overview(
        period=period,
        step_seconds=int(step.total_seconds()),
        buckets=buckets,
        causes=[CauseCount(**known[cause], failures=count) for cause, count in totals.most_common()],
        jobs=await _worst(views, "job", scope),
        nodes=await _worst(views, "node", scope),
        newest=await failures.newest(views, wanted, period, None, min(_SHOWN, totals.total())),
        gaps=await gaps(views, next(iter(wanted.columns.get("cluster", ())), None), period),
        streams=await streams(views),
        burst=await _burst(views, filters, period, buckets),
        attention=await attention(views, wanted, period),
        health=await clusters(views),
    )


async def _buckets(views: Snapshot, filters: Sequence[object], period: Period) -> list[Bucket]:
    step = period.step(_BUCKETS)
    buckets = {start: Bucket(start, {}) for start in period.starts(step)}
    sql = """
        SELECT at, cause, sum(failures)::bigint AS count FROM failure_counts($1, $2, $6, $3, $4)
        WHERE $5::text[] IS NULL OR cause = ANY($5) GROUP BY 1, 2 ORDER BY 2"""
    for row in await views.rows(sql, period.since, period.until, *filters, step):
        buckets[row["at"]].causes[row["cause"]] = row["count"]
    return list(buckets.values())


async def _burst(views: Snapshot, filters: Sequence[object], period: Period, buckets: list[Bucket]) -> Burst | None:
    burst = None
    while busy := [bucket.at for bucket in buckets if bucket.causes]:
        step = period.step(_BUCKETS)
        margin = max(step, _MARGIN)
        closer = Period(max(busy[0] - margin, period.since), min(busy[-1] + step + margin, period.until))
        if (closer.until - closer.since) * _SPARSE > period.until - period.since:
            break
        period, buckets = closer, await _buckets(views, filters, closer)
        burst = Burst(int(period.step(_BUCKETS).total_seconds()), buckets)
    return burst


async def _worst(views: Snapshot, split: str, scope: tuple[object, ...]) -> list[Worst]:
    causes: dict[tuple[str, str | None, str], Counter[str]] = defaultdict(Counter)
    sql = f"SELECT * FROM most_failing($1, $2, $6, {_SHOWN}, $3, $4, $5) ORDER BY cause"
    for row in await views.rows(sql, *scope, split):
        causes[row["cluster"], row["namespace"], row["name"]][row["cause"]] = row["failures"]
    found = [Worst(*key, own.total(), dict(own.most_common())) for key, own in causes.items()]
    return sorted(found, key=lambda worst: (-worst.failures, worst.name, worst.cluster, worst.namespace or ""))
