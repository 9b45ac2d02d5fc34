"""A Nomad allocation's state and cause."""

from typing import Any

from listener.model.dossier import ArchivedError, Dossier
from listener.model.holding import holdings
from listener.model.rows import Allocation, Row
from listener.model.rules import FOREVER, Links
from listener.model.times import Micros, latest
from listener.model.verdicts import Reason, Verdict, first_to_fail
from listener.model.words import Cause, Role, State
from listener.sources.nomad import allocation_facts as facts
from listener.sources.nomad import jobs, nodes
from listener.sources.nomad.runs import BLOCKED, FIRST_TRY, TaskRuns

_LOST = ("since its node is down", "disconnected client reconnect")


def links(allocation: Dossier) -> Links:
    now = allocation.get(facts.LATEST)
    if now is None:
        return Links()
    ended = now.client_status in facts.ENDED
    # Only a migration can turn out to be a drain, and one that begins later can't explain it.
    node = f"Node/{now.node_id}" if now.migrating else None
    stopped_at = allocation.get(facts.STOP) or 0
    until = max(now.seen[1], now.create_index, allocation.get(facts.PLANNED) or 0) if ended else FOREVER
    return Links(jobs.subject_of(now.namespace, now.job_id), until, node, stopped_at)


def diagnose(allocation: Dossier, job: Dossier, node: Dossier) -> list[Row]:
    now = allocation.get(facts.LATEST)
    if now is None:
        return []
    if allocation.fresh(facts.ROLES) and not allocation.is_whole:
        raise ArchivedError(allocation.subject)
    life, birth = jobs.birth_at(job, now.lineage, now.create_index) or (None, None)
    stub = allocation.get(facts.STUB)
    version = _version(allocation, now, job, birth) if birth else None
    group = version.groups.get(now.group or "") if version else None
    specs = group.tasks if group else {task: (role, None) for task, role in (allocation.get(facts.ROLES) or {}).items()}
    tasks = [TaskRuns(allocation, task, *specs.get(task, (Role.MAIN, None))) for task in now.tasks]
    started_at = allocation.get(facts.FIRST_START)
    deletion = jobs.deletion_of(job, life, now.seen) if life and now.client_status not in facts.ENDED else None

    verdict = _Judge(allocation, now, tasks, _stop(allocation, now, node), deletion).verdict()
    if verdict.finished_at is not None:
        verdict.finished_at = latest(verdict.finished_at, started_at, now.created_at)
    runs = [task.runs for task in tasks]
    faults = verdict.conclude(allocation.id, runs)
    kind = (birth.type if birth else None) or (stub[2] if stub else None)
    previous_id = allocation.get(facts.PREVIOUS) or now.rescheduled_from
    row = Allocation(
        id=allocation.id,
        name=now.name,
        namespace=now.namespace,
        job=jobs.name_of(now.job_id, birth.parent if birth else None),
        job_kind=kind,
        job_instance_id=birth.instance_id if birth else None,
        job_version_id=version.id if version else None,
        task_group=now.group,
        # A system job's allocations have the same name on every node.
        slot=f"{now.name}@{now.node_id}" if kind in ("system", "sysbatch") else now.name,
        node=now.node,
        node_id=now.node_id,
        addresses=allocation.get(facts.ADDRESSES) or [],
        state=verdict.state,
        cause=verdict.cause,
        message=verdict.message,
        exit_code=verdict.exit_code(runs),
        restarts=sum(task.restarts for task in now.tasks.values()),
        queued_at=now.created_at,
        placed_at=now.created_at,
        started_at=started_at,
        running_at=started_at,
        finished_at=verdict.finished_at,
        end_inferred=verdict.inferred,
        previous_id=previous_id,
        retry=previous_id is not None and previous_id == now.rescheduled_from,
        preempted_by=now.preempted_by,
        labels=_labels(version, group),
        native={
            "job_id": now.job_id,
            "eval_id": now.eval_id,
            "client_status": now.client_status,
            "desired_status": now.desired_status,
            "create_index": now.create_index,
            "alloc_modify_index": allocation.get(facts.ALLOC_INDEX),
        }
        | ({} if now.plainly_dated else {"modify_index": now.modify_index, "modify_time": now.modified_at}),
    )
    return [row, *faults, *(run for task in runs for run in task), *holdings(allocation)]


def _version(allocation: Dossier, now: facts.Latest, job: Dossier, birth: jobs.Birth) -> jobs.Version | None:
    """The stream doesn't name it. A stub does, and is right unless a plan has updated the allocation since."""
    planned = allocation.get(facts.PLANNED) or now.create_index
    stub = allocation.get(facts.STUB)
    named = stub[1] if stub and stub[0] >= planned else None
    start = max(now.seen[1], planned) if named is not None else planned
    for _, version in job.backwards(jobs.VERSIONS, jobs.life_key(now.lineage, start)):
        if version.instance_id != birth.instance_id or (named is not None and version.number < named):
            break
        if named in (None, version.number):
            return version
    return None


def _labels(version: jobs.Version | None, group: jobs.Group | None) -> dict[str, Any]:
    if version is None:
        return {}
    dispatched = {name: version.meta[name] for name in version.dispatched if name in version.meta}
    return version.meta | (group.meta if group else {}) | dispatched


def _stop(allocation: Dossier, now: facts.Latest, node: Dossier) -> Reason | None:
    """Why the servers want the allocation stopped. One that had ended by then was not stopped."""
    end, at = allocation.get(facts.END), allocation.get(facts.STOP)
    description = now.desired_description or ""
    if end and end.status == "lost":
        return Reason(Cause.NODE_LOST, description or now.client_description or "its node is down", end.at)
    if at is None or now.desired_status == "run" or (end and not end.told_to_stop):
        return None
    if any(words in description for words in _LOST):
        cause = Cause.NODE_LOST
    elif now.preempted_by or now.desired_status == "evict":
        cause = Cause.PREEMPTED
    elif now.marked_by_drainer or "node is tainted" in description or nodes.was_draining(node, now.created_at or 0, at):
        cause = Cause.DRAINED
    else:
        cause = Cause.REQUESTED
    return Reason(cause, description or None, at)


