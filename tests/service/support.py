"""Listeners to watch, and faults to put them through."""

import asyncio
import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import zstandard
from prometheus_client.parser import text_string_to_metric_families

from listener.store.connection import connect
from tests.support.command import COMMAND
from tests.support.waiting import until
from tools.lab.processes import Process, free_port


class Run:
    """An `alloclog run --listen`. Nothing here blocks, since proxies and fakes share the test's loop."""

    def __init__(self, alloclog, *arguments, env=None, wrapper=()):
        self.port = free_port()
        command = [*wrapper, *COMMAND, "run", "--listen", str(self.port), *map(str, arguments)]
        log = alloclog.data_dir.with_name(f"run-{self.port}.log")
        self.process = Process(command, log, env=os.environ | alloclog.environment | (env or {}))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.process.kill()
        print(self.log)
        assert "Traceback" not in self.log
        assert "unexpectedly" not in self.log

    @property
    def log(self):
        return self.process.log.read_text()

    def lines(self, level):
        return [line for line in self.log.splitlines() if line.split()[1:2] == [level]]

    async def says(self, text):
        await until(lambda: text in self.log or not self.process.running)
        assert text in self.log

    async def get(self, path):
        assert self.process.running, self.log
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectionError:
            return None, ""

    async def ready(self):
        await self._answers(200, "ok")

    async def unready(self, reason):
        await self._answers(503, reason)

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        samples = [sample for family in families for sample in family.samples if sample.name == f"alloclog_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def reaches(self, name, least, **labels):
        async def reached():
            return await self.metric(name, **labels) >= least

        await until(reached)

    async def stop(self, number=signal.SIGTERM):
        self.process.send(number)
        assert await self.process.wait(60) == (0 if number == signal.SIGTERM else -number)

    async def _answers(self, status, text):
        async def answers():
            answer = await self.get("/readyz")
            return answer[0] == status and text in answer[1]

        await until(answers)


async def command(alloclog, *arguments, **options):
    return await asyncio.to_thread(alloclog, *arguments, **options)


async def begun(alloclog, run, cluster="nomad"):
    """Until the listener is ready and its first span and lease are stored."""
    await run.ready()
    await until(lambda: alloclog.rows("SELECT stream FROM coverage WHERE cluster = $1", cluster))

    async def none_open():
        return await alloclog.rows("SELECT stream FROM gaps WHERE cluster = $1 AND to_at IS NULL", cluster) == []

    await until(none_open)


async def stored(alloclog, jobs, cluster="nomad"):
    async def has_all():
        rows = await alloclog.rows("SELECT id FROM revisions WHERE kind = 'Job' AND cluster = $1", cluster)
        return {row["id"].partition("/")[2] for row in rows or ()} >= set(jobs)

    await until(has_all)


async def closed_gaps(alloclog):
    """The reasons, once no gap is open."""

    async def none_open():
        return await alloclog.rows("SELECT FROM gaps WHERE to_at IS NULL") == []

    await until(none_open)
    return [row["reason"] for row in await alloclog.rows("SELECT reason FROM gaps ORDER BY from_at")]


async def gap(alloclog, stream="events"):
    """The reason of the stream's first closed gap, once there is one."""
    query = "SELECT reason FROM gaps WHERE to_at IS NOT NULL AND stream = $1 ORDER BY from_at"
    return (await until(lambda: alloclog.rows(query, stream)))[0]["reason"]


@contextlib.asynccontextmanager
async def stalled(alloclog):
    """Holds every batch just before its end. Gives a probe for whether a writer is being held."""
    connection = await connect(alloclog.url)
    try:
        await connection.execute("BEGIN; LOCK alloclog_data.spans IN EXCLUSIVE MODE")
        query = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid)) AND NOT granted"
        yield lambda: connection.fetchval(query)
    finally:
        await connection.close()


def through(port, url):
    """The environment for reaching a database by another port."""
    return {"ALLOCLOG_DATABASE_URL": url.replace(f":{urlsplit(url).port}/", f":{port}/")}


def spools(alloclog, pattern="*.sqlite"):
    return sorted(alloclog.data_dir.glob(f"spool/*/{pattern}"))


def unpacked(alloclog):
    """The spools' batches, from copies, since their owners lock them. A torn copy gives nothing."""
    batches = []
    for path in spools(alloclog):
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.suppress(OSError, sqlite3.Error, zstandard.ZstdError),
        ):
            for part in path.parent.glob(f"{path.name}*"):
                shutil.copy(part, directory)
            with contextlib.closing(sqlite3.connect(Path(directory, path.name))) as db:
                batches += [
                    zstandard.decompress(row[0]) for row in db.execute("SELECT entries FROM batches").fetchall()
                ]
    return b"".join(batches)


async def spooled(alloclog, nomad):
    """Until the newest job is on disk."""
    await until(lambda: f'"job-{nomad.head}"'.encode() in unpacked(alloclog))


def config(directory, text):
    path = directory / "alloclog.toml"
    path.write_text(text)
    return path


class SmallDisk:
    """A tmpfs that is mounted only in a mount namespace of its own, which ends with the process that holds it."""

    def __init__(self, path, mebibytes):
        path.mkdir()
        script = f'mount -t tmpfs -o size={mebibytes}m tmpfs "$0" && echo mounted && read _'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "-rm", "sh", "-c", script, path], **pipes)
        if not self._holder.stdout.readline():
            self.close()
            raise OSError("cannot mount a tmpfs")
        self.wrapper = ["nsenter", "--user", "--mount", "--preserve-credentials", f"--target={self._holder.pid}"]
        self.inside = path
        """For a program that runs behind the wrapper."""
        self.outside = Path(f"/proc/{self._holder.pid}/root{path}")

    def fill(self):
        with contextlib.suppress(OSError), (self.outside / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(2**20))

    def free(self):
        (self.outside / "ballast").unlink()

    def close(self):
        self._holder.communicate()
