"""Records one subscription: its snapshot, its events, and what they prove."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from listener.model.checkpoint import CLOCK_WAS_AHEAD
from listener.model.entries import Entry, Reject
from listener.model.times import SECOND, Micros
from listener.sources.mesos.follow.api import Api, MesosError, shown
from listener.sources.mesos.intake import MesosIntake
from listener.sources.mesos.rules.fields import value_of
from listener.streams.coverage import StreamCoverage
from listener.streams.decoding import MAX_RECORD_BYTES, Document, UnreadableError, decode, mapping, mappings, storable
from listener.streams.feed import Feed
from listener.streams.tasks import together

_MAX_DIGITS = 20


class FramingError(ValueError):
    """Nothing after this can be read."""


class RecordSplitter:
    def __init__(self) -> None:
        self._held = bytearray()
        self._length: int | None = None
        self._fault: str | None = None

    def feed(self, chunk: bytes) -> list[bytes]:
        """The records that this chunk completes. Those before a fault are returned, and `check` raises it."""
        held, records = self._held, []
        held += chunk
        while self._fault is None:
            if self._length is None and not self._read_length():
                break
            assert self._length is not None
            if len(held) < self._length:
                break
            if record := bytes(held[: self._length]):
                records.append(record)
            del held[: self._length]
            self._length = None
        return records

    def check(self) -> None:
        if self._fault:
            raise FramingError(self._fault)

    def _read_length(self) -> bool:
        digits, newline, _ = bytes(self._held[: _MAX_DIGITS + 1]).partition(b"\n")
        if (digits or newline) and (not digits.isdigit() or len(digits) > _MAX_DIGITS):
            self._fault = "something other than RecordIO"
        elif newline and int(digits) > MAX_RECORD_BYTES:
            self._fault = f"a record longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
        elif newline:
            self._length = int(digits)
            del self._held[: len(digits) + 1]
        return self._length is not None


_LONGEST_HEARTBEAT = 3600


class Subscription:
    def __init__(self, api: Api, response: aiohttp.ClientResponse) -> None:
        self.leader = response.url
        self.subscribed: Document = {}
        """The first event, which holds the snapshot."""
        self.heartbeat = api.timing.heartbeat
        """The seconds between two heartbeats."""
        self._api = api
        self._response = response
        self._splitter = RecordSplitter()
        self._patience = api.timing.answer
        self._early: list[bytes] = []

    async def greet(self) -> None:
        first, *self._early = await self.records()
        with contextlib.suppress(UnreadableError):
            self.subscribed = mapping(decode(first))
        if self.subscribed.get("type") != "SUBSCRIBED":
            raise MesosError(f"{shown(self.leader)} does not answer like a Mesos master: it sent no snapshot")
        beat = mapping(self.subscribed.get("subscribed")).get("heartbeat_interval_seconds")
        timing = self._api.timing
        beat = beat if isinstance(beat, int | float) and 0 < beat <= _LONGEST_HEARTBEAT else timing.heartbeat
        self.heartbeat, self._patience = beat, beat * timing.silent_beats

    async def records(self) -> list[bytes]:
        """At least one. The stream has no end but a MesosError."""
        records, self._early = self._early, []
        while not records:
            try:
                self._splitter.check()
            except FramingError as error:
                raise MesosError(f"{shown(self.leader)} sent {error}") from None
            if not (chunk := await self._api.read(self._response, self._patience)):
                raise MesosError(f"{shown(self.leader)} ended the stream")
            records = self._splitter.feed(chunk)
        return records


@contextlib.asynccontextmanager
async def subscribe(api: Api, master: URL) -> AsyncIterator[Subscription]:
    async with api.open(master, {"type": "SUBSCRIBE"}) as response:
        subscription = Subscription(api, response)
        await subscription.greet()
        yield subscription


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
