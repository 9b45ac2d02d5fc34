"""The meeting point of a source's follower and the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from listener.model.entries import Entry, Progress, Revision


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


class Follower(Protocol):
    """Reads one cluster. Its constructor does no network I/O and raises UsageError for a wrong setting."""

    async def follow(self, feed: Feed) -> None:
        """Run until cancelled, outlasting every fault of the cluster, and let the feed's exceptions through.

        It may be called again with another feed: all that it needs to resume is in the cursors.
        """

    async def check(self) -> list[Finding]:
        """Try each stream, and log access, once."""

    async def fetch_logs(self, request: LogRequest) -> dict[str, str]:
        """The unmasked tail of each of a run's streams; none if they are gone. Raises if another try may do better."""

    async def close(self) -> None:
        """Release connections and temporary files."""


class LogHints(NamedTuple):
    is_suspect: Callable[[Revision], bool]
    """Whether a revision may show or explain a failed run. It sees every one, so it must not decode the payload."""
    for_each_run: bool
    """Each run has a log of its own, rather than appending to its task's."""
    outlives_stop: bool
    """The log can still be read after the scheduler has stopped the allocation."""
