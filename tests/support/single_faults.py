"""Puts a follower through one failed request at a time."""

import asyncio
from collections import Counter

from listener.model.entries import Listing, Reject, Revision
from tools.lab.proxy import Failure, HttpProxy

_AT_ONCE = 8


def contents(feed):
    """What a feed was given, without repetition, order or times."""
    assert not feed.of(Reject)
    assert not feed.resets
    # Not the digests: a real Nomad client updates its node unprompted, which also moves the event buffer.
    revisions = {(each.kind, each.id, each.form) for each in feed.of(Revision)}
    listings = {listing.kind: tuple(sorted(listing.each_id())) for listing in feed.of(Listing)}
    return revisions | set(listings.items())


async def assert_no_single_fault_matters(target, record, **proxy_options):
    """`record(url)` follows a quiet cluster until it is complete, and returns the feed. Returns the clean run's feed.

    Requests run side by side, so one is named by its path and by how many with that path came before it.
    """

    async def run(doomed=None, failure=None):
        seen = Counter()

        def fail(request):
            seen[request.path] += 1
            return failure if (request.path, seen[request.path]) == doomed else None

        async with room, HttpProxy(target, **proxy_options) as proxy:
            proxy.fail = fail
            return await record(proxy.url), seen

    async def compare(doomed, failure):
        feed, seen = await run(doomed, failure)
        assert not contents(feed) ^ contents(clean), (doomed, failure, contents(feed) ^ contents(clean))
        return seen[doomed[0]] >= doomed[1]

    room = asyncio.Semaphore(_AT_ONCE)
    clean, counts = await run()
    requests = [(path, number + 1) for path, count in counts.items() for number in range(count)]
    async with asyncio.TaskGroup() as group:
        struck = [group.create_task(compare(doomed, failure)) for doomed in requests for failure in Failure]
    # A periodic request of the clean run may not be due yet in another.
    assert sum(task.result() for task in struck) > 0.7 * len(struck)
    return clean
