"""Fills a database with a month of history: a few minutes are stored for real, and their rows are cloned.

Clones have ids, names and times of their own in every column. Their payloads and documents are the original's.
"""

import asyncio
import random
from datetime import timedelta

import asyncpg

from bench import original
from bench.original import MARK
from bench.stage import DATABASE_SIZE
from listener.pipeline.batches import store_batch
from listener.pipeline.scrubber import Scrubber
from listener.sources import SCHEDULERS
from listener.store.database import Database
from listener.store.tables import TALLIES
from listener.store.upkeep.tallies import tally
from listener.streams.masks import Masker

CLUSTER = "bench"
_SPAN = timedelta(days=30)
_AT_A_TIME = 20
_LOT = "('x' || left(c.mark, 7))::bit(28)::int"
# One error stays all month, one is an outage of its own each day, and one is any of 200. The rest are their jobs' own.
_VARIANT = f"""CASE WHEN e.error LIKE 'ERROR%' THEN ' in zone ' || to_char(now() + c.shift, 'MMDD')
    WHEN e.error LIKE 'KeyError%' THEN ' in model ' || {_LOT} % 200 ELSE '' END"""
_OF_EXCERPT = "(SELECT {} FROM originals.excerpts e WHERE e.run_id = o.run_id)"
_LOGGED = _OF_EXCERPT.format(f"left(md5(e.signature || {_VARIANT}), 16)")
_OWN = f"""CASE WHEN o.job LIKE '%{MARK}' AND o.run_id IS NOT NULL THEN left(md5(o.own_signature || c.mark), 16)
    ELSE o.own_signature END"""
_VARIED = {
    ("excerpts", "error"): _OF_EXCERPT.format(f"e.error || {_VARIANT}"),
    ("excerpts", "signature"): _LOGGED,
    ("signed_failures", "own_signature"): _OWN,
    ("signed_failures", "signature"): f"CASE WHEN o.signature <> o.own_signature THEN {_LOGGED} ELSE {_OWN} END",
    ("rollouts", "state"): f"CASE WHEN o.version = 1 AND {_LOT} % 20 = 0 THEN 'failed' ELSE o.state END",
    # What still runs has been measured until now.
    ("measurements", "last_at"): "CASE WHEN o.samples > 40 THEN now() ELSE o.last_at + c.shift END",
}
"""What a clone has in place of the original's value, by table and column."""
_COLUMNS = """
    SELECT relname, array_agg(attname ORDER BY attnum), array_agg(atttypid::regtype::text ORDER BY attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r' GROUP BY 1"""


async def fill(url: str, allocations: int) -> tuple[int, int]:
    """With so many that have ended, and a tenth as many that run. Returns the number of all, and the size."""
    nomad, scrubber = SCHEDULERS["nomad"], Scrubber(b"bench")
    intake = nomad.intake(Masker(b"bench"), live=False)
    entries = [entry for frame in original.frames() for entry in intake.saved(frame) or []]
    async with Database(url, None, writes=True).session() as connection:  # type: ignore[arg-type]
        await store_batch(connection, CLUSTER, nomad, entries, scrubber, imported=True)
        await store_batch(
            connection, CLUSTER, nomad, await original.logs_and_usage(connection), scrubber, imported=True
        )
        ended = "SELECT count(finished_at), now() - max(finished_at) FROM alloclog.allocations"
        [(each, age)] = await connection.fetch(ended)
        copies = allocations // each
        marks = random.Random(0).sample(range(2**32), copies)
        clones = [(f"{mark:08x}", age - _SPAN * (1 - (n + 1) / copies)) for n, mark in enumerate(marks)]
        await connection.execute("CREATE SCHEMA originals")
        tables = await connection.fetch(_COLUMNS)
        statements = [await _set_aside(connection, *table) for table in tables]
        # They have no tallies to look after yet.
        triggers = "".join(f"ALTER TABLE alloclog_data.{table[0]} {{0}} TRIGGER USER;" for table in tables)
        await connection.execute(triggers.format("DISABLE"))
        await asyncio.gather(*(_clone(url, list(filter(None, statements[half::2])), clones) for half in (0, 1)))
        await connection.execute(triggers.format("ENABLE") + "DROP SCHEMA originals CASCADE")
        await connection.execute("VACUUM ANALYZE")
        async for _ in tally(connection):
            pass
        await connection.execute(f"VACUUM ANALYZE {', '.join(f'alloclog_data.{table}' for table in TALLIES)}")
        count = await connection.fetchval("SELECT count(*) FROM alloclog.allocations")
        return count, int(await connection.fetchval(DATABASE_SIZE))


async def _set_aside(connection: asyncpg.Connection, table: str, names: list[str], types: list[str]) -> str | None:
    """Returns the statement that clones the table's marked rows, if it has any."""
    columns = dict(zip(names, types, strict=True))
    texts = [f'"{name}"' for name, kind in columns.items() if kind == "text" and name != "body"]
    marked = f"FROM alloclog_data.{table} WHERE concat({', '.join(texts)}) LIKE '%{MARK}%'"
    if not texts or not await connection.fetchval(f"SELECT count(*) {marked}"):
        return None
    await connection.execute(f"CREATE TABLE originals.{table} (LIKE alloclog_data.{table} INCLUDING STORAGE)")
    await connection.execute(f"INSERT INTO originals.{table} SELECT * {marked}; DELETE {marked}")

    def value(name: str, kind: str) -> str:
        if varied := _VARIED.get((table, name.strip('"'))):
            return varied
        if name in texts:
            return f"replace(o.{name}, '{MARK}', c.mark)"
        if name == '"stored_at"':
            return "now() + c.shift - $3"
        return f"o.{name} + c.shift" if kind.startswith("timestamp") else f"o.{name}"

    values = ", ".join(value(f'"{name}"', kind) for name, kind in columns.items())
    return f"""
        INSERT INTO alloclog_data.{table}
        SELECT {values} FROM unnest($1::text[], $2::interval[]) AS c (mark, shift),
            LATERAL (SELECT * FROM originals.{table} WHERE c.mark <> '' AND $3::interval IS NOT NULL OFFSET 0) o"""


async def _clone(url: str, statements: list[str], clones: list[tuple[str, timedelta]]) -> None:
    connection = await asyncpg.connect(url, server_settings={"synchronous_commit": "off"})
    try:
        for statement in statements:
            for start in range(0, len(clones), _AT_A_TIME):
                marks, shifts = zip(*clones[start : start + _AT_A_TIME], strict=True)
                await connection.execute(statement, marks, shifts, clones[-1][1])
    finally:
        await connection.close()
