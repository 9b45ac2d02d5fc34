"""Stores batches of a cluster's entries in one transaction: rows, coverage and cursor commit together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from listener.model.entries import (
    RULES_VERSION,
    Entry,
    Excerpt,
    Form,
    Identity,
    Listing,
    LogTail,
    Measurement,
    MissingLog,
    Progress,
    Redaction,
    Reject,
    Revision,
    Statement,
)
from listener.model.rows import Failure
from listener.pipeline import excerpts
from listener.pipeline.derive import derive, gather_facts
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool_file import SpoolFile
from listener.sources import Scheduler
from listener.store import clusters, compression, dossiers, outbox, secrets, tombstones
from listener.store.logs import add_logs, add_missing, owe
from listener.store.revisions import add_rejects, add_revisions
from listener.store.transactions import Connection, parts, transaction
from listener.store.usage import summaries
from listener.streams.intake import digest_of

T = TypeVar("T")

BATCH_ENTRIES = 2000
BATCH_BYTES = 7 * 2**20
TURN = 12
"""Under a backlog, this many batches share a transaction, in which most subjects are diagnosed and written once."""
_UNREPEATED = 6000
"""A turn that holds so many objects with about one revision each, as from a list, gains nothing by holding more."""
UNPACKED_SHARE = 0.5
"""Of a batch, in a turn. While it is made into rows, a revision takes several times its own size."""


def size_of(entry: Entry) -> int:
    if isinstance(entry, LogTail):
        return len(entry.text)
    if isinstance(entry, Measurement):
        return 200 + 12 * len(entry.peaks)
    return len(entry.payload) if isinstance(entry, Revision | Reject) else 100


def in_batches(pieces: Iterable[list[Entry]], share: float = 1) -> Iterator[list[Entry]]:
    """Join the pieces into batches, each of which ends when it has enough entries or enough bytes."""
    return _gathered(pieces, size_of, share)


def _gathered(pieces: Iterable[list[T]], measure: Callable[[T], int], share: float) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for piece in pieces:
        batch += piece
        size += sum(map(measure, piece))
        if len(batch) >= BATCH_ENTRIES * share or size >= BATCH_BYTES * share:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class _Packed(NamedTuple):
    revision: Revision
    """With its payload as the database holds it."""
    size: int
    """Of the payload when unpacked."""


@dataclass
class Stored:
    epoch: int
    """The cluster's epoch, which another listener may have raised."""
    revisions: int = 0
    """How many revisions were new."""
    rows: int = 0
    failures: list[Failure] = field(default_factory=list)
    """The failures that were not stored before."""
    rejects: list[Reject] = field(default_factory=list)
    """For the revisions that could not be made into rows."""


async def store_batch(
    connection: Connection,
    cluster: str,
    scheduler: Scheduler,
    entries: Sequence[Entry],
    scrubber: Scrubber,
    *,
    imported: bool = False,
) -> Stored:
    """An export's revisions are marked live, as they once were; `imported` keeps their failures from the webhook."""
    return await store_batches(connection, cluster, scheduler, [entries], scrubber, imported=imported)


async def store_batches(
    connection: Connection,
    cluster: str,
    scheduler: Scheduler,
    batches: Iterable[Sequence[Entry]],
    scrubber: Scrubber,
    *,
    imported: bool = False,
) -> Stored:
    """As `store_batch`, for a turn of them. Only one at a time is held unpacked."""
    async with transaction(connection):
        return await add_batches(connection, cluster, scheduler, batches, scrubber, imported=imported)


async def add_batches(
    connection: Connection,
    cluster: str,
    scheduler: Scheduler,
    batches: Iterable[Sequence[Entry]],
    scrubber: Scrubber,
    *,
    imported: bool,
) -> Stored:
    """As `store_batches`, in the caller's transaction."""
    known = await clusters.lock(connection, cluster, scheduler.name)
    turn = _Turn(connection, cluster, scheduler, scrubber, known, imported=imported)
    for entries in batches:
        await turn.take(entries)
        del entries
    await turn.settle()
    if turn.stored.rows:
        await clusters.announce(connection, cluster)
    return turn.stored


