"""Pods, allocations and nodes with resources. Times are hours from a midnight that is past."""

from tests.analysis.reports import made_up
from tests.support import payloads as p

GIB = 2**30


def at(hour):
    return made_up.at(round(hour * 3600))


def moment(hour):
    return made_up.moment(round(hour * 3600))


def asks(name="main", limits=None, sidecar=False, **requests):
    container = {"name": name, "resources": {"requests": requests, "limits": limits or {}}}
    return container | ({"restartPolicy": "Always"} if sidecar else {})


def pod(version, hour, *containers, name="p", born=0, code=None, spec=None, status=None, **metadata):
    """Placed and started when it was born. With an exit code, it ends at this hour."""
    state = p.running(at(born)) if code is None else p.terminated(at(born), at(hour), code)
    status = {
        "phase": "Running" if code is None else "Failed" if code else "Succeeded",
        "containerStatuses": [p.container(state, name=each["name"]) for each in containers],
    } | (status or {})
    spec = {"nodeName": "one", "restartPolicy": "Never", "containers": list(containers)} | (spec or {})
    metadata["creationTimestamp"] = p.rfc(at(born))
    return p.kubernetes("Pod", version, name, at(hour), metadata=metadata, spec=spec, status=status)


def resizing(version, hour, generation, asked, admitted, applied, pending=None):
    """A pod's CPU, as the spec and the kubelet have it."""
    reported = p.container(p.running(at(0)))
    reported |= {"allocatedResources": {"cpu": admitted, "memory": "1Gi"}} | asks(cpu=applied, memory="1Gi")
    conditions = [p.condition("PodResizePending", at(hour), reason=pending)] if pending else []
    status = {"containerStatuses": [reported], "conditions": conditions}
    return pod(version, hour, asks(cpu=asked, memory="1Gi"), status=status, generation=generation)


def node(version, hour, ready="True", since=0, change="MODIFIED", capacity=None, **allocatable):
    status = {"conditions": [p.condition("Ready", at(since), ready)], "allocatable": allocatable}
    status["capacity"] = allocatable | (capacity or {})
    return p.kubernetes("Node", version, "one", at(hour), change, {"creationTimestamp": p.rfc(at(0))}, status=status)


def task(mhz, megabytes, most=0, cores=None, **more):
    memory = {"MemoryMB": megabytes, "MemoryMaxMB": most}
    return {"Cpu": {"CpuShares": mhz, "ReservedCores": cores}, "Memory": memory, **more}


def allocation(index, hour, status, tasks, shared=None, lifecycles=None, **fields):
    allocated = {"Tasks": tasks, "Shared": shared, "TaskLifecycles": lifecycles}
    return p.allocation(index, at(hour), status, CreateTime=p.nanos(at(0)), AllocatedResources=allocated, **fields)


def client(index, hour, mhz, cores, reserved=None, **more):
    has = {"Cpu": {"CpuShares": mhz, "TotalCpuCores": cores}, "Memory": {"MemoryMB": 8192}, **more}
    item = {"ID": "n1", "Name": "one", "Datacenter": "dc", "Status": "ready", "Meta": {}, "ModifyIndex": index}
    item |= {"StatusUpdatedAt": p.START + at(hour), "NodeResources": has, "ReservedResources": reserved}
    return p.frame(index, "Node", item, "NodeRegistration")


def device_object(kind, version, hour, name, **fields):
    document = p.kubernetes(kind, version, name, at(hour), metadata={"creationTimestamp": p.rfc(at(0))}, **fields)
    document["object"]["apiVersion"] = "resource.k8s.io/v1"
    return document


def claim(version, hour, name, device, *pods):
    result = {"request": "gpu", "driver": "gpu.example.com", "pool": "one", "device": device}
    users = [{"resource": "pods", "name": each, "uid": f"{each}-uid"} for each in pods]
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": users}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}]}}
    return device_object("ResourceClaim", version, hour, name, spec=spec, status=status)


def device_slice(version, hour, *devices):
    spec = {"driver": "gpu.example.com", "nodeName": "one", "pool": {"name": "one", "generation": 1}}
    return device_object("ResourceSlice", version, hour, "s", spec=spec | {"devices": [{"name": d} for d in devices]})
