"""From revisions to rows: extract facts, merge them into dossiers, and diagnose all that they concern."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from listener.model.dossier import ArchivedError, Dossier
from listener.model.entries import Reject, Revision
from listener.model.facts import Extraction, Fact
from listener.model.rows import Failure, Fault, Row, Run, Sighting
from listener.model.rules import Links, Rules
from listener.store import derived, dossiers
from listener.store.database import BAD_DATA_ERRORS, Connection, explain, savepoint

_encode = msgspec.msgpack.Encoder().encode
_NOBODY = Dossier("")
# So many dossiers are diagnosed at a time when one piece of evidence concerns a whole large job.
_STEP = 2000


@dataclass
class Derived:
    rows: int = 0
    """How many diagnosed rows changed."""
    failures: list[Failure] = field(default_factory=list)
    """Those that are new."""
    rejects: list[Reject] = field(default_factory=list)


class _RulesError(Exception):
    """A scheduler's rules failed on facts that they should have coped with."""


async def derive(connection: Connection, cluster: str, rules: Rules, revisions: Sequence[Revision]) -> Derived:
    """A revision that can't be made into rows becomes a reject, and costs its neighbours nothing."""
    result = Derived()
    extractions = []
    for revision in revisions:
        extraction = Extraction(revision)
        try:
            rules.extract(extraction)
        except Exception as error:
            result.rejects.append(_reject(revision, _describe(error)))
        else:
            extractions.append(extraction)
    pending = [extractions] if extractions else []
    while pending:
        batch = pending.pop()
        try:
            async with savepoint(connection):
                done = await _Pass(connection, cluster, rules).run(batch)
        except (*BAD_DATA_ERRORS, _RulesError) as error:
            if len(batch) == 1:
                result.rejects.append(_reject(batch[0].revision, explain(error)))
            else:
                pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
        else:
            result.rows += done.rows
            result.failures += done.failures
    return result


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, msgspec.ValidationError) else f"unexpected {type(error).__name__}"


def _reject(revision: Revision, error: str) -> Reject:
    return Reject(revision.observed_at, f"{revision.kind} {revision.id}: {error}", revision.payload.decode())


def _fingerprint(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(_encode(value), digest_size=8).digest())


class _Pass:
    def __init__(self, connection: Connection, cluster: str, rules: Rules) -> None:
        self._store = (connection, cluster)
        self._rules = rules
        self._known: dict[str, Dossier] = {}
        self._result = Derived()

    async def run(self, extractions: Sequence[Extraction]) -> Derived:
        facts = [fact for extraction in extractions for fact in extraction.facts]
        await self._load(fact.subject for fact in facts)
        touched = list(self._known.values())
        late = {fact.subject for fact in facts if fact.key and self._known[fact.subject].is_late(fact)}
        await dossiers.make_whole(*self._store, [self._known[subject] for subject in late])
        affected = await dossiers.dependents(*self._store, self._merge(facts))

        # New evidence about an owner can change any run, however old.
        await dossiers.make_whole(*self._store, [dossier for dossier in touched if dossier.subject in affected])
        await self._settle(touched)
        others = sorted(affected.difference(dossier.subject for dossier in touched))
        for start in range(0, len(others), _STEP):
            self._known = {}
            await self._load(others[start : start + _STEP])
            await dossiers.make_whole(*self._store, self._known.values())
            await self._settle(list(self._known.values()))
        await derived.write_rows(*self._store, (row for extraction in extractions for row in extraction.rows))
        return self._result

    async def _load(self, subjects: Iterable[str]) -> None:
        self._known |= await dossiers.load(*self._store, set(subjects) - self._known.keys())

    def _merge(self, facts: Iterable[Fact]) -> dict[str, int]:
        """Returns, for each subject with news for those that link to it, how far back the news reaches."""
        reaches: dict[str, int] = {}
        for fact in facts:
            if self._known[fact.subject].merge(fact) and fact.reach is not None:
                reaches[fact.subject] = min(fact.reach, reaches.get(fact.subject, fact.reach))
        return reaches

    async def _settle(self, subjects: list[Dossier]) -> None:
        """Diagnose them, and store them with the rows that differ from what was last stored."""
        try:
            linked = [(dossier, self._rules.links(dossier)) for dossier in subjects]
        except Exception as error:
            raise _RulesError(_describe(error)) from error
        await self._load(subject for _, links in linked for subject in (links.owner, links.node) if subject)
        changed: list[Row] = []
        retracted: list[str] = []
        resighted: list[str] = []
        for dossier, links in linked:
            rows = await self._diagnose(dossier, links)
            stored, prints = dossier.stored, [_fingerprint(row) for row in rows]
            changed += [row for row, fingerprint in zip(rows, prints, strict=True) if fingerprint not in stored.written]
            sightings = [row for row in rows if isinstance(row, Sighting)]
            if (fingerprint := _fingerprint(sightings) if sightings else 0) != stored.sightings:
                stored.sightings = fingerprint
                resighted.append(dossier.id)
                changed += sightings
            faults = [row.id for row in rows if isinstance(row, Fault)]
            retracted += set(stored.faults).difference(faults)
            stored.written, stored.faults = set(prints), faults
        failures = [
            Failure(row.id, row.cause, row.allocation_id)
            for row in changed
            if (isinstance(row, Fault) or (isinstance(row, Run) and row.is_failure)) and row.cause
        ]
        self._result.failures += await derived.unknown_failures(*self._store, failures)
        self._result.rows += len(changed)
        await dossiers.save(*self._store, linked)
        await derived.retract(*self._store, faults=retracted, sightings_of=resighted)
        await derived.write_rows(*self._store, changed)

    async def _diagnose(self, dossier: Dossier, links: Links) -> list[Row]:
        owner, node = (self._known[subject] if subject else _NOBODY for subject in (links.owner, links.node))
        while True:
            try:
                return self._rules.diagnose(dossier, owner, node)
            except ArchivedError as needed:
                await dossiers.make_whole(*self._store, [self._known[needed.subject]])
            except Exception as error:
                raise _RulesError(_describe(error)) from error
