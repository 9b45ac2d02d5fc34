"""Records one subscription: its snapshot, its events, and what they prove."""

import asyncio
import contextlib
import time

from listener.model.checkpoint import CLOCK_WAS_AHEAD
from listener.model.entries import Entry, Reject
from listener.model.times import SECOND, Micros
from listener.sources.mesos.follow.api import Api, MesosError
from listener.sources.mesos.follow.subscription import Subscription
from listener.sources.mesos.intake import MesosIntake
from listener.sources.mesos.rules.fields import value_of
from listener.streams.coverage import StreamCoverage
from listener.streams.decoding import Document, mapping, mappings, storable
from listener.streams.feed import Feed
from listener.streams.tasks import together

STREAM = "events"
_MARKS = 100
_STEP = 1000
_PROGRESS_SECONDS = 1
_HEARTBEAT_DRIFT = SECOND


def _marks(state: Document) -> list[str]:
    """Mesos has no id of its own. Its agents keep theirs through a failover, and its frameworks outlast its agents."""
    agents, frameworks = mapping(state.get("get_agents")), mapping(state.get("get_frameworks"))
    infos = (
        [*mappings(agents.get("recovered_agents")), *(a.get("agent_info") for a in mappings(agents.get("agents")))],
        [framework.get("framework_info") for framework in mappings(frameworks.get("frameworks"))],
    )
    ids = ([storable(own) for info in listed if (own := value_of(mapping(info), "id"))] for listed in infos)
    return [mark for listed in ids for mark in sorted(listed)[:_MARKS]]


class Session:
    def __init__(self, api: Api, subscription: Subscription, feed: Feed, intake: MesosIntake) -> None:
        self._api = api
        self._subscription = subscription
        self._feed = feed
        self._intake = intake
        self._marks: list[str] = []
        self._unlisted: int | None = None
        """The snapshot's position, until what it lacks can be taken for gone."""

    async def run(self, interruption: str) -> None:
        """Runs until it raises. Mesos replays nothing, so whatever lay between two subscriptions is a gap."""
        feed, intake, clock = self._feed, self._intake, self._api.clock
        received, began = clock.now(), clock.latest()
        snapshot, self._subscription.subscribed = self._subscription.subscribed, {}
        self._marks = _marks(mapping(mapping(snapshot.get("subscribed")).get("get_state")))
        await feed.identify(self._marks)
        if last := feed.last(STREAM):
            intake.resume(last.cursor)
            if clock.is_future(max(last.until, intake.last_tick)):
                # Positions are times here, so only a new epoch lets what follows outrank what is dated in the future.
                await feed.reset(CLOCK_WAS_AHEAD, wiped=False)
        coverage = StreamCoverage(feed, STREAM, clock)
        if coverage.cursor:
            coverage.lose(f"{interruption}, and Mesos does not replay events")
        else:
            intake.begin_epoch()
        intake.now = clock.now
        position = intake.tick(received)
        # A large cluster's snapshot takes seconds to convert, which the readers of other clusters can't spare.
        entries = await asyncio.to_thread(intake.event, snapshot)
        del snapshot
        if intake.recovering:
            self._unlisted = position
        else:
            entries += intake.listings(position)
        entries.append(coverage.begin(intake.known_tasks.cursor, began))
        while entries:
            await feed.put(entries[:_STEP])
            del entries[:_STEP]
        feed.report(STREAM, None)
        await together(self._keep_reading(coverage, received), self._keep_listing_agents(), usual=MesosError)

    async def _keep_reading(self, coverage: StreamCoverage, subscribed_at: Micros) -> None:
        intake, recovered_by = self._intake, time.monotonic() + self._api.timing.recovery
        due, clock = 0.0, self._api.clock
        # A record may have been held up, so it proves the stream complete only up to when it was sent.
        # The first heartbeat follows the snapshot at once, and each other one the one before by the interval.
        interval = int(self._subscription.heartbeat * SECOND)
        proven, beat = subscribed_at, subscribed_at - interval
        while True:
            entries: list[Entry] = []
            records = await self._subscription.records()
            if clock.is_future(intake.last_tick):
                raise MesosError("a clock was set back")
            for record in records:
                event = intake.parse(record)
                if isinstance(event, Reject):
                    entries.append(event)
                    continue
                intake.newest = 0
                entries += intake.event(event)
                if event.get("type") == "HEARTBEAT":
                    beat = min(clock.now(), beat + interval + _HEARTBEAT_DRIFT)
                proven = max(proven, beat, intake.newest if intake.newest <= clock.now() else 0)
                # A returning agent's tasks follow it at once, so by the next heartbeat they are in.
                waiting = intake.recovering and time.monotonic() < recovered_by
                if self._unlisted and not waiting and event.get("type") == "HEARTBEAT":
                    entries += intake.listings(self._unlisted)
                    self._unlisted = None
            if time.monotonic() >= due or coverage.cursor != intake.known_tasks.cursor:
                due = time.monotonic() + _PROGRESS_SECONDS
                entries.append(coverage.advance(intake.known_tasks.cursor, proven))
            await self._feed.put(entries)

    async def _keep_listing_agents(self) -> None:
        while True:
            await asyncio.sleep(self._api.timing.agents)
            position, answer = self._intake.tick(), None
            # If the master is in trouble, the stream shows it.
            with contextlib.suppress(MesosError):
                answer = await self._api.call(self._subscription.leader, "GET_AGENTS")
            if answer is not None:
                await self._feed.put(self._intake.listed_agents(answer, position))
                known = (self._intake.agents, self._intake.frameworks)
                marks = [mark for ids in known for mark in sorted(ids)[:_MARKS]]
                if set(marks).isdisjoint(self._marks) and marks:
                    # One subscription shows one cluster, even if all its agents and frameworks have been replaced.
                    await self._feed.identify([*self._marks, *marks])
                self._marks = marks or self._marks
                await self._feed.identify(marks)
