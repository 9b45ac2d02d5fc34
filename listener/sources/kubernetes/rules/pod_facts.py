"""What one revision of a pod says."""

from typing import Any

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Extraction, Slot, highest, lowest
from listener.model.entries import Form
from listener.model.resources import note_held
from listener.model.rows import Document
from listener.model.times import SECOND, Micros, from_text, latest
from listener.model.words import Role
from listener.sources.kubernetes.masking import DAEMON_MARK
from listener.sources.kubernetes.rules import owners, payloads, requests, runs, spells, tools
from listener.sources.kubernetes.rules.runs import Seen
from listener.sources.kubernetes.rules.workflows import membership
from listener.streams.values import addresses, count, integer, texts

_decode = msgspec.json.Decoder(payloads.Pod).decode
ENDED = ("Succeeded", "Failed")
_WAITING_FAULTS = {
    "ErrImagePull": Cause.IMAGE_PULL,
    "ImagePullBackOff": Cause.IMAGE_PULL,
    "ErrImageNeverPull": Cause.IMAGE_PULL,
    "InvalidImageName": Cause.IMAGE_PULL,
    "ImageInspectError": Cause.IMAGE_PULL,
    "RegistryUnavailable": Cause.IMAGE_PULL,
    "SignatureValidationFailed": Cause.IMAGE_PULL,
    "CreateContainerConfigError": Cause.SETUP_FAILED,
    "PreCreateHookError": Cause.SETUP_FAILED,
    "PreStartHookError": Cause.SETUP_FAILED,
    "PostStartHookError": Cause.SETUP_FAILED,
    "CreateContainerError": Cause.START_FAILED,
    "RunContainerError": Cause.START_FAILED,
}
_STEPS = {Cause.IMAGE_PULL: "pull", Cause.START_FAILED: "start"}


class Task(Struct, array_like=True):
    role: Role
    keeps_running: bool
    restarts_on_failure: bool
    restarts: int = 0
    is_helper: bool = False
    """An ordinary container that only a tool's convention makes a sidecar. The kubelet doesn't stop it."""


class Latest(Struct, array_like=True):
    seen: Seen
    name: str | None
    namespace: str | None
    labels: dict[str, Any]
    owner: owners.Name | None
    slot: str | None
    node: str | None
    created_at: Micros | None
    phase: str | None
    reason: str | None
    message: str | None
    disruption: tuple[str, str | None] | None
    """The reason and message of its DisruptionTarget condition."""
    tasks: dict[str, Task]
    """In the spec's order."""
    notice: tools.Notice | None = None
    """What a condition says of why it is deleted."""
    gates: list[str] = []
    is_daemon: bool = False


class Milestone(Struct, array_like=True):
    seen: Seen
    at: Micros
    """By the payload's own times."""
    observed_at: Micros


class Obstacle(Struct, array_like=True):
    attempt: int
    """The attempt that it keeps from starting."""
    message: str | None


LATEST = Slot("latest", Latest)
FIRST_SEEN = Slot("first", tuple[int, int])
PLACED = Slot("placed", int)
FIRST_START = Slot("start", int)
FIRST_RUNNING = Slot("running", int)
ADDRESSES = Slot("addresses", list[str])
LAST_ALIVE = Slot("alive", int)
"""The newest time in the last revision that had not ended."""
END = Slot("end", Milestone)
"""The first revision in phase Succeeded or Failed."""
DELETION = Slot("deletion", Milestone)
"""The first revision that was asked to go."""
DELETED = Slot("deleted", Milestone)
ABSENCE = Slot("absence", Milestone)
# By task (empty for the pod's own) and cause, so there are few.
OBSTACLES = Slot("obstacles", Obstacle, keep=10_000)
OBSTACLES_SINCE = Slot("since", int, keep=10_000)
OBSTACLES_LAST = Slot("until", tuple[int, int], keep=10_000)
"""For the pod's own obstacles: the first and the last time of the Event that was repeated last."""
IS_PULLING = Slot("pulling", bool)
LAST_PULL = Slot("pulled", int)
"""When the kubelet last turned to an image, which it does only once the pod has its volumes and its sandbox."""
PREEMPTED_BY = Slot("preempted", str)


def note_obstacle(
    out: Extraction, task: str, cause: Cause, obstacle: Obstacle, at: Micros, *, telling: bool = True, about: str = ""
) -> None:
    """`telling` is false for a message that only repeats that something went wrong before."""
    key = (task, cause.value)
    out.note(OBSTACLES, obstacle, highest(obstacle.attempt) + bytes([telling]) + out.last, key=key, about=about)
    out.note(OBSTACLES_SINCE, at, lowest(at), key=key, about=about)


