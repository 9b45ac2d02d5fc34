"""What all SQL runs in: transactions, savepoints, the errors that they raise, and times as microseconds."""

import contextlib
from collections.abc import AsyncIterator

import asyncpg

from listener.store.connection import CONNECTION_ERRORS

Connection = asyncpg.Connection

DATABASE_ERRORS: tuple[type[Exception], ...] = (*CONNECTION_ERRORS, asyncpg.PostgresError)
BAD_DATA_ERRORS = (asyncpg.DataError, asyncpg.ProgramLimitExceededError, asyncpg.IntegrityConstraintViolationError)
"""One of the values is to blame, so trying again with the same ones can't help."""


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
    """One line. Never the error's detail, which quotes rows."""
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
