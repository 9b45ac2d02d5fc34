"""A period's failures over time, where they gather, and how the recording is doing."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from listener.analysis.browsing import failures
from listener.analysis.browsing.paging import Arguments
from listener.analysis.browsing.periods import Period
from listener.analysis.listing import Filter
from listener.analysis.postmortem.report import Gap
from listener.analysis.snapshot import Snapshot

RANKED = 5000
"""Among about so many of the newest failures, the worst jobs and nodes are found."""
_BUCKETS = 60
_SHOWN = 8
_SHORT = timedelta(days=3)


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
    ranked_since: datetime
    """`jobs` and `nodes` count from here: later than the period's start if that holds very many failures."""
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
    narrowed = bool(wanted.columns.get("namespace"))
    # A namespace is known only after the join, which over a long period is quicker by reading all allocations.
    if not narrowed or period.until - period.since <= _SHORT:
        await failures.join_by_index(views)
    step = period.step(_BUCKETS)
    arguments = Arguments([period.since, period.until])
    where = f"at >= $1 AND at < $2 AND {wanted.conditions(arguments)}"
    sql = f"""
        SELECT date_bin(${len(arguments) + 1}, at, 'epoch') AS start, cause, count(*)
        FROM failure_times WHERE {where} GROUP BY 1, 2 ORDER BY 2"""
    buckets = {start: Bucket(start, {}) for start in period.starts(step)}
    totals: Counter[str] = Counter()
    for row in await views.rows(sql, *arguments, step):
        buckets[row["start"]].causes[row["cause"]] = row["count"]
        totals[row["cause"]] += row["count"]
    known = {row["cause"]: row for row in await views.rows("SELECT cause, blame, description FROM causes")}

    ranked = Period(max(_start_of_newest(list(buckets.values())), period.since), period.until)
    # OFFSET 0, or the planner reads all allocations in the order of the groups.
    sql = f"""
        SELECT cluster, namespace, job, node, cause, count(*)
        FROM (SELECT cluster, namespace, job, node, cause FROM failure_times WHERE {where} OFFSET 0) f
        GROUP BY 1, 2, 3, 4, 5"""
    counts = await views.rows(sql, ranked.since, *arguments[1:])
    return Overview(
        period=period,
        step_seconds=int(step.total_seconds()),
        buckets=list(buckets.values()),
        causes=[CauseCount(**known[cause], failures=count) for cause, count in totals.most_common()],
        ranked_since=ranked.since,
        jobs=_worst(counts, "job"),
        nodes=_worst(counts, "node"),
        newest=(await failures.page(views, wanted, period, None, _SHOWN)).items if totals else [],
        gaps=await gaps(views, next(iter(wanted.columns.get("cluster", ())), None), period),
        streams=await streams(views),
    )


def _start_of_newest(buckets: list[Bucket]) -> datetime:
    count = 0
    for bucket in reversed(buckets):
        if (count := count + sum(bucket.causes.values())) >= RANKED:
            break
    return bucket.at


def _worst(counts: list[dict[str, Any]], kind: str) -> list[Worst]:
    causes: dict[tuple[str, str | None, str], Counter[str]] = defaultdict(Counter)
    for row in sorted(counts, key=lambda row: row["cause"]):
        if row[kind] is not None:
            causes[row["cluster"], row["namespace"] if kind == "job" else None, row[kind]][row["cause"]] += row["count"]
    found = [Worst(*key, own.total(), dict(own.most_common())) for key, own in causes.items()]
    return sorted(found, key=lambda worst: (-worst.failures, worst.name, worst.cluster, worst.namespace or ""))[:_SHOWN]
