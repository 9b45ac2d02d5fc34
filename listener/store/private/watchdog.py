"""Decides when the server stops.

The last command that uses it normally does. The watchdog, a small process beside the server, stops it when that command
was killed. It also watches the free space on the disk.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from listener.children import command_for
from listener.store.connection import CONNECTION_ERRORS, connect
from listener.store.private import disk, postmaster, sockets
from listener.store.private.layout import POLL_SECONDS, Layout, pid_namespace

_WATCH_SECONDS = 0.5


def ensure_watchdog(layout: Layout) -> None:
    """Starts the watchdog unless one runs. Call it under the gate."""
    if not (lock := layout.lock("keeper")):
        return
    with lock, layout.open("log") as log:
        lock.truncate(0)
        process = subprocess.Popen(
            command_for(__name__, str(layout.data_dir), str(lock.fileno())),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        postmaster.reap_later(process)
        layout.write("keeper", f"{pid_namespace()} {process.pid}")


async def dismiss_watchdog(layout: Layout) -> None:
    """Ends the watchdog. Call it under the gate, so that the watchdog is not halfway through stopping the server."""
    namespace, _, pid = layout.read("keeper").partition(" ")
    if namespace == pid_namespace() and layout.is_held("keeper"):
        with contextlib.suppress(ProcessLookupError, PermissionError, TimeoutError):
            os.kill(int(pid), signal.SIGKILL)
            async with asyncio.timeout(5):
                while layout.is_held("keeper"):  # noqa: ASYNC110 - it need not be a child of this process
                    await asyncio.sleep(POLL_SECONDS)


def linger_for(layout: Layout, seconds: float) -> None:
    layout.write("linger", str(max(time.time() + seconds, float(layout.read("linger") or 0))))


async def stop_if_unused(layout: Layout) -> bool:
    """Returns whether the server is down. Call it under the gate."""
    if layout.is_held("users"):
        return False
    until = layout.read("linger")
    if until and layout.is_held("server") and (time.time() < float(until) or await _has_clients(layout)):
        return False
    layout.write("linger", "")
    return await postmaster.stop(layout)


async def _has_clients(layout: Layout) -> bool:
    try:
        connection = await connect(sockets.url_of(layout))
        try:
            query = "SELECT count(*) > 1 FROM pg_stat_activity WHERE backend_type IN ('client backend', 'walsender')"
            return bool(await connection.fetchval(query, timeout=10))
        finally:
            await connection.close(timeout=10)
    except CONNECTION_ERRORS:
        return sockets.answers(layout)  # Perhaps it has so many clients that it takes no more.


def main(data_dir: str, lock: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # A server whose directory is removed stops by itself.
        asyncio.run(_watch(Layout(Path(data_dir)), int(lock)))


async def _watch(layout: Layout, lock: int) -> None:
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        await disk.adjust_wal(layout)
        async with layout.gate():
            if await stop_if_unused(layout):
                os.close(lock)  # Before the gate opens, or the next user would count on this watchdog.
                return
