"""Made-up claims, slices, rules and topologies. Times are seconds from a start."""

from datetime import UTC, datetime

from tests.support import payloads
from tests.support.payloads import START, condition, container, rfc, running, terminated

DRIVER = "gpu.example.com"
VIEWS = ("devices", "device_taints", "device_evictions", "topology_zones", "topology_resources")


def at(second):
    return None if second is None else datetime.fromtimestamp(START + second, UTC)


def _object(kind, api, version, name, second, change, metadata=None, **fields):
    event = payloads.kubernetes(kind, version, name, second, change, metadata, **fields)
    event["object"]["apiVersion"] = api
    return event


def pod(name="p", placed=10, ended=None, evicted=False):
    conditions = [condition("PodScheduled", placed)]
    if evicted:
        conditions.append(condition("DisruptionTarget", ended, reason="DeletionByDeviceTaintManager"))
    if ended is None:
        return payloads.pod(100, placed, "Running", container(running(placed)), name=name, conditions=conditions)
    done = container(terminated(placed, ended, 143 if evicted else 0))
    phase, deleted = ("Failed", ended) if evicted else ("Succeeded", None)
    return payloads.pod(101, ended, phase, done, name=name, conditions=conditions, deleted=deleted)


def result(device="gpu-0", request="gpu", **fields):
    return {"request": request, "driver": DRIVER, "pool": "one", "device": device, **fields}


def claim(*results, version=20, second=10, name="c", pods=("p",), config=(), requests=(), change="MODIFIED"):
    consumers = [{"resource": "pods", "name": each, "uid": f"{each}-uid"} for each in pods]
    status = {"allocation": {"devices": {"results": results, "config": config}}, "reservedFor": consumers}
    spec = {"devices": {"requests": requests}}
    fields = {"spec": spec, "status": status if results else {}}
    return _object("ResourceClaim", "resource.k8s.io/v1", version, name, second, change, **fields)


def taint(second, key="broken", value="ecc", effect="NoExecute"):
    return {"key": key, "value": value, "effect": effect, "timeAdded": rfc(second)}


def device(name="gpu-0", *taints, **attributes):
    return {"name": name, "taints": taints, "attributes": {key: {"string": text} for key, text in attributes.items()}}


def device_slice(version, second, *devices, name="s", generation=1, driver=DRIVER, change="MODIFIED"):
    spec = {"driver": driver, "pool": {"name": "one", "generation": generation}, "nodeName": "one", "devices": devices}
    return _object("ResourceSlice", "resource.k8s.io/v1", version, name, second, change, spec=spec)


def rule(version, second, tainting, selector, name="r", change="MODIFIED"):
    spec = {"taint": tainting, "deviceSelector": selector}
    return _object("DeviceTaintRule", "resource.k8s.io/v1alpha3", version, name, second, change, spec=spec)


def zone(name, free, **fields):
    resources = [{"name": key, "capacity": 8, "allocatable": "8", "available": amount} for key, amount in free.items()]
    return {"name": name, "type": "Node", "resources": resources, **fields}


def topology(version, second, *zones, change="MODIFIED", uid="first", **fields):
    kind, api = "NodeResourceTopology", "topology.node.k8s.io/v1alpha2"
    return _object(kind, api, version, "one", second, change, {"uid": uid}, zones=zones, **fields)


async def snapshot(history, cluster="test"):
    sql = "SELECT (to_jsonb(v) - 'cluster')::text FROM {} v WHERE cluster = $1"
    return {view: sorted(text for (text,) in await history.tuples(sql.format(view), cluster)) for view in VIEWS}
