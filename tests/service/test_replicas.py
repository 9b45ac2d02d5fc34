"""Several listeners on one database."""

import asyncio
import signal

import pytest

from tests.service.replay import ReplayNomad
from tests.service.support import Run, begun, closed_gaps, command, gap, stored
from tests.support.command import Alloclog
from tests.support.recordings import path_of
from tests.support.waiting import until
from tools.lab.nomad import NomadLab
from tools.lab.proxy import Proxy

REFUSAL = "alloclog: another cluster is being recorded under the name 'nomad'; give this one its own with --cluster"


@pytest.fixture
def twin(alloclog, tmp_path):
    """On another machine, with the same mask key."""
    twin = Alloclog(tmp_path / "twin", alloclog.url)
    twin.environment["ALLOCLOG_MASK_KEY"] = alloclog.environment["ALLOCLOG_MASK_KEY"] = "shared"
    return twin


async def epoch(alloclog):
    return (await alloclog.rows("SELECT epoch FROM alloclog_data.clusters"))[0]["epoch"]


async def test_two_listeners_cover_each_others_downtime(alloclog, twin, tmp_path):
    jobs = []

    async def outrun_the_buffer():
        for _ in range(15):
            jobs.append(f"job-{len(jobs)}")
            await lab.run(jobs[-1], count=0)
            await stored(alloclog, jobs)

    async with (
        NomadLab(tmp_path / "nomad", client=False, event_buffer_size=10) as lab,
        Run(alloclog, "--nomad", lab.url) as one,
        Run(twin, "--nomad", lab.url) as two,
    ):
        await begun(alloclog, one)
        await two.ready()
        await outrun_the_buffer()
        await one.stop(signal.SIGKILL)
        await outrun_the_buffer()
        async with Run(alloclog, "--nomad", lab.url) as one:
            await one.ready()
            await two.stop(signal.SIGKILL)
            await outrun_the_buffer()
            assert await closed_gaps(alloclog) == []
            assert "another key" not in one.log + two.log
    for view in ("job_instances", "job_versions"):
        assert sorted(row["job"] for row in await alloclog.rows(f"SELECT job FROM {view}")) == sorted(jobs)


async def test_a_restarted_listener_proves_the_stretch_that_the_other_could_not(alloclog, twin, tmp_path):
    async def closed():
        return not await alloclog.rows("SELECT FROM gaps")

    async with (
        NomadLab(tmp_path / "nomad", client=False, event_buffer_size=10) as lab,
        Proxy(lab.agents[0].port) as proxy,
        Run(alloclog, "--nomad", proxy.url) as one,
        Run(twin, "--nomad", lab.url) as two,
    ):
        await begun(alloclog, one)
        await two.ready()
        await lab.run("first", count=0)
        await stored(alloclog, ["first"])
        await until(closed)
        await proxy.close()
        for number in range(15):
            await lab.run(f"job-{number}", count=0)
            await stored(alloclog, [f"job-{number}"])
        await two.stop(signal.SIGKILL)
        await proxy.open()
        await gap(alloclog)
        async with Run(twin, "--nomad", lab.url) as two:
            await two.ready()
            await lab.run("later", count=0)
            await until(closed)


async def test_a_wipe_that_two_listeners_see_opens_one_epoch_and_one_gap(alloclog, twin, tmp_path):
    async with (
        NomadLab(tmp_path / "nomad", client=False) as lab,
        Run(alloclog, "--nomad", lab.url) as one,
        Run(twin, "--nomad", lab.url) as two,
    ):
        await begun(alloclog, one)
        await two.ready()
        await lab.run("web", count=0)
        await stored(alloclog, ["web"])
        await lab.wipe()
        for run in (one, two):
            await run.reaches("reconnects_total", 1)
            await run.ready()
        await lab.run("web", count=0)
        await lab.run("last", count=0)
        await stored(alloclog, ["last"])
        # Each began a span of its own, and the earlier has yet to reach the later.
        await until(lambda: alloclog.rows("SELECT FROM gaps HAVING count(*) = 1 AND bool_and(reason ~ 'wiped')"))
    assert await epoch(alloclog) == 1
    assert len(await alloclog.rows("SELECT FROM job_instances WHERE job = 'web'")) == 2


async def test_another_cluster_is_refused_the_name_and_leaves_no_trace(alloclog, twin, lab, nomad):
    nomad.register()
    async with Run(alloclog, "--nomad", lab.url) as run:
        await begun(alloclog, run)
        refused = await command(twin, "run", "--nomad", nomad.url, status=2, env={"ALLOCLOG_MASK_KEY": "other"})
        assert [line for line in refused.stderr.splitlines() if " info " not in line] == [REFUSAL]
        await run.ready()
    assert await alloclog.rows("SELECT FROM job_instances WHERE job = 'job-2'") == []
    query = "SELECT epoch, cardinality(mask_keys) AS keys FROM alloclog_data.clusters"
    assert await alloclog.rows(query) == [{"epoch": 0, "keys": 1}]


async def test_of_two_clusters_that_start_at_once_one_is_refused(alloclog, twin, nomad):
    async with ReplayNomad() as other, Proxy(_port(nomad)) as to_one, Proxy(_port(other)) as to_other:
        nomad.register()
        other.head = 10
        other.register()
        to_one.freeze()
        to_other.freeze()
        async with Run(alloclog, "--nomad", to_one.url) as one, Run(twin, "--nomad", to_other.url) as two:
            await asyncio.gather(one.says("records into"), two.says("records into"))
            to_one.thaw()
            to_other.thaw()
            await until(lambda: not (one.process.running and two.process.running))
            winner, loser, server = (one, two, nomad) if one.process.running else (two, one, other)
            assert await loser.process.wait() == 2
            assert loser.log.splitlines()[-1] == REFUSAL
            await stored(alloclog, server.jobs)
            await winner.ready()
            assert {row["job"] for row in await alloclog.rows("SELECT job FROM job_instances")} == server.jobs
    assert await epoch(alloclog) == 0


async def test_a_cluster_that_lost_its_name_while_away_does_not_take_it_back(alloclog, twin, nomad):
    async with ReplayNomad() as other, Proxy(_port(nomad)) as proxy, Run(alloclog, "--nomad", proxy.url) as old:
        await begun(alloclog, old)
        await proxy.close()
        await until(lambda: alloclog.rows("SELECT FROM gaps WHERE to_at IS NULL"))
        async with Run(twin, "--nomad", other.url) as new:
            assert "wiped or replaced" in await gap(alloclog)
            await begun(alloclog, new)
            await proxy.open()
            nomad.register()
            assert await old.process.wait(60) == 2
            await new.ready()
    assert await epoch(alloclog) == 1


async def test_a_name_of_another_schedulers_is_refused(alloclog, nomad):
    await command(alloclog, "import", path_of("kubernetes/events-k8s-io-v1"), "--cluster", "nomad")
    (line,) = (await command(alloclog, "run", "--nomad", nomad.url, status=2)).stderr.splitlines()
    assert "belongs to a kubernetes cluster" in line


async def test_another_mask_key_gets_a_warning(alloclog, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        assert "another key" not in run.log
    async with Run(alloclog, "--nomad", nomad.url, env={"ALLOCLOG_MASK_KEY": "other"}) as run:
        await run.says("also masked with another key")


def _port(server):
    return int(server.url.rpartition(":")[2])
