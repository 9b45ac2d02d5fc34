"""The database that a command works on: the private one, or any by URL."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

import asyncpg

from listener.children import Child
from listener.model.errors import AlloclogError
from listener.store.connection import DatabaseUnavailableError, connect, describe
from listener.store.private import PrivateServer
from listener.store.private.builds import find_programs
from listener.store.private.disk import Space
from listener.store.releases import HEAD, require_usable
from listener.store.schema.rights import may_read
from listener.store.transactions import Connection, explain, transaction

_VIEW_OF_HEAD = "alloclog.upgrades"


class IncompatibleDatabaseError(AlloclogError):
    """No retry will make this database usable."""


class Database:
    def __init__(self, url: str | None, data_dir: Path, *, writes: bool) -> None:
        self._url = url
        self._private = None if url else PrivateServer(data_dir)
        self._data_dir = data_dir
        self._writes = writes
        self.name = describe(url) if url else f"the private database in {data_dir}"
        self.linger = 0.0
        """For how many seconds the private server should outlast this process."""
        self.migrated = False
        self.creates_apart = False
        """Whether another process creates the schema, since a listener would keep Alembic's 20 MB for good."""
        self._creating = asyncio.Lock()
        self._migrating: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._migrating and self._migrating.cancel():
            await asyncio.wait([self._migrating])
        if self._private:
            await self._private.release(linger=self.linger)

    async def url(self) -> str:
        return await self._private.url(create=self._writes) if self._private else self._url or ""

    def space(self) -> Space | None:
        """Of the private database's disk. Another server's disk can't be seen from here."""
        return self._private.space() if self._private else None

    def disk_problem(self) -> str | None:
        space = self.space()
        return space.problem() if space else None

    def require_room(self) -> None:
        """Call it before each write that can make the database grow."""
        if problem := self.disk_problem():
            raise DatabaseUnavailableError(problem)

    def spool_problem(self, directory: Path, paused: bool) -> str | None:
        """A spool on the same disk may use a quarter of the reserve, which gives the operator time before a gap."""
        space = self.space() if self._private and self._private.shares_disk_with(directory) else None
        return space.problem(1 if paused else 0.75) if space else None

    async def shrink(self, connection: Connection) -> None:
        """After pruning: if the private database's disk is nearly full, gives the freed room back to it."""
        if self._private and (space := self.space()) and space.is_tight:
            await self._private.shrink(connection)

    async def connect(self) -> Connection:
        """A new connection. It may reach another database than the last one, so the schema is checked each time."""
        connection = await self._connect()
        try:
            await self._prepare(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    @contextlib.asynccontextmanager
    async def session(self, *, check: bool = True) -> AsyncIterator[Connection]:
        """A connection for a command that gives up, with one clear line, if the database does."""
        try:
            connection = await (self.connect() if check else self._connect())
            try:
                yield connection
            finally:
                connection.terminate()
        except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise AlloclogError(f"{self.name}: {explain(error)}") from None

    async def examine(self) -> str:
        """Whether a listener could record here, without creating anything. Raises AlloclogError if not."""
        if self._private and not self._private.exists():
            return f"{self.name} will be created, with the programs in {find_programs(self._data_dir / 'postgres')}"
        async with self.session(check=False) as connection, transaction(connection):
            found = await connection.fetchrow(
                """SELECT current_setting('transaction_read_only')::boolean AS read_only,
                    to_regnamespace('alloclog_data') IS NOT NULL AS has_schema,
                    CASE WHEN to_regnamespace('alloclog_data') IS NULL
                        THEN has_database_privilege(current_database(), 'CREATE')
                        ELSE has_schema_privilege('alloclog_data', 'USAGE') END AS allowed"""
            )
            is_reader = await may_read(connection, "revisions") and not await may_read(connection, "migrations")
            major = connection.get_server_version().major
        assert found is not None
        if found["read_only"]:
            raise AlloclogError(f"{self.name} is read-only; name the primary")
        if is_reader or not found["allowed"]:
            needed = "the owner of the schema alloclog_data" if found["has_schema"] else "CREATE on the database"
            raise AlloclogError(f"{self.name}: the role has too few rights; it needs {needed}")
        if found["has_schema"]:
            async with self.session(check=False) as connection:
                await self._is_current(connection)
        return f"{self.name} is writable, PostgreSQL {major}"

    async def _connect(self) -> Connection:
        return await connect(await self.url())

    async def _prepare(self, connection: Connection) -> None:
        current = await self._is_current(connection)
        if current:
            return
        if not self._writes and current is None:
            raise IncompatibleDatabaseError(
                f"{self.name} holds no history yet; start with `alloclog run` or `alloclog import`"
            )
        if not self._writes and not await _may_migrate(connection):
            raise IncompatibleDatabaseError(
                f"{self.name} is from an older release; run `alloclog db upgrade` as its owner, on the primary"
            )
        if not self._writes and await _has_listener(connection):
            raise IncompatibleDatabaseError(
                f"an older release is recording into {self.name}; stop its listeners, and run `alloclog db upgrade`"
            )
        if current is None and self.creates_apart:
            async with self._creating:
                await self._create_apart()
            current = await self._is_current(connection)
        if not current:
            from listener.store.schema.migrations import migrate

            if current is None:
                await migrate(self._connect)
            else:
                # A large database takes longer than a caller waits, and a migration that is cut off starts over.
                if not self._migrating or self._migrating.done():
                    self._migrating = asyncio.create_task(migrate(self._connect))
                await asyncio.shield(self._migrating)
        self.migrated = True

    async def _create_apart(self) -> None:
        """It only saves memory, and is tried once. If it fails, this process tries, and can say what is wrong."""
        if not self.creates_apart:
            return
        url = await self.url()
        with contextlib.suppress(OSError):
            child = await Child.start("listener.store.schema.migrations", logs=False)
            try:
                child.send(url)
                await child.process.wait()
            finally:
                self.creates_apart = False
                await child.stop()

    async def _is_current(self, connection: Connection) -> bool | None:
        """None if it has no schema yet. A newer schema is fine unless it says otherwise."""
        if (encoding := connection.get_settings().server_encoding) not in ("UTF8", "SQL_ASCII"):
            raise IncompatibleDatabaseError(f"{self.name} has the encoding {encoding}; create one with UTF8")
        try:
            async with transaction(connection, read_only=True, keep=True):
                newest = await connection.fetchval("SELECT coalesce(max(name), '') FROM alloclog_data.migrations")
                await require_usable(connection)
        except (asyncpg.UndefinedTableError, asyncpg.InvalidSchemaNameError):
            return None
        except asyncpg.InsufficientPrivilegeError:
            if self._writes:
                raise
            # A role from `db grant` can't see the migrations, and the views only ever gain columns.
            async with transaction(connection, read_only=True):
                return bool(await connection.fetchval("SELECT to_regclass($1) IS NOT NULL", _VIEW_OF_HEAD))
        return bool(newest >= HEAD)


async def _may_migrate(connection: Connection) -> bool:
    """Not as a superuser either: the new tables would be that role's, and closed to the listeners."""
    query = """
        SELECT tableowner = current_user AND NOT pg_is_in_recovery()
            AND NOT current_setting('default_transaction_read_only')::boolean
        FROM pg_tables WHERE schemaname = 'alloclog_data' AND tablename = 'migrations'"""
    async with transaction(connection, read_only=True):
        return bool(await connection.fetchval(query))


async def _has_listener(connection: Connection) -> bool:
    async with transaction(connection, read_only=True):
        return bool(await connection.fetchval("SELECT count(*) FROM leases WHERE alive_until > now()"))
