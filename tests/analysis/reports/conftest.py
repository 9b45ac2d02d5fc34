import asyncio

import pytest

from tests.support.command import Alloclog
from tests.support.history import open_history, recording


@pytest.fixture(scope="package")
def recorded(postgres, tmp_path_factory):
    """The command, on a database that holds both schedulers' failure recordings under an import's names."""

    async def fill():
        async with open_history(url) as opened:
            for scheduler, name in (("nomad", "failures-1.11"), ("kubernetes", "failures-1.34")):
                await opened.store(scheduler, recording(f"{scheduler}/{name}"), cluster=f"{scheduler}-import")

    url = postgres.create_database(migrated=True)
    asyncio.run(fill())
    yield Alloclog(tmp_path_factory.mktemp("recorded"), url)
    postgres.drop_database(url)
