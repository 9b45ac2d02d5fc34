"""Where an allocation's time went, what it does now, and whether that has gone on for too long."""

from datetime import datetime, timedelta
from itertools import pairwise

from msgspec.structs import replace

from listener.analysis import overdue
from listener.analysis.overdue import Overdue
from listener.analysis.postmortem.report import Allocation, Concern, Phase, Postmortem, Present
from listener.analysis.postmortem.subject import NEVER, Subject, choose, is_fault
from listener.analysis.snapshot import Snapshot
from listener.analysis.targets import Target

_NEXT_STEPS = {
    "slow": "look in its log for what it waits on, or stop it and run it again",
    "not_started": "start from the scheduler's latest word on it, and check its node",
    "not_ready": "find why its health checks do not pass",
    "not_stopping": "check what it does when it is told to stop, and its node",
    "no_success": "find why its runs are not launched or don't end well; `alloclog report scheduled-runs` lists them",
}


async def of_target(views: Snapshot, target: Target) -> list[Overdue]:
    """Its overdue work, the longest overdue first."""
    found = await overdue.listed(views, target.cluster, target.namespace, target.job) if target.job else []
    if target.kind == "job" or not found:
        return found
    column = "job_instance_id" if target.kind == "instance" else "id" if target.id else "name"
    sql = f"SELECT id FROM allocations WHERE cluster = $1 AND id = ANY($2) AND {column} = $3"
    rows = await views.rows(sql, target.cluster, [each.allocation_id for each in found], target.id or target.name)
    own = {row["id"] for row in rows}
    return [each for each in found if each.allocation_id in own]


async def most_pressing(views: Snapshot, subject: Subject, late: list[Overdue]) -> Subject:
    """An overdue allocation comes before work that does well, and a failure that was over when its wait began."""
    failure, own = subject.failure, subject.allocation
    waits = [each for each in late if each.allocation_id]
    if not waits or (own and any(each.allocation_id == own.id for each in waits)):
        return subject
    if failure:
        over_at = failure.resolved_at
        waits = [each for each in waits if over_at and over_at <= each.since]
    return (
        await choose(views, replace(subject.target, kind="allocation", id=waits[0].allocation_id)) if waits else subject
    )


async def add(views: Snapshot, report: Postmortem, late: list[Overdue]) -> None:
    """After `concern`, which says more than this can wherever the scheduler's own object shows something."""
    own = report.allocation
    report.overdue = sorted(late, key=lambda each: own is None or each.allocation_id != own.id)
    if own:
        await _add_times(views, report, own)
    first = next((each for each in report.overdue if each.allocation_id in (None, report.allocation_id)), None)
    if first and report.concern is None and not is_fault(report.cause):
        who = "it" if first.allocation_id else "its job"
        report.concern = Concern(f"{who} is overdue: {first.detail}", _NEXT_STEPS[first.kind])


async def _add_times(views: Snapshot, report: Postmortem, own: Allocation) -> None:
    sql = """
        SELECT kind, from_at, nullif(to_at, 'infinity') AS to_at, grace, message FROM holdups
        WHERE cluster = $1 AND allocation_id = $2 AND (to_at = 'infinity' OR kind = 'stopping' AND to_at > from_at)"""
    holdups = {row["kind"]: row for row in await views.rows(sql, report.cluster, own.id)}
    stop, unready = holdups.get("stopping"), holdups.get("not_ready")
    ended_at = stop["to_at"] if stop else own.finished_at
    until = ended_at or await views.value("SELECT recorded_until FROM recordings WHERE cluster = $1", report.cluster)
    report.phases = _phases(own, stop["from_at"] if stop else None, until or NEVER, has_ended=ended_at is not None)
    if ended_at or not report.phases or own.state == "unknown" or is_fault(own.cause):
        return
    phase, job = report.phases[-1], (report.cluster, report.namespace, report.job)
    present = report.present = Present(phase.name, phase.since, phase.seconds)
    if stop:
        present.allowed_seconds = stop["grace"].total_seconds()
        present.held_by = stop["message"] if own.finished_at else None
    elif phase.name == "starting":
        sql = "SELECT to_start FROM usual_start($1, $2, $3, $4, now())"
        present.usual_seconds = _seconds(await views.value(sql, *job, own.step))
    elif phase.name == "running" and unready:
        sql = "SELECT to_ready FROM usual_start($1, $2, $3, $4, now())"
        usual, since = await views.value(sql, *job, own.step), unready["from_at"]
        report.present = Present(
            "not_ready", since, _between(since, until), _seconds(usual), held_by=unready["message"]
        )
    elif phase.name == "running":
        # A task that crashes now and then must not look as if it had been up all the time.
        if restarts := [run.started_at for run in report.attempts if run.attempt and run.started_at]:
            present.since, present.seconds, present.is_restart = max(restarts), _between(max(restarts), until), True
        sql = (
            "SELECT usual FROM usual_run($1, $2, $3, $4, $5, now()) WHERE cardinality(array_remove(instances, $6)) > 0"
        )
        present.usual_seconds = _seconds(await views.value(sql, *job, own.job_kind, own.step, own.job_instance_id))


def _phases(own: Allocation, stopped_at: datetime | None, until: datetime, *, has_ended: bool) -> list[Phase]:
    """A phase that it never reached is left out. Work that had ended when it was told to go did not run meanwhile."""
    cut = stopped_at or until
    steps = (("queued", own.queued_at), ("starting", own.placed_at), ("running", own.started_at))
    starts = [(name, at) for name, at in steps if at and (stopped_at is None or at <= stopped_at)]
    last_end = min(cut, own.finished_at or cut)
    phases = [
        Phase(name, at, _between(at, end), goes_on=False)
        for (name, at), (_, end) in pairwise([*starts, ("", last_end)])
    ]
    if stopped_at:
        phases.append(Phase("stopping", stopped_at, _between(stopped_at, until), goes_on=False))
    if phases:
        phases[-1].goes_on = not has_ended
    return phases


def _between(start: datetime, end: datetime) -> float:
    return max((end - start).total_seconds(), 0)


def _seconds(length: timedelta | None) -> float | None:
    return None if length is None else length.total_seconds()
