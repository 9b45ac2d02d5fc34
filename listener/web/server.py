"""An application on a port."""

import contextlib
from collections.abc import AsyncIterator, Callable

from aiohttp import web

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
