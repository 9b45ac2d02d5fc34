"""A few connections that many short readings share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self, cast

import asyncpg

from listener.model.errors import AlloclogError, UsageError
from listener.store.connection import DatabaseUnavailableError
from listener.store.database import Database
from listener.store.queries import TIME_LIMIT
from listener.store.transactions import DATABASE_ERRORS, Connection, explain

_CONNECTIONS = 4
# For the server to cancel a statement itself, which keeps the connection.
_GRACE_SECONDS = 2


class NoHistoryError(AlloclogError):
    """There is no database yet, or none that this release reads."""


class TooSlowError(AlloclogError):
    pass


class WithheldError(AlloclogError):
    """The database role may not read it."""


class Readers:
    """Use it as an asynchronous context manager."""

    def __init__(self, database: Database, seconds: float) -> None:
        self.database, self._seconds = database, seconds

    async def __aenter__(self) -> Self:
        # No setting outlives a transaction, so a connection needs no reset between its users.
        self._pool = await asyncpg.create_pool(
            min_size=0, max_size=_CONNECTIONS, connect=self._connect, reset=lambda _: asyncio.sleep(0)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.terminate()

    @contextlib.asynccontextmanager
    async def lend(self) -> AsyncIterator[Connection]:
        """The time limit holds for each statement, and for the whole loan with its wait."""
        limit = TIME_LIMIT.set(self._seconds)
        try:
            async with asyncio.timeout(self._seconds + _GRACE_SECONDS), self._pool.acquire() as connection:
                yield cast(Connection, connection)
        except (TimeoutError, asyncpg.QueryCanceledError):
            advice = "choose a shorter period, or raise web.query_seconds"
            raise TooSlowError(f"the database did not answer within {self._seconds:g} s; {advice}") from None
        except asyncpg.InsufficientPrivilegeError as error:
            raise WithheldError(f"this is withheld from the database role: {explain(error)}") from None
        except DATABASE_ERRORS as error:
            raise DatabaseUnavailableError(explain(error)) from None
        finally:
            TIME_LIMIT.reset(limit)

    async def _connect(self, *_: object, **__: object) -> Connection:
        try:
            return await self.database.connect()
        except (DatabaseUnavailableError, UsageError):
            raise
        except AlloclogError as error:
            raise NoHistoryError(str(error)) from None
