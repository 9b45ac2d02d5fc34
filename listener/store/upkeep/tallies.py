"""Works out the sums that make long periods quick to read. migrations/schema/08-tallies.sql describes them."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from listener.store import clusters
from listener.store.schema import citus
from listener.store.transactions import Connection, parts, transaction

_NODES = 500
# The last minutes are left for revisions that arrive late.
_SETTLING = timedelta(minutes=5)
# A step ends with the half hour in which it has met so many rows, and so takes a few tenths of a second.
_STEP_ROWS = 1000
# Autovacuum may take a minute to notice an import. Without statistics, the work for a step grows with its square.
_OUTGROWN = """
    SELECT string_agg(relname, ', ') FROM pg_class
    WHERE oid = ANY ('{allocations, instances, faults, runs, holdings, signed_failures, measurements}'::regclass[])
        AND pg_relation_size(oid) > (2 * relpages::bigint + 64) * current_setting('block_size')::integer"""
_MISSING = """
    SELECT lower(part), upper(part) FROM unnest(untallied($1, $2, tstzrange('epoch', stretch($3)))) part
    ORDER BY 1 DESC"""
_ANNOUNCE = """
    INSERT INTO tallied (cluster, topic, start, stop) SELECT $1, $2, $3, $4
    WHERE NOT EXISTS (SELECT FROM tallied WHERE cluster = $1 AND topic = $2 AND stop > $3 AND start < $4)"""
# Empty stretches are joined, so that a quiet cluster does not gain a row every half hour.
_JOIN_EMPTY = """
    WITH empty AS (
        DELETE FROM tallied t WHERE cluster = $1 AND topic = $2 AND stop = $3 AND is_empty
            AND EXISTS (SELECT FROM tallied WHERE cluster = $1 AND topic = $2 AND stop = t.start AND ready)
        RETURNING start)
    UPDATE tallied SET stop = $3 WHERE cluster = $1 AND topic = $2 AND stop = (SELECT start FROM empty)"""
# This also claims the stretches that another process announced and never summed.
_CLAIM = """
    SELECT start, stop FROM tallied WHERE cluster = $1 AND topic = $2 AND stop > $3 AND start < $4 AND NOT ready
    FOR UPDATE SKIP LOCKED"""
_READY = "UPDATE tallied SET ready = true, apart = $4, is_empty = $5 WHERE cluster = $1 AND topic = $2 AND stop = $3"
_IS_APART = """
    end_inferred OR placed_at >= finished_at OR (finished_at IS NULL AND state IN ('failed', 'lost'))
    OR EXISTS (SELECT FROM device_grants g WHERE g.cluster = $1 AND g.allocation_id = a.id)
    OR EXISTS (
        SELECT FROM holdings h WHERE h.cluster = $1 AND h.allocation_id = a.id AND (
            h.resources @> '[{"shared": true}]' OR h.resources @> '[{"unit": "mhz"}]' AND NOT EXISTS (
                SELECT FROM offers o WHERE o.cluster = $1 AND o.node_id = a.node_id AND mhz_per_core IS NOT NULL)))"""
_SPLITS = "'{state, job, node, role, labels, resource}'"
_USED = "used_tallies SELECT * FROM used_sums($1, $2)"
_PART = "ARRAY[tstzrange($2, $3)]"
_UNCUT = "'-infinity', 'infinity', 'infinity'"
_FAILURES = """
    failure_tallies SELECT stretch(at), count(*), $1, split, namespace, name, cause
    FROM (SELECT * FROM alloclog.failure_times WHERE cluster = $1 AND at >= $2 AND at < $3 OFFSET 0) f,
        LATERAL (VALUES ('cause', NULL), ('job', job), ('node', node)) AS splits (split, name)
    GROUP BY 1, 4, 5, 6, 7"""


class _Source(NamedTuple):
    table: str
    time: str
    condition: str = "true"

    @property
    def rows(self) -> str:
        """Those of the cluster $1 from $2 to $3."""
        return f"{self.table} a WHERE cluster = $1 AND {self.time} >= $2 AND {self.time} < $3 AND {self.condition}"


class _Topic(NamedTuple):
    name: str
    sources: tuple[_Source, ...]
    inserts: tuple[str, ...]
    """Each takes the cluster, and then a step's start and stop, or the ids of its allocations if that is its source."""


