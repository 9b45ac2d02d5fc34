"""The benchmark's workload is what it claims to be."""

import pytest

from bench.filling import fill
from bench.workload import Workload, repeats
from listener.streams.decoding import decode
from tests.support.history import recording

OUTCOMES = "SELECT state, cause, count(*) * $2 FROM allocations WHERE cluster = $1 GROUP BY 1, 2 ORDER BY 1, 2"


@pytest.mark.parametrize("name", ["nomad/bulk-1.11", "kubernetes/bulk-1.34"])
async def test_copies_of_a_recording_end_as_the_recording_does(history, name):
    scheduler = name.partition("/")[0]
    await history.store(scheduler, recording(name), cluster="recorded")
    await history.add(scheduler, *(decode(line.text) for line in Workload(scheduler, 2).lines()))
    assert await history.tuples(OUTCOMES, "test", 1) == await history.tuples(OUTCOMES, "recorded", 2)


def test_a_batch_seldom_holds_an_allocation_twice():
    assert repeats(list(Workload("nomad", 12).lines())) < 0.1


async def test_clones_are_whole(history, database_url):
    await fill(database_url, 3 * 205)
    await history.store("nomad", recording("nomad/bulk-1.11"), cluster="recorded")
    assert await history.tuples(OUTCOMES, "bench", 1) == await history.tuples(OUTCOMES, "recorded", 3)
