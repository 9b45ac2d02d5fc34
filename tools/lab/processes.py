"""Ports and child processes for the lab's servers."""

import asyncio
import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

# Below the range that the kernel gives to outgoing connections, which could take a stopped server's port.
PORTS = range(20000, 26000)
_claims: list[socket.socket] = []


def free_port() -> int:
    """A loopback port, free for TCP and UDP, that no other caller gets for as long as this process lives.

    The claim is a UDP socket on a twin port: other processes see it, and it leaves no file behind.
    """
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port + len(PORTS)))
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                with socket.socket(type=kind) as probe:
                    probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise OSError(f"no free port between {PORTS.start} and {PORTS.stop}")


class Process:
    """A running program whose output is appended to a log file. It belongs to no event loop.

    It shares a process group with a guard, a shell that waits on a pipe from the owner. However the owner ends,
    the pipe closes and the guard kills the group.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = Path(command[0]).name
        self.log = log
        self._guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        try:
            with log.open("ab") as output:
                self._child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    cwd=cwd,
                    process_group=self._guard.pid,
                )
        except BaseException:
            self._guard.communicate()
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    async def ready(self, probe: Callable[[], Awaitable[object]], timeout: float = 120) -> None:
        """Wait until the probe returns something true. An OSError from it means "not yet"."""
        deadline = time.monotonic() + timeout
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if await probe():
                    return
            await asyncio.sleep(0.1)
        what = "did not become ready" if self.running else f"ended with status {self._child.returncode}"
        raise RuntimeError(f"{self.name} {what}; {self.log} ends:\n{self.tail()}")

    async def wait(self, timeout: float | None = None) -> int:
        """The exit status, or TimeoutError."""
        async with asyncio.timeout(timeout):
            while self.running:  # noqa: ASYNC110 - asyncio's own child watcher would tie the process to one loop
                await asyncio.sleep(0.02)
        return self._child.returncode

    async def stop(self, grace: float = 10) -> int:
        """Ask the program to end, then kill whatever is left of it."""
        self.send(signal.SIGTERM)
        try:
            with contextlib.suppress(TimeoutError):
                await self.wait(grace)
        finally:
            self.kill()
        return self._child.returncode

    def kill(self) -> None:
        """End the program and its process group at once. Harmless when repeated."""
        if self._guard.returncode is None:  # Until the guard is reaped, the group's id can't be anyone else's.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._child.kill()
        self._child.wait()
