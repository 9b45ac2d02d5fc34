"""Waiting for rows, and work for the real controllers."""

import asyncio
import time

from tests.support.waiting import until


async def expect(alloclog, query, *arguments, rows, timeout=60):
    """Wait until the query gives exactly these rows, as tuples."""
    deadline = time.monotonic() + timeout
    while (found := [tuple(row.values()) for row in await alloclog.rows(query, *arguments) or ()]) != rows:
        assert time.monotonic() < deadline, f"{query}\n  gives {found}\n  and not {rows}"
        await asyncio.sleep(0.1)


async def following(alloclog, *streams):
    """Wait until the first listing of each stream is stored."""
    query = "SELECT count(DISTINCT stream) FROM coverage WHERE stream = ANY($1)"
    await expect(alloclog, query, streams, rows=[(len(streams),)])


async def collect(nomad, job, namespace="default"):
    """Wait until Nomad has forgotten a job that has ended."""

    async def forgotten():
        await nomad.collect_garbage()
        stubs = await nomad.get("/v1/allocations", namespace=namespace)
        jobs = await nomad.get("/v1/jobs", namespace=namespace)
        return job not in [stub["JobID"] for stub in stubs] + [stub["ID"] for stub in jobs]

    await until(forgotten)


def template(kubelet, restart_policy="Never", **container):
    containers = [{"name": "main", "image": "busybox:1", **container}]
    spec = {"nodeName": kubelet.name, "restartPolicy": restart_policy, "containers": containers}
    return {"metadata": {"labels": {"app": "test"}}, "spec": spec}


async def create(kubernetes, kind, name, namespace, **spec):
    version = "apps/v1" if kind == "Deployment" else "batch/v1"
    metadata = {"name": name, "namespace": namespace}
    return await kubernetes.create({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})


async def pods_in(kubernetes, namespace):
    return (await kubernetes.get(f"/api/v1/namespaces/{namespace}/pods"))["items"]


async def next_pod(kubelet, namespace):
    """Take on the next pod that a controller creates."""

    async def new():
        pods = await pods_in(kubelet.lab, namespace)
        untouched = (pod for pod in pods if "containerStatuses" not in pod["status"])
        return next(untouched, None)

    return await kubelet.admit(await until(new))


async def asked_to_go(pod, kubernetes):
    async def asked():
        return "deletionTimestamp" in (await kubernetes.get(pod.path))["metadata"]

    await until(asked)


async def emptied(kubernetes, namespace):
    async def empty():
        return not await pods_in(kubernetes, namespace)

    await until(empty)
