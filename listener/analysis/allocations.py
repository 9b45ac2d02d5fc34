"""Allocations by filter."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Text, and_, cast, func, or_, select, table, text
from sqlalchemy.dialects.postgresql import JSONB

from listener.model.causes import Cause
from listener.model.errors import require_known
from listener.store.queries import Table, query
from listener.store.statements import Condition, Rows, among, column, compiled, unindexed
from listener.store.transactions import Connection

_NEWEST, _DEEPEST = 2000, 50_000
_LONG = timedelta(hours=1)
_COLUMNS = (
    *("cluster", "id", "namespace", "job", "name", "node", "state", "cause", "exit_code", "restarts"),
    *("queued_at", "started_at", "finished_at", "end_inferred", "message"),
)


@dataclass
class Filter:
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the values that it may have; none for any."""
    labels: Mapping[str, str | None] = field(default_factory=dict)
    """None for any value."""
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self) -> list[Condition]:
        """Over the columns of the view `allocations`."""
        conditions = [
            _in_state(values) if name == "state" else among(name, values) for name, values in self.columns.items()
        ]
        for name, value in self.labels.items():
            labels = column("labels")
            conditions.append(labels.bool_op("?")(name) if value is None else _holds(labels, name, value))
        if self.since:
            conditions.append(or_(column("finished_at").is_(None), column("finished_at") >= self.since))
        if self.until:
            conditions.append(column("queued_at") <= self.until)
        return conditions


def _holds(labels: ColumnElement[Any], name: str, value: str) -> Condition:
    """In the form that the index of labels can answer."""
    return labels.bool_op("@>")(cast(cast(json.dumps({name: value}), Text), JSONB))


def labels_of(typed: Iterable[str]) -> dict[str, str | None]:
    """From KEY=VALUE, or KEY for any value."""
    return {name: value if equals else None for name, equals, value in (label.partition("=") for label in typed)}


def _in_state(states: Sequence[str]) -> Condition:
    """A task may be restarted for ever without failing its allocation. That counts as `failed` too."""
    if "failed" not in states:
        return among("state", states)
    crashing = and_(
        among("job_kind", ["system"]),
        column("finished_at").is_(None),
        column("restarts") > 0,
        among("cause", [cause.value for cause in Cause if cause.is_fault and cause is not Cause.UNKNOWN]),
    )
    return or_(among("state", states), crashing)


async def require_clusters(connection: Connection, names: Sequence[str]) -> None:
    """A misspelt name must not pass for a cluster in which nothing happened."""
    if names:
        known = [row[0] for row in (await query(connection, "SELECT DISTINCT cluster FROM streams ORDER BY 1")).rows]
        require_known(names, known)


async def allocations(connection: Connection, wanted: Filter, *, at: datetime | None, limit: int | None) -> Table:
    """Newest first. With a time: those that existed then, in the state that they had."""
    return await query(connection, *compiled(await listing(connection, wanted, at=at, limit=limit)))


async def listing(connection: Connection, wanted: Filter, *, at: datetime | None, limit: int | None) -> Rows:
    """The query for `allocations`."""
    await require_clusters(connection, wanted.columns.get("cluster", ()))
    queued, finished = column("queued_at"), column("finished_at")
    source: FromClause = func.allocations_at(at) if at else table("allocations")
    chosen = select(*map(column, _COLUMNS)).where(*wanted.conditions()).limit(limit)
    if not at and (states := wanted.columns.get("state")) and set(states) <= {"pending", "running"}:
        chosen = chosen.where(finished.is_(None))  # This follows from the state, and has an index.
    if not (limit and (at or wanted.labels)):
        return chosen.select_from(source).order_by(queued.desc(), "id")

    # What is common is found soonest among the newest work, and the rest by an index. The planner can't tell which.
    newest = select(queued).select_from(table("allocations")).where(queued <= (at or wanted.until or func.now()))
    depth = _NEWEST
    while floor := (await query(connection, *compiled(newest.order_by(queued.desc()).offset(depth).limit(1)))).rows:
        recent = chosen.select_from(source).where(or_(queued >= floor[0][0], queued.is_(None)))
        recent = recent.order_by(unindexed(queued).desc(), "id")
        found = len((await query(connection, *compiled(recent))).rows)
        if found == limit:
            return recent
        if not found or (depth := depth * 2 * limit // found) > _DEEPEST:
            break
    if at:
        stayed = finished - queued > text("interval '1 hour'")
        since = at - min(_LONG, at - datetime.min.replace(tzinfo=UTC))
        chosen = chosen.where(or_(queued.between(since, at), finished.is_(None), stayed & (finished > at)))
    return chosen.select_from(source).order_by(unindexed(queued).desc(), "id")
