"""Migrates in a process of its own. Alembic takes 30 MB, which a listener would otherwise hold for months."""

import asyncio
import contextlib
import pickle
import sys
from asyncio.subprocess import DEVNULL, PIPE
from functools import partial

from listener.children import command_for
from listener.store.connection import connect


async def migrate_apart(url: str, head: str) -> None:
    """Raises what `migrate` does."""
    process = await asyncio.create_subprocess_exec(
        *command_for(__name__, head), stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        error, _ = await process.communicate(url.encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if error:
        raise pickle.loads(error)
    if process.returncode:
        raise ConnectionError(f"the process that migrates the database ended with status {process.returncode}")


def main(head: str) -> None:
    from listener.store.schema.migrations import migrate

    try:
        asyncio.run(migrate(partial(connect, sys.stdin.buffer.read().decode()), lambda newest: newest >= head))
    except Exception as failure:
        pickle.dump(failure, sys.stdout.buffer)
