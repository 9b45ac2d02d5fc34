"""What a cluster says that a task uses, and the run that it is about."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from listener.model.times import Micros
from listener.model.words import MemoryKind

MOST_BYTES = 2**60
MOST_CORES = 60_000


class Target(Struct, frozen=True, order=True, gc=False):
    """What one request asks about: an allocation, or without one, a whole namespace."""

    namespace: str
    allocation_id: str = ""
    name: str = ""


class Reading(NamedTuple):
    namespace: str
    holder: str
    """The allocation's id, or its name if the cluster gives no more."""
    task: str
    at: Micros
    """By the node's clock, as the times of runs are."""
    memory: int
    kind: MemoryKind
    cpu: float | None
    """In cores."""
    since: Micros
    until: Micros
    """The figures may rest on any moment from `since` to `until`."""

    @property
    def is_plausible(self) -> bool:
        """A process that runs has memory, so zero says only that nothing was measured."""
        return 0 < self.memory < MOST_BYTES and 0 <= (self.cpu or 0) < MOST_CORES


class RunSpan(NamedTuple):
    started_at: Micros
    finished_at: Micros | None
    allocation_id: str
    run_id: str
    taken: int = 0
    """How many samples its stored summary counts."""


def run_of(reading: Reading, runs: Iterable[RunSpan]) -> RunSpan | None:
    """Of the runs that go by the reading's names, the one that it is certainly about."""
    begun = (run for run in runs if run.started_at <= reading.until)
    run = max(begun, key=lambda run: (run.started_at, run.finished_at is None), default=None)
    if run is None or run.started_at > reading.since:
        return None
    return run if run.finished_at is None or reading.at <= run.finished_at else None
