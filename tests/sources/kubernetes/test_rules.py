"""Endings that no recording shows, with the reasons and messages that the kubelet's source gives them."""

import pytest
from msgspec.structs import replace

from listener.model.entries import Listing
from tests.support.history import stamped
from tests.support.payloads import (
    START,
    condition,
    container,
    event,
    kubernetes,
    node,
    pod,
    rfc,
    running,
    terminated,
    waiting,
)

VERDICT = "SELECT state, cause FROM allocations"
UP = pod(2, 1, "Running", container(running(1)))
KILLED = container(terminated(1, 20, 137))
JOB = ("Job", "j")


def job(version, second, *conditions, change="MODIFIED", **spec):
    spec |= {"template": {"spec": {"restartPolicy": "Never"}}}
    return kubernetes("Job", version, "j", second, change, spec=spec, status={"conditions": list(conditions)})


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("OutOfmemory", "Pod was rejected: Node didn't have enough resource: memory"),
        ("OutOfpods", "Pod Node didn't have enough resource: pods"),
        ("NodeAffinity", "Pod Predicate NodeAffinity failed"),
        ("UnexpectedAdmissionError", "Pod was rejected: Allocate failed due to no healthy devices present"),
        ("SMTAlignmentError", "Pod was rejected: SMT Alignment Error"),
        ("NodeShutdown", "Pod was rejected: Pod was rejected as the node is shutting down."),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. "),
        ("SomethingNew", "Pod was rejected: for a reason of a later release"),
    ],
)
async def test_a_pod_that_the_kubelet_refuses_is_rejected(history, reason, message):
    await history.add("kubernetes", pod(2, 1, "Failed", reason=reason, message=message))
    assert await history.one(VERDICT) == ("failed", "rejected")
    assert await history.tuples("SELECT kind, cause FROM failures") == [("allocation", "rejected")]


@pytest.mark.parametrize(
    ("reason", "message", "verdict"),
    [
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", ("stopped", "drained")),
        ("Preempting", "Preempted in order to admit critical pod", ("stopped", "preempted")),
        ("Evicted", 'Container main exceeded its local ephemeral storage limit "1Gi". ', ("failed", "disk_limit")),
        ("Evicted", "The node was low on resource: pids. ", ("failed", "evicted")),
    ],
)
@pytest.mark.parametrize("end", [KILLED, container(terminated(1, 20, 0, "Completed"))], ids=["killed", "graceful"])
async def test_the_kubelets_reason_explains_the_exit(history, reason, message, verdict, end):
    target = condition("DisruptionTarget", 20, reason="TerminationByKubelet", message=message)
    await history.add("kubernetes", UP, pod(3, 20, "Failed", end, reason=reason, message=message, conditions=[target]))
    assert await history.one(VERDICT) == verdict
    assert await history.tuples("SELECT cause FROM failures") == [verdict[1:]]


async def test_a_failed_post_start_hook_is_a_failed_setup(history):
    killed = pod(4, 3, "Failed", container(terminated(1, 3, 137)))
    await history.add("kubernetes", killed)
    [(failure, cause)] = await history.tuples("SELECT id, cause FROM failures")
    assert cause == "exit_code"
    await history.add(
        "kubernetes",
        event(2, 1, "FailedPostStartHook", "PostStartHook failed"),
        event(3, 1, "Killing", "FailedPostStartHook"),
    )
    assert await history.tuples("SELECT id, cause, message FROM failures") == [
        (failure, "setup_failed", "PostStartHook failed")
    ]


async def test_a_failed_pre_stop_hook_does_not_fail_a_deletion(history):
    await history.add(
        "kubernetes",
        UP,
        event(3, 15, "FailedPreStopHook", "PreStopHook failed"),
        pod(4, 20, "Failed", KILLED, deleted=10),
    )
    assert await history.one(VERDICT) == ("stopped", "requested")
    assert await history.tuples("TABLE failures") == []


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("InvalidImageName", "image_pull"),
        ("PreStartHookError", "setup_failed"),
        ("CreateContainerError", "start_failed"),
    ],
)
async def test_a_stuck_pod_carries_its_fault_and_fails_with_it_when_removed(history, reason, cause):
    stuck = container(waiting(reason, "why"))
    await history.add("kubernetes", pod(2, 1, "Pending", stuck))
    query = "SELECT a.state, a.cause, a.message, resolved_at IS NULL FROM allocations a, failures"
    assert await history.one(query) == ("pending", cause, "why", True)
    await history.add("kubernetes", pod(3, 9, "Pending", stuck, deleted=9, change="DELETED"))
    assert await history.one(query) == ("failed", cause, "why", False)


