import pytest

from tests.support.history import open_history


@pytest.fixture
async def history(database_url):
    async with open_history(database_url) as opened:
        yield opened
