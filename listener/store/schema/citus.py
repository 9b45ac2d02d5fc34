"""Spreads the tables over the workers of a Citus cluster, so that each cluster's history lies on one."""

import re
from typing import NamedTuple

from listener.model.errors import AlloclogError
from listener.store import clusters
from listener.store.tables import TALLIES
from listener.store.transactions import Connection, transaction

_FIRST = "alloclog_data.clusters"
_PENDING = f"""
    SELECT format('alloclog_data.%I', relname) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r' AND attname = 'cluster'
        AND c.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition)
    ORDER BY c.oid <> '{_FIRST}'::regclass, relname"""
_SCHEMAS = "('alloclog'::regnamespace, 'alloclog_data'::regnamespace)"
# Citus overlooks the tables of a function that PostgreSQL inlines, and then fails or finds no rows. A function with a
# setting of its own is never inlined.
_STOP_INLINING = f"""
    SELECT format('ALTER FUNCTION %s SET jit = off', p.oid::regprocedure)
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE pronamespace IN {_SCHEMAS} AND pg_has_role(proowner, 'USAGE')
        AND lanname = 'sql' AND proretset AND proconfig IS NULL"""
# Citus needs the values of a query's parameters to plan it.
_PLAN_EACH_TIME = f"""
    SELECT format('ALTER FUNCTION %s RESET plan_cache_mode', oid::regprocedure) FROM pg_proc
    WHERE pronamespace IN {_SCHEMAS} AND pg_has_role(proowner, 'USAGE')
        AND 'plan_cache_mode=force_generic_plan' = ANY (proconfig)"""
# OFFSET 0 only fixes the order of a join, and keeps Citus from sending the subquery to a worker.
_FREE_JOINS = f"""
    SELECT replace(pg_get_functiondef(oid), 'OFFSET 0', '') FROM pg_proc
    WHERE pronamespace IN {_SCHEMAS} AND pg_has_role(proowner, 'USAGE') AND prosrc LIKE '%OFFSET 0%' ORDER BY oid"""
# Citus refuses many joins to this view, which has a subquery for each row of a union, unless it can work out the
# whole view first. A CTE allows that. One server does without it, since it would keep joins from using indexes.
_ALLOW_JOINS = """
    SELECT format('CREATE OR REPLACE VIEW alloclog.failures AS WITH whole AS NOT MATERIALIZED (%s) SELECT * FROM whole',
        rtrim(definition, ';'))
    FROM pg_get_viewdef(to_regclass('alloclog.failures')) definition WHERE definition !~ '^ *WITH whole'"""
# Citus copies a function or a view to the workers when it is defined, unless it rests on a table that is still local.
_DEFINE_AGAIN = f"""
    SELECT statement FROM (
        SELECT tableoid, oid, proowner AS owner, pg_get_functiondef(oid) AS statement FROM pg_proc
        WHERE pronamespace IN {_SCHEMAS} AND prokind = 'f'
        UNION ALL
        SELECT tableoid, oid, relowner, format('CREATE OR REPLACE VIEW %s AS %s', oid::regclass, pg_get_viewdef(oid))
        FROM pg_class WHERE relnamespace IN {_SCHEMAS} AND relkind = 'v' AND reloptions IS NULL
    ) o
    WHERE pg_has_role(owner, 'USAGE') AND (tableoid, oid) NOT IN (SELECT classid, objid FROM pg_dist_object)
    ORDER BY oid"""
_DROP_TRIGGERS = """
    SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'alloclog_data'::regnamespace"""
# Lets one transaction change both distributed tables and functions.
_ONE_CONNECTION = "SET LOCAL citus.multi_shard_modify_mode = 'sequential'"
_STATEMENT = re.compile(r"(?:--[^\n]*|'[^']*'|\$\$.*?\$\$|[^;])++(?:;|\Z)", re.DOTALL)
_INSTALLED = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')"
# The first migration asks before the table exists.
_DISTRIBUTED = f"SELECT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = to_regclass('{_FIRST}'))"


class Spread(NamedTuple):
    new_tables: int
    workers: dict[str, str]
    """For each recorded cluster, the host and port that hold it."""


