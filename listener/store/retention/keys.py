"""Revisions and derived rows, reached by their keys."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from asyncpg import Record
from sqlalchemy import DateTime

from listener.model.entries import Revision
from listener.model.rows import Row
from listener.store import revisions
from listener.store.revisions import KEY, RevisionKey
from listener.store.statements import type_of
from listener.store.tables import TABLES
from listener.store.transactions import Connection, stamp

_EACH = f"""unnest($2::text[], $3::text[], $4::int[], $5::bigint[], $6::smallint[], $7::bytea[]) AS w ({KEY}),
    LATERAL (SELECT {{}} FROM revisions r
        WHERE cluster = $1 AND ({KEY}) = (w.id, w.kind, w.epoch, w.position, w.form, w.digest) OFFSET 0) found"""


async def _each(connection: Connection, cluster: str, columns: str, keys: Collection[RevisionKey]) -> list[Record]:
    query = f"SELECT found.* FROM {_EACH.format(columns)}"
    return await connection.fetch(query, cluster, *zip(*keys, strict=True)) if keys else []


async def read(connection: Connection, cluster: str, keys: Collection[RevisionKey]) -> list[Revision]:
    return await revisions.revisions_from(
        connection, cluster, await _each(connection, cluster, revisions.COLUMNS, keys)
    )


async def remaining(connection: Connection, cluster: str, keys: Collection[RevisionKey]) -> dict[RevisionKey, bool]:
    """Those that are still stored, with whether each is its object's newest."""
    is_newest = """NOT EXISTS (
        SELECT FROM revisions WHERE cluster = $1 AND id = r.id AND kind = r.kind
            AND (epoch, position, form, digest) > (r.epoch, r.position, r.form, r.digest) OFFSET 0)"""
    return {RevisionKey(*row[:6]): row[6] for row in await _each(connection, cluster, f"{KEY}, {is_newest}", keys)}


def identity(row: Row) -> tuple[object, ...]:
    """Equal for a row and the stored one only while no row of another rank has replaced it."""
    return (row.table.name, *(getattr(row, name) for name in _identifying(row)))


def _identifying(row: Row) -> tuple[str, ...]:
    return (*row.table.key, "rank") if hasattr(row, "rank") else row.table.key


def matching(rows: Iterable[Row]) -> Iterator[tuple[str, str, str, list[Row], list[list[Any]]]]:
    """For each table: its name, the wanted rows as a relation `w`, its join to the table `t`, the rows, the arrays."""
    by_table: dict[str, list[Row]] = {}
    for row in rows:
        by_table.setdefault(row.table.name, []).append(row)
    for table, found in by_table.items():
        names = _identifying(found[0])
        arrays = [[getattr(row, name) for row in found] for name in names]
        columns = [TABLES[table].c[name] for name in names]
        times = [isinstance(column.type, DateTime) for column in columns]
        types = ", ".join(f"${n + 2}::{'bigint' if times[n] else type_of(c)}[]" for n, c in enumerate(columns))
        wanted = f"unnest({types}) WITH ORDINALITY AS w ({', '.join(f'c{n}' for n in range(len(names)))}, n)"
        values = [stamp(f"w.c{n}") if is_time else f"w.c{n}" for n, is_time in enumerate(times)]
        pairs = (f't."{name}" = {value}' for name, value in zip(names, values, strict=True))
        yield table, wanted, f"t.cluster = $1 AND {' AND '.join(pairs)}", found, arrays


async def stored(connection: Connection, cluster: str, rows: Iterable[Row]) -> set[tuple[object, ...]]:
    """The identities of those that stand in their tables."""
    standing: set[tuple[object, ...]] = set()
    for table, wanted, join, found, arrays in matching(rows):
        places = await connection.fetch(f"SELECT n FROM {wanted} JOIN {table} t ON {join}", cluster, *arrays)
        standing.update(identity(found[n - 1]) for (n,) in places)
    return standing
