"""Nomad's job specs and words."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import ClassVar

from listener.model.dialects import Dialect, Finding, Hints, Json, dig, without
from listener.model.differences import Difference
from listener.model.resources import Amount
from listener.sources.nomad.rules.jobs import BOOKKEEPING
from listener.streams.decoding import mappings

_BOOKKEEPING = (
    *BOOKKEEPING,
    *("ID", "Name", "ParentID", "UI", "DispatchIdempotencyToken", "Dispatched", "Periodic", "ParameterizedJob"),
    "TaskGroups",
)
_REPEATED = ("Resources", "TaskResources", "SharedResources")
_COUNTER = re.compile(r"(Index|ModifyTime|SubmitTime|StatusUpdatedAt|UpdateTime|Timestamp)$")
_AMOUNTS = {"CPU": "cpu {} MHz", "Cores": "cores {}", "MemoryMB": "memory {} MiB"}
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _as_written(fields: Json) -> Json:
    return {_HUMP.sub("_", name).lower(): value for name, value in fields.items()}


def _with_events_told(holder: Json) -> Json:
    """Of an event's two dozen fields, two are worth reading."""
    events = {
        str(event.get("Time") or event.get("Timestamp")): ": ".join(
            filter(None, (str(event.get("Type") or ""), str(event.get("DisplayMessage") or event.get("Message") or "")))
        )
        for event in mappings(holder.get("Events"))
    }
    return holder | {"Events": events}


