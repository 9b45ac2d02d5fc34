"""Spreads the tables over the workers of a Citus cluster, so that each cluster's history lies on one."""

from typing import NamedTuple

from listener.model.errors import AlloclogError
from listener.store import clusters
from listener.store.database import Connection, transaction

_FIRST = "alloclog_data.clusters"
_PENDING = f"""
    SELECT format('alloclog_data.%I', relname) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r' AND attname = 'cluster'
        AND c.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition)
    ORDER BY c.oid <> '{_FIRST}'::regclass, relname"""
_INSTALLED = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')"
_DISTRIBUTED = f"SELECT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = '{_FIRST}'::regclass)"


class Spread(NamedTuple):
    new_tables: int
    workers: dict[str, str]
    """For each recorded cluster, the host and port that hold it."""


async def distribute(connection: Connection) -> Spread:
    """All tables or none, since Citus can't join a distributed table to a local one as the views do."""
    async with transaction(connection):
        await _require_citus(connection)
        # Batches take the tables in another order, and would deadlock with this.
        for cluster, scheduler in (await clusters.select(connection)).items():
            await clusters.lock(connection, cluster, scheduler)
        count = await _distribute_pending(connection)
    async with transaction(connection):
        query = f"""
            SELECT name, nodename || ':' || nodeport FROM unnest($1::text[]) name
            JOIN pg_dist_shard_placement ON shardid = get_shard_id_for_distribution_column('{_FIRST}', name)
            ORDER BY name"""
        rows = await connection.fetch(query, list(await clusters.select(connection)))
    return Spread(count, {cluster: worker for cluster, worker in rows})


async def catch_up(connection: Connection) -> None:
    """For a migration's transaction: where the tables are distributed, its new ones follow."""
    if await connection.fetchval(_INSTALLED) and await connection.fetchval(_DISTRIBUTED):
        await _distribute_pending(connection)


async def _require_citus(connection: Connection) -> None:
    if not await connection.fetchval(_INSTALLED):
        if await connection.fetchval("SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'citus')"):
            raise AlloclogError("Citus is not in this database; have a superuser run CREATE EXTENSION citus on each node")
        raise AlloclogError("this server has no Citus; set ALLOCLOG_DATABASE_URL to the coordinator of a Citus cluster")
    if not await connection.fetchval("SELECT citus_is_coordinator()"):
        raise AlloclogError("this is a worker; set ALLOCLOG_DATABASE_URL to the coordinator")
    if not await connection.fetchval("SELECT count(*) FROM citus_get_active_worker_nodes()"):
        raise AlloclogError("this Citus has no workers; have a superuser add them with citus_add_node")


async def _distribute_pending(connection: Connection) -> int:
    tables = [row[0] for row in await connection.fetch(_PENDING)]
    for table in tables:
        beside = "none" if table == _FIRST else _FIRST
        await connection.execute("SELECT create_distributed_table($1, 'cluster', colocate_with => $2)", table, beside)
        # Citus would leave the rows on the coordinator too, where neither retention nor `db redact` reaches them.
        await connection.execute("SELECT truncate_local_data_after_distributing_table($1)", table)
    return len(tables)
