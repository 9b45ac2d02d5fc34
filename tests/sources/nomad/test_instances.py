"""Which instance and version of its job each piece of Nomad's work belongs to."""

import random

import pytest

from listener.analysis.allocations import Filter, allocations
from tests.analysis.asking import why
from tests.sources.nomad.made_up import NO_RESTARTS, exited
from tests.support.history import assert_same, stamped
from tests.support.payloads import allocation, frame, job, nanos, task_event, task_state
from tests.upkeep.support import assert_true_to_its_revisions, now, prune

INSTANCES = "SELECT id, state, cause, allocations FROM job_instances WHERE cluster = 'test' ORDER BY submitted_at"


def submission(version, code, **fields):
    """The registration, the allocation and the end of one run of a batch job."""
    index, second = 10 + 10 * version, 100 * version
    events = [task_event(second + 1, "Started"), exited(second + 5, code)]
    events += [NO_RESTARTS | {"Time": nanos(second + 6)}] if code else []
    placed = {"CreateIndex": index + 1, "AllocModifyIndex": index + 1, "CreateTime": nanos(second)}
    tasks = {"main": task_state(*events, failed=bool(code))}
    return [
        job(index, second, version, Status="pending", **fields),
        allocation(index + 2, second + 6, "failed" if code else "complete", tasks, ID=f"a{version}", **placed),
        job(index + 2, second, version, Status="dead", JobModifyIndex=index, **fields),
    ]


@pytest.mark.parametrize("seen_from", [0, 1], ids=["streamed", "listed"])
async def test_a_batch_job_that_is_run_again_is_another_instance(history, seen_from):
    first, second = submission(0, 3, Meta={"build": "1"}), submission(1, 0, Meta={"build": "2"})
    await history.add("nomad", *first[seen_from:], *second[seen_from:])
    assert await history.tuples(INSTANCES) == [
        ("default/web@10", "failed", "exit_code", 1),
        ("default/web@20", "succeeded", None, 1),
    ]
    query = """SELECT v.id, i.labels ->> 'build' FROM job_versions v JOIN job_instances i ON i.id = job_instance_id
        ORDER BY 1"""
    assert await history.tuples(query) == [("default/web@10/v0", "1"), ("default/web@10/v1", "2")]


async def test_an_update_while_it_runs_and_a_stop_begin_no_instance(history):
    running = allocation(12, 1, "running", {"main": task_state(task_event(1, "Started"), state="running")})
    stop = job(30, 9, 2, Status="dead", Stop=True)
    await history.add("nomad", job(10, 0, Status="pending"), running, job(20, 5, 1, Status="running"), stop)
    assert await history.tuples("SELECT id FROM job_instances") == [("default/web@10",)]


async def test_a_service_stays_one_instance(history):
    await history.add("nomad", *submission(0, 3, Type="service"), *submission(1, 3, Type="service"))
    assert await history.tuples("SELECT id, allocations FROM job_instances") == [("default/web@10", 2)]


async def test_a_submission_that_fitted_no_node_keeps_that_failure(history):
    blocked = {"ID": "e1", "JobID": "web", "TriggeredBy": "queued-allocs", "Status": "blocked", "CreateIndex": 11}
    evaluation = frame(11, "Evaluation", blocked | {"CreateTime": nanos(1), "FailedTGAllocs": {"g": {}}})
    await history.add("nomad", job(10, 0, Status="pending"), evaluation, *submission(1, 0))
    assert [row[1:] for row in await history.tuples(INSTANCES)] == [
        ("failed", "unschedulable", 0),
        ("succeeded", None, 1),
    ]


async def test_many_submissions_read_the_same_in_any_order(history):
    revisions = stamped("nomad", [each for version in range(20) for each in submission(version, version % 2)])
    await history.store("nomad", revisions, sizes=lambda: 5)
    assert [row[1] for row in await history.tuples(INSTANCES)] == ["succeeded", "failed"] * 10
    orders = {"backwards": revisions[::-1], "shuffled": random.Random(1).sample(revisions, len(revisions))}
    for cluster, order in orders.items():
        await history.store("nomad", order, cluster=cluster, sizes=lambda: 2)
        assert_same(await history.snapshot(cluster), await history.snapshot())


