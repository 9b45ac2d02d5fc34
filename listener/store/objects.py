"""Finds stored objects by what only their payloads tell."""

from listener.store import dictionaries
from listener.store.database import Connection


async def first_payloads(connection: Connection, cluster: str, kind: str) -> dict[str, bytes]:
    """By id, for a kind that has few objects. The dossiers list them, since no index of the revisions does."""
    query = """
        SELECT r.id, r.payload FROM dossiers d
        CROSS JOIN LATERAL (
            SELECT id, payload FROM revisions
            WHERE id = substr(d.subject, length($2) + 2) AND cluster = d.cluster AND kind = $2
            ORDER BY epoch, position, form LIMIT 1) r
        WHERE d.cluster = $1 AND d.subject > $2 || '/' AND d.subject < $2 || '0'"""
    rows = await connection.fetch(query, cluster, kind)
    payloads = await dictionaries.unpack(connection, cluster, [row["payload"] for row in rows])
    return {row["id"]: payload for row, payload in zip(rows, payloads, strict=True)}
