"""A listener leaves the creation of the schema to another process."""

from unittest.mock import AsyncMock

import pytest

from listener import children
from listener.store.database import Database
from listener.store.schema import migrations


@pytest.mark.parametrize("fails", [False, True])
async def test_the_listener_creates_it_only_if_the_other_process_fails(postgres, tmp_path, monkeypatch, fails):
    monkeypatch.setattr(migrations, "migrate", migrate := AsyncMock(wraps=migrations.migrate))
    if fails:
        monkeypatch.setattr(children, "command_for", lambda _: ["false"])
    url = postgres.create_database()
    database = Database(url, tmp_path, writes=True)
    database.creates_apart = True
    async with database.session() as connection:
        assert await connection.fetchval("SELECT count(*) FROM alloclog.allocations") == 0
    assert (database.migrated, migrate.called) == (True, fails)
    postgres.drop_database(url)
