"""The second process itself. It ends at the first fault, and when the listener closes its input or dies."""

import sys
from pathlib import Path
from typing import TypeVar

import msgspec
import uvloop

from listener.model.entries import Progress
from listener.pipeline.batches import in_batches, store_batch
from listener.pipeline.interpreter import tune_for_ingest
from listener.pipeline.spool_file import entries_in
from listener.service.writer_process import Answer, Request, framed
from listener.sources import SCHEDULERS
from listener.store import clusters
from listener.store.database import Database
from listener.store.transactions import transaction

T = TypeVar("T")


def _receive(shape: type[T]) -> T:
    return msgspec.msgpack.decode(sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4))), type=shape)


def _send(message: object) -> None:
    sys.stdout.buffer.write(framed(message))
    sys.stdout.buffer.flush()


async def _serve() -> None:
    async with Database(_receive(str), Path(), writes=False).session() as connection:
        tune_for_ingest()
        _send("ready")
        while request := _receive(Request):
            answer, scheduler = Answer([], []), SCHEDULERS[request.scheduler]
            for entries in in_batches(map(entries_in, request.batches)):
                async with transaction(connection):
                    if await clusters.is_behind(connection, request.cluster, request.committed):
                        return
                answer.stored.append(await store_batch(connection, request.cluster, scheduler, entries))
                answer.progress.extend(entry for entry in entries if isinstance(entry, Progress))
                entries.clear()
            _send(answer)


def main() -> None:
    uvloop.run(_serve())
