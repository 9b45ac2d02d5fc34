"""Mesos's protocol buffers as JSON, in which any field may be absent."""

import contextlib

from listener.model.times import SECOND, Micros, from_nanos, plausible
from listener.streams.decoding import Document, mapping, mappings
from listener.streams.values import integer

TASK, AGENT, FRAMEWORK = "Task", "Agent", "Framework"
"""The kinds that are recorded."""

LIVE = ("TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING")
FINAL = ("TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED", "TASK_GONE")
WRITTEN_OFF = ("TASK_LOST", "TASK_GONE_BY_OPERATOR")
"""Ended as far as the master knows, but the task returns if its agent does."""
SILENT = ("TASK_UNREACHABLE", "TASK_UNKNOWN")
ENDED = FINAL + WRITTEN_OFF

TIMES = ("registered_time", "reregistered_time", "unregistered_time")
"""Of an agent or a framework."""


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def value_of(holder: Document, field: str) -> str | None:
    """Ids and texts are wrapped in an object of their own."""
    return text(mapping(holder.get(field)).get("value"))


def time_of(holder: Document, field: str) -> Micros | None:
    return from_nanos(integer(mapping(holder.get(field)).get("nanoseconds")))


def number(value: object) -> int | float | None:
    """Protobuf's JSON allows any number to be written as text, and does so itself for those of 64 bits."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = int(value) if value.isdigit() else float(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def timestamp(status: Document) -> Micros | None:
    seconds = number(status.get("timestamp"))
    return plausible(round(seconds * SECOND)) if seconds is not None and abs(seconds) < 2**40 else None


def reason(status: Document) -> str:
    """Without its prefix, and in the words of the v1 API."""
    return (text(status.get("reason")) or "").removeprefix("REASON_").replace("SLAVE", "AGENT")


def told(status: Document) -> str | None:
    """All that a status says in words."""
    health = ("healthy" if healthy else "unhealthy") if isinstance(healthy := status.get("healthy"), bool) else None
    return ": ".join(filter(None, (text(status.get("reason")), text(status.get("message")), health))) or None


def labels(holder: Document) -> dict[str, str]:
    pairs = mappings(mapping(holder.get("labels")).get("labels"))
    return {key: text(pair.get("value")) or "" for pair in pairs if (key := text(pair.get("key")))}


def container(status: Document) -> str | None:
    return value_of(mapping(status.get("container_status")), "container_id")


def parent_container(status: Document) -> str | None:
    """That of the executor, if the task is a member of a task group."""
    return value_of(mapping(mapping(status.get("container_status")).get("container_id")), "parent")


def image(task: Document) -> str | None:
    info = mapping(task.get("container"))
    provided = mapping(mapping(info.get("mesos")).get("image"))
    names = (mapping(provided.get(kind)).get("name") for kind in ("docker", "appc"))
    return text(mapping(info.get("docker")).get("image")) or next(filter(None, map(text, names)), None)
