"""The meeting point of a source's follower and the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from listener.model.entries import Entry, Progress, Revision
from listener.model.logs import NoLog
from listener.model.times import Micros
from listener.streams.decoding import Document, decode
from listener.streams.meters import Meter


class Feed(Protocol):
    """What the pipeline offers to the follower of one cluster."""

    def last(self, stream: str) -> Progress | None:
        """The stream's newest progress in the current epoch. Without one, begin with a listing."""

    async def put(self, entries: Sequence[Entry]) -> None:
        """Spool entries, in order and stamped with the current epoch. Never waits for the database."""

    def report(self, stream: str, problem: str | None, *, optional: bool = False) -> None:
        """Say that a stream is connected (None), or why not. An optional stream's problem is no ill health."""

    async def identify(self, marks: Sequence[str]) -> None:
        """Name the cluster, before reading from it and whenever its marks may have changed.

        Marks with nothing in common with the known ones mean a wipe, and `reset` follows by itself; or another
        cluster that is being recorded under this name, which raises UsageError. No marks prove nothing.
        """

    async def reset(self, reason: str, *, wiped: bool) -> None:
        """Open the next epoch, after a wipe or a restore. Stop all streams first: their cursors are forgotten.

        The reason becomes that of each stream's gap.
        """


@dataclass(frozen=True)
class Finding:
    """The result of trying one thing, for `alloclog check`."""

    subject: str
    ok: bool
    detail: str
    """What was found, or what to fix."""


@dataclass(frozen=True)
class LogRequest:
    allocation_id: str
    name: str
    namespace: str
    task: str
    run_id: str
    max_bytes: int
    finished_at: Micros | None = None


class FetchedLog(NamedTuple):
    streams: dict[str, str]
    """The unmasked tail of each of the run's streams."""
    specs: list[Document]
    """The masked objects that describe the task, by which its own secrets are found in the log."""

    @classmethod
    def of(cls, streams: dict[str, str], specs: Sequence[Entry]) -> "FetchedLog":
        """From the entries that an intake made of those objects."""
        if not all(isinstance(spec, Revision) for spec in specs):
            raise OSError("the task's spec can't be read, so its secrets can't be masked in its log")
        return cls(streams, [decode(spec.payload) for spec in specs if isinstance(spec, Revision)])


class NoLogError(Exception):
    """The cluster has answered that it won't serve a run's log."""

    def __init__(self, reason: NoLog) -> None:
        super().__init__(reason)
        self.reason = reason


class Follower(Protocol):
    """Reads one cluster. Its constructor does no network I/O and raises UsageError for a wrong setting."""

    @property
    def meter(self) -> Meter | None:
        """None if the cluster's work can't be sampled."""

    async def follow(self, feed: Feed) -> None:
        """Run until cancelled, outlasting every fault of the cluster, and let the feed's exceptions through.

        It may be called again with another feed: all that it needs to resume is in the cursors.
        """

    async def check(self) -> list[Finding]:
        """Try each stream, and log access, once."""

    async def fetch_logs(self, request: LogRequest) -> FetchedLog:
        """The end of a run's log. Raises NoLogError if there is none, and OSError if another try may do better."""

    async def close(self) -> None:
        """Release connections and temporary files."""
