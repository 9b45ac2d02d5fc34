"""Keeps a name to one cluster."""

import asyncio
import time
from collections.abc import Sequence

from listener.model.checkpoint import Checkpoint, furthest
from listener.model.entries import Identity
from listener.model.errors import UsageError
from listener.model.times import Micros
from listener.service.reconnect import Link
from listener.store import clusters
from listener.store.transactions import Connection, transaction

RENEW_SECONDS = 5
LEASE_SECONDS = 3 * RENEW_SECONDS
# A listener's first span can reach the database a moment before its first lease.
_LEASE_LAG_SECONDS = 2
WIPED = "the cluster was wiped or replaced"


async def claim(link: Link, cluster: str, listener: str, own: Identity, marks: Sequence[str]) -> Checkpoint:
    """Make the name this cluster's, in a new epoch if it was another's. Raises UsageError while that one is live.

    Opening an epoch on a guess could mix two clusters' histories for good, so this waits for the database.
    """
    began = time.monotonic()
    first_lease: Micros | None = None
    free_at: float | None = None

    async def attempt(connection: Connection) -> Checkpoint | None:
        nonlocal first_lease, free_at
        async with transaction(connection):
            await clusters.hold_identity(connection, cluster)
            stored = await clusters.checkpoint(connection, cluster)
            known = furthest(Checkpoint(own), stored).identity
            if not set(known.marks).isdisjoint(marks):
                return stored
            if not known.marks:
                stored = furthest(stored, Checkpoint(Identity(sorted(marks), known.epoch, known.lineage)))
            elif lease := await clusters.rival_lease(connection, cluster, listener):
                # A lease outlives a killed listener. Only one that is renewed shows a live one.
                first_lease = first_lease or lease
                if lease > first_lease:
                    raise UsageError(
                        f"another cluster is being recorded under the name {cluster!r}; "
                        "give this one its own with --cluster"
                    )
                return None
            elif not stored.streams and time.monotonic() - began < LEASE_SECONDS:
                return None  # The name may just have been claimed, by a listener that has no lease yet.
            elif time.monotonic() < (free_at := free_at or time.monotonic() + _LEASE_LAG_SECONDS):
                return None
            else:
                stored = Checkpoint(Identity(sorted(marks), known.epoch + 1, known.epoch + 1), reset_reason=WIPED)
            await clusters.set_identity(connection, cluster, stored.identity)
            return stored

    while (checkpoint := await link.persist(attempt)) is None:  # noqa: ASYNC110 - nothing announces a lapsed lease
        await asyncio.sleep(0.2)
    return checkpoint
