"""A Nomad task's runs, pieced together from its events."""

import hashlib
from collections import defaultdict
from enum import IntEnum

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Key, Slot, highest, lowest
from listener.model.rows import Event, Run
from listener.model.times import MINUTE, SECOND, Micros, from_nanos, from_text
from listener.model.verdicts import HAD_TO_RUN, end_run, link_attempts
from listener.model.words import Role
from listener.sources.nomad.rules import wordings
from listener.sources.nomad.rules.payloads import TaskEvent, TaskState
from listener.streams.values import count, integer

_encode = msgspec.json.Encoder().encode


class Step(IntEnum):
    """What can happen in one run."""

    STARTED = 0
    FAULT = 1
    """Something that fails the task other than its own exit."""
    HOOK_FAILED = 2
    """Fatal before the start, and only a warning after it."""
    RESTART_ASKED = 3
    SIBLING_ENDED = 4
    KILLING = 5
    EXITED = 6
    RESTART_DECIDED = 7
    NOT_STARTED = 8
    """The driver could not start it."""
    NOT_RESTORED = 9
    """The agent came back, and the task was no longer there."""
    SIGNALLED = 10


class Moment(Struct, array_like=True, omit_defaults=True):
    at: Micros
    message: str | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None


class _Noted(Struct, array_like=True):
    """Stands for a task's events, which most revisions repeat. A list that starts with these adds only its others."""

    length: int
    digest: bytes

    @classmethod
    def of(cls, attempt: int, events: list[TaskEvent]) -> "_Noted":
        return cls(len(events), hashlib.blake2s(_encode((attempt, events)), digest_size=8).digest())


_NOTED = Slot("noted", _Noted)
STEPS = Slot("steps", Moment, keep=16)
"""For each task, by attempt and step. A step that can tell two runs of one attempt apart is also keyed by time."""
FIRST_TRY = Slot("tried", int)
"""For each task, when it first started or failed to."""
BLOCKED = Slot("blocked", Moment)
"""For each task, the first sign that a template waits for something that is not there. Nomad waits for ever."""

_STEPS = {
    "Started": Step.STARTED,
    "Task hook failed": Step.HOOK_FAILED,
    "Restart Signaled": Step.RESTART_ASKED,
    "Sibling Task Failed": Step.SIBLING_ENDED,
    "Leader Task Dead": Step.SIBLING_ENDED,
    "Main Tasks Dead": Step.SIBLING_ENDED,
    "Killing": Step.KILLING,
    "Terminated": Step.EXITED,
    "Restarting": Step.RESTART_DECIDED,
    "Not Restarting": Step.RESTART_DECIDED,
    "Driver Failure": Step.NOT_STARTED,
    "Failed Restoring Task": Step.NOT_RESTORED,
    "Signaling": Step.SIGNALLED,
    **dict.fromkeys(("Setup Failure", "Failed Validation", "Failed Artifact Download"), Step.FAULT),
}
_TRIES = (Step.STARTED, Step.FAULT, Step.NOT_STARTED, Step.EXITED)
_TIMED = frozenset({*_TRIES, Step.NOT_RESTORED})
_SHOW_A_RUN = frozenset({*_TIMED, Step.HOOK_FAILED})
_BY_NUMBER = list(Step)
_KEPT_EVENTS = 10
# A task may take its time to shut down. After this long, its exit is taken to be its own.
_SIGNAL_LASTS = 2 * MINUTE
_STARTED_AGAIN = "it was started again with no exit reported, as after a restart of its node"


def extract_task(out: Extraction, task: str, state: TaskState) -> None:
    """Nomad keeps ten events, but `Restarts` counts every `Restarting`: walking back from it numbers the attempts."""
    events = state.Events or []
    attempt = restarts = count(state.Restarts)
    noted = out.known and out.known.get(_NOTED, part=task)
    repeated = 0
    showed_start = False
    ran = state.State == "running"
    for number in reversed(range(len(events))):
        event = events[number]
        if noted and noted.length == number + 1 and noted == _Noted.of(attempt, events[: noted.length]):
            repeated = noted.length
        if event.Type == "Restarting":
            attempt = max(attempt - 1, 0)
        if number >= repeated:
            _extract_event(
                out, task, event, _attempt_of_exit(events, number, attempt) if event.Type == "Terminated" else attempt
            )
        if attempt == restarts and event.Type in ("Started", "Terminated") and from_nanos(event.Time):
            showed_start |= event.Type == "Started"
            ran |= event.Type == "Terminated"
    if ran and not showed_start and (at := from_text(state.StartedAt)):
        out.note(STEPS, Moment(at), lowest(at), key=(restarts, int(Step.STARTED)), part=task)
    if len(events) > repeated:
        out.note(_NOTED, _Noted.of(restarts, events), out.last[:12], part=task)


