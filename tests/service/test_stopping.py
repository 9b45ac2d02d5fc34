"""A listener is stopped or killed at a bad moment."""

import os
import signal
from pathlib import Path

import pytest

from tests.service.support import Run, begun, closed_gaps, spooled, stalled, stored, through
from tests.support.command import Alloclog
from tests.support.recordings import records
from tests.support.waiting import until
from tools.lab.proxy import Proxy

# Without the times at which a listener saw something, which no two runs share.
ROWS = [
    "SELECT kind, id, version FROM revisions",
    "SELECT id, job, state, cause, exit_code, restarts, queued_at, started_at, end_inferred FROM allocations",
    "SELECT id, attempt, started_at, exit_code, cause FROM task_runs",
    "SELECT allocation_id, task, from_state, to_state FROM transitions",
    "SELECT allocation_id, task, type, message FROM events",
    "SELECT id, kind, cause FROM failures",
    "SELECT id, state, allocations FROM job_instances",
]


async def rows_of(alloclog):
    return [await alloclog.rows(f"SELECT * FROM ({query}) t ORDER BY t::text") for query in ROWS]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_a_signal_in_the_middle_of_a_batch_gives_the_rows_of_a_clean_run(
    alloclog, postgres, nomad, tmp_path, number
):
    frames = records("nomad/failures-1.11")
    clean = Alloclog(tmp_path / "clean", postgres.create_database(migrated=True))
    key = {"ALLOCLOG_MASK_KEY": "shared"}
    async with Run(clean, "--nomad", nomad.url, env=key) as steady:
        async with Run(alloclog, "--nomad", nomad.url, env=key) as run:
            await begun(clean, steady)
            await begun(alloclog, run)
            async with stalled(alloclog) as held:
                nomad.publish(frames[: len(frames) // 2])
                await until(held)
                await run.stop(number)
        nomad.publish(frames[len(frames) // 2 :])
        nomad.register()
        async with Run(alloclog, "--nomad", nomad.url, env=key):
            await stored(alloclog, nomad.jobs)
            assert await closed_gaps(alloclog) == []
        await stored(clean, nomad.jobs)
    expected = await rows_of(clean)
    assert all(expected)
    assert await rows_of(alloclog) == expected
    postgres.drop_database(clean.url)


@pytest.mark.parametrize("fault", ["down", "frozen"])
async def test_sigterm_ends_cleanly_without_the_database_and_keeps_the_spool(alloclog, postgres, nomad, fault):
    async with (
        Proxy(postgres.port) as proxy,
        Run(alloclog, "--nomad", nomad.url, env=through(proxy.port, alloclog.url)) as run,
    ):
        await begun(alloclog, run)
        if fault == "down":
            await proxy.close()
        else:
            proxy.freeze()
        nomad.register(5)
        await spooled(alloclog, nomad)
        await run.stop()
        assert "stay in the spool" in run.log
        assert run.log.endswith("stopped\n")
        assert "asyncio" not in run.log
    nomad.errors["/v1/nodes"] = 500, "only the spool has them now"
    async with Run(alloclog, "--nomad", nomad.url):
        await stored(alloclog, nomad.jobs)


async def test_sigterm_ends_a_start_that_waits_for_a_frozen_database(alloclog, postgres, nomad):
    async with Proxy(postgres.port) as proxy:
        proxy.freeze()
        env = through(proxy.port, f"{alloclog.url}?connect_timeout=0")
        async with Run(alloclog, "--nomad", nomad.url, env=env) as run:
            await run.unready("not connected yet")
            await run.stop()


async def test_sigterm_ends_cleanly_with_the_cluster_frozen_and_opens_a_gap_that_a_restart_closes(alloclog, lab):
    await lab.run("before", count=0)
    async with Proxy(int(lab.url.rpartition(":")[2])) as proxy, Run(alloclog, "--nomad", proxy.url) as run:
        await begun(alloclog, run)
        proxy.freeze()
        await lab.run("meanwhile", count=0)
        await run.stop()
    assert await alloclog.rows("SELECT to_at, reason FROM gaps") == [
        {"to_at": None, "reason": "no listener is following this stream"}
    ]
    async with Run(alloclog, "--nomad", lab.url):
        await stored(alloclog, ["before", "meanwhile"])
        assert await closed_gaps(alloclog) == []


async def test_killing_the_second_process_loses_nothing(alloclog, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        children = Path(f"/proc/{run.process.pid}/task/{run.process.pid}/children")
        async with stalled(alloclog) as held:
            nomad.register()
            await until(held)
            nomad.register(300, noise=10_000)
            await run.reaches("spool_records", 300)
        os.kill(int(await until(children.read_text)), signal.SIGKILL)
        await stored(alloclog, nomad.jobs)
        assert await closed_gaps(alloclog) == []
