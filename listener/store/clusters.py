"""Which clusters are recorded, how far, and who is recording them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from listener.model.checkpoint import Checkpoint, Lease, is_future
from listener.model.cluster_rules import ClusterRules, newest, rules_in
from listener.model.dossier import Rules
from listener.model.entries import RULES_VERSION, Identity, Progress, Statement
from listener.model.errors import UsageError, require_known
from listener.model.times import Micros
from listener.store.releases import require_usable
from listener.store.spans import withdraw_future
from listener.store.transactions import Connection, micros, stamp

CHANNEL = "alloclog"
"""Notified, with the cluster's name, when a batch commits."""
_LOCK_CLASS = 0x616C6C6F
# A listener that froze with a lock must not hold up the others for long.
_NO_IDLING = "SELECT set_config('idle_in_transaction_session_timeout', '30s', true)"
# A session that froze in the middle of a statement counts as active, so none of PostgreSQL's timeouts ends it.
_STALLED_SECONDS = 15
_END_STALLED_WRITERS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity a
    WHERE datname = current_database() AND usename = current_user
        AND application_name = current_setting('application_name')
        AND state = 'active' AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{{}} s'
        AND (backend_xid IS NOT NULL OR EXISTS (
            SELECT FROM pg_locks l WHERE l.pid = a.pid AND locktype = 'advisory' AND classid = {_LOCK_CLASS}))"""
_REGISTERED = "SELECT scheduler, epoch, rules, rule_changes, statements FROM clusters WHERE cluster = $1"
_decode_statements = msgspec.msgpack.Decoder(tuple[Statement, ...]).decode


class Registered(NamedTuple):
    epoch: int
    rules: int
    """The version of the rules whose dossiers are in use. It is an earlier one until an upgrade has built the new."""
    wanted: int
    """The version that is due. A release with new rules raises it, and so does each change of the operator's own."""
    statements: tuple[Statement, ...]

    @property
    def own(self) -> ClusterRules:
        return rules_in(self.statements)

    def bound(self, rules: Rules) -> Rules:
        """A scheduler's rules, with the operator's own."""
        return rules._replace(own=self.own)


async def lock(connection: Connection, cluster: str, scheduler: str) -> Registered:
    """Keep other writers of this cluster out until the transaction ends."""
    await lock_name(connection, cluster)
    return await register(connection, cluster, scheduler)


async def lock_name(connection: Connection, cluster: str) -> None:
    """As `lock`, for work that must not bring back a cluster that was forgotten meanwhile."""
    key = f"{_LOCK_CLASS}, hashtext($1)"
    if not await connection.fetchval(f"{_NO_IDLING}, pg_try_advisory_xact_lock({key})", cluster, column=1):
        await end_stalled_writers(connection)
        await connection.execute(f"SELECT pg_advisory_xact_lock({key})", cluster)
    await require_usable(connection)


async def end_stalled_writers(connection: Connection) -> None:
    """Free the locks of alloclog's own sessions whose connection has died without a word."""
    await connection.execute(f"{_NO_IDLING}; {_END_STALLED_WRITERS.format(_STALLED_SECONDS)}")


async def has_kept_waiting(connection: Connection, seconds: float) -> bool:
    """Whether another session has waited so long for a lock that this transaction holds."""
    query = """
        SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted
            AND waitstart < clock_timestamp() - $1 * interval '1 second'
            AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))"""
    return bool(await connection.fetchval(query, seconds))


async def register(connection: Connection, cluster: str, scheduler: str) -> Registered:
    while (known := await connection.fetchrow(_REGISTERED, cluster)) is None:
        statement = "INSERT INTO clusters (cluster, scheduler, rules) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        await connection.execute(statement, cluster, scheduler, RULES_VERSION)
    if known["scheduler"] != scheduler:
        raise UsageError(
            f"the name {cluster!r} belongs to a {known['scheduler']} cluster; choose another with --cluster"
        )
    return _registered(*known[1:])


async def find(connection: Connection, cluster: str) -> Registered | None:
    known = await connection.fetchrow(_REGISTERED, cluster)
    return _registered(*known[1:]) if known else None


def _registered(epoch: int, rules: int, changes: int, statements: bytes | None) -> Registered:
    return Registered(epoch, rules, RULES_VERSION + changes, _decode_statements(statements) if statements else ())


