"""How long a revision takes from the stream to a visible row, at a steady rate."""

import asyncio
import statistics
import time
from collections.abc import Sequence

from bench.feeder import Feeder
from bench.stage import Command, Stage
from bench.workload import Line, Workload

RATE = 500
_COPIES = {"nomad": 10, "kubernetes": 3}
"""About 32 seconds of each."""
_POLL_SECONDS = 0.01


async def measure(sides: Sequence[Stage], scheduler: str) -> None:
    slow = [await _99th_percentile(side, scheduler) for side in sides]
    if len(slow) == 2:
        print(f"  99th percentile, this checkout against the other: {slow[0] / slow[1]:.2f} times")


async def _99th_percentile(stage: Stage, scheduler: str) -> float:
    """Each allocation is timed from when its first revision is offered until a query of `allocations` returns it."""
    lines = list(Workload(scheduler, _COPIES[scheduler]).lines())
    waiting: dict[str, float] = {}
    with stage.database() as url:
        async with Feeder(scheduler, stage.directory) as feeder, stage.alloclog(url, "run", *feeder.flags) as listener:
            await listener.following()
            feeding = asyncio.create_task(_feed(feeder, lines, waiting))
            delays: list[float] = []

            async def all_seen() -> bool:
                delays.extend(await _newly_visible(listener, waiting))
                return feeding.done() and not waiting

            await listener.until_true(all_seen, _POLL_SECONDS)
    centiles = statistics.quantiles(delays, n=100)
    print(
        f"  from stream to row at {RATE} a second ({len(delays):,} allocations), {stage.name}: "
        f"median {centiles[49] * 1000:.0f} ms, 99th percentile {centiles[98] * 1000:.0f} ms, "
        f"worst {max(delays) * 1000:.0f} ms"
    )
    return centiles[98]


async def _feed(feeder: Feeder, lines: list[Line], waiting: dict[str, float]) -> None:
    due = time.monotonic()
    seen: set[str] = set()
    for line in lines:
        await asyncio.sleep(due - time.monotonic())
        # From when it was due, so that a late feeder can't flatter the result.
        waiting.update(dict.fromkeys(set(line.allocations) - seen, due))
        seen.update(line.allocations)
        feeder.send([(line.stream, line.text)])
        due += line.events / RATE


async def _newly_visible(listener: Command, waiting: dict[str, float]) -> list[float]:
    rows = await listener.connection.fetch("SELECT id FROM alloclog.allocations WHERE id = ANY($1)", list(waiting))
    now = time.monotonic()
    return [now - waiting.pop(row[0]) for row in rows]
