"""Rights for those who only read."""

import re

import asyncpg

from listener.model.errors import AlloclogError
from listener.store.schema import citus
from listener.store.transactions import Connection, savepoint, transaction

SEARCH_PATH = '"$user", public, alloclog'
"""PostgreSQL's default comes first, so that no name changes its meaning for the role."""

# The tables that `history` and `export` read, each with the columns that they need if those are not all. So the
# redactions, the ids of mask keys and the dossiers' facts stay closed. A migration that adds a column which the two
# commands read must grant it to the roles that have the others.
_REVISIONS = {
    "revisions": "(cluster, id, kind, epoch, position, form, digest, lineage, live, rules, observed_at, payload)",
    "dictionaries": "(cluster, digest, content)",
    "dossiers": "(cluster, subject)",
    "clusters": "(cluster, scheduler, marks, epoch, lineage, rules, rule_changes, statements)",
    "rejects": "",
    "spans": "",
    "missing_logs": "",
    "measurements": "",
}
_LOGS = {"logs": "", "excerpts": ""}


async def let_read(connection: Connection, role: str, *, logs: bool, revisions: bool = True) -> bool:
    """Replaces an earlier grant. Returns whether the role's search path could be set too.

    The views read the tables with their owner's rights, so only `revisions` gives the role any on those.
    """
    async with transaction(connection):
        found = await connection.fetchrow(
            """SELECT quote_ident(rolname) AS reader, quote_ident(current_database()) AS database,
                nspowner::regrole::text AS owner, pg_has_role(nspowner, 'USAGE') AS may_grant,
                pg_has_role(r.oid, nspowner, 'USAGE') AS has_more,
                has_database_privilege(r.oid, current_database(), 'CONNECT') AS may_connect
            FROM pg_roles r, pg_namespace WHERE rolname = $1 AND nspname = 'alloclog'""",
            role,
        )
        if found is None:
            raise AlloclogError(f"there is no role {role!r}; create it first, with CREATE ROLE … LOGIN")
        if not found["may_grant"]:
            raise AlloclogError(f"only {found['owner']}, who owns the views, can grant rights on them")
        if found["has_more"]:
            raise AlloclogError(f"{role} is a superuser or owns the history, so it can't be limited to the views")
        reader = found["reader"]
        statements = [
            f"GRANT USAGE ON SCHEMA alloclog TO {reader}",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA alloclog TO {reader}",
            f"ALTER DEFAULT PRIVILEGES FOR ROLE {found['owner']} IN SCHEMA alloclog GRANT SELECT ON TABLES TO {reader}",
        ]
        if not logs:
            statements.append(f"REVOKE SELECT ON alloclog.logs FROM {reader}")
        if not found["may_connect"]:
            statements.append(f"GRANT CONNECT ON DATABASE {found['database']} TO {reader}")
        # On Citus a reader needs all tables, which an administrator grants or not.
        if not await citus.is_distributed(connection):
            tables = (_REVISIONS | _LOGS if logs else _REVISIONS) if revisions else {}
            statements += _only_tables(reader, tables)
        await connection.execute(";".join(statements))
        return await _set_search_path(connection, reader, found["database"])


def _only_tables(reader: str, tables: dict[str, str]) -> list[str]:
    statements = [f"REVOKE SELECT ON {', '.join(_REVISIONS | _LOGS)} FROM {reader}"]
    if tables:
        statements.append(f"GRANT USAGE ON SCHEMA alloclog_data TO {reader}")
    return statements + [f"GRANT SELECT {columns} ON {table} TO {reader}" for table, columns in tables.items()]


async def _set_search_path(connection: Connection, reader: str, database: str) -> bool:
    """In this database only. Just a superuser or the role's administrator may do that."""
    query = """
        SELECT setting FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE setrole IN (0, $1::text::regrole) AND starts_with(setting, 'search_path=')
            AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setrole DESC, setdatabase DESC LIMIT 1"""
    if own := await connection.fetchval(query, reader):
        return "alloclog" in re.split(r"[=, ]+", own)
    try:
        async with savepoint(connection):
            await connection.execute(f"ALTER ROLE {reader} IN DATABASE {database} SET search_path = {SEARCH_PATH}")
    except asyncpg.InsufficientPrivilegeError:
        return False
    return True
