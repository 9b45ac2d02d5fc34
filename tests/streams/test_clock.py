import time
from email.utils import formatdate

import pytest

from listener.model import times
from listener.model.checkpoint import CLOCK_WAS_AHEAD
from listener.model.entries import Progress
from listener.model.times import SECOND
from listener.streams.coverage import ClusterClock, StreamCoverage, monotonic
from tests.support.feed import MemoryFeed

DAYS_500 = 500 * 86_400 * SECOND
real = times.now


def clock_of(skew=0):
    clock, requested = ClusterClock(), monotonic()
    clock.observe(formatdate(time.time() + skew / SECOND, usegmt=True), requested)
    return clock


async def coverage_from(until, clock):
    feed = MemoryFeed()
    await feed.put([Progress("events", "1", until, until)])
    return StreamCoverage(feed, "events", clock)


@pytest.mark.parametrize("step", [DAYS_500, 30 * SECOND, -30 * SECOND, -DAYS_500])
def test_a_step_of_the_machines_clock_does_not_move_the_clusters(step, monkeypatch):
    clock = clock_of()
    monkeypatch.setattr(times, "now", lambda: real() + step)
    assert clock.now() <= real() <= clock.latest() < real() + 20 * SECOND


@pytest.mark.parametrize("date", [None, "", "soon", "Thu, 01 Jan 1970 00:00:00 GMT", "Mon, 99 Jan 99999 00:00:00 GMT"])
def test_without_a_usable_date_the_machines_clock_stands(date):
    clock = ClusterClock()
    clock.observe(date, monotonic())
    assert real() <= clock.now() <= real()


async def test_a_span_never_passes_the_earlier_of_the_two_clocks():
    clock = clock_of(DAYS_500)
    coverage = await coverage_from(real() - SECOND, clock)
    assert coverage.advance("2", clock.now()).until <= real()


async def test_a_time_from_before_the_clock_was_set_back_proves_nothing():
    coverage = await coverage_from(until := real() - SECOND, clock_of())
    assert coverage.advance("2", real() + DAYS_500).until == until


@pytest.mark.parametrize("behind", ["machine", "cluster"])
async def test_one_clock_that_is_behind_neither_hides_a_gap_nor_withdraws_a_span(behind, monkeypatch):
    coverage = await coverage_from(real() - 60 * SECOND, clock := clock_of(-DAYS_500 * (behind == "cluster")))
    monkeypatch.setattr(times, "now", lambda: real() - DAYS_500 * (behind == "machine"))
    coverage.lose("expired")
    before, begun = real(), coverage.begin("2", clock.latest())
    assert (begun.since >= before - SECOND, begun.gap_reason) == (True, "expired")


async def test_after_a_clock_that_was_ahead_a_span_begins_in_the_present():
    coverage = await coverage_from(real() + DAYS_500, clock_of())
    coverage.lose("expired")
    begun = coverage.begin("2", now := real())
    assert (begun.since, begun.gap_reason) == (now, f"expired; {CLOCK_WAS_AHEAD}")
