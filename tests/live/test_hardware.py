"""Device taints on a real apiserver, scheduler and controller manager, and a topology CRD that comes and goes."""

import asyncio
import time
from datetime import datetime

import pytest

from tests.analysis.asking import why
from tests.live.support import expect, following
from tests.sources.kubernetes import follower_support
from tests.sources.kubernetes.test_follower import TOPOLOGIES
from tests.support.waiting import until

API = "resource.k8s.io/v1"
KEY = "example.com/unhealthy"
LONGEST = 5


def tolerating(seconds=None, **fields):
    return {"key": KEY, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds, **fields}


# The tolerations that the test writes into each allocation. The real scheduler allocates those in SCHEDULED.
WRITTEN = {
    "none": [],
    "exists": [tolerating()],
    "equal": [tolerating(operator="Equal", value="ecc")],
    "no-operator": [tolerating(operator=None, value="ecc")],
    "other-value": [tolerating(operator="Equal", value="heat")],
    "no-value": [tolerating(operator="Equal")],
    "other-key": [tolerating(key="example.com/other")],
    "no-key": [tolerating(key=None)],
    "no-key-timed": [tolerating(3, key=None)],
    "no-effect": [tolerating(effect=None)],
    "no-schedule": [tolerating(effect="NoSchedule")],
    "zero": [tolerating(0)],
    "negative": [tolerating(-30)],
    "positive": [tolerating(LONGEST)],
    "shortest": [tolerating(60), tolerating(3)],
    "timed-and-not": [tolerating(1), tolerating()],
    "by-rule": [tolerating(3)],
    "lifted": [tolerating(LONGEST)],
    "soft-taint": [],
}
SCHEDULED = {"scheduled": [], "dropped": [tolerating()]}
SURVIVORS = {"exists", "equal", "no-operator", "no-key", "timed-and-not", "lifted", "soft-taint"}
BY_RULE = ("by-rule", "lifted")


async def start_pod(kubelet, namespace, driver, name, tolerations):
    lab = kubelet.lab
    selectors = [{"cel": {"expression": f'device.attributes["{driver}"].model == "{name}"'}}]
    request = {
        "name": "gpu",
        "exactly": {"deviceClassName": driver, "selectors": selectors, "tolerations": tolerations},
    }
    claims = f"/apis/{API}/namespaces/{namespace}/resourceclaims"
    metadata = {"name": name, "finalizers": ["resource.kubernetes.io/delete-protection"] * (name in WRITTEN)}
    await lab.post(claims, {"metadata": metadata, "spec": {"devices": {"requests": [request]}}})
    if name in WRITTEN:
        result = {"request": "gpu", "driver": driver, "pool": kubelet.name, "device": name, "tolerations": tolerations}
        await lab.merge(f"{claims}/{name}/status", {"status": {"allocation": {"devices": {"results": [result]}}}})
    spec = {
        "restartPolicy": "Never",
        "nodeSelector": {"lab": kubelet.name},
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        "containers": [{"name": "main", "image": "busybox:1", "resources": {"claims": [{"name": "gpu"}]}}],
    }
    pods = f"/api/v1/namespaces/{namespace}/pods"
    await lab.post(pods, {"metadata": {"name": name}, "spec": spec})

    async def bound():
        pod = await lab.get(f"{pods}/{name}")
        return pod["spec"].get("nodeName") and pod

    pod = await kubelet.admit(await until(bound))
    await pod.start()
    return pod


