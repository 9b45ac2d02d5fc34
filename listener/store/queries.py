"""Read-only queries over the public views, and the pool of connections that the pages run them on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple, Self, cast

import asyncpg
import msgspec
from asyncpg.prepared_stmt import PreparedStatement

from listener.model.errors import AlloclogError, UsageError
from listener.store.connection import DatabaseUnavailableError
from listener.store.database import Database
from listener.store.schema.rights import WithheldError
from listener.store.transactions import DATABASE_ERRORS, Connection, explain, transaction

_PAGE = 20_000
_decode_json = msgspec.json.Decoder().decode

TIME_LIMIT: ContextVar[float | None] = ContextVar("time_limit", default=None)
"""In seconds, for each statement of the present task."""


class Table(NamedTuple):
    columns: list[str]
    rows: Sequence[Sequence[Any]]
    types: Mapping[str, str] = MappingProxyType({})
    """PostgreSQL's names for the types of those columns that came from a query."""

    def distinct_columns(self) -> list[str]:
        """A name that occurs again gets its position."""
        return [name if name not in self.columns[:n] else f"{name}_{n + 1}" for n, name in enumerate(self.columns)]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


async def limit_time(connection: Connection) -> None:
    """For the rest of the transaction. Only the server can enforce it: it works on for a client that has left."""
    if seconds := TIME_LIMIT.get():
        await connection.execute(f"SET LOCAL statement_timeout = {round(seconds * 1000)}")


async def query(connection: Connection, sql: str, *arguments: object, path: str = "alloclog, public") -> Table:
    """One statement, with `json` and `jsonb` decoded."""
    async with _prepared(connection, sql, len(arguments), path) as statement:
        return _table(statement, await statement.fetch(*arguments))


async def query_in_pages(connection: Connection, take: Callable[[Table], None], sql: str, *arguments: object) -> None:
    """As `query`, with bounded memory. `take` is called at least once."""
    async with _prepared(connection, sql, len(arguments), "alloclog, public") as statement:
        cursor = await statement.cursor(*arguments)
        take(_table(statement, rows := await cursor.fetch(_PAGE)))
        while len(rows) == _PAGE and (rows := await cursor.fetch(_PAGE)):
            take(_table(statement, rows))


def _table(statement: PreparedStatement, rows: Sequence[asyncpg.Record]) -> Table:
    columns = statement.get_attributes()
    types = {column.name: column.type.name for column in columns}
    return Table([column.name for column in columns], [tuple(row) for row in rows], types)


@contextlib.asynccontextmanager
async def _prepared(connection: Connection, sql: str, arguments: int, path: str) -> AsyncIterator[PreparedStatement]:
    for name in ("json", "jsonb"):
        await connection.set_type_codec(name, schema="pg_catalog", encoder=_encode_json, decoder=_decode_json)
    try:
        async with transaction(connection, read_only=True, keep=True, path=path):
            await limit_time(connection)
            statement = await connection.prepare(sql, name="")
            if len(statement.get_parameters()) != arguments:
                raise AlloclogError("the query has parameters such as $1; write their values in")
            yield statement
    except asyncpg.ReadOnlySQLTransactionError as error:
        raise AlloclogError(f"only queries that read are allowed: {explain(error)}") from None
    except (asyncpg.SyntaxOrAccessError, asyncpg.DataError) as error:
        if "multiple commands" in str(error):
            raise AlloclogError("give one query at a time") from None
        hint = getattr(error, "hint", None)
        raise AlloclogError(explain(error) + (f" ({hint.partition(chr(10))[0]})" if hint else "")) from None


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


_CONNECTIONS = 4
# For the server to cancel a statement itself, which keeps the connection.
_GRACE_SECONDS = 2


class NoHistoryError(AlloclogError):
    """There is no database yet, or none that this release reads."""


class TooSlowError(AlloclogError):
    pass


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
