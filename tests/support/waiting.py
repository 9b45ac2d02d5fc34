import asyncio
import inspect
import time


async def until(probe, timeout=60):
    """Wait for the probe, plain or async, to give something true, and return it."""
    deadline = time.monotonic() + timeout
    while True:
        result = probe()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.05)
