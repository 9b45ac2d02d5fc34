"""The end of a cluster: closing its history, or deleting it."""

from collections import Counter
from typing import NamedTuple

from listener.model.errors import AlloclogError
from listener.model.times import Micros
from listener.store.tables import OF_CLUSTERS
from listener.store.transactions import Connection, micros


class End(NamedTuple):
    """Where a cluster's history stops."""

    at: Micros
    position: int
    kinds: list[str]
    """The kinds of which some objects are still believed to exist."""


async def require_unfollowed(connection: Connection, cluster: str) -> None:
    query = "SELECT count(DISTINCT listener) FROM leases WHERE cluster = $1 AND alive_until > now()"
    if count := await connection.fetchval(query, cluster):
        raise AlloclogError(
            f"{cluster} is being followed by {count} listener{'s' * (count > 1)}; stop {'them' if count > 1 else 'it'} "
            "first, or take the cluster out of the config"
        )


async def end_of(connection: Connection, cluster: str, epoch: int) -> End:
    query = f"""
        SELECT coalesce({micros("greatest(max(observed_at), (SELECT max(to_at) FROM spans WHERE cluster = $1))")}, 0),
            coalesce(max(position) FILTER (WHERE epoch = $2), 0),
            ARRAY(SELECT DISTINCT expected FROM dossiers WHERE cluster = $1 AND expected IS NOT NULL ORDER BY 1)
        FROM revisions WHERE cluster = $1"""
    return End(*await connection.fetchrow(query, cluster, epoch) or ())


async def open_ends(connection: Connection, cluster: str) -> Counter[str]:
    query = """
        SELECT (SELECT count(*) FROM allocations WHERE cluster = $1 AND finished_at IS NULL) AS allocation,
            (SELECT count(*) FROM instances WHERE cluster = $1 AND active) AS "job instance",
            (SELECT count(*) FROM alloclog.nodes WHERE cluster = $1 AND valid_to IS NULL) AS node,
            (SELECT count(*) FROM proofs WHERE cluster = $1 AND next_at IS NULL AND NOT retired) AS stream
        FROM clusters WHERE cluster = $1"""
    return Counter(dict((await connection.fetchrow(query, cluster) or {}).items()))


async def end_streams(connection: Connection, cluster: str, epoch: int) -> None:
    """See the view `proofs`. The epoch is the one in which the cluster ended."""
    statement = """
        INSERT INTO spans (cluster, stream, from_at, to_at, gap_reason)
        SELECT cluster, stream, to_at + interval '1 microsecond', to_at + interval '1 microsecond', 'retired'
        FROM proofs WHERE cluster = $1 AND next_at IS NULL AND NOT retired"""
    await connection.execute(statement, cluster)
    # The epoch that retiring opens is no restore: what was pruned stays so.
    statement = """
        UPDATE tombstones SET epoch = (SELECT epoch FROM clusters WHERE cluster = $1)
        WHERE cluster = $1 AND epoch = $2"""
    await connection.execute(statement, cluster, epoch)
    for table in ("cursors", "leases"):
        await connection.execute(f"DELETE FROM {table} WHERE cluster = $1", cluster)


async def forget(connection: Connection, cluster: str, *, dry_run: bool) -> Counter[str]:
    """Rows by table."""
    counts: Counter[str] = Counter()
    for table in OF_CLUSTERS:
        if dry_run:
            counts[table] = await connection.fetchval(f"SELECT count(*) FROM {table} WHERE cluster = $1", cluster)
        else:
            status = await connection.execute(f"DELETE FROM {table} WHERE cluster = $1", cluster)
            counts[table] = int(status.split()[-1])
    return counts
