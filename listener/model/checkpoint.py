"""Where a listener stands with one cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

from listener.model import times
from listener.model.entries import Entry, Identity, Progress
from listener.model.times import Micros

CLOCK_TOLERANCE = 5 * times.SECOND
"""How far a time may lie in the future before the clock that gave it counts as wrong."""
CLOCK_WAS_AHEAD = "a clock had been ahead, so the end of the span before is unknown"


def is_future(at: Micros) -> bool:
    return at > times.now() + CLOCK_TOLERANCE


class Checkpoint(Struct):
    """All that is needed to resume: the cluster's identity, and each stream's progress in its current epoch."""

    identity: Identity = field(default_factory=Identity)
    streams: dict[str, Progress] = {}
    reset_reason: str | None = None
    """Why the current epoch was opened, for the gaps of streams that have yet to begin in it."""

    def advance(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Progress):
                self.streams[entry.stream] = entry
            elif isinstance(entry, Identity):
                if entry.epoch != self.identity.epoch:
                    self.streams = {}
                self.identity = entry


class StreamState(NamedTuple):
    problem: str | None
    optional: bool


class Backlog(NamedTuple):
    """What is in the spool and not yet in the database."""

    records: int
    size: int
    since: Micros | None


class Lease(NamedTuple):
    listener: str
    streams: dict[str, StreamState]
    backlog: Backlog


# An older cursor is unlikely to be in any server's history.
_RECENT = 120 * times.SECOND


def unjoined(own: Checkpoint, stored: Checkpoint) -> dict[str, Progress]:
    """This listener's cursors from before the database's latest span. Resuming from them can close that gap."""
    if own.identity != stored.identity:
        return {}
    return {
        stream: progress
        for stream, progress in own.streams.items()
        if (other := stored.streams.get(stream)) and times.now() - _RECENT < progress.until < other.since
    }


def furthest(own: Checkpoint, other: Checkpoint) -> Checkpoint:
    """Combine two checkpoints: the later epoch, and in it each stream's later cursor."""
    if other.identity.epoch < own.identity.epoch:
        return own
    if other.identity.epoch > own.identity.epoch:
        reason = other.reset_reason or ("the cluster was wiped or restored" if own.streams else None)
        return Checkpoint(other.identity, dict(other.streams), reason)
    streams = dict(own.streams)
    for stream, progress in other.streams.items():
        mine = streams.get(stream)
        # A cursor that was dated by a clock that was ahead is not the later one, whatever its time says.
        if not mine or progress.until > mine.until or (is_future(mine.until) and not is_future(progress.until)):
            streams[stream] = progress
    return Checkpoint(other.identity if other.identity.marks else own.identity, streams, own.reset_reason)
