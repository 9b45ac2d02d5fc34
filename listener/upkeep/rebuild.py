"""Derives a cluster's rows again from its revisions."""

from listener.pipeline.derive import derive, gather_facts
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
    count, known = 0, await clusters.register(connection, cluster, scheduler.name)
    rules = known.bound(scheduler.rules)
    await derived.forget_derived(connection, cluster)
    async for page in revisions.read_revisions(connection, cluster):
        result = await derive(connection, cluster, rules, page, known.rules)
        if known.rules < known.wanted:
            await gather_facts(connection, cluster, rules, page, known.wanted)
        await revisions.add_rejects(connection, cluster, result.rejects)
        count += len(page)
    return count
