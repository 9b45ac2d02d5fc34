import os

import pytest

from tests.support.command import Alloclog
from tools.lab.postgres import PostgresLab


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with PostgresLab(tmp_path_factory.mktemp("postgres")) as lab:
        yield lab


@pytest.fixture
def database_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def alloclog(database_url, tmp_path):
    """The installed command, on an empty database of its own."""
    with Alloclog(tmp_path / "data", database_url) as command:
        yield command


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """No test may be pointed at a server of the developer's."""
    for name in list(os.environ):
        if name.startswith(("ALLOCLOG_", "NOMAD_", "KUBE", "PG")):
            monkeypatch.delenv(name)
