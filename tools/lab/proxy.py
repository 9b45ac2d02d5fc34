"""A loopback TCP proxy that plays a bad network."""

import asyncio
import contextlib
from typing import Self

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
