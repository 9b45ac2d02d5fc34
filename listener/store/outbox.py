"""Failures that wait for the webhook, and whose turn it is to send them. All times are the database's."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from listener.model.rows import Failure
from listener.store.transactions import Connection

LIMIT = 50_000
"""Failures for each cluster."""
# A listener that is down can't be told from one whose webhook was turned off, except by how long it stays away.
_LAPSE = "interval '7 days'"
_SECONDS = "* interval '1 second'"

# A row that is locked is being dropped by a batch. Waiting for it could deadlock with that batch.
_UNLOCKED = "SELECT failure_id FROM outbox WHERE cluster = $1 AND failure_id = ANY($2) FOR UPDATE SKIP LOCKED"


class Verdict(NamedTuple):
    """A row of `failures`, as it stands when it is sent."""

    id: str
    kind: str
    at: datetime | None
    resolved_at: datetime | None
    namespace: str | None
    job: str | None
    job_instance_id: str | None
    allocation_id: str | None
    run_id: str | None
    task: str | None
    node: str | None
    cause: str
    blame: str
    exit_code: int | None
    message: str | None
    signature: str


_COLUMNS = Verdict._fields[:-1]
# Joins each outbox row `o` to its row `f` of `failures`. The allocation's id is needed because runs are indexed by it.
# Every subquery refers to the cluster's own row, `home`, so that Citus can send the whole query to one worker.
_VERDICT = f"""
    LEFT JOIN LATERAL (
        SELECT * FROM bare_failures WHERE cluster = home.cluster AND id = o.failure_id
            AND allocation_id = o.allocation_id AND kind <> 'placement' LIMIT 1) placed ON true
    LEFT JOIN LATERAL (
        SELECT * FROM bare_failures WHERE cluster = home.cluster AND id = o.failure_id
            AND o.allocation_id IS NULL AND kind = 'placement' LIMIT 1) unplaced ON true
    CROSS JOIN LATERAL (SELECT {", ".join(f"coalesce(placed.{c}, unplaced.{c}) AS {c}" for c in _COLUMNS)}) f"""
_SIGNATURE = "(SELECT s.signature FROM signed_failures s WHERE s.cluster = home.cluster AND s.id = o.failure_id)"


class Due(NamedTuple):
    id: str
    verdict: Verdict | None
    """None if later evidence has shown that it was no failure, or only a moment's wait."""
    held: bool
    """It has waited out a fold already."""
    folding: bool
    """A message on its signature was sent a short while ago."""

    @property
    def signature(self) -> str:
        return self.verdict.signature if self.verdict else ""


class Health(NamedTuple):
    waiting: int = 0
    problem: str | None = None
    """Why the last delivery failed, whichever listener tried it."""


async def is_subscribed(connection: Connection, cluster: str) -> bool:
    """Prolongs the subscription, if there is one."""
    statement = f"UPDATE webhooks SET alive_until = now() + {_LAPSE} WHERE cluster = $1 AND alive_until > now()"
    return await connection.execute(statement, cluster) != "UPDATE 0"


async def subscribe(connection: Connection, cluster: str, seconds_ago: float) -> None:
    """Have every listener queue the failures since then. Hold the cluster's lock, or a batch could slip between."""
    if await is_subscribed(connection, cluster):
        return
    for table in ("outbox", "webhook_folds", "announced", "webhooks"):
        await connection.execute(f"DELETE FROM {table} WHERE cluster = $1", cluster)
    # Kubernetes dates things in whole seconds.
    statement = f"""
        INSERT INTO webhooks (cluster, since, alive_until)
        VALUES ($1, date_trunc('second', now() - $2 {_SECONDS}), now() + {_LAPSE}) RETURNING since"""
    since = await connection.fetchval(statement, cluster, seconds_ago)
    query = "SELECT id, cause, allocation_id FROM alloclog.failures WHERE cluster = $1 AND at BETWEEN $2 AND now()"
    await add(connection, cluster, [Failure(*row) for row in await connection.fetch(query, cluster, since)])


