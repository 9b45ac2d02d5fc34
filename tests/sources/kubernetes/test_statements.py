"""What the scheduler states is kept, and what a real kubelet leaves out is not made up."""

import pytest

from tests.analysis.asking import why
from tests.sources.kubernetes.stories import FAILURES, INSTANCE, JOB, MESSAGE, VERDICT, ended, job, on_pod, tell
from tests.support.history import recording
from tests.support.payloads import (
    condition,
    container,
    event,
    kubernetes,
    pod,
    rfc,
    running,
    terminated,
    waiting,
)

QUOTA = "is forbidden: exceeded quota: team, requested: pods=1"
OPEN = "SELECT job, cause, resolved_at IS NULL FROM failures WHERE cluster = 'test' ORDER BY at"
WAITED_FOR = "SELECT waited_for FROM job_instances WHERE cluster = 'test'"


def replica_set(version, second, **status):
    return kubernetes("ReplicaSet", version, "r", second, spec={"replicas": 2, "template": {}}, status=status)


@pytest.mark.parametrize("last", [None, terminated(1, 3, 137)], ids=["no run", "a killed run"])
async def test_a_post_start_hook_error_is_one_failed_setup(history, last):
    await tell(history, pod(2, 3, "Pending", container(waiting("PostStartHookError", "hook exited with 1"), last)))
    assert await history.tuples(FAILURES) == [("main", "setup_failed")]
    assert await history.one(MESSAGE) == ("hook exited with 1",)


async def test_a_hooks_own_error_outranks_the_event_that_leaves_it_out(history):
    failed = container(waiting("PostStartHookError", "hook exited with 1"), terminated(1, 4, 137))
    await tell(history, pod(2, 5, "Pending", failed), event(3, 3, "FailedPostStartHook", "PostStartHook failed"))
    assert await history.one(MESSAGE) == ("hook exited with 1",)


@pytest.mark.parametrize(("launched", "is_open"), [(-3600, True), (3600, False)])
async def test_a_launch_that_is_refused_is_a_failure_until_the_next_succeeds(history, launched, is_open):
    cron = kubernetes("CronJob", 1, "c", spec={}, status={"lastScheduleTime": rfc(launched)})
    refusal = event(2, 300, "FailedCreate", f"Error creating job: {QUOTA}", first=1, about=("CronJob", "c"))
    await tell(history, cron, refusal)
    assert await history.tuples(OPEN) == [("c", "setup_failed", is_open)]
    assert QUOTA in (await why(history, "c", cluster="test")).message


async def test_a_launch_that_already_exists_is_no_failure(history):
    said = 'Error creating job: jobs.batch "c-1" already exists'
    await tell(history, event(2, 1, "FailedCreate", said, about=("CronJob", "c")))
    assert await history.tuples(OPEN) == []


@pytest.mark.parametrize("by", ["condition", "Event"])
async def test_a_replica_set_that_cannot_create_pods_has_a_failure(history, by):
    conditions = [condition("ReplicaFailure", 1, reason="FailedCreate", message=QUOTA)] if by == "condition" else []
    refusal = by == "Event" and event(3, 1, "FailedCreate", QUOTA, about=("ReplicaSet", "r"))
    await tell(history, replica_set(2, 1, conditions=conditions), refusal)
    assert await history.tuples(OPEN) == [("r", "setup_failed", True)]
    assert await history.one(WAITED_FOR) == (QUOTA,)


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [
        ("BackoffLimitExceeded", "Job has reached the specified backoff limit", "unknown"),
        ("DeadlineExceeded", "Job was active longer than specified deadline", "deadline"),
        ("PodFailurePolicy", "Container main for pod ns/p failed with exit code 42 matching FailJob rule", "exit_code"),
    ],
)
async def test_a_failed_job_whose_pods_were_never_seen_is_a_failure(history, reason, message, cause):
    await tell(history, job(9, 60, condition("Failed", 60, reason=reason, message=message)))
    assert await history.tuples(OPEN) == [("j", cause, False)]
    assert await history.one(INSTANCE) == ("failed", cause)
    assert await history.one(WAITED_FOR) == (None,)
    report = await why(history, "j", cluster="test")
    assert message in report.message
    assert (report.retry, report.waits) == (None, [])
    assert "keep running" not in report.summary


async def test_a_failed_job_whose_pod_shows_up_has_only_the_pods_failure(history):
    failed = job(9, 60, condition("Failed", 60, reason="BackoffLimitExceeded"))
    await tell(history, failed, pod(2, 50, "Failed", ended(1, 50, 1), owner=JOB))
    assert await history.tuples(FAILURES) == [("main", "exit_code")]


