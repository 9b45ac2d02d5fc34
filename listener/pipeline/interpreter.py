"""Python's own settings, for a process that ingests."""

import asyncio
import gc
import sys

_COLLECT_SECONDS = 10


def tune_for_ingest() -> None:
    # A batch makes many thousands of objects and no cycles. Searching after every 700 takes a third of the time.
    gc.freeze()
    gc.set_threshold(100_000, 5, 5)
    # The spool's thread needs the interpreter back after each call to SQLite, and a busy reader keeps it this long.
    sys.setswitchinterval(0.0005)


async def keep_collecting() -> None:
    """Each failed connection leaves cycles, and a quiet listener would take many minutes to reach the threshold."""
    while True:
        await asyncio.sleep(_COLLECT_SECONDS)
        gc.collect()
