"""Runs an application on a port, and answers /healthz, /readyz and /metrics, which need no token."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from listener.model.errors import UsageError


@contextlib.asynccontextmanager
async def listening(
    application: web.Application, host: str, port: int, announce: Callable[[str, int], None] | None = None
) -> AsyncIterator[int]:
    """Gives the port, which the system chooses if it is 0. `announce` is called once the port is open."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        port = runner.addresses[0][1]
        if announce:
            announce(host, port)
        yield port
    finally:
        await runner.cleanup()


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
