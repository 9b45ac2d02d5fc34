"""Removes and rewrites primary data, for `db redact`."""

from collections.abc import Sequence
from hashlib import sha256

from listener.store import compression
from listener.store.transactions import Connection, transaction

# Besides revisions and rejects, where text from a cluster can lie that a rebuild does not replace.
_TEXTS = {"logs": ("logs", "text"), "gaps": ("spans", "gap_reason"), "streams": ("leases", "problem")}


async def delete_tombstones(connection: Connection, cluster: str, secret: str, *, dry_run: bool) -> int:
    """Delete the tombstones of pruned objects that had the secret in their name."""
    rows = await connection.fetch("SELECT id, namespace FROM tombstones WHERE cluster = $1", cluster)
    # They are matched by digest, since a server that logs statements would log the name.
    found = [sha256(own.encode()).digest() for own, namespace in rows if secret in own or secret in (namespace or "")]
    if found and not dry_run:
        # Not convert_to, which Citus refuses here.
        statement = r"""
            DELETE FROM tombstones WHERE cluster = $1
                AND sha256(decode(replace(id, E'\\', E'\\\\'), 'escape')) = ANY($2)"""
        await connection.execute(statement, cluster, found)
    return len(found)


async def replace_in_texts(connection: Connection, cluster: str, secret: str, mask: str | None) -> dict[str, int]:
    """Returns how many rows behind each view hold it. Without a mask, it only counts.

    The search is done here, since a server that logs statements would log the secret with them.
    """
    counts = {}
    for view, (table, column) in _TEXTS.items():
        counts[view] = 0
        await connection.execute(
            f"DECLARE texts CURSOR FOR SELECT ctid, {column} FROM {table} WHERE cluster = $1 AND {column} IS NOT NULL",
            cluster,
        )
        while page := await connection.fetch("FETCH 500 FROM texts"):
            found = [(cluster, place, text.replace(secret, mask or "")) for place, text in page if secret in text]
            counts[view] += len(found)
            if mask:
                await connection.executemany(
                    f"UPDATE {table} SET {column} = $3 WHERE cluster = $1 AND ctid = $2", found
                )
        await connection.execute("CLOSE texts")
    return counts


async def count_in_facts(connection: Connection, cluster: str, needles: Sequence[bytes]) -> int:
    count = 0
    for table, column, unpack in (("dossiers", "facts", compression.unpack), ("archived_facts", "value", bytes)):
        await connection.execute(f"DECLARE facts CURSOR FOR SELECT {column} FROM {table} WHERE cluster = $1", cluster)
        while page := await connection.fetch("FETCH 500 FROM facts"):
            count += sum(any(needle in facts for needle in needles) for facts in (unpack(row[0]) for row in page))
        await connection.execute("CLOSE facts")
    return count


async def sweep(connection: Connection) -> None:
    """Free the old versions of rows, and renew the planner's statistics, which quote common values."""
    query = (
        "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r'"
    )
    async with transaction(connection, path="pg_catalog"):
        tables = [row[0] for row in await connection.fetch(query)]
    await connection.execute(f"VACUUM (ANALYZE) {', '.join(tables)}")
