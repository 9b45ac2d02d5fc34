"""Writes derived rows, a table at a time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from listener.model import hardware, resources, rows
from listener.model.rows import Failure, Row
from listener.store.transactions import Connection, Write, WriteQueue, stamp

_encode = msgspec.json.Encoder(decimal_format="number").encode
_ENOUGH = 150
# Inside JSON, a document would have to be escaped here and parsed there.
_DOCUMENTS = "unnest($3::text[], $4::boolean[], $5::bytea[], $6::text[]) AS batch (id, stub, rank, body)"


# The catalog knows the types, which spares the second writer process the 20 MB and the half second of SQLAlchemy.
_COLUMNS = """
    SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped"""


def _in_json(name: str, stored_as: str) -> tuple[str, str]:
    """How a column travels: its type in the batch, and the expression that makes its value of that."""
    quoted = f'"{name}"'
    if stored_as == "timestamp with time zone":
        return "bigint", stamp(quoted)
    if stored_as == "bytea":
        return "text", f"decode({quoted}, 'base64')"
    return stored_as, quoted


class _Table:
    """Rows travel as one JSON array, which takes Python a tenth of the time of an array for each column."""

    def __init__(self, shape: type[Row]) -> None:
        self.name, key, _ = shape.table
        self._shape = shape
        self._key = attrgetter(*key)
        self._ranked = "rank" in shape.__struct_fields__
        self._as_arrays = shape is rows.Document
        self._statement: str | None = None

    def _statement_for(self, columns: Mapping[str, str]) -> str:
        name, key, ties_replace = self._shape.table
        fields = {field: _in_json(field, columns[field]) for field in self._shape.__struct_fields__}
        types = ", ".join(f'"{field}" {sent_as}' for field, (sent_as, _) in fields.items())
        values = ", ".join(expression for _, expression in fields.values())
        records = f"jsonb_to_recordset($3::text::jsonb) AS batch ({types})"
        batch = f"* FROM {_DOCUMENTS}" if self._as_arrays else f"{values} FROM {records}"
        changed = (*fields, "rules", "stored_at")
        changes = [f'"{field}" = excluded."{field}"' for field in changed if field in columns and field not in key]
        outranks = f"(excluded.rules, excluded.rank) {'>=' if ties_replace else '>'} (t.rules, t.rank)"
        condition = f" WHERE {outranks}" if self._ranked else ""
        return f"""
            INSERT INTO {name} AS t (cluster, rules, {", ".join(f'"{field}"' for field in fields)})
            SELECT $1, $2::smallint, {batch}
            ON CONFLICT (cluster, {", ".join(f'"{field}"' for field in key)})
            DO UPDATE SET {", ".join(changes)}{condition}"""

    async def _write(self, connection: Connection, *arguments: object) -> None:
        if self._statement is None:
            columns = await connection.fetch(_COLUMNS, self.name)
            self._statement = self._statement_for({column[0]: column[1] for column in columns})
        await connection.execute(self._statement, *arguments)

    def writing(self, connection: Connection, cluster: str, version: int, batch: Iterable[Any]) -> Write:
        distinct: dict[object, Any] = {}
        for row in batch:
            held = distinct.setdefault(key := self._key(row), row)
            if held is not row and (not self._ranked or row.rank > held.rank):
                distinct[key] = row
        if self._as_arrays:
            arguments: Iterable[object] = zip(*map(msgspec.structs.astuple, distinct.values()), strict=True)
        else:
            arguments = [_encode(list(distinct.values())).decode()]
        return partial(self._write, connection, cluster, version, *arguments)


_SHAPES: tuple[type[Row], ...] = (*rows.ROWS, *resources.ROWS, *hardware.ROWS)
_TABLES = {shape: _Table(shape) for shape in _SHAPES}
DERIVED_TABLES = (*(table.name for table in _TABLES.values()), "dossiers", "archived_facts")


class RowWriter:
    """Gathers rows by table, since a statement costs as much as twenty rows."""

    def __init__(self, connection: Connection, cluster: str, version: int, writes: WriteQueue) -> None:
        self._store = (connection, cluster, version)
        self._writes = writes
        self._gathered: defaultdict[type[Row], list[Row]] = defaultdict(list)

    def add(self, batch: Iterable[Row]) -> None:
        for row in batch:
            self._gathered[type(row)].append(row)
        self.flush(_ENOUGH)

    def flush(self, least: int = 1) -> None:
        for shape in [shape for shape, found in self._gathered.items() if len(found) >= least]:
            self._writes.add(_TABLES[shape].writing(*self._store, self._gathered.pop(shape)))


async def write_rows(connection: Connection, cluster: str, batch: Iterable[Row], version: int) -> None:
    async with WriteQueue() as writes:
        writer = RowWriter(connection, cluster, version, writes)
        writer.add(batch)
        writer.flush()


async def unknown_failures(connection: Connection, cluster: str, failures: Sequence[Failure]) -> list[Failure]:
    """Those that are not stored as failures yet."""
    if not failures:
        return []
    query = """
        SELECT n FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS f (id, allocation_id, n)
        WHERE NOT EXISTS (SELECT FROM faults WHERE cluster = $1 AND id = f.id) AND NOT EXISTS (
            SELECT FROM runs WHERE cluster = $1 AND allocation_id = f.allocation_id AND id = f.id AND is_failure)"""
    found = await connection.fetch(query, cluster, [f.id for f in failures], [f.allocation_id for f in failures])
    return [failures[row[0] - 1] for row in found]


async def retract(connection: Connection, cluster: str, *, faults: Sequence[str], sightings_of: Sequence[str]) -> None:
    if faults:
        await connection.execute("DELETE FROM faults WHERE cluster = $1 AND id = ANY($2)", cluster, faults)
    if sightings_of:
        statement = "DELETE FROM sightings WHERE cluster = $1 AND allocation_id = ANY($2)"
        await connection.execute(statement, cluster, sightings_of)


async def withdraw_failures(connection: Connection, cluster: str, ids: Sequence[str]) -> None:
    if ids:
        statement = "UPDATE signed_failures SET is_failure = false WHERE cluster = $1 AND id = ANY($2) AND is_failure"
        await connection.execute(statement, cluster, ids)


async def forget_derived(connection: Connection, cluster: str) -> None:
    for table in DERIVED_TABLES:
        await connection.execute(f"DELETE FROM {table} WHERE cluster = $1", cluster)
