"""PostgreSQL fails under a running listener."""

import asyncio
import shutil
import signal
import time
from datetime import UTC, datetime

import pytest

from tests.service.support import Run, begun, closed_gaps, command, config, gap, stalled, stored, through
from tests.support.command import Alloclog
from tests.support.waiting import until
from tools.lab.postgres import PostgresLab
from tools.lab.proxy import Proxy


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with PostgresLab(tmp_path_factory.mktemp("postgres")) as lab:
        yield lab


@pytest.fixture(autouse=True)
def running_again(postgres, database_url):
    yield
    postgres.start()


@pytest.mark.parametrize("fault", ["stop", "kill"])
async def test_an_outage_loses_nothing_even_if_the_listener_is_killed_in_it(alloclog, postgres, lab, fault):
    jobs = [f"{fault}-{number}" for number in range(20)]
    async with Run(alloclog, "--nomad", lab.url) as run:
        await begun(alloclog, run)
        getattr(postgres, fault)()
        for name in jobs[:10]:
            await lab.run(name, count=0)
        await run.unready("cannot connect")
        await run.reaches("spool_records", 10)
        assert await run.metric("database_up") == 0
        assert (await run.get("/healthz"))[0] == 200
        await run.stop(signal.SIGKILL)
    async with Run(alloclog, "--nomad", lab.url) as run:
        await run.says("following")
        for name in jobs[10:]:
            await lab.run(name, count=0)
        await run.reaches("spool_records", 20)
        assert len(run.lines("warning")) == 1
        postgres.start()
        await stored(alloclog, jobs)
        await run.ready()
        assert await closed_gaps(alloclog) == []
        assert run.log.count("nomad: the database is back") == 1


async def test_the_stream_is_read_while_the_database_stalls(alloclog, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        async with stalled(alloclog) as held:
            nomad.register()
            await until(held)
            nomad.register(1000)
            await run.reaches("spool_records", 1002)
            assert await run.metric("lag_seconds") > 0
        await stored(alloclog, nomad.jobs)
        assert await closed_gaps(alloclog) == []
        assert len(nomad.asked("/v1/event/stream")) == 1


@pytest.mark.slow
async def test_a_frozen_connection_is_given_up(alloclog, postgres, nomad):
    async with (
        Proxy(postgres.port) as proxy,
        Run(alloclog, "--nomad", nomad.url, env=through(proxy.port, alloclog.url)) as run,
    ):
        await begun(alloclog, run)
        proxy.freeze(new_too=False)
        nomad.register(5)
        await stored(alloclog, nomad.jobs)
        assert await closed_gaps(alloclog) == []
        assert all("did not answer in time" in line for line in run.lines("warning"))


async def test_recording_outlasts_a_failover_to_a_standby_and_its_promotion(alloclog, postgres, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        postgres.stop()
        (postgres.data / "standby.signal").touch()
        postgres.start()
        try:
            nomad.register(5)
            await run.unready("read-only")
            assert "read-only" in (await command(alloclog, "check", "--nomad", nomad.url, status=1)).stdout
        finally:
            postgres.execute("SELECT pg_promote()")
        await stored(alloclog, nomad.jobs)
        await run.ready()
        assert await closed_gaps(alloclog) == []


@pytest.mark.parametrize("history", ["kept", "gone"])
async def test_commits_that_the_database_lost_are_read_again_or_are_a_gap(alloclog, postgres, nomad, tmp_path, history):
    nomad.register()
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        postgres.stop()
        shutil.copytree(postgres.data, tmp_path / "backup")
        postgres.start()
        now = time.time()
        nomad.register(5)
        await stored(alloclog, nomad.jobs)
        await until(lambda: alloclog.rows("SELECT FROM coverage WHERE to_at >= $1", datetime.fromtimestamp(now, UTC)))
        postgres.stop()
        shutil.rmtree(postgres.data)
        shutil.move(tmp_path / "backup", postgres.data)
        if history == "gone":
            nomad.overflow()
        postgres.start()
        nomad.register()
        await run.says("the database lost")
        await stored(alloclog, nomad.jobs)
        if history == "gone":
            assert (await gap(alloclog)).startswith("the database lost")


async def test_a_full_disk_under_the_database_only_delays(small_disk, nomad, tmp_path):
    disk = small_disk(150)
    with PostgresLab(disk.outside) as server, Alloclog(tmp_path / "data", server.create_database()) as alloclog:
        async with Run(alloclog, "--nomad", nomad.url) as run:
            await begun(alloclog, run)
            disk.fill()
            nomad.register(100, noise=1000)
            await run.says("No space left on device")
            disk.free()
            await stored(alloclog, nomad.jobs)
            await run.ready()
            assert await closed_gaps(alloclog) == []


async def test_a_first_start_without_the_database_fails_in_one_line(alloclog, postgres, nomad):
    postgres.stop()
    (line,) = (await command(alloclog, "run", "--nomad", nomad.url, status=1)).stderr.splitlines()
    assert "connection refused" in line


async def test_a_new_cluster_waits_for_the_database_beside_one_that_spools(alloclog, postgres, nomad, lab, tmp_path):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        await run.stop()
    postgres.stop()
    both = config(tmp_path, f'[[nomad]]\naddress = "{nomad.url}"\n[[nomad]]\nname = "new"\naddress = "{lab.url}"')
    async with Run(alloclog, "--config", both) as run:
        await run.says("nomad/events: following")
        await run.says("waiting until the database is back")
        await asyncio.to_thread(postgres.start)
        await begun(alloclog, run, "new")
