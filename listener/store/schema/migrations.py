"""Runs Alembic. Slow to import, so that happens only when there is something to apply."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import asyncpg
from alembic import command, op
from alembic.config import Config
from sqlalchemy import Connection, NullPool, Text, column, text, values
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

import listener
from listener.children import receive
from listener.model.causes import Cause
from listener.store.connection import connect as connect_to
from listener.store.releases import HEAD
from listener.store.schema import citus
from listener.store.statements import DIALECT

# In the wheel the migrations lie inside the package; in a checkout, beside it.
_PACKAGE = Path(listener.__file__).parent
DIRECTORY = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"
_LOCK = 0x616C6C6F636C6F67  # "alloclog"
# Everyone queues behind a statement that waits for a table. Under deadlock_timeout, so that the migration gives way.
_LOCK_WAIT = "500ms"
_RETRY_SECONDS = 1
PATIENCE_SECONDS = 120


def configuration() -> Config:
    config = Config()
    config.set_main_option("script_location", str(DIRECTORY).replace("%", "%%"))
    return config


async def migrate(connect: Callable[[], Awaitable[asyncpg.Connection]]) -> None:
    """All in one transaction, under a lock: of several processes that start at once, one does the work."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return await _attempt(connect)
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            if time.monotonic() > deadline:
                raise asyncpg.LockNotAvailableError(
                    "the upgrade changed nothing, since a long transaction keeps using the history; "
                    "look for it in pg_stat_activity"
                ) from None
            await asyncio.sleep(_RETRY_SECONDS)


def main() -> None:
    """As a process of its own, which is sent the database's URL."""
    asyncio.run(migrate(partial(connect_to, receive(str))))


async def _attempt(connect: Callable[[], Awaitable[asyncpg.Connection]]) -> None:
    engine = create_async_engine("postgresql+asyncpg://", async_creator=connect, poolclass=NullPool)
    try:
        async with engine.begin() as connection:
            await connection.run_sync(_upgrade)
    except DBAPIError as error:
        # Callers tell faults apart by asyncpg's own classes.
        raise (error.orig and error.orig.__cause__) or error from None
    finally:
        await engine.dispose()


def _upgrade(connection: Connection) -> None:
    connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))
    connection.execute(text(f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'"))
    # Asked first, since even IF NOT EXISTS needs the right to create schemas, and an administrator may have made them.
    for schema in ("alloclog", "alloclog_data"):
        if connection.scalar(text(f"SELECT to_regnamespace('{schema}')")) is None:
            connection.execute(text(f"CREATE SCHEMA {schema}"))
    connection.execute(text("SET LOCAL search_path = alloclog_data"))
    connection.execute(
        text("CREATE TABLE IF NOT EXISTS migrations (name text PRIMARY KEY, oldest_release text NOT NULL)")
    )
    if connection.scalar(text("SELECT coalesce(max(name), '') FROM migrations")) < HEAD:
        # Every writer reads this table first, so none is halfway through a batch, and the next sees the new schema.
        connection.execute(text("LOCK TABLE migrations"))
        config = configuration()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        define_views(connection)


def apply(name: str, *, oldest_release: str) -> None:
    """For a migration: run its SQL files, and record the oldest release that can use the database afterwards."""
    connection = op.get_bind()
    for script in sorted((DIRECTORY / "sql" / name).glob("*.sql")):
        _run(connection, script.read_text(encoding="utf-8"))
    connection.execute(text("INSERT INTO migrations VALUES (:name, :oldest)"), {"name": name, "oldest": oldest_release})


def define_views(connection: Connection) -> None:
    """Create or replace today's views, functions and triggers, on today's tables."""
    columns = (column(name, Text) for name in ("cause", "blame", "description"))
    causes = values(*columns).data([(str(cause), cause.row.blame, cause.row.description) for cause in Cause])
    rows = causes.compile(dialect=DIALECT, compile_kwargs={"literal_binds": True})
    _run(connection, f"CREATE OR REPLACE VIEW alloclog.causes (cause, blame, description) AS {rows}")
    for script in sorted((DIRECTORY / "schema").glob("*.sql")):
        _run(connection, script.read_text(encoding="utf-8"), on_citus=not script.stem.endswith("triggers"))


def _run(connection: Connection, script: str, *, on_citus: bool = True) -> None:
    async def run(raw: asyncpg.Connection) -> None:
        if on_citus or not await citus.is_distributed(raw):
            await citus.run_migration(raw, script)

    connection.connection.dbapi_connection.run_async(run)  # type: ignore[union-attr]
