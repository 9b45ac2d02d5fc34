"""The revisions that an earlier release stored, to which this release's rules have yet to be applied."""

import contextlib
from collections.abc import AsyncIterator, Collection

from listener.store.revisions import KEY, ONE, RULES, RevisionKey
from listener.store.transactions import Connection


async def take(connection: Connection, cluster: str, limit: int) -> list[RevisionKey]:
    """The next ones, which count as done when the transaction commits."""
    query = f"SELECT {KEY} FROM revisions WHERE cluster = $1 AND rules < {RULES} ORDER BY id LIMIT {limit}"
    found = [RevisionKey(*row) for row in await connection.fetch(query, cluster)]
    await connection.executemany(f"UPDATE revisions SET rules = {RULES} WHERE {ONE}", [(cluster, *k) for k in found])
    return found


async def exists(connection: Connection, cluster: str) -> bool:
    query = f"SELECT true FROM revisions WHERE cluster = $1 AND rules < {RULES} ORDER BY id LIMIT 1"
    return bool(await connection.fetchval(query, cluster))


@contextlib.asynccontextmanager
async def unannounced(connection: Connection, cluster: str, ids: Collection[str]) -> AsyncIterator[None]:
    """Under the cluster's lock: allocations that are written meanwhile keep their place among the changes."""
    began = await connection.fetchval("SELECT statement_timestamp()")
    query = "SELECT id, stored_at FROM allocations WHERE cluster = $1 AND id = ANY($2)"
    before = await connection.fetch(query, cluster, list(ids))
    yield
    statement = """
        UPDATE allocations a SET stored_at = coalesce(
            (SELECT at FROM unnest($3::text[], $4::timestamptz[]) AS before (id, at) WHERE id = a.id),
            (SELECT max(stored_at) FROM revisions r WHERE cluster = $1 AND id = a.id), stored_at)
        WHERE cluster = $1 AND stored_at >= $2"""
    await connection.execute(statement, cluster, began, [row[0] for row in before], [row[1] for row in before])
