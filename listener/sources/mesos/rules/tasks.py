"""A task as an allocation with one run, and as its own job instance."""

import msgspec
from msgspec.structs import replace

from listener.model.causes import Cause
from listener.model.dossier import Dossier, Links
from listener.model.resources import Holdings
from listener.model.rows import Allocation, Instance, Row, Run, Sighting
from listener.model.times import SECOND, Micros, earliest, latest
from listener.model.verdicts import END_MISSED, end_run, link_attempts
from listener.model.words import Role, State
from listener.sources.mesos.rules import agents, frameworks, resources
from listener.sources.mesos.rules import task_facts as facts
from listener.sources.mesos.rules.endings import ending, memory_peak
from listener.sources.mesos.rules.fields import AGENT, ENDED, FINAL, FRAMEWORK, LIVE, SILENT, TASK, WRITTEN_OFF
from listener.sources.mesos.rules.statuses import lives
from listener.sources.mesos.rules.task_facts import Spec, Status

_RUNNING = ("TASK_RUNNING", "TASK_KILLING")


def links(task: Dossier) -> Links:
    spec, now = task.get(facts.SPEC), task.get(facts.LATEST)
    if spec is None or now is None:
        return Links()
    until = agents.ALL if now.state in FINAL else agents.UNENDED
    # The failure of another member of its group, up to then, may explain a kill. Undated statuses follow `at` closely.
    node_until = max(now.place[1], now.at + SECOND) if now.state == "TASK_KILLED" else until
    return Links(f"{FRAMEWORK}/{spec.framework_id}", until, spec.agent_id and f"{AGENT}/{spec.agent_id}", node_until)


def diagnose(task: Dossier, framework: Dossier, agent: Dossier) -> list[Row]:
    spec = task.get(facts.SPEC)
    if spec is None:
        return []
    story = lives(task)
    runs = [_run(task.id, spec, attempt, life, agent) for attempt, life in enumerate(story)]
    link_attempts(runs)
    run, last = runs[-1], story[-1][-1] if story[-1] else None
    queued_at = _queued_at(task, story[0])
    inferred = bool(last and last.inferred and last.state in ENDED)
    if not (last and last.state in ENDED) and (missed := _missed_end(task, framework, agent, last)):
        end_run(run, latest(missed[0], queued_at, last.at if last else None), *missed[1:])
        inferred = True
    for each in runs:
        each.resolved_at = (each.resolved_at or each.finished_at) if each.is_failure else None
    state, cause, message = _outcome(run, last)
    started_at = earliest(*(each.started_at for each in runs))
    namespace = framework.get(frameworks.NAME) or spec.framework_id
    allocation = Allocation(
        id=task.id,
        name=spec.name,
        namespace=namespace,
        job=spec.job,
        job_kind=TASK,
        job_instance_id=task.id,
        job_version_id=None,
        task_group=spec.name if spec.name != spec.job else None,
        node=agent.get(agents.HOSTNAME),
        node_id=spec.agent_id,
        addresses=task.get(facts.ADDRESSES) or [],
        state=state,
        cause=cause,
        message=message,
        exit_code=run.exit_code,
        restarts=len(runs) - 1,
        queued_at=queued_at,
        placed_at=queued_at,
        started_at=started_at,
        running_at=started_at,
        finished_at=run.finished_at,
        end_inferred=inferred,
        preempted_by=None,
        labels=spec.labels,
    )
    instance = Instance(
        id=task.id,
        namespace=namespace,
        job=spec.job,
        job_kind=TASK,
        name=spec.name,
        submitted_at=queued_at,
        labels=spec.labels,
    )
    if state is State.PENDING:
        run.state = state
    return [allocation, instance, *runs, _holdings(task.id, spec, story, runs), *_sightings(task.id, story, runs)]


def _queued_at(task: Dossier, life: list[Status]) -> Micros | None:
    """In a file, a launch is dated only by whatever came before it, perhaps hours earlier."""
    at, live = task.get(facts.LAUNCH) or (None, False)
    first = life[0].at if life else None
    return earliest(at, first) if live else first or at


