import asyncio

import pytest

from listener.model.entries import Identity, Progress
from listener.model.errors import UsageError
from listener.service.leases import claim
from listener.service.reconnect import Link
from listener.store import clusters
from listener.store.database import Database


async def test_a_name_is_not_taken_between_its_holder_s_first_span_and_first_lease(history, database_url, monkeypatch):
    await history.store("nomad", [Identity(["held"], 0, 0), Progress("events", "1", 1, 2)])
    leases = iter([None, 1, 2])
    monkeypatch.setattr(clusters, "rival_lease", lambda *_: asyncio.sleep(0, next(leases)))
    link = Link(Database(database_url, None, writes=True))
    with pytest.raises(UsageError, match="another cluster"):
        await claim(link, "test", "rival", Identity([], 0, 0), ["other"])
    link.close()
