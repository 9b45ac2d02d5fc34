"""Allocations by filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from listener.model.errors import require_known
from listener.store.queries import Table, query
from listener.store.transactions import Connection

_COLUMNS = """cluster, id, namespace, job, name, node, state, cause, exit_code, restarts, queued_at, started_at,
    finished_at, end_inferred, message"""


@dataclass
class Filter:
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the values that it may have; none for any."""
    labels: Mapping[str, str | None] = field(default_factory=dict)
    """None for any value."""
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self, arguments: list[object]) -> str:
        """SQL over the columns of `allocations`, whose arguments are appended to those given."""

        def bind(value: object) -> str:
            arguments.append(value)
            return f"${len(arguments)}"

        conditions = [
            f"{column} = {bind(values[0])}" if len(values) == 1 else f"{column} = ANY({bind(values)})"
            for column, values in self.columns.items()
            if values
        ]
        for name, value in self.labels.items():
            conditions.append(f"labels ? {bind(name)}" if value is None else f"labels ->> {bind(name)} = {bind(value)}")
        if self.since:
            conditions.append(f"(finished_at IS NULL OR finished_at >= {bind(self.since)})")
        if self.until:
            conditions.append(f"queued_at <= {bind(self.until)}")
        return " AND ".join(conditions) or "true"


async def require_clusters(connection: Connection, names: Sequence[str]) -> None:
    """A misspelt name must not pass for a cluster in which nothing happened."""
    if names:
        known = [row[0] for row in (await query(connection, "SELECT DISTINCT cluster FROM streams ORDER BY 1")).rows]
        require_known(names, known)


async def allocations(connection: Connection, wanted: Filter, *, at: datetime | None, limit: int | None) -> Table:
    """Newest first. With a time: those that existed then, in the state that they had."""
    await require_clusters(connection, wanted.columns.get("cluster", ()))
    arguments: list[object] = [limit, at] if at else [limit]
    source = "allocations_at($2)" if at else "allocations"
    where = wanted.conditions(arguments)
    if not at and (states := wanted.columns.get("state")) and set(states) <= {"pending", "running"}:
        where += " AND finished_at IS NULL"  # No index has the state, and this follows from it.
    sql = f"SELECT {_COLUMNS} FROM {source} WHERE {where} ORDER BY queued_at DESC, id LIMIT $1"
    return await query(connection, sql, *arguments)
