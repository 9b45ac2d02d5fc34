"""Applies this release's rules to what an earlier one stored, so that new views show old history too."""

from collections.abc import AsyncIterator

from listener.pipeline.derive import derive
from listener.sources import SCHEDULERS
from listener.store import clusters
from listener.store.retention import keys
from listener.store.revisions import add_rejects
from listener.store.transactions import Connection, transaction
from listener.store.upkeep import upgrade

_STEP = 500


async def backfill(connection: Connection) -> AsyncIterator[tuple[str, int]]:
    """Yields a cluster and a number of revisions after each step. It can stop anywhere, and several may run at once."""
    async with transaction(connection, read_only=True):
        known = await clusters.select(connection)
        behind = [name for name in known if known[name] in SCHEDULERS and await upgrade.exists(connection, name)]
    for cluster in behind:
        count = _STEP
        # Not until none is left: a listener of the earlier release may always have stored a few more.
        while count == _STEP and (count := await _step(connection, cluster, known[cluster])):
            yield cluster, count


async def _step(connection: Connection, cluster: str, scheduler: str) -> int:
    async with transaction(connection):
        await clusters.lock_name(connection, cluster)
        revisions = await keys.read(connection, cluster, await upgrade.take(connection, cluster, _STEP))
        async with upgrade.unannounced(connection, cluster, {revision.id for revision in revisions}):
            result = await derive(connection, cluster, SCHEDULERS[scheduler].rules, revisions)
        await add_rejects(connection, cluster, result.rejects)
    return len(revisions)
