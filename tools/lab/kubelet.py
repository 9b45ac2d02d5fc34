"""Plays a kubelet: writes the statuses that a real one was recorded writing, and serves logs. Nothing is run."""

import asyncio
import contextlib
import secrets
import ssl
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from aiohttp import web

from listener.streams.tasks import end
from tools.lab.kubernetes import ApiError, KubernetesLab
from tools.lab.processes import free_port

Document = dict[str, Any]

_STATUSES = {
    "initContainers": "initContainerStatuses",
    "containers": "containerStatuses",
    "ephemeralContainers": "ephemeralContainerStatuses",
}
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def _now(*, precise: bool = False) -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ" if precise else "%Y-%m-%dT%H:%M:%SZ")


def _container(name: str, **fields: object) -> Document:
    return {"name": name, "image": "busybox:1", **fields}


class Kubelet:
    """One node. While entered, it renews its Lease and answers for logs."""

    def __init__(self, lab: KubernetesLab, name: str = "node-1") -> None:
        self.lab = lab
        self.name = name
        self.beating = True
        """Set it to False, and the controllers will find the node dead."""
        self.pods: dict[tuple[str, str], Pod] = {}
        self._port = free_port()
        self._running = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.register()
        issued = self.lab.authority.server(f"kubelet-{self.name}")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(issued.certificate, issued.key)
        application = web.Application()
        application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._serve_log)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        self._running.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=tls).start()
        self._running.push_async_callback(end, [asyncio.create_task(self._beat())])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._running.aclose()

    async def register(self) -> None:
        """Create the node. Entering does this; do it again after a wipe."""
        resources = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "1000"}
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": _now()}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{**ready, "lastHeartbeatTime": _now()}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
        }
        metadata = {"name": self.name, "labels": {"kubernetes.io/hostname": self.name}}
        node = await self.lab.post("/api/v1/nodes", {"metadata": metadata, "status": status})
        owner = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": node["metadata"]["uid"]}
        # Without a renewTime from the start, the node controller ignores renewals.
        lease = {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": _now(precise=True)}
        await self.lab.post(_LEASES, {"metadata": {"name": self.name, "ownerReferences": [owner]}, "spec": lease})

    async def create_pod(
        self,
        name: str,
        namespace: str = "default",
        *,
        containers: Sequence[str] = ("main",),
        init: Sequence[str] = (),
        sidecars: Sequence[str] = (),
        restart_policy: str = "Never",
        metadata: Document | None = None,
        spec: Document | None = None,
    ) -> "Pod":
        """A pod on this node, with its containers waiting. `metadata` and `spec` add or replace fields."""
        first = [*(_container(sidecar, restartPolicy="Always") for sidecar in sidecars), *map(_container, init)]
        usual = {
            "nodeName": self.name,
            "restartPolicy": restart_policy,
            "initContainers": first,
            "containers": [*map(_container, containers)],
        }
        manifest = {"metadata": {"name": name, **(metadata or {})}, "spec": usual | (spec or {})}
        return await self.admit(await self.lab.post(f"/api/v1/namespaces/{namespace}/pods", manifest))

    async def admit(self, document: Document) -> "Pod":
        """Take on a pod that someone else created, and bind it here if no scheduler has placed it."""
        pod = Pod(self, document)
        if not (await self.lab.get(pod.path))["spec"].get("nodeName"):
            try:
                await self.lab.post(
                    f"{pod.path}/binding", {"metadata": {"name": pod.name}, "target": {"name": self.name}}
                )
            except ApiError as error:
                if error.status != 409:
                    raise
        self.pods[pod.namespace, pod.name] = pod
        await pod.publish()
        return pod

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(10)
            if self.beating:
                with contextlib.suppress(OSError):
                    await self.lab.merge(f"{_LEASES}/{self.name}", {"spec": {"renewTime": _now(precise=True)}})

    async def _serve_log(self, request: web.Request) -> web.Response:
        pod = self.pods.get((request.match_info["namespace"], request.match_info["pod"]))
        if pod is None:
            raise web.HTTPNotFound(text="pod does not exist")
        status = pod.statuses[request.match_info["container"]]
        if request.query.get("previous") == "true":
            container_id = status["lastState"].get("terminated", {}).get("containerID")
        else:
            container_id = status.get("containerID")
        if container_id is None:
            raise web.HTTPBadRequest(text="container not found")
        if container_id not in pod.logs:
            return web.Response(text=f"unable to retrieve container logs for {container_id}")
        lines = pod.logs[container_id][-int(request.query.get("tailLines", 0)) :]
        stamped = request.query.get("timestamps") == "true"
        return web.Response(text="".join(f"{at} {line}" if stamped else line for at, line in lines))


class Pod:
    """Each step publishes one status; phase and conditions follow from the containers."""

    def __init__(self, kubelet: Kubelet, document: Document) -> None:
        self.uid: str = document["metadata"]["uid"]
        self.name: str = document["metadata"]["name"]
        self.namespace: str = document["metadata"]["namespace"]
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.document = document
        """As the apiserver returned it after the last step."""
        self.statuses: dict[str, Document] = {}
        self.logs: dict[str, list[tuple[str, str]]] = {}
        """Times and lines, by container id."""
        self.frozen_at: str | None = None
        """While it is set, containers start, write and end at this time, however slow the machine is."""
        self._kubelet = kubelet
        self._lab = kubelet.lab
        self._spec: Document = document["spec"]
        self._started_at = _now()
        self._ending = False
        self._held = False
        reason = "PodInitializing" if self._spec.get("initContainers") else "ContainerCreating"
        for field in _STATUSES:
            for container in self._spec.get(field, []):
                self._add(container, reason)

    def run_id(self, container: str = "main") -> str:
        """alloclog's id for the container's latest run."""
        return f"{self.uid}/{container}/{self.statuses[container]['containerID'].partition('://')[2][:12]}"

    def write(self, text: str, container: str = "main") -> None:
        """Add to the log of the container's latest run."""
        at, lines = self.frozen_at or _now(precise=True), text.splitlines(keepends=True)
        self.logs[self.statuses[container]["containerID"]] += [(at, line) for line in lines]

    async def start(self, container: str = "main") -> str:
        """Start a container, or restart one that has exited. Returns the run's id."""
        status = self.statuses[container]
        if "terminated" in status["state"]:
            status["lastState"] = status["state"]
        status["restartCount"] += "containerID" in status
        status["containerID"] = f"containerd://{secrets.token_hex(32)}"
        running = {"startedAt": self.frozen_at or _now()}
        status.update(state={"running": running}, started=True, ready=container not in self._inits())
        self.logs[status["containerID"]] = []
        await self.publish()
        return self.run_id(container)

    restart = start

    async def exit(
        self, code: int = 0, reason: str | None = None, *, container: str = "main", message: str | None = None
    ) -> None:
        """End a running container. If that ends the pod, its sidecars and then its phase follow, as real ones do."""
        self._terminate(container, code, reason, message)
        if self._phase() in ("Succeeded", "Failed"):
            await self.publish(phase=self.document["status"]["phase"])
            self._terminate_all(143)
        await self.publish()

    async def back_off(self, container: str = "main") -> None:
        """Hold an exited container in CrashLoopBackOff."""
        message = f"back-off 10s restarting failed container={container} pod={self.name}_{self.namespace}({self.uid})"
        await self.wait("CrashLoopBackOff", message, container=container)

    async def wait(self, reason: str, message: str = "", *, container: str = "main") -> None:
        """Hold a container that is not running, as for ImagePullBackOff."""
        status = self.statuses[container]
        if "terminated" in status["state"]:
            status["lastState"] = status["state"]
        status["state"] = {"waiting": {"reason": reason, "message": message}}
        await self.publish()

    async def debug(self, container: str = "debugger") -> str:
        """Add an ephemeral container and start it."""
        self._spec.setdefault("ephemeralContainers", []).append(_container(container))
        change = {"spec": {"ephemeralContainers": [_container(container)]}}
        await self._lab.call(
            "PATCH", f"{self.path}/ephemeralcontainers", change, "application/strategic-merge-patch+json"
        )
        self._add(_container(container), "ContainerCreating")
        return await self.start(container)

    async def event(self, reason: str, message: str, *, container: str = "main", warning: bool = True) -> Any:
        subject = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "namespace": self.namespace, "uid": self.uid}
        event = {
            "metadata": {"name": f"{self.name}.{secrets.token_hex(8)}"},
            "involvedObject": {**subject, "fieldPath": f"spec.containers{{{container}}}"},
            "source": {"component": "kubelet", "host": self._kubelet.name},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
        }
        return await self._lab.post(f"/api/v1/namespaces/{self.namespace}/events", event)

    async def delete(self, code: int = 143) -> None:
        """Both halves of a deletion: someone's request, and the kubelet's part."""
        await self._lab.delete(self.path)
        await self.finish_deletion(code)

    async def finish_deletion(self, code: int = 143) -> None:
        """Stop what still runs with this exit code, publish the last status, and remove the pod."""
        self._ending = True
        self._terminate_all(code)
        for status in self.statuses.values():
            if "waiting" in status["state"]:
                unknown = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
                status["state"] = status["lastState"] or unknown
            status["lastState"] = {}
        try:
            await self.publish()
            await self._lab.delete(self.path, grace=0)
        except ApiError as error:
            if error.status != 404:  # A pod that has ended is removed without waiting for its kubelet.
                raise
        self._kubelet.pods.pop((self.namespace, self.name), None)

    @contextlib.asynccontextmanager
    async def unpublished(self) -> AsyncIterator[None]:
        """Steps taken inside reach the apiserver as one, as when the kubelet was out of contact."""
        self._held = True
        try:
            yield
        finally:
            self._held = False
        await self.publish()

    async def publish(self, **fields: object) -> None:
        """Write the status. `fields` add or replace its own, as in `phase="Failed", reason="Evicted"`."""
        if self._held:
            return
        status = {
            "phase": self._phase(),
            "conditions": self._conditions(),
            "startTime": self._started_at,
            "hostIP": "127.0.0.1",
            "podIP": "127.0.0.1",
            **{listed: self._of(field) for field, listed in _STATUSES.items()},
            **fields,
        }
        # A strategic merge keeps the conditions of other writers, such as PodScheduled and DisruptionTarget.
        change = {"metadata": {"uid": self.uid}, "status": status}
        self.document = await self._lab.call(
            "PATCH", f"{self.path}/status", change, "application/strategic-merge-patch+json"
        )

    def _add(self, container: Document, reason: str) -> None:
        self.statuses[container["name"]] = {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "state": {"waiting": {"reason": reason}},
            "lastState": {},
            "restartCount": 0,
            "ready": False,
            "started": False,
        }

    def _of(self, field: str) -> list[Document]:
        return [self.statuses[container["name"]] for container in self._spec.get(field, [])]

    def _inits(self) -> list[str]:
        return [each["name"] for each in self._spec.get("initContainers", []) if "restartPolicy" not in each]

    def _exit_code(self, container: str) -> int | None:
        code: int | None = self.statuses[container]["state"].get("terminated", {}).get("exitCode")
        return code

    def _terminate(self, container: str, code: int, reason: str | None = None, message: str | None = None) -> None:
        status = self.statuses[container]
        ended = {
            "exitCode": code,
            "reason": reason or ("Error" if code else "Completed"),
            "message": message,
            "startedAt": status["state"]["running"]["startedAt"],
            "finishedAt": self.frozen_at or _now(),
            "containerID": status["containerID"],
        }
        status.update(state={"terminated": ended}, started=False, ready=container in self._inits() and not code)

    def _terminate_all(self, code: int) -> None:
        for name, status in self.statuses.items():
            if "running" in status["state"]:
                self._terminate(name, code)

    def _phase(self) -> str:
        policy = "Never" if self._ending else self._spec["restartPolicy"]
        if policy == "Never" and any(map(self._exit_code, self._inits())):
            return "Failed"
        mains = self._of("containers")
        codes = [self._exit_code(status["name"]) for status in mains]
        if None not in codes and policy != "Always" and not any(codes):
            return "Succeeded"
        if None not in codes and policy == "Never":
            return "Failed"
        return "Running" if all("containerID" in status for status in mains) else "Pending"

    def _conditions(self) -> list[Document]:
        ready = all(status["ready"] for status in self._of("containers"))
        unready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(self._phase(), "ContainersNotReady")
        initialized = all(self._exit_code(name) == 0 for name in self._inits())
        known = {each["type"]: each for each in self.document["status"].get("conditions", [])}
        conditions = []
        for kind, holds, reason in (
            ("PodScheduled", True, None),
            ("Initialized", initialized, "ContainersNotInitialized"),
            ("ContainersReady", ready, unready),
            ("Ready", ready, unready),
        ):
            before = known.get(kind, {})
            since = before["lastTransitionTime"] if before.get("status") == str(holds) else _now()
            conditions.append(
                {"type": kind, "status": str(holds), "reason": None if holds else reason, "lastTransitionTime": since}
            )
        return conditions
