"""Steady work for a scheduler, in pulses, with quiet between them."""

import asyncio
import contextlib
import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")
Life = AsyncIterator[None]
"""One piece of work from its creation to its end. It yields where it waits for a later pulse."""
FAILURE_CODES = (1, 2, 3)
"""What the tasks that are meant to fail exit with."""


class Load(ABC):
    pause: float
    """The mean time between pulses."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self._numbers = itertools.count(1)
        self._lives: list[Life] = []
        self._writing = asyncio.Lock()
        self._finished = False

    @abstractmethod
    def life(self, number: int) -> Life: ...

    @abstractmethod
    async def start_resident(self) -> None:
        """Work that outlives the run, and whose end must therefore never be inferred."""

    @abstractmethod
    async def touch(self) -> None:
        """A write that tells whether the listener has caught up."""

    async def run(self) -> None:
        while not self._finished:
            await self.pulse()
            await asyncio.sleep(self.random.uniform(0.1, 1.9) * self.pause)

    async def pulse(self) -> None:
        async with self._writing:
            if not self._finished:
                self._lives.append(self.life(next(self._numbers)))
            await self._step()

    async def finish(self) -> None:
        self._finished = True
        async with self._writing:
            while self._lives:
                await self._step()

    async def _step(self) -> None:
        for life in list(self._lives):
            try:
                await anext(life)
            except StopAsyncIteration:
                self._lives.remove(life)


async def persist(write: Callable[[], Awaitable[T]]) -> T:
    """Try until the server is back."""
    while True:
        with contextlib.suppress(OSError):
            return await write()
        await asyncio.sleep(0.3)
