"""The contract's rules for turning runs and faults into an allocation's state and cause, on any scheduler."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import NamedTuple

from listener.model.causes import Cause
from listener.model.dossier import Key
from listener.model.rows import Allocation, Fault, Run, Spell
from listener.model.times import MINUTE, Micros
from listener.model.words import Role, State

# A run that lasted this long was doing well, whatever came before it. The kubelet resets its back-off likewise.
_HEALTHY_RUN = 10 * MINUTE
# No more runs than every source keeps at hand, so that the answer doesn't depend on what was archived.
_LOOK_BACK = 12

END_MISSED = "it was gone when the cluster was next seen; its end was missed"
OUT_OF_CONTACT = "its node is out of contact"
HAD_TO_RUN = "exited with code 0, but had to keep running"


class Reason(NamedTuple):
    """A cause with its evidence."""

    cause: Cause
    message: str | None
    at: Micros | None = None
    run: Run | None = None
    task: str | None = None


def end_run(run: Run, at: Micros | None, cause: Cause | None, message: str | None) -> None:
    run.finished_at = at if at is None or run.started_at is None else max(at, run.started_at)
    run.cause, run.message = cause, message
    run.is_failure = cause is not None and cause.is_fault
    if cause is Cause.UNKNOWN and run.exit_code is None:
        run.state = State.UNKNOWN
    else:
        run.state = cause.ends_as if cause else State.SUCCEEDED


def link_attempts(runs: list[Run]) -> None:
    """Close each run whose end was never shown, and resolve each failure, when the task's next attempt began."""
    for run, following in pairwise(runs):
        began = following.started_at or following.finished_at
        if run.state is State.RUNNING:
            end_run(run, began, Cause.UNKNOWN, "the scheduler never showed how this run ended")
        if run.is_failure:
            run.resolved_at = max(began or 0, run.finished_at or 0) or None


def first_to_fail(tasks: Iterable[list[Run]]) -> Reason | None:
    """Of the tasks whose last run failed: the one whose trouble began first (or is given first), by its last run."""
    failing = [runs for runs in tasks if runs and runs[-1].is_failure and runs[-1].role is not Role.EPHEMERAL]
    if not failing:
        return None
    run = min(failing, key=_failing_since)[-1]
    return Reason(run.cause or Cause.UNKNOWN, run.message, run.finished_at, run, run.task)


def _failing_since(runs: list[Run]) -> Micros:
    since = 0
    for run in reversed(runs[-_LOOK_BACK:]):
        if not run.is_failure:
            break
        since = run.finished_at or since
        if run.started_at and since - run.started_at > _HEALTHY_RUN:
            break
    return since


@dataclass
class Verdict:
    state: State
    reason: Reason | None = None
    finished_at: Micros | None = None
    inferred: bool = False
    faults: dict[Cause, Reason] = field(default_factory=dict)
    """Faults that held the allocation up and that no run shows."""
    overcome: dict[Cause, Micros | None] = field(default_factory=dict)

    @property
    def cause(self) -> Cause | None:
        return self.reason.cause if self.reason else None

    @property
    def message(self) -> str | None:
        return self.reason.message if self.reason else None

    def exit_code(self, tasks: Iterable[list[Run]]) -> int | None:
        if self.state is State.SUCCEEDED:
            return 0 if any(runs and runs[-1].exit_code == 0 for runs in tasks) else None
        return self.reason.run.exit_code if self.reason and self.reason.run else None

    def cut_short(self, runs: list[Run], by: Reason) -> None:
        """End the runs that one event ended together. It is one failure, shown by the first main task given."""
        runs.sort(key=lambda run: run.role is not Role.MAIN)
        for run in runs:
            end_run(run, run.finished_at or self.finished_at, by.cause, by.message)
            run.is_failure &= run is runs[0]
        if runs and self.reason and self.reason.run is None and self.reason.cause is by.cause:
            self.reason = self.reason._replace(run=runs[0])

    def conclude(self, allocation_id: str, tasks: Iterable[list[Run]]) -> list[Fault]:
        """Resolve what the allocation's end resolves, and return the failures that no run shows."""
        for runs in tasks:
            if runs and runs[-1].is_failure:
                last = runs[-1]
                ended = last.finished_at if last.role is Role.EPHEMERAL else self.finished_at
                last.resolved_at = ended and max(ended, last.finished_at or 0)
        faults = dict(self.faults)
        reason = self.reason
        if self.finished_at is not None and reason and reason.cause.is_fault and reason.run is None:
            faults.setdefault(reason.cause, reason._replace(at=self.finished_at))
        rows = []
        for cause, fault in faults.items():
            resolved_at = self.overcome.get(cause) or self.finished_at
            rows.append(
                Fault(
                    id=f"{allocation_id}/{cause}",
                    allocation_id=allocation_id,
                    at=fault.at,
                    resolved_at=resolved_at and max(resolved_at, fault.at or 0),
                    task=fault.task,
                    cause=cause,
                    message=fault.message,
                )
            )
        return rows


class Readiness(NamedTuple):
    """A change in whether an allocation can serve."""

    at: Micros
    is_ready: bool
    grace: int = 0
    message: str | None = None


def readiness_spells(allocation: Allocation, changes: Sequence[tuple[Key, Readiness]]) -> list[Spell]:
    """Each lasts until the next change, or the allocation's end. Its fact's key names it, so none is ever withdrawn."""
    spells = []
    for (key, change), following in zip_longest(changes, changes[1:]):
        until = following[1].at if following else allocation.finished_at
        spells.append(
            Spell(
                allocation_id=allocation.id,
                id="/".join(map(str, key)),
                kind="ready" if change.is_ready else "not_ready",
                from_at=change.at,
                to_at=until and max(until, change.at),
                grace=change.grace,
                message=change.message,
            )
        )
    return spells
