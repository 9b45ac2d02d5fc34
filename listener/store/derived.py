"""Writes derived rows, a table at a time."""

import typing
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any

import msgspec

from listener.model import hardware, resources, rows
from listener.model.rows import Failure, Row
from listener.store.database import Connection
from listener.store.sqltime import stamp

_encode = msgspec.json.Encoder(decimal_format="number").encode
_PLAIN = {bool: "boolean", int: "bigint", bytes: "bytea", Decimal: "numeric"}


def _json(value: object) -> str | None:
    return None if value is None else _encode(value).decode()


def _array(addresses: list[str]) -> str:
    return "{" + ",".join(addresses) + "}"


def _column(name: str, annotation: Any) -> tuple[str, str, Callable[[Any], object] | None]:
    """How a field travels: its array's type, the expression that makes the column's value, and what prepares it."""
    shapes = typing.get_args(annotation) if type(None) in typing.get_args(annotation) else (annotation,)
    shape, quoted = typing.get_origin(shapes[0]) or shapes[0], f'"{name}"'
    if name in ("at", "scheduled_for", "valid_from", "valid_to") or name.endswith("_at"):
        return "bigint", stamp(quoted), None
    if name == "addresses":
        return "text", f"{quoted}::inet[]", _array
    if shape in (dict, list):
        return "text", f"{quoted}::jsonb", _json
    return _PLAIN.get(shape, "text"), quoted, None


class _Table:
    def __init__(self, shape: type[Row]) -> None:
        name, key, stamped, ties_replace = shape.table
        fields = {field.name: _column(field.name, field.type) for field in msgspec.structs.fields(shape)}
        self.name = name
        self._key = attrgetter(*key)
        self._ranked = "rank" in fields
        self._prepare = [prepare for _, _, prepare in fields.values()]
        columns = ", ".join(f'"{field}"' for field in fields)
        arrays = ", ".join(f"${n}::{array}[]" for n, (array, _, _) in enumerate(fields.values(), 2))
        changes = [f'"{field}" = excluded."{field}"' for field in fields if field not in key]
        condition = f" WHERE excluded.rank {'>=' if ties_replace else '>'} t.rank" if self._ranked else ""
        self._statement = f"""
            INSERT INTO {name} AS t (cluster, {columns})
            SELECT $1, {", ".join(expression for _, expression, _ in fields.values())}
            FROM unnest({arrays}) AS batch ({columns})
            ON CONFLICT (cluster, {", ".join(f'"{field}"' for field in key)})
            DO UPDATE SET {", ".join(changes + ["stored_at = excluded.stored_at"] * stamped)}{condition}"""

    async def write(self, connection: Connection, cluster: str, batch: Iterable[Any]) -> None:
        distinct: dict[object, Any] = {}
        for row in batch:
            held = distinct.setdefault(key := self._key(row), row)
            if held is not row and (not self._ranked or row.rank > held.rank):
                distinct[key] = row
        columns = zip(*map(msgspec.structs.astuple, distinct.values()), strict=True)
        arrays = [list(map(prepare, c)) if prepare else c for prepare, c in zip(self._prepare, columns, strict=True)]
        await connection.execute(self._statement, cluster, *arrays)


_SHAPES: tuple[type[Row], ...] = (*rows.ROWS, *resources.ROWS, *hardware.ROWS)
_TABLES = {shape: _Table(shape) for shape in _SHAPES}


async def write_rows(connection: Connection, cluster: str, batch: Iterable[Row]) -> None:
    by_shape: dict[type[Row], list[Row]] = {}
    for row in batch:
        by_shape.setdefault(type(row), []).append(row)
    for shape, found in by_shape.items():
        await _TABLES[shape].write(connection, cluster, found)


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


async def forget_derived(connection: Connection, cluster: str) -> None:
    for table in ("dossiers", "archived_facts", *(table.name for table in _TABLES.values())):
        await connection.execute(f"DELETE FROM {table} WHERE cluster = $1", cluster)
