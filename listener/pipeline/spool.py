"""The queue between a cluster's reader and its writer, so that the reader never waits for the database."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog

from listener.model import times
from listener.model.checkpoint import Backlog, Checkpoint, furthest
from listener.model.entries import Entry, Progress, Redaction
from listener.model.errors import AlloclogError
from listener.pipeline.batches import BATCH_BYTES, BATCH_ENTRIES, TURN, size_of
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import (
    Committed,
    SpoolDamagedError,
    SpoolFile,
    SpoolUnwritableError,
    Taken,
    directory_for,
)

T = TypeVar("T")

# A reader that outruns the disk by this much is made to wait.
_BUFFER_BYTES = 2 * 2**20
_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
# A full spool that the writer empties within this time only makes the reader wait. To stop it would also throw away
# a listing, and one that is larger than the limit would never end.
_BLOCKED_SECONDS = 2.0


class Spool:
    """Entries gather in memory while the disk syncs the ones before, and are written with the checkpoint that they
    lead up to. A crash therefore loses only what the cursor has not passed, which the server is asked for again."""

    def __init__(self, data_dir: Path, cluster: str, limit: int, scrubber: Scrubber) -> None:
        self._directory = directory_for(data_dir, cluster)
        self._limit = limit
        self._scrubber = scrubber
        self._saved_redactions: set[Redaction] = set()
        self._wiped_redactions: set[Redaction] = set()
        self._log = structlog.get_logger().bind(cluster=cluster)
        self._thread = ThreadPoolExecutor(1, "spool")
        self._file: SpoolFile | None = None
        self._buffer: list[Entry] = []
        self._buffered = 0
        self._dropped = 0
        self._changed = asyncio.Event()
        self._opened = False
        self.was_used = False
        """Whether a listener has recorded into it before."""
        self.was_damaged = False
        self.committed: Committed = {}
        self.checkpoint = Checkpoint()
        """Includes what is still in memory."""
        self.backlog = Backlog(0, 0, None)
        self.problem: str | None = None
        """Why nothing more can be spooled for now."""
        self.disk_problem: Callable[[Path, bool], str | None] = lambda _directory, _paused: None
        """Says why the spool must leave the rest of its disk to others."""

    async def open(self) -> None:
        """Take the first of the cluster's spools that no other process has, and what the idle ones still hold."""
        if self._opened:
            return
        try:
            if self._file is None:
                for directory in (self._directory.parent, self._directory):
                    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                slots = (SpoolFile.claim(self._directory / f"{number}.sqlite") for number in itertools.count(1))
                self._file = next(slot for slot in slots if slot)
            try:
                self.checkpoint, self.backlog, self.committed = await self._call(self._file.read)
                self._saved_redactions = await self._call(self._file.read_redactions)
                self._scrubber.learn(self._saved_redactions)
            except SpoolDamagedError as error:
                await self._set_aside(self._file, error)
            for path in sorted(set(self._directory.glob("*.sqlite")) - {self._file.path}):
                if idle := SpoolFile.claim(path):
                    await self._absorb(idle)
        except (OSError, SpoolUnwritableError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise AlloclogError(f"cannot use the spool in {self._directory}: {reason}") from None
        self._opened = True
        self.was_used = self.was_damaged or not self.is_empty or bool(self.checkpoint.streams)

    async def set_aside(self, damage: BaseException) -> None:
        """Start afresh. The cursors go too, since they lie beyond entries that can't be read."""
        self._buffer, self._buffered, self._dropped, self._saved_redactions = [], 0, 0, set()
        self.checkpoint, self.backlog = Checkpoint(), Backlog(0, 0, None)
        while True:
            with contextlib.suppress(SpoolUnwritableError):
                return await self._set_aside(self._own, damage)
            await asyncio.sleep(_RETRY_SECONDS)

    async def close(self) -> None:
        if self._file:
            await self._call(self._file.close)
        self._thread.shutdown()

    @property
    def listener(self) -> str:
        return self._own.listener

    @property
    def is_empty(self) -> bool:
        return not self._buffer and not self.backlog.records

    def is_behind(self) -> bool:
        """Whether more than a batch waits for the database."""
        return self.backlog.records > BATCH_ENTRIES

    def add(self, entries: Sequence[Entry]) -> None:
        self._buffer += self._scrubber.redact(entries)
        self._buffered += sum(map(size_of, entries))
        self.checkpoint.advance(entries)
        self._notify()

    async def room(self) -> None:
        await self.until(lambda: self._buffered < _BUFFER_BYTES and not self.problem)

    async def blocked(self) -> None:
        """Return once the spool has been unable to take entries for a while."""
        while True:
            await self.until(lambda: self.problem)
            if not await self._within(_BLOCKED_SECONDS, lambda: not self.problem):
                return

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def keep_writing(self) -> None:
        while True:
            await self.until(lambda: self._buffer or self.problem)
            if self.is_behind():  # During a backlog, more entries can share one fsync.
                await self._within(_GATHER_SECONDS, lambda: self._buffered >= _BUFFER_BYTES // 2)
            try:
                await self.write()
            except SpoolUnwritableError as error:
                self._set_problem(f"the spool can't be written ({error})")
                await self._make_space()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                full = not self._has_margin() if self.problem else self.backlog.size >= self._limit
                if full:
                    self._set_problem(f"the spool is at its limit of {self._limit / 2**20:.3g} MiB")
                    await self._within(_RETRY_SECONDS, self._has_margin)
                else:
                    self._set_problem(self.disk_problem(self._directory, self.problem is not None))
                    await asyncio.sleep(_RETRY_SECONDS if self.problem else 0)

    async def write(self) -> None:
        if not self._buffer:
            return
        if news := self._scrubber.redactions - self._saved_redactions:
            # The spool keeps the redactions, for a listener that starts while the database is down.
            await self._call(self._own.add_redactions, news)
            self._saved_redactions |= news
        entries, buffered, at = list(self._buffer), self._buffered, times.now()
        size = await self._call(self._own.append, entries, at, msgspec.msgpack.encode(self.checkpoint))
        del self._buffer[: len(entries)]
        self._buffered -= buffered
        self._grow(len(entries), size, at)

    async def take(self) -> Taken:
        await self.until(lambda: self.backlog.records)
        while True:
            with contextlib.suppress(SpoolUnwritableError):
                taken = await self._call(self._own.take, self._dropped, TURN * BATCH_ENTRIES, TURN * BATCH_BYTES)
                if not taken.records:
                    raise SpoolDamagedError("batches are missing")
                return taken
            await asyncio.sleep(_RETRY_SECONDS)

    async def unstored(self) -> AsyncIterator[list[Entry]]:
        """The entries that wait on disk, oldest first. They stay in the spool."""
        after = 0
        with contextlib.suppress(SpoolUnwritableError, SpoolDamagedError):  # The writer deals with both.
            while True:
                taken = await self._call(self._own.take, max(after, self._dropped), BATCH_ENTRIES, BATCH_BYTES)
                if not taken.records:
                    return
                yield taken.entries
                after = taken.last_id

    async def drop(self, taken: Taken, progress: Iterable[Progress] = ()) -> None:
        """On a full disk even deleting can fail. The next drop then takes these too; a restart stores them again."""
        self._dropped, since = taken.last_id, self.backlog.since
        self.committed.update({piece.stream: (piece.epoch, piece.until) for piece in progress if piece.cursor})
        with contextlib.suppress(SpoolUnwritableError):
            since = await self._call(self._own.oldest, taken.last_id)
            await self._call(self._own.drop, taken.last_id, dict(self.committed))
        records = self.backlog.records - taken.records
        self.backlog = Backlog(records, self.backlog.size - taken.size, (since or times.now()) if records else None)
        self._notify()
        if self.is_empty and (news := self._scrubber.redactions - self._wiped_redactions):
            # Batches from before a redaction are gone now, but the write-ahead log still has their bytes.
            with contextlib.suppress(SpoolUnwritableError):
                await self._call(self._own.compact)
                self._wiped_redactions |= news

    def _has_margin(self) -> bool:
        """Whether a tenth of the limit is free. Resuming sooner would stop and start the reader with every batch."""
        return self.backlog.size < self._limit * 0.9

    async def _make_space(self) -> None:
        """Free the room of batches that are in the database by now, since they may be what fills the disk."""
        with contextlib.suppress(SpoolUnwritableError):
            if self._dropped and not self.backlog.records:
                await self._call(self._own.discard)
                self._dropped = 0
            else:
                await self._call(self._own.compact)

    async def _absorb(self, idle: SpoolFile) -> None:
        try:
            checkpoint, backlog, _ = await self._call(idle.read)
            last_id = 0
            while (taken := await self._call(idle.take, last_id, BATCH_ENTRIES, BATCH_BYTES)).records:
                at = await self._call(idle.oldest, last_id) or times.now()
                self._grow(taken.records, await self._call(self._own.append, taken.entries, at, None), at)
                await self._call(idle.drop, last_id := taken.last_id, {})
            if backlog.records:
                self.checkpoint = furthest(self.checkpoint, checkpoint)
        except SpoolDamagedError as damage:
            await self._set_aside(idle, damage)
        except SpoolUnwritableError as error:
            self._log.warning(f"what is left in the spool {idle.path} waits for the next start ({error})")
        finally:
            await self._call(idle.close)

    async def _set_aside(self, file: SpoolFile, damage: BaseException) -> None:
        aside = await self._call(file.set_aside)
        self.was_damaged = True
        self._log.error(f"the spool is damaged ({damage}); it was set aside as {aside}")

    async def _within(self, seconds: float, condition: Callable[[], object]) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self.until(condition)
        except TimeoutError:
            return False
        return True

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
