"""Records one subscription: its snapshot, its events, and what they prove."""

import asyncio
import contextlib
import time

from listener.model import times
from listener.model.entries import Entry, Reject
from listener.sources.mesos.follow.api import Api, MesosError
from listener.sources.mesos.follow.subscription import Subscription
from listener.sources.mesos.intake import MesosIntake
from listener.sources.mesos.rules.fields import value_of
from listener.streams.decoding import Document, mapping, mappings, storable
from listener.streams.feed import Feed, Trail
from listener.streams.tasks import together

STREAM = "events"
_MARKS = 100
_STEP = 1000
_PROGRESS_SECONDS = 1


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
        self._unlisted: int | None = None
        """The snapshot's position, until what it lacks can be taken for gone."""

    async def run(self, interruption: str) -> None:
        """Until it raises. Mesos replays nothing, so whatever lay between two subscriptions is a gap."""
        feed, intake, began = self._feed, self._intake, times.now()
        snapshot, self._subscription.subscribed = self._subscription.subscribed, {}
        position = intake.tick()
        await feed.identify(_marks(mapping(mapping(snapshot.get("subscribed")).get("get_state"))))
        trail = Trail(feed, STREAM)
        if trail.cursor:
            intake.resume(trail.cursor)
            trail.lose(f"{interruption}, and Mesos does not replay events")
        # That of a large cluster takes seconds, which the readers of other clusters can't spare.
        entries = await asyncio.to_thread(intake.event, snapshot)
        del snapshot
        if intake.recovering:
            self._unlisted = position
        else:
            entries += intake.listings(position)
        entries.append(trail.begin(intake.roster.cursor, began))
        while entries:
            await feed.put(entries[:_STEP])
            del entries[:_STEP]
        feed.report(STREAM, None)
        await together(self._keep_reading(trail), self._keep_listing_agents(), usual=MesosError)

    async def _keep_reading(self, trail: Trail) -> None:
        intake, recovered_by = self._intake, time.monotonic() + self._api.timing.recovery
        due = 0.0
        while True:
            entries: list[Entry] = []
            for record in await self._subscription.records():
                event = intake.parse(record)
                if isinstance(event, Reject):
                    entries.append(event)
                    continue
                entries += intake.event(event)
                # A returning agent's tasks follow it at once, so by the next heartbeat they are in.
                waiting = intake.recovering and time.monotonic() < recovered_by
                if self._unlisted and not waiting and event.get("type") == "HEARTBEAT":
                    entries += intake.listings(self._unlisted)
                    self._unlisted = None
            if time.monotonic() >= due or trail.cursor != intake.roster.cursor:
                due = time.monotonic() + _PROGRESS_SECONDS
                entries.append(trail.advance(intake.roster.cursor, times.now()))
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
                await self._feed.identify([mark for ids in known for mark in sorted(ids)[:_MARKS]])
