"""From revisions to rows: extract facts, merge them into dossiers, and diagnose all that they concern."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import msgspec

from listener.model import times
from listener.model.dossier import ArchivedError, Dossier, Extraction, Fact, Links, Rules
from listener.model.entries import Reject, Revision
from listener.model.logs import OwedLog, owed_logs
from listener.model.rows import Failure, Fault, Row, Run, Sighting, SignedFailure
from listener.model.signatures import Patterns, signed_failures
from listener.store import derived, dossiers, excerpts
from listener.store.transactions import BAD_DATA_ERRORS, Connection, WriteQueue, explain, parts, savepoint

T = TypeVar("T")

_encode = msgspec.msgpack.Encoder().encode
_NOBODY = Dossier("")
# This many dossiers are diagnosed at a time when one piece of evidence concerns a whole large job.
_STEP = 2000
# PostgreSQL writes one part while Python works on the next, and gets a turn of the event loop after every few items.
_PART, _FEW = 250, 12


@dataclass
class Derived:
    rows: int = 0
    """How many diagnosed rows changed."""
    failures: list[Failure] = field(default_factory=list)
    """The failures that were not stored before."""
    owed_logs: list[OwedLog] = field(default_factory=list)
    """Of the allocations whose rows changed."""
    rejects: list[Reject] = field(default_factory=list)


class _RulesError(Exception):
    """A scheduler's rules failed on facts that they should have coped with."""


async def derive(
    connection: Connection, cluster: str, rules: Rules, revisions: Sequence[Revision], version: int
) -> Derived:
    """A revision that can't be made into rows becomes a reject, and costs its neighbours nothing.

    `version` chooses the dossiers to work with, which during an upgrade may be those of earlier rules.
    """
    return await _isolating(partial(_Pass, connection, cluster, rules, version), _Pass.derive, revisions, _reject)


async def gather_facts(
    connection: Connection, cluster: str, rules: Rules, revisions: Sequence[Revision], version: int
) -> Derived:
    """For an upgrade: add to the new dossiers, which are too incomplete to be diagnosed yet."""
    begin = partial(_Pass, connection, cluster, rules, version)
    return await _isolating(begin, _Pass.gather_facts, revisions, _reject)


async def diagnose_gathered(
    connection: Connection, cluster: str, rules: Rules, subjects: Sequence[str], version: int
) -> Derived:
    """For an upgrade: write all rows of dossiers that `gather_facts` has completed."""
    begin = partial(_Pass, connection, cluster, rules, version)
    return await _isolating(
        begin, _Pass.diagnose_gathered, subjects, lambda subject, error: Reject(times.now(), f"{subject}: {error}", "")
    )


async def _isolating(
    begin: Callable[[], "_Pass"],
    work: Callable[["_Pass", Sequence[T]], Awaitable[None]],
    items: Sequence[T],
    reject: Callable[[T, str], Reject],
) -> Derived:
    """Do the work for all items. If it fails, halve them until the one to blame stands alone, and reject that."""
    result = Derived()
    pending = [items] if items else []
    while pending:
        batch, attempt = pending.pop(), begin()
        try:
            async with savepoint(attempt.connection), attempt.writes:
                await work(attempt, batch)
        except (*BAD_DATA_ERRORS, _RulesError) as error:
            if len(batch) == 1:
                result.rejects.append(reject(batch[0], explain(error)))
            else:
                pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
        else:
            result.rows += attempt.result.rows
            result.failures += attempt.result.failures
            result.owed_logs += attempt.result.owed_logs
            result.rejects += attempt.result.rejects
    return result


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, msgspec.ValidationError) else f"unexpected {type(error).__name__}"


def _reject(revision: Revision, error: str) -> Reject:
    return Reject(revision.observed_at, f"{revision.kind} {revision.id}: {error}", revision.payload.decode())


def _fingerprint(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(_encode(value), digest_size=8).digest())


