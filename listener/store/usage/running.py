"""The work that runs, as the stored history shows it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from datetime import datetime

from msgspec import Struct

from listener.model.times import Micros
from listener.model.usage.readings import RunSpan
from listener.store.transactions import Connection, micros, pages, stamp

_OWN_RUNS = "FROM runs r WHERE r.cluster = a.cluster AND r.allocation_id = a.id"
_STATES = f"""
    SELECT a.id, coalesce(a.namespace, ''), coalesce(a.name, ''), a.finished_at IS NULL AND a.state <> 'unknown',
        {micros(f"greatest(a.started_at, (SELECT max(r.started_at) {_OWN_RUNS}))")},
        {micros(f"(SELECT max(r.finished_at) {_OWN_RUNS} AND r.state = 'failed' AND r.started_at IS NOT NULL)")}
    FROM allocations a WHERE a.cluster = $1 AND a.started_at IS NOT NULL"""


class Running(Struct, frozen=True, gc=False):
    """The garbage collector need not visit these, of which a listener may hold 100,000."""

    id: str
    namespace: str
    name: str
    is_alive: bool
    started_at: Micros
    """Of its newest run."""
    failed_at: Micros | None
    """Of its newest failed run."""


async def last_change(connection: Connection, cluster: str) -> datetime:
    query = "SELECT coalesce(max(stored_at), 'epoch') FROM allocations WHERE cluster = $1"
    found: datetime = await connection.fetchval(query, cluster)
    return found


def unended(connection: Connection, cluster: str) -> AsyncIterator[list[Running]]:
    return _read(connection, f"{_STATES} AND a.finished_at IS NULL", cluster)


def changed(connection: Connection, cluster: str, after: datetime) -> AsyncIterator[list[Running]]:
    """Without what ended long ago, all of which an upgrade writes again."""
    query = f"{_STATES} AND a.stored_at > $2 AND (a.finished_at < now() - interval '1 hour') IS NOT TRUE"
    return _read(connection, query, cluster, after)


async def _read(connection: Connection, query: str, *arguments: object) -> AsyncIterator[list[Running]]:
    async for page in pages(connection, query, *arguments):
        yield [Running(*row) for row in page]


async def runs_of(
    connection: Connection, cluster: str, holders: Collection[str], since: Micros, *, by_name: bool
) -> dict[tuple[str, str, str], list[RunSpan]]:
    """The runs that had not ended before a time, by their namespace, their allocation's id or name, and their task."""
    holder = "a.name" if by_name else "a.id"
    query = f"""
        SELECT coalesce(a.namespace, ''), {holder}, r.task, {micros("r.started_at")}, {micros("r.finished_at")},
            a.id, r.id, coalesce((SELECT m.taken FROM measurements m
                WHERE m.cluster = r.cluster AND m.allocation_id = r.allocation_id AND m.run_id = r.id), 0)
        FROM allocations a JOIN runs r ON r.cluster = a.cluster AND r.allocation_id = a.id
        WHERE a.cluster = $1 AND {holder} = ANY($2) AND r.started_at IS NOT NULL
            AND (r.finished_at < {stamp("$3::bigint")}) IS NOT TRUE"""
    found = defaultdict(list)
    for row in await connection.fetch(query, cluster, list(holders), since):
        found[row[:3]].append(RunSpan(*row[3:]))
    return found
