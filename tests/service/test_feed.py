import pytest
from structlog.testing import capture_logs

from listener.model.checkpoint import Checkpoint
from listener.model.entries import Form, Identity, Progress, Revision
from listener.pipeline.scrubber import Scrubber
from listener.pipeline.spool import Spool
from listener.service.feed import SpoolFeed


@pytest.fixture
def logs():
    with capture_logs() as lines:
        yield lines


@pytest.fixture
def claims():
    return []


@pytest.fixture
def feed(tmp_path, logs, claims):
    async def claim(marks):
        claims.append(marks)
        return Checkpoint(Identity(marks, spool.checkpoint.identity.epoch))

    spool = Spool(tmp_path, "cluster", 2**20, Scrubber(b"key"))
    return SpoolFeed("cluster", spool, claim, lambda: None)


def revision():
    return Revision("Job", "default/web", 1, Form.FULL, bytes(8), 1, b"{}")


async def test_a_wipe_at_the_same_address_opens_an_epoch_without_the_database(feed, claims):
    await feed.identify(["a", "b"])
    await feed.put([before := revision(), Progress("events", "9", 1, 1)])
    await feed.identify(["b", "c"])
    await feed.identify([])
    assert feed.last("events")
    await feed.identify(["z"])
    assert feed.last("events") is None
    await feed.put([after := revision(), begun := Progress("events", "1", 5, 5)])
    assert [(each.epoch, each.lineage) for each in (before, after)] == [(0, 0), (1, 1)]
    assert "wiped" in begun.gap_reason
    assert claims == [["a", "b"]]


async def test_a_restore_keeps_the_lineage(feed):
    await feed.reset("restored", wiped=False)
    await feed.put([after := revision()])
    assert (after.epoch, after.lineage) == (1, 0)


async def test_a_listener_that_was_overtaken_must_claim_the_name_again(feed, claims):
    await feed.identify(["mine"])
    feed.adopt(Checkpoint(Identity(["theirs"], 1, 1)))
    await feed.identify(["mine"])
    assert claims == [["mine"], ["mine"]]


async def test_each_stream_goes_on_from_the_later_cursor(feed):
    await feed.put([Progress("pods", "own", 1, 5), Progress("jobs", "own", 1, 5)])
    feed.adopt(Checkpoint(streams={"pods": Progress("pods", "stored", 9, 9), "jobs": Progress("jobs", "stored", 2, 2)}))
    assert (feed.last("pods").cursor, feed.last("jobs").cursor) == ("stored", "own")


async def test_an_interruption_is_blamed_for_the_gap_that_it_caused_and_no_later_one(feed):
    await feed.put([Progress("events", "1", 1, 1)])
    feed.interrupt("the spool is full")
    await feed.put([caused := Progress("events", "2", 5, 5, "expired")])
    feed.interrupt("the spool is full")
    await feed.put([Progress("events", "3", 5, 6), later := Progress("events", "4", 9, 9, "expired")])
    assert (caused.gap_reason, later.gap_reason) == ("the spool is full; then expired", "expired")
    assert feed.gaps == {"events": 2}


def test_a_problem_is_said_once_in_an_outage(feed, logs):
    for _ in range(2):
        for problem in ["one refuses", "two refuses"] * 10:
            for stream in ("pods", "jobs"):
                feed.report(stream, problem)
        for stream in ("pods", "jobs"):
            feed.report(stream, None)
    assert [line["event"] for line in logs if line["log_level"] == "warning"] == ["one refuses", "two refuses"] * 2
    assert feed.reconnects == {"pods": 2, "jobs": 2}


def test_a_server_that_words_every_answer_differently_cant_flood_the_log(feed, logs):
    for number in range(100):
        feed.report("events", f"request {number} failed\0")
    assert len(logs) == 5
    assert feed.streams["events"].problem == "request 99 failed\ufffd"


async def test_a_watcher_that_fails_stops_neither_the_recording_nor_other_watchers(feed, logs):
    seen = []
    feed.watchers += [lambda _: 1 / 0, seen.append]
    await feed.put([revision(), revision(), Progress("events", "1", 1, 1)])
    assert (len(seen), len(logs), feed.last("events").cursor) == (2, 1, "1")


async def test_it_tells_a_page_of_a_list_from_a_stream(feed):
    await feed.put([revision(), Progress("events", "9", 1, 1)])
    assert not feed.is_listing
    await feed.put([revision()])
    assert feed.is_listing
