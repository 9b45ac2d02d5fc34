"""Lets PostgreSQL write one part of a batch while Python works on the next."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable


class Trailing:
    """At most one write is under way. The caller must `finish` it before using the connection itself."""

    def __init__(self) -> None:
        self._write: asyncio.Future[None] | None = None

    async def start(self, write: Callable[[], Awaitable[None]]) -> None:
        await self.finish()
        self._write = asyncio.ensure_future(write())

    async def breathe(self) -> None:
        """Give the write a turn to send its next statement."""
        await asyncio.sleep(0)

    async def finish(self) -> None:
        write, self._write = self._write, None
        if write:
            await write

    def abandon(self) -> None:
        if self._write:
            self._write.cancel()
            self._write.add_done_callback(lambda write: write.cancelled() or write.exception())


@contextlib.asynccontextmanager
async def trailing() -> AsyncIterator[Trailing]:
    """After an error too, the connection is free again on the way out, so that a savepoint can be rolled back."""
    writes = Trailing()
    try:
        yield writes
    except Exception:
        await writes.finish()
        raise
    except BaseException:
        writes.abandon()
        raise
    await writes.finish()
