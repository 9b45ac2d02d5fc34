"""Runs database work, reconnecting and retrying while PostgreSQL is down."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from listener.store.database import Database
from listener.store.transactions import Connection, OutageError, explain, is_outage
from listener.streams.tasks import Backoff

T = TypeVar("T")
Work = Callable[[Connection], Awaitable[T]]

# A frozen connection raises nothing. The wait doubles after each timeout, so that slow work gets done in the end.
_FIRST_TIMEOUT = 20.0


class ReconnectingConnection:
    """One connection, made again whenever it fails."""

    def __init__(self, database: Database, changed: Callable[[], None] = lambda: None) -> None:
        self.database = database
        self._changed = changed
        self._connection: Connection | None = None
        self._busy = asyncio.Lock()
        self.problem: str | None = None

    async def attempt(self, work: Work[T], timeout: float | None, *, quietly: bool = False) -> T:
        """Raises OutageError if the database can't do it now, and then sets `problem`, unless `quietly`."""
        try:
            async with asyncio.timeout(timeout), self._busy:
                result = await self._do(work)
        except Exception as error:
            if not is_outage(error):
                raise
            if not quietly:
                self._note(explain(error))
            raise OutageError(explain(error)) from error
        self._note(None)
        return result

    async def persist(self, work: Work[T]) -> T:
        backoff, timeout = Backoff(), _FIRST_TIMEOUT
        while True:
            try:
                return await self.attempt(work, timeout)
            except OutageError as outage:
                timeout = timeout * 2 if isinstance(outage.__cause__, TimeoutError) else _FIRST_TIMEOUT
                await asyncio.sleep(backoff.pause())

    async def _do(self, work: Work[T]) -> T:
        try:
            if self._connection is None or self._connection.is_closed():
                self._connection = await self.database.connect()
            return await work(self._connection)
        except BaseException:
            # After a failover, only a new connection finds the new primary.
            self.close()
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None

    def _note(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._changed()