async def test_a_dispatch_with_an_id_prefix_goes_by_its_parent(history):
    child = "web/dispatch-nightly-eu-1800000000-0a1b2c3d"
    await history.add("nomad", allocation(12, 1, "pending", JobID=child))
    assert await history.one("SELECT job FROM allocations") == ("web",)
    await history.add("nomad", job(10, 0, ID=child, ParentID="web"), job(9, 0, ID="web/dispatch-service"))
    assert await history.tuples("SELECT job FROM job_versions ORDER BY 1") == [("web",), ("web/dispatch-service",)]


async def test_old_runs_of_a_job_that_is_never_collected_are_pruned_but_for_the_first(history):
    await history.add("nomad", *(each for version in range(4) for each in submission(version, 3)))
    cutoff = await now(history)
    await history.add("nomad", *submission(4, 0))
    await prune(history, "nomad", cutoff)
    assert await history.tuples(INSTANCES) == [
        ("default/web@10", "failed", "exit_code", 1),
        ("default/web@50", "succeeded", None, 1),
    ]
    assert await history.tuples("SELECT id FROM allocations ORDER BY 1") == [("a0",), ("a4",)]
    await assert_true_to_its_revisions(history, "nomad")


def crashed_once(index, second, status, *later, **fields):
    events = [task_event(1, "Started"), exited(5, 3), task_event(6, "Restarting"), *later]
    return allocation(index, second, status, {"main": task_state(*events, state=status)}, **fields)


def updated_in_place():
    again = task_event(7, "Started")
    return [
        job(10, 0, Type="service", Priority=50),
        crashed_once(12, 7, "running", again),
        job(20, 60, 1, Type="service", Priority=70),
        crashed_once(21, 61, "running", again, AllocModifyIndex=21),
    ]


async def test_an_in_place_update_leaves_earlier_runs_their_version(history):
    await history.add("nomad", *updated_in_place())
    query = "SELECT job_version_id FROM task_runs ORDER BY attempt"
    assert await history.tuples(query) == [("default/web@10/v0",), ("default/web@10/v1",)]
    assert await history.one("SELECT job_version_id FROM allocations") == ("default/web@10/v1",)


async def test_a_crashing_system_job_is_listed_as_failed_until_it_runs_again(history):
    async def listed():
        table = await allocations(history.connection, Filter({"state": ["failed"]}), at=None, limit=None)
        return [(row["state"], row["cause"]) for row in table.dicts()]

    await history.add("nomad", job(10, 0, Type="system"), crashed_once(12, 6, "pending"))
    assert await listed() == [("pending", "exit_code")]
    await history.add("nomad", crashed_once(13, 7, "running", task_event(7, "Started")))
    assert await listed() == []


async def test_why_does_not_blame_a_change_that_came_after_the_failure(history):
    well = {"main": task_state(task_event(0.5, "Started"), state="running")}
    await history.add("nomad", *updated_in_place(), allocation(12, 1, "running", well, ID="b1", Name="web.g[1]"))
    report = await why(history, "a1")
    assert (report.failure.run_id, report.changes.differences) == ("a1/main/0", [])


@pytest.mark.parametrize(
    ("used", "allowed", "said"),
    [
        (2, 2, "its reschedule attempts ran out: 2 of 2 used"),
        (1, 2, "it had been rescheduled once"),
        (0, 0, "Policy allows no restarts"),
    ],
)
async def test_why_says_when_the_reschedule_attempts_ran_out(history, used, allowed, said):
    groups = [{"Name": "g", "Tasks": [{"Name": "main"}], "ReschedulePolicy": {"Attempts": allowed}}]
    registered, failed, dead = submission(0, 3, TaskGroups=groups)
    failed["Events"][0]["Payload"]["Allocation"]["RescheduleTracker"] = {"Events": [{"PrevAllocID": "b"}] * used}
    await history.add("nomad", registered, failed, dead)
    assert (await why(history, "a0")).retry.endswith(f"no further attempt is recorded ({said})")
