"""Replaces a leaked string with a mask, wherever it is stored."""

from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from listener.model.entries import Reject, Revision
from listener.pipeline.batches import drain
from listener.pipeline.spool_file import SpoolDamagedError, SpoolFile, SpoolUnwritableError, directory_for
from listener.sources import Scheduler, scheduler_named
from listener.store import clusters, compression, revisions
from listener.store.queries import query
from listener.store.transactions import Connection, transaction
from listener.store.upkeep import redact
from listener.streams.decoding import decode, encode
from listener.streams.masks import Masker
from listener.upkeep.rebuild import derive_again

_PIECE = 8


class Redaction:
    def __init__(self, connection: Connection, secret: str, masker: Masker, data_dir: Path, *, dry_run: bool) -> None:
        self._connection = connection
        self._mask: str = masker.value(secret)
        self._secret = secret
        # As it is, inside JSON, and inside JSON that a JSON string holds.
        once = encode(secret)[1:-1].decode()
        self._spellings = list(dict.fromkeys([encode(once)[1:-1].decode(), once, secret]))
        self._needles = [spelling.encode() for spelling in self._spellings]
        self._data_dir = data_dir
        self._dry_run = dry_run
        self._repacked = False
        self.caveats: list[str] = []
        """Where it may still be."""

    async def run(self) -> dict[str, Counter[str]]:
        """For each cluster that holds it, how many rows of each sort do."""
        async with transaction(self._connection):
            known = await clusters.select(self._connection)
        found = {}
        for cluster, name in known.items():
            await self._drain_spools(cluster, scheduler_named(name))
            if counts := await self._redact(cluster, scheduler_named(name)):
                found[cluster] = counts
        if (found or self._repacked) and not self._dry_run:
            await redact.sweep(self._connection)
        behind = await query(self._connection, "SELECT DISTINCT cluster FROM streams WHERE lag_seconds > 5")
        self.caveats += [
            f"A listener of {row[0]} has records spooled; run this again once they are stored." for row in behind.rows
        ]
        return found

    async def _drain_spools(self, cluster: str, scheduler: Scheduler) -> None:
        """What no listener is there to store is stored now, and so redacted with the rest."""
        directory = directory_for(self._data_dir, cluster)
        self.caveats += [
            f"The damaged spool {path} can't be searched; delete it." for path in directory.glob("*.damaged-*")
        ]
        for path in sorted(directory.glob("*.sqlite")):
            if (spool := SpoolFile.claim(path)) is None:
                continue
            try:
                if not spool.read().backlog.records:
                    continue
                if self._dry_run:
                    self.caveats.append(f"The spool {path} holds records, which a dry run does not search.")
                    continue
                await drain(self._connection, cluster, scheduler, spool)
            except (SpoolDamagedError, SpoolUnwritableError) as error:
                self.caveats.append(f"The spool {path} could not be emptied: {error}.")
            finally:
                spool.close()

    async def _redact(self, cluster: str, scheduler: Scheduler) -> Counter[str]:
        connection = self._connection
        async with transaction(connection, read_only=self._dry_run):
            if not self._dry_run:
                await clusters.lock(connection, cluster, scheduler.name)
            counts = Counter(
                revisions=await self._redact_revisions(cluster), rejects=await self._redact_rejects(cluster)
            )
            mask = None if self._dry_run else self._mask
            counts.update(await redact.replace_in_texts(connection, cluster, self._secret, mask))
            counts["tombstones"] = await redact.delete_tombstones(
                connection, cluster, self._secret, dry_run=self._dry_run
            )
            # A dictionary can outlive the payload that it took the string from, and may have taken only a piece.
            contents = await compression.contents(connection, cluster)
            counts["dictionaries"] = sum(any(needle in content for needle in self._needles) for content in contents)
            if not self._dry_run and any(counts["revisions"] or self._has_piece(content) for content in contents):
                await revisions.repack(connection, cluster)
                self._repacked = True
            if not counts["revisions"]:
                # What a pruned allocation said of its owner or its node stays with them.
                counts["diagnoses"] = await redact.count_in_facts(connection, cluster, self._needles)
            if (counts["revisions"] or counts["diagnoses"]) and not self._dry_run:
                await derive_again(connection, cluster, scheduler)
        return +counts

    def _has_piece(self, content: bytes) -> bool:
        pieces = (n[start : start + _PIECE] for n in self._needles for start in range(max(len(n) - _PIECE, 0) + 1))
        return any(piece in content for piece in pieces)

    async def _redact_revisions(self, cluster: str) -> int:
        """A revision keeps its digest, so a replay of it is still known, and doesn't bring the string back."""
        count = 0
        async for page in revisions.read_revisions(self._connection, cluster):
            suspects = (r for r in page if self._secret in r.id or any(needle in r.payload for needle in self._needles))
            changes = [(old, new) for old in suspects if (new := self._revision(old)) != old]
            count += len(changes)
            if changes and not self._dry_run:
                await redact.rewrite_revisions(self._connection, cluster, changes)
        return count

    async def _redact_rejects(self, cluster: str) -> int:
        count = 0
        async for page in revisions.read_rejects(self._connection, cluster):
            cleaned = ((old, Reject(old.at, self._text(old.error), self._text(old.payload))) for old in page)
            changes = [(old, new) for old, new in cleaned if new != old]
            count += len(changes)
            if changes and not self._dry_run:
                await redact.delete_rejects(self._connection, cluster, [old for old, _ in changes])
                await revisions.add_rejects(self._connection, cluster, [new for _, new in changes])
        return count

    def _revision(self, revision: Revision) -> Revision:
        return replace(revision, id=self._text(revision.id), payload=encode(self._value(decode(revision.payload))))

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(name): self._value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if isinstance(value, str):
            return self._text(value)
        return self._mask if str(value) == self._secret else value

    def _text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, self._mask)
        return text
