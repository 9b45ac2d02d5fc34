"""What each run's log says went wrong, and the signatures that failures take from that."""

from collections.abc import AsyncIterator, Collection, Sequence

from listener.model.entries import Excerpt
from listener.store.transactions import Connection

_PAGE = 2000
_COLUMNS = "run_id, allocation_id, error, text, is_real, signature"
_RUNS = "(allocation_id, run_id) IN (SELECT * FROM unnest($2::text[], $3::text[]))"
HAS_TAIL = (
    "EXISTS (SELECT FROM logs l WHERE l.cluster = $1 AND l.allocation_id = e.allocation_id AND l.run_id = e.run_id)"
)
_SIGNATURE = """coalesce((
    SELECT e.signature FROM excerpts e
    WHERE e.cluster = $1 AND e.allocation_id = s.allocation_id AND e.run_id = s.run_id), s.own_signature)"""
_TAKE_SIGNATURES = f"""
    UPDATE signed_failures s SET signature = {_SIGNATURE}
    WHERE cluster = $1 AND NOT is_final AND signature <> {_SIGNATURE} AND"""

RunKey = tuple[str, str]
"""The ids of an allocation and of one of its runs."""


async def read_tails(connection: Connection, cluster: str, runs: Collection[RunKey]) -> dict[RunKey, dict[str, str]]:
    """Each run's stored tails, by stream."""
    query = f"SELECT allocation_id, run_id, stream, text FROM logs WHERE cluster = $1 AND {_RUNS}"
    tails: dict[RunKey, dict[str, str]] = {}
    for allocation_id, run_id, stream, text in await connection.fetch(query, cluster, *zip(*runs, strict=True)):
        tails.setdefault((allocation_id, run_id), {})[stream] = text
    return tails


async def add(connection: Connection, cluster: str, excerpts: Sequence[Excerpt], *, replace: bool) -> None:
    """Without `replace`, an excerpt takes the place only of one whose text retention has removed."""
    if not excerpts:
        return
    statement = f"""
        INSERT INTO excerpts AS e (cluster, {_COLUMNS})
        SELECT DISTINCT ON (allocation_id, run_id) $1, {_COLUMNS}
        FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::boolean[], $7::text[]) AS batch ({_COLUMNS})
        ORDER BY allocation_id, run_id, text
        ON CONFLICT (allocation_id, cluster, run_id) DO UPDATE SET error = excluded.error, text = excluded.text,
            is_real = excluded.is_real, signature = excluded.signature,
            stored_at = CASE WHEN e.text IS NULL THEN excluded.stored_at ELSE e.stored_at END
        WHERE {replace} OR (e.text IS NULL AND excluded.text IS NOT NULL)"""
    values = [(e.run_id, e.allocation_id, e.error, e.text, e.is_real, e.signature) for e in excerpts]
    await connection.execute(statement, cluster, *zip(*values, strict=True))
    runs = [e.allocation_id for e in excerpts], [e.run_id for e in excerpts]
    await connection.execute(f"{_TAKE_SIGNATURES} {_RUNS}", cluster, *runs)


async def take_signatures(connection: Connection, cluster: str, failure_ids: Sequence[str]) -> None:
    """For failures that were just written: their logs may have been stored first."""
    await connection.execute(f"{_TAKE_SIGNATURES} id = ANY($2)", cluster, failure_ids)


async def read_page(
    connection: Connection, cluster: str, after: Sequence[str], limit: int, *, outliving: bool
) -> list[Excerpt]:
    """With `outliving`, only those whose tails are gone, which makes them primary data."""
    condition = f"NOT {HAS_TAIL}" if outliving else "true"
    query = f"""
        SELECT {_COLUMNS} FROM excerpts e
        WHERE cluster = $1 AND (allocation_id, cluster, run_id) > ($2, $1, $3) AND {condition}
        ORDER BY allocation_id, cluster, run_id LIMIT $4"""
    return [Excerpt(*row) for row in await connection.fetch(query, cluster, *after, limit)]


async def read(connection: Connection, cluster: str, *, outliving: bool = True) -> AsyncIterator[list[Excerpt]]:
    after = ("", "")
    while page := await read_page(connection, cluster, after, _PAGE, outliving=outliving):
        yield page
        after = (page[-1].allocation_id, page[-1].run_id)
