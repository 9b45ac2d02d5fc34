"""Works out the sums that make long periods quick to read. migrations/sql/0002/8-tallies.sql describes them."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta

from listener.store import clusters, distributing
from listener.store.database import Connection, transaction
from listener.store.trailing import parts

_LONGEST = timedelta(days=30)
_NODES = 500
# From the first thing that happened until stragglers are in. The bound is for a clock that said 1970.
_PAST = """
    SELECT stretch(greatest(now() - interval '5 years', least(now(),
        (SELECT min(finished_at) FROM allocations), (SELECT min(finished_at) FROM runs WHERE is_failure),
        (SELECT min(at) FROM faults)))), stretch(now() - interval '5 minutes')"""
_MISSING = """
    SELECT lower(part), upper(part)
    FROM unnest(multirange(tstzrange($2, $3)) - tallied_within($1, tstzrange($2, $3))) part ORDER BY 1 DESC"""
_ENOUGH = """
    SELECT stretch(finished_at) + interval '30 minutes' FROM allocations
    WHERE cluster = $1 AND finished_at >= $2 AND finished_at < $3 ORDER BY finished_at OFFSET 5000 LIMIT 1"""
_CLAIM = """
    UPDATE tallied SET ready = true WHERE cluster = $1 AND start = ANY(ARRAY(
        SELECT start FROM tallied WHERE cluster = $1 AND start >= $2 AND start < $3 AND NOT ready
        FOR UPDATE SKIP LOCKED))
    RETURNING start"""
_ENDED = """
    SELECT id, stretch(finished_at) AS start,
        end_inferred OR placed_at >= finished_at
        OR EXISTS (SELECT FROM device_grants g WHERE g.cluster = $1 AND g.allocation_id = a.id)
        OR EXISTS (
            SELECT FROM holdings h WHERE h.cluster = $1 AND h.allocation_id = a.id AND (
                h.resources @> '[{"shared": true}]' OR h.resources @> '[{"unit": "mhz"}]' AND NOT EXISTS (
                    SELECT FROM offers o WHERE o.cluster = $1 AND o.node_id = a.node_id AND mhz_per_core IS NOT NULL))
        ) AS apart
    FROM allocations a
    WHERE cluster = $1 AND finished_at >= $2 AND finished_at < $3 AND stretch(finished_at) = ANY($4)
        AND placed_at IS NOT NULL"""
_USAGE = "INSERT INTO usage_tallies SELECT * FROM usage_sums(NULL, NULL, $1, $2, '{state, job, node, role, labels}')"
_APART = """
    UPDATE tallied t SET apart = ids FROM (
        SELECT start, array_agg(id) AS ids FROM unnest($2::timestamptz[], $3::text[]) AS a (start, id) GROUP BY 1) found
    WHERE cluster = $1 AND t.start = found.start"""
_FAILURES = """
    INSERT INTO failure_tallies
    SELECT stretch(at), count(*), $1, split, namespace, name, cause
    FROM (SELECT * FROM alloclog.failure_times WHERE cluster = $1 AND at >= $2 AND at < $3 OFFSET 0) f,
        LATERAL (VALUES ('cause', NULL), ('job', job), ('node', node)) AS splits (split, name)
    WHERE stretch(at) = ANY($4) GROUP BY 1, 4, 5, 6, 7"""


async def tally(connection: Connection) -> AsyncIterator[None]:
    """Yields after each step. It can stop anywhere, and several may run at once."""
    async with transaction(connection, read_only=True):
        known = await clusters.select(connection) if not await distributing.is_distributed(connection) else {}
    for cluster in known:
        async with transaction(connection, read_only=True):
            nodes = await connection.fetchval("SELECT untallied_nodes($1)", cluster)
            [(first, last)] = await connection.fetch(_PAST)
            missing = await connection.fetch(_MISSING, cluster, min(first, last), last)
        for some in parts(nodes, _NODES):
            await _sum_nodes(connection, cluster, some)
            yield
        for since, end in missing:
            while since < end:
                until = await _announce(connection, cluster, since, min(end, since + _LONGEST), first)
                await _sum_work(connection, cluster, since, until)
                since = until
                yield


async def _lock(connection: Connection, cluster: str) -> bool:
    """False if it was forgotten meanwhile, or has moved to Citus, which allows no triggers."""
    await clusters.lock_name(connection, cluster)
    return cluster in await clusters.select(connection) and not await distributing.is_distributed(connection)


async def _sum_nodes(connection: Connection, cluster: str, nodes: Sequence[str]) -> None:
    chosen = "cluster = $1 AND node_id = ANY($2)"
    statement = f"""
        INSERT INTO node_tallies SELECT * FROM node_capacities WHERE {chosen}
        UNION ALL SELECT NULL, NULL, $1, node_id, NULL, NULL FROM offers WHERE {chosen} GROUP BY node_id"""
    async with transaction(connection):
        if await _lock(connection, cluster):
            await connection.execute(f"DELETE FROM node_tallies WHERE {chosen}", cluster, nodes)
            await connection.execute(statement, cluster, nodes)


async def _announce(connection: Connection, cluster: str, since: datetime, end: datetime, first: datetime) -> datetime:
    """Returns where the step ends. Under the lock, so that each write either is committed or will find the rows."""
    statement = """
        INSERT INTO tallied (cluster, start)
        SELECT $1, generate_series($2::timestamptz, $3::timestamptz - interval '1 second', '30 minutes')
        EXCEPT SELECT cluster, start FROM tallied WHERE cluster = $1 AND start >= $2 AND start < $3"""
    async with transaction(connection):
        until: datetime = await connection.fetchval(_ENOUGH, cluster, since, end) or end
        if await _lock(connection, cluster):
            await connection.execute("DELETE FROM tallied WHERE cluster = $1 AND start < $2", cluster, first)
            await connection.execute(statement, cluster, since, until)
    return until


async def _sum_work(connection: Connection, cluster: str, since: datetime, until: datetime) -> None:
    """Only a write that concerns these half hours waits for this, and then deletes its result."""
    async with transaction(connection):
        await clusters.end_stalled_writers(connection)
        starts = [row[0] for row in await connection.fetch(_CLAIM, cluster, since, until)]
        if not starts:
            return
        ended = await connection.fetch(_ENDED, cluster, since, until, starts)
        if plain := [row["id"] for row in ended if not row["apart"]]:
            await connection.execute(_USAGE, cluster, plain)
        if apart := [(row["start"], row["id"]) for row in ended if row["apart"]]:
            await connection.execute(_APART, cluster, *zip(*apart, strict=True))
        await connection.execute(_FAILURES, cluster, since, until, starts)
