"""Moves one cluster's entries from its spool into the database."""

from collections.abc import Callable, Sequence
from functools import partial

from listener.model import times
from listener.model.checkpoint import Checkpoint
from listener.model.entries import Entry, Progress, Reject, Revision
from listener.pipeline.batches import Stored, in_batches, size_of, store_batch
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool import Spool
from listener.pipeline.spool_file import Taken, entries_in
from listener.service.reconnect import ReconnectingConnection
from listener.service.writer_process import Request, WriterProcess
from listener.sources import Scheduler
from listener.store import clusters
from listener.store.transactions import BAD_DATA_ERRORS, Connection, transaction
from listener.streams.decoding import storable

LOST = "the database lost what had been stored in it"


class Writer:
    def __init__(
        self,
        cluster: str,
        scheduler: Scheduler,
        spool: Spool,
        reconnecting: ReconnectingConnection,
        scrubber: Scrubber,
        stored: Callable[[Stored], None],
        lost: Callable[[Checkpoint], None],
    ) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self._spool = spool
        self._connection = reconnecting
        self._scrubber = scrubber
        self._stored = stored
        self._lost = lost
        """Called with the database's checkpoint when it has lost commits, as after a restore or a failover."""
        self.process: WriterProcess | None = None

    async def keep_storing(self) -> None:
        while True:
            taken = await self._spool.take()
            await self._spool.drop(taken, await self._store_taken(taken))

    async def _store_taken(self, taken: Taken) -> list[Progress]:
        size = taken.unpacked_size
        if self.process and self.process.is_worth(size) and not self._connection.problem and self._fits(size):
            request = Request(self._cluster, self._scheduler.name, self._spool.committed, taken.batches)
            if answer := await self.process.store(request):
                for stored in answer.stored:
                    self._stored(stored)
                return answer.progress
        progress = []
        for entries in in_batches(map(entries_in, taken.batches)):
            await self._store(entries)
            progress += [entry for entry in entries if isinstance(entry, Progress)]
        return progress

    async def _store(self, entries: Sequence[Entry]) -> None:
        """A value that the database refuses is singled out, since it would otherwise block the spool for good."""

        async def attempt(connection: Connection) -> Stored | str:
            self._connection.database.require_room()
            if len(entries) > 1 and not self._fits(sum(map(size_of, entries))):
                return "too large for the disk"
            await self._notice_loss(connection, entries)
            try:
                return await store_batch(connection, self._cluster, self._scheduler, entries, self._scrubber)
            except BAD_DATA_ERRORS as error:
                return type(error).__name__

        outcome = await self._connection.persist(attempt)
        if isinstance(outcome, Stored):
            self._stored(outcome)
        elif len(entries) > 1:
            await self._store(entries[: len(entries) // 2])
            await self._store(entries[len(entries) // 2 :])
        else:
            reject = _refused(entries[0], outcome)
            self._stored(await self._connection.persist(partial(self._store_reject, reject=reject)))

    def _fits(self, size: int) -> bool:
        space = self._connection.database.space()
        return space is None or (not space.problem() and space.fits(size))

    async def _store_reject(self, connection: Connection, reject: Reject) -> Stored:
        stored = await store_batch(connection, self._cluster, self._scheduler, [reject], self._scrubber)
        stored.rejects.append(reject)
        return stored

    async def _notice_loss(self, connection: Connection, entries: Sequence[Entry]) -> None:
        """Check for lost commits before every batch: behind a pooler, even a failover leaves the connection open."""
        if committed := self._spool.committed:
            async with transaction(connection):
                if await clusters.is_behind(connection, self._cluster, committed):
                    self._lost(await clusters.checkpoint(connection, self._cluster))
                    committed.clear()
                    # Only the piece that begins a new span keeps its reason, and that is the first after the hole.
                    for entry in entries:
                        if isinstance(entry, Progress):
                            entry.gap_reason = entry.gap_reason or LOST


def _refused(entry: Entry, error: str) -> Reject:
    payload = entry.payload.decode(errors="replace") if isinstance(entry, Revision) else ""
    return Reject(times.now(), f"the database refused a {type(entry).__name__} ({error})", storable(payload))
