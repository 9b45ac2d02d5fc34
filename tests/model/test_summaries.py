"""A run's summary: how it merges, what follows from it, and which run a reading belongs to."""

import random
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from listener.model.usage.readings import RunSpan, run_of
from listener.model.usage.summaries import SLICES, figures, is_whole, merged, trend
from tests.streams.strategies import seeded
from tests.support.samples import MIB, micros, reading, singles, summary

SECONDS = st.one_of(st.integers(0, 300), st.integers(0, 10**8))
SAMPLES = st.tuples(SECONDS, st.floats(0.001, 10**7), st.one_of(st.none(), st.floats(0, 59_000)))


@seeded
@given(st.lists(SAMPLES, min_size=1, max_size=60), st.randoms(use_true_random=False))
def test_any_order_grouping_and_repetition_give_one_summary(samples, chance):
    parts = singles(samples)
    wanted = reduce(merged, parts)
    parts += chance.choices(parts, k=len(parts))
    while len(parts) > 1:
        parts.append(merged(*(parts.pop(chance.randrange(len(parts))) for _ in range(2))))
    assert parts == [wanted] == [merged(wanted, wanted)]
    assert is_whole(wanted)
    assert len(wanted.peaks) <= SLICES
    assert figures(wanted).samples == len(samples)


def test_the_mean_is_over_time_and_not_lifted_by_the_peaks_of_a_long_run():
    chance = random.Random(1)
    busy_start = [(second, 100, 4.0) for second in range(0, 120, 5)]
    bursts = [(s, *chance.choices([(900, 2.0), (100, 0.5)], [1, 19])[0]) for s in range(120, 7 * 86_400, 60)]
    whole = summary(busy_start + bursts)
    found = figures(whole)
    assert (whole.memory_peak, whole.cpu_peak) == (900 * MIB, 4)
    assert found.cpu_mean == pytest.approx(0.575, rel=0.2)
    assert found.memory_mean == pytest.approx(140 * MIB, rel=0.3)


def test_cpu_that_was_not_measured_is_not_zero():
    assert figures(summary([(0, 10, None)])).cpu_mean is None
    assert figures(summary([(0, 10, None), (1, 10, 1.0), (10, 10, None)])).cpu_mean == 1


@pytest.mark.parametrize(
    ("course", "wanted"),
    [
        ([10, 20, 30], None),
        ([10, 20, 30, 40], "growing"),
        ([1000, 1060, 1040, 1120, 1180, 1170, 1250, 1300], "growing"),
        ([10, 20, 40, 80, 160, 320], "growing"),
        ([10, 10, 100, 100], "spike"),
        ([100, 101, 103, 104, 105, 300], "spike"),
        ([100, 100, 400, 100, 100], "spike"),
        ([10, 90, 100, 100, 100, 100, 100, 101, 101], "steady"),
        ([100, 101, 102, 103, 104, 105], "steady"),
        ([100, 90, 80, 70, 60, 50], "varying"),
    ],
)
def test_a_leak_is_told_from_a_spike_and_a_warm_up(course, wanted):
    assert trend(course) == wanted


@pytest.mark.parametrize(
    ("since", "at", "until", "wanted"),
    [
        (-5, -5, -5, None),
        (5, 20, 20, "a"),
        (25, 25, 25, None),
        (15, 35, 35, None),
        (5, 15, 45, None),
        (30, 45, 45, "b"),
    ],
)
def test_a_reading_goes_only_to_a_run_that_it_is_certainly_of(since, at, until, wanted):
    runs = [RunSpan(micros(30), None, "b", "b"), RunSpan(micros(0), micros(20), "a", "a")]
    found = run_of(reading(at)._replace(since=micros(since), until=micros(until)), runs)
    assert (found and found.run_id) == wanted


def test_a_pod_whose_end_was_missed_gets_nothing_of_its_successor():
    runs = [RunSpan(micros(0), None, "old", "old"), RunSpan(micros(30), None, "new", "new")]
    assert run_of(reading(50), runs).run_id == "new"
