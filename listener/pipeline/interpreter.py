"""Python's own settings, for a process that ingests."""

import asyncio
import contextlib
import gc
import sys

_COLLECT_SECONDS = 10
_M_ARENA_MAX = -8


def tune_for_ingest() -> None:
    # A batch makes many objects and no cycles. At its default threshold, the collector takes a third of the time.
    gc.freeze()
    gc.set_threshold(100_000, 5, 5)
    # The spool's thread needs the GIL back after each call to SQLite, and a busy reader holds it for this interval.
    sys.setswitchinterval(0.0005)
    # glibc gives each thread a heap of its own, and each would stay as large as the largest batch that it has held.
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


async def keep_collecting() -> None:
    """Each failed connection leaves cycles, and a quiet listener would take many minutes to reach the threshold."""
    while True:
        await asyncio.sleep(_COLLECT_SECONDS)
        gc.collect()
