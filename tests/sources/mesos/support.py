import contextlib
import copy
import json
import random

from msgspec.structs import replace

from listener.sources.mesos.follow.api import Timing
from listener.sources.mesos.follow.follower import MesosFollower
from listener.sources.mesos.settings import MesosSettings
from listener.store.revisions import read_revisions
from listener.store.transactions import transaction
from tests.sources.mesos.made_up import T, event, framework
from tests.support.feed import MemoryFeed, following
from tests.support.history import MASKER, assert_same
from tests.support.recordings import wild
from tests.support.waiting import until

OUTCOMES = "SELECT name, state, cause, end_inferred FROM allocations WHERE cluster = 'test' ORDER BY name, queued_at"


def second(column):
    return f"round(extract(epoch FROM {column}) - {T})::int"


def capture(name):
    text = (wild() / "mesos" / name).read_text()
    return [json.loads(line) for line in text.splitlines()] if name.endswith(".ndjson") else [json.loads(text)]


def follower(*masters, timing=None, **settings):
    address = tuple(getattr(master, "url", master) for master in masters)
    return MesosFollower(MesosSettings(address=address, **settings), MASKER, Timing(backoff=0.05, **timing or {}))


@contextlib.asynccontextmanager
async def listening(*masters, feed=None, **options):
    """A feed that has the snapshot."""
    feed = feed or MemoryFeed()
    feed.problems.clear()
    feed.follower = follower(*masters, **options)
    async with following(feed.follower, feed):
        await until(lambda: feed.problems.get("events", "") is None, 20)
        yield feed


async def deliver(master, feeds, *events):
    """Returns once the feeds have them: the stream keeps its order, so a marker after them tells."""
    marker = f"marker-{master.port}-{len(feeds[0].entries)}"
    master.send(*copy.deepcopy(events), event("FRAMEWORK_ADDED", framework=framework(marker)))
    await until(lambda: all(any(r.id == marker for r in feed.revisions("Framework")) for feed in feeds), 20)


async def reconnect(master, feed, snapshot):
    gaps, master.snapshot = len(feed.gap_reasons()), snapshot
    master.drop()
    await until(lambda: len(feed.gap_reasons()) > gaps, 20)


async def assert_order_is_irrelevant(history, seeds=(0, 1)):
    """Of all that the cluster `test` holds."""
    pages = read_revisions(history.connection, "test")
    async with transaction(history.connection):
        revisions = [revision async for page in pages for revision in page]
    wanted = await _derived(history, "test")
    for seed in seeds:
        chance = random.Random(seed)
        again = [replace(r, observed_at=r.observed_at + 7) for r in chance.sample(revisions, len(revisions) // 3)]
        mixed = chance.sample(revisions + again, len(revisions) + len(again))
        await history.store("mesos", mixed, cluster=f"seed-{seed}", sizes=lambda c=chance: c.choice([1, 2, 20]))
        assert_same(await _derived(history, f"seed-{seed}"), wanted)


async def _derived(history, cluster):
    views = await history.snapshot(cluster)
    for view in ("resources", "node_resources"):
        # Coverage, which is not copied, dates `inferred_from`.
        sql = f"SELECT (to_jsonb(v) - 'cluster' - 'inferred_from')::text FROM {view} v WHERE cluster = $1"
        rows = await history.tuples(sql, cluster)
        views[view] = sorted(text for (text,) in rows)
    return {view: rows for view, rows in views.items() if view not in ("coverage", "gaps", "rejects")}
