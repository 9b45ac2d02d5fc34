"""`why` of work that goes on."""

from tests.analysis.asking import text, why
from tests.analysis.reports.made_up import HOUR, at
from tests.analysis.reports.test_overdue import add, cron, launches, pod, running, succeeded, usual
from tests.support import payloads as p
from tests.support.history import recording


def failed(second):
    return pod("bad", 9, second + 5, "Failed", p.terminated(at(second), at(second + 5), 1), created=second)


async def test_a_hung_run_comes_before_an_old_failure_and_beside_a_newer_one(history):
    await add(history, usual(), failed(8 * HOUR), running("hung", 10 * HOUR), until=10 * HOUR + 90)
    assert "\nNow      running for 1 min 30 s; it usually takes 1 min\n" in await text(history, "hung")
    assert (await why(history, "etl")).allocation_id == "bad-uid"

    await add(history, until=11 * HOUR)
    lines = (await text(history, "etl")).splitlines()
    assert lines[0].endswith("it is running; but it is overdue: running for 60 min; it usually takes 60 s")
    assert lines[1] == "Now      running for 1 h; it usually takes 1 min; overdue since 2025-03-03 10:03:00 UTC"
    assert lines[2].startswith("Next     look in its log")
    assert "Time     queued <1 s, starting <1 s, running 1 h so far" in lines

    newer = pod("worse", 9, 12 * HOUR, "Failed", p.terminated(at(11 * HOUR), at(12 * HOUR), 1), created=11 * HOUR)
    await add(history, newer, until=12 * HOUR)
    assert "\nOverdue  hung-uid: running for 2 h; it usually takes 60 s\n" in await text(history, "etl")
    assert (await why(history, "worse")).overdue == []


async def test_a_job_that_is_no_longer_launched_is_not_called_well(history):
    await add(history, cron(), launches("cron", "+"), succeeded("last", 0, 10, job="cron", instance="cron-0")[:1])
    assert "it succeeded; but its job is overdue: no success for 4 days" in (await why(history, "cron")).summary


async def test_recorded_work_says_what_holds_it_and_where_its_time_went(history):
    await history.store("kubernetes", recording("kubernetes/kubelet-1.34-shop"))
    unready = await why(history, "neverready", namespace="shop")
    assert (unready.present.state, unready.present.seconds) == ("not_ready", 371)
    stuck = await why(history, "stuck")
    assert [(phase.name, phase.goes_on) for phase in stuck.phases] == [
        *((name, False) for name in ("queued", "starting", "running")),
        ("stopping", True),
    ]
    assert (stuck.present.held_by, stuck.present.allowed_seconds) == ("the finalizer example.com/backup", 5)


async def test_a_task_that_was_restarted_has_run_only_since_then(history):
    again = p.container(p.running(100), last=p.terminated(0, 90, 1), restarts=1)
    await history.add("kubernetes", p.pod(5, 100, "Running", again, policy="Always"))
    present = (await why(history, "p")).present
    assert (present.since.timestamp(), present.is_restart) == (p.START + 100, True)