class _Turn:
    """Stores revisions as they come, and puts off all that follows from them."""

    def __init__(
        self,
        connection: Connection,
        cluster: str,
        scheduler: Scheduler,
        scrubber: Scrubber,
        known: clusters.Registered,
        *,
        imported: bool,
    ) -> None:
        self._store = (connection, cluster)
        self._scheduler = scheduler
        self._scrubber = scrubber
        self._known = known
        self._imported = imported
        self._news: dict[str, list[_Packed]] = {}
        """The revisions that have yet to be derived from, by the object that they tell most about."""
        self._others: list[Entry] = []
        self.stored = Stored(known.epoch)

    async def take(self, entries: Sequence[Entry]) -> None:
        (connection, _), scheduler, scrubber = self._store, self._scheduler, self._scrubber
        unused = scheduler.rules.unused_topics
        if statements := [entry for entry in entries if isinstance(entry, Statement) and entry.topic not in unused]:
            await self.settle()
            self._known = await clusters.add_statements(*self._store, self._known, statements)
        if redactions := [entry for entry in entries if isinstance(entry, Redaction)]:
            await secrets.add_redactions(connection, redactions)
        # Read under the lock: `db redact` either has stored its string by now, or will search this batch too.
        scrubber.learn(await secrets.read_redactions(connection))
        entries = scrubber.redact([scrubber.remask(scheduler, e) if isinstance(e, Revision) else e for e in entries])
        if not self._imported:
            entries = await tombstones.admit(*self._store, entries)
        await self._add(entry for entry in entries if isinstance(entry, Revision))
        self._others += (entry for entry in entries if not isinstance(entry, Revision))
        # A listing is compared with what was known at its time.
        if any(isinstance(e, Listing) for e in entries) or sum(map(size_of, self._others)) >= BATCH_BYTES:
            await self.settle()
        elif len(self._news) >= _UNREPEATED and self._is_unrepeated():
            await self._derive()

    async def settle(self) -> None:
        await self._derive()
        entries, self._others = self._others, []
        for entry in entries:
            if isinstance(entry, Listing):
                for absent in parts(await _absent(*self._store, entry, self._known.rules), BATCH_ENTRIES):
                    await self._add(absent)
                    await self._derive()
            elif isinstance(entry, Identity):
                await clusters.set_identity(*self._store, entry)
        store, scrubber, errors = self._store, self._scrubber, self._known.own.errors
        # Rejects and logs don't say which release masked them. They are few, and masking twice changes nothing.
        await add_rejects(
            *store, [scrubber.remask_reject(self._scheduler, e) for e in entries if isinstance(e, Reject)]
        )
        if tails := [entry for entry in entries if isinstance(entry, LogTail)]:
            specs = await secrets.specs_of(*store, {tail.allocation_id for tail in tails})
            await add_logs(*store, scrubber.remask_logs(tails, specs))
            await excerpts.from_tails(*store, tails, scrubber, errors)
        outliving = [entry for entry in entries if isinstance(entry, Excerpt)]
        await excerpts.without_tails(*store, outliving, scrubber, errors, replace=False)
        await add_missing(*store, [entry for entry in entries if isinstance(entry, MissingLog)])
        await summaries.add(*store, [entry for entry in entries if isinstance(entry, Measurement)])
        await clusters.add_progress(*store, _joined(e for e in entries if isinstance(e, Progress)))

    async def _add(self, revisions: Iterable[Revision]) -> None:
        about = self._scheduler.rules.about
        for revision, payload in await add_revisions(*self._store, revisions):
            packed = _Packed(replace(revision, payload=payload), len(revision.payload))
            self._news.setdefault(about(revision), []).append(packed)
            self.stored.revisions += 1

    def _is_unrepeated(self) -> bool:
        return len(self._news) >= 0.95 * sum(map(len, self._news.values()))

    async def _derive(self) -> None:
        store, known, stored = self._store, self._known, self.stored
        rules = known.bound(self._scheduler.rules)
        # It is mostly the objects that take memory, so one with several revisions allows larger steps.
        share = UNPACKED_SHARE if self._is_unrepeated() else 1
        groups, self._news = self._news, {}
        in_order = ([each] for group in groups.values() for each in group)
        for packed in _gathered(in_order, attrgetter("size"), share):
            payloads = await compression.unpack_all(*store, [each.revision.payload for each in packed])
            news = [replace(each.revision, payload=payload) for each, payload in zip(packed, payloads, strict=True)]
            result = await derive(*store, rules, news, known.rules)
            if known.rules < known.wanted:
                await gather_facts(*store, rules, news, known.wanted)
            stored.rows += result.rows
            stored.failures += result.failures
            stored.rejects += result.rejects
            await add_rejects(*store, result.rejects)
            if not self._imported and any(revision.live for revision in news):
                await owe(*store, result.owed_logs)
                if result.failures:
                    await outbox.add(*store, result.failures)
            del payloads, news


async def _absent(connection: Connection, cluster: str, listing: Listing, version: int) -> list[Revision]:
    """An absent revision for each object that the list lacks, at the list's position, so that later ones win."""
    absent = []
    for known in await dossiers.unlisted(connection, cluster, listing.kind, listing.each_id(), version):
        covered = listing.namespaces is None or known.namespace in listing.namespaces
        if covered and (known.epoch, known.position) <= (listing.epoch, listing.position):
            payload = msgspec.json.encode({"name": known.name, "namespace": known.namespace})
            place = (known.kind, known.id, listing.position, Form.ABSENT, digest_of(payload))
            absent.append(
                Revision(*place, listing.at, payload, listing.epoch, listing.lineage, live=True, rules=RULES_VERSION)
            )
    return absent


def _joined(pieces: Iterable[Progress]) -> list[Progress]:
    joined: list[Progress] = []
    places: dict[str, int] = {}
    for piece in pieces:
        place = places.get(piece.stream)
        if place is not None and (joined[place].until, joined[place].epoch) == (piece.since, piece.epoch):
            joined[place] = replace(joined[place], until=piece.until, cursor=piece.cursor)
        else:
            places[piece.stream] = len(joined)
            joined.append(piece)
    return joined


async def drain(
    connection: Connection, cluster: str, scheduler: Scheduler, spool: SpoolFile, scrubber: Scrubber
) -> None:
    """Store what a stopped listener left in its spool, and then delete the file with its cursors."""
    after = 0
    while (taken := spool.take(after, BATCH_ENTRIES, BATCH_BYTES)).records:
        await store_batch(connection, cluster, scheduler, taken.entries, scrubber)
        after = taken.last_id
    spool.discard()
