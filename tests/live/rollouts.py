"""Plays rollouts on the real control plane, whose controllers do all but run the pods.

async with Workload(kubelet, "Deployment", "shop", namespace) as shop:
    await shop.break_and_undo()
"""

import asyncio
import contextlib

from listener.streams.tasks import end
from tests.support.waiting import until
from tools.lab.kubernetes import ApiError

GOOD, BAD = "shop:1", "shop:2"
ERROR = "KeyError: 'tax_region'"


class Workload:
    """A Deployment, StatefulSet or DaemonSet on one node. While it is entered, its pods are run and removed.

    A pod crashes, with `error` in its log, if `crashes` says so of its document. By default those of the image BAD do.
    """

    def __init__(self, kubelet, kind, name, namespace, *, replicas=2, error=ERROR, crashes=None, container=None):
        self.kind, self.name, self.namespace = kind, name, namespace
        self.path = f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s/{name}"
        self.crashed = []
        """The pods that have crashed so far."""
        self._kubelet, self._lab = kubelet, kubelet.lab
        self._replicas, self._error, self._container = replicas, error, container or {}
        self._crashes = crashes or (lambda pod: pod["spec"]["containers"][0]["image"] == BAD)
        self._pods = {}

    async def __aenter__(self):
        labels = {"app": self.name}
        pod = {
            "containers": [{"name": "main", "image": GOOD, **self._container}],
            "nodeSelector": {"kubernetes.io/hostname": self._kubelet.name},
        }
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        if self.kind != "DaemonSet":
            spec["replicas"] = self._replicas
        metadata = {"name": self.name, "namespace": self.namespace}
        await self._lab.create({"apiVersion": "apps/v1", "kind": self.kind, "metadata": metadata, "spec": spec})
        self._player = asyncio.create_task(self._play())
        await self.settled()
        # The times of pods are whole seconds. A change is suspected only if the pods before it are seen to have served.
        await asyncio.sleep(2)
        return self

    async def __aexit__(self, *_):
        await end([self._player])

    async def break_and_undo(self, *, past_deadline=False):
        """Version 2 crashes, and version 3 brings version 1 back."""
        await self.roll_out_bad(past_deadline=past_deadline)
        await self.undo()
        await self.remove_crashed()
        await self.settled()

    async def roll_out(self, image, **spec):
        template = {"spec": {"containers": [{"name": "main", "image": image}]}}
        change = {"spec": {"template": template, **spec}}
        await self._lab.call("PATCH", self.path, change, "application/strategic-merge-patch+json")

    async def roll_out_bad(self, *, past_deadline=False):
        """Returns once a pod has crashed. Only a Deployment has a deadline to wait for."""
        before = len(self.crashed)
        await self.roll_out(BAD, **({"progressDeadlineSeconds": 2} if past_deadline else {}))
        await self._until(lambda _: len(self.crashed) > before)
        if past_deadline:
            await self._until(lambda status: "ProgressDeadlineExceeded" in str(status["conditions"]))

    async def undo(self):
        """As `kubectl rollout undo` does: it writes the earlier template, and nothing marks that as a rollback."""
        await self.roll_out(GOOD, **({"progressDeadlineSeconds": 600} if self.kind == "Deployment" else {}))
        await self._until(lambda _: True)

    async def remove_crashed(self):
        """A StatefulSet waits for ever for a pod that was never ready, so someone has to delete it."""
        if self.kind == "StatefulSet":
            await self._lab.delete(self.crashed[-1].path)

    async def settled(self):
        """Wait until every pod is of the newest version, and available."""
        counts = ("replicas", "updatedReplicas", "availableReplicas")
        if self.kind == "DaemonSet":
            counts = ("currentNumberScheduled", "updatedNumberScheduled", "numberAvailable")
        wanted = 1 if self.kind == "DaemonSet" else self._replicas
        await self._until(lambda status: all(status.get(name) == wanted for name in counts))

    async def _until(self, holds):
        async def reached():
            if self._player.done():
                self._player.result()
            workload = await self._lab.get(self.path)
            status = workload["status"]
            return status.get("observedGeneration") == workload["metadata"]["generation"] and holds(status)

        await until(reached)

    async def _play(self):
        listing = f"/api/v1/namespaces/{self.namespace}/pods?labelSelector=app%3D{self.name}"
        while True:
            for document in (await self._lab.get(listing))["items"]:
                with contextlib.suppress(ApiError):  # A controller may remove a pod at any step.
                    await self._step(document)
            await asyncio.sleep(0.1)

    async def _step(self, document):
        uid = document["metadata"]["uid"]
        if uid not in self._pods:
            pod = self._pods[uid] = await self._kubelet.admit(document)
            await (self._crash(pod) if self._crashes(document) else pod.start())
        elif "deletionTimestamp" in document["metadata"]:
            await self._pods[uid].finish_deletion()

    async def _crash(self, pod):
        """Twice, in the second of its creation: too soon to be seen ready, and sooner than the good pods served."""
        pod.frozen_at = pod.document["metadata"]["creationTimestamp"]
        for _ in range(2):
            async with pod.unpublished():
                await pod.start()
                pod.write(f"starting\n{self._error}\n")
                await pod.exit(1)
        await pod.back_off()
        self.crashed.append(pod)
