import asyncio
import contextlib
import random
import secrets
import sqlite3

import pytest

from listener.model.entries import Progress, Reject
from listener.model.errors import AlloclogError
from listener.pipeline.batches import BATCH_ENTRIES
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool import TURN, Spool
from listener.pipeline.spool_file import SpoolDamagedError, directory_for
from listener.streams.tasks import end


@contextlib.asynccontextmanager
async def opened(directory, limit=2**20, scrubber=None):
    spool = Spool(directory, "cluster", limit, scrubber or Scrubber(b"key"))
    try:
        await spool.open()
        yield spool
    finally:
        await spool.close()


def step(number):
    return Progress("events", str(number), number - 1, number)


async def write(spool, *batches):
    for batch in batches:
        spool.add(batch)
        await spool.write()


def tamper(directory, statement):
    with contextlib.closing(sqlite3.connect(directory_for(directory, "cluster") / "1.sqlite")) as db, db:
        db.execute(statement)


async def test_entries_stay_until_they_are_dropped_and_the_cursor_stays_after(tmp_path):
    async with opened(tmp_path) as spool:
        assert not spool.was_used
        await write(spool, [step(1)], [step(2)])
        await spool.take()
        listener = spool.listener
    async with opened(tmp_path) as spool:
        taken = await spool.take()
        assert taken.entries == [step(1), step(2)]
        await spool.drop(taken, taken.entries)
    async with opened(tmp_path) as spool:
        assert (spool.backlog, spool.listener, spool.was_used) == ((0, 0, None), listener, True)
        assert (spool.checkpoint.streams, spool.committed) == ({"events": step(2)}, {"events": (0, 2)})


@pytest.mark.parametrize("size", [10, 20_000])
async def test_after_a_redaction_the_open_files_keep_nothing_of_the_batches_that_are_stored(tmp_path, size):
    def on_disk():
        return b"".join(path.read_bytes() for path in directory_for(tmp_path, "cluster").iterdir())

    scrubber = Scrubber(b"key")
    async with opened(tmp_path, scrubber=scrubber) as spool:
        await write(spool, [Reject(1, "odd", random.Random(0).randbytes(size).hex() + " hunter2")])
        taken = await spool.take()
        await spool.drop(taken)
        remains = taken.batches[0][-16:]
        assert remains in on_disk()
        scrubber.learn([scrubber.seal("hunter2")])
        await write(spool, [step(1)])
        await spool.drop(await spool.take())
        assert remains not in on_disk()


async def test_the_saved_cursor_never_passes_what_was_written(tmp_path):
    async with opened(tmp_path) as spool:
        spool.add([step(1)])
        writing = asyncio.create_task(spool.write())
        await asyncio.sleep(0)
        spool.add([step(2)])
        await writing
    async with opened(tmp_path) as spool:
        assert (await spool.take()).entries == [spool.checkpoint.streams["events"]] == [step(1)]


async def test_a_backlog_is_taken_in_bounded_batches(tmp_path):
    async with opened(tmp_path) as spool:
        await write(spool, [step(1)] * BATCH_ENTRIES * TURN, [step(2)])
        await spool.drop(await spool.take())
        assert (await spool.take()).entries == [step(2)]


async def test_a_full_spool_makes_its_reader_wait_until_the_writer_has_caught_up(tmp_path):
    async with opened(tmp_path, limit=1024) as spool, asyncio.TaskGroup() as group:
        writing = group.create_task(spool.keep_writing())
        spool.add([Reject(1, "large", secrets.token_hex(2000))])
        await spool.until(lambda: spool.problem)
        room = group.create_task(spool.room())
        taken = await spool.take()
        assert not room.done()
        await spool.drop(taken)
        await room
        assert spool.problem is None
        await end([writing])


@pytest.mark.parametrize("damage", ["DELETE FROM batches WHERE id = 2", "UPDATE batches SET entries = x'00'"])
async def test_damage_between_batches_is_noticed_and_the_file_is_kept(tmp_path, damage):
    async with opened(tmp_path) as spool:
        await write(spool, [step(1)], [step(2)], [step(3)])
    tamper(tmp_path, damage)
    async with opened(tmp_path) as spool:
        with pytest.raises(SpoolDamagedError) as raised:
            await spool.take()
        await spool.set_aside(raised.value)
        assert (spool.is_empty, spool.checkpoint.streams) == (True, {})
        await write(spool, [step(4)])
        assert (await spool.take()).entries == [step(4)]
    assert len(list(tmp_path.rglob("1.damaged-*"))) == 1


@pytest.mark.parametrize("damage", ["DROP TABLE state", "DELETE FROM state", "UPDATE state SET checkpoint = x'c1'"])
async def test_a_spool_that_cant_be_opened_is_set_aside(tmp_path, damage):
    async with opened(tmp_path) as spool:
        await write(spool, [step(1)])
    tamper(tmp_path, damage)
    async with opened(tmp_path) as spool:
        assert (spool.was_damaged, spool.is_empty, spool.checkpoint.streams) == (True, True, {})


async def test_an_idle_spool_is_taken_over_once_with_its_cursor(tmp_path):
    async with opened(tmp_path) as one, opened(tmp_path) as two:
        assert one.listener != two.listener
        await write(one, [step(1)])
        await write(two, [step(2)])
    async with opened(tmp_path) as one, opened(tmp_path) as two:
        assert (await one.take()).entries == [step(1), step(2)]
        assert one.checkpoint.streams == {"events": step(2)}
        assert two.is_empty


async def test_a_directory_that_cant_be_used_is_named(tmp_path):
    (tmp_path / "spool").touch()
    with pytest.raises(AlloclogError, match="cannot use the spool in"):
        async with opened(tmp_path):
            pass


def test_any_name_gets_a_directory_of_its_own(tmp_path):
    names = ["prod", "Prod", "../prod", "a/b", "a_b", "é" * 200]
    directories = [directory_for(tmp_path, name) for name in names]
    assert {directory.parent for directory in directories} == {tmp_path / "spool"}
    assert len({directory.name.lower() for directory in directories}) == len(names)
