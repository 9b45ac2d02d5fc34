"""A PostgreSQL with fsync on, the command under test, and what the system knows of their processes."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import asyncpg

from listener.store.private.creating import TUNING
from tools.lab.postgres import PostgresLab

DATABASE_SIZE = """
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r'"""
_TICK = os.sysconf("SC_CLK_TCK")


def _children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def cpu_seconds(pid: int, *, alone: bool = False) -> float:
    """Of a process and, unless `alone`, all below it, those that have ended included."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if alone:
            return sum(map(int, fields[11:13])) / _TICK
        return sum(map(int, fields[11:15])) / _TICK + sum(map(cpu_seconds, _children(pid)))
    except OSError:
        return 0


def peak_megabytes(pid: int) -> float:
    """The most resident memory that a process has had so far, plus that of each below it; 0 once it has ended."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024 / 1e6 + sum(map(peak_megabytes, _children(pid)))
    return 0


class Command:
    """A running `alloclog`, and a connection to its database."""

    def __init__(self, process: asyncio.subprocess.Process, connection: asyncpg.Connection, log: Path) -> None:
        self.process = process
        self.connection = connection
        self.data_dir = log.parent
        self._log = log

    async def until(self, query: str, *arguments: object, pause: float = 0.05) -> Any:
        """Wait for a query to give a true value."""
        return await self.until_true(lambda: self.connection.fetchval(query, *arguments), pause)

    async def until_true(self, probe: Callable[[], Awaitable[Any]], pause: float) -> Any:
        while True:
            with contextlib.suppress(asyncpg.UndefinedTableError, OSError):
                if value := await probe():
                    return value
            if self.process.returncode is not None:
                raise RuntimeError(f"alloclog ended:\n{self._log.read_text()[-2000:]}")
            await asyncio.sleep(pause)

    async def succeeded(self) -> None:
        if await self.process.wait():
            raise RuntimeError(f"alloclog failed:\n{self._log.read_text()[-2000:]}")

    async def following(self, cluster: str | None = None) -> None:
        query = """
            SELECT bool_and(optional OR connected IS TRUE AND complete_until IS NOT NULL) FROM alloclog.streams
            WHERE cluster = coalesce($1, cluster)"""
        await self.until(query, cluster, pause=0.3)


class Stage:
    def __init__(self, directory: Path, postgres: PostgresLab, program: Path | None = None) -> None:
        self.directory = directory
        self.postgres = postgres
        self.program = program or Path(sys.executable).with_name("alloclog")
        self.name = "the other" if program else "this checkout"
        self.postmaster = int((postgres.data / "postmaster.pid").read_text().split()[0])

    def beside(self, program: Path | None) -> list["Stage"]:
        """This stage and, if there is another program to compare with, one for that on the same server."""
        return [self, Stage(self.directory, self.postgres, program.absolute())] if program else [self]

    @contextlib.contextmanager
    def database(self) -> Iterator[str]:
        """An empty one, on a server that has nothing left to write."""
        url = self.postgres.create_database()
        self.postgres.execute("CHECKPOINT")
        try:
            yield url
        finally:
            self.postgres.drop_database(url)

    @contextlib.asynccontextmanager
    async def alloclog(self, database_url: str, *arguments: str) -> AsyncIterator[Command]:
        with tempfile.TemporaryDirectory(dir=self.directory) as data, tempfile.NamedTemporaryFile(dir=data) as log:
            # Each program must find its own modules, and have their bytecode as an installed one does.
            ours = ("ALLOCLOG_", "NOMAD_", "KUBE", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
            environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
            environment |= {"ALLOCLOG_DATABASE_URL": database_url, "ALLOCLOG_DATA_DIR": data}
            connection = await asyncpg.connect(database_url)
            process = await asyncio.create_subprocess_exec(
                self.program, *arguments, env=environment, stdout=log, stderr=log
            )
            try:
                yield Command(process, connection, Path(log.name))
            finally:
                if process.returncode is None:
                    process.terminate()
                await process.wait()
                await connection.close()


@contextlib.contextmanager
def staged(parent: Path | None) -> Iterator[Stage]:
    """The server is tuned as the private one is, and goes with all its data at the end."""
    with (
        tempfile.TemporaryDirectory(prefix="alloclog-bench-", dir=parent) as name,
        PostgresLab(Path(name, "postgres"), fsync=True, settings=TUNING) as postgres,
    ):
        yield Stage(Path(name), postgres)
