"""Where a listener stands with one cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

from listener.model.entries import Entry, Identity, Progress
from listener.model.times import Micros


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
