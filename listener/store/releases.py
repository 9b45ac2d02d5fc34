"""Which releases of alloclog can use a database."""

import listener
from listener.store.connection import DatabaseUnavailableError
from listener.store.transactions import Connection

HEAD = "0003"
"""The newest migration."""


class NewerSchemaError(DatabaseUnavailableError):
    """A later release has upgraded the database. As in any outage, a listener spools, until it is replaced."""


async def require_usable(connection: Connection) -> None:
    """Raise NewerSchemaError if a migration has shut this release out.

    A migration locks the table that this reads, so the answer holds until the transaction ends.
    """
    rows = await connection.fetch("SELECT oldest_release FROM alloclog_data.migrations")
    needed = max((row[0] for row in rows), key=_numbers, default="0")
    if _numbers(needed) > _numbers(listener.__version__):
        raise NewerSchemaError(f"the database needs alloclog {needed} or later, and this is {listener.__version__}")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3] if part.isdigit()]
