"""One stretch of following, from subscribing to the next fault. It starts from the stored cursor and nothing else."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Sequence

from listener.model import times
from listener.model.entries import Entry, Reject
from listener.model.times import Micros
from listener.sources.nomad.follow import tables
from listener.sources.nomad.follow.api import Api, DeniedError, NomadError
from listener.sources.nomad.follow.continuity import Cursor, Lane, Place, Probe, Replay, fingerprint, witness
from listener.sources.nomad.follow.identity import Survey, survey
from listener.sources.nomad.follow.listing import Fetched, Lister
from listener.sources.nomad.follow.subscription import HEARTBEAT, Subscription, subscribe
from listener.sources.nomad.follow.tables import ALL
from listener.sources.nomad.intake import KINDS, NomadIntake
from listener.streams.backoff import Backoff
from listener.streams.decoding import Document, mapping, mappings
from listener.streams.feed import Feed, Trail
from listener.streams.intake import position_of
from listener.streams.masks import Masker
from listener.streams.tasks import together

STREAM = "events"


class ResubscribeError(NomadError):
    """Nothing is wrong, but the subscriptions are out of date."""


class RewrittenError(NomadError):
    """The frame at the cursor is not the one that was recorded."""

    def __init__(self, evidence: str, *, wiped: bool) -> None:
        super().__init__(evidence)
        self.wiped = wiped


class Session:
    def __init__(
        self, api: Api, feed: Feed, masker: Masker, scopes: Sequence[str], start: Survey, fetched: Fetched
    ) -> None:
        """`scopes` are the namespaces to subscribe to, one connection each, or `*` alone."""
        self._api = api
        self._timing = api.timing
        self._feed = feed
        self._masker = masker
        self._scopes = scopes
        self._start = start
        self._fetched = fetched
        self._trail = Trail(feed, STREAM)
        self._stored = Cursor.parse(self._trail.cursor)
        stored = self._stored or Cursor()
        self._places = {scope: stored.places.get(scope, Place()) for scope in scopes}
        self._owed = stored.owed
        self._keys = start.keys
        self._witnesses = dict(stored.witnesses)
        self._lanes: dict[str, Lane] = {}
        self._heard = asyncio.Event()
        self._putting = asyncio.Lock()
        # Progress is put only while a span is open: a cursor stored sooner would later pass for proof.
        self._claiming = False
        self._gap_reason = "Nomad's event buffer no longer reached back to the cursor"
        self._rewind_for_namespaces(stored)

    async def run(self) -> None:
        """Never returns."""
        async with contextlib.AsyncExitStack() as stack:
            readers = {}
            for scope, place in self._places.items():
                readers[scope] = await stack.enter_async_context(subscribe(self._api, scope, place.index))
                self._lanes[scope] = Lane(place, readers[scope].requested_at, self._timing)
            await together(
                *(self._read(reader, self._lanes[scope]) for scope, reader in readers.items()),
                self._resume_and_reconcile(times.now()),
                self._probe(),
                self._watch_token(),
                self._watch_namespaces(),
                usual=NomadError,
            )

    def _rewind_for_namespaces(self, stored: Cursor) -> None:
        """Nomad expands `*` once, so frames since a namespace was created have come without its events."""
        created = [index for index in self._start.namespaces.values() if index > stored.namespaces]
        if created and ALL in stored.places and min(created) <= stored.places[ALL].reach:
            self._places[ALL] = Place(settled=min(created))
            self._owe(min(created))
            self._gap_reason = "Nomad's event buffer no longer reached back to the creation of a namespace"

    def _owe(self, since: int) -> None:
        self._owed = max(0, since if self._owed is None else min(self._owed, since))

    async def _read(self, subscription: Subscription, lane: Lane) -> None:
        intake = NomadIntake(self._masker, live=True)
        while True:
            lines = await subscription.lines()
            lane.busy()
            async with self._putting:
                entries: list[Entry] = []
                for line in lines:
                    if line == HEARTBEAT:
                        lane.heartbeat(times.now())
                    elif isinstance(frame := intake.parse(line), Reject):
                        entries.append(frame)
                    else:
                        lane.busy()
                        self._note(frame, lane)
                        entries += intake.frame(frame)
                lane.proven = max(lane.proven, min(times.now(), intake.newest))
                self._heard.set()
                if any(line != HEARTBEAT for line in lines):
                    await self._commit(entries)

    def _note(self, frame: Document, lane: Lane) -> None:
        if index := position_of(frame.get("Index")):
            lane.frame(index, fingerprint(frame))
        rekeyed = self._stored is not None and self._start.rekeyed(self._stored)
        if lane.replay is Replay.REWRITTEN or (lane.replay is Replay.DIFFERENT and rekeyed):
            raise RewrittenError(f"index {index} holds other events than before", wiped=rekeyed)
        for event in mappings(frame.get("Events")):
            if (kind := event.get("Topic")) in KINDS:
                witness(self._witnesses, kind, mapping(mapping(event.get("Payload")).get(kind)))

    async def _commit(self, entries: Sequence[Entry] = ()) -> None:
        """Call with the lock held, so that no cursor gets ahead of another lane's entries."""
        if self._claiming:
            proven = min(lane.proven for lane in self._lanes.values())
            entries = [*entries, self._trail.advance(self._cursor(), proven)]
        if entries:
            # If the put fails or is cancelled, the lanes have come further than the feed.
            claiming, self._claiming = self._claiming, False
            await self._feed.put(entries)
            self._claiming = claiming

    async def _put(self, entries: Sequence[Entry]) -> None:
        async with self._putting:
            await self._feed.put(entries)

    def _cursor(self) -> str:
        places = {scope: lane.place for scope, lane in self._lanes.items()}
        return Cursor(1, places, self._start.namespaces_index, self._owed, self._keys, self._witnesses).text()

    async def _resume_and_reconcile(self, subscribed_at: Micros) -> None:
        continuous = await self._prove_continuity()
        if continuous:
            async with self._putting:
                self._claiming = True
                await self._commit()
        self._feed.report(STREAM, None)
        if self._owed is not None:
            await self._list(None if continuous else subscribed_at)
        while True:
            await asyncio.sleep(self._timing.reconcile)
            self._owe(min(lane.place.reach for lane in self._lanes.values()))
            await self._list(None)

    async def _prove_continuity(self) -> bool:
        if self._stored is None or not self._stored.places.keys() >= set(self._scopes):
            self._owe(0)
            if self._trail.cursor is not None:
                self._trail.lose("the recorded namespaces changed" if self._stored else "the cursor was unreadable")
            return False
        # Ask before waiting: a write in the meantime would spoil the second proof.
        head = max((await tables.indexes(self._api, self._scopes[0])).values())
        doubtful = [self._lanes[scope] for scope, place in self._places.items() if place.reach < head]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timing.replay):
                while any(lane.waiting for lane in doubtful):
                    self._heard.clear()
                    await self._heard.wait()
        if any(lane.replay is Replay.BEHIND for lane in doubtful):
            raise NomadError(f"{self._api.shown} lags behind its cluster")
        if all(lane.replay is Replay.JOINED for lane in doubtful):
            return True
        # One less, because another frame may share the last one's index.
        self._owe(min(place.reach for place in self._places.values()) - 1)
        self._trail.lose(self._gap_reason)
        return False

    async def _list(self, begin_at: Micros | None) -> None:
        """A list that fails is tried again without giving up the stream, which the probe looks after."""
        backoff = Backoff(self._timing.backoff / 4, self._timing.backoff * 10)
        troubled = False
        while self._owed is not None:
            intake = NomadIntake(self._masker, live=True)
            lister = Lister(self._api, intake, self._put, since=self._owed, fetched=self._fetched)
            try:
                await self._identify()
                everything = ALL in self._scopes
                await lister.outline([*self._start.namespaces] if everything else self._scopes, everything=everything)
                async with self._putting:
                    self._witnesses = lister.witnesses | self._witnesses
                    if begin_at is not None:
                        await self._begin(begin_at)
                        begin_at = None
                await lister.complete()
            except ResubscribeError:
                raise
            except NomadError as error:
                troubled = True
                self._feed.report(STREAM, f"cannot list: {error}")
                await asyncio.sleep(backoff.pause())
            else:
                async with self._putting:
                    self._owed = None
                    await self._commit()
        self._fetched.clear()
        if troubled:
            self._feed.report(STREAM, None)

    async def _begin(self, at: Micros) -> None:
        for lane in self._lanes.values():
            lane.settle(self._start.head)
        await self._feed.put([self._trail.begin(self._cursor(), at)])
        self._claiming = True

    async def _identify(self) -> None:
        """Keep the marks fresh. Judging a cluster that has changed is for the next session, once this has stopped."""
        now = await survey(self._api, self._scopes[0])
        if self._start.marks and now.marks and set(self._start.marks).isdisjoint(now.marks):
            raise ResubscribeError("the cluster's marks changed")
        async with self._putting:
            known = self._feed.last(STREAM)
            await self._feed.identify(now.marks)
            if known and not self._feed.last(STREAM):
                self._claiming = False
                raise ResubscribeError("the cluster was wiped")
            self._keys = now.keys

    async def _probe(self) -> None:
        probes: deque[Probe] = deque(maxlen=64)
        while True:
            await asyncio.sleep(self._timing.probe)
            started, frames = times.now(), self._frames()
            try:
                head = max((await tables.indexes(self._api, self._scopes[0])).values())
                if ALL in self._scopes:
                    self._compare_namespaces((await tables.namespaces(self._api)).index)
            except (ResubscribeError, DeniedError):
                raise
            except NomadError:
                # A server that delivers frames is in a working cluster, however slow its leader is to answer.
                if self._frames() == frames:
                    raise
                continue
            if head < (probes[-1].head if probes else self._start.head):
                raise ResubscribeError("the cluster's index went back")
            probes.append(Probe(started, times.now(), head))
            async with self._putting:
                for lane in self._lanes.values():
                    lane.probed(probes)
                await self._commit()

    def _frames(self) -> int:
        return sum(lane.frames for lane in self._lanes.values())

    async def _watch_token(self) -> None:
        while not self._api.token_rotated():  # noqa: ASYNC110 - nothing announces a changed file
            await asyncio.sleep(self._timing.token)
        raise ResubscribeError("the token changed")

    async def _watch_namespaces(self) -> None:
        while ALL in self._scopes:
            try:
                reply = await tables.namespaces(self._api, self._start.namespaces_index)
            except NomadError:
                await asyncio.sleep(self._timing.backoff)
            else:
                self._compare_namespaces(reply.index)
                await asyncio.sleep(self._timing.backoff / 30)

    def _compare_namespaces(self, index: int) -> None:
        """Any change counts: a new namespace that the token can't see must end in a refusal, not in silence."""
        if index != self._start.namespaces_index:
            raise ResubscribeError("the namespaces changed")
