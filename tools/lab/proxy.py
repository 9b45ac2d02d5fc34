"""Loopback proxies: one that plays a bad network, and one that fails single HTTP requests."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable
from enum import StrEnum
from typing import Self

import aiohttp
from aiohttp import web
from yarl import URL

from listener.streams.tasks import end
from tools.lab.processes import free_port


class Proxy:
    """Forwards to a port on loopback. Assigning to `target` sends later connections elsewhere."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.port = free_port()  # While it is closed, anyone could be given a port that the system chose.
        self._server: asyncio.Server | None = None
        self._links: dict[asyncio.Task[None], asyncio.Event] = {}
        self._frozen = False

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def open(self) -> None:
        """Accept connections, on the same port as before."""
        if self._server is None:
            self._server = await asyncio.start_server(self._accept, "127.0.0.1", self.port)

    async def close(self) -> None:
        """Cut all connections and refuse new ones."""
        if self._server:
            self._server.close()
            self._server = None
        await self.cut()

    async def cut(self) -> None:
        """End the present connections abruptly."""
        links = list(self._links)
        await asyncio.sleep(0)  # A task cancelled before its first step would never close its socket.
        await end(links)

    def freeze(self, *, new_too: bool = True) -> None:
        """Keep connections open but pass nothing on, not even their end."""
        self._frozen = new_too
        for flowing in self._links.values():
            flowing.clear()

    def thaw(self) -> None:
        """Deliver what was held back."""
        self._frozen = False
        for flowing in self._links.values():
            flowing.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._server is None:  # It was accepted a few turns of the loop ago, before the closing.
            writer.transport.abort()
            return
        flowing = asyncio.Event()
        if not self._frozen:
            flowing.set()
        link = asyncio.create_task(self._link(reader, writer, flowing))
        self._links[link] = flowing
        link.add_done_callback(self._links.pop)

    async def _link(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, flowing: asyncio.Event) -> None:
        with contextlib.ExitStack() as sockets, contextlib.suppress(OSError, ExceptionGroup):
            sockets.callback(writer.transport.abort)
            await flowing.wait()
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            sockets.callback(far_writer.transport.abort)
            async with asyncio.TaskGroup() as pumps:
                pumps.create_task(_pump(reader, far_writer, flowing))
                pumps.create_task(_pump(far_reader, writer, flowing))


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, flowing: asyncio.Event) -> None:
    try:
        while chunk := await source.read(2**16):
            await flowing.wait()
            sink.write(chunk)
            await sink.drain()
    except OSError:
        pass
    await flowing.wait()
    sink.close()


class Failure(StrEnum):
    TOO_MANY_REQUESTS = "429"
    SERVER_ERROR = "500"
    FORBIDDEN = "403"
    CUT_BODY = "cut body"
    """The server's own answer, whose connection is reset in the middle of its first chunk."""


# Each connection has its own.
_HOP_HEADERS = ("host", "connection", "content-length", "transfer-encoding")


class HttpProxy:
    """Forwards requests to a server, but for those to which `fail` assigns a failure."""

    def __init__(
        self, target: str, *, trust: ssl.SSLContext | None = None, serve: ssl.SSLContext | None = None
    ) -> None:
        """`trust` is for a target that speaks TLS, and with `serve` the proxy speaks it too."""
        self.fail: Callable[[web.BaseRequest], Failure | None] = lambda _: None
        self.port = free_port()
        self.url = f"{'https' if serve else 'http'}://127.0.0.1:{self.port}"
        self._target = target
        self._trust = trust
        self._serve = serve

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._trust or True),
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
        )
        self._runner = web.ServerRunner(web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._serve).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self._session.close()

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        failure = self.fail(request)
        if failure and failure is not Failure.CUT_BODY:
            return web.Response(status=int(failure), text="failed by the proxy")
        url, body = URL(self._target + request.raw_path, encoded=True), await request.read()
        headers = [(name, value) for name, value in request.headers.items() if name.lower() not in _HOP_HEADERS]
        response = web.StreamResponse()
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with self._session.request(
                request.method, url, headers=headers, data=body or None, allow_redirects=False
            ) as answer:
                response.set_status(answer.status)
                response.headers.extend((k, v) for k, v in answer.headers.items() if k.lower() not in _HOP_HEADERS)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk[: len(chunk) // 2] if failure else chunk)
                    if failure:
                        break
                if not failure:
                    return response
        # The client sees a server's death as it would without a proxy.
        if request.transport:
            request.transport.abort()
        return response
