"""The benchmark's workload is what it claims to be."""

import pytest

from bench import overdue
from bench.filling import fill
from bench.original import RUNNING
from bench.workload import Workload
from listener.streams.decoding import decode
from tests.support.history import recording

pytestmark = pytest.mark.slow

OUTCOMES = """
    SELECT state, cause, count(*) * $2 FROM allocations WHERE cluster = $1 AND job_kind = 'batch'
    GROUP BY 1, 2 ORDER BY 1, 2"""


async def test_copies_and_clones_of_a_recording_end_as_the_recording_does(history, database_url):
    await fill(database_url, 3 * 205)
    await history.store("nomad", recording("nomad/bulk-1.11"), cluster="recorded")
    await history.add("nomad", *(decode(line.text) for line in Workload("nomad", 2).lines()))
    assert await history.tuples(OUTCOMES, "test", 1) == await history.tuples(OUTCOMES, "recorded", 2)
    assert await history.tuples(OUTCOMES, "bench", 1) == await history.tuples(OUTCOMES, "recorded", 3)
    sql = """
        SELECT (SELECT count(*) FROM allocations WHERE cluster = 'bench' AND state = 'running'),
            (SELECT count(*) FROM rollouts), (SELECT count(*) FROM logs),
            (SELECT count(DISTINCT signature) FROM failures WHERE cluster = 'bench' AND error LIKE 'KeyError%')"""
    assert await history.one(sql) == (3 * RUNNING, 3 * 2, 3 * 54, 3)


async def test_the_work_that_is_made_overdue_is_found_and_no_other(history, database_url):
    await overdue.fill(database_url, 2000)
    kinds = await history.tuples("SELECT kind FROM overdue() ORDER BY 1")
    assert kinds == [("not_ready",), ("not_started",), ("not_stopping",), ("slow",)]
