"""Finds failed runs in the stream without the database, by the scheduler's rules and a short memory of evidence."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from listener.model.dossier import Dossier, Extraction
from listener.model.entries import Revision
from listener.model.logs import OwedLog, owed_logs
from listener.model.times import MINUTE, Micros
from listener.sources import Scheduler

# The evidence for one failure arrives within seconds, but on streams that are not ordered among themselves.
_MEMORY = 10 * MINUTE
_MAX_SUBJECTS = 2000
# No scheduler serves the log of a run before a task's last two.
_DEPTH = 2
_NO_EVIDENCE = Dossier("")


@dataclass
class _Subject:
    dossier: Dossier
    since: Micros
    owner: str | None = None


class FailedRuns:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._subjects: OrderedDict[str, _Subject] = OrderedDict()

    def is_suspect(self, revision: Revision) -> bool:
        """Whether a revision is worth examining. This is cheap enough to ask of every one."""
        return self._scheduler.may_show_failure(revision) or f"{revision.kind}/{revision.id}" in self._subjects

    def examine(self, revision: Revision) -> list[OwedLog]:
        """The logs that are owed for the allocations of which this revision brings news."""
        now = revision.observed_at
        self._forget(now)
        extraction = Extraction(revision)
        self._scheduler.rules.extract(extraction)
        changed, owners = set(), set()
        for fact in extraction.facts:
            if fact.subject not in self._subjects:
                self._subjects[fact.subject] = _Subject(Dossier(fact.subject), now)
            if self._subjects[fact.subject].dossier.merge(fact):
                changed.add(fact.subject)
                # What a pod says of its owner explains no other pod's failure, and a large job has many pods.
                if fact.reach is not None and fact.subject == extraction.subject:
                    owners.add(fact.subject)
        if owners:
            changed.update(name for name, subject in self._subjects.items() if subject.owner in owners)
        return [run for name in changed for run in self._diagnose(self._subjects[name])]

    def _forget(self, now: Micros) -> None:
        subjects = self._subjects
        while subjects and (len(subjects) > _MAX_SUBJECTS or next(iter(subjects.values())).since < now - _MEMORY):
            subjects.popitem(last=False)

    def _diagnose(self, subject: _Subject) -> Iterator[OwedLog]:
        rules = self._scheduler.rules
        subject.owner = rules.links(subject.dossier).owner
        owner = self._subjects.get(subject.owner or "")
        rows = rules.diagnose(subject.dossier, owner.dossier if owner else _NO_EVIDENCE, _NO_EVIDENCE)
        return owed_logs(rows, _DEPTH)
