"""Prunes a test's history, and holds what is left against what was there."""

import asyncio
import json
import subprocess

from listener.files import export
from listener.sources import SCHEDULERS
from listener.store import compression
from listener.store.transactions import transaction
from listener.upkeep.rebuild import rebuild
from listener.upkeep.retention.prune import Pruning
from tests.support.history import assert_same
from tools.programs import programs

# They tell of listeners, the present time and the time of storing, not of the history.
_UNSTEADY = ("causes", "changes", "last_changes", "recordings", "streams")


async def everything(history, cluster="test"):
    """Every row of every public view, those of later migrations too."""
    connection = history.connection
    views = await connection.fetchval("SELECT array_agg(viewname) FROM pg_views WHERE schemaname = 'alloclog'")
    rows = "SELECT (to_jsonb(v) - 'cluster')::text FROM {} v WHERE cluster = '{}'"
    async with transaction(connection, read_only=True, path="alloclog"):
        return {
            view: sorted(text for (text,) in await connection.fetch(rows.format(view, cluster)))
            for view in sorted(views)
            if view not in _UNSTEADY
        }


async def now(history):
    return await history.connection.fetchval("SELECT clock_timestamp()")


async def prune(history, scheduler, cutoff=None, page=500):
    pruning = Pruning(history.connection, page=page)
    await pruning.history_until("test", cutoff or await now(history))
    return pruning.dropped["test"]


async def copy_by_export(history, scheduler, cluster):
    chunks = [chunk async for chunk in export.export_lines(history.connection, ["test"])]
    entries = [export.read_line(json.loads(line))[2] for line in b"".join(chunks).splitlines()]
    await history.store(scheduler, entries, cluster=cluster)


async def assert_true_to_its_revisions(history, scheduler, copy="copy"):
    kept = await everything(history)
    await copy_by_export(history, scheduler, copy)
    assert_same(await everything(history, copy), kept)
    await rebuild(history.connection, "test", SCHEDULERS[scheduler])
    assert_same(await everything(history), kept)


async def column(history, sql):
    return [value for (value,) in await history.tuples(sql)]


async def everything_stored(history, url):
    """The database's dump and statistics, with all that it holds compressed or as bytes spelled out."""
    dump = await asyncio.to_thread(subprocess.check_output, [programs("postgresql-18") / "pg_dump", url])
    connection, found = history.connection, [dump]
    async with transaction(connection):
        for cluster, packed in await connection.fetch("SELECT cluster, array_agg(payload) FROM revisions GROUP BY 1"):
            found += await compression.unpack_all(connection, cluster, packed)
        found += [compression.unpack(row[0]) for row in await connection.fetch("SELECT facts FROM dossiers")]
        for query in (
            "SELECT content FROM dictionaries",
            "SELECT value FROM archived_facts",
            "SELECT sealed FROM redactions",
            "SELECT convert_to(s::text, 'UTF8') FROM pg_stats s WHERE schemaname = 'alloclog_data'",
        ):
            found += [row[0] for row in await connection.fetch(query)]
    return b"".join(found)
