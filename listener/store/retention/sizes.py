"""How much room the history takes.

PostgreSQL's files keep their size after a DELETE, and later rows reuse the room. So this weighs the rows that exist,
in a sample of each table's pages.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Column, Table

from listener.store.schema.citus import is_distributed
from listener.store.schema.rights import may_read
from listener.store.tables import OF_CLUSTERS, TABLES
from listener.store.transactions import Connection, transaction

_ROW_HEADER, _ENTRY_HEADER, _INDEX_FILL = 28, 16, 0.7
_GLANCE_PAGES = 200


Layout = dict[str, int]
"""How many pages each table has."""


class Size(NamedTuple):
    bytes: int
    revisions: int


async def read_layout(connection: Connection) -> Layout:
    # A coordinator's own tables are empty shells.
    function = "citus_relation_size" if await is_distributed(connection) else "pg_relation_size"
    query = f"""
        SELECT name, {function}(name::regclass) / current_setting('block_size')::bigint FROM unnest($1::text[]) name"""
    return {row[0]: row[1] for row in await connection.fetch(query, OF_CLUSTERS)}


async def measure(connection: Connection, pages: int, layout: Layout | None = None) -> dict[str, Size]:
    """For each cluster, from about so many pages of each table."""
    weights: Counter[str] = Counter()
    revisions: Counter[str] = Counter()
    for table, length in (layout or await read_layout(connection)).items():
        share = min(1, pages / max(length, 1))
        query = f"""
            SELECT cluster, sum({_row_bytes(TABLES[table])})::float8, count(*)
            FROM {table} TABLESAMPLE SYSTEM ({100 * share:.8f}) REPEATABLE (0) GROUP BY cluster"""
        for cluster, total, count in await connection.fetch(query):
            weights[cluster] += round(total / share)
            revisions[cluster] += round(count / share) if table == "revisions" else 0
    return {cluster: Size(weight, revisions[cluster]) for cluster, weight in weights.items()}


def _row_bytes(table: Table) -> str:
    """SQL for the room that a row takes, with its entries in the indexes that hold every row."""
    whole = [index.columns for index in table.indexes if index.dialect_options["postgresql"]["where"] is None]
    indexes = [columns for columns in (table.primary_key.columns, *whole) if len(columns)]

    def widths(columns: Iterable[Column[Any]]) -> str:
        return "".join(f' + coalesce(pg_column_size("{column.name}"), 0)' for column in columns)

    entries = f"{len(indexes) * _ENTRY_HEADER}{''.join(map(widths, indexes))}"
    return f"{_ROW_HEADER}{widths(table.columns)} + ({entries}) / {_INDEX_FILL}"


async def time_of(connection: Connection, clusters: list[str], after: datetime, count: int) -> datetime | None:
    """By when so many more revisions of these clusters had been stored."""
    query = """
        SELECT stored_at FROM revisions WHERE stored_at > $2 AND cluster = ANY($1)
        ORDER BY stored_at OFFSET $3 LIMIT 1"""
    found: datetime | None = await connection.fetchval(query, clusters, after, count)
    return found


async def by_cluster(connection: Connection) -> dict[str, tuple[int, int]]:
    """Each one's size, and the part of it stored in the last day. Nothing for a role from `db grant`."""
    async with transaction(connection, read_only=True):
        if not await may_read(connection, "allocations"):
            return {}
        measured = await measure(connection, _GLANCE_PAGES)
        query = "SELECT cluster, count(*) FROM revisions WHERE stored_at > now() - interval '1 day' GROUP BY cluster"
        recent = {row[0]: row[1] for row in await connection.fetch(query)}
    return {
        cluster: (size, round(size * min(recent.get(cluster, 0) / max(revisions, 1), 1)))
        for cluster, (size, revisions) in measured.items()
    }
