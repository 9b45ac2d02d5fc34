"""Runs the recorders of several clusters side by side, until a signal asks them to stop."""

import asyncio
import functools
import signal
from collections.abc import Sequence

import structlog

from listener.model.errors import AlloclogError
from listener.pipeline.recording import Recorder
from listener.pipeline.tasks import first, leaf


async def serve(recorders: Sequence[Recorder], greeting: str) -> None:
    """A cluster that can't be recorded at all is given up and the others go on; when none is left, this raises."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    failures: list[AlloclogError] = []
    greet = functools.cache(lambda: structlog.get_logger().info(greeting))

    async def record(recorder: Recorder) -> None:
        try:
            await recorder.run(stop, greet)
        except* AlloclogError as refused:
            error = leaf(refused)
            assert isinstance(error, AlloclogError)
            recorder.given_up = str(error)
            failures.append(error)
            if len(failures) < len(recorders) and str(error) not in map(str, failures[:-1]):
                await first(asyncio.sleep(1), stop.wait())  # When all fail alike, one line says so.
                if len(failures) < len(recorders):
                    structlog.get_logger().error(f"{error}; this cluster is given up", cluster=recorder.cluster.name)

    async with asyncio.TaskGroup() as group:
        for recorder in recorders:
            group.create_task(record(recorder))
    if len(failures) == len(recorders):
        raise failures[-1]