class _Judge:
    def __init__(
        self,
        allocation: Dossier,
        now: facts.Latest,
        tasks: list[TaskRuns],
        stop: Reason | None,
        deletion: jobs.Removal | None,
    ) -> None:
        self._allocation = allocation
        self._now = now
        self._tasks = tasks
        self._stop = stop
        self._deletion = deletion
        self._faults: dict[Cause, Reason] = {}
        self._overcome: dict[Cause, Micros | None] = {}
        blocked = self._read_blocked_templates()
        self._stuck = first_to_fail(task.runs for task in tasks) or blocked
        if self._stuck is None and (missed := allocation.get(facts.UNHEALTHY)):
            self._stuck = self._faults[Cause.UNHEALTHY] = Reason(Cause.UNHEALTHY, missed[2], missed[0], task=missed[1])

    def verdict(self) -> Verdict:
        verdict = self._ended() if self._now.client_status in facts.ENDED else self._not_reported_ended()
        verdict.faults, verdict.overcome = self._faults, self._overcome
        return verdict

    def _read_blocked_templates(self) -> Reason | None:
        """Note the wait as a fault, and return it if it lasts."""
        waits = [
            (Reason(Cause.SETUP_FAILED, since.message, since.at, task=task), self._allocation.get(FIRST_TRY, part=task))
            for task in self._now.tasks
            if (since := self._allocation.get(BLOCKED, part=task))
        ]
        if not waits:
            return None
        reason, over = min(waits, key=lambda wait: (wait[1] is not None, wait[0].at))
        self._faults[Cause.SETUP_FAILED] = reason
        self._overcome[Cause.SETUP_FAILED] = over and latest(*(at for _, at in waits))
        return None if over else reason

    def _ended(self) -> Verdict:
        now, stop = self._now, self._stop
        end = self._allocation.get(facts.END)
        ends = [task.finished_at for task in now.tasks.values()]
        at = latest(*ends) if ends and None not in ends else None
        at = at or (end.at if end else now.modified_at)
        if stop and stop.cause is Cause.NODE_LOST:
            # A node that returns reports its lost allocations as complete.
            return self._stopped(stop, stop.at if end and end.status == "lost" else at)
        if "max_run_duration" in (now.client_description or ""):
            return self._stopped(Reason(Cause.DEADLINE, now.client_description), at)
        if now.client_status == "failed":
            fatal = first_to_fail(
                task.runs for task in self._tasks if task.runs and now.tasks[task.runs[-1].task].failed
            )
            if reason := fatal or self._stuck:
                return self._close(Verdict(State.FAILED, reason, at), stop or Reason(Cause.SIBLING, None))
            return self._stopped(stop or Reason(Cause.UNKNOWN, now.client_description), at)
        if self._finished_by_itself():
            return self._close(Verdict(State.SUCCEEDED, None, at), Reason(Cause.SIBLING, None))
        return self._stopped(stop or Reason(Cause.REQUESTED, "stopped by its node's agent"), at)

    def _finished_by_itself(self) -> bool:
        """`complete` is also how stopped, drained and preempted allocations end."""
        main = [task for task in self._tasks if task.role is Role.MAIN]
        succeeded = [task for task in main if task.runs and task.runs[-1].state is State.SUCCEEDED]
        if self._stop is None:
            return bool(succeeded) or not any(task.killed for task in main)
        return bool(succeeded) and all(task in succeeded or task.ended_by_sibling for task in main)

    def _not_reported_ended(self) -> Verdict:
        now, stop, deletion = self._now, self._stop, self._deletion
        absence = self._allocation.get(facts.ABSENCE)
        gone_at = absence.at if absence and absence.seen >= now.seen else None
        if deletion and (deletion.purged or stop):
            # A purge deletes running allocations with no last event.
            return self._stopped(stop or Reason(Cause.REQUESTED, "its job was purged"), deletion.at, inferred=True)
        if gone_at := deletion.at if deletion else gone_at:
            if stop:
                return self._stopped(stop, gone_at, inferred=True)
            reason = Reason(Cause.UNKNOWN, "it was gone when the cluster was next seen; its end was missed")
            return self._close(Verdict(State.UNKNOWN, reason, gone_at, inferred=True), reason)
        if stop and not now.tasks:
            # No client has taken it up, and now none need ever report on it.
            return self._stopped(stop, stop.at, inferred=True)
        if now.client_status == "unknown":
            return Verdict(State.UNKNOWN, Reason(Cause.UNKNOWN, "its node is out of contact"))
        verdict = Verdict(facts.ALIVE.get(now.client_status, State.PENDING), self._stuck)
        if stop:
            verdict.reason = stop if stop.cause.is_fault else self._stuck
            verdict.cut_short([task.runs[-1] for task in self._tasks if task.killed], stop)
        return verdict

    def _stopped(self, stop: Reason, at: Micros | None, *, inferred: bool = False) -> Verdict:
        reason = self._stuck if self._stuck and stop.cause in (Cause.REQUESTED, Cause.DEADLINE) else stop
        return self._close(Verdict(reason.cause.ends_as, reason, at, inferred), stop)

    def _close(self, verdict: Verdict, by: Reason) -> Verdict:
        tasks = [task for task in self._tasks if task.runs]
        verdict.cut_short([t.runs[-1] for t in tasks if t.killed or t.runs[-1].state is State.RUNNING], by)
        return verdict
