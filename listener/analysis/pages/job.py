"""A job: how its allocations fared, when they ran, what they took, and its versions and rollouts."""

from datetime import datetime, timedelta

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages import failures, paging
from listener.analysis.pages.attention import ListedRollout
from listener.analysis.pages.gantt import Lanes, lanes
from listener.analysis.pages.paging import Cursor, NotFoundError, Period
from listener.analysis.pages.recording import Qualified
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB
from listener.model.errors import UsageError

COUNTED = 10_000
POINTS = 200
_FAILURES = 5
_ROLLOUTS = 20
_LOOKING_BACK = timedelta(days=30)
_DURING = f"""allocations WHERE {OF_JOB} AND ($4::timestamptz IS NULL OR finished_at IS NULL OR finished_at >= $4)
    AND ($5::timestamptz IS NULL OR queued_at <= $5)"""

Key = tuple[str, str | None, str]


class Outcome(Struct):
    state: str
    cause: str | None
    allocations: int


class Version(Struct):
    id: str
    version: str
    valid_from: datetime | None


class StepRecord(Struct):
    step: str | None
    allocations: int
    succeeded: int
    failed: int
    """Or lost."""
    restarts: int
    median_seconds: float | None
    """Of those that succeeded."""


class Point(Struct):
    """An allocation that has started."""

    id: str
    step: str | None
    state: str
    cause: str | None
    started_at: datetime
    finished_at: datetime | None
    memory_peak: int | None = None
    """In bytes, of its run that had the highest."""


class Job(Qualified):
    cluster: str
    namespace: str | None
    name: str
    kind: str | None
    outcomes: list[Outcome]
    """Of its newest 10,000 allocations in the period that was asked for. So are the steps."""
    failures: list[failures.ListedFailure]
    """The newest of `period`."""
    versions: list[Version]
    """Those of the allocations on this page, oldest first."""
    allocations: Lanes
    period: Period
    """The one asked for, or else the job's last 30 days."""
    failures_total: int
    steps: list[StepRecord]
    points: list[Point]
    """The newest 200, oldest first."""
    rollouts: list[ListedRollout]
    """The newest 20."""
    rollouts_total: int

    @property
    def is_empty(self) -> bool:
        return not (self.allocations.items or self.failures)


async def job(views: Snapshot, key: Key, wanted: Filter, cursor: Cursor | None, limit: int) -> Job:
    kind, cluster, during = await _kind(views, key), key[0], (*key, wanted.since, wanted.until)
    newest = f"(SELECT * FROM {_DURING} ORDER BY queued_at DESC LIMIT {COUNTED}) newest"
    sql = f"SELECT state, cause, count(*) AS allocations FROM {newest} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"
    outcomes = await views.records(Outcome, sql, *during)
    sql = f"""
        SELECT step, count(*) AS allocations, count(*) FILTER (WHERE state = 'succeeded') AS succeeded,
            count(*) FILTER (WHERE state IN ('failed', 'lost')) AS failed, sum(restarts)::bigint AS restarts,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY extract(epoch FROM finished_at - started_at)::float8)
                FILTER (WHERE state = 'succeeded') AS median_seconds
        FROM {newest} GROUP BY 1 ORDER BY 4 DESC, min(started_at), 1"""
    steps = await views.records(StepRecord, sql, *during)
    found = await lanes(views, cluster, wanted, cursor, limit)
    period = await _period(views, key, wanted, found.recorded_until)
    failed = await failures.first_few(views, wanted, period, _FAILURES)
    source = "job_versions WHERE cluster = $1 AND id = ANY($2) ORDER BY valid_from, id"
    versions = await views.all(Version, source, cluster, list({each.job_version_id for each in found.items}))
    source = f"rollouts_during($4, $5) WHERE {OF_JOB} ORDER BY version::numeric DESC, started_at DESC, id"
    rollouts = await views.all(ListedRollout, source, *during)
    return Job(
        *key,
        kind=kind,
        outcomes=outcomes,
        failures=failed.items,
        versions=versions,
        allocations=found,
        period=period,
        failures_total=failed.total,
        steps=steps,
        points=await _points(views, during),
        rollouts=rollouts[:_ROLLOUTS],
        rollouts_total=len(rollouts),
    )


async def _kind(views: Snapshot, key: Key) -> str | None:
    sql = f"""
        (SELECT job_kind FROM allocations WHERE {OF_JOB} ORDER BY queued_at DESC LIMIT 1)
        UNION ALL (SELECT job_kind FROM instance_names WHERE {OF_JOB} LIMIT 1)
        UNION ALL (SELECT NULL FROM job_versions WHERE {OF_JOB} LIMIT 1)
        UNION ALL (SELECT NULL FROM placement_tries WHERE {OF_JOB} LIMIT 1) LIMIT 1"""
    for row in await views.rows(sql, *key):
        kind: str | None = row["job_kind"]
        return kind
    cluster, namespace, name = key
    sql = """
        SELECT namespace FROM instance_names WHERE cluster = $1 AND job = $2 AND namespace IS NOT NULL
        UNION SELECT namespace FROM allocations WHERE cluster = $1 AND job = $2 AND namespace IS NOT NULL ORDER BY 1"""
    if namespace is None and (elsewhere := [row["namespace"] for row in await views.rows(sql, cluster, name)]):
        raise UsageError(f"give `namespace`; a job of this name is in {', '.join(elsewhere)}")
    raise NotFoundError(f"no job {'/'.join(filter(None, key))!r} is recorded")


async def _period(views: Snapshot, key: Key, wanted: Filter, end: datetime) -> Period:
    if wanted.since:
        return paging.onwards(wanted.since, wanted.until)
    until = wanted.until or end
    sql = f"""
        SELECT unnest(ARRAY[min(queued_at), max(queued_at)]) AS at FROM allocations WHERE {OF_JOB} AND queued_at < $4
        UNION ALL SELECT unnest(ARRAY[min(at), max(at)]) FROM placement_tries WHERE {OF_JOB} AND at < $4"""
    times = [row["at"] for row in await views.rows(sql, *key, until) if row["at"]] or [until - paging.DAY]
    return Period(max(min(times), max(times) - _LOOKING_BACK).replace(microsecond=0), until)


async def _points(views: Snapshot, during: tuple[object, ...]) -> list[Point]:
    source = f"{_DURING} AND started_at IS NOT NULL ORDER BY queued_at DESC LIMIT {POINTS}"
    points = {each.id: each for each in await views.all(Point, source, *during)}
    sql = """
        SELECT allocation_id, max(memory_peak) FROM measured_usage
        WHERE cluster = $1 AND allocation_id = ANY($2) GROUP BY 1"""
    for row in await views.rows(sql, during[0], list(points)):
        points[row["allocation_id"]].memory_peak = row["max"]
    return sorted(points.values(), key=lambda point: (point.started_at, point.id))
