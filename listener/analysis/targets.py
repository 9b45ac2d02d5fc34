"""What a name on the command line means."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct
from sqlalchemy import ColumnElement, any_, func, or_, select, table

from listener.analysis.allocations import Filter
from listener.analysis.snapshot import Snapshot
from listener.model.errors import AlloclogError, UsageError
from listener.store.statements import Condition, column, compiled, unindexed

Kind = Literal["job", "instance", "allocation", "node", "object"]

OF_JOB = "cluster = $1 AND (namespace = $2 OR namespace IS NULL AND $2 IS NULL) AND job = $3"
"""The condition for the rows of one job, in any view."""
HOME = "(SELECT cluster AS home FROM last_changes WHERE cluster = $1) home"
"""One row, for a FROM that has a LIMIT. Citus runs a subquery for each of its rows only if that matches on `home`."""
MAX_CANDIDATES = 20
_SHORTEST_PREFIX = 4
_LONGEST_NAME = 1000
_NAMES_COMPARED = 3000
_PAGES_OF_JOBS = 50
_NEWEST_ALLOCATIONS = 1000
_NEWEST_FAILURES = 300
_OF_JOBS = ("instance_names", "job_versions")
_SCOPE = "($2::text IS NULL OR cluster = $2) AND ($3::text IS NULL OR namespace = $3)"
_EXACT = "= $1"
_STEM = "BETWEEN $1 || '/' AND $1 || '/~'"
"""An id that the scheduler does not keep unique is stored with more after a slash."""
_PREFIX = "BETWEEN $1 AND $1 || '~'"


class Target(Struct, frozen=True):
    kind: Kind
    cluster: str
    namespace: str | None
    job: str | None
    name: str | None
    id: str | None = None
    """None for a job, and for a name that several of one job's allocations have had."""

    @property
    def arguments(self) -> list[str]:
        """Command-line arguments that mean this and nothing else."""
        if self.id is None and self.namespace is not None:
            return [f"{self.cluster}/{self.namespace}/{self.name}"]
        return [self.id or self.name or "", "--cluster", self.cluster]


class Wanted(NamedTuple):
    name: str
    cluster: str | None = None
    namespace: str | None = None


class AmbiguousTargetError(AlloclogError):
    def __init__(self, name: str, candidates: list[Target]) -> None:
        count = len(candidates) if len(candidates) <= MAX_CANDIDATES else f"over {MAX_CANDIDATES}"
        super().__init__(f"'{name}' fits {count} things")
        self.candidates = candidates[:MAX_CANDIDATES]


class UnknownTargetError(AlloclogError):
    def __init__(self, wanted: Wanted, near: list[str]) -> None:
        places = [f" in {word} {name}" for word, name in zip(("cluster", "namespace"), wanted[1:], strict=True) if name]
        super().__init__(f"nothing recorded{''.join(places)} has the name or id '{wanted.name}'")
        self.near = near


async def find(views: Snapshot, wanted: Wanted, *, anything: bool = False) -> Target:
    """With `anything`, also a node, or any other stored object by its whole id."""
    if not wanted.name.strip():
        raise UsageError("name a job, a job instance or an allocation")
    if len(wanted.name) > _LONGEST_NAME or not is_storable(wanted):
        raise UsageError("that can be no name or id")
    readings = list(_readings(wanted._replace(name=wanted.name.strip())))
    found = [target for reading in readings for target in await _named(views, reading, anything)]
    found = found or [target for reading in readings for target in await _unplaced(views, reading)]
    if not found and anything:
        found = await _object(views, wanted)
    found = found or [target for reading in readings for target in await _by_id(views, reading, _STEM, False)]
    if not found:
        long_enough = [reading for reading in readings if len(reading.name) >= _SHORTEST_PREFIX]
        found = [target for reading in long_enough for target in await _by_id(views, reading, _PREFIX, anything)]
    found = _distinct(found or [target for reading in readings for target in await _in_events(views, reading)])
    # A job has no id to tell it from an allocation of the same name, so its full address always means the job.
    found = [target for target in found if target.kind == "job" and target.arguments == [wanted.name]] or found
    if not found:
        raise UnknownTargetError(wanted, await _near(views, wanted, readings))
    if len(found) > 1:
        raise AmbiguousTargetError(wanted.name, found)
    return found[0]


