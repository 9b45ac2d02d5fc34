"""What one revision of a Nomad allocation says."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from listener.model.causes import Cause
from listener.model.dossier import Extraction, Slot, lowest
from listener.model.entries import Form
from listener.model.resources import Packed, note_held, pack
from listener.model.rows import Document, Sighting
from listener.model.times import Micros, from_nanos, from_text, latest
from listener.model.words import Role, State
from listener.sources.nomad.rules import jobs, payloads, runs, spells
from listener.sources.nomad.rules import resources as allotments
from listener.streams.values import addresses, count, integer

_decode = msgspec.json.Decoder(payloads.Allocation).decode
_decode_allocated = msgspec.json.Decoder(payloads.Allocated | None).decode
ENDED = ("complete", "failed", "lost")
ALIVE = {"running": State.RUNNING, "unknown": State.UNKNOWN}


class TaskSummary(Struct, array_like=True):
    restarts: int
    failed: bool
    finished_at: Micros | None


class Latest(Struct, array_like=True):
    """The fields that both a stub and a full allocation have."""

    lineage: int
    seen: tuple[int, int]
    name: str | None
    namespace: str
    job_id: str
    eval_id: str | None
    group: str | None
    node_id: str | None
    node: str | None
    client_status: str
    client_description: str | None
    desired_status: str | None
    desired_description: str | None
    create_index: int
    modify_index: int
    created_at: Micros | None
    modified_at: Micros
    migrating: bool
    marked_by_drainer: bool
    preempted_by: str | None
    rescheduled_from: str | None
    tasks: dict[str, TaskSummary]
    plainly_dated: bool = False
    """Its ModifyIndex and ModifyTime are as Nomad writes them, so a view can take them from the document."""


class End(Struct, array_like=True):
    at: Micros
    status: str
    told_to_stop: bool


LATEST = Slot("latest", Latest)
END = Slot("end", End)
STOP = Slot("stop", int)
"""When the servers first wanted it stopped."""
FIRST_START = Slot("start", int)
PLANNED = Slot("planned", int)
"""The index of the last plan that placed or updated it: the job's version then is the allocation's."""
STUB = Slot("stub", tuple[int, int, str | None])
"""The position, job version and job type that only a stub shows."""
ALLOC_INDEX = Slot("index", int)
PREVIOUS = Slot("previous", str)
ADDRESSES = Slot("addresses", list[str])
ROLES = Slot("roles", dict[str, Role])
UNHEALTHY = Slot("unhealthy", tuple[int, str, Cause, str])
"""When, in which task and why it missed its deployment's deadline for becoming healthy."""
ABSENCE = Slot("absence", jobs.Removal)


def extract(out: Extraction) -> None:
    revision = out.revision
    if revision.form is Form.ABSENT:
        out.expect(None, None)
        out.note(ABSENCE, jobs.Removal((revision.epoch, revision.position), revision.observed_at), out.last)
        return
    allocation = _decode(revision.payload)
    tasks = {name: state for name, state in (allocation.TaskStates or {}).items() if state}
    now = _latest(out, allocation, tasks)
    out.note(LATEST, now, out.last)
    # Collection of an ended allocation is routine, and says nothing new.
    out.expect(now.namespace, None, listed=now.client_status not in ENDED)
    stopping = now.desired_status in ("stop", "evict")
    if now.client_status in ENDED:
        out.note(END, End(now.modified_at, now.client_status, stopping), out.first)
    if stopping:
        out.note(STOP, now.modified_at, out.first)
    transition = allocation.DesiredTransition or payloads.Transition()
    # Stopping, migrating and rescheduling move AllocModifyIndex too, but not the version.
    disturbed = stopping or transition.Migrate or transition.Reschedule or now.client_status in ("lost", "failed")
    if not disturbed and count(allocation.AllocModifyIndex) > now.create_index:
        out.note(PLANNED, count(allocation.AllocModifyIndex), out.last)
    if (version := integer(allocation.JobVersion)) is not None:
        out.note(STUB, (revision.position, version, allocation.JobType), out.last)
    if allocation.AllocModifyIndex:
        out.note(ALLOC_INDEX, count(allocation.AllocModifyIndex), out.last)
    if allocation.PreviousAllocation:
        out.note(PREVIOUS, allocation.PreviousAllocation, out.last)
    _extract_resources(out, allocation, now)
    _extract_tasks(out, now, tasks)
    spells.extract(out, allocation, now.modified_at, has_ended=now.client_status in ENDED)
    out.rows.append(_document(out))


