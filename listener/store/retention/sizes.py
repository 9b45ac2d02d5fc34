"""How much room the history takes.

PostgreSQL's files keep their size after a DELETE, and later rows reuse the room. So this weighs the rows that exist,
in a sample of each table's pages.
"""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from listener.store.schema.citus import is_distributed
from listener.store.transactions import Connection, transaction

_ROW_HEADER, _ENTRY_HEADER, _INDEX_FILL = 28, 16, 0.7
_GLANCE_PAGES = 200
_TABLES = """
    SELECT relname, {}(c.oid) / current_setting('block_size')::bigint,
        ARRAY(SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        ARRAY(SELECT quote_ident(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            WHERE indrelid = c.oid AND attnum = ANY (indkey) AND indpred IS NULL),
        (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indpred IS NULL)
    FROM pg_class c WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r'
        AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'cluster')
    ORDER BY relname"""


Layout = list[tuple[str, int, list[str], list[str], int]]
"""Of each table: its name, pages, columns, the columns of its indexes, and how many those are."""


class Size(NamedTuple):
    bytes: int
    revisions: int


async def tables(connection: Connection) -> list[str]:
    """All that hold clusters' data."""
    return [row[0] for row in await connection.fetch(_TABLES.format("pg_relation_size"))]


async def read_layout(connection: Connection) -> Layout:
    # A coordinator's own tables are empty shells.
    function = "citus_relation_size" if await is_distributed(connection) else "pg_relation_size"
    return [tuple(row) for row in await connection.fetch(_TABLES.format(function))]


async def measure(connection: Connection, pages: int, layout: Layout | None = None) -> dict[str, Size]:
    """For each cluster, from about so many pages of each table."""
    weights: Counter[str] = Counter()
    revisions: Counter[str] = Counter()
    for table, length, columns, indexed, indexes in layout or await read_layout(connection):
        share = min(1, pages / max(length, 1))
        weight = (
            f"{_ROW_HEADER} + {_widths(columns)} + ({indexes * _ENTRY_HEADER} + {_widths(indexed)}) / {_INDEX_FILL}"
        )
        query = f"""
            SELECT cluster, sum({weight})::float8, count(*)
            FROM {table} TABLESAMPLE SYSTEM ({100 * share:.8f}) REPEATABLE (0) GROUP BY cluster"""
        for cluster, total, count in await connection.fetch(query):
            weights[cluster] += round(total / share)
            revisions[cluster] += round(count / share) if table == "revisions" else 0
    return {cluster: Size(weight, revisions[cluster]) for cluster, weight in weights.items()}


def _widths(columns: list[str]) -> str:
    return " + ".join(f"coalesce(pg_column_size({column}), 0)" for column in columns) or "0"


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
        if not await connection.fetchval("SELECT has_schema_privilege('alloclog_data', 'USAGE')"):
            return {}
        measured = await measure(connection, _GLANCE_PAGES)
        query = "SELECT cluster, count(*) FROM revisions WHERE stored_at > now() - interval '1 day' GROUP BY cluster"
        recent = {row[0]: row[1] for row in await connection.fetch(query)}
    return {
        cluster: (size, round(size * min(recent.get(cluster, 0) / max(revisions, 1), 1)))
        for cluster, (size, revisions) in measured.items()
    }
