"""Made-up objects in the schedulers' own shapes, for what no recording shows. Times are seconds from a start."""

from datetime import UTC, datetime

START = 1_800_000_000
LONG = 70


def rfc(second):
    return datetime.fromtimestamp(START + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def nanos(second):
    return round((START + second) * 1000) * 10**6


def frame(index, topic, item, operation="AllocationUpdated", **extra):
    event = {"Topic": topic, "Type": operation, "Index": index, "Payload": {topic: item, **extra}}
    return {"Index": index, "Events": [event]}


def task_event(second, kind, message="", fails=False, **details):
    texts = {name: str(value).lower() for name, value in details.items()}
    return {"Type": kind, "Time": nanos(second), "DisplayMessage": message, "FailsTask": fails, "Details": texts}


def task_state(*events, state="dead", failed=False):
    restarts = sum(event["Type"] == "Restarting" for event in events)
    finished = rfc(events[-1]["Time"] // 10**9 - START) if state == "dead" else None
    return {
        "State": state,
        "Failed": failed,
        "Restarts": restarts,
        "FinishedAt": finished,
        "Events": list(events[-10:]),
    }


def allocation(index, second, status, tasks=None, **fields):
    item = {
        "ID": "a1",
        "Name": "web.g[0]",
        "Namespace": "default",
        "JobID": "web",
        "TaskGroup": "g",
        "NodeID": "n1",
        "NodeName": "one",
        "CreateIndex": 11,
        "AllocModifyIndex": 11,
        "CreateTime": nanos(0),
        "DesiredStatus": "run",
        "ModifyIndex": index,
        "ModifyTime": nanos(second),
        "ClientStatus": status,
        "TaskStates": tasks,
    }
    return frame(index, "Allocation", item | fields)


def job(index, second, version=0, operation="JobRegistered", tasks=({"Name": "main"},), group_meta=None, **fields):
    item = {
        "ID": "web",
        "Namespace": "default",
        "Type": "batch",
        "Status": "running",
        "Version": version,
        "CreateIndex": 10,
        "ModifyIndex": index,
        "JobModifyIndex": index,
        "SubmitTime": nanos(second),
        "TaskGroups": [{"Name": "g", "Meta": group_meta, "Tasks": list(tasks)}],
    }
    return frame(index, "Job", item | fields, operation)


def long_nomad_life():
    """A crash loop beside a steady sidecar, under a job that is deployed again and again."""
    tasks = [
        {"Name": "main", "Config": {"image": "web:1"}},
        {"Name": "proxy", "Lifecycle": {"Hook": "prestart", "Sidecar": True}},
    ]
    documents, events = [job(10, 0, tasks=tasks)], []
    proxy = task_state(task_event(1, "Started"), state="running")
    for n in range(LONG):
        index, at, planned = 20 + 10 * n, 2 + 10 * n, 21 + 10 * min(n, LONG - 20)
        if n <= LONG - 20:
            documents.append(job(index, at, version=n + 1, tasks=tasks))
        events.append(task_event(at, "Started"))
        states = {"main": task_state(*events, state="running"), "proxy": proxy}
        documents.append(allocation(index + 1, at, "running", states, AllocModifyIndex=planned))
        events += [task_event(at + 3, "Terminated", exit_code=n % 5 + 1), task_event(at + 4, "Restarting")]
        states = {"main": task_state(*events, state="pending"), "proxy": proxy}
        documents.append(allocation(index + 2, at + 4, "pending", states, AllocModifyIndex=planned))
    return documents


def waiting(reason, message=None):
    return {"waiting": {"reason": reason, "message": message}}


def running(second):
    return {"running": {"startedAt": rfc(second)}}


def terminated(start, end, code, reason="Error", run=0):
    stage = {"startedAt": rfc(start), "finishedAt": rfc(end), "exitCode": code, "reason": reason}
    return {"terminated": stage | {"containerID": f"containerd://c{run}"}}


def container(state, last=None, restarts=0, name="main"):
    known = {"containerID": f"containerd://c{restarts}"} if last or "waiting" not in state else {}
    return {"name": name, "state": state, "lastState": last or {}, "restartCount": restarts, **known}


def condition(kind, second, status="True", reason=None, message=None):
    return {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": rfc(second)}


def kubernetes(kind, version, name, second=0, change="MODIFIED", metadata=None, **fields):
    own = {"name": name, "namespace": "ns", "uid": f"{name}-uid", "resourceVersion": str(version)}
    own |= {"creationTimestamp": rfc(0), "managedFields": [{"time": rfc(second)}]}
    api = {"Job": "batch/v1", "CronJob": "batch/v1", "ReplicaSet": "apps/v1"}.get(kind, "v1")
    return {"type": change, "object": {"kind": kind, "apiVersion": api, "metadata": own | (metadata or {}), **fields}}


def pod(version, second, phase, *containers, init=(), policy="Never", deleted=None, owner=None, name="p", **more):
    """`deleted` is when that was asked for; `change` and `metadata` go to the event, the rest into the status."""
    metadata = more.pop("metadata", {})
    if deleted is not None:
        metadata |= {"deletionTimestamp": rfc(deleted + 30), "deletionGracePeriodSeconds": 30}
    if owner:
        metadata["ownerReferences"] = [
            {"kind": owner[0], "name": owner[1], "uid": f"{owner[1]}-uid", "controller": True}
        ]
    spec = {"nodeName": "one", "restartPolicy": policy, "containers": [{"name": c["name"]} for c in containers]}
    spec["initContainers"] = [
        {"name": c["name"], "restartPolicy": "Always" if c["name"] == "proxy" else None} for c in init
    ]
    change = more.pop("change", "MODIFIED")
    status = {"phase": phase, "containerStatuses": list(containers), "initContainerStatuses": list(init), **more}
    return kubernetes("Pod", version, name, second, change, metadata, spec=spec, status=status)


def event(version, second, reason, message, first=None, about=("Pod", "p"), task="main"):
    involved = {"kind": about[0], "name": about[1], "uid": f"{about[1]}-uid", "namespace": "ns"}
    involved["fieldPath"] = task and f"spec.containers{{{task}}}"
    times = {"firstTimestamp": rfc(second if first is None else first), "lastTimestamp": rfc(second)}
    return kubernetes(
        "Event", version, reason, second, involvedObject=involved, reason=reason, message=message, **times
    )


def node(version, second, ready):
    return kubernetes("Node", version, "one", second, status={"conditions": [condition("Ready", second, ready)]})


def long_pod_life():
    """A crash loop in which a probe kills every third run, some runs go unseen, and the node falls silent twice."""
    documents = [node(1, -50, "Unknown"), node(2, -5, "True"), pod(3, 0, "Pending", container(waiting("ErrImagePull")))]
    last = None
    for n in range(LONG + 10):
        version, at = 10 + 10 * n, 2 + 10 * n
        ended = terminated(at, at + 5, 137, run=n)
        if n in (20, 40):
            documents += [node(version + 5, at + 1, "Unknown"), node(version + 6, at + 2, "True")]
        if n % 11 not in (5, 6):
            documents.append(pod(version, at, "Running", container(running(at), last, n), policy="Always"))
        if n % 3 == 0:
            documents.append(event(version + 1, at + 4, "Killing", "Container main failed liveness probe", first=6))
        if n % 11 not in (4, 5, 6):
            stuck = container(waiting("CrashLoopBackOff"), ended, n)
            documents.append(pod(version + 2, at + 5, "Running", stuck, policy="Always"))
        last = ended
    return documents
