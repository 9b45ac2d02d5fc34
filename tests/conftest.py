import os
import signal

import pytest

from tests.support.command import Alloclog
from tests.support.history import open_history
from tools.lab.citus import databases_at
from tools.lab.postgres import PostgresLab

SERVER = os.environ.get("ALLOCLOG_TEST_DATABASE_URL")
"""A superuser's URL of a server to use in place of the lab's. Tests make databases of their own there."""


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    if SERVER:
        databases = databases_at(SERVER)
        yield databases
        databases.drop_databases()
    else:
        with PostgresLab(tmp_path_factory.mktemp("postgres")) as lab:
            yield lab


@pytest.fixture
def empty_database():
    """A test that uses this gets a `database_url` without the schema."""


@pytest.fixture
def database_url(postgres, request):
    url = postgres.create_database(migrated="empty_database" not in request.fixturenames)
    yield url
    postgres.drop_database(url)


@pytest.fixture
async def history(database_url):
    async with open_history(database_url) as opened:
        yield opened


@pytest.fixture
def alloclog(database_url, tmp_path):
    """The installed command, on a database of its own that holds no history."""
    with Alloclog(tmp_path / "data", database_url) as command:
        yield command


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """No test may be pointed at a server of the developer's."""
    for name in list(os.environ):
        if name.startswith(("ALLOCLOG_", "NOMAD_", "KUBE", "PG")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def default_signals():
    """Under `nohup` or `&`, each process that a test starts would ignore these signals. A handler is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("slow_after_first") and (item.path, item.originalname) in seen:
            item.add_marker("slow")
        seen.add((item.path, item.originalname))
