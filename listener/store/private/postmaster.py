"""Starts and stops the server. Callers hold the gate."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import BinaryIO

from listener.store.connection import DatabaseUnavailableError
from listener.store.private import sockets
from listener.store.private.builds import account_for, find_programs
from listener.store.private.layout import POLL_SECONDS, Layout, pid_namespace

_START_SECONDS = 600  # Recovery may have gigabytes of log to replay.
_STOP_SECONDS = 60
_LOG_BYTES = 2**20
# The server works in its data directory. Naming the socket's place relative to it suits a path of any length.
_HERE = "."
_FIXED_SETTINGS = (
    "--listen_addresses=",
    f"--unix_socket_directories={_HERE}",
    "--unix_socket_permissions=0700",
    f"--port={sockets.PORT}",
    "--fsync=on",
)


async def start(layout: Layout) -> None:
    """Return once the server takes connections, whoever started it."""
    started, since = None, 0
    deadline = time.monotonic() + _START_SECONDS
    while not (_pid_file(layout)[7] == "ready" and sockets.answers(layout)):
        if started and started.returncode is not None:
            raise DatabaseUnavailableError(f"the private PostgreSQL did not start: {layout.complaint(since)}")
        if time.monotonic() > deadline:
            raise DatabaseUnavailableError(f"the private PostgreSQL is still starting or stopping (see {layout.log})")
        if not started and not sockets.answers(layout):
            if lock := layout.lock("server"):
                with lock:
                    if layout.log_size() > _LOG_BYTES:
                        layout.log.replace(layout.log.with_suffix(".old"))
                    since = layout.log_size()
                    started = _spawn(layout, lock)
            else:
                _kill_leftovers(layout)
        await asyncio.sleep(POLL_SECONDS)


async def stop(layout: Layout) -> bool:
    """Shut the server down, and tell whether it is gone."""
    asked = False
    deadline = time.monotonic() + _STOP_SECONDS
    while layout.is_held("server"):
        if time.monotonic() > deadline or layout.read("server") != pid_namespace():
            return False
        if not asked:
            pid = _pid_file(layout)[0]
            if not sockets.answers(layout):
                _kill_leftovers(layout)
            elif pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGINT)
                asked = True
        await asyncio.sleep(POLL_SECONDS)
    sockets.remove_aliases(layout)
    return True


def reap_later(process: subprocess.Popen[bytes]) -> None:
    """For a child that may outlive this process, and must not stay a zombie if it doesn't."""
    threading.Thread(target=process.wait, daemon=True).start()


def _spawn(layout: Layout, lock: BinaryIO) -> subprocess.Popen[bytes]:
    programs = find_programs(layout.data)
    account = account_for(programs, layout.data)
    # PostgreSQL believes a stale pid file if the id is a zombie's, or was given out again after a reboot. The lock
    # proves that no server of ours is left; one that someone started by hand listens elsewhere, and keeps its file.
    socket_directory, address = _pid_file(layout)[4:6]
    if socket_directory == _HERE or not (socket_directory or address):
        for name in ("postmaster.pid", f"{sockets.SOCKET}.lock"):
            (layout.data / name).unlink(missing_ok=True)
    layout.write("server", pid_namespace())
    with layout.open("log") as log:
        process = account.spawn([programs / "postgres", *_FIXED_SETTINGS], layout.data, log.fileno(), [lock.fileno()])
    reap_later(process)
    return process


def _pid_file(layout: Layout) -> list[str]:
    """Its eight lines: id, directory, start time, port, socket directory, address, shared memory, status."""
    try:
        lines = (layout.data / "postmaster.pid").read_bytes().split(b"\n")
    except FileNotFoundError:
        lines = []
    return [line.decode(errors="replace").strip() for line in lines] + [""] * 8


def _kill_leftovers(layout: Layout) -> None:
    """A busy backend outlives a killed postmaster until its query ends, and no new server can start until then.

    They are known by the lock that they inherited. Where /proc doesn't show that, they are waited for.
    """
    lock = (layout.run / "server").resolve()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_postgres = (process / "comm").read_bytes() == b"postgres\n"
            if is_postgres and any(handle.readlink() == lock for handle in (process / "fd").iterdir()):
                os.kill(int(process.name), signal.SIGKILL)
