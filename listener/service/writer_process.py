"""A second process that stores large batches, so that reading and storing each have a core while a backlog lasts.

It only saves time. A batch that it fails to store takes the usual way, where faults are told apart.
"""

import asyncio
import contextlib
import math
import os
from asyncio.subprocess import DEVNULL, PIPE, Process
from typing import NamedTuple

import msgspec

from listener.children import command_for
from listener.model.entries import Progress
from listener.pipeline.batches import Stored
from listener.pipeline.spool_file import Committed
from listener.store.database import Database

WORTH_BYTES = 2 * 2**20
"""Batches get this large only while the writer falls behind."""
_IDLE_SECONDS = 30
_PATIENCE_SECONDS = 30
_PAUSE_AFTER_FAILURE_SECONDS = 60


class Request(NamedTuple):
    cluster: str
    scheduler: str
    committed: Committed
    batches: list[bytes]


class Answer(NamedTuple):
    stored: list[Stored]
    progress: list[Progress]


def framed(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(4) + body


class Overflow:
    """One for all clusters. The process starts with the first large batch, and ends when none has come for a while."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._process: Process | None = None
        self._ended: Process | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._free_at = 0.0 if (os.cpu_count() or 1) > 1 else math.inf

    async def store(self, request: Request) -> Answer | None:
        """None if the caller must store it."""
        loop = asyncio.get_running_loop()
        if loop.time() < self._free_at:
            return None
        self._free_at = math.inf
        if self._idle:
            self._idle.cancel()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if self._process is None:
                    await self._start()
                answer = msgspec.msgpack.decode(await self._ask(request), type=Answer)
        except BaseException as error:
            self._end()
            self._free_at = loop.time() + _PAUSE_AFTER_FAILURE_SECONDS
            if not isinstance(error, Exception):
                raise
            return None
        self._free_at, self._idle = 0, loop.call_later(_IDLE_SECONDS, self._end)
        return answer

    async def aclose(self) -> None:
        self._end()
        if self._ended:
            await self._ended.wait()

    async def _start(self) -> None:
        url = await self._database.url()
        # In a session of its own, Ctrl-C passes it by. What it might say of an error can quote a cluster.
        command = command_for("listener.service.writer_process_main")
        self._process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
        )
        await self._ask(url)

    async def _ask(self, message: object) -> bytes:
        assert self._process
        questions, answers = self._process.stdin, self._process.stdout
        assert questions
        assert answers
        questions.write(framed(message))
        return await answers.readexactly(int.from_bytes(await answers.readexactly(4)))

    def _end(self) -> None:
        if self._process:
            self._ended, self._process = self._process, None
            with contextlib.suppress(ProcessLookupError):
                self._ended.kill()
