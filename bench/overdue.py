"""How long `overdue` takes with 100,000 running allocations.

The rows that it reads are written by SQL, as for `incidents`.
"""

import statistics
import time
from collections import Counter

import asyncpg

from bench.stage import Stage
from listener.store.database import Database

_TIMES = 5
# Half of the running allocations serve, and half are batch work, each in jobs of 50. A batch job has a past of 200
# runs of half an hour, and one in ten has an hourly schedule. One allocation in 500 is overdue.
_FILL = """
    SET search_path = alloclog_data;
    SELECT setseed(0);
    INSERT INTO clusters (cluster, scheduler, rules) VALUES ('bench', 'nomad', 3);
    INSERT INTO spans VALUES ('bench', 'events', now() - interval '30 days', now());
    CREATE TEMPORARY TABLE work AS
    SELECT md5(n::text) AS id, 'job-' || n % {jobs} AS job, n % {jobs} % 2 = 0 AS is_batch, n % 499 = 0 AS is_late,
        n % 499 = 0 AND n % 4 < 2 AS is_held, NULL::timestamptz AS finished_at,
        now() - CASE WHEN n % 499 = 0 OR n % {jobs} % 2 = 1 THEN interval '5 hours'
            ELSE random() * interval '30 minutes' END AS at
    FROM generate_series(1, {running}) n
    UNION ALL
    SELECT md5('past' || n), 'job-' || n % ({jobs} / 2) * 2, true, false, false,
        at + (0.8 + random() * 0.4) * interval '30 minutes', at
    FROM generate_series(0, {running} * 2 - 1) n,
        LATERAL (SELECT date_trunc('minute', now()) - (n / ({jobs} / 2) * 60 + 40) * interval '1 minute' AS at) t;
    INSERT INTO allocations (cluster, id, name, namespace, job, job_kind, job_instance_id, job_version_id, task_group,
        step, node, node_id, addresses, state, restarts, queued_at, placed_at, started_at, running_at, finished_at,
        end_inferred, previous_by_slot, retry, labels, native)
    SELECT 'bench', id, job || '.main[0]', 'default', job, CASE WHEN is_batch THEN 'batch' ELSE 'service' END,
        CASE WHEN is_batch THEN id ELSE job END, id, 'main', 'main', 'node-' || left(id, 3), id, '{{}}',
        CASE WHEN finished_at IS NOT NULL THEN 'succeeded' WHEN started_at IS NULL THEN 'pending' ELSE 'running' END, 0,
        at, at, started_at, started_at, finished_at, false, false, false, '{{"team": "data"}}',
        jsonb_build_object('job_id', job, 'eval_id', id, 'client_status', 'running', 'desired_status', 'run')
    FROM work, LATERAL (SELECT CASE WHEN NOT (is_batch AND is_held) THEN at END AS started_at) s ORDER BY at;
    INSERT INTO runs (cluster, allocation_id, id, task, attempt, role, state, is_failure, started_at, finished_at)
    SELECT cluster, id, id || '/main/0', 'main', 0, 'main', state, false, started_at, finished_at
    FROM allocations WHERE started_at IS NOT NULL;
    INSERT INTO instances (cluster, id, namespace, job, job_kind, name, labels, submitted_at, scheduled_for)
    SELECT 'bench', id, 'default', job, 'batch', id, '{{}}', at, CASE WHEN finished_at IS NOT NULL THEN at END
    FROM work WHERE is_batch;
    INSERT INTO spells (cluster, allocation_id, id, kind, from_at, to_at, grace, rules)
    SELECT 'bench', id, kind, kind, from_at, to_at, 10, 3 FROM work, LATERAL (VALUES
        ('not_ready', at, CASE WHEN is_held OR NOT is_late THEN at + interval '20 seconds' END, true),
        ('ready', at + interval '20 seconds', NULL, is_held OR NOT is_late),
        ('stopping', at + interval '1 hour', NULL, is_held)) s (kind, from_at, to_at, applies)
    WHERE NOT is_batch AND applies;
    INSERT INTO job_versions (cluster, id, rank, namespace, job, version, valid_from)
    SELECT 'bench', 'job-' || n, '', 'default', 'job-' || n, '0', now() - interval '30 days'
    FROM generate_series(0, {jobs} - 1, 20) n;
    INSERT INTO documents (cluster, id, stub, rank, body)
    SELECT cluster, id, false, '', jsonb_build_object('ID', job, 'Periodic', jsonb_build_object(
        'Spec', extract(minute FROM timezone('UTC', now()) - interval '40 minutes') || ' * * * *'))
    FROM job_versions"""


async def fill(url: str, running: int) -> None:
    async with Database(url, None, writes=True).session() as connection:  # type: ignore[arg-type]
        await connection.execute(_FILL.format(running=running, jobs=max(running // 100, 1) * 2))
        await connection.execute("VACUUM ANALYZE")


async def measure(stage: Stage, running: int = 100_000) -> None:
    with stage.database() as url:
        await fill(url, running)
        times = []
        for _ in range(_TIMES):
            # A new connection has no plans yet, as for each use of the command.
            connection = await asyncpg.connect(url)
            began = time.monotonic()
            rows = await connection.fetch("SELECT * FROM alloclog.overdue()")
            times.append((time.monotonic() - began) * 1000)
            await connection.close()
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(Counter(row["kind"] for row in rows).items()))
        print(f"overdue, with {running:,} running: {statistics.median(times):,.0f} ms (the first time {times[0]:,.0f})")
        print(f"  it found {kinds}")