async def add_statements(
    connection: Connection, cluster: str, known: Registered, offered: Sequence[Statement]
) -> Registered:
    """Under the cluster's lock. If they change the rules of a cluster that has history, an upgrade becomes due."""
    now = known._replace(statements=tuple(newest(known.statements, offered)))
    if now == known:
        return known
    query = "SELECT true FROM revisions WHERE cluster = $1 ORDER BY stored_at DESC LIMIT 1"
    if now.own != known.own and await connection.fetchval(query, cluster):
        now = now._replace(wanted=now.wanted + 1)
    statement = "UPDATE clusters SET statements = $2, rule_changes = $3 WHERE cluster = $1"
    await connection.execute(statement, cluster, msgspec.msgpack.encode(now.statements), now.wanted - RULES_VERSION)
    return now


async def announce(connection: Connection, cluster: str) -> None:
    await connection.execute(f"SELECT pg_notify('{CHANNEL}', $1)", cluster)


async def select(connection: Connection, wanted: Collection[str] = ()) -> dict[str, str]:
    """The scheduler of each wanted cluster, or of all."""
    known = {row[0]: row[1] for row in await connection.fetch("SELECT cluster, scheduler FROM clusters ORDER BY 1")}
    require_known(wanted, known)
    return {name: known[name] for name in wanted or known}


async def hold_identity(connection: Connection, cluster: str) -> None:
    """Lock the cluster's identity until the transaction ends. Unlike `lock`, this waits for no ordinary batch."""
    await connection.execute(_NO_IDLING)
    await connection.execute("SELECT FROM clusters WHERE cluster = $1 FOR UPDATE", cluster)


async def set_identity(connection: Connection, cluster: str, identity: Identity) -> None:
    statement = """
        UPDATE clusters SET epoch = $2, lineage = $3, marks = $4
        WHERE cluster = $1 AND (epoch < $2 OR (epoch = $2 AND cardinality($4::text[]) > 0))"""
    await connection.execute(statement, cluster, identity.epoch, identity.lineage, identity.marks)


async def add_mask_key(connection: Connection, cluster: str, key_id: str) -> list[str]:
    """Returns the other keys that have masked this cluster's secrets."""
    await connection.execute(_NO_IDLING)
    statement = """
        UPDATE clusters SET mask_keys = array_append(array_remove(mask_keys, $2), $2) WHERE cluster = $1
        RETURNING array_remove(mask_keys, $2)"""
    return list(await connection.fetchval(statement, cluster, key_id))


async def identity_of(connection: Connection, cluster: str) -> Identity:
    known = await connection.fetchrow("SELECT marks, epoch, lineage FROM clusters WHERE cluster = $1", cluster)
    return Identity(*known) if known else Identity()


async def checkpoint(connection: Connection, cluster: str) -> Checkpoint:
    identity = await identity_of(connection, cluster)
    query = f"""
        SELECT c.stream, cursor, {micros("coalesce(s.from_at, until)")}, {micros("until")} FROM cursors c
        LEFT JOIN spans s ON (s.cluster, s.stream) = (c.cluster, c.stream) AND until BETWEEN s.from_at AND s.to_at
        WHERE c.cluster = $1 AND epoch = $2"""
    streams = {
        stream: Progress(stream, cursor, since, until, epoch=identity.epoch)
        for stream, cursor, since, until in await connection.fetch(query, cluster, identity.epoch)
    }
    return Checkpoint(identity, streams)


