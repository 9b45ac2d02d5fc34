"""Stores one batch of a cluster's entries in one transaction: rows, coverage and cursor commit together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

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
from listener.store import clusters, dossiers, outbox, secrets, tombstones
from listener.store.logs import add_logs, add_missing, owe
from listener.store.revisions import add_rejects, add_revisions
from listener.store.transactions import Connection, parts, transaction
from listener.store.usage import summaries
from listener.streams.intake import digest_of

BATCH_ENTRIES = 2000
BATCH_BYTES = 7 * 2**20


def size_of(entry: Entry) -> int:
    if isinstance(entry, LogTail):
        return len(entry.text)
    if isinstance(entry, Measurement):
        return 200 + 12 * len(entry.peaks)
    return len(entry.payload) if isinstance(entry, Revision | Reject) else 100


def in_batches(pieces: Iterable[list[Entry]]) -> Iterator[list[Entry]]:
    """Join the pieces into batches, each of which ends when it has enough entries or enough bytes."""
    batch: list[Entry] = []
    size = 0
    for piece in pieces:
        batch += piece
        size += sum(map(size_of, piece))
        if len(batch) >= BATCH_ENTRIES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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
    async with transaction(connection):
        return await add_entries(connection, cluster, scheduler, entries, scrubber, imported=imported)


async def add_entries(
    connection: Connection,
    cluster: str,
    scheduler: Scheduler,
    entries: Sequence[Entry],
    scrubber: Scrubber,
    *,
    imported: bool,
) -> Stored:
    """As `store_batch`, in the caller's transaction."""
    known = await clusters.lock(connection, cluster, scheduler.name)
    unused = scheduler.rules.unused_topics
    if statements := [entry for entry in entries if isinstance(entry, Statement) and entry.topic not in unused]:
        known = await clusters.add_statements(connection, cluster, known, statements)
    rules, version = known.bound(scheduler.rules), known.rules
    stored = Stored(known.epoch)
    if redactions := [entry for entry in entries if isinstance(entry, Redaction)]:
        await secrets.add_redactions(connection, redactions)
    # Read under the lock: `db redact` either has stored its string by now, or will search this batch too.
    scrubber.learn(await secrets.read_redactions(connection))
    entries = scrubber.redact([scrubber.remask(scheduler, e) if isinstance(e, Revision) else e for e in entries])
    if not imported:
        entries = await tombstones.admit(connection, cluster, entries)

    async def add(revisions: Iterable[Revision]) -> None:
        news = await add_revisions(connection, cluster, revisions)
        result = await derive(connection, cluster, rules, news, version)
        if version < known.wanted:
            await gather_facts(connection, cluster, rules, news, known.wanted)
        stored.revisions += len(news)
        stored.rows += result.rows
        stored.failures += result.failures
        stored.rejects += result.rejects
        if not imported and any(revision.live for revision in news):
            await owe(connection, cluster, result.owed_logs)
            if result.failures:
                await outbox.add(connection, cluster, result.failures)

    await add(entry for entry in entries if isinstance(entry, Revision))
    for entry in entries:
        if isinstance(entry, Listing):
            for absent in parts(await _absent(connection, cluster, entry, version), BATCH_ENTRIES):
                await add(absent)
        elif isinstance(entry, Identity):
            await clusters.set_identity(connection, cluster, entry)
    # Rejects and logs don't say which release masked them. They are few, and masking twice changes nothing.
    rejects = [scrubber.remask_reject(scheduler, entry) for entry in entries if isinstance(entry, Reject)]
    await add_rejects(connection, cluster, [*stored.rejects, *rejects])
    if tails := [entry for entry in entries if isinstance(entry, LogTail)]:
        specs = await secrets.specs_of(connection, cluster, {tail.allocation_id for tail in tails})
        await add_logs(connection, cluster, scrubber.remask_logs(tails, specs))
        await excerpts.from_tails(connection, cluster, tails, scrubber, known.own.errors)
    outliving = [entry for entry in entries if isinstance(entry, Excerpt)]
    await excerpts.without_tails(connection, cluster, outliving, scrubber, known.own.errors, replace=False)
    await add_missing(connection, cluster, [entry for entry in entries if isinstance(entry, MissingLog)])
    await summaries.add(connection, cluster, [entry for entry in entries if isinstance(entry, Measurement)])
    await clusters.add_progress(connection, cluster, _joined(e for e in entries if isinstance(e, Progress)))
    if stored.rows:
        await clusters.announce(connection, cluster)
    return stored


async def _absent(connection: Connection, cluster: str, listing: Listing, version: int) -> list[Revision]:
    """An absent revision for each object that the list lacks, at the list's position, so that later ones win."""
    absent = []
    for known in await dossiers.unlisted(connection, cluster, listing.kind, listing.ids, version):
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
