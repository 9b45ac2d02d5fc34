"""The private server's files, and the locks by which processes share it.

A process counts as alive only while it holds a flock, which the kernel drops however the process ends.

gate     Held by whoever creates, starts, stops or probes. The other locks are taken only under it.
users    Shared by the commands that use the server.
server   Inherited by every process of the server. Holds the name of their pid namespace.
keeper   Held by the watchdog, and holds its pid namespace and id. Earlier releases look for it under this name.
ballast  Room on the disk that is set aside for an emergency.
linger   The time until which the server stays up without users.
aliases  Short paths to the socket that were made for this run.
log      The output of the server and the watchdog.
"""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

POLL_SECONDS = 0.01


class Layout:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir.absolute()
        self.data = self.data_dir / "postgres"
        self.run = self.data_dir / "postgres.run"
        self.log = self.run / "log"

    def prepare(self) -> None:
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.run.mkdir(mode=0o700, exist_ok=True)

    def open(self, name: str) -> BinaryIO:
        """A file of the run directory, for reading and appending."""
        handle = os.open(self.run / name, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        file = os.fdopen(handle, "r+b", buffering=0)
        if os.fstat(handle).st_uid == 0 and (owner := self.run.stat()).st_uid != 0:
            os.fchown(handle, owner.st_uid, owner.st_gid)  # A command under sudo must not lock the owner out.
        return file

    def read(self, name: str) -> str:
        with self.open(name) as file:
            return os.fsdecode(file.read())

    def write(self, name: str, text: str) -> None:
        with self.open(name) as file:
            file.truncate(0)
            file.write(os.fsencode(text))

    def lock(self, name: str, *, shared: bool = False) -> BinaryIO | None:
        """The locked file, or None if others hold it. The lock lasts until every copy of the file is closed."""
        file = self.open(name)
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def is_held(self, name: str) -> bool:
        if file := self.lock(name):
            fcntl.flock(file, fcntl.LOCK_UN)  # Another thread's child may have a copy until it calls exec.
            file.close()
        return file is None

    @contextlib.asynccontextmanager
    async def gate(self) -> AsyncIterator[BinaryIO]:
        while not (file := self.lock("gate")):  # noqa: ASYNC110 - a blocking flock could not be cancelled
            await asyncio.sleep(POLL_SECONDS)
        with file:
            yield file

    def log_size(self) -> int:
        with self.open("log") as log:
            return log.seek(0, os.SEEK_END)

    def complaint(self, since: int) -> str:
        """The line that best explains a failure, of those logged after that offset."""
        with self.open("log") as log:
            log.seek(since)
            lines = log.read().decode(errors="replace").strip().splitlines()
        for mark in ("PANIC:", "FATAL:", "error:"):
            for line in lines:
                if mark in line:
                    return f"{line.partition(mark)[2].strip()} (see {self.log})"
        return f"{lines[-1] if lines else 'it gave no reason'} (see {self.log})"


def pid_namespace() -> str:
    """Containers can share a data directory, and one's process ids mean nothing in another."""
    try:
        return str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return "host"
