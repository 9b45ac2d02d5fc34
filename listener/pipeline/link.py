"""A listener's hold on the database, through outages."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from listener.store.database import DATABASE_ERRORS, Connection, Database, explain
from listener.streams.backoff import Backoff

T = TypeVar("T")
Work = Callable[[Connection], Awaitable[T]]

# A frozen connection raises nothing. The wait doubles after each timeout, so that slow work gets done in the end.
_FIRST_TIMEOUT = 20.0


class Link:
    """One connection, made again whenever it fails."""

    def __init__(self, database: Database, changed: Callable[[str | None], None] = lambda _: None) -> None:
        self._database = database
        self._changed = changed
        self._connection: Connection | None = None
        self._busy = asyncio.Lock()
        self.problem: str | None = None

    async def attempt(self, work: Work[T], timeout: float | None) -> T:
        """Raises one of DATABASE_ERRORS if the database can't do it now."""
        try:
            async with asyncio.timeout(timeout), self._busy:
                if self._connection is None or self._connection.is_closed():
                    self._connection = await self._database.connect()
                result = await work(self._connection)
        except DATABASE_ERRORS as error:
            self._note(explain(error))
            raise
        self._note(None)
        return result

    async def persist(self, work: Work[T]) -> T:
        backoff, timeout = Backoff(), _FIRST_TIMEOUT
        while True:
            try:
                return await self.attempt(work, timeout)
            except DATABASE_ERRORS as error:
                timeout = timeout * 2 if isinstance(error, TimeoutError) and self._connection else _FIRST_TIMEOUT
                self.close()
                await asyncio.sleep(backoff.pause())

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None

    def _note(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._changed(problem)
