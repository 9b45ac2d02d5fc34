"""Stores what a stopped listener left in its spool."""

from listener.pipeline.batches import BATCH_BYTES, BATCH_ENTRIES, store_batch
from listener.pipeline.spoolfile import SpoolFile
from listener.sources import Scheduler
from listener.store.database import Connection


async def drain(connection: Connection, cluster: str, scheduler: Scheduler, spool: SpoolFile) -> None:
    """As the listener would have. The file then goes, with its cursors."""
    after = 0
    while (taken := spool.take(after, BATCH_ENTRIES, BATCH_BYTES)).records:
        await store_batch(connection, cluster, scheduler, taken.entries)
        after = taken.last_id
    spool.discard()
