"""A Nomad allocation's state and cause."""

from listener.model.causes import Cause
from listener.model.dossier import Dossier
from listener.model.times import Micros, latest
from listener.model.verdicts import END_MISSED, OUT_OF_CONTACT, Reason, Verdict, end_run, first_to_fail
from listener.model.words import Role, State
from listener.sources.nomad.rules import allocation_facts as facts
from listener.sources.nomad.rules import jobs, nodes
from listener.sources.nomad.rules.runs import BLOCKED, FIRST_TRY, TaskRuns

_LOST = ("since its node is down", "disconnected client reconnect")


def stop_of(allocation: Dossier, now: facts.Latest, node: Dossier) -> Reason | None:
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


class Judge:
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
        if stop and stop.cause is Cause.NODE_LOST:
            self._blame_the_lost_node(stop)
        blocked = self._read_blocked_templates()
        self._stuck = first_to_fail(task.runs for task in tasks) or blocked or self._read_missed_deadline()

    def verdict(self) -> Verdict:
        verdict = self._ended() if self._now.client_status in facts.ENDED else self._not_reported_ended()
        verdict.faults, verdict.overcome = self._faults, self._overcome
        return verdict

    def _blame_the_lost_node(self, stop: Reason) -> None:
        """A node that returns after it was given up finds its tasks gone. That is no second failure."""
        for task in self._tasks:
            if task.vanished:
                run = task.runs[-1]
                end_run(run, min(filter(None, (run.finished_at, stop.at)), default=None), stop.cause, stop.message)
                task.killed = True

    def _read_missed_deadline(self) -> Reason | None:
        """Note the missed health deadline as a fault, and return it if it lasts."""
        missed = self._allocation.get(facts.UNHEALTHY)
        if missed is None:
            return None
        at, name, cause, message = missed
        reason = Reason(cause, message, at, task=name)
        self._faults.setdefault(cause, reason)
        started = any(task.name == name and task.runs and task.runs[-1].started_at for task in self._tasks)
        if started and cause is not Cause.UNHEALTHY:
            self._overcome[cause] = self._allocation.get(FIRST_TRY, part=name)
            return None
        return reason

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
            told = self._fault_without_an_exit() or self._signalled() or stop
            return self._stopped(told or Reason(Cause.UNKNOWN, now.client_description), at)
        if self._finished_by_itself():
            return self._close(Verdict(State.SUCCEEDED, None, at), Reason(Cause.SIBLING, None))
        return self._stopped(stop or self._signalled() or Reason(Cause.REQUESTED, "stopped by its node's agent"), at)

    def _fault_without_an_exit(self) -> Reason | None:
        """An agent that restarts and can't set an allocation up again gives up its tasks without watching them end."""
        faults = [task.fault for task in self._tasks if task.fault and task.runs[-1].state is State.RUNNING]
        first = min(faults, key=lambda fault: fault.at, default=None)
        return Reason(first.cause or Cause.SETUP_FAILED, first.message, first.at) if first else None

    def _signalled(self) -> Reason | None:
        """The request that ended a task for good, if it went to the task itself and not through the servers."""
        for task in self._tasks:
            decides = task.role is Role.MAIN or self._now.tasks[task.name].failed
            if decides and task.runs and not task.killed and (run := task.runs[-1]).cause is Cause.REQUESTED:
                return Reason(Cause.REQUESTED, run.message, run.finished_at, run, run.task)
        return None

    def _finished_by_itself(self) -> bool:
        """`complete` is also how stopped, drained and preempted allocations end."""
        main = [task for task in self._tasks if task.role is Role.MAIN]
        succeeded = [task for task in main if task.runs and task.runs[-1].state is State.SUCCEEDED]
        if self._stop is None:
            return not self._signalled() and (bool(succeeded) or not any(task.killed or task.vanished for task in main))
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
            reason = Reason(Cause.UNKNOWN, END_MISSED)
            return self._close(Verdict(State.UNKNOWN, reason, gone_at, inferred=True), reason)
        if stop and not now.tasks:
            # No client has taken it up, and now none need ever report on it.
            return self._stopped(stop, stop.at, inferred=True)
        if now.client_status == "unknown":
            return Verdict(State.UNKNOWN, Reason(Cause.UNKNOWN, OUT_OF_CONTACT))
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
