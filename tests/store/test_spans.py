"""Spans that a clock which was ahead has stored, as release 0.2.0 did."""

import pytest

from listener.model import times
from listener.model.checkpoint import CLOCK_WAS_AHEAD, Checkpoint, furthest
from listener.model.entries import Form, Progress, Revision
from listener.model.times import SECOND
from listener.store import clusters
from listener.store.transactions import transaction

HOUR = 3600 * SECOND
NOW = times.now() - 60 * SECOND
START, FUTURE = NOW - 10 * HOUR, NOW + 500 * 24 * HOUR


def piece(cursor, since, until, reason=None):
    return Progress("events", cursor, since, until, reason)


def seen(position, at):
    return Revision("Deployment", f"d{position}", position, Form.FULL, bytes(8), at, b"{}", live=True)


async def state(history, *entries):
    await history.store("nomad", entries, sizes=lambda: 1)
    async with transaction(history.connection):
        spans = await clusters.read_spans(history.connection, "test")
        cursor = (await clusters.checkpoint(history.connection, "test")).streams["events"].cursor
    return [(span.since, span.until, span.gap_reason) for span in spans], cursor


async def test_an_unbroken_stream_keeps_its_span_up_to_the_present(history):
    found = await state(history, piece("old", START, FUTURE), piece("new", NOW, NOW))
    assert found == ([(START, NOW, None)], "new")


@pytest.mark.parametrize("reason", ["expired", f"expired; {CLOCK_WAS_AHEAD}"])
@pytest.mark.parametrize(
    ("sightings", "end"),
    [
        ([], START),
        ([START + HOUR, START + 2 * HOUR, FUTURE, NOW], START + 2 * HOUR),
        ([START + HOUR, NOW + HOUR], START),
    ],
    ids=["no revision", "revisions on both sides of the jump", "no jump shows"],
)
async def test_after_a_break_only_what_precedes_the_jump_stays_proven(history, reason, sightings, end):
    revisions = [seen(position, at) for position, at in enumerate(sightings)]
    found = await state(history, *revisions, piece("old", START, FUTURE), piece("new", NOW, NOW, reason))
    assert found == ([(START, end, None), (NOW, NOW, reason)], "new")


async def test_a_gap_that_was_recorded_in_the_future_comes_to_light(history):
    hidden = piece("old", FUTURE + 1, FUTURE + 1, "expired")
    found = await state(history, piece("older", START, FUTURE), hidden, piece("new", NOW, NOW))
    assert found == ([(START, START, None), (NOW, NOW, CLOCK_WAS_AHEAD)], "new")


async def test_a_first_span_in_the_future_leaves_a_gap_from_when_recording_began(history):
    await state(history, seen(1, START), piece("old", FUTURE, FUTURE + HOUR), piece("new", NOW, NOW, "expired"))
    assert await history.tuples("SELECT extract(epoch FROM to_at - from_at), reason FROM gaps WHERE to_at < now()") == [
        (36_000, "expired")
    ]


async def test_a_listener_whose_clock_is_behind_withdraws_nothing(history, monkeypatch):
    await state(history, piece("right", START, NOW))
    monkeypatch.setattr(times, "now", lambda: START + HOUR)
    assert await state(history, piece("behind", START, START + HOUR)) == ([(START, NOW, None)], "right")


async def test_a_withdrawn_cursor_is_not_taken_for_a_lost_commit_nor_for_the_later_one(history):
    await state(history, right := piece("right", START, NOW))
    async with transaction(history.connection):
        assert not await clusters.is_behind(history.connection, "test", {"events": (0, FUTURE)})
        assert await clusters.is_behind(history.connection, "test", {"events": (0, NOW + 1)})
    own = Checkpoint(streams={"events": piece("wrong", FUTURE, FUTURE)})
    assert furthest(own, Checkpoint(streams={"events": right})).streams == {"events": right}