async def test_a_fault_that_is_overcome_is_resolved(history):
    mount = event(3, 1, "FailedMount", 'secret "s" not found', task=None)
    await history.add("kubernetes", pod(2, 0, "Pending", container(waiting("ContainerCreating"))), mount)
    await history.add("kubernetes", pod(4, 5, "Pending", container(waiting("ErrImagePull"))))
    assert await history.one(VERDICT) == ("pending", "image_pull")
    await history.add("kubernetes", pod(5, 9, "Running", container(running(9))))
    assert await history.one(VERDICT) == ("running", None)
    query = "SELECT cause, extract(epoch FROM resolved_at - at) FROM failures ORDER BY at"
    assert await history.tuples(query) == [("setup_failed", 4), ("image_pull", 4)]


async def test_of_several_failed_tasks_the_first_gives_the_cause(history):
    first, second = container(terminated(1, 5, 137, "OOMKilled"), name="z"), container(terminated(1, 7, 1), name="a")
    await history.add("kubernetes", pod(2, 7, "Failed", second, first))
    assert await history.one("SELECT cause, exit_code FROM allocations") == ("oom_killed", 137)


async def test_a_sidecar_that_crashes_is_a_failure_and_one_that_is_released_is_not(history):
    crashed = terminated(1, 3, 1)
    proxy = container(terminated(5, 21, 143, run=1), crashed, 1, name="proxy")
    await history.add("kubernetes", pod(2, 21, "Succeeded", container(terminated(2, 20, 0, "Completed")), init=[proxy]))
    assert await history.one(VERDICT) == ("succeeded", None)
    query = "SELECT role, cause FROM task_runs ORDER BY task, attempt"
    assert await history.tuples(query) == [("main", None), ("sidecar", "exit_code"), ("sidecar", "sibling")]


async def test_a_crash_loop_that_its_job_gives_up_on_while_it_runs_again_has_failed(history):
    again = container(running(10), terminated(1, 5, 1), 1)
    end = container(terminated(10, 13, 143, run=1), None, 1)
    options = {"policy": "OnFailure", "owner": JOB}
    await history.add(
        "kubernetes", pod(2, 10, "Running", again, **options), pod(4, 13, "Failed", end, deleted=11, **options)
    )
    assert await history.one(VERDICT) == ("stopped", "requested")
    await history.add("kubernetes", job(5, 11, condition("Failed", 11, reason="BackoffLimitExceeded")))
    assert await history.one("SELECT state, cause, exit_code FROM allocations") == ("failed", "exit_code", 1)
    assert await history.one("SELECT state, cause FROM job_instances") == ("failed", "exit_code")


async def test_deleting_a_running_job_stops_it_whatever_failed_before(history):
    failed = pod(2, 5, "Failed", container(terminated(1, 5, 1)), owner=JOB, name="first")
    retry = pod(5, 20, "Failed", KILLED, owner=JOB, deleted=10, metadata={"creationTimestamp": "2027-01-15T08:00:06Z"})
    await history.add("kubernetes", job(1, 0), failed, job(4, 10, change="DELETED"), retry)
    assert await history.one("SELECT state, cause, allocations FROM job_instances") == ("stopped", "requested", 2)
    assert await history.one("SELECT previous_id, previous_reason FROM allocations WHERE name = 'p'") == (
        "first-uid",
        "retry",
    )


async def test_parallel_pods_are_not_retries_of_each_other(history):
    pods = [pod(n, 5, "Failed", KILLED, owner=JOB, name=f"p{n}") for n in (2, 3)]
    await history.add("kubernetes", job(1, 0, parallelism=2), *pods)
    assert await history.tuples("SELECT previous_id FROM allocations") == [(None,), (None,)]


async def test_a_pod_is_unknown_while_its_node_is_silent(history):
    await history.add("kubernetes", node(1, 0, "True"), UP, node(3, 40, "Unknown"))
    assert await history.one("SELECT state, finished_at FROM allocations") == ("unknown", None)
    await history.add("kubernetes", node(4, 60, "True"))
    states = await history.tuples("SELECT to_state FROM transitions WHERE task IS NULL ORDER BY step")
    assert states == [("pending",), ("running",), ("unknown",), ("running",)]


async def test_what_a_listing_lacks_is_gone(history):
    await history.add(
        "kubernetes", node(1, 0, "True"), pod(2, 1, "Running", container(running(1)), owner=JOB), job(3, 0)
    )
    await history.store("kubernetes", [Listing(kind, 9, (START + 99) * 10**6, []) for kind in ("Pod", "Node", "Job")])
    assert await history.one("SELECT state, cause, end_inferred FROM allocations") == ("unknown", "unknown", True)
    assert await history.one("SELECT state, finished_at IS NOT NULL FROM job_instances") == ("unknown", True)
    assert await history.one("SELECT node, valid_to IS NOT NULL FROM nodes") == ("one", True)


