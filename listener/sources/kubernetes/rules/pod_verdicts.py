"""A pod's state and cause."""

from listener.model.causes import Cause
from listener.model.dossier import ArchivedError, Dossier
from listener.model.rows import Run
from listener.model.times import MINUTE, SECOND, Micros, latest
from listener.model.verdicts import END_MISSED, OUT_OF_CONTACT, Reason, Verdict, end_run, first_to_fail
from listener.model.words import Role, State
from listener.sources.kubernetes.rules import endings, nodes, tools
from listener.sources.kubernetes.rules import pod_facts as facts
from listener.sources.kubernetes.rules.endings import ANSWERS_TO_STOP
from listener.sources.kubernetes.rules.runs import ATTEMPTS, ContainerRuns, first_start_from, reboot_during

_CLOCK_SKEW = 5 * SECOND
_LONGEST_BACK_OFF = 5 * MINUTE
_RELEASED = Reason(Cause.SIBLING, "the pod's other containers had ended")


def _is_still_looping(task: ContainerRuns, stopped_at: Micros) -> bool:
    """Whether a container that had failed was stopped before its next run could show that it does any better."""
    if len(task.runs) < 2 or not task.runs[-2].is_failure or task.runs[-1].started_at is None:
        return False
    *earlier, last = task.runs[-3:]
    age = stopped_at - (last.started_at or 0)
    lives = [
        run.finished_at - run.started_at for run in earlier if run.is_failure and run.started_at and run.finished_at
    ]
    fails_alike = last.exit_code == earlier[-1].exit_code and last.exit_code not in (None, *ANSWERS_TO_STOP)
    if age <= 0:
        return True
    return bool(lives) and (fails_alike or len(lives) == 2) and age <= min(max(lives) + SECOND, _LONGEST_BACK_OFF)


def _holds_up(task: ContainerRuns) -> bool:
    """The kubelet goes on after an init container that exits 0, even if the kernel killed one of its processes."""
    return not (task.role is Role.INIT and task.runs and task.runs[-1].exit_code == 0)


