"""What storing needs to keep secrets out: the redacted strings, the specs that logs are masked by, and the key ids."""

import hashlib
from collections.abc import Collection

from listener.model.entries import Redaction
from listener.store.transactions import Connection


async def add_redactions(connection: Connection, redactions: Collection[Redaction]) -> None:
    await connection.executemany(
        "INSERT INTO redactions (sealed, digest) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        [(each.sealed, hashlib.sha256(each.sealed).digest()) for each in redactions],
    )


async def read_redactions(connection: Connection) -> list[Redaction]:
    return [Redaction(sealed) for (sealed,) in await connection.fetch("SELECT sealed FROM redactions ORDER BY digest")]


async def specs_of(connection: Connection, cluster: str, allocation_ids: Collection[str]) -> dict[str, list[str]]:
    """For each allocation, its own masked documents and that of its job's version."""
    query = """
        SELECT a.id, array_agg(d.body) FROM allocations a
        JOIN documents d ON d.cluster = a.cluster AND d.id = ANY(ARRAY[a.id, a.job_version_id])
        WHERE a.cluster = $1 AND a.id = ANY($2) GROUP BY a.id"""
    return {row[0]: row[1] for row in await connection.fetch(query, cluster, list(allocation_ids))}


async def is_foreign_key(connection: Connection, cluster: str, key_id: str) -> bool:
    """Whether listeners have masked this cluster's secrets, and none of them with this key."""
    known = await connection.fetchval("SELECT mask_keys FROM clusters WHERE cluster = $1", cluster)
    return bool(known) and key_id not in known
