"""Works out the sums that make long periods quick to read. migrations/schema/10-tallies.sql describes them."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta

from listener.store import clusters
from listener.store.schema import citus
from listener.store.transactions import Connection, parts, transaction

_NODES = 500
# The last minutes are left for revisions that arrive late.
_SETTLING = timedelta(minutes=5)
# A step ends with the half hour in which it has met so many of anything, and so takes about half a second.
_STEP_ROWS = 5000
_MISSING = """
    SELECT lower(part), upper(part) FROM tstzrange('epoch', stretch($2)) past,
        unnest(multirange(past) - tallied_within($1, past)) part ORDER BY 1 DESC"""
_ENOUGH = """
    SELECT least($3, interval '30 minutes' + stretch(least(
        (SELECT finished_at FROM allocations WHERE cluster = $1 AND finished_at >= $2 AND finished_at < $3
            ORDER BY 1 OFFSET $4 LIMIT 1),
        (SELECT finished_at FROM runs WHERE cluster = $1 AND finished_at >= $2 AND finished_at < $3 AND is_failure
            ORDER BY 1 OFFSET $4 LIMIT 1),
        (SELECT at FROM faults WHERE cluster = $1 AND at >= $2 AND at < $3 ORDER BY 1 OFFSET $4 LIMIT 1))))"""
_ANNOUNCE = """
    INSERT INTO tallied (cluster, start, stop) SELECT $1, $2, $3
    WHERE NOT EXISTS (SELECT FROM tallied WHERE cluster = $1 AND stop > $2 AND start < $3)"""
# Empty stretches are joined, so that a quiet cluster does not gain a row every half hour.
_JOIN_EMPTY = """
    WITH empty AS (
        DELETE FROM tallied t WHERE cluster = $1 AND stop = $2 AND ready AND apart = '{}'
            AND EXISTS (SELECT FROM tallied WHERE cluster = $1 AND stop = t.start AND ready)
            AND NOT EXISTS (SELECT FROM failure_tallies WHERE cluster = $1 AND start >= t.start AND start < $2)
            AND NOT EXISTS (SELECT FROM usage_tallies WHERE cluster = $1 AND start >= t.start AND start < $2)
        RETURNING start)
    UPDATE tallied SET stop = $2 WHERE cluster = $1 AND stop = (SELECT start FROM empty)"""
# This also claims the stretches that another process announced and never summed.
_CLAIM = """
    SELECT start, stop FROM tallied WHERE cluster = $1 AND stop > $2 AND start < $3 AND NOT ready
    FOR UPDATE SKIP LOCKED"""
_ENDED = """
    SELECT id,
        end_inferred OR placed_at >= finished_at
        OR EXISTS (SELECT FROM device_grants g WHERE g.cluster = $1 AND g.allocation_id = a.id)
        OR EXISTS (
            SELECT FROM holdings h WHERE h.cluster = $1 AND h.allocation_id = a.id AND (
                h.resources @> '[{"shared": true}]' OR h.resources @> '[{"unit": "mhz"}]' AND NOT EXISTS (
                    SELECT FROM offers o WHERE o.cluster = $1 AND o.node_id = a.node_id AND mhz_per_core IS NOT NULL))
        ) AS apart
    FROM allocations a WHERE cluster = $1 AND finished_at >= $2 AND finished_at < $3 AND placed_at IS NOT NULL"""
_USAGE = "INSERT INTO usage_tallies SELECT * FROM usage_sums(NULL, NULL, $1, $2, '{state, job, node, role, labels}')"
_FAILURES = """
    INSERT INTO failure_tallies
    SELECT stretch(at), count(*), $1, split, namespace, name, cause
    FROM (SELECT * FROM alloclog.failure_times WHERE cluster = $1 AND at >= $2 AND at < $3 OFFSET 0) f,
        LATERAL (VALUES ('cause', NULL), ('job', job), ('node', node)) AS splits (split, name)
    GROUP BY 1, 4, 5, 6, 7"""


async def tally(connection: Connection) -> AsyncIterator[None]:
    """Yields after each step. It can stop anywhere, and several may run at once."""
    async with transaction(connection, read_only=True):
        known = await clusters.select(connection) if not await citus.is_distributed(connection) else {}
    for cluster in known:
        async with transaction(connection, read_only=True):
            nodes = await connection.fetchval("SELECT untallied_nodes($1)", cluster)
            missing = await connection.fetch(_MISSING, cluster, await _now(connection) - _SETTLING)
        for some in parts(nodes, _NODES):
            await _sum_nodes(connection, cluster, some)
            yield
        for since, end in missing:
            while since < end:
                until = await _announce(connection, cluster, since, end)
                await _sum_work(connection, cluster, since, until)
                since = until
                yield


async def _now(connection: Connection) -> datetime:
    now: datetime = await connection.fetchval("SELECT now()")
    return now


async def _lock(connection: Connection, cluster: str) -> bool:
    """False if it was forgotten meanwhile, or has moved to Citus, which allows no triggers."""
    await clusters.lock_name(connection, cluster)
    return cluster in await clusters.select(connection) and not await citus.is_distributed(connection)


async def _sum_nodes(connection: Connection, cluster: str, nodes: Sequence[str]) -> None:
    chosen = "cluster = $1 AND node_id = ANY($2)"
    statement = f"""
        INSERT INTO node_tallies SELECT * FROM node_capacities WHERE {chosen}
        UNION ALL SELECT NULL, NULL, $1, node_id, NULL, NULL FROM offers WHERE {chosen} GROUP BY node_id"""
    async with transaction(connection):
        if await _lock(connection, cluster):
            await connection.execute(f"DELETE FROM node_tallies WHERE {chosen}", cluster, nodes)
            await connection.execute(statement, cluster, nodes)


async def _announce(connection: Connection, cluster: str, since: datetime, end: datetime) -> datetime:
    """Returns where the step ends. Under the lock, so that each write either is committed or will find the row."""
    async with transaction(connection):
        until: datetime = await connection.fetchval(_ENOUGH, cluster, since, end, _STEP_ROWS)
        if await _lock(connection, cluster):
            await connection.execute(_JOIN_EMPTY, cluster, since)
            await connection.execute(_ANNOUNCE, cluster, since, until)
    return until


async def _sum_work(connection: Connection, cluster: str, since: datetime, until: datetime) -> None:
    """Only a write that concerns these half hours waits for this, and then deletes its result."""
    async with transaction(connection):
        await clusters.end_stalled_writers(connection)
        for start, stop in await connection.fetch(_CLAIM, cluster, since, until):
            ended = await connection.fetch(_ENDED, cluster, start, stop)
            if plain := [own for own, apart in ended if not apart]:
                await connection.execute(_USAGE, cluster, plain)
            await connection.execute(_FAILURES, cluster, start, stop)
            statement = "UPDATE tallied SET ready = true, apart = $3 WHERE cluster = $1 AND stop = $2"
            await connection.execute(statement, cluster, stop, [own for own, apart in ended if apart])
