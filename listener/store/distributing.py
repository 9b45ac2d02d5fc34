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
_FUNCTIONS = """
    SELECT p.oid::regprocedure::text AS name, lanname = 'sql' AND proretset AND proconfig IS NULL AS inlined,
        NOT EXISTS (SELECT FROM pg_dist_object WHERE classid = 'pg_proc'::regclass AND objid = p.oid) AS local
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE pronamespace IN ('alloclog'::regnamespace, 'alloclog_data'::regnamespace) AND pg_has_role(proowner, 'USAGE')
    ORDER BY p.oid"""
ONE_CONNECTION = "SET LOCAL citus.multi_shard_modify_mode = 'sequential'"
"""Lets a transaction change both distributed tables and functions. Without Citus it does nothing."""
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
        await connection.execute(ONE_CONNECTION)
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
    return Spread(count, {row[0]: row[1] for row in rows})


async def catch_up(connection: Connection) -> None:
    """For a migration's transaction: where the tables are distributed, its new ones follow."""
    if await connection.fetchval(_INSTALLED) and await connection.fetchval(_DISTRIBUTED):
        await _distribute_pending(connection)


async def _require_citus(connection: Connection) -> None:
    if not await connection.fetchval(_INSTALLED):
        if await connection.fetchval("SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'citus')"):
            raise AlloclogError(
                "Citus is not in this database; have a superuser run CREATE EXTENSION citus on each node"
            )
        raise AlloclogError("this server has no Citus; set ALLOCLOG_DATABASE_URL to the coordinator of a Citus cluster")
    if connection.get_server_version().major < 18:
        # Before, an SQL function was planned without its arguments' values, which Citus needs.
        raise AlloclogError("on Citus the reports need PostgreSQL 18 or later")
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
    for function, inlined, local in await connection.fetch(_FUNCTIONS):
        if inlined:
            # Citus overlooks the tables of a function that PostgreSQL inlines, and then fails or finds no rows.
            # A function with a setting of its own is never inlined.
            await connection.execute(f"ALTER FUNCTION {function} SET jit = off")
        if local:
            await connection.execute("SELECT create_distributed_function($1::text::regprocedure)", function)
    return len(tables)
