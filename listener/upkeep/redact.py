"""Replaces a leaked string with a mask wherever it is stored, and has every later batch keep it out."""

from collections import Counter
from pathlib import Path

from listener.pipeline import excerpts
from listener.pipeline.batches import drain
from listener.pipeline.scrubber import Scrubber, spellings
from listener.pipeline.spool_file import SpoolDamagedError, SpoolFile, SpoolUnwritableError, directory_for
from listener.sources import Scheduler, scheduler_named
from listener.store import clusters, compression, logs, revisions, secrets
from listener.store import excerpts as stored_excerpts
from listener.store.transactions import Connection, transaction
from listener.store.upkeep import redact
from listener.upkeep.rebuild import derive_again

_PIECE = 8


class Redactor:
    def __init__(
        self, connection: Connection, secret: str, scrubber: Scrubber, data_dir: Path, *, dry_run: bool
    ) -> None:
        self._connection = connection
        self._secret = secret
        self._scrubber = scrubber
        self._needles = [spelling.encode() for spelling in spellings(secret)]
        self._data_dir = data_dir
        self._dry_run = dry_run
        self._repacked = False
        self.caveats: list[str] = []
        """Sentences that say where the string may still be."""

    async def run(self) -> dict[str, Counter[str]]:
        """For each cluster that holds it, how many rows of each sort do."""
        redaction = self._scrubber.seal(self._secret)
        self._scrubber.learn([redaction])
        async with transaction(self._connection):
            # First, so that every batch which the search below misses is redacted as it is stored.
            if not self._dry_run:
                await secrets.add_redactions(self._connection, [redaction])
            known = await clusters.select(self._connection)
            self.caveats += [
                f"The listeners of {cluster} have another mask key, and so can't keep the string out; "
                "run this again with their ALLOCLOG_MASK_KEY or data directory."
                for cluster in known
                if await secrets.is_foreign_key(self._connection, cluster, self._scrubber.masker.key_id)
            ]
        found = {}
        for cluster, name in known.items():
            await self._drain_spools(cluster, scheduler_named(name))
            if counts := await self._redact(cluster, scheduler_named(name)):
                found[cluster] = counts
        if (found or self._repacked) and not self._dry_run:
            await redact.sweep(self._connection)
        return found

    async def _drain_spools(self, cluster: str, scheduler: Scheduler) -> None:
        """Store what idle spools hold, which redacts it, and delete their files."""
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
                await drain(self._connection, cluster, scheduler, spool, self._scrubber)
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
            mask = None if self._dry_run else self._scrubber.masker.value(self._secret)
            counts.update(await redact.replace_in_texts(connection, cluster, self._secret, mask))
            counts["excerpts"] = await self._redact_excerpts(cluster, mask if counts["logs"] else None)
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
        count = 0
        async for page in revisions.read_revisions(self._connection, cluster):
            changes = [(old, new) for old in page if (new := self._scrubber.redact_revision(old)) != old]
            count += len(changes)
            if changes and not self._dry_run:
                redacted = {revisions.key_of(old) for old, _ in changes}
                await revisions.rewrite(self._connection, cluster, changes, redacted=redacted)
        return count

    async def _redact_excerpts(self, cluster: str, mask_in_tails: str | None) -> int:
        store, count = (self._connection, cluster), 0
        known = await clusters.find(*store)
        patterns = known.own.errors if known else ()
        async for page in stored_excerpts.read(*store, outliving=False):
            found = [each for each in page if self._secret in f"{each.error or ''}\n{each.text or ''}"]
            count += len(found)
            if not self._dry_run:
                await excerpts.without_tails(*store, found, self._scrubber, patterns, replace=True)
        # An excerpt shortens long lines, and so may hold only a part of the string.
        if mask_in_tails:
            async for tails in logs.read_logs(*store):
                await excerpts.from_tails(
                    *store, [t for t in tails if mask_in_tails in t.text], self._scrubber, patterns
                )
        return count

    async def _redact_rejects(self, cluster: str) -> int:
        count = 0
        async for page in revisions.read_rejects(self._connection, cluster):
            changes = [(old, new) for old in page if (new := self._scrubber.redact_reject(old)) != old]
            count += len(changes)
            if changes and not self._dry_run:
                await revisions.rewrite_rejects(self._connection, cluster, changes)
        return count