def _latest(out: Extraction, allocation: payloads.Allocation, tasks: dict[str, payloads.TaskState]) -> Latest:
    revision = out.revision
    transition = allocation.DesiredTransition or payloads.Transition()
    reschedules = allocation.RescheduleTracker.Events if allocation.RescheduleTracker else None
    return Latest(
        lineage=revision.lineage,
        seen=(revision.epoch, revision.position),
        name=allocation.Name,
        namespace=allocation.Namespace or "default",
        job_id=allocation.JobID or "",
        eval_id=allocation.EvalID,
        group=allocation.TaskGroup,
        node_id=allocation.NodeID or None,
        node=allocation.NodeName or None,
        client_status=allocation.ClientStatus or "pending",
        client_description=allocation.ClientDescription or None,
        desired_status=allocation.DesiredStatus,
        desired_description=allocation.DesiredDescription or None,
        create_index=count(allocation.CreateIndex),
        modify_index=count(allocation.ModifyIndex),
        created_at=from_nanos(allocation.CreateTime),
        modified_at=from_nanos(allocation.ModifyTime) or revision.observed_at,
        migrating=bool(transition.Migrate),
        # `alloc stop` sets NoShutdownDelay to true or false; the drainer leaves it null.
        marked_by_drainer=bool(transition.Migrate) and transition.NoShutdownDelay is None,
        preempted_by=allocation.PreemptedByAllocation or None,
        rescheduled_from=reschedules[-1].PrevAllocID if reschedules else None,
        tasks={
            name: TaskSummary(count(state.Restarts), bool(state.Failed), from_text(state.FinishedAt))
            for name, state in tasks.items()
        },
        plainly_dated=_is_within(allocation.ModifyIndex, 0, 2**40) and _is_within(allocation.ModifyTime, 1e18, 7e18),
    )


def _is_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int) and low <= value < high


def _extract_resources(out: Extraction, allocation: payloads.Allocation, now: Latest) -> None:
    hosts, roles, held = _read_allocated(bytes(allocation.AllocatedResources))
    if found := addresses((*hosts, *_hosts(allocation.NetworkStatus)) if allocation.NetworkStatus else hosts):
        out.note(ADDRESSES, found, bytes([min(len(found), 255)]) + out.last)
    if roles:
        out.note(ROLES, roles, out.last)
    if held:
        note_held(out, held, now.modified_at, count(allocation.AllocModifyIndex))


@lru_cache(maxsize=1024)
def _read_allocated(raw: bytes) -> tuple[list[str | None], dict[str, Role], Packed | None]:
    allocated = _decode_allocated(raw) if raw else None
    if allocated is None:
        return [], {}, None
    holders = filter(None, (allocated.Shared, *(allocated.Tasks or {}).values()))
    hosts = [host for each in holders for e in (each.Networks or []) + (each.Ports or []) for host in _hosts(e)]
    lifecycles = (allocated.TaskLifecycles or {}).items()
    roles = {task: jobs.role_of(lifecycle) for task, lifecycle in lifecycles if lifecycle}
    resources = allotments.held(allocated)
    return hosts, roles, pack(resources) if resources else None


def _hosts(endpoint: payloads.Endpoint) -> tuple[str | None, ...]:
    return endpoint.IP, endpoint.HostIP, endpoint.Address, endpoint.AddressIPv6


def _extract_tasks(out: Extraction, now: Latest, tasks: dict[str, payloads.TaskState]) -> None:
    eventful = now.client_status == "unknown"
    starts = []
    for name, state in tasks.items():
        runs.extract_task(out, name, state)
        starts.append(from_text(state.StartedAt))
        events = state.Events or []
        for number, event in enumerate(events):
            if event.Type == "Started":
                starts.append(from_nanos(event.Time))
            elif event.Type in ("Restarting", "Reconnected", "Failed Restoring Task"):
                eventful = True
            elif event.Type == "Alloc Unhealthy":
                at = from_nanos(event.Time)
                if at and "deadline" in (event.DisplayMessage or ""):
                    cause, message = runs.missed_deadline(events, number)
                    # Every task gets the event, also those that only wait for the one that is held up.
                    telling = (cause is not Cause.DEADLINE) + (cause in (Cause.IMAGE_PULL, Cause.SETUP_FAILED))
                    out.note(UNHEALTHY, (at, name, cause, message), bytes([telling]) + lowest(at))
    if first := min(filter(None, starts), default=None):
        out.note(FIRST_START, first, lowest(first))
    # An allocation that simply starts and ends needs no sightings: its own times tell the story.
    if eventful and now.client_status not in ENDED:
        newest = latest(*(from_nanos(event.Time) for state in tasks.values() for event in state.Events or ()))
        at = now.modified_at if now.client_status == "unknown" else newest or now.modified_at
        out.rows.append(
            Sighting(out.revision.id, at, out.revision.position, ALIVE.get(now.client_status, State.PENDING))
        )


def _document(out: Extraction) -> Document:
    revision = out.revision
    if revision.form is not Form.STUB:
        return Document(revision.id, False, out.last, revision.payload.decode())
    # The view lays a newer stub over the full allocation, and a stub never blanks a field.
    fields: dict[str, Any] = msgspec.json.decode(revision.payload)
    shown = {name: value for name, value in fields.items() if value is not None and value != ""}
    return Document(revision.id, True, out.last, msgspec.json.encode(shown).decode())
