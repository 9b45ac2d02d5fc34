"""One stretch of following, from subscribing to the next fault. It starts from the stored cursor and nothing else."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Sequence

from listener.model.entries import Entry, Reject
from listener.model.times import Micros
from listener.sources.nomad.follow.api import ALL, Api, DeniedError, NomadError, indexes, namespaces, newest_evaluation
from listener.sources.nomad.follow.continuity import (
    Cursor,
    Place,
    Probe,
    Replay,
    SubscriptionProof,
    fingerprint,
    note_newest,
)
from listener.sources.nomad.follow.identity import ClusterState, read_state
from listener.sources.nomad.follow.listing import Fetched, Lister
from listener.sources.nomad.follow.namespaces import NamespaceChanges, Namespaces
from listener.sources.nomad.follow.subscription import HEARTBEAT, Subscription, subscribe
from listener.sources.nomad.intake import KINDS, NomadIntake
from listener.streams.coverage import StreamCoverage
from listener.streams.decoding import Document, mapping, mappings
from listener.streams.feed import Feed
from listener.streams.intake import position_of
from listener.streams.masks import Masker
from listener.streams.tasks import Backoff, together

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
        self, api: Api, feed: Feed, masker: Masker, scopes: Sequence[str], start: ClusterState, fetched: Fetched
    ) -> None:
        """`scopes` are the namespaces to subscribe to, one connection each, or `*` alone."""
        self._api = api
        self._timing = api.timing
        self._clock = api.clock
        self._feed = feed
        self._masker = masker
        self._scopes = scopes
        self._start = start
        self._fetched = fetched
        self._coverage = StreamCoverage(feed, STREAM, api.clock)
        self._stored = Cursor.parse(self._coverage.cursor)
        stored = self._stored or Cursor()
        self._places = {scope: stored.places.get(scope, Place()) for scope in scopes}
        self._owed = stored.owed
        self._keys = start.keys
        self._newest = dict(stored.witnesses)
        self._proofs: dict[str, SubscriptionProof] = {}
        self._heard = asyncio.Event()
        self._putting = asyncio.Lock()
        # Progress is put only while a span is open. A cursor stored before its listing would hide that it is missing.
        self._span_open = False
        self._gap_reason = "Nomad's event buffer no longer reached back to the cursor"
        self._namespaces_confirmed = max(start.head, start.namespaces.index)
        self._namespaces_proven = start.asked_at
        """Up to this index and this time, the namespaces were those that `*` was expanded to."""
        self._awaits_namespaces = asyncio.Event()
        self._namespace_changes: NamespaceChanges | None = None
        if ALL in stored.places and ALL in scopes and start.namespaces.index != stored.namespaces:
            self._rewind_for_namespaces(stored)

    async def run(self) -> None:
        """Never returns."""
        async with contextlib.AsyncExitStack() as stack:
            readers = {}
            for scope, place in self._places.items():
                readers[scope] = await stack.enter_async_context(subscribe(self._api, scope, place.index))
                self._proofs[scope] = SubscriptionProof(place, readers[scope].requested_at, self._timing)
            await together(
                *(self._read(reader, self._proofs[scope]) for scope, reader in readers.items()),
                self._resume_and_reconcile(self._clock.latest()),
                self._probe(),
                self._watch_token(),
                self._watch_namespaces(),
                self._confirm_namespaces(),
                usual=NomadError,
            )

    def _rewind_for_namespaces(self, stored: Cursor) -> None:
        """Nomad expands `*` once, so the frames since the namespaces changed must be read again."""
        reach = stored.places[ALL].reach
        changes = self._namespace_changes = NamespaceChanges(stored, self._start.namespaces)
        if (since := changes.replay_from(self._start.head)) is not None and since <= reach:
            self._places[ALL] = Place(settled=since)
            self._owe(since)
            self._gap_reason = "Nomad's event buffer no longer reached back to a change of the namespaces"

    def _new_intake(self) -> NomadIntake:
        intake = NomadIntake(self._masker, live=True)
        intake.now = self._clock.now
        return intake

    def _owe(self, since: int) -> None:
        """Note that a listing must fetch every object that changed after this index."""
        self._owed = max(0, since if self._owed is None else min(self._owed, since))

    async def _read(self, subscription: Subscription, proof: SubscriptionProof) -> None:
        intake = self._new_intake()
        while True:
            lines = await subscription.lines()
            proof.discard_heartbeats()
            # A failure ends the session and keeps the lock, since the cursor may have passed frames that were not put.
            await self._putting.acquire()
            entries: list[Entry] = []
            for line in lines:
                if line == HEARTBEAT:
                    proof.heartbeat(self._clock.now())
                elif isinstance(frame := intake.parse(line), Reject):
                    entries.append(frame)
                else:
                    proof.discard_heartbeats()
                    self._note(frame, proof)
                    intake.newest = 0
                    entries += intake.frame(frame)
                    if not self._clock.is_future(intake.newest):
                        proof.proven = max(proof.proven, min(self._clock.now(), intake.newest))
            self._heard.set()
            if any(line != HEARTBEAT for line in lines):
                await self._commit(entries)
            self._putting.release()

    def _note(self, frame: Document, proof: SubscriptionProof) -> None:
        if index := position_of(frame.get("Index")):
            proof.frame(index, fingerprint(frame))
            if self._namespace_changes:
                self._namespace_changes.saw_frame(index)
        rekeyed = self._stored is not None and self._start.rekeyed(self._stored)
        if proof.replay is Replay.REWRITTEN or (proof.replay is Replay.DIFFERENT and rekeyed):
            raise RewrittenError(f"index {index} holds other events than before", wiped=rekeyed)
        for event in mappings(frame.get("Events")):
            if (kind := event.get("Topic")) in KINDS:
                note_newest(self._newest, kind, mapping(mapping(event.get("Payload")).get(kind)))

    async def _commit(self, entries: Sequence[Entry] = ()) -> None:
        """Call with the lock held, so that the cursor never gets ahead of another subscription's entries."""
        if self._span_open:
            proofs = [proof.proven for proof in self._proofs.values()]
            if self._clock.is_future(max(proofs)):
                raise ResubscribeError("a clock was set back")
            proven = min(proofs)
            if ALL in self._scopes and proven > self._namespaces_proven:
                proven = self._namespaces_proven
                self._awaits_namespaces.set()
            entries = [*entries, self._coverage.advance(self._cursor(), proven)]
        if entries:
            # If the put fails or is cancelled, the subscriptions have come further than the feed.
            span_open, self._span_open = self._span_open, False
            await self._feed.put(entries)
            self._span_open = span_open

    async def _put(self, entries: Sequence[Entry]) -> None:
        async with self._putting:
            await self._feed.put(entries)

    def _cursor(self) -> str:
        places = {scope: proof.place for scope, proof in self._proofs.items()}
        return Cursor(
            places=places,
            namespaces=self._start.namespaces.index,
            owed=self._owed,
            keys=self._keys,
            witnesses=self._newest,
            namespace_count=len(self._start.namespaces.created),
            namespaces_confirmed=self._namespaces_confirmed,
        ).text()

    async def _resume_and_reconcile(self, subscribed_at: Micros) -> None:
        continuous = await self._prove_continuity()
        self._namespace_changes = None
        if continuous:
            async with self._putting:
                self._span_open = True
                await self._commit()
        self._feed.report(STREAM, None)
        if self._owed is not None:
            await self._list(None if continuous else subscribed_at)
        while True:
            await asyncio.sleep(self._timing.reconcile)
            self._owe(min(proof.place.reach for proof in self._proofs.values()))
            await self._list(None)

    async def _prove_continuity(self) -> bool:
        if self._stored is None or not self._stored.places.keys() >= set(self._scopes):
            self._owe(0)
            if self._coverage.cursor is not None:
                self._coverage.lose("the recorded namespaces changed" if self._stored else "the cursor was unreadable")
            return False
        # If no table has changed since the cursor, no replay is needed. Ask at once, before another write comes.
        head = max((await indexes(self._api, self._scopes[0])).values())
        doubtful = [self._proofs[scope] for scope, place in self._places.items() if place.reach < head]
        changes = self._namespace_changes
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timing.replay):
                while any(proof.waiting for proof in doubtful) or (changes and changes.awaits_frames(head)):
                    self._heard.clear()
                    await self._heard.wait()
        if any(proof.replay is Replay.BEHIND for proof in doubtful):
            raise NomadError(f"{self._api.shown} lags behind its cluster")
        if all(proof.replay is Replay.JOINED for proof in doubtful):
            if not (changes and changes.may_hide_work(head)):
                return True
            self._gap_reason = "a namespace may have been deleted unobserved, and Nomad does not replay its events"
        # One less, because another frame may share the last one's index.
        self._owe(min(place.reach for place in self._places.values()) - 1)
        self._coverage.lose(self._gap_reason)
        return False

    async def _list(self, begin_at: Micros | None) -> None:
        """A list that fails is tried again without giving up the stream, which the probe looks after."""
        backoff = Backoff(self._timing.backoff / 4, self._timing.backoff * 10)
        troubled = False
        while self._owed is not None:
            intake = self._new_intake()
            lister = Lister(self._api, intake, self._put, since=self._owed, fetched=self._fetched)
            try:
                await self._identify()
                everything = ALL in self._scopes
                await lister.outline(
                    [*self._start.namespaces.created] if everything else self._scopes, everything=everything
                )
                async with self._putting:
                    self._newest = lister.newest | self._newest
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
        for proof in self._proofs.values():
            proof.settle(self._start.head)
        await self._feed.put([self._coverage.begin(self._cursor(), at)])
        self._span_open = True

    async def _identify(self) -> None:
        """Update the cluster's marks. If it has become another cluster, stop, and let the next session judge."""
        now = await read_state(self._api, self._scopes[0])
        if self._start.marks and now.marks and set(self._start.marks).isdisjoint(now.marks):
            raise ResubscribeError("the cluster's marks changed")
        async with self._putting:
            known = self._feed.last(STREAM)
            await self._feed.identify(now.marks)
            if known and not self._feed.last(STREAM):
                self._span_open = False
                self._fetched.clear()
                raise ResubscribeError("the cluster was wiped")
            self._keys = now.keys

    async def _probe(self) -> None:
        probes: deque[Probe] = deque(maxlen=64)
        while True:
            await asyncio.sleep(self._timing.probe)
            started, frames = self._clock.now(), self._frames()
            try:
                head = max((await indexes(self._api, self._scopes[0])).values())
                if ALL in self._scopes:
                    self._compare_namespaces((await namespaces(self._api)).index, started, head)
                await self._doubt_heartbeats(head)
            except (ResubscribeError, DeniedError):
                raise
            except NomadError:
                # A server that delivers frames is in a working cluster, however slow its leader is to answer.
                if self._frames() == frames:
                    raise
                continue
            if head < (probes[-1].head if probes else self._start.head):
                raise ResubscribeError("the cluster's index went back")
            probes.append(Probe(started, self._clock.now(), head))
            async with self._putting:
                for proof in self._proofs.values():
                    proof.probed(probes)
                await self._commit()

    async def _doubt_heartbeats(self, head: int) -> None:
        """Behind a load balancer, the stream may come from a server that has lost its cluster and still sends them."""
        for scope, proof in self._proofs.items():
            behind = proof.needs_heartbeat and proof.place.reach < head
            if behind and await newest_evaluation(self._api, scope) > proof.place.reach:
                proof.discard_heartbeats()

    def _frames(self) -> int:
        return sum(proof.frames for proof in self._proofs.values())

    async def _watch_token(self) -> None:
        while not self._api.token_rotated():  # noqa: ASYNC110 - nothing announces a changed file
            await asyncio.sleep(self._timing.token)
        raise ResubscribeError("the token changed")

    async def _watch_namespaces(self) -> None:
        known = self._start.namespaces
        while ALL in self._scopes:
            asked, reach = self._clock.now(), self._proofs[ALL].place.reach
            try:
                reply = await namespaces(self._api, known.index)
            except NomadError:
                await asyncio.sleep(self._timing.backoff)
                continue
            # If a later request found no change, this query was waiting on the server, which answers at the first one.
            waited = self._namespaces_proven > asked
            if reply.index != known.index and waited and Namespaces.of(reply).is_one_change_after(known):
                async with self._putting:
                    self._namespaces_confirmed = reply.index - 1
                    await self._commit()
            self._compare_namespaces(reply.index, asked, reach)
            await asyncio.sleep(self._timing.backoff / 30)

    async def _confirm_namespaces(self) -> None:
        """Frames prove nothing about a namespace that the subscription lacks, so the span waits for this check."""
        while ALL in self._scopes:
            await self._awaits_namespaces.wait()
            self._awaits_namespaces.clear()
            asked, reach = self._clock.now(), self._proofs[ALL].place.reach
            try:
                reply = await namespaces(self._api)
            except NomadError:  # If the server is in trouble, the probe finds out.
                self._awaits_namespaces.set()
            else:
                self._compare_namespaces(reply.index, asked, reach)
                async with self._putting:
                    await self._commit()
            await asyncio.sleep(self._timing.namespaces)

    def _compare_namespaces(self, index: int, asked: Micros, head: int) -> None:
        """Any change counts: a new namespace that the token can't see must end in a refusal, not in silence.

        The cluster had reached `head` when the question was asked.
        """
        if index != self._start.namespaces.index:
            raise ResubscribeError("the namespaces changed")
        self._namespaces_confirmed = max(self._namespaces_confirmed, head)
        self._namespaces_proven = max(self._namespaces_proven, asked)
