"""Mesos's tasks and words."""

from collections.abc import Mapping
from typing import ClassVar

from listener.model.dialects import Dialect, Json, dig, without
from listener.sources.mesos.rules import fields
from listener.sources.mesos.rules.fields import text
from listener.streams.decoding import mappings

# Frameworks take host ports from whatever is offered, and stamp the task's id on its container.
_FOR_EACH_LAUNCH = ("port_mappings", "network_infos", "hostname", "image")


def _amounts(task: Json) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for resource in mappings(task.get("resources")):
        if isinstance(value := dig(resource, "scalar").get("value"), int | float):
            name = str(resource.get("name"))
            amounts[name] = round(amounts.get(name, 0) + value, 3)
    return amounts


class MesosDialect(Dialect):
    routine_events = frozenset({"TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_FINISHED"})
    measuring_needs = "Mesos states a peak only in the message of a task that passed its limit"
    advice: ClassVar[Mapping[str, str]] = {
        "oom_killed": "raise the mem or the mem limit of {task} in its framework, or find what made it grow",
        "disk_limit": "raise the disk of {task} in its framework, or have it write less",
        "deadline": "find what made it slow, or raise max_completion_time",
        "unhealthy": "find why its health check fails; for a slow start, raise grace_period_seconds",
        "preempted": "run it on resources that are not revocable",
        "drained": "check whether the drain of {node} was planned",
        "requested": "nothing, if that was meant; its framework's log tells why it killed the task",
        "rejected": "read the master's log for why the launch was dropped; its framework should launch it again",
        "unknown": "read the stderr in its sandbox, and the log of the agent on {node}",
    }
    glosses: ClassVar[Mapping[str, str]] = {
        "Container exited with status 137": "under Docker, Mesos says no more than this of a kill for memory",
        "Executor terminated": "its executor died, or was killed, without reporting on the task",
    }

    def recognises(self, document: Json) -> bool:
        return not document.keys().isdisjoint(("task_id", "agent_info", "framework_info"))

    def name(self, document: Json) -> str | None:
        return text(dig(document, "agent_info").get("hostname") or dig(document, "framework_info").get("name"))

    def readable(self, document: Json) -> Json:
        statuses = {
            str(status.get("state")): fields.told(status) or "reported" for status in mappings(document.get("statuses"))
        }
        return document | {"statuses": statuses} if statuses else dict(document)

    def spec(self, document: Json, group: str | None) -> Json:
        """The master does not show a task's command or environment."""
        if "resources" not in document:
            return {}
        container = dig(document, "container")
        docker = without(dig(container, "docker"), *_FOR_EACH_LAUNCH)
        own_id = fields.value_of(document, "task_id") or "\0"
        docker["parameters"] = [found for found in mappings(docker.get("parameters")) if own_id not in str(found)]
        health_check = dig(document, "health_check")
        task = {
            "image": fields.image(document),
            "resources": _amounts(document),
            "limits": {name: dig(document, "limits", name).get("value") for name in dig(document, "limits")},
            "container": without(container, *_FOR_EACH_LAUNCH, "mesos") | {"docker": docker},
            "health_check": health_check | {kind: without(dig(health_check, kind), "port") for kind in ("http", "tcp")},
            "kill_policy": document.get("kill_policy"),
            "user": document.get("user"),
        }
        return {"tasks": {str(document.get("name")): task}, "settings": {"labels": fields.labels(document)}}

    def memory_limit(self, spec: Json, task: str) -> str | None:
        own = dig(spec, "tasks", task)
        size = dig(own, "limits").get("mem") or dig(own, "resources").get("mem")
        return f"{size} MiB".replace(".0 ", " ") if isinstance(size, int | float) else None

    def demands(self, spec: Json) -> list[str]:
        asked = {task: dig(spec, "tasks", task, "resources") for task in dig(spec, "tasks")}
        return [
            f"{task}: {', '.join(f'{name} {amount}'.removesuffix('.0') for name, amount in amounts.items())}"
            for task, amounts in asked.items()
            if amounts
        ]
