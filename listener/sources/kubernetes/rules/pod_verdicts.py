"""A pod's state and cause."""

from listener.model.causes import Cause
from listener.model.dossier import Dossier
from listener.model.times import SECOND, Micros, latest
from listener.model.verdicts import END_MISSED, OUT_OF_CONTACT, Reason, Verdict, first_to_fail
from listener.model.words import Role, State
from listener.sources.kubernetes.rules import endings, nodes
from listener.sources.kubernetes.rules import pod_facts as facts
from listener.sources.kubernetes.rules.runs import ContainerRuns, first_start_from

_ANSWERS_TO_STOP = (0, 130, 137, 143)
_CLOCK_SKEW = 5 * SECOND


def _crash_loop(stopped: list[ContainerRuns]) -> Reason | None:
    """A Job counts a restart as it begins, so it gives up on a crash loop just as the container runs again."""
    return first_to_fail(task.runs[:-1] for task in stopped)


class Judge:
    def __init__(
        self, pod: Dossier, now: facts.Latest, tasks: list[ContainerRuns], owner: Dossier, node: Dossier
    ) -> None:
        self._pod = pod
        self._now = now
        # Times are whole seconds, so the order of updates decides which of two tasks failed first.
        self._tasks = sorted(tasks, key=lambda task: (task.last.seen if task.last else (0, 0), task.task))
        self._owner = owner
        self._node = node
        self._end = pod.get(facts.END) if now.phase in facts.ENDED else None
        # A restore can bring a deleted pod back.
        self._deletion, self._deleted = (
            milestone if milestone and milestone.seen[0] >= now.seen[0] else None
            for milestone in (pod.get(facts.DELETION), pod.get(facts.DELETED))
        )
        self._faults: dict[Cause, Reason] = {}
        self._overcome: dict[Cause, Micros | None] = {}
        self._obstacle = self._read_obstacles()

    def verdict(self) -> Verdict:
        verdict = self._decide()
        verdict.faults, verdict.overcome = self._faults, self._overcome
        return verdict

    def _decide(self) -> Verdict:
        now, deletion = self._now, self._deletion
        if self._end and (killed := endings.by_kubelet(now)):
            cut = [task for task in self._tasks if task.runs and not self._ended_unaided(task)]
            return self._stopped(killed, cut, self._finish_time())
        if deletion is None or self._had_ended_by(deletion):
            self._release_sidecars()
            return self._undisturbed()
        stop, given_up = endings.by_deletion(now, deletion, self._owner, self._node)
        cut = [task for task in self._tasks if task.runs and not self._ended_before(task, deletion)]
        if self._end or self._deleted:
            return self._stopped(stop, cut, self._finish_time(), given_up=given_up)
        if gone_at := self._gone_at():
            return self._stopped(stop, cut, gone_at, given_up=given_up, inferred=True)
        if stop.cause is Cause.NODE_LOST and self._is_silent():
            # No kubelet is there to confirm the deletion, so the pod may read as Running for good.
            return self._stopped(stop, cut, deletion.at, inferred=True)
        verdict = self._alive([task for task in self._tasks if task not in cut])
        if stop.cause.is_fault:
            verdict.reason = stop
        elif given_up and verdict.reason is None:
            verdict.reason = _crash_loop(cut)
        verdict.cut_short([task.runs[-1] for task in cut if task.runs[-1].state is not State.RUNNING], stop)
        return verdict

    def _undisturbed(self) -> Verdict:
        mains = [task for task in self._tasks if task.role is Role.MAIN]
        if self._end is None and self._deleted is None:
            if gone_at := self._gone_at():
                reason = Reason(Cause.UNKNOWN, END_MISSED)
                return self._close(Verdict(State.UNKNOWN, reason, gone_at, inferred=True), reason, [])
            return self._alive(self._tasks)
        failed = first_to_fail(task.runs for task in self._tasks if task.role in (Role.MAIN, Role.INIT))
        if self._now.phase == "Succeeded" or (self._end is None and mains and failed is None):
            verdict = Verdict(State.SUCCEEDED, None, self._finish_time())
        else:
            reason = failed or self._stuck(self._tasks) or Reason(Cause.UNKNOWN, self._now.message or self._now.reason)
            verdict = Verdict(State.FAILED, reason, self._finish_time())
        unexplained = verdict.reason if verdict.cause is Cause.UNKNOWN else None
        return self._close(verdict, unexplained or Reason(Cause.SIBLING, None), [])

    def _alive(self, tasks: list[ContainerRuns]) -> Verdict:
        if self._is_silent():
            return Verdict(State.UNKNOWN, Reason(Cause.UNKNOWN, OUT_OF_CONTACT))
        return Verdict(State.RUNNING if self._now.phase == "Running" else State.PENDING, self._stuck(tasks))

    def _stopped(
        self,
        stop: Reason,
        cut: list[ContainerRuns],
        at: Micros | None,
        *,
        given_up: bool = False,
        inferred: bool = False,
    ) -> Verdict:
        reason = stop
        if stop.cause in (Cause.REQUESTED, Cause.DEADLINE):
            stuck = self._stuck([task for task in self._tasks if task not in cut])
            if stuck is None and given_up and stop.cause is Cause.REQUESTED:
                stuck = _crash_loop(cut)
            reason = stuck or stop
        return self._close(Verdict(reason.cause.ends_as, reason, at, inferred), stop, cut)

    def _close(self, verdict: Verdict, by: Reason, cut: list[ContainerRuns]) -> Verdict:
        tasks = [task for task in self._tasks if task.runs]
        verdict.cut_short([t.runs[-1] for t in tasks if t in cut or t.runs[-1].state is State.RUNNING], by)
        return verdict

    def _stuck(self, tasks: list[ContainerRuns]) -> Reason | None:
        """An obstacle outranks the failed run before it: that run is not what keeps the next from starting."""
        failed = first_to_fail(task.runs for task in tasks)
        obstacle = self._obstacle
        return obstacle if obstacle and (failed is None or failed.task == obstacle.task) else failed

    def _read_obstacles(self) -> Reason | None:
        """Collect all that kept the pod waiting, and return what still does."""
        found = [
            (str(key[0]), Cause(str(key[1])), key, obstacle) for key, obstacle in self._pod.recent(facts.OBSTACLES)
        ]
        since = {key: self._pod.get(facts.OBSTACLES_SINCE, key) or 0 for _, _, key, _ in found}
        standing = []
        for task, cause, key, obstacle in sorted(found, key=lambda item: (since[item[2]], item[2])):
            if task and self._now.tasks.get(task) is None:
                continue
            later = [at for other, at in since.items() if other[0] and other[0] == (task or other[0]) and other != key]
            if cause is Cause.UNSCHEDULABLE:
                overcome_at = self._pod.get(facts.PLACED)
            elif task:
                overcome_at = first_start_from(self._pod, task, obstacle.attempt)
                overcome_at = overcome_at or min((at for at in later if at > since[key]), default=None)
            else:
                # A container that fails in its own way got past the pod's volumes and sandbox.
                firsts = (first_start_from(self._pod, name, 0) for name in self._now.tasks)
                overcome_at = min(filter(None, [*firsts, *later]), default=None)
            reason = Reason(cause, obstacle.message, since[key], task=task or None)
            first = self._faults.setdefault(cause, reason)
            if overcome_at is None:
                standing.append(reason)
                self._faults[cause] = reason._replace(at=first.at)
            self._overcome[cause] = latest(self._overcome.get(cause), overcome_at)
        for reason in standing:
            self._overcome[reason.cause] = None
        return standing[0] if standing else None

    def _had_ended_by(self, deletion: facts.Milestone) -> bool:
        """Deleting a pod that is done is only cleaning up. Its containers end before its phase changes."""
        if self._end and self._end.seen < deletion.seen:
            return True
        decisive = [task for task in self._tasks if task.role is Role.MAIN]
        done = [t for t in decisive if t.runs and self._ended_before(t, deletion) and self._is_final(t)]
        if decisive and len(done) == len(decisive):
            return True
        inits = [task for task in self._tasks if task.role is Role.INIT and task.runs and task.runs[-1].is_failure]
        return any(self._ended_before(task, deletion) and self._is_final(task) for task in inits)

    def _is_final(self, task: ContainerRuns) -> bool:
        policy = self._now.tasks[task.task]
        return not policy.keeps_running and not (task.runs[-1].is_failure and policy.restarts_on_failure)

    def _ended_before(self, task: ContainerRuns, deletion: facts.Milestone) -> bool:
        last = task.last
        if last is None or not last.ended:
            return False
        # The end is by the node's clock and the request by the apiserver's. An exit that looks like an answer to
        # the request needs more than a truncated second to count as having come before it.
        answers = last.seen > deletion.seen and last.exit_code in _ANSWERS_TO_STOP
        in_time = last.finished_at is not None and last.finished_at < deletion.at - (_CLOCK_SKEW if answers else 0)
        return last.seen < deletion.seen or in_time or task.killed_for_cause

    def _ended_unaided(self, task: ContainerRuns) -> bool:
        """The kubelet kills containers first and gives its reason after, in the same update as their ends."""
        last, end = task.last, self._end
        if last is None or not last.ended or end is None:
            return False
        if task.killed_for_cause or (task.role is Role.INIT and last.exit_code == 0):
            return True
        return last.seen < end.seen and (last.exit_code not in (137, 143) or last.reason == "OOMKilled")

    def _release_sidecars(self) -> None:
        """Once the main containers are done, the kubelet stops the sidecars, whatever code they then exit with."""
        decisive = [task for task in self._tasks if task.role is Role.MAIN]
        failed_inits = [t for t in self._tasks if t.role is Role.INIT and t.runs and t.runs[-1].is_failure]
        decisive = failed_inits or decisive
        ends = [t.runs[-1].finished_at if t.runs and self._is_final(t) else None for t in decisive]
        if not ends or None in ends:
            return
        done_at = latest(*ends) or 0
        helpers = [task.runs[-1] for task in self._tasks if task.role in (Role.SIDECAR, Role.EPHEMERAL) and task.runs]
        stopped = [run for run in helpers if run.finished_at is not None and run.finished_at >= done_at]
        Verdict(State.RUNNING).cut_short(stopped, Reason(Cause.SIBLING, "the pod's other containers had ended"))

    def _finish_time(self) -> Micros | None:
        """When its last container ended, if that is what ended it; else when the pod was marked as ended."""
        lasts = [task.runs[-1] for task in self._tasks if task.runs]
        ends = [run.finished_at for run in lasts]
        cut_at = self._deletion.at if self._deletion and not self._had_ended_by(self._deletion) else None
        if ends and None not in ends and self._obstacle is None:
            return latest(*ends, cut_at)
        if self._end is None:
            return latest(self._deleted.observed_at if self._deleted else None, cut_at, *ends)
        alive_at = self._pod.get(facts.LAST_ALIVE)
        dated = alive_at is None or self._end.at > alive_at
        return latest(self._end.at if dated else self._end.observed_at, cut_at, *ends)

    def _gone_at(self) -> Micros | None:
        absence = self._pod.get(facts.ABSENCE)
        return absence.at if absence and absence.seen >= self._now.seen else None

    def _is_silent(self) -> bool:
        _, heard = next(self._node.backwards(nodes.CONTACT), (None, True))
        return self._now.phase == "Unknown" or not heard
