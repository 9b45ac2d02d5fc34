"""Finds the runs whose logs are wanted, by the scheduler's own rules and a short memory of evidence."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from listener.model.dossier import Dossier, Extraction
from listener.model.entries import Revision
from listener.model.rows import Allocation, Run
from listener.model.times import MINUTE, SECOND, Micros
from listener.model.words import Cause, Role, State
from listener.sources import Scheduler

# The evidence for one failure arrives within seconds, but on streams that are not ordered among themselves.
_MEMORY = 10 * MINUTE
_MAX_SUBJECTS = 2000
_MAX_RUNS = 20_000
_JUST_NOW = 30 * SECOND
_NO_LOG = (Cause.IMAGE_PULL, Cause.START_FAILED, Cause.NODE_LOST)
_DOOM = (Cause.DEADLINE, Cause.EVICTED, Cause.PREEMPTED, Cause.DRAINED, Cause.NODE_TAINT, Cause.DEVICE_TAINT)
_NOBODY = Dossier("")


@dataclass
class Wanted:
    allocation_id: str
    name: str
    namespace: str
    job: str
    task: str
    run_id: str
    failed_at: Micros
    tries: int = 0


@dataclass
class _Remembered:
    dossier: Dossier
    since: Micros
    owner: str | None = None


class Spotter:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._subjects: OrderedDict[str, _Remembered] = OrderedDict()
        self._spotted: OrderedDict[str, None] = OrderedDict()

    def is_suspect(self, revision: Revision) -> bool:
        """Cheap enough for every revision."""
        return self._scheduler.logs.is_suspect(revision) or f"{revision.kind}/{revision.id}" in self._subjects

    def examine(self, revision: Revision) -> list[Wanted]:
        """The runs that this revision newly shows to have failed, or to be about to."""
        now = revision.observed_at
        self._forget(now)
        extraction = Extraction(revision)
        self._scheduler.rules.extract(extraction)
        changed, reaching = set(), set()
        for fact in extraction.facts:
            if fact.subject not in self._subjects:
                self._subjects[fact.subject] = _Remembered(Dossier(fact.subject), now)
            if self._subjects[fact.subject].dossier.merge(fact):
                changed.add(fact.subject)
                # What a pod says of its owner explains no other pod's failure, and a large job has many.
                if fact.reach is not None and fact.subject == extraction.subject:
                    reaching.add(fact.subject)
        if reaching:
            changed.update(subject for subject, known in self._subjects.items() if known.owner in reaching)
        wanted = [run for subject in changed for run in self._diagnose(self._subjects[subject], now)]
        news = [run for run in wanted if run.run_id not in self._spotted]
        self._spotted.update(dict.fromkeys(run.run_id for run in news))
        return news

    def _forget(self, now: Micros) -> None:
        subjects = self._subjects
        while subjects and (len(subjects) > _MAX_SUBJECTS or next(iter(subjects.values())).since < now - _MEMORY):
            subjects.popitem(last=False)
        while len(self._spotted) > _MAX_RUNS:
            self._spotted.popitem(last=False)

    def _diagnose(self, known: _Remembered, now: Micros) -> Iterator[Wanted]:
        rules = self._scheduler.rules
        known.owner = rules.links(known.dossier).owner
        owner = self._subjects.get(known.owner or "")
        rows = rules.diagnose(known.dossier, owner.dossier if owner else _NOBODY, _NOBODY)
        tasks: dict[str, list[Run]] = defaultdict(list)
        for row in rows:
            if isinstance(row, Run):
                tasks[row.task].append(row)
        for allocation in (row for row in rows if isinstance(row, Allocation)):
            place = (allocation.id, allocation.name or "", allocation.namespace or "", allocation.job or "")
            for runs in tasks.values():
                for run in self._within_reach(runs, now):
                    if _has_failed(run) or self._is_doomed(run, allocation):
                        yield Wanted(*place, run.task, run.id, run.finished_at or now)

    def _within_reach(self, runs: list[Run], now: Micros) -> list[Run]:
        """Where a task's runs share one log, its end soon belongs to the next run."""
        shared = not self._scheduler.logs.for_each_run
        return [run for run in runs[-2:] if run is runs[-1] or not shared or now - (run.finished_at or 0) < _JUST_NOW]

    def _is_doomed(self, run: Run, allocation: Allocation) -> bool:
        """It is being stopped by a fault, and its log will go as it ends."""
        stopping = allocation.cause in _DOOM and run.state is State.RUNNING and run.role is Role.MAIN
        return stopping and not self._scheduler.logs.outlives_stop


def _has_failed(run: Run) -> bool:
    ran = run.started_at is not None or run.exit_code is not None
    return run.is_failure and ran and run.cause not in _NO_LOG