async def is_node(views: Snapshot, wanted: Wanted) -> bool:
    sql = "SELECT node FROM node_names WHERE node = $1 AND ($2::text IS NULL OR cluster = $2) LIMIT 1"
    return bool(await views.value(sql, wanted.name, wanted.cluster))


async def exists(views: Snapshot, wanted: Wanted) -> bool:
    try:
        await find(views, wanted)
    except (UnknownTargetError, AmbiguousTargetError) as error:
        return isinstance(error, AmbiguousTargetError)
    return True


async def by_labels(
    views: Snapshot, labels: Mapping[str, str | None], cluster: str | None, namespace: str | None
) -> Target:
    """The work of the newest failure with these labels. A wait for room that has passed is the last choice."""
    if not is_storable([cluster, namespace, *labels, *labels.values()]):
        raise UsageError("that can be no label")
    places = {"cluster": [cluster] if cluster else [], "namespace": [namespace] if namespace else []}
    for may_have_passed in (False, True):
        if row := await _newest_failure(views, Filter(places, labels), may_have_passed):
            # In a workflow's run, the newest failure may only follow from an earlier one.
            sql = "SELECT is_workflow FROM job_instances WHERE cluster = $1 AND id = $2"
            whole = not row["allocation_id"] or await views.value(sql, row["cluster"], row["job_instance_id"])
            kind: Kind = "instance" if whole else "allocation"
            own_id = row["job_instance_id"] if whole else row["allocation_id"]
            return Target(kind, row["cluster"], row["namespace"], row["job"], row["job"], own_id)
    wanted = ", ".join(name if value is None else f"{name}={value}" for name, value in labels.items())
    raise AlloclogError(f"no recorded failure has the label {wanted}; `alloclog ls --label` lists the work that has it")


async def _newest_failure(views: Snapshot, wanted: Filter, may_have_passed: bool) -> dict[str, Any] | None:
    """A common label is found soonest among the newest failures, and any other from the work that has it."""
    at, is_placement = column("at"), column("kind") == "placement"
    rows = select(*map(column, ("cluster", "namespace", "job", "allocation_id", "job_instance_id", "at")))
    rows = rows.select_from(table("failures")).where(at.is_not(None), *wanted.conditions())
    if not may_have_passed:
        rows = rows.where(or_(column("cause") != "unschedulable", column("resolved_at").is_(None)))

    async def newest(*conditions: Condition) -> list[dict[str, Any]]:
        return await views.rows(
            *compiled(rows.where(*conditions).order_by(unindexed(at).desc(), column("id")).limit(1))
        )

    def ids(view: str, name: str, *conditions: Condition) -> ColumnElement[Any]:
        return any_(func.array(select(column(name)).select_from(table(view)).where(*conditions).scalar_subquery()))

    sql = f"SELECT at FROM failure_signatures WHERE at IS NOT NULL ORDER BY at DESC OFFSET {_NEWEST_FAILURES} LIMIT 1"
    floor = await views.value(sql)
    found = await newest(at >= floor) if floor else await newest()
    if floor and not found:
        found = await newest(column("allocation_id") == ids("allocations", "id", *wanted.conditions()))
        instance = column("job_instance_id")
        tried = instance == ids("instance_names", "id", *wanted.conditions())
        if not may_have_passed:
            waits = or_(column("resolved_at").is_(None), column("cause") != "unschedulable")
            tried = instance == ids("placement_tries", "job_instance_id", tried, waits)
        found += await newest(is_placement, tried, *(at >= each["at"] for each in found))
    return max(found, key=itemgetter("at"), default=None)


def is_storable(texts: Iterable[str | None]) -> bool:
    return not any(char == "\0" or "\ud800" <= char <= "\udfff" for text in texts for char in text or "")


