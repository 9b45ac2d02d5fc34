import asyncio
import gc
import weakref

from listener.pipeline import interpreter
from listener.streams.tasks import first
from tests.support.waiting import until


async def test_cycles_are_freed_however_little_is_allocated(monkeypatch):
    monkeypatch.setattr(interpreter, "_COLLECT_SECONDS", 0.01)
    gc.disable()
    try:
        cycle = asyncio.Event()
        cycle.itself, freed = cycle, weakref.ref(cycle)
        del cycle
        await first(interpreter.keep_collecting(), until(lambda: freed() is None))
        assert freed() is None
    finally:
        gc.enable()
