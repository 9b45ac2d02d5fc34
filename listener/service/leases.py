"""Makes sure that a name belongs to one cluster at a time, by the leases of the listeners that record it."""

import asyncio
from collections.abc import Sequence

from listener.model.checkpoint import Checkpoint, furthest
from listener.model.entries import Identity
from listener.model.errors import UsageError
from listener.model.times import Micros
from listener.service.reconnect import ReconnectingConnection
from listener.store import clusters
from listener.store.transactions import Connection, transaction

RENEW_SECONDS = 5
LEASE_SECONDS = 3 * RENEW_SECONDS
WIPED = "the cluster was wiped or replaced"


async def claim(
    reconnecting: ReconnectingConnection, cluster: str, listener: str, own: Identity, marks: Sequence[str]
) -> Checkpoint:
    """Make the name this cluster's, in a new epoch if it was another's. Raises UsageError while that one is live.

    Opening an epoch on a guess could mix two clusters' histories for good, so this waits for the database.
    """
    first_lease: Micros | None = None

    async def attempt(connection: Connection) -> Checkpoint | None:
        nonlocal first_lease
        async with transaction(connection):
            await clusters.hold_identity(connection, cluster)
            stored = await clusters.checkpoint(connection, cluster)
            known = furthest(Checkpoint(own), stored).identity
            if not known.marks:
                stored = furthest(stored, Checkpoint(Identity(sorted(marks), known.epoch, known.lineage)))
            elif set(known.marks).isdisjoint(marks):
                if lease := await clusters.rival_lease(connection, cluster, listener):
                    # A lease outlives a killed listener. Only one that is renewed shows a live one.
                    first_lease = first_lease or lease
                    if lease > first_lease:
                        raise UsageError(
                            f"another cluster is being recorded under the name {cluster!r}; "
                            "give this one its own with --cluster"
                        )
                    return None
                stored = Checkpoint(Identity(sorted(marks), known.epoch + 1, known.epoch + 1), reset_reason=WIPED)
            await clusters.set_identity(connection, cluster, stored.identity)
            await clusters.note_claim(connection, cluster, listener, LEASE_SECONDS)
            return stored

    while (checkpoint := await reconnecting.persist(attempt)) is None:  # noqa: ASYNC110 - nothing announces a lapsed lease
        await asyncio.sleep(0.2)
    return checkpoint