def _readings(wanted: Wanted) -> Iterator[Wanted]:
    """Names of clusters and of dispatched jobs hold slashes too, so any part could be the namespace."""
    yield wanted
    parts = wanted.name.split("/", 8)
    for n, namespace in enumerate(parts[:-1]):
        cluster, name = "/".join(parts[:n]) or wanted.cluster, "/".join(parts[n + 1 :])
        if name and wanted.cluster in (None, cluster) and wanted.namespace in (None, namespace):
            yield Wanted(name, cluster, namespace)


async def _named(views: Snapshot, wanted: Wanted, nodes: bool) -> list[Target]:
    sql = f"""
        SELECT 'instance' AS kind, cluster, namespace, job, name, id FROM instance_names
        WHERE name = $1 AND job IS DISTINCT FROM $1 AND {_SCOPE}
        UNION ALL
        SELECT 'allocation', cluster, namespace, job, name, CASE WHEN count(*) = 1 THEN min(id) END FROM allocations
        WHERE name = $1 AND {_SCOPE} GROUP BY cluster, namespace, job, name"""
    found = [Target(**row) for row in await views.rows(sql, *wanted)]
    return await _jobs(views, wanted) + found + await _by_id(views, wanted, _EXACT, nodes)


async def _jobs(views: Snapshot, wanted: Wanted) -> list[Target]:
    """Where the first and the last by cluster and namespace are the same job, its other rows need not be read."""

    async def among(*parts: str) -> list[Target]:
        select = "(SELECT cluster, namespace, job FROM {} WHERE job = $1 AND " + _SCOPE + " {})"
        sql = " UNION ".join(select.format(*part.partition(" ")[::2]) for part in parts)
        return [Target("job", **row, name=row["job"]) for row in await views.rows(sql, *wanted)]

    ends = [f"{view} ORDER BY cluster {way}, namespace {way} LIMIT 1" for view in _OF_JOBS for way in ("ASC", "DESC")]
    found = await among(*ends, f"allocations ORDER BY queued_at DESC LIMIT {_NEWEST_ALLOCATIONS}")
    return await among(*_OF_JOBS, "allocations") if len(found) > 1 else found


async def _unplaced(views: Snapshot, wanted: Wanted) -> list[Target]:
    """Jobs that are known only from the scheduler's failure to place them."""
    sql = f"""
        SELECT DISTINCT 'job' AS kind, cluster, namespace, job, job AS name FROM failures
        WHERE kind = 'placement' AND job_instance_id IS NULL AND job = $1 AND {_SCOPE}"""
    return [Target(**row) for row in await views.rows(sql, *wanted)]


async def _in_events(views: Snapshot, wanted: Wanted) -> list[Target]:
    """Allocations that are known only from the events about them."""
    sql = f"""
        SELECT 'allocation' AS kind, cluster, namespace, name AS job, name, concat_ws('/', namespace, name) AS id
        FROM named_events WHERE name = $1 AND {_SCOPE} GROUP BY cluster, namespace, name"""
    return [Target(**row) for row in await views.rows(sql, *wanted)]


async def _object(views: Snapshot, wanted: Wanted) -> list[Target]:
    sql = "SELECT DISTINCT cluster FROM revisions WHERE id = $1 AND ($2::text IS NULL OR cluster = $2)"
    rows = await views.rows(sql, wanted.name, wanted.cluster)
    return [Target("object", row["cluster"], None, None, wanted.name, wanted.name) for row in rows]


