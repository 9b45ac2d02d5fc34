"""The pipeline's side of a follower's feed: epochs, identity, and the state of each stream."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import structlog

from listener.model.checkpoint import StreamState
from listener.model.entries import Entry, Identity, Listing, Progress, Reject, Revision
from listener.model.errors import UsageError
from listener.pipeline.spool import Spool


class SpoolFeed:
    def __init__(
        self, cluster: str, spool: Spool, rival: Callable[[], Awaitable[bool]], changed: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._spool = spool
        self._rival = rival
        """Whether another listener is recording under this name."""
        self._changed = changed
        self._log = structlog.get_logger().bind(cluster=cluster)
        self._recognised = False
        self._interruptions: dict[str, str] = {}
        self.streams: dict[str, StreamState] = {}
        self.reconnects: Counter[str] = Counter()
        self.gaps: Counter[str] = Counter()
        self.rejects = 0
        self.watchers: list[Callable[[Revision], None]] = []

    def last(self, stream: str) -> Progress | None:
        return self._spool.checkpoint.streams.get(stream)

    async def put(self, entries: Sequence[Entry]) -> None:
        identity = self._spool.checkpoint.identity
        for entry in entries:
            if isinstance(entry, Revision | Listing):
                entry.epoch, entry.lineage = identity.epoch, identity.lineage
                for watch in self.watchers if isinstance(entry, Revision) else ():
                    watch(entry)  # type: ignore[arg-type]
            elif isinstance(entry, Progress):
                entry.epoch = identity.epoch
                self._explain_gap(entry)
            elif isinstance(entry, Reject):
                self.count_reject(entry)
        self._spool.add(entries)
        await self._spool.room()

    def count_reject(self, reject: Reject) -> None:
        self.rejects += 1
        if self.rejects.bit_count() == 1:
            self._log.warning(f"{self.rejects} rejected so far, see the view `rejects`; the latest: {reject.error}")

    def report(self, stream: str, problem: str | None, *, optional: bool = False) -> None:
        before, state = self.streams.get(stream), StreamState(problem, optional)
        if before == state:
            return
        # All streams of an unreachable cluster have the same problem, which is said once.
        news = problem not in (other.problem for other in self.streams.values())
        self.streams[stream] = state
        if problem is None and before is not None:
            self.reconnects[stream] += 1
        if problem is None and (news or before is not None) and not optional:
            self._log.info("following", stream=stream)
        elif problem is not None and news:
            (self._log.info if optional else self._log.warning)(problem, stream=stream)
        self._changed()

    def interrupt(self, reason: str) -> None:
        """Reading stops for a reason of the listener's own, which is then the true reason of any gap."""
        self._interruptions = dict.fromkeys(self.streams.keys() | self._spool.checkpoint.streams.keys(), reason)
        for stream, state in list(self.streams.items()):
            self.report(stream, reason, optional=state.optional)

    async def identify(self, marks: Sequence[str]) -> None:
        if not marks:
            return
        known = self._spool.checkpoint.identity
        if known.marks and not set(known.marks) & set(marks):
            # A listener that saw the old cluster at its own address knows that it was wiped.
            if not self._recognised and await self._rival():
                raise UsageError(
                    f"another cluster is being recorded under the name {self._cluster!r}; "
                    "give this one its own with --cluster"
                )
            await self.reset("the cluster was wiped or replaced", wiped=True)
        self._recognised = True
        known = self._spool.checkpoint.identity
        if set(known.marks) != set(marks):
            self._spool.add([Identity(sorted(marks), known.epoch, known.lineage)])

    async def reset(self, reason: str, *, wiped: bool) -> None:
        checkpoint = self._spool.checkpoint
        known, epoch = checkpoint.identity, checkpoint.identity.epoch + 1
        checkpoint.reset_reason = reason
        self._spool.add([Identity([], epoch, epoch) if wiped else Identity(known.marks, epoch, known.lineage)])
        self._log.warning(f"{reason}; its history goes on in epoch {epoch}")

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
