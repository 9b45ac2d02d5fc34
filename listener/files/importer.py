"""Stores saved files by the way that live streams take. A file is its own spool."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from listener.files import export
from listener.files.reader import RecordFile
from listener.files.records import Damaged, Record
from listener.model import times
from listener.model.entries import Entry, Reject, Revision, Statement
from listener.model.errors import AlloclogError, UsageError
from listener.pipeline.batches import BATCH_BYTES, BATCH_ENTRIES, Stored, size_of, store_batch
from listener.pipeline.scrubber import Scrubber
from listener.sources import SCHEDULERS, scheduler_named
from listener.store.transactions import Connection
from listener.streams.decoding import UnreadableError

# Before anything in a file is recognised, nothing says which cluster its rejects belong to.
_MAX_UNCLAIMED = 1000
_SHOWN_REJECTS = 5


def _any_scheduler() -> str:
    *others, last = (scheduler.title for scheduler in SCHEDULERS.values())
    return f"{', '.join(others)} or {last}"


@dataclass
class Tally:
    """What one file held."""

    revisions: Counter[str] = field(default_factory=Counter)
    """By cluster."""
    new: int = 0
    rejected: int = 0
    first_rejects: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """By kind."""


class Batch(NamedTuple):
    cluster: str
    scheduler: str
    entries: list[Entry]


class Import:
    """One file's way into the database."""

    def __init__(self, scrubber: Scrubber, cluster: str | None, statements: Sequence[Statement] = ()) -> None:
        self._statements = statements
        self._scrubber = scrubber
        self._cluster = cluster
        self._intakes = {name: scheduler.intake(scrubber.masker, live=False) for name, scheduler in SCHEDULERS.items()}
        self._home: tuple[str, str] | None = None
        """The cluster and scheduler of the last record."""
        self._exported_from: str | None = None
        self._batches: dict[tuple[str, str], list[Entry]] = {}
        self._unclaimed: list[Entry] = []
        self._count = self._size = 0
        self.tally = Tally()

    def batches(self, file: RecordFile) -> Iterator[Batch]:
        """Reads the file, which takes no database. What came before an error is still given."""
        try:
            for record in file:
                self._take(record)
                if len(self._unclaimed) > _MAX_UNCLAIMED:
                    break
                if self._count >= BATCH_ENTRIES or self._size >= BATCH_BYTES:
                    yield from self._flush()
        except AlloclogError:
            yield from self._flush()
            raise
        yield from self._flush()
        if self._unclaimed:
            raise AlloclogError(
                f"{file.name} holds no {_any_scheduler()} objects and is no alloclog export "
                f"({self.tally.first_rejects[0]})"
            )
        for intake in self._intakes.values():
            self.tally.dropped += intake.dropped

    async def store(self, connection: Connection, batch: Batch) -> None:
        entries = self.entries_of(batch)
        self.count(
            await store_batch(
                connection, batch.cluster, SCHEDULERS[batch.scheduler], entries, self._scrubber, imported=True
            )
        )

    def entries_of(self, batch: Batch) -> list[Entry]:
        """All that must be stored for it."""
        return [*self._statements, *batch.entries]

    def count(self, stored: Stored) -> None:
        self.tally.new += stored.revisions
        for reject in stored.rejects if self._exported_from is None else ():
            self._count_reject(reject.error)

    def _take(self, record: Record | Damaged) -> None:
        if isinstance(record, Damaged):
            self._add([Reject(times.now(), record.error, record.outline)], record.line)
        elif export.is_exported(record.document):
            self._take_exported(record)
        else:
            for name, intake in self._intakes.items():
                if (entries := intake.saved(record.document, record.list_kind)) is not None:
                    self._home = (self._cluster or f"{name}-import", name)
                    self._add(entries, record.line)
                    return
            self._reject(f"not a {_any_scheduler()} object", record)

    def _take_exported(self, record: Record) -> None:
        try:
            cluster, scheduler, entry = export.read_line(record.document)
        except UnreadableError as error:
            self._reject(f"not a line of an export: {error}", record)
            return
        if self._cluster and self._exported_from not in (None, cluster):
            raise UsageError("--cluster can rename one cluster, and this export holds several")
        self._exported_from = cluster
        self._home = (self._cluster or cluster, scheduler_named(scheduler).name)
        self._add([entry], None)

    def _reject(self, error: str, record: Record) -> None:
        self._add([next(iter(self._intakes.values())).reject(error, record.document)], record.line)

    def _add(self, entries: list[Entry], line: int | None) -> None:
        """Without a line, the entries are from an export, whose rejects are history and not this file's fault."""
        for entry in entries:
            self._size += size_of(entry)
            if isinstance(entry, Revision) and self._home:
                self.tally.revisions[self._home[0]] += 1
            elif isinstance(entry, Reject) and line is not None:
                self._count_reject(f"line {line}: {entry.error}")
        self._count += len(entries)
        self._unclaimed += entries
        if self._home:
            self._batches.setdefault(self._home, []).extend(self._unclaimed)
            self._unclaimed = []

    def _count_reject(self, description: str) -> None:
        self.tally.rejected += 1
        if len(self.tally.first_rejects) < _SHOWN_REJECTS:
            self.tally.first_rejects.append(description)

    def _flush(self) -> Iterator[Batch]:
        batches, self._batches, self._count, self._size = self._batches, {}, 0, 0
        return (Batch(*home, entries) for home, entries in batches.items() if entries)
