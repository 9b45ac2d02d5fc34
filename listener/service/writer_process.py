"""A second process that stores large batches, so that reading and storing each have a core while a backlog lasts.

It only saves time. The listener itself stores any batch that this process fails on, and tells the faults apart.
"""

import asyncio
import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from listener.children import Child, receive, receive_each, send
from listener.model.entries import Entry, Progress
from listener.pipeline.batches import UNPACKED_SHARE, Stored, in_batches, store_batches
from listener.pipeline.interpreter import tune_for_ingest
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import Committed, entries_in
from listener.pipeline.tracebacks import whereabouts
from listener.sources import SCHEDULERS
from listener.store import clusters
from listener.store.database import Database
from listener.store.transactions import Connection, explain, is_outage, transaction
from listener.streams.masks import MaskSettings

WORTH_BYTES = 2 * 2**20
"""Batches get this large only while the writer falls behind."""
_WORTH_BYTES_ONCE_STARTED = 2**18
_IDLE_SECONDS = 30
_PATIENCE_SECONDS = 60
_PAUSE_AFTER_FAILURE_SECONDS = 60
_CGROUP = Path("/sys/fs/cgroup")


class Request(NamedTuple):
    cluster: str
    scheduler: str
    committed: Committed
    batches: list[bytes]
    imported: bool = False


class Answer(NamedTuple):
    stored: list[Stored]
    progress: list[Progress]
    problem: str | None = None


def usable_cores() -> float:
    """The cores that this process may run on, or its container's CPU limit if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # Versions 2 and 1 of cgroups.
        with contextlib.suppress(OSError, ValueError):  # Without a limit, the quota is `max` or -1.
            quota, period = (int(word) for name in files for word in (_CGROUP / name).read_text().split())
            return min(cores, quota / period) if quota > 0 else cores
    return cores


class WriterProcess:
    """One for all clusters. The process starts with the first large batch, and ends when none has come for a while."""

    def __init__(self, database: Database, scrubber: Scrubber) -> None:
        self._database = database
        self._scrubber = scrubber
        self._child: Child | None = None
        self._ended: Child | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._free_at = 0.0 if usable_cores() >= 2 else math.inf

    @property
    def is_free(self) -> bool:
        return asyncio.get_running_loop().time() >= self._free_at

    def is_worth(self, size: int) -> bool:
        """Once it has caught up, it still takes the pages of a list, which would otherwise slow down their reader."""
        return size >= WORTH_BYTES or (self._child is not None and size >= _WORTH_BYTES_ONCE_STARTED)

    async def store(self, request: Request) -> Answer | None:
        """None if the caller must store it."""
        loop = asyncio.get_running_loop()
        if not self.is_free:
            return None
        self._free_at = math.inf
        if self._idle:
            self._idle.cancel()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                answer = await self._ask(request)
        except Exception as error:
            answer = Answer([], [], "it ended without an answer" if isinstance(error, EOFError) else explain(error))
        except BaseException:
            self._end()
            self._free_at = 0
            raise
        if answer.problem:
            self._end()
            self._free_at = loop.time() + _PAUSE_AFTER_FAILURE_SECONDS
            message = f"the second writer process failed ({answer.problem}); storing without it for a minute"
            if not request.imported:  # An import meets the fault itself next, and reports it.
                import structlog  # The second process logs nothing, and starts sooner without it.

                structlog.get_logger().warning(message, cluster=request.cluster)
            return None
        self._free_at, self._idle = 0, loop.call_later(_IDLE_SECONDS, self._end)
        return answer

    async def aclose(self) -> None:
        self._end()
        if self._ended:
            await self._ended.stop()

    async def _ask(self, request: Request) -> Answer:
        if self._child is None:
            url = await self._database.url()
            self._child = await Child.start(__name__, logs=False)
            self._child.send((url, self._scrubber.key, self._scrubber.settings))
        self._child.send(request._replace(batches=[]))
        with contextlib.suppress(ConnectionError):  # It may have said why it ended.
            await self._child.send_each(request.batches)
        return await self._child.receive(Answer)

    def _end(self) -> None:
        if self._child:
            self._ended, self._child = self._child, None
            self._ended.kill()


def main() -> None:
    """The second process itself. It ends at its first fault, and when the listener closes its input or dies."""
    url, key, settings = receive(tuple[str, bytes, MaskSettings | None])
    scrubber = Scrubber(key, settings)

    async def serve() -> None:
        connection = await Database(url, Path(), writes=False).connect()
        tune_for_ingest()
        while True:
            send(await _store(connection, receive(Request)._replace(batches=receive_each(bytes)), scrubber))

    try:
        asyncio.run(serve())
    except Exception as error:
        send(Answer([], [], explain(error) if is_outage(error) else whereabouts(error)))


async def _store(connection: Connection, request: Request, scrubber: Scrubber) -> Answer:
    async with transaction(connection):
        if await clusters.is_behind(connection, request.cluster, request.committed):
            return Answer([], [], "the database has lost commits")
    progress: list[Progress] = []

    def unpacked() -> Iterator[list[Entry]]:
        for entries in in_batches(map(entries_in, request.batches), UNPACKED_SHARE):
            progress.extend(entry for entry in entries if isinstance(entry, Progress))
            yield entries
            entries.clear()

    scheduler = SCHEDULERS[request.scheduler]
    stored = await store_batches(
        connection, request.cluster, scheduler, unpacked(), scrubber, imported=request.imported
    )
    return Answer([stored], progress)
