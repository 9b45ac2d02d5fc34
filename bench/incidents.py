"""How long `incidents` takes on a month with 100,000 failures among a million allocations.

The rows that it reads are written by SQL, since recording a million allocations would take a quarter of an hour.
"""

import statistics
import time

import asyncpg

from bench.stage import Stage
from listener.store.database import Database
from listener.store.upkeep.tallies import tally

_TIMES = 5
# For each mix: which of the month's allocations `n` fail, at `hour` in `job` on `node`, and with what error.
_MIXES = {
    "varied": """CASE
        WHEN job < 20 AND chance < 0.8 THEN 'chronic ' || job
        WHEN hour % 24 = 3 AND minute < 30 AND chance < 0.9 THEN 'outage ' || hour / 24 % 7
        WHEN node = hour / 12 % 200 AND hour % 2 = 0 THEN 'disk'
        WHEN job % 50 = hour / 24 AND hour % 24 >= 12 AND job >= 20 AND chance < 0.9 THEN 'bug ' || job
        WHEN chance < 0.021 THEN 'flake ' || job END""",
    # The worst case for a day: each incident lasts the whole month, and is listed whole.
    "all chronic": "CASE WHEN chance < 0.1 THEN 'chronic ' || job % 20 END",
}
_FILL = """
    SET search_path = alloclog_data;
    SELECT setseed(0);
    INSERT INTO clusters (cluster, scheduler, rules) VALUES ('bench', 'nomad', 3);
    CREATE TEMPORARY TABLE work AS
    SELECT md5(n::text) AS id, 'job-' || job AS job, 'node-' || node AS node, at, {error} AS error FROM (
        SELECT n, n % 300 AS job, (random() * 199)::int AS node, random() AS chance, seconds / 3600 AS hour,
            seconds / 60 % 60 AS minute, now() - interval '720 hours' + seconds * interval '1 second' AS at
        FROM generate_series(1, {allocations}) n, LATERAL (SELECT n * 2592000::bigint / {allocations} AS seconds) s) w;
    -- Each job is periodic, and gets a new version at noon every day.
    INSERT INTO job_versions (cluster, id, rank, namespace, job, version, valid_from)
    SELECT 'bench', job || '/' || day, '', 'default', 'job-' || job, day, now() - (708 - day * 24) * interval '1 hour'
    FROM generate_series(0, 299) job, generate_series(-1, 29) day;
    INSERT INTO allocations (cluster, id, name, namespace, job, job_kind, job_instance_id, job_version_id, node,
        addresses, state, cause, restarts, queued_at, placed_at, started_at, finished_at, end_inferred,
        previous_by_slot, retry, labels)
    SELECT 'bench', id, job || '.main[0]', 'default', job, 'batch', id, id, node, '{{}}',
        CASE WHEN error IS NULL THEN 'succeeded' ELSE 'failed' END, CASE WHEN error IS NOT NULL THEN 'exit_code' END, 0,
        at, at, at, at + interval '1 minute', false, false, false, '{{}}'
    FROM work;
    INSERT INTO signed_failures (cluster, id, at, is_failure, is_final, allocation_id, run_id, namespace, job, node,
        cause, own_signature, signature)
    SELECT 'bench', id || '/main/0', at + interval '1 minute', true, false, id, id || '/main/0', 'default', job, node,
        'exit_code', left(md5(job), 16), left(md5(error), 16)
    FROM work WHERE error IS NOT NULL;
    INSERT INTO excerpts (cluster, allocation_id, run_id, is_real, signature, error, text)
    SELECT 'bench', id, id || '/main/0', true, left(md5(error), 16), error, repeat(id, 10)
    FROM work WHERE error IS NOT NULL"""
_ASKED = """
    SELECT count(*), sum(failures), count(suspect), sum(length(i::text))
    FROM alloclog.incidents(now() - $1 * interval '24 hours', now()) i"""


async def fill(url: str, mix: str, allocations: int) -> None:
    async with Database(url, None, writes=True).session() as connection:  # type: ignore[arg-type]
        await connection.execute(_FILL.format(error=_MIXES[mix], allocations=allocations))
        await connection.execute("VACUUM ANALYZE")
        async for _ in tally(connection):
            pass
        await connection.execute("ANALYZE alloclog_data.signature_tallies")


async def measure(stage: Stage, allocations: int) -> None:
    for mix in _MIXES:
        with stage.database() as url:
            await fill(url, mix, allocations)
            print(f"incidents, {mix}")
            for name, days in (("a day", 1), ("the month", 31)):
                times = []
                for _ in range(_TIMES):
                    connection = await asyncpg.connect(url)
                    began = time.monotonic()
                    [(count, failures, suspects, _)] = await connection.fetch(_ASKED, days)
                    times.append((time.monotonic() - began) * 1000)
                    await connection.close()
                found = f"{count:,} incidents of {failures:,} failures, {suspects:,} with a suspect"
                print(f"  {name}: {statistics.median(times):,.0f} ms for {found}")