def _attempt_of_exit(events: list[TaskEvent], number: int, attempt: int) -> int | None:
    """Nomad counts the restart of an unhealthy CSI plugin before its exit. None if the events can't tell."""
    for earlier in reversed(events[:number]):
        if earlier.Type == "Started":
            return attempt
        if earlier.Type == "Restarting":
            return max(attempt - 1, 0) if _is_csi_timeout(earlier) else attempt
    is_plugin = any((event.Type or "").startswith("Plugin became") for event in events)
    return None if is_plugin and attempt and len(events) >= _KEPT_EVENTS else attempt


def _is_csi_timeout(event: TaskEvent) -> bool:
    return (event.DisplayMessage or "").startswith(wordings.CSI_TIMEOUT)


def _extract_event(out: Extraction, task: str, event: TaskEvent, attempt: int | None) -> None:
    at = from_nanos(event.Time)
    message = event.DisplayMessage or event.Message or None
    out.rows.append(
        Event(
            about=out.revision.id,
            id=f"{task}/{event.Time}",
            at=at,
            object_kind="Allocation",
            of_allocation=True,
            task=task,
            type=event.Type,
            message=message,
        )
    )
    if at is not None and event.Type == "Template" and (message or "").startswith("Missing"):
        out.note(BLOCKED, Moment(at, f"Template: {message}"), lowest(at), part=task)
    elif at is not None and attempt is not None and (found := _step_of(event, at, message)):
        step, moment = found
        if step in _TRIES:
            out.note(FIRST_TRY, at, lowest(at), part=task)
        key: Key = (attempt, int(step), at) if step in _TIMED else (attempt, int(step))
        if step is Step.SIGNALLED:
            # A reload signal that follows a request to stop must not hide it.
            key += (moment.signal or 0,)
        out.note(STEPS, moment, highest(at) if step is Step.SIGNALLED else lowest(at), key=key, part=task)


def _step_of(event: TaskEvent, at: Micros, message: str | None) -> tuple[Step, Moment] | None:
    step = _STEPS.get(event.Type or "")
    # Templates, Vault and identities fail a task by killing it.
    if step is Step.FAULT or (event.FailsTask and step in (None, Step.KILLING, Step.HOOK_FAILED)):
        return Step.FAULT, Moment(at, message, wordings.cause_in(message, wordings.SETUP_ERRORS) or Cause.SETUP_FAILED)
    match step:
        case None:
            return None
        case Step.EXITED:
            return step, _exit(event, at, message)
        case Step.NOT_STARTED:
            return step, Moment(at, message, wordings.cause_in(message, wordings.DRIVER_ERRORS) or Cause.START_FAILED)
        case Step.HOOK_FAILED:
            return step, Moment(at, message, wordings.cause_in(message, wordings.SETUP_ERRORS))
        case Step.SIGNALLED:
            return _signal(event, at, message)
        case Step.RESTART_ASKED if (message or "").lower().startswith("healthcheck:"):
            return Step.FAULT, Moment(at, message, Cause.UNHEALTHY)
        case Step.RESTART_DECIDED if _is_csi_timeout(event):
            return Step.FAULT, Moment(at, message, Cause.UNHEALTHY)
    return step, Moment(at, None if step in (Step.STARTED, Step.KILLING, Step.RESTART_DECIDED) else message)


def _signal(event: TaskEvent, at: Micros, message: str | None) -> tuple[Step, Moment] | None:
    """A person may end a task with any signal. One that dies of its own template's reload signal has failed."""
    details = event.Details or {}
    by_hook = details.get("task_signal")
    name = str(by_hook or details.get("signal") or "")
    number = wordings.SIGNALS.get(name.lower())
    if number is None or (by_hook and number not in wordings.STOP_SIGNALS):
        return None
    said = f"{message}, which sent it the signal {name}" if by_hook else f"it was sent {name} by `nomad alloc signal`"
    if by_hook and message and name in message:
        said = message
    return Step.SIGNALLED, Moment(at, said, signal=number)


