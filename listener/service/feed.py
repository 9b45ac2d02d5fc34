"""The pipeline's side of a follower's feed: epochs, identity, and the state of each stream."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence

import structlog

from listener.model.checkpoint import Checkpoint, StreamState, furthest
from listener.model.entries import Entry, Identity, Listing, Progress, Reject, Revision, Statement
from listener.pipeline.spool import Spool
from listener.pipeline.tracebacks import whereabouts
from listener.service.leases import WIPED
from listener.streams.decoding import storable

# Only so many problems are logged for a stream in one outage, since a server can word every answer differently.
_PROBLEMS_SAID = 5
_BETWEEN_PAGES_SECONDS = 3


class SpoolFeed:
    def __init__(
        self,
        cluster: str,
        spool: Spool,
        claim: Callable[[Sequence[str]], Awaitable[Checkpoint]],
        changed: Callable[[], None],
    ) -> None:
        self._spool = spool
        self._claim = claim
        """Asks the database to give the name to the cluster with these marks."""
        self._changed = changed
        self._log = structlog.get_logger().bind(cluster=cluster)
        self._recognised = False
        """Whether the cluster that the checkpoint names was seen at this listener's own address."""
        self._said: defaultdict[str, set[str]] = defaultdict(set)
        self._faults: set[str] = set()
        self._interruptions: dict[str, str] = {}
        self.streams: dict[str, StreamState] = {}
        self.reconnects: Counter[str] = Counter()
        self.gaps: Counter[str] = Counter()
        self.rejects = 0
        self.statements: Sequence[Statement] = ()
        """They wait for the first stream, so that a listener which is refused the name changes no rules."""
        self._has_stated = False
        self.watchers: list[Callable[[Revision], None]] = []
        self._page_at = -math.inf

    @property
    def is_listing(self) -> bool:
        """A guess from the entries: a stream's revisions come with its progress, and those of a list's page without."""
        return time.monotonic() < self._page_at + _BETWEEN_PAGES_SECONDS

    def last(self, stream: str) -> Progress | None:
        return self._spool.checkpoint.streams.get(stream)

    async def put(self, entries: Sequence[Entry]) -> None:
        identity = self._spool.checkpoint.identity
        for entry in entries:
            if isinstance(entry, Revision | Listing):
                entry.epoch, entry.lineage = identity.epoch, identity.lineage
                if isinstance(entry, Revision):
                    self._show(entry)
            elif isinstance(entry, Progress):
                entry.epoch = identity.epoch
                self._explain_gap(entry)
            elif isinstance(entry, Reject):
                self.count_reject(entry)
        if entries and isinstance(entries[-1], Revision):
            self._page_at = time.monotonic()
        self._state_rules()
        self._spool.add(entries)
        await self._spool.room()

    def count_reject(self, reject: Reject) -> None:
        self.rejects += 1
        if self.rejects.bit_count() == 1:
            self._log.warning(f"{self.rejects} rejected so far, see the view `rejects`; the latest: {reject.error}")

    def report(self, stream: str, problem: str | None, *, optional: bool = False) -> None:
        problem = problem and storable(problem)
        before, state = self.streams.get(stream), StreamState(problem, optional)
        if before == state:
            return
        if problem is None:
            self._state_rules()
            if before is not None:
                self.reconnects[stream] += 1
            if not optional and (before is not None or all(other.problem for other in self.streams.values())):
                self._log.info("following", stream=stream)
            self._said.pop(stream, None)
        elif len(self._said[stream]) < _PROBLEMS_SAID:
            # Log a problem once, even if all streams have it or the cluster's addresses fail in turn.
            peers = (name for name, other in self.streams.items() if optional or not other.optional)
            if not any(problem in self._said[name] for name in peers):
                (self._log.info if optional else self._log.warning)(problem, stream=stream)
            self._said[stream].add(problem)
        self.streams[stream] = state
        self._changed()

    def blame(self, reason: str) -> None:
        """The listener itself missed a stretch. If that leaves a gap, this is the true reason."""
        self._interruptions = dict.fromkeys(self.streams.keys() | self._spool.checkpoint.streams.keys(), reason)

    def interrupt(self, reason: str) -> None:
        """Reading stops for a reason of the listener's own."""
        self.blame(reason)
        if not self.streams:
            self._log.warning(reason)
        for stream, state in sorted(self.streams.items(), key=lambda item: item[1].optional):
            self.report(stream, reason, optional=state.optional)

    def adopt(self, stored: Checkpoint) -> None:
        """Go on from where the database stands, if that is further."""
        own = self._spool.checkpoint
        self._spool.checkpoint = furthest(own, stored)
        # After another's epoch, the name must be claimed again, or two clusters would take it in turns for ever.
        self._recognised &= self._spool.checkpoint.identity == own.identity

    def rewind(self, stored: Checkpoint, reason: str) -> None:
        """Go back to where the database stands, and tell it again which cluster this is."""
        self.blame(reason)
        own = self._spool.checkpoint
        if stored.identity.epoch != own.identity.epoch or not stored.streams:
            own.streams, own.reset_reason = {}, reason
            self._interruptions.clear()
        else:
            own.streams = dict(stored.streams)
        self._spool.add([own.identity])
        self._has_stated = False

    async def identify(self, marks: Sequence[str]) -> None:
        if not marks:
            return
        known = self._spool.checkpoint.identity
        if set(known.marks).isdisjoint(marks):
            if not self._recognised:
                claimed = await self._claim(marks)
                self.adopt(claimed)
                if claimed.reset_reason:
                    self._announce_epoch(claimed.reset_reason)
            elif known.marks:
                # A listener that saw the old cluster at its own address knows that it was wiped.
                await self.reset(WIPED, wiped=True)
        self._recognised = True
        known = self._spool.checkpoint.identity
        if set(known.marks) != set(marks):
            self._spool.add([Identity(sorted(marks), known.epoch, known.lineage)])

    async def reset(self, reason: str, *, wiped: bool) -> None:
        checkpoint = self._spool.checkpoint
        known, epoch = checkpoint.identity, checkpoint.identity.epoch + 1
        checkpoint.reset_reason = reason
        self._spool.add([Identity([], epoch, epoch) if wiped else Identity(known.marks, epoch, known.lineage)])
        self._announce_epoch(reason)

    def _state_rules(self) -> None:
        if self.statements and not self._has_stated:
            self._has_stated = True
            self._spool.add(self.statements)

    def _announce_epoch(self, reason: str) -> None:
        self._log.warning(f"{reason}; its history goes on in epoch {self._spool.checkpoint.identity.epoch}")

    def _show(self, revision: Revision) -> None:
        for watch in self.watchers:
            try:
                watch(revision)
            except Exception as error:  # The reader would meet the same revision again, and never get past it.
                if (fault := whereabouts(error)) not in self._faults:
                    self._faults.add(fault)
                    self._log.error(f"a revision was recorded, but acting on it failed ({fault})")

    def _explain_gap(self, progress: Progress) -> None:
        checkpoint = self._spool.checkpoint
        if progress.stream not in checkpoint.streams:
            progress.gap_reason = checkpoint.reset_reason or progress.gap_reason
        if progress.gap_reason:
            if interruption := self._interruptions.get(progress.stream):
                progress.gap_reason = f"{interruption}; then {progress.gap_reason}"
            self.gaps[progress.stream] += 1
            self._log.warning(f"gap: {progress.gap_reason}", stream=progress.stream)
        if progress.gap_reason or progress.until > progress.since:
            self._interruptions.pop(progress.stream, None)
