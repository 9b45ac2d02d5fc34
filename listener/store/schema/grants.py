"""Rights for those who only read."""

from listener.model.errors import AlloclogError
from listener.store.transactions import Connection, transaction


async def let_read(connection: Connection, role: str, *, logs: bool) -> None:
    """The views read the tables with their owner's rights, so the role needs none on those."""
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
        await connection.execute(";".join(statements))
