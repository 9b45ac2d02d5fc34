"""A few connections that many short readings share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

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
    def __init__(self, database: Database, seconds: float) -> None:
        self.database, self._seconds = database, seconds
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._idle: list[Connection] = []

    @contextlib.asynccontextmanager
    async def lend(self) -> AsyncIterator[Connection]:
        """The time limit holds for each statement, and for the whole loan with its wait."""
        limit = TIME_LIMIT.set(self._seconds)
        try:
            async with asyncio.timeout(self._seconds + _GRACE_SECONDS), self._turns:
                connection = await self._take()
                try:
                    yield connection
                except asyncio.CancelledError:
                    connection.terminate()
                    raise
                finally:
                    self._idle.append(connection)
        except (TimeoutError, asyncpg.QueryCanceledError):
            advice = "choose a shorter period, or raise web.query_seconds"
            raise TooSlowError(f"the database did not answer within {self._seconds:g} s; {advice}") from None
        except asyncpg.InsufficientPrivilegeError as error:
            raise WithheldError(f"this is withheld from the database role: {explain(error)}") from None
        except DATABASE_ERRORS as error:
            raise DatabaseUnavailableError(explain(error)) from None
        finally:
            TIME_LIMIT.reset(limit)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _take(self) -> Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        try:
            return await self.database.connect()
        except (DatabaseUnavailableError, UsageError):
            raise
        except AlloclogError as error:
            raise NoHistoryError(str(error)) from None
