"""Whose logs are captured, and the reasons why one can be missing."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from listener.model.causes import Cause
from listener.model.rows import Allocation, Row, Run
from listener.model.times import Micros
from listener.model.words import State


class NoLog(StrEnum):
    """Why a run has no log tail. The words are public, in the view `missing_logs`."""

    DISABLED = "disabled"
    REFUSED = "refused"
    UNREACHABLE = "unreachable"
    GONE = "gone"
    SUPERSEDED = "superseded"
    NODE_LOST = "node_lost"
    EXPIRED = "expired"

    @property
    def may_pass(self) -> bool:
        """Whether a later try can still get the log."""
        return self in (NoLog.REFUSED, NoLog.UNREACHABLE)


class OwedLog(NamedTuple):
    """A run whose log should be fetched."""

    allocation_id: str
    run_id: str
    running: bool
    """The run has not ended. Its log is owed a second time when it does."""
    name: str
    namespace: str
    job: str
    task: str
    finished_at: Micros | None
    node_lost: bool
    tries: int = 0
    """How many earlier fetches failed for a reason that may pass."""
    is_overdue: bool = False
    """It has not failed, so its log is wanted but not owed: no reason is stored if it can't be had."""


def owed_logs(rows: Sequence[Row], depth: int | None = None) -> Iterator[OwedLog]:
    """The runs in one allocation's diagnosis that a fault has ended or is ending, whatever their own exit.

    `depth` limits the search to so many of each task's newest runs.
    """
    tasks: dict[str, list[Run]] = {}
    allocation = None
    for row in rows:
        if isinstance(row, Run):
            tasks.setdefault(row.task, []).append(row)
        elif isinstance(row, Allocation):
            allocation = row
    if allocation is None:
        return
    names = (allocation.name or "", allocation.namespace or "", allocation.job or "")
    for runs in tasks.values():
        for run in runs[-depth:] if depth else runs:
            if _has_run(run) and (_is_fault(run.cause) or (run is runs[-1] and _is_stopped(run, allocation, tasks))):
                running, lost = run.state is State.RUNNING, run.cause is Cause.NODE_LOST
                yield OwedLog(allocation.id, run.id, running, *names, run.task, run.finished_at, lost)


def _is_fault(cause: Cause | None) -> bool:
    return cause is not None and cause.is_fault


def _acts(cause: Cause | None) -> str | None:
    return cause.row.acts if cause else None


def _has_run(run: Run) -> bool:
    return (run.started_at is not None or run.exit_code is not None) and _acts(run.cause) != "before the start"


def _is_stopped(last: Run, allocation: Allocation, tasks: dict[str, list[Run]]) -> bool:
    """Whether a task's last run was stopped, or is being stopped, because its allocation has a fault."""
    if last.state is not State.RUNNING:
        return last.cause is not None and _is_fault(allocation.cause)
    # A log can vanish as its run ends, so it is read beforehand. But another task's crash loop stops nothing.
    given_up = _acts(allocation.cause) == "from inside" and not any(runs[-1].is_failure for runs in tasks.values())
    return given_up or _acts(allocation.cause) == "from outside"
