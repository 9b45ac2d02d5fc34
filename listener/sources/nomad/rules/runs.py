"""A Nomad task's runs, pieced together from its events."""

import hashlib
from collections import defaultdict
from enum import IntEnum

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Extraction, Slot, lowest
from listener.model.rows import Event, Run
from listener.model.times import Micros, from_nanos, from_text
from listener.model.verdicts import HAD_TO_RUN, end_run, link_attempts
from listener.model.words import Role
from listener.sources.nomad.rules.payloads import TaskEvent, TaskState
from listener.streams.values import count, integer

_encode = msgspec.json.Encoder().encode


class Step(IntEnum):
    """What can happen in one attempt. The first event of each sort is kept."""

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
"""Rules that come to read more from events must give this another name, or a replay would pass them over."""
STEPS = Slot("steps", Moment, keep=16)
"""For each task, by attempt and step."""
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
}
_FAULTS = {
    "Setup Failure": Cause.SETUP_FAILED,
    "Failed Validation": Cause.SETUP_FAILED,
    "Failed Artifact Download": Cause.SETUP_FAILED,
    "Driver Failure": Cause.START_FAILED,
    "Disk Resources Exceeded": Cause.DISK_LIMIT,
}
_TRIES = (Step.STARTED, Step.FAULT, Step.EXITED)
_SHOW_A_RUN = frozenset({*_TRIES, Step.HOOK_FAILED})
_BY_NUMBER = list(Step)
_PULL_ERRORS = ("failed to pull", "pull access denied", "error pulling image", "unable to pull", "pulling image")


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
            _extract_event(out, task, event, attempt)
        if attempt == restarts and event.Type in ("Started", "Terminated") and from_nanos(event.Time):
            showed_start |= event.Type == "Started"
            ran |= event.Type == "Terminated"
    if ran and not showed_start and (at := from_text(state.StartedAt)):
        out.note(STEPS, Moment(at), b"\0" + lowest(at), key=(restarts, int(Step.STARTED)), part=task)
    if len(events) > repeated:
        out.note(_NOTED, _Noted.of(restarts, events), out.last[:12], part=task)


def _extract_event(out: Extraction, task: str, event: TaskEvent, attempt: int) -> None:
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
    elif at is not None and (found := _step_of(event, at, message)):
        step, moment = found
        if step in _TRIES:
            out.note(FIRST_TRY, at, lowest(at), part=task)
        out.note(STEPS, moment, b"\1" + lowest(at), key=(attempt, int(step)), part=task)


def _step_of(event: TaskEvent, at: Micros, message: str | None) -> tuple[Step, Moment] | None:
    text = (message or "").lower()
    if cause := _FAULTS.get(event.Type or ""):
        pulling = cause is Cause.START_FAILED and any(words in text for words in _PULL_ERRORS)
        return Step.FAULT, Moment(at, message, Cause.IMAGE_PULL if pulling else cause)
    step = _STEPS.get(event.Type or "")
    if step is Step.RESTART_ASKED and text.startswith("healthcheck:"):
        return Step.FAULT, Moment(at, message, Cause.UNHEALTHY)
    # Templates, Vault and identities fail a task by killing it.
    if event.FailsTask and step in (None, Step.KILLING, Step.HOOK_FAILED):
        return Step.FAULT, Moment(at, message, Cause.SETUP_FAILED)
    if step is Step.EXITED:
        return step, _exit(event, at, message)
    if step is None:
        return None
    return step, Moment(at, None if step in (Step.STARTED, Step.KILLING, Step.RESTART_DECIDED) else message)


def _exit(event: TaskEvent, at: Micros, message: str | None) -> Moment:
    details = event.Details or {}
    code = integer(details.get("exit_code", event.ExitCode))
    signal = integer(details.get("signal", event.Signal)) or None
    cause = None
    if details.get("oom_killed") in ("true", True):
        cause = Cause.OOM_KILLED
    elif signal:
        cause = Cause.SIGNAL
    elif code:
        cause = Cause.EXIT_CODE
    return Moment(at, message if cause else None, cause, code, signal)


class TaskRuns:
    """One task's recent runs, each judged by its own events. How the allocation ended may yet change the last."""

    def __init__(self, dossier: Dossier, task: str, role: Role, image: str | None) -> None:
        attempts: dict[int, dict[Step, Moment]] = defaultdict(dict)
        steps: dict[Step, Moment] = {}
        for (attempt, step), moment in dossier.recent(STEPS, task):
            steps = attempts[int(attempt)]
            steps[_BY_NUMBER[int(step)]] = moment
        self.role = role
        self.runs: list[Run] = []
        self.killed = False
        """Its last run was told to stop, for no reason that the task's own events give."""
        self.ended_by_sibling = Step.SIBLING_ENDED in steps
        for attempt, steps in attempts.items():
            if not _SHOW_A_RUN.isdisjoint(steps):
                run_id = f"{dossier.id}/{task}/{attempt}"
                run = Run(id=run_id, allocation_id=dossier.id, task=task, attempt=attempt, role=role, image=image)
                self.killed = _judge(run, steps)
                self.runs.append(run)
        link_attempts(self.runs)


def _judge(run: Run, steps: dict[Step, Moment]) -> bool:
    """Fill in the run; True if it was killed from outside."""
    started, exited = steps.get(Step.STARTED), steps.get(Step.EXITED)
    run.started_at = started.at if started else None
    fault = steps.get(Step.FAULT)
    if not started and not exited:
        failed = fault or steps[Step.HOOK_FAILED]
        # Stopping a task interrupts its set-up, which then reports an error of its own.
        interrupted = _before(steps, failed.at, Step.SIBLING_ENDED, Step.KILLING)
        if interrupted is None:
            end_run(run, failed.at, failed.cause or Cause.SETUP_FAILED, failed.message)
            return False
        exited = failed
    elif exited is None:
        if fault and Step.RESTART_DECIDED in steps:
            end_run(run, steps[Step.RESTART_DECIDED].at, fault.cause, fault.message)
        return False
    run.exit_code, run.signal = exited.exit_code, exited.signal
    asked = _before(steps, exited.at, Step.FAULT, Step.SIBLING_ENDED, Step.RESTART_ASKED, Step.KILLING)
    if asked is not None:
        cause = steps[asked].cause or (Cause.SIBLING if asked is Step.SIBLING_ENDED else Cause.REQUESTED)
        end_run(run, exited.at, cause, steps[asked].message)
    elif exited.cause:
        end_run(run, exited.at, exited.cause, exited.message)
    elif Step.RESTART_DECIDED in steps and Step.RESTART_ASKED not in steps:
        end_run(run, exited.at, Cause.EXIT_CODE, HAD_TO_RUN)
    else:
        end_run(run, exited.at, None, None)
    return asked is Step.KILLING


def _before(steps: dict[Step, Moment], at: Micros, *wanted: Step) -> Step | None:
    """The earliest of the wanted steps that came before the time. Nomad may log `Killing` ahead of its reason."""
    found = [step for step in wanted if step in steps and steps[step].at < at]
    if Step.SIBLING_ENDED in found and Step.KILLING in found:
        found.remove(Step.KILLING)
    return min(found, key=lambda step: steps[step].at, default=None)