def _exit(event: TaskEvent, at: Micros, message: str | None) -> Moment:
    details = event.Details or {}
    code = integer(details.get("exit_code", event.ExitCode))
    signal = integer(details.get("signal", event.Signal)) or None
    error = str(details.get("exit_message") or event.Message or "")
    stated = wordings.cause_in(error, wordings.EXIT_MESSAGES)
    cause = None
    if details.get("oom_killed") in ("true", True) or stated is Cause.OOM_KILLED:
        cause = Cause.OOM_KILLED
    elif signal:
        cause = Cause.SIGNAL
    elif stated is Cause.NODE_FAULT or (error and not stated and code in (0, -1)):
        # A driver that has lost sight of its task reports the error, beside a code that the program never gave.
        cause = Cause.NODE_FAULT
    elif code:
        cause = Cause.EXIT_CODE
    if error and "Exit Message" not in (message or "") and error not in (message or ""):
        message = f"{message}: {error}" if message else error
    return Moment(at, message if cause else None, cause, code, signal)


def missed_deadline(events: list[TaskEvent], number: int) -> tuple[Cause, str]:
    """Why the task was not healthy at the `Alloc Unhealthy` event with this number, and the evidence."""
    message = events[number].DisplayMessage or ""
    before = [event for event in events[:number] if event.Type != "Alloc Unhealthy"]
    if not message.startswith(wordings.NOT_RUNNING) or any(event.Type == "Restarting" for event in before):
        return Cause.UNHEALTHY, message
    waits = [event for event in before if event.Type != "Started"]
    if waits and (wait := wordings.WAITS.get(waits[-1].Type or "")):
        said = waits[-1].DisplayMessage or ""
        if wait[0].search(said):
            return wait[1], f"{message}; it was held up at: {said}"
    return Cause.UNHEALTHY if "min_healthy_time" in message else Cause.DEADLINE, message


class _Steps(dict[Step, Moment]):
    """The first step of each sort in one run."""

    def __init__(self) -> None:
        self.signals: list[Moment] = []


def _split(moments: list[tuple[Step, Moment]]) -> list[_Steps]:
    """The runs of one attempt. After a reboot Nomad starts a task again, and counts no restart."""
    runs = [_Steps()]
    for step, moment in sorted(moments, key=lambda found: (found[1].at, found[0])):
        steps = runs[-1]
        started = steps.get(Step.STARTED)
        if started and step is Step.STARTED and moment.at - started.at < SECOND:
            continue  # One start, whose time a tool has rounded.
        begins = step in (Step.STARTED, Step.NOT_STARTED)
        if begins and started and Step.EXITED not in steps:
            # Nomad announces a failed restore for all but system jobs.
            steps.setdefault(Step.NOT_RESTORED, Moment(moment.at, _STARTED_AGAIN))
        if Step.NOT_RESTORED in steps or (begins and started):
            runs.append(steps := _Steps())
        if step is Step.SIGNALLED:
            steps.signals.append(moment)
        else:
            steps.setdefault(step, moment)
    return runs


class TaskRuns:
    """One task's recent runs, each judged by its own events. How the allocation ended may yet change the last."""

    def __init__(self, dossier: Dossier, task: str, role: Role, image: str | None) -> None:
        self.name = task
        self.role = role
        self.runs: list[Run] = []
        self.killed = False
        """Its last run was told to stop, for no reason that the task's own events give."""
        self.ended_by_sibling = False
        self.vanished = False
        """Its last run was no longer there when the agent came back."""
        self.fault: Moment | None = None
        """What failed its last run, whose exit Nomad may never report."""
        for attempt, moments in _attempts(dossier, task).items():
            shown = 0
            for steps in _split(moments):
                self.ended_by_sibling = Step.SIBLING_ENDED in steps
                if _SHOW_A_RUN.isdisjoint(steps):
                    continue
                run_id = f"{dossier.id}/{task}/{attempt}" + (f".{shown}" if shown else "")
                run = Run(id=run_id, allocation_id=dossier.id, task=task, attempt=attempt, role=role, image=image)
                self.killed, self.vanished = _judge(run, steps), Step.NOT_RESTORED in steps
                self.fault = steps.get(Step.FAULT)
                self.runs.append(run)
                shown += 1
        link_attempts(self.runs)


