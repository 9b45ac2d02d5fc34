"""What a source offers for measuring the work that runs."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from listener.model.times import Micros
from listener.model.usage.readings import Reading, Target

Read = Callable[[Target], Awaitable[list[Reading]]]
"""Makes one request. Raises NotServedError, or another OSError if the next try may do better."""


class NotServedError(OSError):
    """The cluster won't tell until its operator changes something, which the text names."""


class Meter(Protocol):
    lists: bool
    """It can read a whole namespace at once, and its readings name allocations instead of giving their ids."""
    resolution: Micros
    """Asking more often than this gives nothing new."""

    def session(self) -> AbstractAsyncContextManager[Read]:
        """For some seconds of reading. Raises OSError."""

    async def check(self) -> str:
        """Says what was measured. Raises OSError, with what to do."""
