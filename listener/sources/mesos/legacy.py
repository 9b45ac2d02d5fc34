"""The older `/state` of a master or an agent, put into the operator API's form.

It shows no message or reason, and flattens resources, so exit codes and reservations are not in it.
"""

import re

from listener.sources.mesos.rules.fields import TIMES, text
from listener.streams.decoding import Document, mapping, mappings

_RANGE = re.compile(r"(\d{1,20})-(\d{1,20})")
_IDS = {"id": "task_id", "framework_id": "framework_id", "slave_id": "agent_id", "executor_id": "executor_id"}
_TASK_LISTS = ("completed_tasks", "unreachable_tasks", "queued_tasks", "tasks")


def is_state(document: Document) -> bool:
    return isinstance(document.get("frameworks"), list) and ("slaves" in document or "master_hostname" in document)


def converted(state: Document) -> Document:
    frameworks = {name: mappings(state.get(name)) for name in ("completed_frameworks", "frameworks")}
    holders = [
        holder
        for framework in (*frameworks["completed_frameworks"], *frameworks["frameworks"])
        for holder in (
            framework,
            *mappings(framework.get("completed_executors")),
            *mappings(framework.get("executors")),
        )
    ]
    tasks = {name: [_task(task) for holder in holders for task in mappings(holder.get(name))] for name in _TASK_LISTS}
    tasks["orphan_tasks"] = [_task(task) for task in mappings(state.get("orphan_tasks"))]
    # An agent's own state describes it at the top.
    agents = mappings(state["slaves"]) if "slaves" in state else [state | {"active": True}]
    return {
        "get_tasks": tasks,
        "get_agents": {"agents": [_agent(agent) for agent in agents]},
        "get_frameworks": {name: [_framework(found) for found in listed] for name, listed in frameworks.items()},
    }


def _kept(holder: Document, *names: str) -> Document:
    return {name: holder[name] for name in names if name in holder}


def _times(holder: Document) -> Document:
    seconds = {name: at for name in TIMES if isinstance(at := holder.get(name), int | float) and 0 < at < 2**40}
    return {name: {"nanoseconds": round(at * 1e6) * 1000} for name, at in seconds.items()}


def _task(task: Document) -> Document:
    role = {"allocation_info": {"role": task["role"]}} if text(task.get("role")) else {}
    held = [value | role for value in _values(task.get("resources")) if value.get("scalar") != {"value": 0}]
    return (
        {new: {"value": task[old]} for old, new in _IDS.items() if task.get(old)}
        | _kept(task, "name", "state", "statuses", "discovery", "container", "health_check", "user")
        | ({"labels": {"labels": task["labels"]}} if task.get("labels") else {})
        | {"resources": held}
    )


def _agent(agent: Document) -> Document:
    info = {
        "id": {"value": agent.get("id")},
        "resources": _values(agent.get("resources")),
        "attributes": _values(agent.get("attributes")),
    }
    return _kept(agent, "active", "pid", "version") | _times(agent) | {"agent_info": info | _kept(agent, "hostname")}


def _framework(framework: Document) -> Document:
    info = _kept(framework, "name", "user", "role", "roles", "hostname", "principal", "webui_url")
    return (
        _kept(framework, "active")
        | _times(framework)
        | {"framework_info": info | {"id": {"value": framework.get("id")}}}
    )


def _values(flat: object) -> list[Document]:
    """From `{"cpus": 1, "ports": "[1-2]", "disks": "{a, b}"}`."""
    return [{"name": name} | _value(value) for name, value in mapping(flat).items()]


def _value(value: object) -> Document:
    if not isinstance(value, str):
        return {"type": "SCALAR", "scalar": {"value": value}}
    if value.startswith("["):
        ranges = [{"begin": int(begin), "end": int(end)} for begin, end in _RANGE.findall(value)]
        return {"type": "RANGES", "ranges": {"range": ranges}}
    if value.startswith("{"):
        return {"type": "SET", "set": {"item": [item.strip() for item in value.strip("{}").split(",") if item.strip()]}}
    return {"type": "TEXT", "text": {"value": value}}