@dataclass
class _Changes:
    """How some diagnoses differ from what was last stored."""

    rows: list[Row] = field(default_factory=list)
    retracted: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    """The ids of what may have been a failure, and is none."""
    resighted: list[str] = field(default_factory=list)
    owed_logs: list[OwedLog] = field(default_factory=list)

    def add(self, dossier: Dossier, rows: list[Row], patterns: Patterns) -> None:
        stored, prints, sightings, faults = dossier.stored, set(), [], []
        signed = list(signed_failures(rows, patterns))
        failed = {failure.id for failure in signed}
        for row in (*rows, *signed):
            prints.add(fingerprint := _fingerprint(row))
            if fingerprint not in stored.written:
                self.rows.append(row)
                if stored.has_failed and isinstance(row, Run) and row.id not in failed:
                    self.withdrawn.append(row.id)
            if isinstance(row, Sighting):
                sightings.append(row)
            elif isinstance(row, Fault):
                faults.append(row.id)
        if prints != stored.written:
            self.owed_logs += owed_logs(rows)
        if (fingerprint := _fingerprint(sightings) if sightings else 0) != stored.sightings:
            stored.sightings = fingerprint
            self.resighted.append(dossier.id)
            self.rows += sightings
        if stored.faults:
            self.retracted += set(stored.faults).difference(faults)
            self.withdrawn += set(stored.faults) - failed
        stored.has_failed |= bool(signed)
        stored.written, stored.faults = prints, faults

    @property
    def failures(self) -> list[Failure]:
        return [
            Failure(row.id, row.cause, row.allocation_id)
            for row in self.rows
            if (isinstance(row, Fault) or (isinstance(row, Run) and row.is_failure)) and row.cause
        ]


