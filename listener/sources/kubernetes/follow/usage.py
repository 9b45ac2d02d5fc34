"""What containers use, from the API metrics.k8s.io. It names a pod and a container, and gives no id of either."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from urllib.parse import quote

import msgspec
from msgspec import Struct

from listener.model import times
from listener.model.times import SECOND, Micros
from listener.model.usage.readings import Reading, Target
from listener.model.words import MemoryKind
from listener.sources.kubernetes.follow.api import Api, named
from listener.sources.kubernetes.follow.errors import ClusterError, UnreadableAnswerError
from listener.sources.kubernetes.rules.quantities import quantity
from listener.streams.meters import NotServedError, Read

_ROOT = "/apis/metrics.k8s.io/v1beta1"
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(h|ms|m|s)")
_UNITS = {"h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": SECOND // 1000}
# A young container's window begins at its start, but both ends are given in whole seconds.
_ROUNDING = 2 * SECOND
# A pod's time is that of its earliest container. The kubelet may have sampled another this much later.
_SPREAD = 30 * SECOND
_PODS_AT_A_TIME = 100


class _Container(Struct):
    name: str
    usage: dict[str, str | float]


class _Metadata(Struct):
    name: str
    namespace: str


class _Pod(Struct):
    metadata: _Metadata
    timestamp: str
    window: str
    containers: list[_Container] | None = None


class _List(Struct):
    items: list[msgspec.Raw] | None


_decode_list = msgspec.json.Decoder(_List).decode
_decode_pod = msgspec.json.Decoder(_Pod).decode


def readings(item: bytes | msgspec.Raw, now: Micros) -> Iterator[Reading]:
    try:
        pod = _decode_pod(item)
    except (ValueError, RecursionError):
        return
    if (at := times.from_text(pod.timestamp)) is None:
        return
    window = round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(pod.window)))
    containers, since = pod.containers or [], min(at - window + _ROUNDING, at)
    until = max(min(at + _SPREAD, now), at) if len(containers) > 1 else at
    for container in containers:
        memory, cpu = (quantity(container.usage.get(name)) for name in ("memory", "cpu"))
        used = int(memory or 0), MemoryKind.WORKING_SET, None if cpu is None else float(cpu)
        reading = Reading(pod.metadata.namespace, pod.metadata.name, container.name, at, *used, since, until)
        if reading.is_plausible:
            yield reading


class KubernetesMeter:
    lists = True
    resolution = 15 * SECOND

    def __init__(self, api: Api, namespaces: Sequence[str]) -> None:
        self._api = api
        self._namespaces = namespaces

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Read]:
        yield self._read

    async def check(self) -> str:
        for namespace in self._namespaces or [""]:
            await self._read(Target(namespace, name="alloclog-check-no-such-pod"))
        return "can list pods.metrics.k8s.io"

    async def _read(self, target: Target) -> list[Reading]:
        """One pod is read through a list too, which needs no further right. metrics-server has no pages."""
        scope = f"/namespaces/{quote(target.namespace, safe='')}" if target.namespace else ""
        try:
            content = await self._api.read(f"{_ROOT}{scope}/pods", named(target.name) if target.name else None)
            items = _decode_list(content).items or []
        except (ValueError, RecursionError):
            raise UnreadableAnswerError("the answer of metrics.k8s.io is no list of pods") from None
        except ClusterError as error:
            if error.status == 403:
                raise NotServedError("grant list on pods.metrics.k8s.io, as config/kubernetes-rbac.yaml does") from None
            if error.status == 404:
                raise NotServedError("the cluster does not serve metrics.k8s.io; install metrics-server") from None
            raise
        found: list[Reading] = []
        now = self._api.clock.latest()
        for number, item in enumerate(items, 1):
            found += readings(item, now)
            if not number % _PODS_AT_A_TIME:
                await asyncio.sleep(0.01)  # The streams share this event loop.
        return found
