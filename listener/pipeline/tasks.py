"""Small aids to structured concurrency."""

import asyncio
import traceback
from collections.abc import Awaitable
from pathlib import Path


def leaf(error: BaseException) -> BaseException:
    return leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def whereabouts(error: BaseException) -> str:
    """Its type and where it was raised. Never its text, which can quote what a cluster sent, unmasked."""
    error = leaf(error)
    places = traceback.extract_tb(error.__traceback__)
    return type(error).__name__ + "".join(f" at {Path(place.filename).name}:{place.lineno}" for place in places[-1:])


async def first(*works: Awaitable[object]) -> None:
    """Wait for one, and cancel the others."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        if error := task.exception():
            raise leaf(error) from None
