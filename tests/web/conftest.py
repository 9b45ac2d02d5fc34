import asyncio

import pytest

from tests.support.history import open_history
from tests.web.site import fill, serving


@pytest.fixture(scope="package")
def recorded_url(postgres):
    url = postgres.create_database(migrated=True)
    asyncio.run(fill(url))
    yield url
    postgres.drop_database(url)


@pytest.fixture
async def recorded(recorded_url):
    """The recordings, which no test may add to."""
    async with open_history(recorded_url) as history:
        yield history


@pytest.fixture
async def site(recorded_url):
    async with serving(recorded_url) as client:
        yield client