def _attempts(dossier: Dossier, task: str) -> dict[int, list[tuple[Step, Moment]]]:
    attempts: dict[int, list[tuple[Step, Moment]]] = defaultdict(list)
    stand_ins: dict[int, Moment] = {}
    for key, moment in dossier.recent(STEPS, task):
        attempt, step = int(key[0]), _BY_NUMBER[int(key[1])]
        moments = attempts[attempt]
        if step is Step.STARTED and not key[2:]:
            stand_ins[attempt] = moment
        else:
            moments.append((step, moment))
    # The task's StartedAt stands in for a `Started` event that was never seen.
    for attempt, start in stand_ins.items():
        if not any(step is Step.STARTED and moment.at < start.at + SECOND for step, moment in attempts[attempt]):
            attempts[attempt].append((Step.STARTED, start))
    return attempts


def _judge(run: Run, steps: _Steps) -> bool:
    """Fill in the run; True if it was killed from outside."""
    started, exited = steps.get(Step.STARTED), steps.get(Step.EXITED)
    run.started_at = started.at if started else None
    if not exited and (gone := steps.get(Step.NOT_RESTORED)):
        end_run(run, gone.at, Cause.NODE_FAULT, gone.message)
        return False
    if not started and not exited:
        faults = [steps[step] for step in (Step.FAULT, Step.NOT_STARTED) if step in steps]
        failed = min(faults, key=lambda fault: fault.at) if faults else steps[Step.HOOK_FAILED]
        # Stopping a task interrupts its set-up, which then reports an error of its own.
        interrupted = _before(steps, failed.at, Step.SIBLING_ENDED, Step.KILLING)
        if interrupted is None:
            end_run(run, failed.at, failed.cause or Cause.SETUP_FAILED, failed.message)
            return False
        exited = failed
    elif exited is None:
        if (fault := steps.get(Step.FAULT)) and Step.RESTART_DECIDED in steps:
            end_run(run, steps[Step.RESTART_DECIDED].at, fault.cause, fault.message)
        return False
    run.exit_code, run.signal = exited.exit_code, exited.signal
    asked = _before(steps, exited.at, Step.FAULT, Step.SIBLING_ENDED, Step.RESTART_ASKED, Step.KILLING)
    if asked is not None:
        cause = steps[asked].cause or (Cause.SIBLING if asked is Step.SIBLING_ENDED else Cause.REQUESTED)
        end_run(run, exited.at, cause, steps[asked].message)
    elif sent := next((sent for sent in steps.signals if _is_ended_by(sent, exited)), None):
        end_run(run, exited.at, Cause.REQUESTED, sent.message)
    elif exited.cause:
        end_run(run, exited.at, exited.cause, exited.message)
    elif Step.RESTART_DECIDED in steps and Step.RESTART_ASKED not in steps:
        end_run(run, exited.at, Cause.EXIT_CODE, HAD_TO_RUN)
    else:
        end_run(run, exited.at, None, None)
    return asked is Step.KILLING


def _is_ended_by(sent: Moment, exited: Moment) -> bool:
    """Whether the exit answers the signal: it asked for an end, or the task died of that very signal."""
    if exited.cause in (Cause.OOM_KILLED, Cause.NODE_FAULT) or not 0 <= exited.at - sent.at <= _SIGNAL_LASTS:
        return False
    # Docker reports no signal, only the code that a shell would give.
    return sent.signal in wordings.STOP_SIGNALS or sent.signal == (exited.signal or (exited.exit_code or 0) - 128)


def _before(steps: dict[Step, Moment], at: Micros, *wanted: Step) -> Step | None:
    """The earliest of the wanted steps that came before the time. Nomad may log `Killing` ahead of its reason."""
    found = [step for step in wanted if step in steps and steps[step].at < at]
    if Step.SIBLING_ENDED in found and Step.KILLING in found:
        found.remove(Step.KILLING)
    return min(found, key=lambda step: steps[step].at, default=None)
