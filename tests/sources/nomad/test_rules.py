"""Endings that no recording shows, with the events and descriptions that Nomad's source gives them."""

import pytest
from msgspec.structs import replace

from listener.model.entries import Listing
from tests.support.history import stamped
from tests.support.payloads import START, allocation, frame, job, nanos, rfc, task_event, task_state

STARTED = task_event(1, "Started")
RUNNING = {"main": task_state(STARTED, state="running")}
KILLED = {"main": task_state(STARTED, task_event(5, "Killing"), task_event(6, "Terminated", exit_code=130, signal=2))}
NOT_RESTARTING = task_event(4, "Not Restarting", "Policy allows no restarts", fails=True)
VERDICT = "SELECT state, cause FROM allocations WHERE id = 'a1'"
OWN_STATES = "SELECT to_state FROM transitions WHERE task IS NULL ORDER BY step"


def stop(description):
    return {"DesiredStatus": "stop", "DesiredDescription": description}


def listing(position, *ids, kind="Allocation", **fields):
    return Listing(kind, position, (START + 100) * 10**6, list(ids), **fields)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (
            [task_event(3, "Killing", "Vault: failed to derive vault token: permission denied", fails=True)],
            "setup_failed",
        ),
        ([task_event(3, "Task hook failed", "vault: failed to derive token"), NOT_RESTARTING], "setup_failed"),
        (
            [task_event(3, "Task hook failed", "volumes: could not find host volume named: x"), NOT_RESTARTING],
            "setup_failed",
        ),
        ([task_event(3, "Setup Failure", 'pre-run hook "csi_hook" failed: claim volumes', fails=True)], "setup_failed"),
        ([task_event(3, "Failed Validation", "invalid task"), NOT_RESTARTING], "setup_failed"),
        (
            [
                STARTED,
                task_event(2, "Killing", "Vault: failed to renew", fails=True),
                task_event(3, "Terminated", exit_code=130, signal=2),
            ],
            "setup_failed",
        ),
        (
            [
                STARTED,
                task_event(2, "Task hook failed", "poststart"),
                task_event(3, "Terminated", exit_code=2),
                NOT_RESTARTING,
            ],
            "exit_code",
        ),
        ([STARTED, task_event(3, "Terminated", exit_code=0), NOT_RESTARTING], "exit_code"),
        ([task_event(3, "Failed Restoring Task", "lost")], "node_fault"),
        ([task_event(3, "Received")], "unknown"),
    ],
)
async def test_a_failed_allocation_gets_the_cause_of_its_fatal_event(history, events, cause):
    await history.add("nomad", allocation(12, 5, "failed", {"main": task_state(*events, failed=True)}))
    assert await history.one(VERDICT) == ("failed", cause)
    assert await history.tuples("SELECT cause FROM failures") == [(cause,)]


async def test_running_out_of_time_is_no_success_though_nomad_calls_it_complete(history):
    reason = "allocation exceeded max_run_duration"
    await history.add(
        "nomad", allocation(12, 1, "running", RUNNING), allocation(13, 6, "complete", KILLED, ClientDescription=reason)
    )
    assert await history.one(VERDICT) == ("failed", "deadline")
    assert await history.tuples("SELECT cause, exit_code FROM failures") == [("deadline", 130)]


async def test_a_disconnected_allocation_is_unknown_until_its_node_returns(history):
    await history.add("nomad", allocation(12, 1, "running", RUNNING), allocation(13, 20, "unknown", RUNNING))
    assert await history.one("SELECT state, finished_at FROM allocations") == ("unknown", None)
    back = {"main": task_state(STARTED, task_event(40, "Reconnected"), state="running")}
    await history.add("nomad", allocation(14, 40, "running", back))
    assert await history.one(VERDICT) == ("running", None)
    assert await history.tuples(OWN_STATES) == [("pending",), ("running",), ("unknown",), ("running",)]
    assert await history.tuples("TABLE failures") == []


