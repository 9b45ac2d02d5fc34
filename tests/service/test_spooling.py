"""The spool is full, damaged or shared."""

import contextlib
import signal
import sqlite3

import pytest

from tests.service.support import (
    Run,
    begun,
    closed_gaps,
    command,
    config,
    gap,
    spooled,
    spools,
    stalled,
    stored,
    through,
)
from tests.support.waiting import until
from tools.lab.proxy import Proxy


@pytest.fixture
async def proxy(postgres):
    async with Proxy(postgres.port) as proxy:
        yield proxy


async def leave_a_backlog(alloclog, nomad, run):
    """Several batches that are spooled and not stored."""
    await begun(alloclog, run)
    async with stalled(alloclog):
        for _ in range(4):
            nomad.register(5, noise=2000)
            await spooled(alloclog, nomad)
        await run.stop(signal.SIGKILL)


@pytest.mark.parametrize("history", ["kept", "gone"])
async def test_at_its_limit_reading_pauses_and_any_gap_names_the_spool(alloclog, nomad, proxy, tmp_path, history):
    limited = config(tmp_path, '[spool]\nmax_size = "20KiB"')
    async with Run(alloclog, "--nomad", nomad.url, "--config", limited, env=through(proxy.port, alloclog.url)) as run:
        await begun(alloclog, run)
        await proxy.close()
        nomad.register(40, noise=1000)
        await run.says("the spool is at its limit")
        await run.unready("the spool is at its limit")
        await until(lambda: not nomad.subscribers)
        assert await run.metric("spool_full") == 1
        nomad.register(100, noise=1000)
        if history == "gone":
            nomad.overflow()
        await proxy.open()
        await stored(alloclog, nomad.jobs)
        await run.ready()
        if history == "gone":
            assert (await gap(alloclog)).startswith("the spool is at its limit")
        else:
            assert await closed_gaps(alloclog) == []


async def test_a_disk_that_others_fill_pauses_reading_until_there_is_room(alloclog, nomad, small_disk):
    disk = small_disk(4)
    env = {"ALLOCLOG_DATA_DIR": str(disk.inside)}
    async with Run(alloclog, "--nomad", nomad.url, env=env, wrapper=disk.wrapper) as run:
        await begun(alloclog, run)
        disk.fill()
        nomad.register(20, noise=50_000)
        await run.says("the spool can't be written")
        await until(lambda: not nomad.subscribers)
        (row,) = await until(lambda: alloclog.rows("SELECT reason FROM gaps WHERE to_at IS NULL"))
        assert "the spool can't be written" in row["reason"]
        nomad.overflow()
        disk.free()
        await stored(alloclog, nomad.jobs)
        assert "the spool can't be written" in await gap(alloclog)
        await run.ready()


async def test_a_disk_that_the_spool_filled_is_freed_by_storing_it_even_after_a_restart(
    alloclog, nomad, proxy, small_disk
):
    disk = small_disk(1)
    env = {"ALLOCLOG_DATA_DIR": str(disk.inside)} | through(proxy.port, alloclog.url)
    async with Run(alloclog, "--nomad", nomad.url, env=env, wrapper=disk.wrapper) as run:
        await begun(alloclog, run)
        await proxy.close()

        def is_full():
            nomad.register(noise=20_000)
            return "the spool can't be written" in run.log

        await until(is_full)
        await run.stop(signal.SIGKILL)
    await proxy.open()
    async with Run(alloclog, "--nomad", nomad.url, env=env, wrapper=disk.wrapper) as run:
        nomad.register()
        await stored(alloclog, nomad.jobs)
        await run.ready()
        assert await closed_gaps(alloclog) == []


def ruin_the_header(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with path.open("r+b") as file:
        file.write(b"not a spool at all")


def ruin_a_batch(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        (entries,) = db.execute("SELECT entries FROM batches ORDER BY length(entries) DESC").fetchone()
    data = bytearray(path.read_bytes())
    data[data.index(entries[len(entries) // 2 :][:16])] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("ruin", "history"), [(ruin_the_header, "gone"), (ruin_a_batch, "gone"), (ruin_a_batch, "kept")]
)
async def test_a_damaged_spool_is_set_aside_and_read_again_or_shown_as_a_gap(alloclog, nomad, ruin, history):
    nomad.register()
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await leave_a_backlog(alloclog, nomad, run)
    ruin(*spools(alloclog))
    if history == "gone":
        nomad.overflow()
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await run.says("it was set aside")
        await stored(alloclog, nomad.jobs)
        await run.ready()
        if history == "gone":
            assert (await gap(alloclog)).startswith("the spool was damaged")
        else:
            assert await closed_gaps(alloclog) == []
    assert sum(path.stat().st_size for path in spools(alloclog, "*.damaged-*")) > 20 * 2000


async def test_a_spool_of_a_newer_format_is_refused_and_left_alone(alloclog, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        await run.stop()
    (path,) = spools(alloclog)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 1000")
    before = path.read_bytes()
    (line,) = (await command(alloclog, "run", "--nomad", nomad.url, status=1)).stderr.splitlines()
    assert "needs a newer alloclog" in line
    assert path.read_bytes() == before


async def test_two_processes_use_a_spool_each_and_an_idle_one_is_emptied_later(alloclog, nomad):
    nomad.register()
    async with Run(alloclog, "--nomad", nomad.url) as one:
        await begun(alloclog, one)
        async with Run(alloclog, "--nomad", nomad.url) as two:
            await two.ready()
            await one.stop()
            await leave_a_backlog(alloclog, nomad, two)
    assert [path.name for path in spools(alloclog)] == ["1.sqlite", "2.sqlite"]
    nomad.errors["/v1/nodes"] = 500, "only the spool has them now"
    async with Run(alloclog, "--nomad", nomad.url):
        await stored(alloclog, nomad.jobs)
    assert spools(alloclog, "*.damaged-*") == []