@pytest.mark.parametrize(
    ("owner", "state"),
    [
        (job(1, 0, status={"active": 1, "ready": 1}), "running"),
        (job(1, 0, status={"active": 1}), "running"),
        (job(1, 0, status={"active": 1, "ready": 0}), "pending"),
        (replica_set(1, 0, replicas=2, readyReplicas=2), "running"),
        (replica_set(1, 0, replicas=0), "pending"),
    ],
)
async def test_an_owners_own_counts_give_its_state_when_its_pods_are_missing(history, owner, state):
    await tell(history, owner)
    assert await history.one(INSTANCE) == (state, None)


async def test_a_suspension_is_told_while_it_lasts_and_is_no_failure(history):
    await tell(history, job(1, 0, suspend=True, metadata={"labels": {"kueue.x-k8s.io/queue-name": "gpu"}}))
    assert await history.one(INSTANCE) == ("pending", None)
    assert await history.one(WAITED_FOR) == ("the Job is suspended until Kueue admits it from the queue gpu",)
    assert "the Job is suspended" in (await why(history, "j", cluster="test")).summary
    await history.add("kubernetes", job(2, 9, suspend=False))
    assert await history.one(WAITED_FOR) == (None,)


async def test_a_scheduling_gate_is_told_and_is_no_failure(history):
    gated = pod(2, 0, "Pending", conditions=[condition("PodScheduled", 0, "False", "SchedulingGated")])
    gated["object"]["spec"] |= {"nodeName": None, "schedulingGates": [{"name": "example.com/quota"}]}
    await tell(history, gated)
    assert await history.one(VERDICT) == ("pending", None)
    assert await history.one(MESSAGE) == ("held by the scheduling gates example.com/quota",)
    assert await history.one(WAITED_FOR) == await history.one(MESSAGE)


@pytest.mark.parametrize(
    ("events", "cause"),
    [([], "unknown"), (["Pulling"], "image_pull"), (["Pulling", "Pulled"], "unknown")],
)
async def test_a_deadline_that_passes_before_the_start_is_not_the_workloads_fault(history, events, cause):
    creating = container(waiting("ContainerCreating"))
    story = pod(2, 0, "Pending", creating), pod(20, 70, "Failed", creating, reason="DeadlineExceeded")
    await tell(history, *story, *(on_pod(5, reason, "an image", task="main") for reason in events))
    assert await history.one(VERDICT) == ("failed", cause)
    assert "deadline" in (await history.one(MESSAGE))[0]


@pytest.mark.parametrize(("stopped_at", "verdict"), [(9, ("failed", "exit_code")), (400, ("stopped", "requested"))])
async def test_a_crash_loop_that_is_stopped_as_it_restarts_has_failed(history, stopped_at, verdict):
    again = pod(2, 10, "Running", container(running(10), terminated(1, 2, 1), 1), policy="Always")
    end = container(terminated(10, stopped_at + 3, 143, run=1), None, 1)
    await tell(history, again, pod(4, stopped_at + 3, "Failed", end, policy="Always", deleted=stopped_at))
    assert await history.one(VERDICT) == verdict


async def test_the_shop_of_a_real_kubelet(history):
    await history.store("kubernetes", recording("kubernetes/kubelet-1.34-shop"))

    async def pods(namespace, job):
        query = "SELECT state, cause FROM allocations WHERE namespace = $1 AND job = $2 ORDER BY queued_at, name"
        return await history.tuples(query, namespace, job)

    assert await history.tuples("SELECT cause FROM failures WHERE job = 'hangs' AND namespace = 'shop'") == [
        ("unhealthy",)
    ]
    assert await pods("shop", "api") == [("stopped", "requested"), ("failed", "exit_code")]
    assert (await why(history, "shop/api")).record.allocations.failed == 1
    assert await pods("shop", "shards") == [("stopped", "sibling"), ("failed", "exit_code")]
    assert "because of another pod" in (await why(history, "shards-0-2c778")).summary
    assert await pods("prod", "slow-report") == [("failed", "unknown")]
    assert await pods("prod", "ttl-zero") == await pods("prod", "etl-traceback") == [("failed", "node_fault")]
    assert await pods("shop", "slow-report") == [("failed", "deadline")]
    assert "190 s" in (await why(history, "shop/slow-report")).summary
