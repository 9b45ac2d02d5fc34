"""Rollouts that are made from several objects, as a Deployment's are from itself and its ReplicaSets."""

from datetime import datetime

from listener.model.dossier import Dossier, Extraction
from listener.model.rows import Rollout, Row
from listener.store import tombstones
from listener.store.retention import finding
from listener.store.retention.finding import UNKNOWN
from listener.store.retention.removing import Removal
from listener.store.tombstones import BRIEF, Tombstone
from listener.upkeep.retention.evidence import Evidence, id_of, withdraw


def are_rollouts(rows: list[Row]) -> bool:
    return bool(rows) and all(isinstance(row, Rollout) for row in rows)


class Rollouts:
    """Prunes the objects that stand for nothing but rollouts. One stays for as long as another object shows it."""

    def __init__(self, remove: Removal, evidence: Evidence, reached: datetime) -> None:
        self._remove = remove
        self._store = remove.store
        self._evidence = evidence
        self._reached = reached

    async def run(self, subjects: set[str]) -> set[str]:
        """Returns the ids of the objects that went whole."""
        # A rollout that is an object itself may be unfinished for ever, if its job was purged.
        stranded = {key.subject for key in await finding.revisions_of(*self._store, self._remove.stranded)}
        if not (subjects := subjects | stranded):
            return set()
        dossiers = await self._evidence.load(subjects)
        standings = await finding.standings(*self._store, subjects)
        quiet = await finding.quiet(*self._store, [id_of(subject) for subject in subjects], self._reached)
        gone: set[str] = set()
        dropped: list[Extraction] = []
        for subject, dossier in dossiers.items():
            rollouts = [row for row in self._evidence.diagnose(dossier) if isinstance(row, Rollout)]
            has_ended = dossier.id in quiet and (subject in stranded or not standings.get(subject, UNKNOWN).expected)
            bare = {rollout.id for rollout in rollouts[:-1] if rollout.job_version_id is None}
            if not has_ended and not bare:
                continue
            keys = await finding.revisions_of(*self._store, [dossier.id], stored_by=self._reached)
            old = (await self._evidence.extract(keys)).get(subject, [])
            for fact in (fact for each in old for fact in each.facts if fact.subject == subject):
                withdraw(dossier, fact)
            if has_ended and not dossier.stored.series:
                gone.add(dossier.id)
                dropped += old
            else:
                dropped += self._of_past_rollouts(subject, old, bare)
        await tombstones.add(*self._store, [Tombstone(own, BRIEF) for own in gone])
        await self._evidence.drop(dropped)
        return gone

    def _of_past_rollouts(self, subject: str, old: list[Extraction], bare: set[str]) -> list[Extraction]:
        """The revisions that tell of rollouts that are replaced and whose versions are gone."""
        told = [self._told_of(subject, extraction) for extraction in old]
        past = bare - next((ids for ids in reversed(told) if ids), set())
        return [extraction for extraction, ids in zip(old, told, strict=True) if ids and ids <= past]

    def _told_of(self, subject: str, extraction: Extraction) -> set[str]:
        alone = Dossier(subject)
        for fact in extraction.facts:
            if fact.subject == subject:
                alone.merge(fact)
        return {row.id for row in self._evidence.diagnose(alone) if isinstance(row, Rollout)}
