"""A container's runs, pieced together from the two states that its status shows at a time."""

from itertools import zip_longest

from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import ArchivedError, Dossier, Extraction, Slot, lowest
from listener.model.rows import Run
from listener.model.times import MINUTE, SECOND, Micros, from_text
from listener.model.verdicts import HAD_TO_RUN, end_run, link_attempts
from listener.model.words import Role, State
from listener.sources.kubernetes.rules import nodes, tools
from listener.sources.kubernetes.rules.payloads import Container, ContainerState, ContainerStatus, Stage
from listener.streams.values import count, integer

Seen = tuple[int, int]
"""An epoch and a position."""


class Attempt(Struct, array_like=True):
    seen: Seen
    """Where it first showed this way: running, or ended."""
    image: str | None
    started_at: Micros | None
    ended: bool = False
    finished_at: Micros | None = None
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    message: str | None = None
    lost_with_another: bool = False
    """The runtime lost it together with a container that comes first, whose run shows the failure."""


class Kill(Struct, array_like=True):
    cause: Cause
    message: str


ATTEMPTS = Slot("attempts", Attempt, keep=16)
"""For each container, by restart count and container id."""
KILLS = Slot("kills", Kill, keep=64)
"""For each container, by time: the Events in which the kubelet says why it kills it."""

SANDBOX_CHANGES = Slot("sandboxes", str, keep=64)
"""By time: the Events in which the kubelet says that it kills all containers because their sandbox died."""
IMAGES = Slot("images", str, keep=16)
"""Keyed like the attempts: the spec's image when the attempt was first seen running."""
RESTARTED_WITH_ALL = Slot("restart-all", tuple[int, bool], keep=16)
"""For each container, by attempt: when a restart rule removed it, and whether it has such a rule itself."""

FIRST_ATTEMPT = Slot("first-attempt", tuple[int, int])
"""For each container, the number and time of the earliest attempt seen."""

NEVER_RAN = ("StartError", "ContainerCannotRun")
_KILLED = (137, 143)
_RESTART_ALL = "restarted with all containers of the pod, by another's restart rule"
_LOST = "the runtime lost the container, as in a reboot or a restart of the runtime (reason Unknown, code 255)"
# After a reboot, the kubelet starts the containers again within this time unless something else is wrong.
_RECOVERY = 10 * MINUTE
# It may report the reboot only after it has started the first of them.
_REPORT_LAG = 30 * SECOND
# A sandbox that dies can take its containers with it, a moment before the kubelet notices.
_SANDBOX_LAG = 5 * SECOND


def is_lost(reason: str | None, exit_code: object) -> bool:
    """containerd makes up this ending for a container whose process is gone when containerd starts."""
    return reason == "Unknown" and exit_code == 255


def _is_invented(stage: Stage) -> bool:
    """The kubelet makes up a termination, with code 137, for a container that it can't find, even one never started."""
    return stage.reason == "ContainerStatusUnknown" or not (stage.container_id or from_text(stage.finished_at))


def extract_container(
    out: Extraction, container: Container, status: ContainerStatus, losses: list[tuple[Micros, str]]
) -> tuple[int, int]:
    """Returns the container's restarts, and the number of the attempt that it is at or waits for.

    `losses` says when the runtime lost which of the pod's containers, foremost container first.
    """
    task, image = status.name or "", container.image
    state, last = status.state or ContainerState(), (status.last_state or ContainerState()).terminated
    restarts = count(status.restart_count)
    seen = (out.revision.epoch, out.revision.position)

    def note(number: int, container_id: str | None, attempt: Attempt) -> None:
        short_id = (container_id or "").rpartition("://")[2][:12]
        out.note(ATTEMPTS, attempt, bytes([attempt.ended]) + out.first, key=(number, short_id), part=task)
        if image and not attempt.ended:
            out.note(IMAGES, image, out.first, key=(number, short_id), part=task)
        if at := attempt.started_at or attempt.finished_at:
            out.note(FIRST_ATTEMPT, (number, at), lowest(number) + lowest(at), part=task)

    def ended(stage: Stage) -> Attempt:
        times = from_text(stage.started_at), True, from_text(stage.finished_at)
        code, signal = integer(stage.exit_code) or 0, integer(stage.signal) or None
        attempt = Attempt(seen, image, *times, code, signal, stage.reason, stage.message)
        if is_lost(stage.reason, code):
            together = (name for at, name in losses if abs(at - (attempt.finished_at or 0)) <= 10 * SECOND)
            attempt.lost_with_another = next(together, task) != task
        return attempt

    current = state.running is not None
    if state.running:
        note(restarts, status.container_id, Attempt(seen, image, from_text(state.running.started_at)))
    elif state.terminated and not _is_invented(state.terminated):
        current = True
        note(restarts, state.terminated.container_id or status.container_id, ended(state.terminated))
    if last is None:
        return restarts, restarts
    if last.reason == "RestartingAllContainers" and restarts:
        has_rule = any(rule.get("action") == "RestartAllContainers" for rule in container.restart_policy_rules or [])
        out.note(RESTARTED_WITH_ALL, (out.revision.observed_at, has_rule), out.first, key=(restarts - 1,), part=task)
    if _is_invented(last):
        return (restarts if current else max(restarts - 1, 0)), restarts
    # In back-off, lastState is the run that restartCount numbers. Once there is a newer container, the one before.
    if status.container_id and last.container_id:
        newest = status.container_id == last.container_id and not (current and restarts)
    else:
        newest = not current
    number = restarts if newest else max(restarts - 1, 0)
    note(number, last.container_id, ended(last))
    return restarts, number + 1


