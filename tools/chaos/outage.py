"""A long outage of the database, with the listener killed in the middle of it."""

import asyncio
import time
from pathlib import Path

from tools.chaos.faults import Injector
from tools.chaos.listeners import Listener
from tools.chaos.plan import DATABASE, LISTENER, Action, Episode, Fault
from tools.chaos.report import report
from tools.chaos.stage import staged

_MIB = 2**20
# Large pods, so that a listener that kept its backlog in memory would show it.
_PADDING = 30_000
_FLAT_BYTES = 10 * _MIB
_SAMPLES = 20


async def outage(directory: Path, seed: int, seconds: float) -> list[str]:
    """Returns the violations. The outage outlasts the servers' history, so only the spool can fill it."""
    down, kill = Fault(Action.KILL, DATABASE, seconds), Fault(Action.KILL, LISTENER, delay=seconds / 2)
    episode = Episode([down, kill])
    async with staged(directory, seed, 1, padding=_PADDING) as stage:
        samples: list[tuple[float, int]] = []
        sampling = asyncio.create_task(_sample(stage.listeners[0], seconds / _SAMPLES, samples))
        await Injector(stage, episode).run()
        sampling.cancel()
        await stage.settle()

        print(f"\nThe views caught up {episode.recovered - down.end:.1f} s after the database was back")
        violations = []
        for process, start, end in (("first", down.start, kill.start), ("second", kill.end, down.end)):
            # A new process needs a moment to reach its working size.
            sizes = [size for at, size in samples if start + seconds / _SAMPLES <= at <= end] or [0]
            growth = max(sizes) - sizes[0]
            print(f"The {process} process began at {sizes[0] / _MIB:.1f} MiB and grew by {growth / _MIB:.1f} MiB")
            if growth > _FLAT_BYTES:
                violations.append(f"memory: the {process} process grew by more than {_FLAT_BYTES // _MIB} MiB")
        peak = max((size for at, size in samples if at > down.end), default=0)
        print(f"Emptying the spool took up to {peak / _MIB:.1f} MiB")
        return violations + await report(stage, [episode], directory)


async def _sample(listener: Listener, interval: float, samples: list[tuple[float, int]]) -> None:
    print("seconds  resident MiB  spool MiB")
    began, shown = time.time(), 0
    while True:
        if size := listener.resident_bytes():
            samples.append((now := time.time(), size))
            if now - began >= shown * interval:
                shown += 1
                print(f"{now - began:7.0f}  {size / _MIB:12.1f}  {listener.spool_bytes() / _MIB:9.1f}", flush=True)
        await asyncio.sleep(0.25)
