"""What all SQL runs in: transactions, savepoints, their errors, and the queue that overlaps writing with work."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Self, TypeVar

import asyncpg

from listener.store.connection import CONNECTION_ERRORS

Connection = asyncpg.Connection

DATABASE_ERRORS: tuple[type[Exception], ...] = (*CONNECTION_ERRORS, asyncpg.PostgresError)
BAD_DATA_ERRORS = (asyncpg.DataError, asyncpg.ProgramLimitExceededError, asyncpg.IntegrityConstraintViolationError)
"""Errors that one of the values caused, so that trying again with the same ones can't help."""


class OutageError(Exception):
    """The database can't do the work now, and may later. The text says why."""


def is_outage(error: BaseException) -> bool:
    """Whether waiting or an administrator can mend it. Any other error of the database is a fault of alloclog's own."""
    if isinstance(error, asyncpg.InterfaceError):  # asyncpg raises this for a wrong use of itself too.
        return "closed" in str(error)
    # While a dump is being restored, tables and rights come and go.
    missing = asyncpg.InsufficientPrivilegeError, asyncpg.UndefinedTableError, asyncpg.InvalidSchemaNameError
    return isinstance(error, (*CONNECTION_ERRORS, *missing))


def explain(error: BaseException) -> str:
    """The error in one line, without PostgreSQL's detail, which quotes rows."""
    if isinstance(error, TimeoutError):
        return "the database did not answer in time"
    return str(getattr(error, "message", None) or error).strip().partition("\n")[0] or type(error).__name__


@contextlib.asynccontextmanager
async def transaction(
    connection: Connection, *, read_only: bool = False, keep: bool = False, path: str = "alloclog_data"
) -> AsyncIterator[None]:
    """Every statement runs in one of these, and no setting outlives it, so a pooler may sit in between.

    After a failure the connection is dropped unless `keep` is set: a rollback would hang on a frozen one.
    """
    try:
        mode = "ISOLATION LEVEL REPEATABLE READ READ ONLY" if read_only else "ISOLATION LEVEL READ COMMITTED"
        await connection.execute(f"BEGIN {mode}; SET LOCAL search_path = {path}; SET LOCAL jit = off")
        yield
        await connection.execute("COMMIT")
    except BaseException as error:
        if keep and isinstance(error, asyncpg.PostgresError) and not connection.is_closed():
            await connection.execute("ROLLBACK")
        else:
            with contextlib.suppress(asyncpg.InterfaceError):  # A pool takes back a connection that has died.
                connection.terminate()
        raise


@contextlib.asynccontextmanager
async def savepoint(connection: Connection) -> AsyncIterator[None]:
    """Undoes its statements after a failure that leaves the connection usable."""
    await connection.execute("SAVEPOINT attempt")
    try:
        yield
    except Exception as error:
        if isinstance(error, CONNECTION_ERRORS):
            raise
        await connection.execute("ROLLBACK TO attempt; RELEASE attempt")
        raise
    await connection.execute("RELEASE attempt")


def stamp(micros: str) -> str:
    """SQL for the timestamptz of a bigint expression."""
    return f"('epoch'::timestamptz + {micros} * interval '1 microsecond')"


def micros(moment: str) -> str:
    """SQL for the bigint of a timestamptz expression."""
    return f"(extract(epoch FROM {moment}) * 1000000)::bigint"


_PAGE = 1000
T = TypeVar("T")
Write = Callable[[], Awaitable[object]]


def parts(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


async def pages(connection: Connection, query: str, *arguments: object) -> AsyncIterator[list[asyncpg.Record]]:
    """The rows of a query that can have too many to hold at once. It needs a transaction."""
    statement = await connection.prepare(query, name="")  # One with a name would stay in a pooler's session.
    cursor = await statement.cursor(*arguments)
    while page := await cursor.fetch(_PAGE):
        yield page


class WriteQueue:
    """Writes are done one after another. The caller must `finish` them before using the connection itself."""

    def __init__(self) -> None:
        self._waiting: deque[Write] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """After an error too, the connection is free again on the way out, so that a savepoint can be rolled back."""
        if error is None or isinstance(error, Exception):
            await self.finish()
        elif self._writer:
            self._writer.cancel()
            self._writer.add_done_callback(lambda writer: writer.cancelled() or writer.exception())

    def add(self, *writes: Write) -> None:
        self._waiting += writes
        # After a failure nothing more is written, and `finish` raises it.
        if self._writer is None or (self._writer.done() and not self._writer.exception()):
            self._writer = asyncio.create_task(self._write())

    async def let_run(self) -> None:
        """Let the writes go on: one turn of the loop reads the database's answer, and the next acts on it."""
        if self._writer and not self._writer.done():
            await asyncio.sleep(0)
        await asyncio.sleep(0)

    async def finish(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            await writer

    async def _write(self) -> None:
        while self._waiting:
            await self._waiting.popleft()()
