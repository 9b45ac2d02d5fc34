"""Which allocations were written since a reader last looked. It needs only the public views."""

import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import asyncpg
from sqlalchemy import literal_column, or_, select, table, text, true

from listener.store.clusters import CHANNEL
from listener.store.queries import query
from listener.store.statements import Condition, column, compiled
from listener.store.transactions import Connection, transaction

_SHOWN = "cluster id namespace job name node state cause exit_code restarts message states times"
_ALLOCATION = select(*map(column, _SHOWN.split())).select_from(
    text("""allocations own, LATERAL (
        SELECT array_agg(to_state ORDER BY step) AS states, array_agg(at ORDER BY step) AS times
        FROM transitions WHERE cluster = own.cluster AND allocation_id = own.id AND task IS NULL) t""")
)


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
    connection: Connection, cluster: str, mark: Mark | None, limit: int, conditions: Sequence[Condition]
) -> tuple[list[dict[str, Any]], Mark | None]:
    """Of the next so many changed allocations, those that meet the conditions; and the place reached, if any.

    Each has its own transitions, as `states` and `times`.
    """
    stored_at, own_id = column("stored_at"), column("allocation_id")
    # Every part refers to the cluster's own row, which lets Citus send the whole query to the one worker.
    home, at_home = table("last_changes").alias("home"), column("cluster") == literal_column("home.cluster")
    changes = select(stored_at, own_id).select_from(table("changes")).where(at_home)
    if mark:
        later = [] if mark.allocation_id is None else [own_id > mark.allocation_id]
        changes = changes.where(stored_at >= mark.stored_at, or_(stored_at > mark.stored_at, *later))
    page = changes.order_by(stored_at, own_id).limit(limit).lateral("page")
    chosen = _ALLOCATION.where(at_home, column("id") == literal_column("page.allocation_id"), *conditions)
    allocation = chosen.offset(0).lateral("allocation")
    rows_of = select(page, allocation).select_from(home.join(page, true()).outerjoin(allocation, true()))
    statement = rows_of.where(literal_column("home.cluster") == cluster).order_by(*page.c)
    rows = (await query(connection, *compiled(statement))).dicts()
    reached = Mark(rows[-1]["stored_at"], rows[-1]["allocation_id"] if len(rows) == limit else None) if rows else None
    return [row for row in rows if row["id"] is not None], reached
