"""The reports on reliability and right-sizing, a page at a time."""

from datetime import datetime
from operator import itemgetter

import msgspec
from msgspec import Struct

from listener.analysis import reliability, reports
from listener.analysis.allocations import Filter
from listener.analysis.pages.paging import Period
from listener.analysis.pages.recording import Qualified
from listener.store.queries import query
from listener.store.transactions import Connection


class CommonError(Struct):
    signature: str
    cause: str
    by_platform: bool
    failures: int
    error: str | None


class JobRecord(Struct):
    """A row of `alloclog report reliability`. Rates run from 0 to 1."""

    cluster: str
    namespace: str | None
    job: str | None
    instances: int
    succeeded: int
    failed: int
    failed_by_platform: int
    success_rate: float | None
    own_success_rate: float | None
    median_seconds: float | None
    p95_seconds: float | None
    last_success_at: datetime | None
    failures: int
    top_errors: list[CommonError]
    worse: str | None = None
    """With `compare`: how it did worse than in the period before."""


class Reliability(Qualified):
    period: Period
    total: int
    succeeded: int
    failed: int
    failed_by_platform: int
    """These three count the instances of all pages."""
    items: list[JobRecord]
    """What got worse comes first, and then what failed most."""
    next: str | None


class Sizing(Struct):
    """A row of the function `right_sizing`."""

    cluster: str
    namespace: str | None
    job: str | None
    step: str | None
    task: str
    name: str
    unit: str | None
    requested: float | None
    limit_amount: float | None
    peak: float | None
    suggested: float | None
    suggested_mhz: float | None
    runs: int
    runs_measured: int
    oom_kills: int
    saving_hours: float | None
    warning: str | None


class RightSizing(Qualified):
    period: Period
    total: int
    measured: int
    """How many of them have a run that was measured."""
    items: list[Sizing]
    """The largest saving first."""
    next: str | None


async def reliability_page(
    connection: Connection, wanted: Filter, period: Period, start: int, limit: int, *, compare: bool
) -> Reliability:
    clusters, namespaces, jobs = (wanted.columns.get(name, ()) for name in ("cluster", "namespace", "job"))
    end = start + limit
    table = await reliability.report(
        connection,
        period.since,
        period.until,
        clusters=clusters,
        namespaces=namespaces,
        jobs=jobs,
        compare=compare,
        errors_of=slice(start, end),
    )
    rows, total = table._replace(rows=table.rows[start:end]).dicts(), len(table.rows)
    for row in rows:
        for figure in ("median", "p95"):
            took = row[f"{figure}_duration"]
            row[f"{figure}_seconds"] = None if took is None else took.total_seconds()
    succeeded, failed, by_platform = (
        sum(map(itemgetter(table.columns.index(name)), table.rows))
        for name in ("succeeded", "failed", "failed_by_platform")
    )
    items = msgspec.convert(rows, list[JobRecord])
    return Reliability(period, total, succeeded, failed, by_platform, items, str(end) if end < total else None)


async def sizing_page(connection: Connection, wanted: Filter, period: Period, start: int, limit: int) -> RightSizing:
    clusters, namespaces, jobs = (wanted.columns.get(name, ()) for name in ("cluster", "namespace", "job"))
    sql = f"""
        WITH sized AS MATERIALIZED (
            SELECT * FROM right_sizing($1, $2, $3) WHERE ($4::text[] IS NULL OR cluster = ANY($4))
                AND ($5::text[] IS NULL OR job = ANY($5)))
        SELECT * FROM (
            SELECT count(*) AS total, count(*) FILTER (WHERE runs_measured > 0) AS measured FROM sized) counts
        LEFT JOIN (SELECT * FROM sized ORDER BY {reports.RIGHT_SIZING.order} OFFSET $6 LIMIT $7) page ON true
        ORDER BY {reports.RIGHT_SIZING.order}"""
    filters = (list(each) or None for each in (namespaces, clusters, jobs))
    rows = (await query(connection, sql, period.since, period.until, *filters, start, limit)).dicts()
    items, total = msgspec.convert([row for row in rows if row["cluster"]], list[Sizing]), rows[0]["total"]
    return RightSizing(period, total, rows[0]["measured"], items, str(start + limit) if start + limit < total else None)