_TOPICS = (
    _Topic(
        "failures",
        (_Source("runs", "finished_at", "is_failure"), _Source("faults", "at", "allocation_id IS NULL")),
        (_FAILURES, f"signature_tallies SELECT * FROM signature_sums($1, {_PART})"),
    ),
    _Topic(
        "instances",
        (_Source("instances", "submitted_at"),),
        ("instance_tallies SELECT * FROM instance_outcomes WHERE cluster = $1 AND start >= $2 AND start < $3",),
    ),
    _Topic(
        "running",
        (_Source("allocations", "placed_at", "finished_at IS NULL"),),
        (f"running_tallies SELECT * FROM running_sums($1, $2, {_SPLITS})", _USED),
    ),
    _Topic(
        "ended",
        (_Source("allocations", "finished_at", "placed_at IS NOT NULL"),),
        (f"usage_tallies SELECT * FROM usage_sums(NULL, NULL, $1, $2, {_SPLITS})", _USED),
    ),
    _Topic(
        "running_runs",
        (_Source("runs", "started_at", "finished_at IS NULL"),),
        (f"task_tallies SELECT * FROM task_sums($1, '{{}}', {_PART}, {_UNCUT})",),
    ),
    _Topic(
        "ended_runs",
        (_Source("runs", "finished_at", "started_at IS NOT NULL"),),
        (
            f"task_tallies SELECT * FROM task_sums($1, {_PART}, '{{}}', {_UNCUT})",
            f"kill_tallies SELECT * FROM kill_sums($1, {_PART})",
        ),
    ),
)


async def tally(connection: Connection) -> AsyncIterator[None]:
    """Yields after each step. It can stop anywhere, and several may run at once."""
    async with transaction(connection, read_only=True):
        known = await clusters.select(connection) if not await citus.is_distributed(connection) else {}
        outgrown = await connection.fetchval(_OUTGROWN) if known else None
    if outgrown:
        async with transaction(connection):
            await connection.execute(f"ANALYZE (SKIP_LOCKED) {outgrown}")
    for cluster in known:
        async with transaction(connection, read_only=True):
            nodes = await connection.fetchval("SELECT untallied_nodes($1)", cluster)
        for some in parts(nodes, _NODES):
            await _sum_nodes(connection, cluster, some)
            yield
        for topic in _TOPICS:
            async with transaction(connection, read_only=True):
                missing = await connection.fetch(_MISSING, cluster, topic.name, await _now(connection) - _SETTLING)
            for since, end in missing:
                while since < end:
                    until = await _announce(connection, cluster, topic, since, end)
                    await _sum_work(connection, cluster, topic, since, until)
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
        INSERT INTO node_tallies SELECT * FROM node_sums($1, $2)
        UNION ALL SELECT NULL, NULL, $1, node_id, NULL, NULL, NULL, NULL FROM offers WHERE {chosen} GROUP BY node_id"""
    async with transaction(connection):
        if await _lock(connection, cluster):
            await connection.execute(f"DELETE FROM node_tallies WHERE {chosen}", cluster, nodes)
            await connection.execute(statement, cluster, nodes)


async def _announce(connection: Connection, cluster: str, topic: _Topic, since: datetime, end: datetime) -> datetime:
    """Returns where the step ends. Under the lock, so that each write either is committed or will find the row."""
    enough = ", ".join(f"(SELECT {each.time} FROM {each.rows} ORDER BY 1 OFFSET $4 LIMIT 1)" for each in topic.sources)
    query = f"SELECT least($3, interval '30 minutes' + stretch(least({enough})))"
    async with transaction(connection):
        until: datetime = await connection.fetchval(query, cluster, since, end, _STEP_ROWS)
        if await _lock(connection, cluster):
            await connection.execute(_JOIN_EMPTY, cluster, topic.name, since)
            await connection.execute(_ANNOUNCE, cluster, topic.name, since, until)
    return until


async def _sum_work(connection: Connection, cluster: str, topic: _Topic, since: datetime, until: datetime) -> None:
    """Only a write that concerns these half hours waits for this, and then deletes its result."""
    source = topic.sources[0]
    async with transaction(connection):
        await clusters.end_stalled_writers(connection)
        for start, stop in await connection.fetch(_CLAIM, cluster, topic.name, since, until):
            arguments, apart, rows = [start, stop], [], 0
            if source.table == "allocations":
                found = await connection.fetch(f"SELECT id, {_IS_APART} FROM {source.rows}", cluster, start, stop)
                arguments = [[own for own, is_apart in found if not is_apart]]
                apart = [own for own, is_apart in found if is_apart]
            for insert in topic.inserts:
                rows += int((await connection.execute(f"INSERT INTO {insert}", cluster, *arguments)).split()[-1])
            await connection.execute(_READY, cluster, topic.name, stop, apart, not (rows or apart))