async def add(connection: Connection, cluster: str, failures: Sequence[Failure]) -> None:
    """Queues failures, in the transaction that stores them. A sender can hold this up only for a moment."""
    since = await connection.fetchval("SELECT since FROM webhooks WHERE cluster = $1 AND alive_until > now()", cluster)
    if since is None:
        return
    statement = f"""
        INSERT INTO outbox (cluster, failure_id, allocation_id)
        SELECT home.cluster, o.failure_id, o.allocation_id
        FROM clusters home CROSS JOIN unnest($2::text[], $3::text[]) AS o (failure_id, allocation_id) {_VERDICT}
        WHERE home.cluster = $1 AND f.id IS NOT NULL AND coalesce(f.at, now() - interval '1 minute') >= $4
        ON CONFLICT DO NOTHING"""
    await connection.execute(statement, cluster, [f.id for f in failures], [f.allocation_id for f in failures], since)
    statement = """
        WITH gone AS (
            DELETE FROM outbox WHERE cluster = $1 AND failure_id IN (
                SELECT failure_id FROM outbox WHERE cluster = $1 AND failure_id <> ''
                ORDER BY queued_at DESC, failure_id DESC OFFSET $2)
            RETURNING 1)
        INSERT INTO outbox AS t (cluster, failure_id, dropped) SELECT $1, '', count(*) FROM gone HAVING count(*) > 0
        ON CONFLICT (cluster, failure_id) DO UPDATE SET dropped = t.dropped + excluded.dropped"""
    await connection.execute(statement, cluster, LIMIT)


async def take_turn(
    connection: Connection, cluster: str, settle: float | None, credit: float, seconds: float
) -> int | None:
    """If something is due and may be sent, keep other listeners from it for so long. Returns the refusals in a row.

    Without `settle`, no failure need be due.
    """
    statement = f"""
        UPDATE webhooks SET paused_until = now() + $4 {_SECONDS}
        WHERE cluster = $1 AND paused_until <= now() AND spent_until <= now() + $3 {_SECONDS}
            AND ($2::float8 IS NULL OR EXISTS (
                SELECT FROM outbox WHERE cluster = $1 AND failure_id <> '' AND queued_at <= now() - $2 {_SECONDS}
                    AND (held_until IS NULL OR held_until <= now())))
        RETURNING refusals"""
    refusals: int | None = await connection.fetchval(statement, cluster, settle, credit, seconds)
    return refusals


async def due(connection: Connection, cluster: str, settle: float, log_wait: float, limit: int) -> list[Due]:
    """Oldest first. A failure whose log is being fetched waits for it, since the log decides its incident."""
    query = f"""
        SELECT o.failure_id, o.held_until IS NOT NULL,
            EXISTS (SELECT FROM webhook_folds WHERE cluster = home.cluster AND topic = {_SIGNATURE} AND until > now()),
            CASE WHEN f.kind <> 'run' AND f.resolved_at - f.at <= $2 {_SECONDS} THEN f.cause IS DISTINCT FROM
                CASE f.kind
                    WHEN 'allocation' THEN (
                        SELECT cause FROM allocations WHERE cluster = home.cluster AND id = f.allocation_id)
                    ELSE (
                        SELECT cause FROM alloclog.job_instances
                        WHERE cluster = home.cluster AND id = f.job_instance_id)
                END
            ELSE f.id IS NULL END,
            {", ".join(f"f.{column}" for column in _COLUMNS)}, coalesce({_SIGNATURE}, o.failure_id)
        FROM clusters home
        CROSS JOIN LATERAL (
            SELECT * FROM outbox w WHERE cluster = home.cluster AND failure_id <> ''
                AND queued_at <= now() - $2 {_SECONDS} AND (held_until IS NULL OR held_until <= now())
                AND (queued_at <= now() - $4 {_SECONDS} OR (
                    SELECT count(*) FROM signed_failures s JOIN owed_logs l USING (cluster, allocation_id, run_id)
                    WHERE s.cluster = w.cluster AND s.id = w.failure_id AND NOT s.is_final AND l.tries = 0) = 0)
            ORDER BY queued_at, failure_id LIMIT $3
        ) o {_VERDICT}
        WHERE home.cluster = $1
        ORDER BY o.queued_at, f.at, o.failure_id"""
    rows = await connection.fetch(query, cluster, settle, limit, log_wait)
    return [Due(own, None if void else Verdict(*verdict), held, folding) for own, held, folding, void, *verdict in rows]


async def schedulers_error(connection: Connection, cluster: str, failure_id: str) -> str | None:
    """The failure's error as it would be without its log."""
    query = "SELECT error FROM alloclog_data.signed_failures WHERE cluster = $1 AND id = $2"
    error: str | None = await connection.fetchval(query, cluster, failure_id)
    return error


async def dropped(connection: Connection, cluster: str) -> int:
    query = "SELECT dropped FROM outbox WHERE cluster = $1 AND failure_id = ''"
    return await connection.fetchval(query, cluster) or 0


