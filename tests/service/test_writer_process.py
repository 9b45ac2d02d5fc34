"""The second process, which stores large batches."""

import asyncio
import contextlib
import os

import msgspec
import pytest
import zstandard

from listener.model.entries import Progress
from listener.service.writer_process import Overflow, Request
from listener.store.database import Database
from tests.support.history import assert_same, recording

SPAN = Progress("events", "cursor", 1, 2)


def request(entries, committed=None):
    return Request("test", "nomad", committed or {}, [zstandard.compress(msgspec.msgpack.encode(entries))])


@pytest.fixture
async def overflow(database_url, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    async with contextlib.aclosing(Overflow(Database(database_url, None, writes=True))) as overflow:
        yield overflow


async def test_it_stores_the_same_rows_and_tells_what_was_new(history, overflow):
    entries = [*recording("nomad/docker-1.11"), SPAN]
    await history.store("nomad", entries, cluster="here")
    answer = await overflow.store(request(entries))
    assert_same(await history.snapshot(), await history.snapshot("here"))
    assert (answer.stored[0].revisions,) == await history.one("SELECT count(*) FROM revisions WHERE cluster = 'test'")
    assert {failure.cause for failure in answer.stored[0].failures} >= {"oom_killed", "image_pull"}
    assert answer.progress == [SPAN]
    assert (await overflow.store(request(entries))).stored[0].revisions == 0


async def test_a_second_cluster_does_not_wait_for_it(overflow):
    first, second = await asyncio.gather(overflow.store(request([SPAN])), overflow.store(request([SPAN])))
    assert (first.progress, second) == ([SPAN], None)


async def test_a_database_that_lost_commits_is_left_to_the_listener(history, overflow):
    assert await overflow.store(request([SPAN], {"events": (0, 1)})) is None
    assert await history.rows("SELECT * FROM coverage") == []


async def test_a_damaged_batch_is_left_to_the_listener(overflow):
    assert await overflow.store(Request("test", "nomad", {}, [b"no zstd"])) is None
