"""A post-mortem, with what the allocation held."""

from datetime import datetime

from msgspec import Struct

from listener.analysis import postmortem
from listener.analysis.pages import paging
from listener.analysis.pages.failures import ListedFailure
from listener.analysis.pages.gantt import spanning
from listener.analysis.pages.paging import NotFoundError
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import OF_JOB, Target
from listener.model.dialects import Dialects
from listener.model.errors import UsageError

_FAILURES = 300


class HeldResource(Struct):
    """A row of the view `resources`."""

    task: str | None
    name: str
    unit: str | None
    amount: float | None
    limit_amount: float | None
    valid_from: datetime | None
    valid_to: datetime | None


class HeldDevice(Struct):
    """A row of the view `devices`."""

    claim: str | None
    driver: str | None
    pool: str | None
    device: str | None
    uuid: str | None
    model: str | None
    valid_from: datetime | None
    valid_to: datetime | None


class Explained(Struct):
    postmortem: postmortem.Postmortem
    """As `alloclog why --format json` gives it."""
    period: paging.Period
    """What its runs span."""
    resources: list[HeldResource]
    devices: list[HeldDevice]
    failures: list[ListedFailure]
    """The allocation's newest 300, each with its own error."""
    chosen: ListedFailure | None
    """The one that `failure` names."""


async def identify(views: Snapshot, kind: str, cluster: str, own_id: str) -> Target:
    view = "allocations" if kind == "allocation" else "instance_names"
    sql = f"SELECT $3::text AS kind, cluster, namespace, job, name, id FROM {view} WHERE cluster = $1 AND id = $2"
    for row in await views.rows(sql, cluster, own_id, kind):
        return Target(**row)
    raise NotFoundError(f"no {kind} {own_id!r} is recorded in {cluster!r}; it may have been pruned")


async def identify_job(views: Snapshot, cluster: str, namespace: str | None, name: str) -> Target:
    for view in ("allocations", "instance_names", "failures"):
        if await views.value(f"SELECT true FROM {view} WHERE {OF_JOB} LIMIT 1", cluster, namespace, name):
            return Target("job", cluster, namespace, name, name)
    sql = "SELECT DISTINCT namespace FROM instance_names WHERE cluster = $1 AND job = $2 AND namespace IS NOT NULL"
    if namespace is None and (elsewhere := sorted(row["namespace"] for row in await views.rows(sql, cluster, name))):
        raise UsageError(f"give `namespace`; a job of this name is in {', '.join(elsewhere)}")
    raise NotFoundError(f"no work of a job {name!r} is recorded in {cluster!r}")


async def explain(views: Snapshot, target: Target, dialects: Dialects, failure: str | None) -> Explained:
    report = await postmortem.examine(views, target, dialects)
    own = report.allocation
    times = [at for run in report.attempts for at in (run.started_at, run.finished_at) if at]
    times += filter(None, (own.queued_at, own.finished_at) if own else (report.at,))
    if not times or (own and own.finished_at is None):
        times.append(await paging.end_of_history(views, report.cluster))
    held, key = "WHERE cluster = $1 AND allocation_id = $2", (report.cluster, report.allocation_id)
    return Explained(
        report,
        spanning(times),
        await views.all(HeldResource, f"resources {held} ORDER BY task, name, valid_from", *key),
        await views.all(HeldDevice, f"devices {held} ORDER BY driver, pool, device, valid_from", *key),
        await views.all(ListedFailure, f"failures {held} ORDER BY at DESC NULLS LAST, id LIMIT {_FAILURES}", *key),
        await _chosen(views, report, failure) if failure else None,
    )


async def _chosen(views: Snapshot, report: postmortem.Postmortem, failure: str) -> ListedFailure | None:
    """An index leads to a run by its allocation, and to a try to place by its own id."""
    source = """(
        SELECT * FROM failures WHERE cluster = $1 AND allocation_id = $2 AND id = $3
        UNION ALL SELECT * FROM failures WHERE cluster = $1 AND kind = 'placement' AND id = $3 AND job = $4) f"""
    return await views.first(ListedFailure, source, report.cluster, report.allocation_id, failure, report.job)
