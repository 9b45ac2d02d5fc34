"""Plays metrics-server behind a real apiserver, by the rules of its `pkg/api/pod.go` and `pkg/storage/pod.go`."""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from aiohttp import web

from tools.lab.kubernetes import KubernetesLab
from tools.lab.proxy import HttpProxy

_ROOT = "/apis/metrics.k8s.io/v1beta1/"
_RESOLUTION, _YOUNGEST = timedelta(seconds=60), timedelta(seconds=10)


@dataclass(frozen=True)
class Point:
    """What a kubelet reports of a container."""

    started_at: datetime
    at: datetime
    cpu_seconds: float
    working_set: int


Scrape = dict[tuple[str, str], dict[str, Point]]
"""By namespace and name, and by container."""


class MetricsServer(HttpProxy):
    """It stands in front of the apiserver, which decides who may ask. It keeps two points, by names alone."""

    def __init__(self, lab: KubernetesLab, *, trust: ssl.SSLContext, serve: ssl.SSLContext) -> None:
        super().__init__(lab.url, trust=trust, serve=serve)
        self._lab = lab
        self._last: Scrape = {}
        self._previous: Scrape = {}

    def scrape(self, pods: Scrape) -> None:
        previous: Scrape = {key: {} for key in pods}
        for key, containers in pods.items():
            for name, point in containers.items():
                last = self._last.get(key, {}).get(name)
                if _YOUNGEST <= point.at - point.started_at < _RESOLUTION:
                    previous[key][name] = Point(point.started_at, point.started_at, 0, 0)
                elif last and point.started_at < last.at < point.at:
                    previous[key][name] = last
        self._last, self._previous = pods, previous

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        if not request.path.startswith(_ROOT):
            return await super()._forward(request)
        # With no such API behind it, the apiserver answers 404 to those who have the right.
        headers = {"Authorization": request.headers.get("Authorization", "")}
        async with self._session.get(self._target + request.path, headers=headers) as answer:
            if answer.status != 404:
                return web.Response(status=answer.status, body=await answer.read())
        selector = ",".join(filter(None, ("status.phase=Running", request.query.get("fieldSelector"))))
        pods = await self._lab.get(f"/api/v1/{request.path.removeprefix(_ROOT)}?fieldSelector={selector}")
        items = [item for pod in pods["items"] if (item := self._metrics(pod["metadata"]))]
        head = {"kind": "PodMetricsList", "apiVersion": "metrics.k8s.io/v1beta1", "metadata": {}}
        return web.json_response({**head, "items": items})

    def _metrics(self, metadata: dict[str, Any]) -> dict[str, Any] | None:
        key = metadata["namespace"], metadata["name"]
        last, previous = self._last.get(key), self._previous.get(key, {})
        if not last or last.keys() - previous.keys():
            return None
        windows = {name: (point.at - previous[name].at).total_seconds() for name, point in last.items()}
        earliest = min(last, key=lambda name: last[name].at)
        containers = []
        for name, point in last.items():
            cores = (point.cpu_seconds - previous[name].cpu_seconds) / windows[name]
            usage = {"cpu": f"{round(cores * 1e9)}n", "memory": f"{point.working_set // 1024}Ki"}
            containers.append({"name": name, "usage": usage})
        return {
            "metadata": {"namespace": key[0], "name": key[1], "creationTimestamp": _text(datetime.now(UTC))},
            "timestamp": _text(last[earliest].at),
            "window": f"{windows[earliest]:.3f}s",
            "containers": containers,
        }


def _text(at: datetime) -> str:
    return f"{at:%Y-%m-%dT%H:%M:%SZ}"
