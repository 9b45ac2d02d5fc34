"""Operator events for what no capture shows, shaped as the master's source builds them."""

T = 1_700_000_000
FRAMEWORK, AGENT = "f-0000", "a-S0"


def scalar(name, value, **more):
    return {"name": name, "type": "SCALAR", "scalar": {"value": value}, **more}


def agent(agent_id=AGENT, port=5051, **more):
    info = {"id": {"value": agent_id}, "hostname": "127.0.0.1", "port": port, "resources": [scalar("cpus", 8)]}
    return {"agent_info": info, "active": True, "registered_time": {"nanoseconds": (T - 100) * 10**9}, **more}


def framework(framework_id=FRAMEWORK, name="marathon"):
    return {"framework_info": {"id": {"value": framework_id}, "name": name}, "active": True}


def status(task_id, state, second, *, container="c1", group=None, reason=None, **more):
    found = {"task_id": {"value": task_id}, "state": f"TASK_{state}", "timestamp": T + second, **more}
    if container:
        parent = {"parent": {"value": group}} if group else {}
        found["container_status"] = {"container_id": {"value": container, **parent}}
    return found | ({"reason": f"REASON_{reason}"} if reason else {})


def task(task_id, *statuses, agent_id=AGENT, framework_id=FRAMEWORK, **more):
    return {
        "name": task_id,
        "task_id": {"value": task_id},
        "framework_id": {"value": framework_id},
        "agent_id": {"value": agent_id},
        "state": statuses[-1]["state"] if statuses else "TASK_STAGING",
        "resources": [scalar("cpus", 0.5), scalar("mem", 128)],
        **({"statuses": list(statuses)} if statuses else {}),
        **more,
    }


def running(task_id, second=0, **more):
    return task(task_id, status(task_id, "RUNNING", second), **more)


def subscribed(*tasks, agents=None, frameworks=None, recovered=(), **lists):
    state = {
        "get_tasks": {"tasks": list(tasks), **lists},
        "get_agents": {"agents": [agent()] if agents is None else agents, "recovered_agents": list(recovered)},
        "get_frameworks": {"frameworks": [framework()] if frameworks is None else frameworks},
    }
    return {"type": "SUBSCRIBED", "subscribed": {"get_state": state, "heartbeat_interval_seconds": 15}}


def event(name, **body):
    return {"type": name, name.lower(): body}


def added(found):
    return event("TASK_ADDED", task=found)


def updated(task_id, state, second, *, latest=None, framework_id=FRAMEWORK, **more):
    found = status(task_id, state, second, **more)
    return event("TASK_UPDATED", framework_id={"value": framework_id}, status=found, state=f"TASK_{latest or state}")


def life(task_id, start, end, state="FINISHED", *, container="c1", **last):
    return [
        added(task(task_id)),
        updated(task_id, "RUNNING", start, container=container),
        updated(task_id, state, end, container=container, **last),
    ]