def _run(allocation_id: str, spec: Spec, attempt: int, life: list[Status], agent: Dossier) -> Run:
    run = Run(
        id=f"{allocation_id}/{attempt}",
        allocation_id=allocation_id,
        task=spec.name,
        attempt=attempt,
        role=Role.MAIN,
        image=spec.image,
        started_at=next((status.at for status in life if status.state == "TASK_RUNNING"), None),
    )
    if not life or (last := life[-1]).state not in ENDED:
        return run
    cause, run.exit_code, run.signal = ending(last)
    run.memory_peak = memory_peak(last)
    message = (last.message or f"{last.state} {last.reason}".strip()) if cause else None
    if cause is Cause.REQUESTED and (culprit := _failed_sibling(life, agent)):
        cause, message = Cause.SIBLING, f"killed because {culprit}, of the same task group, failed"
    end_run(run, last.at, cause, message)
    if cause is Cause.UNKNOWN:
        run.state = State.FAILED  # Only the reason is not known.
    return run


def _failed_sibling(life: list[Status], agent: Dossier) -> str | None:
    """The default executor kills a whole group when one member fails."""
    group = next((status.group for status in life if status.group), None)
    if group is None or life[-1].state != "TASK_KILLED":
        return None
    killed_at = next(status.at for status in life if status.state in ("TASK_KILLING", "TASK_KILLED"))
    for (at, container), name in agent.backwards(agents.GROUP_FAILURES, (killed_at + 1,)):
        if int(at) < life[0].at:
            break
        if container == group:
            return name
    return None


def _missed_end(
    task: Dossier, framework: Dossier, agent: Dossier, last: Status | None
) -> tuple[Micros, Cause, str] | None:
    """An end that no status shows, by the evidence that was seen first."""
    ends = []
    if removal := framework.get(frameworks.REMOVED):
        ends.append((*removal, Cause.REQUESTED, "its framework was removed"))
    if at := agent.get(agents.REMOVED):
        ends.append((at, at, Cause.NODE_LOST, "its agent was removed"))
    absence, now = task.get(facts.ABSENCE), task.get(facts.LATEST)
    if absence and now and absence.place >= now.place and absence.at >= now.at:
        (sighted,), _ = next(task.backwards(facts.SIGHTINGS), ((0,), None))
        if int(sighted) <= absence.place[1]:
            cause = Cause.NODE_LOST if last and last.state in SILENT else Cause.UNKNOWN
            ends.append((absence.at, absence.at, cause, END_MISSED))
    return min(ends)[1:] if ends else None


def _outcome(run: Run, last: Status | None) -> tuple[State, Cause | None, str | None]:
    if run.finished_at is not None:
        # Only a run can have a sibling for its cause.
        return run.state, Cause.REQUESTED if run.cause is Cause.SIBLING else run.cause, run.message
    if last and last.state not in LIVE:
        return State.UNKNOWN, Cause.UNKNOWN, last.message or "its agent is out of contact"
    return State.RUNNING if run.started_at else State.PENDING, None, None


def _holdings(allocation_id: str, spec: Spec, story: list[list[Status]], runs: list[Run]) -> Holdings:
    held = resources.of_task(msgspec.json.decode(spec.resources), spec.name)
    spans = [
        (life[0].at if run is not runs[0] else None, run.finished_at if run is not runs[-1] else None)
        for life, run in zip(story, runs, strict=True)
    ]
    return Holdings(allocation_id, [replace(each, since=since, until=until) for since, until in spans for each in held])


def _sightings(allocation_id: str, story: list[list[Status]], runs: list[Run]) -> list[Sighting]:
    """A task that simply starts and ends needs none: its own times tell the story."""
    changes: list[tuple[Micros, State | None]] = []
    for life, run in zip(story, runs, strict=True):
        if run is not runs[0]:
            changes.append((life[0].at, State.PENDING))
        for status in life:
            if status.state in SILENT + WRITTEN_OFF and (status.state in SILENT or status is not life[-1]):
                changes.append((status.at, State.UNKNOWN))
            elif changes and status.state in LIVE:
                changes.append((status.at, State.RUNNING if status.state in _RUNNING else State.PENDING))
        if run is not runs[-1] and run.finished_at:
            changes.append((run.finished_at, State.PENDING))
    return [Sighting(allocation_id, at, step, state) for step, (at, state) in enumerate(changes)]
