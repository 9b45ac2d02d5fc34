"""What one revision of a task says."""

import msgspec
from msgspec import Struct

from listener.model.dossier import Extraction, Slot, highest, lowest
from listener.model.entries import Form
from listener.model.rows import Document, Event
from listener.model.times import Micros
from listener.sources.mesos.rules import agents, fields
from listener.sources.mesos.rules.fields import AGENT, TASK, text, value_of
from listener.streams import decoding
from listener.streams.decoding import encode, mapping, mappings
from listener.streams.values import addresses


class Spec(Struct, array_like=True):
    name: str
    job: str
    framework_id: str
    agent_id: str | None
    image: str | None
    labels: dict[str, str]
    resources: bytes
    """The JSON of the task's `resources` and `limits`."""


class Status(Struct, array_like=True):
    at: Micros
    """Never before the status that it follows, whichever clock dated that."""
    state: str
    reason: str = ""
    message: str | None = None
    unhealthy: bool = False
    container: str | None = None
    group: str | None = None
    """The container of its task group."""
    inferred: bool = False


class Seen(Struct, array_like=True):
    place: tuple[int, int]
    """The epoch and the position."""
    at: Micros
    state: str | None = None


SPEC = Slot("spec", Spec)
LATEST = Slot("latest", Seen)
"""The master's word on its state, which can run ahead of the statuses."""
STATUSES = Slot("statuses", Status)
"""By their own time and state."""
FIRST_CHECKS = Slot("checks", Status)
"""By container. A check's result replaces the status that said TASK_RUNNING, and there is no end to them."""
LAUNCH = Slot("launch", tuple[int, bool])
"""When it was first seen without a status, and whether that was live. A task has no time of creation."""
SIGHTINGS = Slot("sightings", str, keep=8)
"""By position, the state in which it was there again."""
ABSENCE = Slot("absence", Seen)
ADDRESSES = Slot("addresses", list[str])


def extract(out: Extraction) -> None:
    revision = out.revision
    seen = Seen((revision.epoch, revision.position), revision.observed_at)
    if revision.form is Form.ABSENT:
        out.expect(None, None)
        out.note(ABSENCE, seen, out.last)
        return
    task = mapping(msgspec.json.decode(revision.payload))
    seen.state = state = text(task.get("state")) or "TASK_STAGING"
    # A listing knows the frameworks that it covers by their ids.
    out.expect(value_of(task, "framework_id"), None, listed=state not in fields.ENDED)
    if revision.form is Form.STUB:
        out.note(SIGHTINGS, state, out.last, key=(revision.position,))
        return
    spec = _spec(task)
    out.note(SPEC, spec, bytes(["name" in task]) + out.last)
    out.note(LATEST, seen, out.last)
    out.rows.append(Document(revision.id, False, bytes(["name" in task]) + out.last, revision.payload.decode()))
    statuses = [status for status in mappings(task.get("statuses")) if text(status.get("state"))]
    if not statuses and revision.observed_at:
        out.note(LAUNCH, (revision.observed_at, revision.live), bytes([revision.live]) + lowest(revision.observed_at))
    at = 0
    for status in statuses:
        at = max(fields.timestamp(status) or at or revision.observed_at, at + 1)
        _extract_status(out, spec, status, at)
    networks = [n for s in statuses for n in mappings(mapping(s.get("container_status")).get("network_infos"))]
    listed = (address for network in networks for address in (network, *mappings(network.get("ip_addresses"))))
    if found := addresses(text(address.get("ip_address")) for address in listed):
        out.note(ADDRESSES, found, out.last)


def _spec(task: decoding.Document) -> Spec:
    name = text(task.get("name")) or value_of(task, "task_id") or ""
    # Tasks that share an executor are named within it, as a pod's containers are. Discovery has the whole's name.
    shared = text(mapping(task.get("discovery")).get("name")) if value_of(task, "executor_id") else None
    return Spec(
        name=name,
        job=shared or name,
        framework_id=value_of(task, "framework_id") or "",
        agent_id=value_of(task, "agent_id"),
        image=fields.image(task),
        labels=fields.labels(task),
        resources=encode({field: task[field] for field in ("resources", "limits") if field in task}),
    )


def _extract_status(out: Extraction, spec: Spec, given: decoding.Document, at: Micros) -> None:
    status = Status(
        at=at,
        state=given["state"],
        reason=fields.reason(given),
        message=text(given.get("message")),
        unhealthy=given.get("healthy") is False,
        container=fields.container(given),
        group=fields.parent_container(given),
    )
    own_time = fields.timestamp(given)
    if status.state == "TASK_RUNNING" and ("healthy" in given or "check_status" in given):
        out.note(FIRST_CHECKS, status, lowest(at), key=(status.container or "",))
    else:
        rank = highest(at) if own_time else lowest(at)
        out.note(STATUSES, status, rank + bytes([bool(status.message)]), key=(own_time or 0, status.state[:100]))
    if status.state == "TASK_FAILED" and status.group and spec.agent_id:
        about = f"{AGENT}/{spec.agent_id}"
        out.note(agents.GROUP_FAILURES, spec.name, out.last, key=(at, status.group[:100]), about=about, reach=at)
    out.rows.append(
        Event(
            about=out.revision.id,
            id=f"{own_time or 0}/{status.state[:100]}",
            rank=out.last,
            at=own_time,
            object_kind=TASK,
            of_allocation=True,
            task=spec.name,
            type=status.state,
            message=fields.told(given),
        )
    )