class NomadDialect(Dialect):
    batch_kinds = ("batch", "sysbatch")
    retry_settings = (".restart_policy", ".reschedule_policy")
    start_events = ("Started",)
    stop_events = ("Killing",)
    routine_events = frozenset(
        {"Received", "Task Setup", "Driver", "Downloading Artifacts", "Terminated", "Killed", "Restarting", "Started"}
    )
    signal_events = frozenset({"Signaling"})
    final_events = frozenset({"Not Restarting"})
    measuring_needs = (
        "that needs telemetry { publish_allocation_metrics = true } on its node's client, which `alloclog check` tries"
    )
    advice: ClassVar[Mapping[str, str]] = {
        "oom_killed": "raise resources.memory or memory_max of {task}, or find what made it grow",
        "deadline": "find what made it slow, or raise the max_run_duration or healthy_deadline that passed",
        "unhealthy": "find why its check fails; for a slow start, raise check_restart.grace or healthy_deadline",
    }
    hints: ClassVar[Hints] = {
        "setup_failed": [
            (("response code: 401", "response code: 403"), "check the credentials for the artifact"),
            (("response code: 404",), "check the artifact's address, and that it was published"),
            (("checksum",), "compare the artifact with the checksum in the spec"),
            (("artifact",), "check the artifact's address, and that {node} can reach it"),
            (("template",), "mend the template that the message names, or the data that it reads"),
        ],
        "unschedulable": [
            (("quota",), "raise the quota, or request less"),
            (("exhausted",), "request less of what the message says is short, or add capacity"),
            (("volume",), "provide the volume that it asks for"),
            (("ruled out",), "compare its constraints and drivers with the nodes' attributes"),
        ],
    }

    glosses: ClassVar[Mapping[str, str]] = {
        "alloc not needed due to job update": "Nomad also says this when the job is stopped",
        "computed class ineligible": "a constraint or a missing driver had already ruled out nodes like it",
    }

    def recognises(self, document: Json) -> bool:
        return "ModifyIndex" in document or "TaskGroups" in document

    def readable(self, document: Json) -> Json:
        tasks = {name: _with_events_told(dig(document, "TaskStates", name)) for name in dig(document, "TaskStates")}
        fields = without(document, *_REPEATED) if "AllocatedResources" in document else document
        return _with_events_told(fields) | {"TaskStates": tasks}

    def is_noise(self, difference: Difference) -> bool:
        # Only the newest ten events are kept, and Go spells out every field that is not set.
        dropped = difference.change == "removed" and ".Events." in f".{difference.path}"
        unset = not difference.before and not difference.after
        return dropped or unset or bool(_COUNTER.search(difference.path))

    def spec(self, document: Json, group: str | None) -> Json:
        groups = [found for found in mappings(document.get("TaskGroups")) if group in (None, found.get("Name"))]
        if not groups:
            return {}
        tasks, settings = {}, _as_written(without(document, *_BOOKKEEPING))
        for found in groups:
            prefix = f"{found.get('Name')}." if len(groups) > 1 else ""
            settings[f"{prefix}group"] = _as_written(without(found, "Name", "Tasks", "Scaling"))
            for task in mappings(found.get("Tasks")):
                # Nomad copies the group's policy into each task that has none of its own.
                inherited = ("RestartPolicy",) if task.get("RestartPolicy") == found.get("RestartPolicy") else ()
                own = without(task, "Name", "ScalingPolicies", *inherited)
                # alloclog adds the references, and releases before 0.3.0 did not.
                own["Templates"] = [without(template, "References") for template in mappings(task.get("Templates"))]
                tasks[f"{prefix}{task.get('Name')}"] = _as_written(own)
        return {"tasks": tasks, "settings": settings}

    def inputs(self, version: Json) -> set[str]:
        if not version.get("Dispatched"):
            return set()
        declared = (dig(version, "ParameterizedJob").get(name) for name in ("MetaRequired", "MetaOptional"))
        return {"payload", *(f"meta.{key}" for keys in declared if isinstance(keys, list) for key in keys)}

    def memory_limit(self, spec: Json, task: str) -> str | None:
        resources = dig(spec, "tasks", task, "resources")
        sizes = [size for name in ("MemoryMB", "MemoryMaxMB") if isinstance(size := resources.get(name), int)]
        # A negative memory_max lifts the limit.
        return f"{max(sizes)} MiB" if sizes and min(sizes) >= 0 else None

    def last_retry(self, version: Json, allocation: Json) -> str | None:
        used = len(mappings(dig(allocation, "RescheduleTracker").get("Events")))
        if not used:
            return None
        groups = [
            group for group in mappings(version.get("TaskGroups")) if group.get("Name") == allocation.get("TaskGroup")
        ]
        policy = dig(groups[0], "ReschedulePolicy") if groups else {}
        allowed = policy.get("Attempts")
        if isinstance(allowed, int) and used >= allowed and not policy.get("Unlimited"):
            return f"its reschedule attempts ran out: {used} of {allowed} used"
        return "it had been rescheduled " + ("once" if used == 1 else f"{used} times")

    def demands(self, spec: Json) -> list[str]:
        settings, tasks = dig(spec, "settings"), dig(spec, "tasks")
        found = []
        for task in tasks:
            resources = dig(tasks, task, "resources")
            amounts = [words.format(resources[name]) for name, words in _AMOUNTS.items() if resources.get(name)]
            amounts += [f"{device.get('Count')} {device.get('Name')}" for device in mappings(resources.get("Devices"))]
            amounts += [f"driver {driver}"] if (driver := dig(tasks, task).get("driver")) else []
            found += [f"{task}: {', '.join(amounts)}"] if amounts else []
        groups = [dig(settings, name) for name in settings if name.rpartition(".")[2] == "group"]
        for holder in (settings, *groups, *tasks.values()):
            for constraint in mappings(holder.get("constraints")):
                parts = (constraint.get(name) for name in ("LTarget", "Operand", "RTarget"))
                found.append(" ".join(str(part) for part in parts if part))
        return list(dict.fromkeys(found))

    def least_requests(self, document: Json, group: str | None) -> dict[tuple[str, str], Amount]:
        least: dict[tuple[str, str], Amount] = {}
        for found in (each for each in mappings(document.get("TaskGroups")) if group in (None, each.get("Name"))):
            # A task with a lifecycle may use the room of the main tasks.
            main = [dig(task, "Resources") for task in mappings(found.get("Tasks")) if not task.get("Lifecycle")]
            for key, field, size in ((("cpu", "mhz"), "CPU", 1), (("memory", "bytes"), "MemoryMB", 2**20)):
                total = size * sum(amount for each in main if isinstance(amount := each.get(field), int))
                least[key] = max(total, least.get(key, 0))
        return least

    def unfinished(self, allocation: Json, ended: bool, until: datetime) -> Finding | None:
        if ended or allocation.get("DesiredStatus") not in ("stop", "evict"):
            return None
        step = "if it outlasts its shutdown_delay and kill_timeout, check the client on its node"
        return Finding("it is being stopped", step)

    def is_joining(self, conditions: Json) -> bool:
        return conditions.get("status") == "initializing"

    def priority(self, document: Json) -> int | None:
        return priority if isinstance(priority := document.get("Priority"), int) else None