async def _by_id(views: Snapshot, wanted: Wanted, match: str, nodes: bool) -> list[Target]:
    # The id of a job instance may start with its namespace and name, and a part of those is no id.
    whole = "" if match == _EXACT else "AND (strpos(id, '/') = 0 OR NOT starts_with(id, namespace || '/'))"
    sql = f"""
        (SELECT 'allocation' AS kind, cluster, namespace, job, name, id FROM allocations
            WHERE id {match} AND {_SCOPE} {whole} ORDER BY id LIMIT {MAX_CANDIDATES + 1})
        UNION ALL
        (SELECT 'instance', cluster, namespace, job, name, id FROM instance_names
            WHERE id {match} AND {_SCOPE} {whole} ORDER BY id LIMIT {MAX_CANDIDATES + 1})"""
    rows = await views.rows(sql, *wanted)
    # An allocation without a controller is its own instance, under the same id.
    bare = {(row["cluster"], row["id"]) for row in rows if row["kind"] == "allocation"}
    rows = [row for row in rows if row["kind"] == "allocation" or (row["cluster"], row["id"]) not in bare]
    if nodes and wanted.namespace is None:
        sql = f"""
            SELECT 'node' AS kind, cluster, NULL AS namespace, NULL AS job, max(node) AS name, node_id AS id
            FROM node_names
            WHERE (node = $1 OR node_id {match} {"" if match == _EXACT else "AND node_id <> node"})
                AND ($2::text IS NULL OR cluster = $2)
            GROUP BY cluster, node_id"""
        rows += await views.rows(sql, wanted.name, wanted.cluster)
    return [Target(**row) for row in rows]


def _distinct(found: list[Target]) -> list[Target]:
    """A job, its instance and its allocation under one name are one thing, and the widest of them stands for it."""
    kinds = get_args(Kind)
    widest: dict[tuple[str | None, ...], Kind] = {}
    for target in sorted(found, key=lambda target: kinds.index(target.kind)):
        widest.setdefault((target.cluster, target.namespace, target.job, target.name), target.kind)
    kept = {t for t in found if widest[t.cluster, t.namespace, t.job, t.name] == t.kind}
    return sorted(kept, key=lambda t: (t.cluster, t.namespace or "", t.job or "", kinds.index(t.kind), t.id or ""))


async def _near(views: Snapshot, wanted: Wanted, readings: list[Wanted]) -> list[str]:
    """Among the names of recent work, and the jobs that start alike, however old."""
    names = list(dict.fromkeys(reading.name for reading in readings))
    if wanted.cluster or wanted.namespace or len(names) > 1:
        elsewhere = _distinct([target for name in names for target in await _named(views, Wanted(name), False)])
        if elsewhere:
            return ["/".join(filter(None, (t.cluster, t.namespace, t.name))) for t in elsewhere[:5]]
    sql = f"""
        WITH recent AS (SELECT job, name FROM allocations ORDER BY queued_at DESC LIMIT {_NAMES_COMPARED})
        SELECT unnest($2::text[]) AS job, true AS is_job
        UNION (SELECT job, true FROM job_versions WHERE job >= $1 ORDER BY job LIMIT {_NAMES_COMPARED})
        UNION (SELECT job, true FROM instance_names ORDER BY submitted_at DESC LIMIT 200)
        UNION SELECT job, true FROM recent
        UNION SELECT name, false FROM recent"""
    start = names[-1][:2].lower()
    known = [row for row in await views.rows(sql, start, await jobs_from(views, start)) if row["job"]]
    for pool in ([row["job"] for row in known if row["is_job"]], [row["job"] for row in known]):
        if near := [match for name in names for match in closest(name.lower(), pool)]:
            return list(dict.fromkeys(near))[:5]
    return []


async def jobs_from(views: Snapshot, start: str) -> list[str]:
    """In order. Each page begins after the last job of the one before, so that a busy job hides no other."""
    jobs: list[str] = []
    for _ in range(_PAGES_OF_JOBS):
        page = f"SELECT job FROM allocations WHERE job {'>' if jobs else '>='} $1 ORDER BY job LIMIT 200"
        rows = await views.rows(f"SELECT DISTINCT job FROM ({page}) page ORDER BY job", jobs[-1] if jobs else start)
        jobs += [row["job"] for row in rows]
        if not rows or len(jobs) >= _NAMES_COMPARED:
            break
    return jobs


def closest(name: str, pool: list[str]) -> list[str]:
    lowered = {known.lower(): known for known in sorted(pool)}
    close = difflib.get_close_matches(name, lowered, n=5, cutoff=0.75)
    parts = [known for known in lowered if (len(name) > 2 and name in known) or name.startswith(f"{known}-")]
    return [lowered[known] for known in (*close, *sorted(parts, key=len))]