async def distribute(connection: Connection) -> Spread:
    """All tables or none, since Citus can't join a distributed table to a local one as the views do."""
    async with transaction(connection):
        await _require_citus(connection)
        definitions = await connection.fetch(_DEFINE_AGAIN)
    # What is older than Citus must be on the workers first: Citus fails to bring it along with a table.
    for (statement,) in definitions:
        async with transaction(connection):
            await connection.execute(statement)
    async with transaction(connection):
        await connection.execute(_ONE_CONNECTION)
        # Batches take the tables in another order, and would deadlock with this.
        for cluster, scheduler in (await clusters.select(connection)).items():
            await clusters.lock(connection, cluster, scheduler)
        await _give_up_tallies(connection)
        count = await _distribute_tables(connection)
        await _distribute_code(connection)
    async with transaction(connection):
        query = f"""
            SELECT name, nodename || ':' || nodeport FROM unnest($1::text[]) name
            JOIN pg_dist_shard_placement ON shardid = get_shard_id_for_distribution_column('{_FIRST}', name)
            ORDER BY name"""
        rows = await connection.fetch(query, list(await clusters.select(connection)))
    return Spread(count, {row[0]: row[1] for row in rows})


async def is_distributed(connection: Connection) -> bool:
    return bool(await connection.fetchval(_INSTALLED) and await connection.fetchval(_DISTRIBUTED))


async def run_migration(connection: Connection, script: str) -> None:
    """For a migration's transaction. Where the tables are distributed, its new ones follow."""
    if not await is_distributed(connection):
        await connection.execute(script)
        return
    await connection.execute(_ONE_CONNECTION)
    # Of some statements, Citus sends the workers the whole text that they came in.
    for statement in _STATEMENT.findall(script.strip()):
        if await connection.execute(statement) == "CREATE TABLE":
            await _distribute_tables(connection)  # At once, since a view on the workers can't read a local table.
    await _distribute_code(connection)


async def _require_citus(connection: Connection) -> None:
    if not await connection.fetchval(_INSTALLED):
        if await connection.fetchval("SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'citus')"):
            raise AlloclogError(
                "Citus is not in this database; have a superuser run CREATE EXTENSION citus on each node"
            )
        raise AlloclogError("this server has no Citus; set ALLOCLOG_DATABASE_URL to the coordinator of a Citus cluster")
    if connection.get_server_version().major < 18:
        # Older versions plan an SQL function without its arguments' values, which Citus needs.
        raise AlloclogError("on Citus the reports need PostgreSQL 18 or later")
    if await connection.fetchval("SELECT groupid <> 0 FROM pg_dist_local_group"):
        raise AlloclogError("this is a worker; set ALLOCLOG_DATABASE_URL to the coordinator")
    if not await connection.fetchval("SELECT count(*) FROM citus_get_active_worker_nodes()"):
        raise AlloclogError("this Citus has no workers; have a superuser add them with citus_add_node")


async def _give_up_tallies(connection: Connection) -> None:
    """Citus allows no triggers, and without them the sums would go stale."""
    if statements := await connection.fetch(_DROP_TRIGGERS):
        await connection.execute(f"TRUNCATE {', '.join(TALLIES)}")
        for (statement,) in statements:
            await connection.execute(statement)


async def _distribute_tables(connection: Connection) -> int:
    tables = [row[0] for row in await connection.fetch(_PENDING)]
    for table in tables:
        beside = "none" if table == _FIRST else _FIRST
        await connection.execute("SELECT create_distributed_table($1, 'cluster', colocate_with => $2)", table, beside)
        # Citus would leave the rows on the coordinator too, where neither retention nor `db redact` reaches them.
        await connection.execute("SELECT truncate_local_data_after_distributing_table($1)", table)
    return len(tables)


async def _distribute_code(connection: Connection) -> None:
    for query in (_STOP_INLINING, _PLAN_EACH_TIME, _FREE_JOINS, _DEFINE_AGAIN, _ALLOW_JOINS):
        for (statement,) in await connection.fetch(query):
            await connection.execute(statement)
