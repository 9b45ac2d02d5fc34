"""Running coroutines side by side."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from listener.sources.nomad.api import NomadError

T = TypeVar("T")


async def together(*work: Coroutine[Any, Any, T]) -> list[T]:
    """All results, or one bare exception once the rest is cancelled. A cluster's fault never hides another kind."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        return await asyncio.gather(*tasks)
    except NomadError:
        await _cancel(tasks)
        for task in tasks:
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, NomadError):
                raise error from None
        raise
    except BaseException:
        await _cancel(tasks)
        raise


async def _cancel(tasks: list[asyncio.Task[T]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
