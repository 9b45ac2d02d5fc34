"""Read-only queries over the public views."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import asyncpg
import msgspec

from listener.model.errors import AlloclogError
from listener.store.transactions import Connection, explain, transaction

_decode_json = msgspec.json.Decoder().decode

TIME_LIMIT: ContextVar[float | None] = ContextVar("time_limit", default=None)
"""In seconds, for each statement of the present task."""


class Table(NamedTuple):
    columns: list[str]
    rows: Sequence[Sequence[Any]]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


async def limit_time(connection: Connection) -> None:
    """For the rest of the transaction. Only the server can enforce it: it works on for a client that has left."""
    if seconds := TIME_LIMIT.get():
        await connection.execute(f"SET LOCAL statement_timeout = {round(seconds * 1000)}")


async def query(connection: Connection, sql: str, *arguments: object, path: str = "alloclog, public") -> Table:
    """One statement, with `json` and `jsonb` decoded."""
    for name in ("json", "jsonb"):
        await connection.set_type_codec(name, schema="pg_catalog", encoder=_encode_json, decoder=_decode_json)
    try:
        async with transaction(connection, read_only=True, keep=True, path=path):
            await limit_time(connection)
            statement = await connection.prepare(sql, name="")
            if len(statement.get_parameters()) != len(arguments):
                raise AlloclogError("the query has parameters such as $1; write their values in")
            rows = [tuple(row) for row in await statement.fetch(*arguments)]
            return Table([column.name for column in statement.get_attributes()], rows)
    except asyncpg.ReadOnlySQLTransactionError as error:
        raise AlloclogError(f"only queries that read are allowed: {explain(error)}") from None
    except (asyncpg.SyntaxOrAccessError, asyncpg.DataError) as error:
        if "multiple commands" in str(error):
            raise AlloclogError("give one query at a time") from None
        hint = getattr(error, "hint", None)
        raise AlloclogError(explain(error) + (f" ({hint.partition(chr(10))[0]})" if hint else "")) from None


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
