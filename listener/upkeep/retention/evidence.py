"""What stored revisions and dossiers stand for, learned from the scheduler's own rules."""

from collections.abc import Collection, Iterable

import msgspec

from listener.model.dossier import Dossier, Extraction, Fact, Rules
from listener.model.rows import Event, Rollout, Row
from listener.pipeline.tracebacks import whereabouts
from listener.store import derived, dossiers
from listener.store.retention import keys
from listener.store.retention.removing import Removal
from listener.store.revisions import RevisionKey, key_of


class RuleError(Exception):
    """A scheduler's rule failed, so it is unknown what rests on the revisions or the dossier that it was given."""


def id_of(subject: str) -> str:
    return subject.partition("/")[2]


def holds(dossier: Dossier, fact: Fact) -> bool:
    series = dossier.stored.series.get(fact.series)
    held = series.facts.get(fact.key) if series else None
    # Only the rank is compared, since a later release may have added fields to the value.
    return held is not None and held[0] == fact.rank


def withdraw(dossier: Dossier, fact: Fact) -> None:
    """Remove a fact from a dossier, whose archive must be loaded."""
    if holds(dossier, fact):
        series = dossier.stored.series[fact.series]
        del series.facts[fact.key]
        if not series.facts:
            del dossier.stored.series[fact.series]
        # Otherwise the rows that went with the fact would not be written if it were imported again.
        dossier.stored.written = set()


def spans(extraction: Extraction) -> list[Row]:
    """The rows that last until the object's next revision."""
    return [row for row in extraction.rows if "order" in row.table.key]


def concerns(extraction: Extraction) -> set[str]:
    """The ids of the other objects that a revision says something about, allocations among them."""
    ids = {id_of(fact.subject) for fact in extraction.facts}
    for row in extraction.rows:
        ids.add(row.about if isinstance(row, Event) else getattr(row, "allocation_id", None) or "")
    return ids - {"", extraction.revision.id}


class Evidence:
    """Caches what it extracts, so use it for one transaction only."""

    def __init__(self, remove: Removal, rules: Rules, version: int) -> None:
        self._remove = remove
        self._store = remove.store
        self._rules = rules
        self.version = version
        self._extractions: dict[RevisionKey, Extraction] = {}

    async def extract(self, wanted: Collection[RevisionKey]) -> dict[str, list[Extraction]]:
        """The revisions' extractions by subject, in order, without those that another listener has pruned."""
        for revision in await keys.read(*self._store, [key for key in wanted if key not in self._extractions]):
            extraction = Extraction(revision, own=self._rules.own)
            try:
                self._rules.extract(extraction)
            except msgspec.ValidationError:  # A payload of the wrong shape became a reject, and gave nothing else.
                extraction = Extraction(revision)
            except Exception as error:
                raise RuleError(whereabouts(error)) from None
            self._extractions[key_of(revision)] = extraction
        found: dict[str, list[Extraction]] = {}
        for key in sorted(self._extractions.keys() & wanted):
            found.setdefault(key.subject, []).append(self._extractions[key])
        return found

    async def load(self, subjects: Iterable[str]) -> dict[str, Dossier]:
        loaded = await dossiers.load(*self._store, set(subjects), self.version)
        await dossiers.make_whole(*self._store, loaded.values(), self.version)
        return loaded

    def diagnose(self, dossier: Dossier, owner: Dossier | None = None) -> list[Row]:
        try:
            return self._rules.diagnose(dossier, owner or Dossier(""), Dossier(""))
        except Exception as error:
            raise RuleError(whereabouts(error)) from None

    def _rollouts(self, subjects: Iterable[Dossier]) -> list[Row]:
        return [row for dossier in subjects for row in self.diagnose(dossier) if isinstance(row, Rollout)]

    async def drop(self, extractions: Collection[Extraction]) -> None:
        """Remove revisions, with the rows and the facts that they gave."""
        await self._remove.revisions([key_of(extraction.revision) for extraction in extractions])
        await self._remove.rows(row for extraction in extractions for row in extraction.rows)
        facts = [fact for extraction in extractions for fact in extraction.facts]
        loaded = await self.load(fact.subject for fact in facts)
        changed = {fact.subject: loaded[fact.subject] for fact in facts if holds(loaded[fact.subject], fact)}
        # A rollout rests on several objects, and must read as what is left of them shows it.
        await self._remove.rows(self._rollouts(changed.values()))
        for fact in facts:
            withdraw(loaded[fact.subject], fact)
        await derived.write_rows(*self._store, self._rollouts(changed.values()), self.version)
        await self._remove.dossiers(changed)
        left = [dossier for dossier in changed.values() if dossier.stored.series]
        await dossiers.save(*self._store, [(dossier, self._rules.links(dossier)) for dossier in left], self.version)