async def test_a_lost_allocation_stays_lost_when_its_node_returns(history):
    down = stop("alloc is lost since its node is down")
    await history.add(
        "nomad", allocation(13, 3, "lost", RUNNING, **down), allocation(14, 6, "complete", KILLED, **down)
    )
    assert await history.one(VERDICT) == ("lost", "node_lost")
    assert await history.tuples("SELECT cause FROM failures") == [("node_lost",)]


async def test_a_drained_batch_allocation_and_its_replacement_are_one_success(history):
    migrating = stop("alloc is being migrated") | {"DesiredTransition": {"Migrate": True}}
    done = {"main": task_state(task_event(7, "Started"), task_event(9, "Terminated", exit_code=0))}
    replacement = allocation(15, 9, "complete", done, ID="a2", PreviousAllocation="a1", CreateTime=nanos(6))
    await history.add("nomad", job(10, 0), allocation(14, 6, "complete", KILLED, **migrating), replacement)
    assert await history.one(VERDICT) == ("stopped", "requested")
    drain = {"StartedAt": rfc(4), "UpdatedAt": rfc(5), "Status": "complete"}
    node = {"ID": "n1", "Name": "one", "ModifyIndex": 13, "LastDrain": drain, "Meta": {}}
    await history.add("nomad", frame(13, "Node", node), job(16, 0, Status="dead", JobModifyIndex=10))
    query = "SELECT state, cause, previous_reason FROM allocations ORDER BY id"
    assert await history.tuples(query) == [("stopped", "drained", None), ("succeeded", None, "migration")]
    assert await history.one("SELECT state, cause, allocations FROM job_instances") == ("succeeded", None, 2)


async def test_stopping_work_that_is_done_changes_nothing(history):
    done = {"main": task_state(STARTED, task_event(3, "Terminated", exit_code=0))}
    await history.add("nomad", allocation(20, 50, "complete", done, **stop("alloc not needed due to job update")))
    assert await history.one(VERDICT) == ("succeeded", None)


async def test_work_removed_while_it_waits_to_restart_has_failed(history):
    events = [STARTED, task_event(2, "Terminated", exit_code=7), task_event(2.1, "Restarting")]
    await history.add("nomad", allocation(12, 2, "pending", {"main": task_state(*events, state="pending")}))
    assert await history.one(VERDICT) == ("pending", "exit_code")
    assert await history.one("SELECT resolved_at FROM failures") == (None,)
    stopped = {"main": task_state(*events, task_event(5, "Killing"))}
    await history.add("nomad", allocation(13, 5, "complete", stopped, **stop("alloc not needed due to job update")))
    assert await history.one("SELECT state, cause, exit_code FROM allocations") == ("failed", "exit_code", 7)


async def test_one_preemption_of_two_tasks_is_one_failure(history):
    tasks = KILLED | {"other": KILLED["main"]}
    await history.add("nomad", allocation(13, 6, "complete", tasks, DesiredStatus="evict", PreemptedByAllocation="w"))
    assert await history.tuples("SELECT cause FROM task_runs") == [("preempted",)] * 2
    assert await history.tuples("SELECT cause FROM failures") == [("preempted",)]


async def test_what_a_listing_lacks_has_an_inferred_end_until_a_real_one_arrives(history):
    await history.add("nomad", allocation(12, 1, "running", RUNNING))
    await history.store(
        "nomad", [listing(11), listing(20, namespaces=["other"]), listing(20, "a1"), listing(20, kind="Job")]
    )
    assert await history.one(VERDICT) == ("running", None)
    await history.store("nomad", [listing(20)])
    query = "SELECT a.state, a.cause, end_inferred, r.finished_at = a.finished_at FROM allocations a, task_runs r"
    assert await history.one(query) == ("unknown", "unknown", True, True)
    await history.add("nomad", allocation(13, 6, "complete", KILLED, **stop("alloc not needed due to job update")))
    assert await history.one(query) == ("stopped", "requested", False, True)


