"""How a command opens the database, and gives its old history today's masks and rules."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Collection

from listener.cli.terminal import say
from listener.settings import Config, load
from listener.sources import scheduler_named
from listener.store import clusters, queries
from listener.store.transactions import Connection, transaction
from listener.wording.upgrades import upgrade_progress

_CATCH_UP_SECONDS = 20
_PROGRESS_SECONDS = 5


@contextlib.asynccontextmanager
async def existing(file: str | None, *, upgraded: bool = False) -> AsyncIterator[Connection]:
    """A connection to a database that already holds history. None is created.

    A command that rewrites history asks for it to be `upgraded` first, however long that takes.
    """
    settings = load(file)
    async with settings.database(writes=False) as database, database.session() as connection:
        if upgraded:
            database.require_room()
        if upgraded or (database.migrated and not database.disk_problem()):
            await catch_up(connection, settings, math.inf if upgraded else _CATCH_UP_SECONDS)
        yield connection


async def catch_up(connection: Connection, settings: Config, seconds: float = math.inf) -> None:
    """Upgrade what was stored under earlier rules, for so long at most."""
    from listener.upkeep.upgrade import upgrade

    touched: dict[str, None] = {}
    due, deadline = time.monotonic() + _PROGRESS_SECONDS, time.monotonic() + seconds
    async for cluster in upgrade(connection, settings.scrubber()):
        touched[cluster] = None
        settings.database(writes=False).require_room()
        if time.monotonic() >= deadline:
            say("Old history keeps its old verdicts and masks until `alloclog run` or `alloclog db upgrade` is done.")
            return
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            say_upgrades(await upgrades(connection))
    left = await upgrades(connection)
    for cluster in sorted(touched.keys() - left.keys()):
        say(f"{cluster}: its old history has today's masks and rules")
    say_upgrades(left)


async def state_rules(connection: Connection, settings: Config, chosen: Collection[str] = ()) -> None:
    """Store the config's own rules with the chosen clusters, or with all."""
    from listener.pipeline.batches import store_batch

    if statements := settings.statements():
        async with transaction(connection, read_only=True):
            known = await clusters.select(connection, chosen)
        for name, scheduler in known.items():
            await store_batch(connection, name, scheduler_named(scheduler), statements, settings.scrubber())


async def upgrades(connection: Connection) -> dict[str, str]:
    """The progress of each cluster whose history is being upgraded."""
    rows = (await queries.query(connection, "SELECT * FROM upgrades ORDER BY cluster")).dicts()
    return {row["cluster"]: upgrade_progress(row) for row in rows}


def say_upgrades(progress: dict[str, str]) -> None:
    for cluster, text in progress.items():
        say(f"{cluster}: upgrading: {text}")


async def sum_up(connection: Connection) -> None:
    from listener.store.upkeep import tallies

    due = time.monotonic() + _PROGRESS_SECONDS
    async for _ in tallies.tally(connection):
        if time.monotonic() >= due:
            due = math.inf
            say("summing up for the reports")
