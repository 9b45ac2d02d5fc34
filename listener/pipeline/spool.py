"""The queue between a cluster's reader and its writer, so that the reader never waits for the database."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog

from listener.model import times
from listener.model.checkpoint import Backlog, Checkpoint
from listener.model.entries import Entry
from listener.model.errors import AlloclogError
from listener.pipeline.batches import BATCH_BYTES, BATCH_ENTRIES, size_of
from listener.pipeline.spoolfile import SpoolDamagedError, SpoolFile, SpoolUnwritableError, Taken, directory_for

T = TypeVar("T")

# A reader that outruns the disk by this much is made to wait.
_BUFFER_BYTES = 8 * 2**20
_RETRY_SECONDS = 1.0


class Spool:
    """Entries gather in memory while the disk syncs the ones before, and are written with the checkpoint that they
    lead up to. A crash therefore loses only what the cursor has not passed, which the server is asked for again."""

    def __init__(self, data_dir: Path, cluster: str, limit: int) -> None:
        self._directory = directory_for(data_dir, cluster)
        self._limit = limit
        self._log = structlog.get_logger().bind(cluster=cluster)
        self._thread = ThreadPoolExecutor(1, "spool")
        self._file: SpoolFile | None = None
        self._buffer: list[Entry] = []
        self._buffered = 0
        self._dropped = 0
        self._changed = asyncio.Event()
        self.listener = ""
        self.checkpoint = Checkpoint()
        """Includes what is still in memory."""
        self.backlog = Backlog(0, 0, None)
        self.problem: str | None = None
        """Why nothing more can be spooled for now."""

    async def open(self) -> None:
        """Take the first of the cluster's spools that no other process has, and what the idle ones still hold."""
        try:
            if self._file is None:
                for directory in (self._directory.parent, self._directory):
                    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                slots = (SpoolFile.claim(self._directory / f"{number}.sqlite") for number in itertools.count(1))
                self._file = next(slot for slot in slots if slot)
            try:
                self.listener, self.checkpoint, self.backlog = await self._call(self._file.open)
            except SpoolDamagedError as error:
                await self.set_aside(error)
            for path in sorted(set(self._directory.glob("*.sqlite")) - {self._file.path}):
                if idle := SpoolFile.claim(path):
                    await self._absorb(idle)
        except (OSError, SpoolUnwritableError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise AlloclogError(f"cannot use the spool in {self._directory}: {reason}") from None

    async def set_aside(self, damage: SpoolDamagedError) -> None:
        """Start afresh. The checkpoint goes too, since it lies beyond entries that can't be read."""
        aside = await self._call(self._own.set_aside)
        self._log.error(f"the spool is damaged ({damage}); it was set aside as {aside}")
        self._buffer, self._buffered, self._dropped = [], 0, 0
        self.listener, self.checkpoint, self.backlog = await self._call(self._own.open)

    async def close(self) -> None:
        if self._file:
            await self._call(self._file.close)
        self._thread.shutdown()

    @property
    def is_empty(self) -> bool:
        return not self._buffer and not self.backlog.records

    def add(self, entries: Sequence[Entry]) -> None:
        self._buffer += entries
        self._buffered += sum(map(size_of, entries))
        self.checkpoint.advance(entries)
        self._notify()

    async def room(self) -> None:
        await self.until(lambda: self._buffered < _BUFFER_BYTES)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def keep_writing(self) -> None:
        while True:
            await self.until(lambda: self._buffer or self.problem)
            try:
                await self.write()
            except SpoolUnwritableError as error:
                self._set_problem(f"the spool can't be written ({error})")
            else:
                # Room for a tenth more, so that a slow database doesn't stop and start the reader with every batch.
                full = self.backlog.size >= self._limit * (0.9 if self.problem else 1)
                self._set_problem(f"the spool is at its limit of {self._limit / 2**20:g} MiB" if full else None)
            if self.problem:
                await asyncio.sleep(_RETRY_SECONDS)

    async def write(self) -> None:
        if not self._buffer:
            return
        entries, buffered, at = list(self._buffer), self._buffered, times.now()
        size = await self._call(self._own.append, entries, at, msgspec.msgpack.encode(self.checkpoint))
        del self._buffer[: len(entries)]
        self._buffered -= buffered
        self._grow(len(entries), size, at)

    async def take(self) -> Taken:
        await self.until(lambda: self.backlog.records)
        while True:
            with contextlib.suppress(SpoolUnwritableError):
                taken = await self._call(self._own.take, self._dropped, BATCH_ENTRIES, BATCH_BYTES)
                if not taken.records:
                    raise SpoolDamagedError("batches are missing")
                return taken
            await asyncio.sleep(_RETRY_SECONDS)

    async def drop(self, taken: Taken) -> None:
        """On a full disk even deleting can fail. The next drop then takes these too; a restart stores them again."""
        self._dropped, since = taken.last_id, self.backlog.since
        with contextlib.suppress(SpoolUnwritableError):
            since = await self._call(self._own.oldest, taken.last_id)
            await self._call(self._own.drop, taken.last_id)
        records = self.backlog.records - taken.records
        self.backlog = Backlog(records, self.backlog.size - taken.size, (since or times.now()) if records else None)
        if self.problem:
            with contextlib.suppress(SpoolUnwritableError):
                await self._call(self._own.compact)
        self._notify()

    async def _absorb(self, idle: SpoolFile) -> None:
        try:
            await self._call(idle.open)
            while (taken := await self._call(idle.take, 0, BATCH_ENTRIES, BATCH_BYTES)).records:
                at = await self._call(idle.oldest, 0) or times.now()
                self._grow(taken.records, await self._call(self._own.append, taken.entries, at, None), at)
                await self._call(idle.drop, taken.last_id)
        except SpoolDamagedError as damage:
            self._log.error(f"a spool is damaged ({damage}); it was set aside as {await self._call(idle.set_aside)}")
        finally:
            await self._call(idle.close)

    @property
    def _own(self) -> SpoolFile:
        assert self._file is not None
        return self._file

    def _grow(self, records: int, size: int, at: times.Micros) -> None:
        self.backlog = Backlog(self.backlog.records + records, self.backlog.size + size, self.backlog.since or at)
        self._notify()

    def _set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
