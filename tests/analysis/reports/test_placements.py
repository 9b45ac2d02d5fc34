"""Tries to place work, and the failures that they add up to."""

import itertools
import random
from datetime import timedelta

from tests.analysis.reports.made_up import moment

PAUSE = timedelta(seconds=2)


def episodes(tries):
    """Of one series: each failure's first id and time, and its last message and end."""
    runs = []
    for before, (name, at, over) in itertools.pairwise([None, *sorted(tries, key=lambda t: (not t[1], t[1], t[0]))]):
        if before is None or (at and before[2] and at > before[2] + PAUSE):
            runs.append([name, at])
        runs[-1][2:] = f"tried {name}", over
    return map(tuple, runs)


async def test_tries_without_a_pause_are_one_failure_whatever_stretch_is_asked_for(history):
    chance, rows, wanted = random.Random(1), [], set()
    for series in itertools.product(("east", "west"), ("a", None), ("web", "etl"), ("i", None), ("g", "h", None)):
        tries = []
        for _ in range(12):
            second = chance.randrange(60)
            at, over = (moment(n) if chance.random() < 0.9 else None for n in (second, second + chance.randrange(4)))
            tries.append((f"{chance.getrandbits(64):x}", at, over))
        rows += [(*series, *each, f"tried {each[0]}") for each in tries]
        wanted.update(episodes(tries))
    await history.connection.executemany(
        """INSERT INTO alloclog_data.faults
            (cluster, namespace, job, job_instance_id, task_group, id, at, resolved_at, message, cause)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 'unschedulable')""",
        rows,
    )
    sql = "SELECT id, at, message, resolved_at FROM failures"
    assert sorted(await history.tuples(sql)) == sorted(wanted)
    within = sorted(each for each in wanted if each[1] and moment(20) <= each[1] < moment(40))
    assert sorted(await history.tuples(f"{sql} WHERE at >= $1 AND at < $2", moment(20), moment(40))) == within
    assert await history.one("SELECT count(*) FROM placement_tries") == (len(rows),)
