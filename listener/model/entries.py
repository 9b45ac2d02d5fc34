"""Primary data: what a reader hands to the spool. Everything else in the database derives from these.

The spool stores them as arrays, so a field may be appended, with a default, but never removed or moved.
"""

from collections.abc import Iterator
from enum import IntEnum

from msgspec import Struct

from listener.model.logs import NoLog
from listener.model.times import Micros
from listener.model.words import MemoryKind

RULES_VERSION = 3
"""Raise it in a release whose masks or rules give another result. Stored history is then upgraded by itself."""


class Form(IntEnum):
    """How much of the object a revision shows. At one position, the higher form is the later."""

    STUB = 0
    FULL = 1
    DELETED = 2
    ABSENT = 3


class Revision(Struct, array_like=True, tag=1, gc=False):
    """One version of one object, masked."""

    kind: str
    id: str
    position: int
    form: Form
    digest: bytes
    """Eight bytes, of the payload with its masks blanked."""
    observed_at: Micros
    payload: bytes
    """JSON with sorted keys."""
    epoch: int = 0
    """Counts the cluster's wipes and restores: positions compare only within an epoch."""
    lineage: int = 0
    """The epoch that the last wipe opened: ids built on positions are unique only within a lineage."""
    live: bool = False
    rules: int = 2
    """The `RULES_VERSION` of the release that masked it. Releases up to 0.2.0 did not write this field."""


class Reject(Struct, array_like=True, tag=2):
    """A record that could not be understood."""

    at: Micros
    error: str
    payload: str
    """Masked JSON, or only a length and a digest."""


class Listing(Struct, array_like=True, tag=3):
    """The end of a complete list. What it lacks, though known at its position, is gone."""

    kind: str
    position: int
    at: Micros
    ids: list[str]
    """Read them with `each_id`. An item may be many, joined by NUL, which no id holds: that takes far less memory."""
    namespaces: list[str] | None = None
    """Those that the list provably covered; None for all."""
    epoch: int = 0
    lineage: int = 0

    def each_id(self) -> Iterator[str]:
        return (own for joined in self.ids for own in joined.split("\0"))


class Progress(Struct, array_like=True, tag=4):
    """Where to resume a stream, and the stretch of time that the entries before it prove complete."""

    stream: str
    cursor: str
    """The source's own text."""
    since: Micros
    until: Micros
    gap_reason: str | None = None
    """Why `since` does not join what came before."""
    epoch: int = 0


class Identity(Struct, array_like=True, tag=5):
    """Which cluster is being recorded. Two identities with a mark in common are the same cluster."""

    marks: list[str] = []
    epoch: int = 0
    lineage: int = 0


class LogTail(Struct, array_like=True, tag=6):
    """The last lines that a failed run wrote, masked."""

    run_id: str
    stream: str
    allocation_id: str
    task: str
    captured_at: Micros
    text: str
    running: bool = False
    """The run had not ended yet."""


class MissingLog(Struct, array_like=True, tag=7):
    """Why a failed run has no log tail."""

    run_id: str
    allocation_id: str
    task: str
    at: Micros
    reason: NoLog
    running: bool = False
    """The run had not ended yet."""


class Excerpt(Struct, array_like=True, tag=15):
    """What a run's log says went wrong. Only an export holds these, for the runs whose tails are gone."""

    run_id: str
    allocation_id: str
    error: str | None
    text: str | None
    is_real: bool
    """The error was not chosen only for being the last line."""
    signature: str | None = None


class Measurement(Struct, array_like=True, tag=30, gc=False):
    """A summary of some samples of what a run used. `model.usage.summaries` makes and merges these."""

    run_id: str
    allocation_id: str
    first_at: Micros
    last_at: Micros
    taken: int
    """The most samples of the run that one listener has counted."""
    memory_peak: int
    memory_last: int
    memory_kind: MemoryKind
    cpu_peak: float | None
    peaks: list[int]
    """For each slice of time, in KiB; 0 where there is no sample."""
    drawn: list[int]


class Redaction(Struct, array_like=True, tag=20, frozen=True):
    """A string that `db redact` removed and that is to stay out, encrypted under the mask key."""

    sealed: bytes


class Statement(Struct, array_like=True, tag=21, frozen=True):
    """What a config said of one topic of the operator's own rules."""

    topic: str
    at: Micros
    rules: bytes
    """JSON."""


Entry = (
    Statement
    | Redaction
    | Revision
    | Reject
    | Listing
    | Progress
    | Identity
    | LogTail
    | MissingLog
    | Excerpt
    | Measurement
)