def extract(out: Extraction) -> None:
    revision = out.revision
    seen = (revision.epoch, revision.position)
    if revision.form is Form.ABSENT:
        out.expect(None, None)
        out.note(ABSENCE, Milestone(seen, revision.observed_at, revision.observed_at), out.last)
        return
    pod = _decode(revision.payload)
    metadata, spec, status = pod.metadata, pod.spec or payloads.PodSpec(), pod.status or payloads.PodStatus()
    conditions = {condition.type: condition for condition in status.conditions or []}
    created_at = from_text(metadata.creation_timestamp)
    changes = (from_text(condition.last_transition_time) for condition in conditions.values())
    own_time = latest(created_at, from_text(status.start_time), *changes) or revision.observed_at
    disruption = conditions.get("DisruptionTarget")
    now = Latest(
        seen=seen,
        name=metadata.name,
        namespace=metadata.namespace,
        labels=texts(metadata.labels),
        owner=owners.note_pod(out, metadata, membership.note_pod(out, metadata, spec)),
        slot=_slot(metadata),
        node=spec.node_name or None,
        created_at=created_at,
        phase=status.phase,
        reason=status.reason,
        message=status.message,
        disruption=(disruption.reason or "", disruption.message) if disruption and disruption.holds else None,
        tasks=_extract_tasks(out, metadata, spec, status),
        notice=_notice(conditions.get(tools.KUEUE_CONDITION)),
        gates=[gate.name or "" for gate in spec.scheduling_gates or []],
        is_daemon=DAEMON_MARK in (metadata.annotations or ()),
    )
    # Volcano gives its reason in the condition Ready, which the kubelet soon overwrites.
    if (ready := conditions.get("Ready")) and ready.message and (notice := tools.notice(ready.reason, ready.message)):
        at = from_text(ready.last_transition_time) or revision.observed_at
        out.note(tools.NOTICES, notice, out.first, key=(at, ""))
    out.note(LATEST, now, out.last)
    out.note(FIRST_SEEN, seen, out.first)
    out.expect(metadata.namespace, metadata.name, listed=status.phase not in ENDED)
    out.rows.append(Document(revision.id, False, out.last, revision.payload.decode()))
    if found := addresses([status.pod_ip, *(address.ip for address in status.pod_ips or [])]):
        out.note(ADDRESSES, found, out.last)
    _extract_placement(out, now, conditions.get("PodScheduled"))
    if now.node:
        held = requests.held(spec, status, conditions.get("PodResizePending"))
        note_held(out, held, revision.observed_at, count(metadata.generation))
    if status.phase in ENDED:
        out.note(END, Milestone(seen, own_time, revision.observed_at), out.first)
    else:
        out.note(LAST_ALIVE, own_time, out.last)
    # deletionTimestamp is a deadline: the request, plus the grace period.
    deadline = from_text(metadata.deletion_timestamp)
    asked_at = deadline - count(metadata.deletion_grace_period_seconds) * SECOND if deadline else revision.observed_at
    deletion = Milestone(seen, max(asked_at, created_at or 0), revision.observed_at)
    if deadline or revision.form is Form.DELETED:
        out.note(DELETION, deletion, out.first_in_epoch)
    # Once no grace is left, only finalizers keep the object, and no kubelet need report on it again.
    if revision.form is Form.DELETED or (deadline and metadata.deletion_grace_period_seconds == 0):
        out.note(DELETED, deletion, out.first_in_epoch)
    spells.extract(out, pod, conditions, has_ended=status.phase in ENDED)
    if now.owner and now.owner.kind == "Job":
        out.note(owners.HAS_PODS, True, b"", about=now.owner.subject)
        # Cleaning up repeats old failures, which a large Job would have to look up in its archive.
        is_cleanup = now.phase in ENDED and (deadline or revision.form is Form.DELETED)
        if not is_cleanup and (failure := _failure(now, status, own_time, deletion.at if deadline else None)):
            owners.note_failed_pod(out, now.owner, now.name or revision.id, *failure)


def _notice(condition: payloads.Condition | None) -> tools.Notice | None:
    if condition is None or not condition.holds:
        return None
    return tools.notice("Stopped", ": ".join(filter(None, [condition.reason, condition.message])))


