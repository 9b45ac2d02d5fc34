"""The pages of `run --listen` come from a second process, so that they take nothing from the one that records.

It starts with the first request. It is sent its settings, and answers with its port on loopback.
"""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
import structlog
from aiohttp import web
from yarl import URL

from listener.children import Child
from listener.web.guard import Guard, refuse

_START_SECONDS = 60
_STOP_SECONDS = 2
_PASSED_ON = ("Host", "Authorization", "Cookie")


class Relay:
    def __init__(self, guard: Guard, module: str, settings: object) -> None:
        """`module` has the `main` of the second process."""
        self._guard, self._module, self._settings = guard, module, settings
        self._child: Child | None = None
        self._port = 0
        self._starting = asyncio.Lock()

    def attach(self, application: web.Application) -> None:
        application.router.add_get("/{path:.*}", self._pass_on)
        application.cleanup_ctx.append(self._lifetime)

    async def _lifetime(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as self._client:
            yield
        if self._child:
            await self._child.stop(_STOP_SECONDS)

    async def _pass_on(self, request: web.Request) -> web.Response:
        if (refusal := self._guard.refusal(request)) is not None:
            return refusal
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        try:
            url = URL.build(
                scheme="http",
                host="127.0.0.1",
                port=await self._start(),
                path=request.rel_url.raw_path,
                query_string=request.rel_url.raw_query_string,
                encoded=True,
            )
            async with self._client.get(url, headers=headers, allow_redirects=False) as answer:
                return web.Response(status=answer.status, body=await answer.read(), headers=answer.headers)
        except (aiohttp.ClientError, OSError, EOFError):
            return refuse(request, 503, "the process that renders the pages has stopped; try again")

    async def _start(self) -> int:
        async with self._starting:
            if self._child and self._child.process.returncode is None and self._port:
                return self._port
            if self._child:
                structlog.get_logger().warning("the process that renders the pages has stopped; starting another")
                await self._child.stop(_STOP_SECONDS)
            self._port = 0
            self._child = await Child.start(self._module, logs=True)
            self._child.send((self._settings, self._guard))
            self._port = await asyncio.wait_for(self._child.receive(int), _START_SECONDS)
            return self._port
