import pytest

from tests.sources.mesos.fake import Mesos


@pytest.fixture(autouse=True)
def own_login(monkeypatch):
    monkeypatch.delenv("MESOS_HTTP_AUTH", raising=False)


@pytest.fixture
async def start():
    servers = []

    async def start(**options):
        servers.append(await Mesos(**options).start())
        return servers[-1]

    yield start
    for server in servers:
        await server.stop()


@pytest.fixture
async def master(start):
    return await start()
