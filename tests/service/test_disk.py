"""The disk under the private database fills up."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from tests.service.support import Run
from tests.support import payloads as made
from tests.support.command import COMMAND, Alloclog
from tests.support.waiting import until
from tools.programs import programs

MIB = 2**20
FULL = "the disk of the private database has less than 64 MiB free"


class Host:
    """Runs commands whose data directory, and so the private database, is on a small disk."""

    def __init__(self, disk, tmp_path):
        self.disk = disk
        self.alloclog = Alloclog(tmp_path / "unused")
        self.env = {
            "ALLOCLOG_DATA_DIR": str(disk.inside / "data"),
            "ALLOCLOG_POSTGRES_BIN": str(programs("postgresql-18")),
        }
        # PostgreSQL refuses to run as root, and the disk's namespace has no other user.
        self.wrapper = [*disk.wrapper, "unshare", "--map-user=1000", "--map-group=1000"]

    def run(self, nomad):
        return Run(self.alloclog, "--nomad", nomad.url, env=self.env, wrapper=self.wrapper)

    async def __call__(self, *arguments, status=0):
        command = [*self.wrapper, *COMMAND, *map(str, arguments)]
        done = await asyncio.to_thread(
            subprocess.run, command, env=os.environ | self.env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done

    async def jobs(self):
        query = "SELECT DISTINCT id FROM revisions WHERE kind = 'Job'"
        return {
            row["id"].partition("/")[2] for row in json.loads((await self("sql", query, "--format", "json")).stdout)
        }

    async def has_stored(self, jobs):
        async def stored():
            return await self.jobs() >= set(jobs)

        await until(stored)

    def leave(self, mebibytes):
        """Another program takes all but so much."""
        with (self.disk.outside / "ballast").open("ab") as ballast:
            more = shutil.disk_usage(self.disk.outside).free - mebibytes * MIB
            os.posix_fallocate(ballast.fileno(), ballast.tell(), more)


@pytest.fixture
def host(small_disk, tmp_path):
    return Host(small_disk(300), tmp_path)


async def test_recording_stops_short_of_a_full_disk_and_resumes_when_there_is_room(host, nomad):
    async def has_capped_its_log():
        return "32MB" in (await host("sql", "SELECT current_setting('max_wal_size')")).stdout

    async with host.run(nomad) as run:
        await run.ready()
        assert await run.metric("disk_free_bytes") > await run.metric("disk_reserve_bytes") == 64 * MIB
        host.leave(100)
        await until(has_capped_its_log)
        host.leave(54)
        await run.unready(FULL)
        nomad.register()
        await run.reaches("spool_records", 1)
        assert await run.metric("spool_full") == 0
        nomad.register(50, noise=200_000)
        await run.reaches("spool_full", 1)
        assert await run.metric("disk_free_bytes") > 32 * MIB
        done = await host("status", "--check", "--format", "json", status=1)
        assert FULL in done.stderr
        assert json.loads(done.stdout)[0]["disk_free_bytes"] < 64 * MIB
        assert await host.jobs() == set()
        host.disk.free()
        await host.has_stored(nomad.jobs)
        await run.ready()
        await run.stop()


def finished_pods(path, first, count):
    """Writes pods that compress badly, of about 100 kB each."""
    with path.open("w") as file:
        for number in range(first, first + count):
            addresses = [{"ip": str(int.from_bytes(os.urandom(8)))} for _ in range(2500)]
            pod = made.pod(2, 5, "Succeeded", made.container(made.terminated(1, 5, 0)), name=f"p{number}")
            pod["object"]["spec"]["hostAliases"] = addresses
            print(json.dumps(pod), file=file)
    return path


@pytest.mark.slow
async def test_an_import_stops_in_time_and_pruning_gives_the_room_back(host, tmp_path):
    await host("import", finished_pods(tmp_path / "old.json", 0, 200))
    host.leave(66)
    more = finished_pods(tmp_path / "more.json", 200, 400)
    assert FULL in (await host("import", more, status=1)).stderr
    assert "MB free" in (await host("status")).stderr
    assert "allocations" in (await host("db", "prune", "--older-than", "1s")).stdout
    await host("import", finished_pods(tmp_path / "new.json", 800, 50))


@pytest.mark.slow
async def test_a_disk_that_another_program_filled_to_the_last_byte_locks_nobody_out(host, tmp_path):
    await host("import", finished_pods(tmp_path / "old.json", 0, 50))
    host.disk.fill()
    assert FULL in (await host("status")).stderr
    assert "removed 50 allocations" in (await host("db", "prune", "--older-than", "1s")).stdout