def first_start_from(pod: Dossier, task: str, number: int) -> Micros | None:
    """When the container first got as far as this attempt."""
    first = pod.get(FIRST_ATTEMPT, part=task)
    if first is None or first[0] >= number:
        return first[1] if first else None
    at = None
    for key, attempt in pod.backwards(ATTEMPTS, part=task):
        if int(key[0]) < number:
            break
        at = attempt.started_at or attempt.finished_at
    return at


class ContainerRuns:
    """One container's recent runs, each judged by itself. How the pod ended may yet change the last."""

    def __init__(self, pod: Dossier, node: Dossier, task: str, role: Role, *, keeps_running: bool) -> None:
        attempts: dict[str, tuple[int, Attempt]] = {}
        for (number, container_id), attempt in pod.recent(ATTEMPTS, task):
            name = str(container_id or number)
            if name not in attempts or not attempts[name][1].ended:
                attempts[name] = (attempts.get(name, (int(number),))[0], attempt)
        self._pod = pod
        self._node = node
        self._keeps_running = keeps_running
        self.task = task
        self.role = role
        self.runs: list[Run] = []
        self.last: Attempt | None = None
        self.killed_for_cause = False
        """The last run's end is explained, whatever else happened to the pod then."""
        self.lost_with_another: list[Run] = []
        ordered = sorted(attempts.items(), key=lambda item: (item[1][0], item[1][1].seen, item[0]))
        if ordered and pod.is_trimmed(ATTEMPTS, task):
            self._require_whole_for_late_evidence(*ordered[0][1])
        images = {str(key[1] or key[0]): image for key, image in pod.recent(IMAGES, task)}
        for name, (number, attempt) in ordered:
            run_id, image = f"{pod.id}/{task}/{name}", images.get(name, attempt.image)
            run = Run(id=run_id, allocation_id=pod.id, task=task, attempt=number, role=role, image=image)
            run.started_at = None if attempt.reason in NEVER_RAN else attempt.started_at
            self.killed_for_cause = False
            if attempt.ended:
                run.exit_code, run.signal = attempt.exit_code, attempt.signal
                kill = self._kill_during(run, attempt.finished_at)
                self.killed_for_cause = kill is not None or attempt.reason in NEVER_RAN
                end_run(run, attempt.finished_at, *self._judge(run, attempt, kill[1] if kill else None))
            elif removed_at := self._restarted_by_another(run):
                end_run(run, removed_at, Cause.SIBLING, _RESTART_ALL)
            if attempt.lost_with_another:
                self.lost_with_another.append(run)
            self.runs.append(run)
            self.last = attempt
        for run, following in zip_longest(self.runs, self.runs[1:]):
            next_start = (following.started_at or following.finished_at) if following else None
            if run.state is State.RUNNING and following and following.attempt == run.attempt + 1:
                self._explain_unseen_end(run, next_start)
            elif run.cause is Cause.EXIT_CODE and run.exit_code in (0, *_KILLED):
                self._blame_a_shutdown(run, next_start)
        link_attempts(self.runs)

    def _require_whole_for_late_evidence(self, number: int, oldest: Attempt) -> None:
        since = oldest.started_at or oldest.finished_at or 0
        kills = self._pod.fresh(KILLS, self.task) + self._pod.fresh(SANDBOX_CHANGES)
        late_kill = any(int(key[0]) <= since + _SANDBOX_LAG for key in kills)
        if late_kill or any(int(key[0]) < number for key in self._pod.fresh(RESTARTED_WITH_ALL, self.task)):
            raise ArchivedError(self._pod.subject)

    def _kill_during(self, run: Run, until: Micros | None) -> tuple[Micros, Kill] | None:
        if run.started_at is None or until is None:
            return None
        found = next(self._pod.backwards(KILLS, (until + SECOND,), self.task), None)
        if found is None:
            return None
        at, kill = int(found[0][0]), found[1]
        if kill.cause is Cause.SETUP_FAILED and at > run.started_at:
            # A failed hook's Event leaves out its error. The pod's status has it, and is noted at the run's start.
            stated = self._pod.get(KILLS, (run.started_at,), self.task)
            kill = stated if stated and stated.cause is kill.cause else kill
        # Times are whole seconds. A hook fails in the second of the start; any other kill then was the previous run's.
        at_start = at == run.started_at and (run.attempt == 0 or kill.cause is Cause.SETUP_FAILED)
        return (at, kill) if at > run.started_at or at_start else None

    def _sandbox_change(self, run: Run, ended_at: Micros) -> str | None:
        found = next(self._pod.backwards(SANDBOX_CHANGES, (ended_at + _SANDBOX_LAG,)), None)
        return found[1] if found and int(found[0][0]) > max(run.started_at or 0, ended_at - MINUTE) else None

    def _restarted_by_another(self, run: Run) -> Micros | None:
        removal = self._pod.get(RESTARTED_WITH_ALL, (run.attempt,), self.task)
        return removal[0] if removal and not removal[1] else None

    def _explain_unseen_end(self, run: Run, next_start: Micros | None) -> None:
        """The kubelet can publish a restart with an empty `lastState`, or one that it made up."""
        if run.started_at is None or next_start is None:
            return
        kill = self._kill_during(run, next_start - SECOND)
        if kill and not (kill[0] == next_start and kill[1].cause is Cause.SETUP_FAILED):
            end_run(run, kill[0], kill[1].cause, kill[1].message)
        elif reboot := reboot_during(self._node, run, next_start):
            end_run(run, next_start, Cause.NODE_FAULT, reboot)

    def _blame_a_shutdown(self, run: Run, next_start: Micros | None) -> None:
        """A node that shuts down in order signals its containers, and can't start them again before it is back."""
        if (at := run.finished_at) is None:
            return
        until = min(at + nodes.REBOOT_TIME, next_start + _REPORT_LAG) if next_start else at + nodes.REBOOT_TIME
        if reboot := nodes.reported(self._node, nodes.REBOOTS, at, until):
            end_run(run, at, Cause.NODE_FAULT, reboot)

    def _judge(self, run: Run, attempt: Attempt, kill: Kill | None) -> tuple[Cause | None, str | None]:
        stated, said = tools.read_termination((attempt.message or "").strip())
        code, at = attempt.exit_code, attempt.finished_at or 0
        if attempt.reason in NEVER_RAN:
            return tools.cause_of("start", said, Cause.START_FAILED), said or attempt.reason
        if is_lost(attempt.reason, code):
            return Cause.NODE_FAULT, _LOST
        # The runtime says OOMKilled if any process of the container ever was. Only 137 shows that this ended the run.
        if attempt.reason == "OOMKilled" and (code == 137 or kill is None):
            return Cause.OOM_KILLED, said or ("OOMKilled" if code else "OOMKilled, although it exited with code 0")
        if kill:
            return kill.cause, kill.message
        if stated and code:
            return stated, said
        if code in _KILLED and self._restarted_by_another(run):
            return Cause.SIBLING, _RESTART_ALL
        if code == 137 and (oom := nodes.reported(self._node, nodes.OOM_KILLS, at - nodes.OOM_LAG, at + nodes.OOM_LAG)):
            return Cause.OOM_KILLED, f"killed as its node ran out of memory: {oom}"
        # Docker and CRI-O give a container that a reboot ended the code 255 with an ordinary reason.
        if code == 255 and (boot := nodes.reported(self._node, nodes.REBOOTS, at, at + nodes.BOOT_LAG)):
            return Cause.NODE_FAULT, boot
        if (code in _KILLED or (code == 0 and self._keeps_running)) and (change := self._sandbox_change(run, at)):
            return Cause.NODE_FAULT, change
        if code in (0, *_KILLED) and run.image != attempt.image:
            return Cause.REQUESTED, f"restarted for the new image {attempt.image}"
        if attempt.signal:
            return Cause.SIGNAL, said or f"killed by signal {attempt.signal}"
        if code:
            return Cause.EXIT_CODE, said or f"exited with code {code}"
        if self._keeps_running:
            return Cause.EXIT_CODE, HAD_TO_RUN
        return None, None if stated else said or None


def reboot_during(node: Dossier, run: Run, gone_by: Micros) -> str | None:
    """The node's report of a reboot that explains why a run, last seen running, was gone at that time."""
    since = max((run.started_at or gone_by) + nodes.BOOT_LAG, gone_by - _RECOVERY)
    return nodes.reported(node, nodes.REBOOTS, since, gone_by + _REPORT_LAG)
