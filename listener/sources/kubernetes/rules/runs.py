"""A container's runs, pieced together from the two states that its status shows at a time."""

from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import ArchivedError, Dossier, Extraction, Slot, lowest
from listener.model.rows import Run
from listener.model.times import SECOND, Micros, from_text
from listener.model.verdicts import HAD_TO_RUN, end_run, link_attempts
from listener.model.words import Role
from listener.sources.kubernetes.rules.payloads import ContainerState, ContainerStatus, Stage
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


class Kill(Struct, array_like=True):
    cause: Cause
    message: str


ATTEMPTS = Slot("attempts", Attempt, keep=16)
"""For each container, by restart count and container id."""
KILLS = Slot("kills", Kill, keep=64)
"""For each container, by time: the Events in which the kubelet says why it kills it."""

FIRST_ATTEMPT = Slot("first-attempt", tuple[int, int])
"""For each container, the number and time of the earliest attempt seen."""

NEVER_RAN = ("StartError", "ContainerCannotRun")


def _is_invented(stage: Stage) -> bool:
    """The kubelet makes up a termination, with code 137, for a container that it can't find, even one never started."""
    return stage.reason == "ContainerStatusUnknown" or not (stage.container_id or from_text(stage.finished_at))


def extract_container(out: Extraction, task: str, image: str | None, status: ContainerStatus) -> tuple[int, int]:
    """Returns the container's restarts, and the number of the attempt that it is at or waits for."""
    state, last = status.state or ContainerState(), (status.last_state or ContainerState()).terminated
    restarts = count(status.restart_count)
    seen = (out.revision.epoch, out.revision.position)

    def note(number: int, container_id: str | None, attempt: Attempt) -> None:
        short_id = (container_id or "").rpartition("://")[2][:12]
        out.note(ATTEMPTS, attempt, bytes([attempt.ended]) + out.first, key=(number, short_id), part=task)
        if at := attempt.started_at or attempt.finished_at:
            out.note(FIRST_ATTEMPT, (number, at), lowest(number) + lowest(at), part=task)

    def ended(stage: Stage) -> Attempt:
        times = from_text(stage.started_at), True, from_text(stage.finished_at)
        code, signal = integer(stage.exit_code) or 0, integer(stage.signal) or None
        return Attempt(seen, image, *times, code, signal, stage.reason, stage.message)

    current = state.running is not None
    if state.running:
        note(restarts, status.container_id, Attempt(seen, image, from_text(state.running.started_at)))
    elif state.terminated and not _is_invented(state.terminated):
        current = True
        note(restarts, state.terminated.container_id or status.container_id, ended(state.terminated))
    if last is None:
        return restarts, restarts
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

    def __init__(self, pod: Dossier, task: str, role: Role, *, keeps_running: bool) -> None:
        attempts: dict[str, tuple[int, Attempt]] = {}
        for (number, container_id), attempt in pod.recent(ATTEMPTS, task):
            name = str(container_id or number)
            if name not in attempts or not attempts[name][1].ended:
                attempts[name] = (attempts.get(name, (int(number),))[0], attempt)
        self.task = task
        self.role = role
        self.runs: list[Run] = []
        self.last: Attempt | None = None
        self.killed_for_cause = False
        """The last run's end is explained, whatever else happened to the pod then."""
        ordered = sorted(attempts.items(), key=lambda item: (item[1][0], item[1][1].seen, item[0]))
        if ordered and pod.is_trimmed(ATTEMPTS, task):
            oldest = ordered[0][1][1].started_at or ordered[0][1][1].finished_at or 0
            if any(int(key[0]) <= oldest + SECOND for key in pod.fresh(KILLS, task)):
                raise ArchivedError(pod.subject)
        for name, (number, attempt) in ordered:
            run_id = f"{pod.id}/{task}/{name}"
            run = Run(id=run_id, allocation_id=pod.id, task=task, attempt=number, role=role, image=attempt.image)
            run.started_at = None if attempt.reason in NEVER_RAN else attempt.started_at
            self.killed_for_cause = False
            if attempt.ended:
                run.exit_code, run.signal = attempt.exit_code, attempt.signal
                kill = _kill_during(pod, task, number, attempt)
                self.killed_for_cause = kill is not None or attempt.reason in NEVER_RAN
                end_run(run, attempt.finished_at, *_judge(attempt, kill, keeps_running))
            self.runs.append(run)
            self.last = attempt
        link_attempts(self.runs)


def _kill_during(pod: Dossier, task: str, number: int, attempt: Attempt) -> Kill | None:
    if attempt.started_at is None or attempt.finished_at is None:
        return None
    found = next(pod.backwards(KILLS, (attempt.finished_at + SECOND,), task), None)
    if found is None:
        return None
    at, kill = int(found[0][0]), found[1]
    # Times are whole seconds. A hook fails in the second of the start; a probe's kill then was the previous run's.
    at_start = at == attempt.started_at and (number == 0 or kill.cause is not Cause.UNHEALTHY)
    return kill if at > attempt.started_at or at_start else None


def _judge(attempt: Attempt, kill: Kill | None, keeps_running: bool) -> tuple[Cause | None, str | None]:
    said = (attempt.message or "").strip()
    if attempt.reason == "OOMKilled" and (attempt.exit_code or keeps_running):
        return Cause.OOM_KILLED, said or "OOMKilled"
    if attempt.reason in NEVER_RAN:
        return Cause.START_FAILED, said or attempt.reason
    if kill:
        return kill.cause, kill.message
    if attempt.signal:
        return Cause.SIGNAL, said or f"killed by signal {attempt.signal}"
    if attempt.exit_code:
        return Cause.EXIT_CODE, said or f"exited with code {attempt.exit_code}"
    if keeps_running:
        return Cause.EXIT_CODE, HAD_TO_RUN
    return None, said or None