class Judge:
    def __init__(
        self, pod: Dossier, now: facts.Latest, tasks: list[ContainerRuns], owner: Dossier, node: Dossier
    ) -> None:
        self._pod = pod
        self._now = now
        self._in_spec_order = tasks
        # Times are whole seconds, so the order of updates decides which of two tasks failed first, and then the spec's.
        self._tasks = sorted(tasks, key=lambda task: task.last.seen if task.last else (0, 0))
        self._mains = [task for task in tasks if task.role is Role.MAIN]
        self._helpers = [task for task in tasks if now.tasks[task.task].is_helper]
        self._layout = tools.layout_of(now.owner.kind if now.owner else None, now.labels) if len(tasks) > 1 else None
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
        self._skip_steps()
        if self._end and (killed := endings.by_kubelet(now)):
            if self._work_had_ended(killed):
                self._release_sidecars()
                return self._undisturbed()
            cut = [task for task in self._tasks if task.runs and not self._ended_unaided(task)]
            return self._stopped(self._refused_after_reboot(killed) or killed, cut, self._finish_time())
        if deletion is None or self._had_ended_by(deletion):
            self._read_signals()
            self._release_sidecars()
            return self._undisturbed()
        stop, given_up = endings.by_deletion(self._pod, now, deletion, self._owner, self._node)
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
        elif verdict.reason is None:
            verdict.reason = self._crash_loop(cut, given_up=given_up)
        lasts = [task.runs[-1] for task in self._in_spec_order if task in cut]
        verdict.cut_short([run for run in lasts if run.state is not State.RUNNING], stop)
        return verdict

    def _undisturbed(self) -> Verdict:
        if self._end is None and self._deleted is None:
            if gone_at := self._gone_at():
                reason = Reason(Cause.UNKNOWN, END_MISSED)
                return self._close(Verdict(State.UNKNOWN, reason, gone_at, inferred=True), reason, [])
            return self._alive(self._tasks)
        decisive = [t for t in self._tasks if t.role in (Role.MAIN, Role.INIT) or t in self._helpers]
        failed = first_to_fail(task.runs for task in decisive if _holds_up(task))
        work_is_done = bool(self._mains) and all(t.runs and t.runs[-1].state is State.SUCCEEDED for t in self._mains)
        if self._now.phase == "Succeeded":
            # The kubelet goes by exit codes alone, and a shell exits 0 although the kernel killed its child.
            failed = first_to_fail(t.runs for t in self._mains if t.runs and t.runs[-1].cause is Cause.OOM_KILLED)
            succeeded = failed is None
        else:
            ended_later = work_is_done and (self._helpers or endings.by_kubelet(self._now))
            succeeded = failed is None and bool(self._mains if self._end is None else ended_later)
        if succeeded:
            return self._close(Verdict(State.SUCCEEDED, None, self._finish_time()), Reason(Cause.SIBLING, None), [])
        reason = failed or self._stuck(self._tasks) or self._unseen_end()
        verdict = Verdict(reason.cause.ends_as, reason, self._finish_time())
        ended_all = reason.cause is Cause.UNKNOWN or (reason.cause is Cause.NODE_FAULT and reason.run is None)
        return self._close(verdict, reason if ended_all else Reason(Cause.SIBLING, None), [])

    def _unseen_end(self) -> Reason:
        """Why a pod failed that shows no failed run."""
        for run in (task.runs[-1] for task in self._in_spec_order if task.runs and task.role in (Role.INIT, Role.MAIN)):
            if run.cause is Cause.REQUESTED or (run.cause is Cause.SIBLING and self._now.is_daemon):
                return Reason(run.cause, run.message, run.finished_at, run, run.task)
            if run.state is State.RUNNING and (reboot := reboot_during(self._node, run, self._finish_time() or 0)):
                return Reason(Cause.NODE_FAULT, reboot)
        return Reason(Cause.UNKNOWN, self._now.message or self._now.reason)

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
        if stop.cause in (Cause.REQUESTED, Cause.SIBLING, Cause.DEADLINE):
            stuck = self._stuck([task for task in self._tasks if task not in cut])
            if stop.cause is Cause.DEADLINE:
                reason = stuck or self._never_started(stop) or stop
            else:
                reason = stuck or self._crash_loop(cut, given_up=given_up) or stop
        return self._close(Verdict(reason.cause.ends_as, reason, at, inferred), stop, cut)

    def _crash_loop(self, cut: list[ContainerRuns], *, given_up: bool) -> Reason | None:
        """A Job counts a restart as it begins, so it gives up on a crash loop just as the container runs again."""
        at = self._deletion.at if self._deletion else 0
        return first_to_fail(task.runs[:-1] for task in cut if given_up or _is_still_looping(task, at))

    def _never_started(self, deadline: Reason) -> Reason | None:
        """A program that never ran was not too slow. That needs a status which shows it waiting, or no node."""
        now = self._now
        if self._pod.get(facts.FIRST_START) or (now.node and not now.tasks) or any(t.runs for t in self._tasks):
            return None
        if self._pod.get(facts.IS_PULLING):
            return Reason(Cause.IMAGE_PULL, f"its image was still being pulled at the deadline: {deadline.message}")
        if self._pod.get(facts.LAST_ALIVE) is None:
            return None
        if now.node is None:
            return Reason(Cause.UNSCHEDULABLE, f"it still had no node at the deadline: {deadline.message}")
        return Reason(Cause.UNKNOWN, f"no container had started by the deadline: {deadline.message}")

    def _close(self, verdict: Verdict, by: Reason, cut: list[ContainerRuns]) -> Verdict:
        tasks = [task for task in self._in_spec_order if task.runs]
        verdict.cut_short([t.runs[-1] for t in tasks if t in cut or t.runs[-1].state is State.RUNNING], by)
        return verdict

    def _stuck(self, tasks: list[ContainerRuns]) -> Reason | None:
        """An obstacle outranks the failed run before it: that run is not what keeps the next from starting."""
        failed = first_to_fail(task.runs for task in tasks if _holds_up(task))
        obstacle = self._obstacle
        return obstacle if obstacle and (failed is None or obstacle.task in (None, failed.task)) else failed

    def _skip_steps(self) -> None:
        """Older releases of Tekton don't mark the steps that they skip."""
        if self._layout and self._layout.sequential:
            lasts = [task.runs[-1] for task in self._mains if task.runs]
            first = next((number for number, run in enumerate(lasts) if run.is_failure), len(lasts))
            for run in lasts[first + 1 :]:
                if (run.cause, run.exit_code) == (Cause.EXIT_CODE, 1):
                    end_run(run, run.finished_at, Cause.SIBLING, tools.SKIPPED)

    def _read_signals(self) -> None:
        """A tool signals all containers at once, which is one failure at most."""
        for run in (task.runs[-1] for task in self._tasks if task.runs and task.role is not Role.EPHEMERAL):
            if run.cause in (Cause.SIGNAL, Cause.EXIT_CODE) and (
                stop := endings.by_signal(self._pod, self._now, run, self._owner)
            ):
                end_run(run, run.finished_at, Cause.SIBLING if run.role is Role.SIDECAR else stop.cause, stop.message)

    def _read_obstacles(self) -> Reason | None:
        """Collect all that kept the pod waiting, and return what still does."""
        found = [
            (str(key[0]), Cause(str(key[1])), key, obstacle) for key, obstacle in self._pod.recent(facts.OBSTACLES)
        ]
        # A back-off only repeats the pull's error, which may have been the node's.
        of_the_node = {task for task, cause, _, _ in found if cause is Cause.NODE_FAULT}
        found = [
            (task, cause, key, obstacle)
            for task, cause, key, obstacle in found
            if not (task in of_the_node and cause is Cause.IMAGE_PULL and str(obstacle.message).startswith("Back-off"))
        ]
        since = {key: self._pod.get(facts.OBSTACLES_SINCE, key) or 0 for _, _, key, _ in found}
        standing = []
        for task, cause, key, obstacle in sorted(found, key=lambda item: (since[item[2]], item[2])):
            if task and self._now.tasks.get(task) is None:
                continue
            later = [at for other, at in since.items() if other[0] and other[0] == (task or other[0]) and other != key]
            began = since[key]
            if cause is Cause.UNSCHEDULABLE:
                overcome_at = self._pod.get(facts.PLACED)
            elif task:
                overcome_at = first_start_from(self._pod, task, obstacle.attempt)
                overcome_at = overcome_at or min((at for at in later if at > since[key]), default=None)
            else:
                repeats = self._pod.get(facts.OBSTACLES_LAST, key) or (began, began)
                firsts = (first_start_from(self._pod, name, 0) for name in self._now.tasks)
                started_at = min(filter(None, firsts), default=None)
                if started_at is not None and (held := self._held_up(cause, *repeats, started_at)):
                    began, overcome_at = began if began <= started_at else held[0], held[1]
                elif started_at is not None and began > started_at:
                    continue
                else:
                    # A container that is pulled, or fails in its own way, got past the pod's volumes and sandbox.
                    later += [at for other, at in since.items() if at > repeats[1] and other[1] != Cause.UNSCHEDULABLE]
                    if (pulled_at := self._pod.get(facts.LAST_PULL)) and pulled_at > repeats[1]:
                        later.append(pulled_at)
                    overcome_at = min(filter(None, [started_at, *later]), default=None)
                    overcome_at = overcome_at and max(overcome_at, began)
            reason = Reason(cause, obstacle.message, began, task=task or None)
            first = self._faults.setdefault(cause, reason)
            if overcome_at is None:
                standing.append(reason)
                self._faults[cause] = reason._replace(at=first.at)
            self._overcome[cause] = latest(self._overcome.get(cause), overcome_at)
        for reason in standing:
            self._overcome[reason.cause] = None
        return standing[0] if standing else None

    def _held_up(
        self, cause: Cause, first: Micros, last: Micros, started_at: Micros
    ) -> tuple[Micros, Micros | None] | None:
        """From when until when errors that came after the pod's first start kept it from running, if they did."""
        if last <= started_at or (self._deletion and last >= self._deletion.at):
            return None
        before: list[tuple[ContainerRuns, Run]] = []
        restarts = []
        for task in self._tasks:
            begun = [run for run in task.runs if (run.started_at or run.finished_at or 0) < last]
            if not begun and self._pod.is_trimmed(ATTEMPTS, task.task):
                raise ArchivedError(self._pod.subject)
            before += [(task, run) for run in begun[-1:]]
            restarts += [run.started_at or run.finished_at for run in task.runs[len(begun) :]]
        ends = [run.finished_at for _, run in before]
        if None in ends or (down_at := latest(*ends) or 0) > last:
            return None
        is_over = self._end or all(task.runs and self._is_final(task) for task in self._mains)
        if is_over and not restarts:
            return None
        # A mount that is merely refreshed fails harmlessly, also while a crashed container waits for its restart.
        after_reboot = any(run.cause is Cause.NODE_FAULT for _, run in before)
        if cause is Cause.SETUP_FAILED and not after_reboot and last - down_at <= _LONGEST_BACK_OFF + MINUTE:
            return None
        return max(first, down_at), min(filter(None, restarts), default=None)

    def _refused_after_reboot(self, killed: Reason) -> Reason | None:
        """A kubelet admits its pods anew after a reboot, and refuses those whose devices are not back yet."""
        if killed.cause is not Cause.REJECTED:
            return None
        at = self._finish_time() or 0
        for run in (task.runs[-1] for task in self._mains if task.runs):
            if run.cause is Cause.NODE_FAULT or (run.state is State.RUNNING and reboot_during(self._node, run, at)):
                return Reason(Cause.NODE_FAULT, f"its node restarted, and then refused it: {killed.message}")
        return None

    def _work_had_ended(self, killed: Reason) -> bool:
        """Whether the work had ended by itself before the kubelet killed its helpers, or refused it in hindsight."""
        if not self._mains or not all(task.runs and self._is_final(task) for task in self._mains):
            return False
        if killed.cause is Cause.REJECTED:
            return all(self._ended_unaided(t) or t.runs[-1].state is State.SUCCEEDED for t in self._mains)
        if not self._helpers:
            return False
        done_at = latest(*(task.runs[-1].finished_at for task in self._mains))
        if done_at is None or any(task.runs[-1].state is State.RUNNING for task in self._mains):
            return False
        killed_at = latest(*(task.runs[-1].finished_at for task in self._helpers if task.runs)) or 0
        return all(map(self._ended_unaided, self._mains)) or killed_at > done_at + _LONGEST_BACK_OFF

    def _had_ended_by(self, deletion: facts.Milestone) -> bool:
        """Deleting a pod that is done is only cleaning up. Its containers end before its phase changes."""
        if self._end and self._end.seen < deletion.seen:
            return True
        decisive = [task for task in self._tasks if task.role is Role.MAIN]
        done = [t for t in decisive if t.runs and self._ended_before(t, deletion) and self._is_final(t)]
        if decisive and len(done) == len(decisive):
            return True
        return any(self._ended_before(task, deletion) and self._is_final(task) for task in self._failed_inits())

    def _failed_inits(self) -> list[ContainerRuns]:
        return [t for t in self._tasks if t.role is Role.INIT and t.runs and t.runs[-1].is_failure and _holds_up(t)]

    def _is_final(self, task: ContainerRuns) -> bool:
        policy, last = self._now.tasks[task.task], task.runs[-1]
        is_retried = last.is_failure and last.exit_code != 0 and policy.restarts_on_failure
        return not policy.keeps_running and not is_retried

    def _ended_before(self, task: ContainerRuns, deletion: facts.Milestone) -> bool:
        last = task.last
        if last is None or not last.ended:
            return False
        # The end is by the node's clock and the request by the apiserver's. An exit that looks like an answer to
        # the request needs more than a truncated second to count as having come before it.
        answers = last.seen > deletion.seen and last.exit_code in ANSWERS_TO_STOP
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
        """Once the main containers are done, the kubelet or a tool stops the sidecars, whatever code they exit with."""
        decisive = self._failed_inits() or self._mains
        ends = [t.runs[-1].finished_at if t.runs and self._is_final(t) else None for t in decisive]
        if not ends or None in ends:
            return
        done_at = latest(*ends) or 0
        has_failed = any(task.runs[-1].is_failure for task in decisive)
        for task in self._tasks:
            if task.role not in (Role.SIDECAR, Role.EPHEMERAL):
                continue
            # Tekton stops a helper by changing its image, so the run that it ends is the last but one.
            for run in task.runs[-2:] if task in self._helpers else task.runs[-1:]:
                if run.finished_at is None or run.finished_at < done_at:
                    continue
                if task in self._helpers and not self._was_released(
                    run, with_failure=has_failed and run.finished_at == done_at
                ):
                    continue
                end_run(run, run.finished_at, _RELEASED.cause, _RELEASED.message)
                run.resolved_at = None

    def _was_released(self, run: Run, *, with_failure: bool) -> bool:
        """A helper's own error counts if its tool counts it, or if the work failed in the same second."""
        if run.state is State.SUCCEEDED:
            return False
        answers = run.exit_code in (None, *ANSWERS_TO_STOP) and run.cause is not Cause.OOM_KILLED
        return answers or not (with_failure or (self._layout and self._layout.strict))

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