async def add_progress(connection: Connection, cluster: str, pieces: Sequence[Progress]) -> None:
    """Join each piece to the spans that it touches, whichever listener proved them, and keep the furthest cursor."""
    spans = f"""
        WITH piece AS (SELECT {stamp("$3::bigint")} AS from_at, {stamp("$4::bigint")} AS to_at, $5::text AS gap_reason),
        touched AS (
            DELETE FROM spans s USING piece p
            WHERE s.cluster = $1 AND s.stream = $2 AND s.from_at <= p.to_at AND s.to_at >= p.from_at
            RETURNING s.from_at, s.to_at, s.gap_reason)
        INSERT INTO spans (cluster, stream, from_at, to_at, gap_reason)
        SELECT $1, $2, min(from_at), max(to_at), (array_agg(gap_reason ORDER BY from_at, gap_reason))[1]
        FROM (TABLE touched UNION ALL TABLE piece) joined"""
    cursors = f"""
        INSERT INTO cursors AS t (cluster, stream, epoch, until, cursor) VALUES ($1, $2, $3, {stamp("$4::bigint")}, $5)
        ON CONFLICT (cluster, stream) DO UPDATE SET
            epoch = excluded.epoch, until = excluded.until, cursor = excluded.cursor
        WHERE (excluded.epoch, excluded.until) >= (t.epoch, t.until)"""
    for piece in pieces:
        reason = await withdraw_future(connection, cluster, piece) if piece.cursor else piece.gap_reason
        await connection.execute(spans, cluster, piece.stream, piece.since, piece.until, reason)
        if piece.cursor:
            await connection.execute(cursors, cluster, piece.stream, piece.epoch, piece.until, piece.cursor)


async def is_behind(connection: Connection, cluster: str, committed: Mapping[str, tuple[int, Micros]]) -> bool:
    """Whether a cursor is short of an epoch and a time that its stream was stored up to.

    A cursor moves back only from a time in the future, so such times are left out.
    """
    query = f"SELECT stream, epoch, {micros('until')} FROM cursors WHERE cluster = $1"
    found = {stream: (epoch, until) for stream, epoch, until in await connection.fetch(query, cluster)}
    return any(found.get(stream, (-1, 0)) < place for stream, place in committed.items() if not is_future(place[1]))


async def read_spans(connection: Connection, cluster: str) -> list[Progress]:
    query = f"""
        SELECT stream, '', {micros("from_at")}, {micros("to_at")}, gap_reason FROM spans
        WHERE cluster = $1 ORDER BY stream, from_at"""
    return [Progress(*row) for row in await connection.fetch(query, cluster)]


async def renew(connection: Connection, cluster: str, lease: Lease, seconds: float) -> None:
    """Say that a listener is alive for so much longer, by the database's clock. Zero says that it has stopped."""
    await connection.execute(_NO_IDLING)
    await connection.execute(
        """DELETE FROM leases WHERE cluster = $1
            AND (listener = $2 AND stream <> ALL($3) OR alive_until < now() - interval '1 day')""",
        cluster,
        lease.listener,
        list(lease.streams),
    )
    statement = f"""
        INSERT INTO leases
            (cluster, listener, alive_until, spool_records, spool_bytes, spool_since, stream, problem, optional)
        SELECT $1, $2, now() + $3 * interval '1 second', $4, $5, {stamp("$6::bigint")}, *
        FROM unnest($7::text[], $8::text[], $9::boolean[])
        ON CONFLICT (cluster, stream, listener) DO UPDATE SET
            alive_until = excluded.alive_until, problem = excluded.problem, optional = excluded.optional,
            spool_records = excluded.spool_records, spool_bytes = excluded.spool_bytes,
            spool_since = excluded.spool_since"""
    states = lease.streams.values()
    arrays = list(lease.streams), [state.problem for state in states], [state.optional for state in states]
    await connection.execute(statement, cluster, lease.listener, seconds, *lease.backlog, *arrays)
    if not seconds or any(state.problem is None for state in states):
        statement = "UPDATE clusters SET claimed_by = NULL, claimed_until = NULL WHERE cluster = $1 AND claimed_by = $2"
        await connection.execute(statement, cluster, lease.listener)


async def note_claim(connection: Connection, cluster: str, listener: str, seconds: float) -> None:
    """Give a listener a lease on the name before it has any stream. Its first connected stream takes over."""
    statement = """
        UPDATE clusters SET claimed_by = $2, claimed_until = now() + $3 * interval '1 second' WHERE cluster = $1"""
    await connection.execute(statement, cluster, listener, seconds)


async def rival_lease(connection: Connection, cluster: str, listener: str) -> Micros | None:
    """The end of the latest lease that another connected listener holds on the name, if any."""
    query = f"""
        SELECT {micros("max(until)")} FROM (
            SELECT listener, alive_until FROM leases WHERE cluster = $1 AND problem IS NULL
            UNION ALL SELECT claimed_by, claimed_until FROM clusters WHERE cluster = $1) held (listener, until)
        WHERE listener <> $2 AND until > now()"""
    until: Micros | None = await connection.fetchval(query, cluster, listener)
    return until
