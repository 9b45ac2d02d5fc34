"""Prunes a test's history, and holds what is left against what was there."""

import json

from listener.files import export
from listener.sources import SCHEDULERS
from listener.store.transactions import transaction
from listener.upkeep.rebuild import rebuild
from listener.upkeep.retention.prune import Pruning
from tests.support.history import assert_same

# They tell of listeners and of the time of storing, not of the history.
_UNSTEADY = ("causes", "changes", "last_changes", "streams")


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
    await pruning.history({"test": scheduler}, cutoff or await now(history))
    return pruning.dropped["test"]


async def copy_by_export(history, scheduler, cluster):
    chunks = [chunk async for chunk in export.export(history.connection, ["test"])]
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