async def hold(connection: Connection, cluster: str, failures: Sequence[Due]) -> None:
    """Holds the failures back until their signatures' folds end."""
    statement = f"""
        UPDATE outbox o SET held_until = f.until
        FROM unnest($2::text[], $3::text[]) AS held (id, topic), webhook_folds f
        WHERE o.cluster = $1 AND o.failure_id = held.id AND f.cluster = $1 AND f.topic = held.topic
            AND o.failure_id IN ({_UNLOCKED})"""
    await connection.execute(statement, cluster, [f.id for f in failures], [f.signature for f in failures])


async def remove(connection: Connection, cluster: str, failures: Sequence[Due], *, dropped: int = 0) -> None:
    if dropped:
        statement = "UPDATE outbox SET dropped = greatest(dropped - $2, 0) WHERE cluster = $1 AND failure_id = ''"
        await connection.execute(statement, cluster, dropped)
    statement = f"DELETE FROM outbox WHERE cluster = $1 AND failure_id IN ({_UNLOCKED})"
    await connection.execute(statement, cluster, [failure.id for failure in failures])


async def fold(connection: Connection, cluster: str, topics: Collection[str], seconds: float) -> None:
    await connection.execute("DELETE FROM webhook_folds WHERE cluster = $1 AND until <= now()", cluster)
    statement = f"""
        INSERT INTO webhook_folds (cluster, topic, until) SELECT $1, unnest($2::text[]), now() + $3 {_SECONDS}
        ON CONFLICT DO NOTHING"""
    await connection.execute(statement, cluster, list(topics), seconds)


async def unannounced(connection: Connection, cluster: str, folds: Mapping[str, str]) -> set[str]:
    """Of these topics, each with the topic of its fold: those that no message has told of, and none holds back."""
    query = """
        SELECT topic FROM announced WHERE cluster = $1
        UNION ALL SELECT topic FROM webhook_folds WHERE cluster = $1 AND until > now()"""
    taken = {row[0] for row in await connection.fetch(query, cluster)}
    return {topic for topic, folded in folds.items() if topic not in taken and folded not in taken}


async def announce(connection: Connection, cluster: str, topics: Collection[str]) -> None:
    statement = """
        INSERT INTO announced (cluster, topic, seen_at) SELECT $1, unnest($2::text[]), now() ON CONFLICT DO NOTHING"""
    await connection.execute(statement, cluster, list(topics))


async def keep_announced(connection: Connection, cluster: str, topics: Collection[str]) -> None:
    """Any other is forgotten once it has been over for ten minutes, and is news if it comes back."""
    # Listeners do this at the same time, and must not wait for each other's rows.
    rows = """cluster = $1 AND topic IN (
        SELECT topic FROM announced WHERE cluster = $1 AND (topic = ANY($2)) = $3
            AND seen_at < now() - $4 * interval '1 minute' FOR UPDATE SKIP LOCKED)"""
    await connection.execute(f"UPDATE announced SET seen_at = now() WHERE {rows}", cluster, list(topics), True, 1)
    await connection.execute(f"DELETE FROM announced WHERE {rows}", cluster, list(topics), False, 10)


async def end_turn(connection: Connection, cluster: str, *, pause: float, spent: float = 0, refusals: int = 0) -> None:
    # In an UPDATE, Citus allows no sum with a column that could depend on the session's time zone.
    statement = f"""
        UPDATE webhooks SET paused_until = now() + $2 {_SECONDS},
            spent_until = timezone('UTC', timezone('UTC', greatest(spent_until, now())) + $3 {_SECONDS}), refusals = $4
        WHERE cluster = $1"""
    await connection.execute(statement, cluster, pause, spent, refusals)


async def set_problem(connection: Connection, cluster: str, problem: str | None) -> None:
    """Notes why the last delivery failed, or with None that it succeeded."""
    since = "least(failing_since, now())" if problem else "NULL"
    statement = f"UPDATE webhooks SET problem = $2, failing_since = {since} WHERE cluster = $1"
    await connection.execute(statement, cluster, problem)


async def health(connection: Connection, cluster: str) -> Health:
    row = await connection.fetchrow("SELECT waiting, problem FROM alloclog.webhooks WHERE cluster = $1", cluster)
    return Health(*row or ())


async def limit_locks(connection: Connection) -> None:
    """For a sender's transaction: if it freezes with a row locked, a batch must not wait for long."""
    await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
