"""Derives a cluster's rows again from its revisions."""

from listener.pipeline.derive import derive
from listener.sources import Scheduler
from listener.store import clusters, derived, revisions
from listener.store.transactions import Connection, transaction


async def rebuild(connection: Connection, cluster: str, scheduler: Scheduler) -> int:
    """One transaction: readers see the old rows until it commits, and listeners spool meanwhile."""
    async with transaction(connection):
        await clusters.lock(connection, cluster, scheduler.name)
        return await derive_again(connection, cluster, scheduler)


async def derive_again(connection: Connection, cluster: str, scheduler: Scheduler) -> int:
    """Under the cluster's lock. Returns the number of revisions."""
    count = 0
    await derived.forget_derived(connection, cluster)
    async for page in revisions.read_revisions(connection, cluster):
        result = await derive(connection, cluster, scheduler.rules, page)
        await revisions.add_rejects(connection, cluster, result.rejects)
        count += len(page)
    return count
