"""Kubernetes Events: rows of their own, and the only evidence for some of what happens to a pod."""

import re

import msgspec

from listener.model.causes import Cause
from listener.model.dossier import Extraction, highest
from listener.model.rows import Event
from listener.model.times import SECOND, Micros, from_text
from listener.sources.kubernetes.rules import nodes, owners, payloads, pod_facts, runs, tools
from listener.streams.values import count

_decode = msgspec.json.Decoder(payloads.Event).decode
_INVOLVED_UID = re.compile(rb'"(?:involvedObject|regarding)":\{.{0,1024}?"uid":"([\w-]{1,64})"')
_CONTAINER = re.compile(r"spec\.\w+\{(.+)\}")
_PROBE_KILL = re.compile(r"failed (liveness|startup) probe")
_PREEMPTOR = re.compile(r"Preempted by pod ([0-9a-f-]{36})")
_REQUESTED_KILL = re.compile(r"Container \S+ (definition changed|resize requires restart)")
# The Events that hold up a whole pod, each with the step of starting it that failed.
_SETUP_FAILURES = {
    "FailedMount": "volume",
    "FailedAttachVolume": "volume",
    "FailedMapVolume": "volume",
    "FailedPrepareDynamicResources": "volume",
    "FailedResourceClaimCreation": "volume",
    "FailedCreatePodSandBox": "sandbox",
    "FailedCreatePodContainer": "sandbox",
    "NetworkNotReady": "sandbox",
}


def involved_uid(payload: bytes) -> str | None:
    """A guess that costs far less than decoding the Event."""
    found = _INVOLVED_UID.search(payload)
    return found[1].decode() if found else None


def extract(out: Extraction) -> None:
    event = _decode(out.revision.payload)
    about = event.involved_object or event.regarding or payloads.Reference()
    series = event.series or payloads.Series()
    first = (
        from_text(event.first_timestamp or event.deprecated_first_timestamp)
        or from_text(event.event_time)
        or from_text(event.metadata.creation_timestamp)
        or out.revision.observed_at
    )
    last = from_text(series.last_observed_time or event.last_timestamp or event.deprecated_last_timestamp) or first
    container = _CONTAINER.fullmatch(about.field_path or "")
    source = event.source or event.deprecated_source
    row = Event(
        about=about.uid or "",
        id=out.revision.id,
        rank=out.last,
        at=last,
        object_kind=about.kind or "",
        object_name=about.name,
        of_allocation=about.kind == "Pod",
        namespace=about.namespace or None,
        job=about.name if about.kind in ("CronJob", "Deployment", "StatefulSet", "DaemonSet") else None,
        task=container[1] if container else None,
        node=about.name if about.kind == "Node" else source.host if source else None,
        type=event.reason,
        message=event.message or event.note,
        count=count(series.count or event.count or event.deprecated_count) or 1,
    )
    out.rows.append(row)
    if about.kind == "Node" and about.name:
        nodes.note_event(out, about.name, row.type, row.message or "", {first, last})
    elif about.uid and row.of_allocation:
        _note_evidence(out, event, row, first, last)
    elif about.uid:
        owners.note_event(out, about, event, first, last)
    if about.uid and about.kind != "Node" and (notice := tools.notice(row.type, row.message or "")):
        for at in {first, last}:
            subject, reach = f"{about.kind}/{about.uid}", None if row.of_allocation else owners.DELETED_PODS
            out.note(tools.NOTICES, notice, out.first, key=(at, row.type or ""), about=subject, reach=reach)


def _note_evidence(out: Extraction, event: payloads.Event, row: Event, first: Micros, last: Micros) -> None:
    pod, message = f"Pod/{row.about}", row.message or ""
    if step := _SETUP_FAILURES.get(event.reason or ""):
        # The kubelet follows each volume's error with a summary that only says that it timed out.
        telling = not message.startswith("Unable to attach or mount volumes")
        cause, obstacle = tools.cause_of(step, message, Cause.SETUP_FAILED), pod_facts.Obstacle(0, message)
        pod_facts.note_obstacle(out, "", cause, obstacle, first, telling=telling, about=pod)
        rank = highest(last) + out.last
        out.note(pod_facts.OBSTACLES_LAST, (first, last), rank, key=("", cause.value), about=pod)
    elif event.reason == "SandboxChanged":
        for at in {first, last}:
            out.note(runs.SANDBOX_CHANGES, message, out.first, key=(at,), about=pod)
    elif event.reason in ("Pulling", "Pulled"):
        pulled = event.reason == "Pulled"
        out.note(pod_facts.IS_PULLING, not pulled, highest(last) + bytes([pulled]), about=pod)
        out.note(pod_facts.LAST_PULL, last, highest(last), about=pod)
    elif event.reason == "Failed" and row.task and _is_the_nodes_fault(message):
        pod_facts.note_obstacle(out, row.task, Cause.NODE_FAULT, pod_facts.Obstacle(0, message), first, about=pod)
    elif event.reason == "Preempted":
        named = _PREEMPTOR.match(message)
        if winner := (event.related.uid if event.related else None) or (named[1] if named else None):
            out.note(pod_facts.PREEMPTED_BY, winner, out.last, about=pod)
    elif row.task and (kill := _kill(event.reason, message)):
        for at in {first, last}:
            rank = bytes([event.reason != "Killing"]) + out.first
            out.note(runs.KILLS, kill, rank, key=(at - at % SECOND,), part=row.task, about=pod)


def _is_the_nodes_fault(message: str) -> bool:
    """Of the errors that leave no container behind, and that the pod's status may never show."""
    if message.startswith("Failed to pull image"):
        return tools.cause_of("pull", message, Cause.IMAGE_PULL) is Cause.NODE_FAULT
    return message == "Error: context deadline exceeded"


def _kill(reason: str | None, message: str) -> runs.Kill | None:
    if reason == "Killing" and _PROBE_KILL.search(message):
        return runs.Kill(Cause.UNHEALTHY, message)
    if reason == "Killing" and _REQUESTED_KILL.search(message):
        return runs.Kill(Cause.REQUESTED, message)
    if reason == "FailedPostStartHook" or (reason == "Killing" and "FailedPostStartHook" in message):
        return runs.Kill(Cause.SETUP_FAILED, message)
    return None
