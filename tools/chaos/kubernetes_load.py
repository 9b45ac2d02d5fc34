"""Pods on a played kubelet that succeed, fail or are stopped, with an Event each, and are then deleted."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from tools.chaos.etcd_witness import STOPPED_EXIT_CODE
from tools.chaos.load import FAILURE_CODES, Life, Load, persist
from tools.lab.kubelet import Kubelet, Pod
from tools.lab.kubernetes import ApiError

_PODS = "/api/v1/namespaces/default/pods"


class KubernetesLoad(Load):
    pause = 1.5

    def __init__(self, kubelet: Kubelet, seed: int, padding: int) -> None:
        """`padding` is the size of an annotation on each pod."""
        super().__init__(seed)
        self._kubelet = kubelet
        self._lab = kubelet.lab
        self._padding = padding

    async def life(self, number: int) -> Life:
        code = self.random.choice((0, 0, self.random.choice(FAILURE_CODES), STOPPED_EXIT_CODE))
        pod = await persist(partial(self._create, f"pod-{number}"))
        await persist(pod.publish)
        yield
        await _publish(pod, pod.start)
        await persist(partial(pod.event, "Started", "Started container main", warning=False))
        for _ in range(self.random.randint(0, 3)):
            yield
        if code == STOPPED_EXIT_CODE:
            await persist(partial(self._lab.delete, pod.path))
        await _publish(pod, partial(pod.exit, code))
        for _ in range(self.random.randint(0, 2)):
            yield
        await persist(partial(self._remove, pod))

    async def start_resident(self) -> None:
        self._resident = await self._create("resident")
        await self._resident.start()

    async def touch(self) -> None:
        await persist(partial(self._resident.publish, message=self.random.randbytes(8).hex()))
        await persist(partial(self._resident.event, "Touched", "Still here", warning=False))

    async def add_node(self) -> None:
        """A node that never changes again, so that only a list can repair its loss."""
        await persist(partial(self._lab.post, "/api/v1/nodes", {"metadata": {"generateName": "idle-"}}))

    async def _create(self, name: str) -> Pod:
        metadata = {"name": name, "annotations": {"padding": self.random.randbytes(self._padding // 2).hex()}}
        containers = [{"name": "main", "image": "busybox:1"}]
        spec = {"nodeName": self._kubelet.name, "restartPolicy": "Never", "containers": containers}
        with contextlib.suppress(ApiError):  # An attempt that went unanswered can have worked.
            await self._lab.post(_PODS, {"metadata": metadata, "spec": spec})
        pod = self._kubelet.pods["default", name] = Pod(self._kubelet, await self._lab.get(f"{_PODS}/{name}"))
        return pod

    async def _remove(self, pod: Pod) -> None:
        try:
            await self._lab.delete(pod.path, grace=0)
        except ApiError as error:
            if error.status != 404:
                raise
        del self._kubelet.pods[pod.namespace, pod.name]


async def _publish(pod: Pod, step: Callable[[], Awaitable[object]]) -> None:
    """A step can't be taken twice, but its status can be sent again."""
    try:
        async with pod.unpublished():
            await step()
    except OSError:
        await persist(pod.publish)
