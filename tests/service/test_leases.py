"""A name belongs to one cluster."""

import asyncio

import pytest

from listener.model.checkpoint import Backlog, Lease, StreamState
from listener.model.entries import Identity, Progress
from listener.model.errors import UsageError
from listener.service.leases import claim
from listener.service.reconnect import ReconnectingConnection
from listener.store import clusters
from listener.store.database import Database
from listener.store.transactions import transaction
from listener.streams.tasks import end
from tests.support.waiting import until


@pytest.fixture
async def claim_as(history, database_url):
    """Claims a name that a wiped cluster once had, and that the listener `holder` has just claimed and recorded."""
    await history.store("nomad", [Identity(["wiped"], 0, 0), Progress("events", "1", 1, 2)])
    link = ReconnectingConnection(Database(database_url, None, writes=True))
    await claim(link, "test", "holder", Identity(), ["held"])
    await history.store("nomad", [Progress("events", "1", 3, 4, epoch=1)])
    yield lambda listener, mark: claim(link, "test", listener, Identity(), [mark])
    link.close()


async def renew(history, seconds):
    async with transaction(history.connection):
        lease = Lease("holder", {"events": StreamState(None, False)}, Backlog(0, 0, None))
        await clusters.renew(history.connection, "test", lease, seconds)


async def test_a_name_is_not_taken_between_its_holder_s_claim_and_first_lease(history, claim_as, monkeypatch):
    looks, rival_lease = [], clusters.rival_lease

    async def watched(*arguments):
        looks.append(await rival_lease(*arguments))
        return looks[-1]

    monkeypatch.setattr(clusters, "rival_lease", watched)
    rival = asyncio.create_task(claim_as("rival", "other"))
    try:
        await until(lambda: looks)
        assert looks[0] is not None
        await renew(history, 60)
        with pytest.raises(UsageError, match="another cluster"):
            await rival
    finally:
        await end([rival])
    assert await history.one("SELECT marks, epoch FROM alloclog_data.clusters") == (["held"], 1)


async def test_a_holder_that_has_left_frees_the_name(history, claim_as):
    await renew(history, 0)
    async with transaction(history.connection):
        assert await clusters.rival_lease(history.connection, "test", "next") is None
    assert (await claim_as("next", "other")).identity == Identity(["other"], 2, 2)
