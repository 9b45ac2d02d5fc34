"""Faults of alloclog's own, inside a recorder whose follower is scripted."""

import asyncio
import contextlib
import logging

import pytest
import structlog
from structlog.testing import capture_logs

from listener.cli.logging import configure
from listener.model.entries import LogTail, Progress
from listener.model.errors import AlloclogError
from listener.model.retention import Limits
from listener.pipeline.scrubber import Scrubber
from listener.service import writer
from listener.service.metrics import troubles
from listener.service.recorder import Cluster, Recorder
from listener.sources import SCHEDULERS
from listener.store.database import Database
from listener.streams.masks import Masker, MaskSettings
from tests.service.support import Run, begun, closed_gaps, spooled, stored
from tests.support.waiting import until

SPAN = Progress("events", "cursor", 1, 2)


class Scripted:
    """Each time that it is followed, it takes the next step: entries to put, or an exception to raise."""

    def __init__(self, *steps):
        self._steps = iter(steps)

    async def follow(self, feed):
        feed.report("events", None)
        if isinstance(step := next(self._steps), Exception):
            raise step
        await feed.put(step)
        await asyncio.Event().wait()

    async def close(self):
        pass


@contextlib.asynccontextmanager
async def recording(alloclog, *steps, helpers=()):
    cluster, stop = Cluster("nomad", SCHEDULERS["nomad"], Scripted(*steps)), asyncio.Event()
    recorder = Recorder(
        cluster,
        Database(alloclog.url, alloclog.data_dir, writes=True),
        alloclog.data_dir,
        2**20,
        Scrubber(b"key"),
        Limits(),
    )
    recorder.helpers += helpers
    async with asyncio.TaskGroup() as group:
        group.create_task(recorder.run(stop))
        yield recorder
        stop.set()


async def test_a_value_that_the_database_refuses_is_rejected_and_its_neighbours_are_kept(alloclog):
    tails = [LogTail(f"run-{n}", "stdout", "a", "main", 1, text) for n, text in enumerate(["one", "\0", "three"])]
    async with recording(alloclog, [*tails, SPAN]) as recorder:
        await until(lambda: alloclog.rows("SELECT FROM coverage"))
    assert await alloclog.rows("SELECT text FROM alloclog_data.logs ORDER BY 1") == [{"text": "one"}, {"text": "three"}]
    (reject,) = await alloclog.rows("SELECT error FROM rejects")
    assert "refused a LogTail" in reject["error"]
    assert recorder.feed.rejects == 1


async def test_a_reader_writer_or_helper_that_fails_starts_again_and_quotes_nothing(alloclog, monkeypatch):
    store_batch, mended, helped = writer.store_batch, asyncio.Event(), []

    async def failing(*arguments):
        if not mended.is_set():
            raise KeyError("canary")
        return await store_batch(*arguments)

    async def helper():
        helped.append(True)
        if len(helped) == 1:
            raise KeyError("canary")

    monkeypatch.setattr(writer, "store_batch", failing)
    with capture_logs() as logs:
        async with recording(alloclog, KeyError("canary"), [SPAN], helpers=[helper]) as recorder:
            await until(lambda: any("the writer failed" in trouble for trouble in troubles(recorder)))
            mended.set()
            await until(lambda: alloclog.rows("SELECT FROM coverage"))
            await until(lambda: len(helped) == 2 and not list(troubles(recorder)))
    assert sum("failed unexpectedly (KeyError at" in line["event"] for line in logs) == 3
    assert "canary" not in str(logs)


async def test_an_error_in_alloclog_s_own_sql_is_no_outage(alloclog, history):
    await history.connection.execute("ALTER TABLE alloclog_data.cursors DROP CONSTRAINT cursors_pkey")
    async with recording(alloclog, [SPAN]) as recorder:
        await until(lambda: recorder.writer_fault)
        assert "the writer failed unexpectedly (InvalidColumnReferenceError at clusters.py" in recorder.writer_fault
        assert recorder.database_problem is None
        await history.connection.execute("ALTER TABLE alloclog_data.cursors ADD PRIMARY KEY (cluster, stream)")
        await until(lambda: alloclog.rows("SELECT FROM coverage"))


async def test_a_listener_that_finds_a_newer_schema_spools_until_it_is_replaced(alloclog, history, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        await history.connection.execute("INSERT INTO alloclog_data.migrations VALUES ('9999', '99.0.0')")
        nomad.register()
        await run.unready("the database needs alloclog 99.0.0 or later")
        await run.stop()
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await run.unready("the database needs alloclog 99.0.0 or later")
        await until(lambda: nomad.subscribers)
        nomad.register()
        await spooled(alloclog, nomad)
        await run.stop()
    assert await history.rows("SELECT FROM revisions WHERE kind = 'Job'") == []
    await history.connection.execute("DELETE FROM alloclog_data.migrations WHERE name = '9999'")
    async with Run(alloclog, "--nomad", nomad.url):
        await stored(alloclog, nomad.jobs)
        assert await closed_gaps(alloclog) == []


async def test_a_recorder_that_gives_up_ends_a_helper_whose_cleaning_up_fails(alloclog):
    failures = [ConnectionResetError()]

    async def helper():
        try:
            await asyncio.Event().wait()
        finally:
            if failures:
                raise failures.pop()

    with pytest.raises(ExceptionGroup) as raised:
        async with recording(alloclog, AlloclogError("for good"), helpers=[helper]):
            await asyncio.Event().wait()
    assert raised.group_contains(AlloclogError, match="for good")
    assert not failures


@pytest.fixture
def restored_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    structlog.reset_defaults()


@pytest.mark.usefixtures("restored_logging")
async def test_a_librarys_log_gets_one_line_without_its_values(capsys):
    configure("text", Masker(b"key", MaskSettings()))
    for error in (ConnectionResetError(), ValueError("canary"), ValueError("canary")):
        context = {"message": "Future exception was never retrieved", "exception": error, "future": "canary"}
        asyncio.get_running_loop().call_exception_handler(context)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("asyncio: Future exception was never retrieved (ValueError)")


@pytest.mark.usefixtures("restored_logging")
def test_the_log_names_the_database_without_its_login(capsys):
    configure("text", Masker(b"key", MaskSettings()))
    structlog.get_logger().info("into postgresql://me@db/d, not postgresql://me:canary@db/d")
    assert "into postgresql://db/d, not" in (line := capsys.readouterr().err)
    assert "canary" not in line
