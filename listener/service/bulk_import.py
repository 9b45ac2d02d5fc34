"""Imports a large file as a listener works off a backlog: one process reads, and another stores what has gathered."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from listener.files.importer import Batch, Import
from listener.model.errors import AlloclogError
from listener.pipeline.batches import BATCH_BYTES, TURN, store_batches
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import entries_in, pack_entries
from listener.service.writer_process import Answer, Request, WriterProcess
from listener.sources import SCHEDULERS
from listener.store.database import Database
from listener.store.transactions import Connection

_LEAST = 3
"""Fewer batches are not worth a turn of their own."""


class BulkImport:
    """Only for a file on disk, since the thread that reads it can't be interrupted while it waits for a pipe."""

    def __init__(self, work: Import, database: Database, connection: Connection, scrubber: Scrubber) -> None:
        self._work = work
        self._database = database
        self._connection = connection
        self._scrubber = scrubber
        self._process = WriterProcess(database, scrubber)
        self._gathered: Request | None = None
        self._storing: tuple[Request, asyncio.Task[Answer | None]] | None = None

    async def run(self, batches: Iterator[Batch], progressed: Callable[[], None]) -> None:
        """What was read before an error in the file is still stored."""
        async with contextlib.aclosing(self._process):
            try:
                unreadable = await self._read(batches, progressed)
                await self._hand_over(is_last=True)
                await self._finish()
            finally:
                if self._storing:
                    self._storing[1].cancel()
                    await asyncio.wait([self._storing[1]])
        if unreadable:
            raise unreadable

    async def _read(self, batches: Iterator[Batch], progressed: Callable[[], None]) -> AlloclogError | None:
        def next_request() -> Request | None:
            if (batch := next(batches, None)) is None:
                return None
            packed = pack_entries(self._work.entries_of(batch))
            return Request(batch.cluster, batch.scheduler, {}, [packed], imported=True)

        while True:
            try:
                request = await asyncio.to_thread(next_request)
            except AlloclogError as error:
                return error
            if request is None:
                return None
            if self._gathered and self._gathered[:2] == request[:2]:
                self._gathered.batches.extend(request.batches)
            else:
                await self._hand_over()
                self._gathered = request
            count, space = len(self._gathered.batches), self._database.space()
            is_full = count >= TURN or (space and not space.fits((count + 1) * BATCH_BYTES))
            if is_full or (count >= _LEAST and self._process.is_free):
                await self._hand_over()
            progressed()

    async def _hand_over(self, *, is_last: bool = False) -> None:
        request, self._gathered = self._gathered, None
        if request is None:
            return
        is_all = is_last and self._storing is None
        await self._finish()
        self._database.require_room()
        if is_all:  # It would take longer to start the process.
            await self._store_here(request)
        else:
            self._storing = request, asyncio.create_task(self._process.store(request))

    async def _finish(self) -> None:
        if self._storing:
            request, task = self._storing
            answer = await task
            self._storing = None
            if answer is None:
                await self._store_here(request)
            for stored in answer.stored if answer else ():
                self._work.count(stored)

    async def _store_here(self, request: Request) -> None:
        scheduler, batches = SCHEDULERS[request.scheduler], map(entries_in, request.batches)
        self._work.count(
            await store_batches(self._connection, request.cluster, scheduler, batches, self._scrubber, imported=True)
        )