@pytest.mark.slow
async def test_evict_at_predicts_which_pods_a_taint_evicts_and_when(
    alloclog, history, kubernetes, kubelet, namespace, record_property
):
    driver, names = f"gpu.{namespace}.example.com", [*WRITTEN, *SCHEDULED]
    alloclog.start("--kubeconfig", kubernetes.reader_kubeconfig)
    await kubernetes.merge(f"/api/v1/nodes/{kubelet.name}", {"metadata": {"labels": {"lab": kubelet.name}}})
    await kubernetes.post(f"/apis/{API}/deviceclasses", {"metadata": {"name": driver}, "spec": {}})
    devices = [{"name": name, "attributes": {"model": {"string": name}}} for name in names]
    pool = {"name": kubelet.name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": kubelet.name, "pool": pool, "devices": devices}
    await kubernetes.post(f"/apis/{API}/resourceslices", {"metadata": {"name": namespace}, "spec": spec})
    starts = (start_pod(kubelet, namespace, driver, *case) for case in (WRITTEN | SCHEDULED).items())
    pods = dict(zip(names, await asyncio.gather(*starts), strict=True))
    await following(alloclog, "pods", "resourceclaims", "resourceslices", "devicetaintrules")
    await expect(alloclog, "SELECT count(*) FROM devices WHERE driver = $1", driver, rows=[(len(names),)])

    taint = {"key": KEY, "value": "ecc", "effect": "NoExecute"}
    for device in devices:
        effect = "NoSchedule" if device["name"] == "soft-taint" else "NoExecute"
        device["taints"] = [] if device["name"] in BY_RULE else [taint | {"effect": effect}]
    await kubernetes.merge(f"/apis/{API}/resourceslices/{namespace}", {"spec": {"devices": devices}})
    rules = "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
    for name in BY_RULE:
        rule = {"deviceSelector": {"driver": driver, "device": name}, "taint": taint}
        await kubernetes.post(rules, {"metadata": {"name": f"{namespace}-{name}"}, "spec": rule})
    await kubernetes.delete(f"{rules}/{namespace}-lifted")

    # That nothing happens to the survivors can only be seen by waiting.
    evicted, quiet_until = {}, time.monotonic() + LONGEST + 2
    async with asyncio.timeout(60):
        while time.monotonic() < quiet_until or not evicted.keys() >= pods.keys() - SURVIVORS:
            for item in (await kubernetes.get(f"/api/v1/namespaces/{namespace}/pods"))["items"]:
                if "deletionTimestamp" in item["metadata"]:
                    marks = [c for c in item["status"]["conditions"] if c["type"] == "DisruptionTarget"]
                    evicted[item["metadata"]["name"]] = datetime.fromisoformat(marks[0]["lastTransitionTime"])
            await asyncio.sleep(0.2)
    assert evicted.keys() == pods.keys() - SURVIVORS

    await asyncio.gather(*(pods[name].finish_deletion() for name in evicted))
    ended = "SELECT count(*) FROM allocations WHERE namespace = $1 AND cause = 'device_taint' AND state = 'stopped'"
    await expect(alloclog, ended, namespace, rows=[(len(evicted),)])
    sql = "SELECT device, evict_at FROM device_evictions WHERE driver = $1 AND evict_at IS NOT NULL"
    predicted = dict(await history.tuples(sql, driver))
    assert predicted.keys() == evicted.keys()
    errors = {name: (evicted[name] - predicted[name]).total_seconds() for name in evicted}
    record_property("errors", errors)
    assert {name: error for name, error in errors.items() if abs(error) > 2} == {}

    reasons = {"dropped": "dropped", "positive": "expired", "no-effect": "other_effect", "other-value": "other_value"}
    for name, reason in (reasons | {"scheduled": "no_toleration"}).items():
        eviction = (await why(history, pods[name].uid)).eviction
        assert (eviction.device, eviction.key, eviction.reason) == (name, KEY, reason)
    told = alloclog.json("why", pods["dropped"].uid)
    assert told["eviction"]["dropped_toleration"] == {"key": KEY, "operator": "Exists", "effect": "NoExecute"}
    assert "1.34.3" in told["next_step"]


async def test_zones_are_recorded_while_their_crd_exists(history, kubernetes):
    stream, path = "noderesourcetopologies", "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
    definition = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{TOPOLOGIES['metadata']['name']}"

    def zones(free):
        cpu = {"name": "cpu", "capacity": 8, "allocatable": "7500m", "available": free}
        return {"zones": [{"name": "node-0", "type": "Node", "resources": [cpu]}]}

    async with follower_support.recording(kubernetes.reader_kubeconfig, timing=follower_support.UNBROKEN) as feed:
        await follower_support.problem(feed, stream, "has no")
        await kubernetes.create(TOPOLOGIES)
        await follower_support.connected(feed, stream)
        topology = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
        await kubernetes.post(path, {**topology, "metadata": {"name": "numa"}, **zones(7)})
        await kubernetes.merge(f"{path}/numa", zones("3"))
        await kubernetes.delete(definition)
        await follower_support.problem(feed, stream, "has no")
    await history.store("kubernetes", feed.revisions("NodeResourceTopology"))
    sql = "SELECT allocatable, available, valid_to IS NOT NULL FROM topology_resources ORDER BY valid_from"
    assert await history.tuples(sql) == [(7.5, 7, True), (7.5, 3, True)]
