"""The pages of `run --listen` come from a second process, so that they take nothing from the one that records.

It starts with the first request. It reads its orders as a line on standard input, answers with its port on loopback,
and ends when that input closes, however the listener died.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp
import structlog
from aiohttp import web
from yarl import URL

from listener.children import command_for
from listener.web.guard import Guard, refuse

_START_SECONDS = 60
_STOP_SECONDS = 2
_PASSED_ON = ("Host", "Authorization", "Cookie")


class Relay:
    def __init__(self, guard: Guard, module: str, orders: bytes) -> None:
        """`module` has the `main` of the second process."""
        self._guard, self._module, self._orders = guard, module, orders
        self._process: asyncio.subprocess.Process | None = None
        self._port = 0
        self._starting = asyncio.Lock()

    def attach(self, application: web.Application) -> None:
        application.router.add_get("/{path:.*}", self._pass_on)
        application.cleanup_ctx.append(self._lifetime)

    async def _lifetime(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as self._client:
            yield
        await self._stop()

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
        except (aiohttp.ClientError, OSError):
            return refuse(request, 503, "the process that renders the pages has stopped; try again")

    async def _start(self) -> int:
        async with self._starting:
            if self._process and self._process.returncode is None and self._port:
                return self._port
            if self._process:
                structlog.get_logger().warning("the process that renders the pages has stopped; starting another")
                await self._stop()
            self._port = 0
            self._process = process = await asyncio.create_subprocess_exec(
                *command_for(self._module),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                start_new_session=True,  # A terminal's Ctrl-C is for the listener, which then stops it.
            )
            assert process.stdin
            assert process.stdout
            process.stdin.write(self._orders + b"\n")
            async with asyncio.timeout(_START_SECONDS):
                if not (line := await process.stdout.readline()):
                    raise ChildProcessError
            self._port = int(line)
            return self._port

    async def _stop(self) -> None:
        if (process := self._process) and process.stdin:
            process.stdin.close()
            try:
                async with asyncio.timeout(_STOP_SECONDS):
                    await process.wait()
            except TimeoutError:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
