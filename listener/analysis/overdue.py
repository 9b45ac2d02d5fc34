"""Work that has not failed, but should have moved on."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from listener.analysis.snapshot import Snapshot
from listener.store.queries import Table, query
from listener.store.transactions import Connection

Kind = Literal["slow", "not_started", "not_ready", "not_stopping", "no_success"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Overdue(Struct):
    """A row of the function `overdue`."""

    kind: Kind
    namespace: str | None
    job: str | None
    allocation_id: str | None
    since: datetime
    usual: float | None
    """In seconds."""
    detail: str
    step: str | None
    node: str | None
    due_at: datetime
    judged_at: datetime


class Scheduled(Struct):
    namespace: str | None
    job: str
    last_success_at: datetime | None


async def listed(views: Snapshot, cluster: str, namespace: str | None = None, job: str | None = None) -> list[Overdue]:
    """Now, the longest overdue first."""
    sql = """
        SELECT kind, namespace, job, allocation_id, since, extract(epoch FROM usual)::float8 AS usual, detail, step,
            node, due_at, judged_at
        FROM overdue(NULL, $2, $1, $3) ORDER BY due_at, namespace, job, allocation_id, kind"""
    return await views.records(Overdue, sql, cluster, [namespace] if namespace else None, job)


async def scheduled(views: Snapshot, cluster: str) -> list[Scheduled]:
    """The jobs whose schedules are in force."""
    source = """(
        SELECT namespace, job, (
            SELECT i.finished_at FROM job_instances i
            WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.state = 'succeeded'
                AND i.submitted_at IS NOT NULL
            ORDER BY i.submitted_at DESC LIMIT 1) AS last_success_at
        FROM schedules s WHERE cluster = $1 AND active AND valid_to IS NULL AND NOT namespace_dropped
        GROUP BY cluster, namespace, job) jobs"""
    return await views.all(Scheduled, source, cluster)


async def report(
    connection: Connection, at: datetime, *, clusters: Sequence[str], namespaces: Sequence[str], jobs: Sequence[str]
) -> Table:
    sql = """
        SELECT cluster, kind, namespace, job, step, allocation_id, node, since, usual, due_at, judged_at, detail
        FROM overdue($1, $2, CASE WHEN cardinality($3::text[]) = 1 THEN ($3::text[])[1] END)
        WHERE ($3 = '{}' OR cluster = ANY($3)) AND ($4::text[] = '{}' OR job = ANY($4))
        ORDER BY due_at, cluster, namespace, job, allocation_id, kind"""
    return await query(connection, sql, at, list(namespaces) or None, list(clusters), list(jobs))
