"""Read-only queries over the public views."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import asyncpg
import msgspec

from listener.model.errors import AlloclogError
from listener.store.database import Connection, explain, transaction

_decode_json = msgspec.json.Decoder().decode


class Table(NamedTuple):
    columns: list[str]
    rows: Sequence[Sequence[Any]]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


async def query(connection: Connection, sql: str, *arguments: object, path: str = "alloclog, public") -> Table:
    """One statement, with `json` and `jsonb` decoded."""
    for name in ("json", "jsonb"):
        await connection.set_type_codec(name, schema="pg_catalog", encoder=_encode_json, decoder=_decode_json)
    try:
        async with transaction(connection, read_only=True, keep=True, path=path):
            statement = await connection.prepare(sql, name="")
            if len(statement.get_parameters()) != len(arguments):
                raise AlloclogError("the query has parameters such as $1; write their values in")
            rows = [tuple(row) for row in await statement.fetch(*arguments)]
            return Table([column.name for column in statement.get_attributes()], rows)
    except asyncpg.ReadOnlySQLTransactionError as error:
        raise AlloclogError(f"only queries that read are allowed: {explain(error)}") from None
    except (asyncpg.SyntaxOrAccessError, asyncpg.DataError) as error:
        hint = getattr(error, "hint", None)
        raise AlloclogError(explain(error) + (f" ({hint.partition(chr(10))[0]})" if hint else "")) from None


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


async def status(connection: Connection) -> Table:
    """A row for each stream that was ever followed, and one for a cluster that has none."""
    sql = """
        SELECT c.cluster, s.stream,
            CASE WHEN s.stream IS NOT NULL THEN coalesce(l.connected, false) END AS connected,
            CASE WHEN l.listeners > 0 THEN coalesce(round(extract(epoch FROM now() - l.spool_since), 1), 0) END
                AS lag_seconds,
            l.spool_records, l.spool_bytes,
            (SELECT max(to_at) FROM spans WHERE cluster = c.cluster AND stream = s.stream) AS complete_until,
            (SELECT count(*) FROM alloclog.gaps WHERE cluster = c.cluster AND stream = s.stream) AS gaps,
            (SELECT count(*) FROM rejects WHERE cluster = c.cluster) AS rejects,
            l.listeners, c.scheduler, coalesce(l.optional, false) AS optional,
            CASE WHEN s.stream IS NOT NULL AND l.connected IS NOT TRUE
                THEN coalesce(l.problem, 'no listener is running') END AS problem
        FROM clusters c
        LEFT JOIN (SELECT cluster, stream FROM cursors UNION SELECT cluster, stream FROM leases) s USING (cluster)
        CROSS JOIN LATERAL (
            SELECT count(*) FILTER (WHERE alive) AS listeners, bool_or(problem IS NULL AND alive) AS connected,
                bool_and(optional) AS optional, min(problem) FILTER (WHERE alive) AS problem,
                max(spool_records) AS spool_records, max(spool_bytes) AS spool_bytes,
                min(spool_since) FILTER (WHERE alive) AS spool_since
            FROM (SELECT *, alive_until > now() AS alive FROM leases
                WHERE cluster = c.cluster AND stream = s.stream) own
        ) l
        ORDER BY 1, 2"""
    return await query(connection, sql, path="alloclog_data")
