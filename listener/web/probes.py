"""The routes /healthz, /readyz and /metrics, which need no token."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

PROBES = ("/healthz", "/readyz", "/metrics")


def probes(unready: Callable[[], Awaitable[list[str]]], *collectors: Collector) -> web.Application:
    registry = CollectorRegistry()
    for collector in collectors:
        registry.register(collector)
    ProcessCollector(registry=registry)

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        lines = await unready()
        headers = {"X-Content-Type-Options": "nosniff"}
        return web.Response(status=503 if lines else 200, text="\n".join(lines or ["ok"]) + "\n", headers=headers)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes(map(web.get, PROBES, (alive, ready, metrics)))
    return application
