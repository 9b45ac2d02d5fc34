"""The second process, which stores large batches."""

import asyncio
import contextlib
import os

import msgspec
import pytest
import zstandard
from structlog.testing import capture_logs

from listener.model.entries import Progress
from listener.pipeline.scrubber import Scrubber
from listener.service import writer_process
from listener.service.writer_process import Request, WriterProcess
from listener.store.database import Database
from tests.support.history import KEY, assert_same, recording

SPAN = Progress("events", "cursor", 1, 2)


def request(entries, committed=None):
    return Request("test", "nomad", committed or {}, [zstandard.compress(msgspec.msgpack.encode(entries))])


@pytest.fixture
async def process(database_url, monkeypatch):
    monkeypatch.setattr(writer_process, "usable_cores", lambda: 2)
    async with contextlib.aclosing(WriterProcess(Database(database_url, None, writes=True), Scrubber(KEY))) as process:
        yield process


async def test_it_stores_the_same_rows_and_tells_what_was_new(history, process):
    entries = [*recording("nomad/docker-1.11"), SPAN]
    await history.store("nomad", entries, cluster="here")
    answer = await process.store(request(entries))
    assert_same(await history.snapshot(), await history.snapshot("here"))
    assert (answer.stored[0].revisions,) == await history.one("SELECT count(*) FROM revisions WHERE cluster = 'test'")
    assert {failure.cause for failure in answer.stored[0].failures} >= {"oom_killed", "image_pull"}
    assert answer.progress == [SPAN]
    assert (await process.store(request(entries))).stored[0].revisions == 0


async def test_a_batch_that_is_not_worth_starting_it_can_be_worth_sending(process):
    sizes = (2**10, 2**20, 2**22)
    assert list(map(process.is_worth, sizes)) == [False, False, True]
    await process.store(request([SPAN]))
    assert list(map(process.is_worth, sizes)) == [False, True, True]


async def test_a_second_cluster_does_not_wait_for_it(process):
    first, second = await asyncio.gather(process.store(request([SPAN])), process.store(request([SPAN])))
    assert (first.progress, second) == ([SPAN], None)


async def failure_of(process, asked):
    with capture_logs() as lines:
        assert await process.store(asked) is None
    [line] = lines
    assert line["log_level"] == "warning"
    return line["event"]


async def test_a_database_that_lost_commits_is_left_to_the_listener(history, process):
    assert "the database has lost commits" in await failure_of(process, request([SPAN], {"events": (0, 1)}))
    assert await history.rows("SELECT * FROM coverage") == []


async def test_a_damaged_batch_is_left_to_the_listener(process):
    assert "SpoolDamagedError at spool_file.py" in await failure_of(process, Request("test", "nomad", {}, [b"no zstd"]))


async def test_its_death_is_reported(process):
    await process.store(request([SPAN]))
    process._child.kill()
    assert "it ended without an answer" in await failure_of(process, request([SPAN]))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "50000 100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}, 1.5),
    ],
)
def test_a_container_s_cpu_limit_counts(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(writer_process, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert writer_process.usable_cores() == cores
