"""Python's own settings, for a process that ingests."""

import asyncio
import contextlib
import gc
import sys

_COLLECT_SECONDS = 10
_MALLOC_OPTIONS = {
    -8: 1,  # M_ARENA_MAX: a heap for each thread would stay as large as the largest batch that it has held.
    -3: 3 * 2**20,  # M_MMAP_THRESHOLD: the rare larger buffer leaves no hole in the heap.
    -1: 8 * 2**20,  # M_TRIM_THRESHOLD: the usual buffers are not given back between one batch and the next.
}
"""For glibc."""


def tune_for_ingest() -> None:
    # A batch makes many objects and no cycles. At its default threshold, the collector takes a third of the time.
    gc.freeze()
    gc.set_threshold(100_000, 5, 5)
    # The spool's thread needs the GIL back after each call to SQLite, and a busy reader holds it for this interval.
    sys.setswitchinterval(0.0005)
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        for option in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(*option)


async def keep_collecting() -> None:
    """Each failed connection leaves cycles, and a quiet listener would take many minutes to reach the threshold."""
    while True:
        await asyncio.sleep(_COLLECT_SECONDS)
        gc.collect()