async def test_a_later_epoch_outranks_a_higher_index(history):
    await history.add("nomad", allocation(50, 6, "complete", KILLED, **stop("gone")))
    [restored] = stamped("nomad", [allocation(12, 1, "running", RUNNING)])
    restored.epoch = 1
    await history.store("nomad", [restored])
    assert await history.one("SELECT client_status, modify_index FROM nomad_allocations") == ("running", 12)
    assert await history.one(VERDICT) == ("running", None)


async def test_a_stub_never_blanks_a_field(history):
    full = allocation(
        12,
        1,
        "running",
        RUNNING,
        Metrics={"NodesEvaluated": 3},
        PreviousAllocation="a0",
        AllocatedResources={"Tasks": {}},
    )
    stub = allocation(
        13, 6, "complete", KILLED, JobVersion=0, JobType="batch", AllocatedResources=None, AllocModifyIndex=None
    )
    await history.add("nomad", stub["Events"][0]["Payload"]["Allocation"], full)
    query = """SELECT client_status, task_states -> 'main' ->> 'State', metrics, previous_allocation,
        alloc_modify_index, allocated_resources FROM nomad_allocations"""
    assert await history.one(query) == ("complete", "dead", {"NodesEvaluated": 3}, "a0", 11, {"Tasks": {}})


async def test_a_job_registered_again_after_a_purge_is_another_instance(history):
    purge = job(20, 0, operation="JobDeregistered", ModifyIndex=10, JobModifyIndex=10)
    again = allocation(31, 31, "running", RUNNING, ID="a2", CreateIndex=31, AllocModifyIndex=31)
    await history.add(
        "nomad", job(10, 0), allocation(12, 1, "running", RUNNING), purge, job(30, 30, CreateIndex=30), again
    )
    query = """SELECT i.id, i.state, a.id, a.end_inferred
        FROM job_instances i JOIN allocations a ON job_instance_id = i.id ORDER BY 1"""
    assert await history.tuples(query) == [
        ("default/web@10", "stopped", "a1", True),
        ("default/web@30", "running", "a2", False),
    ]


async def test_labels_are_meta_with_the_most_specific_winning(history):
    meta, group = {"team": "job", "build": "4711", "tier": "job"}, {"team": "group", "build": "none"}
    child = job(10, 0, Meta=meta, group_meta=group, ParentID="base", ParameterizedJob={"MetaRequired": ["build"]})
    await history.add("nomad", child, allocation(12, 1, "running", RUNNING))
    assert await history.one("SELECT job, labels FROM allocations") == (
        "base",
        {"team": "group", "build": "4711", "tier": "job"},
    )


async def test_a_job_stopped_while_it_could_not_be_placed_has_failed(history):
    failed = {"g": {"NodesEvaluated": 2, "DimensionExhausted": {"memory": 2}}}
    blocked = {"ID": "e2", "JobID": "web", "TriggeredBy": "queued-allocs", "Status": "blocked", "CreateIndex": 11}
    await history.add(
        "nomad", job(10, 0), frame(11, "Evaluation", blocked | {"CreateTime": nanos(1), "FailedTGAllocs": failed})
    )
    query = "SELECT i.state, i.cause, waited_for, resolved_at IS NULL FROM job_instances i, failures"
    assert await history.one(query) == ("pending", "unschedulable", "group g: memory exhausted on 2 nodes", True)
    await history.add("nomad", job(20, 9, version=1, Stop=True, Status="dead"))
    assert await history.one(query) == ("failed", "unschedulable", "group g: memory exhausted on 2 nodes", False)


