"""python -m bench [PART…]"""

import argparse
import asyncio
import os
import platform
import sys
from pathlib import Path

from bench import incidents, latency, memory, million, overdue, sampling, throughput
from bench.stage import Stage, staged

_COMPARED = ("throughput", "import", "latency", "memory")
_USUAL = (*_COMPARED, "size", "large-file", "idle", "sampling")


async def _run(stage: Stage, options: argparse.Namespace) -> None:
    parts = options.part or (_COMPARED if options.against else _USUAL)
    sides = stage.beside(options.against)
    for scheduler in options.scheduler or ("nomad", "kubernetes"):
        if set(parts) & set(_USUAL):
            print(scheduler)
        if "throughput" in parts:
            await throughput.running(sides, scheduler, options.rounds)
        if "import" in parts:
            await throughput.importing(sides, scheduler, options.rounds)
        if "latency" in parts:
            await latency.measure(sides, scheduler)
        if "memory" in parts and scheduler == "kubernetes":
            await memory.listing(sides)
        if "size" in parts:
            await throughput.sizing(stage, scheduler)
        if "large-file" in parts and scheduler == "nomad":
            await memory.importing(stage, scheduler)
        if "idle" in parts:
            await memory.idling(stage, scheduler)
        if "sampling" in parts:
            await sampling.measure(stage, scheduler, options.running, options.seconds)
    if "incidents" in parts:
        await incidents.measure(stage, options.allocations)
    if "overdue" in parts:
        await overdue.measure(stage)
    if "million" in parts:
        await million.measure(stage, options.allocations)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measure alloclog. Needs Linux.")
    parser.add_argument(
        "--part", action="append", choices=[*_USUAL, "million", "incidents", "overdue"], help="default: all but million"
    )
    parser.add_argument("--scheduler", action="append", choices=["nomad", "kubernetes"])
    parser.add_argument("--rounds", type=int, default=3, help="of throughput and import")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="PROGRAM",
        help=f"another release's alloclog, to take turns with in these parts, then the default: {', '.join(_COMPARED)}",
    )
    parser.add_argument("--allocations", type=int, default=1_000_000, help="for million")
    parser.add_argument("--running", type=int, default=10_000, help="allocations, for sampling")
    parser.add_argument("--seconds", type=int, default=300, help="of sampling")
    parser.add_argument("--directory", type=Path, help="where to put the data, which is removed at the end")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with staged(options.directory) as stage:
        asyncio.run(_run(stage, options))


if __name__ == "__main__":
    main()
