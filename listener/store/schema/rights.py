"""What the connection's own role may read. Call these within a transaction."""

import shlex

from listener.model.errors import AlloclogError
from listener.store.transactions import Connection


class WithheldError(AlloclogError):
    """The database role may not read it."""


async def may_read(connection: Connection, table: str, schema: str = "alloclog_data") -> bool:
    """Whether it may read any column. The catalog is asked, since a name in a closed schema can't be looked up."""
    query = """
        SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(oid, 'SELECT')
        FROM pg_class WHERE relnamespace = to_regnamespace($2) AND relname = $1"""
    return bool(await connection.fetchval(query, table, schema))


async def may_read_logs(connection: Connection) -> bool:
    return await may_read(connection, "logs", "alloclog")


async def require_revisions(connection: Connection) -> None:
    if not await may_read(connection, "revisions"):
        role = shlex.quote(await connection.fetchval("SELECT current_user"))
        command = f"alloclog db grant {role}{'' if await may_read_logs(connection) else ' --no-logs'}"
        raise WithheldError(
            f"the revisions are withheld from this database role; the history's owner allows them with `{command}`"
        )
