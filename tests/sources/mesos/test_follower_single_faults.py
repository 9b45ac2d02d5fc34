"""Failed requests, new epochs and wrong clocks, before a master on loopback."""

import asyncio

from listener.model import times
from listener.model.checkpoint import CLOCK_WAS_AHEAD
from listener.model.entries import Listing, Progress
from listener.sources.mesos.follow import session
from tests.sources.mesos.made_up import T, agent, event, framework, running, subscribed, updated
from tests.sources.mesos.support import deliver, listening
from tests.support.feed import MemoryFeed
from tests.support.single_faults import assert_no_single_fault_matters
from tests.support.waiting import until

YEAR = 365 * 86_400 * times.SECOND


async def test_no_failed_request_of_a_start_up_or_a_relist_loses_an_object(master):
    master.snapshot = subscribed(running("one"), running("two"), agents=[agent("a"), agent("b")])
    for resumed in (False, True):

        async def record(url, resumed=resumed):
            feed = MemoryFeed()
            await feed.put([Progress("events", "{}", 1, 1)] * resumed)
            async with listening(url, feed=feed, timing={"agents": 0.05}):
                await until(lambda: sum(listing.kind == "Agent" for listing in feed.of(Listing)) > 2)
            return feed

        clean = await assert_no_single_fault_matters(master.url, record)
        assert [len(clean.revisions(kind)) for kind in ("Agent", "Framework")] == [2, 1]


async def test_a_new_epoch_gets_the_agents_and_frameworks_again(master):
    async with listening(master) as feed:
        await feed.reset("another listener opened an epoch", wiped=False)
        master.drop()
        await until(lambda: feed.last("events"))
    assert [len(feed.revisions(kind)) for kind in ("Agent", "Framework")] == [2, 2]


async def test_replacing_every_framework_during_a_subscription_is_no_wipe(master):
    master.snapshot = subscribed(agents=[])
    async with listening(master, timing={"agents": 0.05}) as feed:
        await deliver(master, [feed], event("FRAMEWORK_REMOVED", framework_info=framework()["framework_info"]))
        await until(lambda: feed.marks and "f-0000" not in feed.marks)
    assert feed.resets == []


async def test_a_listener_whose_clock_is_ahead_places_nothing_in_the_future(master, monkeypatch):
    real = times.now
    monkeypatch.setattr(times, "now", lambda: real() + YEAR)
    async with listening(master) as feed:
        assert max(feed.revisions("Agent")[0].position, feed.last("events").until) < real() + times.MINUTE


async def test_positions_that_lie_in_the_future_are_outranked_by_a_new_epoch(master):
    feed = MemoryFeed()
    await feed.put([Progress("events", "{}", 1, times.now() + YEAR)])
    async with listening(master, feed=feed):
        assert feed.resets == [(CLOCK_WAS_AHEAD, False)]


async def test_an_event_that_was_held_up_proves_only_the_time_that_it_carries(master, monkeypatch):
    monkeypatch.setattr(session, "_PROGRESS_SECONDS", 0)
    async with listening(master) as feed:
        sent = times.now()
        await asyncio.sleep(0.05)
        await deliver(master, [feed], updated("late", "RUNNING", sent / times.SECOND - T))
    assert abs(feed.last("events").until - sent) < 1000
