"""Which allocations were written since a reader last looked. It needs only the public views."""

import contextlib
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import asyncpg

from listener.store.clusters import CHANNEL
from listener.store.queries import query
from listener.store.transactions import Connection, transaction


class Mark(NamedTuple):
    """A place in one cluster's changes. Its batches take turns, so none can commit behind a place that was read."""

    stored_at: datetime
    allocation_id: str | None = None
    """None for the end of all that share the time."""


async def listen(connection: Connection, wake: Callable[[], None]) -> None:
    """Only a hint: through a pooler that shares sessions, no notification may ever come."""
    with contextlib.suppress(asyncpg.PostgresError):  # A standby refuses, and so do some poolers.
        await connection.add_listener(CHANNEL, lambda *_: wake())


async def latest(connection: Connection) -> tuple[datetime, dict[str, Mark]]:
    """The database's time, and the end of each cluster's changes."""
    async with transaction(connection, read_only=True, path="alloclog"):
        now = await connection.fetchval("SELECT now()")
        rows = await connection.fetch("SELECT cluster, stored_at FROM last_changes WHERE stored_at IS NOT NULL")
    return now, {cluster: Mark(stored_at) for cluster, stored_at in rows}


async def after(
    connection: Connection, cluster: str, mark: Mark | None, limit: int, conditions: Callable[[list[object]], str]
) -> tuple[list[dict[str, Any]], Mark | None]:
    """Of the next so many changed allocations, those that meet the conditions; and the place reached, if any.

    Each has its own transitions, as `states` and `times`.
    """
    arguments: list[object] = [cluster, mark and mark.stored_at, mark and mark.allocation_id, limit]
    # Hanging all on the cluster's own row lets Citus send the query to the one worker.
    sql = f"""
        SELECT c.stored_at, c.allocation_id, a.*
        FROM last_changes home
        CROSS JOIN LATERAL (
            SELECT stored_at, allocation_id FROM changes
            WHERE cluster = home.cluster AND stored_at >= coalesce($2::timestamptz, '-infinity')
                AND ($2 IS NULL OR stored_at > $2 OR allocation_id > $3)
            ORDER BY stored_at, allocation_id LIMIT $4
        ) c
        LEFT JOIN LATERAL (
            SELECT cluster, id, namespace, job, name, node, state, cause, exit_code, restarts, message, t.*
            FROM allocations own, LATERAL (
                SELECT array_agg(to_state ORDER BY step) AS states, array_agg(at ORDER BY step) AS times
                FROM transitions WHERE cluster = own.cluster AND allocation_id = own.id AND task IS NULL) t
            WHERE cluster = home.cluster AND id = c.allocation_id AND {conditions(arguments)} OFFSET 0
        ) a ON true
        WHERE home.cluster = $1
        ORDER BY c.stored_at, c.allocation_id"""
    rows = (await query(connection, sql, *arguments)).dicts()
    reached = Mark(rows[-1]["stored_at"], rows[-1]["allocation_id"] if len(rows) == limit else None) if rows else None
    return [row for row in rows if row["id"] is not None], reached
