"""Runs the recorders of several clusters side by side, until a signal asks them to stop."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence

import structlog

from listener.model.errors import AlloclogError
from listener.pipeline.interpreter import keep_collecting, tune_for_ingest
from listener.pipeline.tracebacks import whereabouts
from listener.service.recorder import Recorder
from listener.service.signals import stop_event
from listener.service.writer_process import WriterProcess
from listener.streams.tasks import first, together


async def serve(recorders: Sequence[Recorder], greeting: str) -> None:
    """A cluster that can't be recorded at all is given up and the others go on; when none is left, this raises."""
    stop = stop_event()
    failures: list[AlloclogError] = []
    greet = functools.cache(lambda: structlog.get_logger().info(greeting))

    for recorder in recorders:
        with contextlib.suppress(AlloclogError):  # The recorder reports the same error when it starts.
            await recorder.spool.open()
    # If any cluster can be recorded without the database, the process stays, and so a new one may as well wait.
    patient = any(recorder.spool.was_used for recorder in recorders)

    async def record(recorder: Recorder) -> None:
        try:
            await recorder.run(stop, greet, patient=patient)
        except Exception as error:
            if not isinstance(error, AlloclogError):
                error = AlloclogError(f"recording failed unexpectedly ({whereabouts(error)})")
            recorder.given_up = str(error)
            failures.append(error)
            if len(failures) < len(recorders) and str(error) not in map(str, failures[:-1]):
                await first(asyncio.sleep(1), stop.wait())  # If all fail alike, they share one message.
                if len(failures) < len(recorders):
                    structlog.get_logger().error(f"{error}; this cluster is given up", cluster=recorder.cluster.name)

    tune_for_ingest()
    database = recorders[0].database
    async with contextlib.aclosing(WriterProcess(database, recorders[0].scrubber)) as process:
        for recorder in recorders:
            recorder.writer.process = process
        await first(together(*map(record, recorders), usual=AlloclogError), keep_collecting())
    if len(failures) == len(recorders):
        raise failures[-1]
