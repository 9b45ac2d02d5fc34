"""The summary of each measured run."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from listener.model.entries import Measurement
from listener.model.times import to_datetime
from listener.model.usage.summaries import Figures, figures, merged
from listener.model.words import MemoryKind
from listener.store.transactions import Connection, micros

_PAGE = 2000
_FIELDS = Measurement.__struct_fields__
_READ = ", ".join(micros(name) if name.endswith("_at") else name for name in _FIELDS)
_COLUMNS = (*_FIELDS, *Figures._fields)
_WRITE = f"""
    INSERT INTO measurements (cluster, {", ".join(_COLUMNS)})
    VALUES ($1, {", ".join(f"${number}" for number, _ in enumerate(_COLUMNS, 2))})
    ON CONFLICT (allocation_id, cluster, run_id)
    DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _COLUMNS[2:])}"""


async def add(connection: Connection, cluster: str, summaries: Sequence[Measurement]) -> None:
    """Merges them with those that are stored. Call it under the cluster's lock."""
    if not summaries:
        return
    query = f"""
        SELECT {_READ} FROM measurements WHERE cluster = $1 AND allocation_id = ANY($2) AND run_id = ANY($3)"""
    allocations, runs = {each.allocation_id for each in summaries}, {each.run_id for each in summaries}
    rows = await connection.fetch(query, cluster, list(allocations), list(runs))
    stored = {(each.allocation_id, each.run_id): each for each in map(_summary, rows)}
    wanted = dict(stored)
    for summary in summaries:
        key = summary.allocation_id, summary.run_id
        wanted[key] = merged(wanted[key], summary) if key in wanted else summary
    changed = [(cluster, *_values(each), *figures(each)) for key, each in wanted.items() if each != stored.get(key)]
    await connection.executemany(_WRITE, changed)


async def read(connection: Connection, cluster: str) -> AsyncIterator[list[Measurement]]:
    query = f"""
        SELECT {_READ} FROM measurements WHERE cluster = $1 AND (allocation_id, cluster, run_id) > ($2, $1, $3)
        ORDER BY allocation_id, cluster, run_id LIMIT {_PAGE}"""
    after = ("", "")
    while page := [_summary(row) for row in await connection.fetch(query, cluster, *after)]:
        yield page
        after = (page[-1].allocation_id, page[-1].run_id)


def _summary(row: Any) -> Measurement:
    summary = Measurement(*row)
    summary.memory_kind = MemoryKind(summary.memory_kind)
    return summary


def _values(summary: Measurement) -> list[object]:
    return [to_datetime(getattr(summary, name)) if name.endswith("_at") else getattr(summary, name) for name in _FIELDS]
