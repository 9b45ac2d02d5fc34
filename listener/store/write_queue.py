"""Lets PostgreSQL write one part of a batch while Python works on the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Self, TypeVar

T = TypeVar("T")
Write = Callable[[], Awaitable[object]]


def parts(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class WriteQueue:
    """Writes are done one after another. The caller must `finish` them before using the connection itself."""

    def __init__(self) -> None:
        self._waiting: deque[Write] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """After an error too, the connection is free again on the way out, so that a savepoint can be rolled back."""
        if error is None or isinstance(error, Exception):
            await self.finish()
        elif self._writer:
            self._writer.cancel()
            self._writer.add_done_callback(lambda writer: writer.cancelled() or writer.exception())

    def add(self, *writes: Write) -> None:
        self._waiting += writes
        # After a failure nothing more is written, and `finish` raises it.
        if self._writer is None or (self._writer.done() and not self._writer.exception()):
            self._writer = asyncio.create_task(self._write())

    async def breathe(self) -> None:
        """Let the writes go on: one turn of the loop reads the database's answer, and the next acts on it."""
        if self._writer and not self._writer.done():
            await asyncio.sleep(0)
        await asyncio.sleep(0)

    async def finish(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            await writer

    async def _write(self) -> None:
        while self._waiting:
            await self._waiting.popleft()()
