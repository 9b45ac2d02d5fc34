"""Migrates in a process of its own. Alembic takes 30 MB, which a listener would otherwise hold for months."""

import asyncio
import contextlib
import pickle
import sys
from asyncio.subprocess import DEVNULL, PIPE
from functools import partial

from listener.store.connecting import connect


async def migrate_apart(url: str, head: str) -> None:
    """Raises what `migrate` does."""
    command = (sys.executable, "-P", "-m", __name__, head)
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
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


if __name__ == "__main__":
    from listener.store.migrating import migrate

    try:
        asyncio.run(migrate(partial(connect, sys.stdin.buffer.read().decode()), lambda newest: newest >= sys.argv[1]))
    except Exception as failure:
        pickle.dump(failure, sys.stdout.buffer)
