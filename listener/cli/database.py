"""How a command opens the database."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import AsyncIterator

from listener.cli.terminal import say
from listener.settings import load
from listener.store.transactions import Connection

_CATCH_UP_SECONDS = 20
_PROGRESS_SECONDS = 5


@contextlib.asynccontextmanager
async def existing(file: str | None) -> AsyncIterator[Connection]:
    """A connection to a database that already holds history. None is created."""
    async with load(file).database(writes=False) as database, database.session() as connection:
        if database.migrated:
            await catch_up(connection, _CATCH_UP_SECONDS)
        yield connection


async def catch_up(connection: Connection, seconds: float = math.inf) -> None:
    """Apply this release's rules to what an earlier one stored, for so long at most."""
    from listener.upkeep.upgrade import backfill

    done: Counter[str] = Counter()
    due, deadline = time.monotonic() + _PROGRESS_SECONDS, time.monotonic() + seconds
    async for cluster, count in backfill(connection):
        done[cluster] += count
        if time.monotonic() >= deadline:
            say("This release's new views may lack old history until `alloclog run` or `alloclog db upgrade` adds it.")
            return
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            say(f"{cluster}: {done[cluster]:,} revisions of an earlier release so far")
    for cluster, count in done.items():
        say(f"{cluster}: {count:,} revisions of an earlier release are up to date")
