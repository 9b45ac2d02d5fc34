"""A period's failures over time, where they gather, and how the recording is doing."""

from collections import Counter, defaultdict
from datetime import datetime

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages import failures
from listener.analysis.pages.paging import Period
from listener.analysis.postmortem.report import Gap
from listener.analysis.snapshot import Snapshot

_BUCKETS = 60
_SHOWN = 8


class Stream(Struct):
    """A row of the view `streams`. An imported cluster has one, whose `stream` is null."""

    cluster: str
    scheduler: str
    stream: str | None
    connected: bool | None
    optional: bool
    lag_seconds: float | None
    complete_until: datetime | None
    gaps: int
    rejects: int
    problem: str | None


class ListedGap(Gap):
    cluster: str


class Bucket(Struct):
    at: datetime
    causes: dict[str, int]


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


class Overview(Struct):
    period: Period
    step_seconds: int
    buckets: list[Bucket]
    causes: list[CauseCount]
    jobs: list[Worst]
    nodes: list[Worst]
    newest: list[failures.ListedFailure]
    gaps: list[ListedGap]
    streams: list[Stream]


async def streams(views: Snapshot) -> list[Stream]:
    return await views.all(Stream, "streams ORDER BY cluster, stream")


async def gaps(views: Snapshot, cluster: str | None, period: Period) -> list[ListedGap]:
    source = """gaps WHERE ($1::text IS NULL OR cluster = $1) AND from_at < $3 AND (to_at IS NULL OR to_at > $2)
        ORDER BY from_at DESC, stream LIMIT 200"""
    return await views.all(ListedGap, source, cluster, period.since, period.until)


async def overview(views: Snapshot, wanted: Filter, period: Period) -> Overview:
    step = period.step(_BUCKETS)
    scope = (period.since, period.until, *(wanted.columns.get(name) for name in ("cluster", "namespace", "cause")))
    sql = """
        SELECT at, cause, sum(failures)::bigint AS count FROM failure_counts($1, $2, $6, $3, $4)
        WHERE $5::text[] IS NULL OR cause = ANY($5) GROUP BY 1, 2 ORDER BY 2"""
    buckets = {start: Bucket(start, {}) for start in period.starts(step)}
    totals: Counter[str] = Counter()
    for row in await views.rows(sql, *scope, step):
        buckets[row["at"]].causes[row["cause"]] = row["count"]
        totals[row["cause"]] += row["count"]
    known = {row["cause"]: row for row in await views.rows("SELECT cause, blame, description FROM causes")}
    return Overview(
        period=period,
        step_seconds=int(step.total_seconds()),
        buckets=list(buckets.values()),
        causes=[CauseCount(**known[cause], failures=count) for cause, count in totals.most_common()],
        jobs=await _worst(views, "job", scope),
        nodes=await _worst(views, "node", scope),
        newest=await failures.newest(views, wanted, period, None, min(_SHOWN, totals.total())),
        gaps=await gaps(views, next(iter(wanted.columns.get("cluster", ())), None), period),
        streams=await streams(views),
    )


async def _worst(views: Snapshot, split: str, scope: tuple[object, ...]) -> list[Worst]:
    causes: dict[tuple[str, str | None, str], Counter[str]] = defaultdict(Counter)
    sql = f"SELECT * FROM most_failing($1, $2, $6, {_SHOWN}, $3, $4, $5) ORDER BY cause"
    for row in await views.rows(sql, *scope, split):
        causes[row["cluster"], row["namespace"], row["name"]][row["cause"]] = row["failures"]
    found = [Worst(*key, own.total(), dict(own.most_common())) for key, own in causes.items()]
    return sorted(found, key=lambda worst: (-worst.failures, worst.name, worst.cluster, worst.namespace or ""))