def _failure(
    now: Latest, status: payloads.PodStatus, own_time: Micros, deleted_at: Micros | None
) -> tuple[Micros, str] | None:
    """When and how the pod last did what its Job counts as a failure."""
    if now.disruption and (deleted_at or now.phase == "Failed"):
        return deleted_at or own_time, now.disruption[0]
    exits = [
        (at, "OOMKilled" if end.reason == "OOMKilled" else f"exit code {end.exit_code}")
        for container in (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
        if now.tasks[container.name or ""].role is not Role.SIDECAR
        for state in (container.state, container.last_state)
        if state and (end := state.terminated) and integer(end.exit_code) and (at := from_text(end.finished_at))
        if deleted_at is None or at < deleted_at
    ]
    if exits:
        return max(exits)
    return (own_time, now.reason) if now.phase == "Failed" and now.reason else None


def _slot(metadata: payloads.Metadata) -> str | None:
    if metadata.owner and metadata.owner.kind == "StatefulSet":
        return metadata.name
    index = ((metadata.annotations or {}) | (metadata.labels or {})).get("batch.kubernetes.io/job-completion-index")
    return None if index is None else str(index)


def _extract_placement(out: Extraction, now: Latest, scheduled: payloads.Condition | None) -> None:
    changed_at = from_text(scheduled.last_transition_time) if scheduled else None
    if now.node:
        # A pod that names its node from the start gets the condition from its kubelet, later or never.
        at = changed_at if scheduled and scheduled.holds else None
        out.note(PLACED, at or now.created_at or out.revision.observed_at, out.first)
    elif scheduled and not scheduled.holds and scheduled.reason == "Unschedulable":
        at = changed_at or out.revision.observed_at
        note_obstacle(out, "", Cause.UNSCHEDULABLE, Obstacle(0, scheduled.message), at)


def _extract_tasks(
    out: Extraction, metadata: payloads.Metadata, spec: payloads.PodSpec, status: payloads.PodStatus
) -> dict[str, Task]:
    tasks = {}
    helpers: set[str] = set()
    if spec.containers and len(spec.containers) > 1:
        layout = tools.layout_of(metadata.owner.kind if metadata.owner else None, metadata.labels or {})
        helpers = tools.helpers(layout, (container.name or "" for container in spec.containers))
    listed = [
        (role, container, reported)
        for role, containers, statuses in (
            (Role.INIT, spec.init_containers, status.init_container_statuses),
            (Role.MAIN, spec.containers, status.container_statuses),
            (Role.EPHEMERAL, spec.ephemeral_containers, status.ephemeral_container_statuses),
        )
        if statuses or status.phase == "Failed"
        for container, reported in _in_spec_order(containers or [], statuses or _blank_statuses(containers or []))
    ]
    losses = [
        (role is not Role.MAIN or reported.name in helpers, from_text(end.finished_at) or 0, reported.name or "")
        for role, _, reported in listed
        for state in (reported.state, reported.last_state)
        if state and (end := state.terminated) and runs.is_lost(end.reason, end.exit_code)
    ]
    foremost_first = [(at, name) for _, at, name in sorted(losses, key=lambda loss: loss[0])]
    for role, container, reported in listed:
        name = reported.name or ""
        policy = container.restart_policy or (spec.restart_policy if role is Role.MAIN else None)
        retried = role is not Role.EPHEMERAL and (container.restart_policy or spec.restart_policy) != "Never"
        is_helper = role is Role.MAIN and name in helpers
        is_sidecar = is_helper or (role is Role.INIT and policy == "Always")
        task = Task(Role.SIDECAR if is_sidecar else role, policy == "Always", retried, is_helper=is_helper)
        task.restarts, attempt = runs.extract_container(out, container, reported, foremost_first)
        tasks[name] = task
        if role is not Role.EPHEMERAL:
            _extract_progress(out, name, task, reported, attempt)
    return tasks


def _blank_statuses(containers: list[payloads.Container]) -> list[payloads.ContainerStatus]:
    """A kubelet that refuses a pod after its own restart erases the statuses of containers that did run."""
    return [payloads.ContainerStatus(container.name) for container in containers]


def _in_spec_order(
    containers: list[payloads.Container], statuses: list[payloads.ContainerStatus]
) -> list[tuple[payloads.Container, payloads.ContainerStatus]]:
    """The kubelet sorts the statuses by name."""
    reported = {status.name: status for status in statuses}
    known = [(container, reported.pop(container.name)) for container in containers if container.name in reported]
    return known + [(payloads.Container(), status) for status in reported.values()]


def _extract_progress(out: Extraction, name: str, task: Task, status: payloads.ContainerStatus, attempt: int) -> None:
    state, last = status.state or payloads.ContainerState(), status.last_state or payloads.ContainerState()
    for stage in (state.running, state.terminated, last.terminated):
        if stage and stage.reason not in runs.NEVER_RAN and (at := from_text(stage.started_at)):
            out.note(FIRST_START, at, lowest(at))
            if task.role is Role.MAIN:
                out.note(FIRST_RUNNING, at, lowest(at))
    waiting, previous = state.waiting, last.terminated
    # Old kubelets append the hook's error to the reason.
    reason = (waiting.reason or "").partition(":")[0] if waiting else ""
    if waiting is None or (cause := _WAITING_FAULTS.get(reason)) is None:
        return
    message = waiting.message or waiting.reason or reason
    # A failed start or hook that left a container behind is a run, and shows as one.
    if reason == "PostStartHookError" and previous and (at := from_text(previous.started_at)):
        out.note(runs.KILLS, runs.Kill(cause, message), b"\2" + out.first, key=(at,), part=name)
    elif not (cause is Cause.START_FAILED and previous and previous.reason in runs.NEVER_RAN):
        cause = tools.cause_of(_STEPS.get(cause, "volume"), message, cause)
        obstacle = Obstacle(attempt, message)
        note_obstacle(out, name, cause, obstacle, out.revision.observed_at, telling=reason != "ImagePullBackOff")
