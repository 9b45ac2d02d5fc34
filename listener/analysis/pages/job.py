"""A job: how its allocations fared, when they ran, and its versions."""

from datetime import datetime

from msgspec import Struct

from listener.analysis.allocations import Filter
from listener.analysis.pages.failures import ListedFailure
from listener.analysis.pages.gantt import Lanes, lanes
from listener.analysis.pages.paging import Cursor, NotFoundError
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB

COUNTED = 10_000
_FAILURES = 5
_VERSIONS = 200
_NEWEST = "ORDER BY at DESC, id DESC"


class Outcome(Struct):
    state: str
    cause: str | None
    allocations: int


class Version(Struct):
    id: str
    version: str
    valid_from: datetime | None


class Job(Struct):
    cluster: str
    namespace: str | None
    name: str
    kind: str | None
    outcomes: list[Outcome]
    """Of its newest 10,000 allocations."""
    failures: list[ListedFailure]
    """The newest of these allocations, and of the tries to place one."""
    versions: list[Version]
    """Those of the allocations on this page, oldest first."""
    allocations: Lanes


async def job(
    views: Snapshot, cluster: str, namespace: str | None, name: str, wanted: Filter, cursor: Cursor | None, limit: int
) -> Job:
    key = (cluster, namespace, name)
    sql = f"""
        SELECT state, cause, count(*) AS allocations FROM (
            SELECT state, cause FROM allocations WHERE {OF_JOB} ORDER BY queued_at DESC LIMIT {COUNTED}) newest
        GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"""
    outcomes = [Outcome(**row) for row in await views.rows(sql, *key)]
    found = await lanes(views, cluster, wanted, cursor, limit)
    sql = f"SELECT id FROM placement_tries WHERE {OF_JOB} AND is_first AND at IS NOT NULL {_NEWEST} LIMIT $4"
    unplaced = [row["id"] for row in await views.rows(sql, *key, _FAILURES)]
    source = f"""(
        SELECT * FROM failures WHERE cluster = $1 AND kind = 'placement' AND id = ANY($2)
        UNION ALL SELECT * FROM failures WHERE cluster = $1 AND allocation_id = ANY($3)) f
        WHERE at IS NOT NULL {_NEWEST} LIMIT {_FAILURES}"""
    failures = await views.all(ListedFailure, source, cluster, unplaced, [each.id for each in found.items])
    sql = f"""
        (SELECT job_kind FROM allocations WHERE {OF_JOB} ORDER BY queued_at DESC LIMIT 1)
        UNION ALL (SELECT job_kind FROM instance_names WHERE {OF_JOB} LIMIT 1)
        UNION ALL (SELECT NULL FROM job_versions WHERE {OF_JOB} LIMIT 1) LIMIT 1"""
    kinds = await views.rows(sql, *key)
    if not kinds and not failures:
        raise NotFoundError(f"no job {'/'.join(filter(None, key))!r} is recorded")
    source = f"job_versions WHERE cluster = $1 AND id = ANY($2) ORDER BY valid_from, id LIMIT {_VERSIONS}"
    versions = await views.all(Version, source, cluster, list({each.job_version_id for each in found.items}))
    return Job(*key, kinds[0]["job_kind"] if kinds else None, outcomes, failures, versions, found)