async def test_a_restore_brings_a_purged_job_and_its_allocation_back(history):
    alive = [job(10, 0), allocation(12, 1, "running", RUNNING)]
    await history.add("nomad", *alive, job(20, 0, operation="JobDeregistered", ModifyIndex=10, JobModifyIndex=10))
    query = "SELECT a.state, i.state FROM allocations a, job_instances i"
    assert await history.one(query) == ("stopped", "stopped")
    await history.store("nomad", [replace(revision, epoch=1) for revision in stamped("nomad", alive)])
    assert await history.one(query) == ("running", "running")


@pytest.mark.parametrize("arrives", [True, False])
async def test_a_template_that_waits_for_a_missing_value_holds_the_allocation_up(history, arrives):
    missing = task_event(3, "Template", "Missing: nomad.var.block(nomad/jobs/web@default.global)")
    await history.add("nomad", allocation(12, 3, "pending", {"main": task_state(missing, state="pending")}))
    query = "SELECT a.state, a.cause, f.cause, extract(epoch FROM resolved_at - at) FROM allocations a, failures f"
    assert await history.one(query) == ("pending", "setup_failed", "setup_failed", None)
    if arrives:
        started = {"main": task_state(missing, task_event(8, "Started"), state="running")}
        await history.add("nomad", allocation(13, 8, "running", started))
        assert await history.one(query) == ("running", None, "setup_failed", 5)
    else:
        killed = {"main": task_state(missing, task_event(9, "Killing"))}
        await history.add("nomad", allocation(13, 9, "complete", killed, **stop("not needed")))
        assert await history.one(query) == ("failed", "setup_failed", "setup_failed", 6)


@pytest.mark.parametrize("index", range(20, 24))
async def test_a_job_that_is_dead_and_alive_at_one_index_is_alive(history, index):
    await history.add("nomad", job(index, 9, Status="dead"), job(index, 9, Status="pending"))
    assert await history.one("SELECT state, finished_at FROM job_instances") == ("pending", None)


async def test_a_nodes_change_within_one_second_keeps_its_own_time(history):
    def state(index, status):
        node = {"ID": "n1", "ModifyIndex": index, "Status": status, "StatusUpdatedAt": START, "Meta": {}}
        return frame(index, "Node", node)

    await history.add("nomad", job(10, 60), state(3, "initializing"), state(4, "ready"))
    assert await history.tuples("SELECT ready, extract(epoch FROM valid_from) FROM nodes") == [(True, START)]


async def test_tries_to_place_that_follow_each_other_are_one_failure(history):
    def evaluation(name, index, created, modified, status):
        item = {"ID": name, "JobID": "web", "TriggeredBy": "queued-allocs", "Status": status, "CreateIndex": index}
        item |= {"CreateTime": nanos(created), "ModifyTime": nanos(modified), "FailedTGAllocs": {"g": {}}}
        return frame(index, "Evaluation", item)

    tries = [("e1", 11, 1, 5, "complete"), ("e2", 12, 5, 9, "canceled"), ("e3", 13, 8.9, 20, "complete")]
    later = [("e4", 14, 60, 70, "complete"), ("e5", 15, 70, 70, "blocked")]
    await history.add("nomad", job(10, 0), *(evaluation(*one) for one in tries + later))
    query = "SELECT id, extract(epoch FROM resolved_at - at) FROM failures ORDER BY at"
    assert await history.tuples(query) == [("e1", 19), ("e4", None)]


async def test_a_service_that_is_stopped_has_not_failed_by_an_old_canary(history):
    crashed = task_state(task_event(2, "Started"), task_event(3, "Terminated", exit_code=9), failed=True)
    canary = allocation(14, 3, "failed", {"main": crashed}, ID="a2", CreateTime=nanos(2))
    stopped = job(20, 5, version=1, Type="service", Stop=True, Status="dead")
    survivor = allocation(21, 6, "complete", KILLED, **stop("not needed"))
    await history.add("nomad", job(10, 0, Type="service"), canary, stopped, survivor)
    assert await history.one("SELECT state, cause FROM job_instances") == ("stopped", "requested")
