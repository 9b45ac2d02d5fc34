"""`db` and its commands."""

from collections.abc import Sequence

from listener.cli import config
from listener.cli.text import say
from listener.pipeline import batches
from listener.sources import scheduler_named
from listener.store import clusters
from listener.store.database import HEAD, transaction

_LINGER_SECONDS = 60


async def url(file: str | None) -> None:
    async with config.load(file).database(writes=False) as database:
        database.linger = _LINGER_SECONDS
        print(await database.url())


async def upgrade(file: str | None) -> None:
    async with config.load(file).database(writes=True) as database, database.session():
        say(f"{database.name} is up to date (migration {HEAD})")


async def rebuild(wanted: Sequence[str], file: str | None) -> None:
    async with config.existing(file) as connection:
        async with transaction(connection):
            chosen = await clusters.select(connection, wanted)
        for cluster, scheduler in chosen.items():
            count = await batches.rebuild(connection, cluster, scheduler_named(scheduler))
            say(f"{cluster}: rebuilt from {count:,} revisions")
