"""Many queries over the public views, all of one moment."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec

from listener.model.errors import AlloclogError
from listener.store.transactions import Connection, transaction

Record = TypeVar("Record", bound=msgspec.Struct)


def columns(record: type[msgspec.Struct]) -> str:
    """The fields without a default are the view's columns; the others are worked out afterwards."""
    return ", ".join(field.name for field in msgspec.structs.fields(record) if field.required)


class Snapshot:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def rows(self, sql: str, *arguments: object) -> list[dict[str, Any]]:
        return [dict(row) for row in await self.connection.fetch(sql, *arguments)]

    async def value(self, sql: str, *arguments: object) -> Any:
        return await self.connection.fetchval(sql, *arguments)

    async def all(self, record: type[Record], source: str, *arguments: object) -> list[Record]:
        """`source` is all that follows FROM."""
        return await self.records(record, f"SELECT {columns(record)} FROM {source}", *arguments)

    async def records(self, record: type[Record], sql: str, *arguments: object) -> list[Record]:
        return [record(**row) for row in await self.rows(sql, *arguments)]

    async def first(self, record: type[Record], source: str, *arguments: object) -> Record | None:
        return next(iter(await self.all(record, f"{source} LIMIT 1", *arguments)), None)


async def scheduler_of(views: Snapshot, cluster: str) -> str | None:
    scheduler: str | None = await views.value("SELECT scheduler FROM streams WHERE cluster = $1 LIMIT 1", cluster)
    return scheduler


@contextlib.asynccontextmanager
async def snapshot(connection: Connection) -> AsyncIterator[Snapshot]:
    await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=_encode, decoder=msgspec.json.decode)
    refusal = None
    async with transaction(connection, read_only=True, keep=True, path="alloclog"):
        try:
            yield Snapshot(connection)
        except AlloclogError as error:
            # Raised inside the transaction, a mere unknown name would cost the caller its connection.
            refusal = error
    if refusal:
        raise refusal


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
