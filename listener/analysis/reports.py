"""The ready reports. Each is a function in the database, so that Grafana shows the same numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select, text

from listener.analysis import overdue, reliability, usage, used
from listener.model.errors import AlloclogError, UsageError
from listener.store.queries import Table, query
from listener.store.statements import among, compiled
from listener.store.transactions import Connection

_DEFAULT_LENGTH = timedelta(days=1)


@dataclass(frozen=True)
class Report:
    name: str
    shows: str
    function: str
    order: str = ""
    condition: str = "true"
    by_job: bool = True


USAGE = Report("usage", "Core-, memory- and GPU-hours: held, used, wasted, and as a share of capacity", "usage")
CAPACITY = Report("capacity", "How much of each cluster was held, idle or down", "capacity", by_job=False)
RIGHT_SIZING = Report(
    "right-sizing",
    "What each task should request, the largest saving first",
    "right_sizing",
    # Machines commonly have 4 GiB for each core.
    "saving_hours / CASE WHEN unit = 'bytes' THEN 4294967296 ELSE 1 END DESC NULLS LAST, warning, peak IS NULL, "
    "cluster, namespace, job, step, task, name",
)
OVERDUE = Report("overdue", "Work that hangs, is not ready, or has stopped succeeding", "overdue")
RELIABILITY = Report(
    "reliability", "Success, duration and top errors, with the platform's faults counted separately", "reliability"
)
REPORTS = (
    Report("failures-by-cause", "Failures for each cause", "failures_by_cause", "failures DESC", by_job=False),
    Report("failures-by-job", "Failures for each job", "failures_by_job", "failures DESC"),
    Report("failures-by-node", "Failures for each node", "failures_by_node", "failures DESC", by_job=False),
    Report("flaky-jobs", "Jobs that fail and succeed by turns", "flaky_jobs", "flips + recovered DESC"),
    Report("flaky-steps", "Steps of jobs that fail and succeed by turns", "flaky_steps", "flips + recovered DESC"),
    Report(
        "suspect-nodes",
        "Nodes that kill work which does well elsewhere",
        "suspect_nodes",
        "failed - expected DESC",
        by_job=False,
    ),
    Report("waiting-times", "How long each job waited to start, and for what", "waiting_times", "max_seconds DESC"),
    Report(
        "scheduled-jobs",
        "Last success and missed runs of each scheduled job",
        "scheduled_jobs",
        "missed + failed DESC",
    ),
    Report("scheduled-runs", "Each run that was due or launched", "scheduled_runs", "scheduled_for DESC"),
    Report(
        "missed-runs",
        "Runs that were due and not seen: missed, or unknown",
        "scheduled_runs",
        "scheduled_for DESC",
        "job_instance_id IS NULL",
    ),
    Report(
        "rollouts", "Each rollout of a job's version, and how it ended", "rollouts_during", "started_at DESC NULLS LAST"
    ),
    OVERDUE,
    RELIABILITY,
    USAGE,
    RIGHT_SIZING,
    CAPACITY,
)


class Period(NamedTuple):
    since: datetime
    until: datetime
    moved: bool
    """It ends with the history, since nothing was recorded in the last day."""
    earlier: dict[str, datetime]
    """The clusters whose history ends before it, and when."""


def named(name: str) -> Report:
    for report in REPORTS:
        if report.name == name.lower().replace("_", "-"):
            return report
    raise UsageError(f"there is no report {name!r}; choose from {', '.join(report.name for report in REPORTS)}")


async def period(
    connection: Connection, clusters: Sequence[str], since: datetime | None, until: datetime | None, now: datetime
) -> Period:
    ends = await _ends(connection, clusters)
    newest = max(ends.values(), default=now)
    moved = since is None and until is None and newest < now - _DEFAULT_LENGTH
    until = until or (newest.replace(microsecond=0) + timedelta(seconds=1) if moved else now)
    try:
        since = since or until - _DEFAULT_LENGTH
    except OverflowError:
        since = until
    if since >= until:
        raise UsageError("the period is empty: --since must be before --until, which is now by default")
    return Period(since, until, moved, {cluster: end for cluster, end in ends.items() if end < since})


async def _ends(connection: Connection, clusters: Sequence[str]) -> dict[str, datetime]:
    sql = "SELECT cluster, recorded_until FROM recordings ORDER BY 1"
    ends = {row[0]: row[1] for row in (await query(connection, sql)).rows}
    if missing := [name for name in clusters if name not in ends]:
        raise AlloclogError(f"there is no cluster named {missing[0]!r}; recorded: {', '.join(ends) or 'none'}")
    return {cluster: end for cluster, end in ends.items() if end and (cluster in clusters or not clusters)}


async def run(
    connection: Connection,
    report: Report,
    during: Period,
    *,
    clusters: Sequence[str] = (),
    namespaces: Sequence[str] = (),
    jobs: Sequence[str] = (),
    by: Sequence[str] = (),
    compare: bool = False,
) -> Table:
    since, until = during.since, during.until
    if report is USAGE:
        by = by or usage.DEFAULT_GROUPS
        asked = usage.UsageQuery(since, until, by=by, clusters=clusters, namespaces=namespaces, jobs=jobs)
        held = await asked.report(connection)
        return await used.beside(
            connection, held, since, until, by=by, clusters=clusters, namespaces=namespaces, jobs=jobs
        )
    if report is OVERDUE:
        return await overdue.report(connection, until, clusters=clusters, namespaces=namespaces, jobs=jobs)
    if report is RELIABILITY:
        return await reliability.report(
            connection, since, until, by=by, clusters=clusters, namespaces=namespaces, jobs=jobs, compare=compare
        )
    if report is CAPACITY:
        return await usage.capacity(connection, since, until, clusters=clusters)
    rows = select(text("*")).select_from(getattr(func, report.function)(since, until, list(namespaces) or None))
    rows = rows.where(text(report.condition), among("cluster", clusters), among("job", jobs))
    return await query(connection, *compiled(rows.order_by(text(report.order), text("1, 2, 3"))))


async def gaps(connection: Connection, during: Period, clusters: Sequence[str]) -> list[str]:
    """The clusters whose history has a gap in the period."""
    sql = """
        SELECT DISTINCT cluster FROM gaps
        WHERE from_at < $2 AND (to_at IS NULL OR to_at > $1) AND ($3::text[] = '{}' OR cluster = ANY($3)) ORDER BY 1"""
    return [row[0] for row in (await query(connection, sql, during.since, during.until, list(clusters))).rows]