class _Pass:
    """One try at a batch, inside a savepoint."""

    def __init__(self, connection: Connection, cluster: str, rules: Rules, version: int) -> None:
        self.connection = connection
        self.writes = WriteQueue()
        self.result = Derived()
        self._store = (connection, cluster)
        self._rules = rules
        self._version = version
        self._rows = derived.RowWriter(connection, cluster, version, self.writes)
        self._known: dict[str, Dossier] = {}
        self._awaiting_logs: list[str] = []

    async def derive(self, revisions: Sequence[Revision]) -> None:
        touched, reaches = await self._absorb(revisions)
        affected = await dossiers.dependents(*self._store, reaches, self._version)
        relayed = {subject: 0 for subject in affected if subject.partition("/")[0] in self._rules.linked_owners}
        affected |= await dossiers.dependents(*self._store, relayed, self._version)
        # New evidence about an owner can change any run, however old.
        await self._make_whole(dossier for dossier in touched if dossier.subject in affected)
        await self._settle(touched)
        for others in parts(sorted(affected.difference(dossier.subject for dossier in touched)), _STEP):
            await self._settle(await self._load_whole(others))
        self._finish()

    async def gather_facts(self, revisions: Sequence[Revision]) -> None:
        touched, _ = await self._absorb(revisions)
        self.writes.add(*dossiers.saving(*self._store, self._linked(touched), self._version))

    async def diagnose_gathered(self, subjects: Sequence[str]) -> None:
        gathered = await self._load_whole(subjects)
        for dossier in gathered:
            dossier.mark_all_fresh()
        await self._settle(gathered)
        self._finish()

    def _finish(self) -> None:
        self._rows.flush()
        if self._awaiting_logs:
            self.writes.add(partial(excerpts.take_signatures, *self._store, self._awaiting_logs))

    async def _absorb(self, revisions: Sequence[Revision]) -> tuple[list[Dossier], dict[str, int]]:
        """Write the revisions' own rows and merge their facts.

        Returns the dossiers touched and, for each with news for those that link to it, how far back the news reaches.
        """
        await self._load(f"{revision.kind}/{revision.id}" for revision in revisions)
        subjects: dict[str, None] = {}
        reaches: dict[str, int] = {}
        facts: list[Fact] = []
        for part in parts(revisions, _PART):
            rows: list[Row] = []
            for few in parts(part, _FEW):
                for extraction in filter(None, map(self._extract, few)):
                    facts += self._merge(extraction.facts, subjects, reaches)
                    rows += extraction.rows
                await self.writes.let_run()
            self._rows.add(rows)
        self._rows.flush()
        await self._load(subjects)
        touched = [self._known[subject] for subject in subjects]
        if trimmed := {dossier.subject: dossier for dossier in touched if not dossier.is_whole}:
            late = (fact for fact in facts if fact.key and fact.subject in trimmed)
            await self._make_whole({trimmed[fact.subject] for fact in late if trimmed[fact.subject].is_late(fact)})
        for some in parts(facts, _PART):
            self._merge(some, subjects, reaches, all_ready=True)
            await self.writes.let_run()
        await self.writes.finish()
        return touched, reaches

    def _extract(self, revision: Revision) -> Extraction | None:
        extraction = Extraction(revision, self._known[f"{revision.kind}/{revision.id}"], self._rules.own)
        try:
            self._rules.extract(extraction)
        except Exception as error:
            self.result.rejects.append(_reject(revision, _describe(error)))
            return None
        return extraction

    async def _load(self, subjects: Iterable[str]) -> None:
        if missing := set(subjects) - self._known.keys():
            await self.writes.finish()
            self._known |= await dossiers.load(*self._store, missing, self._version)

    async def _load_whole(self, subjects: Sequence[str]) -> list[Dossier]:
        """Load these dossiers with their archives, and drop all that were loaded before, which bounds the memory."""
        self._known = {}
        await self._load(subjects)
        await self._make_whole(self._known.values())
        return list(self._known.values())

    async def _make_whole(self, wanted: Iterable[Dossier]) -> None:
        await self.writes.finish()
        await dossiers.make_whole(*self._store, wanted, self._version)

    def _merge(
        self, facts: Iterable[Fact], subjects: dict[str, None], reaches: dict[str, int], *, all_ready: bool = False
    ) -> list[Fact]:
        """Adds to `subjects` and `reaches`. Returns the facts whose dossier or archive may have to be loaded first.

        Merging at once lets an object's next revision skip what this one has noted.
        """
        waiting = []
        subject = dossier = None
        for fact in facts:
            if fact.subject != subject:
                subjects[subject := fact.subject] = None
                dossier = self._known.get(subject)
            if dossier is None or not (all_ready or dossier.is_whole):
                waiting.append(fact)
            elif dossier.merge(fact) and fact.reach is not None:
                reaches[fact.subject] = min(fact.reach, reaches.get(fact.subject, fact.reach))
        return waiting

    def _linked(self, subjects: list[Dossier]) -> list[tuple[Dossier, Links]]:
        try:
            return [(dossier, self._rules.links(dossier)) for dossier in subjects]
        except Exception as error:
            raise _RulesError(_describe(error)) from error

    async def _settle(self, subjects: list[Dossier]) -> None:
        """Diagnose them, and store them with the rows that differ from what was last stored."""
        linked = self._linked(subjects)
        await self._load(subject for _, links in linked for subject in (links.owner, links.node) if subject)
        await self._attach_links({self._known[links.owner] for _, links in linked if links.owner})
        for part in parts(linked, _PART):
            changes = _Changes()
            for few in parts(part, _FEW):
                for dossier, links in few:
                    changes.add(dossier, await self._diagnose(dossier, links), self._rules.own.errors)
                await self.writes.let_run()
            self.result.rows += len(changes.rows)
            self.result.owed_logs += changes.owed_logs
            self.writes.add(partial(self._prepare_for, changes), *dossiers.saving(*self._store, part, self._version))
            self._rows.add(changes.rows)
            self._awaiting_logs += (row.id for row in changes.rows if type(row) is SignedFailure and not row.is_final)

    async def _attach_links(self, owners: Iterable[Dossier]) -> None:
        linked = self._linked([owner for owner in owners if owner.kind in self._rules.linked_owners])
        await self._load(links.node for _, links in linked if links.node)
        for owner, links in linked:
            owner.linked = self._known[links.node] if links.node else None

    async def _diagnose(self, dossier: Dossier, links: Links) -> list[Row]:
        owner = self._known[links.owner] if links.owner else _NOBODY
        node = self._known[links.node] if links.node else _NOBODY
        while True:
            try:
                return self._rules.diagnose(dossier, owner, node)
            except ArchivedError as needed:
                await self._make_whole([self._known[needed.subject]])
            except Exception as error:
                raise _RulesError(_describe(error)) from error

    async def _prepare_for(self, changes: _Changes) -> None:
        self.result.failures += await derived.unknown_failures(*self._store, changes.failures)
        await derived.retract(*self._store, faults=changes.retracted, sightings_of=changes.resighted)
        await derived.withdraw_failures(*self._store, changes.withdrawn)