async def test_an_owner_that_is_not_recorded_is_known_by_its_pods(history):
    def member(version, uid, revision, phase, state, **more):
        metadata = {"uid": uid, "labels": {"controller-revision-hash": revision}}
        return pod(
            version,
            20,
            phase,
            state,
            owner=("StatefulSet", "db"),
            name="db-0",
            policy="Always",
            metadata=metadata,
            **more,
        )

    await history.add(
        "kubernetes",
        member(2, "u1", "r1", "Failed", KILLED, deleted=10),
        member(3, "u2", "r2", "Running", container(running(21))),
    )
    query = """SELECT a.job, job_kind, version, previous_id, previous_reason
        FROM allocations a JOIN job_versions v ON v.id = job_version_id ORDER BY a.id"""
    assert await history.tuples(query) == [
        ("db", "StatefulSet", "r1", None, None),
        ("db", "StatefulSet", "r2", "u1", "update"),
    ]
    assert await history.one("SELECT job, state, allocations FROM job_instances") == ("db", "running", 2)


async def test_a_changed_secret_is_a_new_version_and_scaling_is_not(history):
    def replicas(version, count, password):
        template = {"spec": {"containers": [{"name": "main", "env": [{"name": "PASSWORD", "value": password}]}]}}
        return kubernetes(
            "ReplicaSet",
            version,
            "r",
            version,
            spec={"replicas": count, "template": template},
            metadata={"generation": version},
        )

    await history.add("kubernetes", replicas(1, 1, "old"), replicas(2, 5, "old"), replicas(3, 5, "new"))
    query = """SELECT version, document #>> '{spec,template,spec,containers,0,env,0,value}'
        FROM job_versions ORDER BY valid_from"""
    (first, old), (second, new) = await history.tuples(query)
    assert (first, second, old[:8], new[:8]) == ("1", "3", "[masked:", "[masked:")
    assert old != new


async def test_a_quick_exit_on_deletion_is_no_success_though_the_nodes_clock_is_behind(history):
    asked = pod(3, 10, "Running", container(running(1)), deleted=10)
    await history.add("kubernetes", UP, asked, pod(4, 10, "Succeeded", container(terminated(1, 9, 0)), deleted=10))
    assert await history.one(VERDICT) == ("stopped", "requested")


async def test_within_one_second_the_order_of_updates_tells_which_task_failed_first(history):
    first, second = container(terminated(1, 5, 4), name="z"), container(terminated(1, 5, 9), name="a")
    await history.add("kubernetes", pod(2, 5, "Running", container(running(1), name="a"), first))
    await history.add("kubernetes", pod(3, 5, "Failed", second, first))
    assert await history.one("SELECT exit_code FROM allocations") == (4,)


async def test_a_restore_brings_a_deleted_pod_and_its_job_back(history):
    alive = pod(2, 1, "Running", container(running(1)), owner=JOB)
    gone = pod(8, 9, "Running", container(running(1)), owner=JOB, deleted=9, change="DELETED")
    await history.add("kubernetes", job(1, 0), alive, job(7, 9, change="DELETED"), gone)
    query = "SELECT a.state, i.state FROM allocations a, job_instances i"
    assert await history.one(query) == ("stopped", "stopped")
    await history.store("kubernetes", [replace(r, epoch=1) for r in stamped("kubernetes", [job(1, 0), alive])])
    assert await history.one(query) == ("running", "running")


async def test_a_rollback_is_a_version_of_its_own(history):
    def rollout(number, name, image):
        metadata = {"annotations": {"deployment.kubernetes.io/revision": str(number)}}
        metadata["creationTimestamp"] = rfc(0 if name == "old" else 20)
        spec = {"replicas": 1, "template": {"spec": {"containers": [{"image": image}]}}}
        return kubernetes("ReplicaSet", number, name, 10 * number, spec=spec, metadata=metadata)

    await history.add("kubernetes", rollout(1, "old", "b:1"), rollout(2, "new", "b:2"), rollout(3, "old", "b:1"))
    query = """SELECT version, document #>> '{spec,template,spec,containers,0,image}'
        FROM job_versions ORDER BY valid_from"""
    assert await history.tuples(query) == [("1", "b:1"), ("2", "b:2"), ("3", "b:1")]


async def test_a_pod_that_resumes_a_suspended_job_is_no_migration(history):
    suspended = pod(2, 20, "Failed", KILLED, owner=JOB, name="first", deleted=10)
    resumed = pod(5, 30, "Running", container(running(30)), owner=JOB, metadata={"creationTimestamp": rfc(29)})
    await history.add("kubernetes", job(1, 0), suspended, resumed)
    assert await history.one("SELECT previous_reason FROM allocations WHERE name = 'p'") == ("retry",)
