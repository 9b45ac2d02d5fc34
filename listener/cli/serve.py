"""`serve`, and the process that renders the pages of `run --listen`."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator
from typing import Literal

import structlog

from listener import __version__, children
from listener.cli import logging
from listener.cli.options import ConfigFile
from listener.model.errors import AlloclogError, UsageError
from listener.service.signals import stop_event
from listener.settings import Config, load, parse_address
from listener.store.queries import Readers
from listener.streams.masks import Masker
from listener.web.guard import Guard, address_of, guard_for
from listener.web.server import listening
from listener.web.site import Site

_NICENESS = 10


async def serve(
    *, listen: str | None = None, log_format: Literal["text", "json"] | None = None, config: ConfigFile = None
) -> None:
    """
    Parameters
    ----------
    listen
        HOST:PORT. Default: 127.0.0.1:8464. On loopback it prints a link that signs you in; any other host needs
        $ALLOCLOG_WEB_TOKEN.
    log_format
        How to write the log.
    """
    settings = load(config)
    host, port = parse_address(listen or settings.web.listen)
    guard = guard_for(host, settings.web, settings.directory)
    if guard.withheld:
        raise UsageError(f"will not serve on {host}: {guard.withheld}")
    settings.log_format = log_format or settings.log_format
    stop = stop_event()
    async with _site(settings, guard, host, port) as (readers, _):
        structlog.get_logger().info(f"alloclog {__version__} shows {readers.database.name} at {address_of(host, port)}")
        guard.invite(host, port)
        try:
            async with readers.lend():
                pass
        except UsageError:
            raise
        except AlloclogError as error:
            structlog.get_logger().warning(str(error))
        await stop.wait()


def main() -> None:
    """The other end of `web.relay`."""
    os.nice(_NICENESS)
    settings, guard = children.receive(tuple[Config, Guard])

    async def render() -> None:
        async with _site(settings, guard, "127.0.0.1", 0) as (_, port):
            children.send(port)
            await asyncio.to_thread(sys.stdin.buffer.read)

    asyncio.run(render())


@contextlib.asynccontextmanager
async def _site(settings: Config, guard: Guard, host: str, port: int) -> AsyncIterator[tuple[Readers, int]]:
    logging.configure(settings.log_format, Masker(b"nothing is stored", settings.mask))
    async with (
        settings.database(writes=False) as database,
        Readers(database, settings.web.query_seconds) as readers,
        listening(Site(readers, guard).application(), host, port) as bound,
    ):
        yield readers, bound
