"""Running coroutines side by side, so that no order to stop is lost.

`asyncio.gather`, and `TaskGroup` before Python 3.13, drop a cancellation that meets a failure, and raise the failure.
A caller that tries again after failures would then run forever.
"""

import asyncio
import random
from collections.abc import Awaitable, Collection
from typing import Any, TypeVar

T = TypeVar("T")

# Longer than any task takes to clean up.
_INSIST_SECONDS = 2


def leaf(error: BaseException) -> BaseException:
    return leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def first(*works: Awaitable[object]) -> None:
    """Wait for one, and cancel the others."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end(tasks)
    for task in done:
        if error := task.exception():
            raise leaf(error) from None


async def together(*works: Awaitable[T], usual: type[Exception]) -> list[T]:
    """All results, or one bare exception once the rest is cancelled. One of the `usual` kind never hides another."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        await end(tasks)
    if failed := [task for task in tasks if not task.cancelled() and task.exception()]:
        min(failed, key=lambda task: (isinstance(task.exception(), usual), task not in done)).result()
    return [task.result() for task in tasks]


async def end(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancel them until they are done: a library whose clean-up fails raises that in place of the cancellation."""
    interruption = None
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        try:
            await asyncio.wait(running, timeout=_INSIST_SECONDS)
        except asyncio.CancelledError as error:
            interruption = error
    for task in tasks:
        if not task.cancelled():
            task.exception()  # Or asyncio logs it, with text that can quote a cluster.
    if interruption:
        raise interruption


class Backoff:
    """Doubles up to a ceiling, with jitter so that listeners don't return to a recovering server together.

    The ceiling is low because Nomad's history can be six seconds long: a longer pause turns an outage into a gap.
    """

    def __init__(self, first: float = 0.1, ceiling: float = 3.0) -> None:
        self._first = self._next = first
        self._ceiling = ceiling

    def pause(self) -> float:
        seconds, self._next = self._next, min(self._next * 2, self._ceiling)
        return seconds * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next = self._first
