"""Whoever deletes a pod often says why. The words are those of each tool's source."""

import pytest

from listener.sources.kubernetes.follow.logs import may_show_failure
from tests.sources.kubernetes.stories import (
    FAILURES,
    INSTANCE,
    JOB,
    MESSAGE,
    VERDICT,
    deleted,
    ended,
    job,
    on_pod,
    tell,
)
from tests.support.history import stamped
from tests.support.payloads import START, condition, container, event, pod, running

EVICTION = condition("DisruptionTarget", 600, reason="EvictionByEvictionAPI", message="Eviction API: evicting")
PREEMPTED = "Preempted to accommodate a workload (UID: 1, JobUID: 2) due to prioritization in the ClusterQueue"
DESCHEDULED = "pod eviction from one node by sigs.k8s.io/descheduler"
SCALE_DOWN = ("ScaleDown", "deleting pod for node scale down")


@pytest.mark.parametrize(
    ("reason", "message", "evicts", "cause", "tool"),
    [
        ("Stopped", PREEMPTED, False, "preempted", "Kueue"),
        ("Evict", "Pod is evicted, because of preempt", False, "preempted", "Volcano"),
        ("Evict", "Pod is evicted, because of reclaim", False, "preempted", "Volcano"),
        ("Evict", "Pod is evicted, because of shuffle", False, "drained", "Volcano"),
        ("Evicted", "Evicted pod: Underutilized", True, "drained", "Karpenter"),
        ("Disrupted", "Deleting the pod to accommodate the terminationTime 2027", False, "drained", "Karpenter"),
        (*SCALE_DOWN, True, "drained", "cluster-autoscaler"),
        ("EvictedByVPA", "Pod was evicted by VPA Updater to apply resource recommendation.", True, "drained", "VPA"),
        ("LowNodeUtilization", DESCHEDULED, True, "drained", "descheduler (LowNodeUtilization)"),
        ("Descheduled", "pod evicted by sigs.k8s.io/descheduler", False, "drained", "descheduler"),
        ("Preempted", "by ns/urgent on node one", False, "preempted", "scheduler"),
    ],
)
async def test_an_event_on_the_pod_tells_who_removed_it(history, reason, message, evicts, cause, tool):
    notice = on_pod(600, reason, message)
    await tell(history, notice, *deleted(conditions=[EVICTION] if evicts else []))
    assert await history.tuples(FAILURES) == [("main", cause)]
    assert tool in (await history.one(MESSAGE))[0]
    assert may_show_failure(stamped("kubernetes", [notice])[0])


@pytest.mark.parametrize(
    "notice",
    [
        on_pod(100, *SCALE_DOWN),
        on_pod(900, *SCALE_DOWN),
        on_pod(600, "EvictionFailed", DESCHEDULED + " failed: total eviction limit exceeded (5)"),
        on_pod(600, "Stopped", "Stopped the backup"),
    ],
    ids=["long before", "afterwards", "a failed eviction", "another tool's word"],
)
async def test_an_event_that_is_not_about_this_deletion_explains_nothing(history, notice):
    await tell(history, notice, *deleted())
    assert await history.one(VERDICT) == ("stopped", "requested")


async def test_an_announced_eviction_that_never_happens_is_no_failure(history):
    await tell(history, pod(2, 1, "Running", container(running(1))), on_pod(600, *SCALE_DOWN))
    assert await history.one(VERDICT) == ("running", None)


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        (("TerminationTarget", "True", "WorkloadEvictedDueToPreempted", PREEMPTED), "preempted"),
        (("TerminationTarget", "True", "StoppedByKueue", PREEMPTED), "preempted"),
        (("TerminationTarget", "True", "WorkloadEvictedDueToPodsReadyTimeout", "Exceeded the timeout"), "deadline"),
        (("TerminationTarget", "True", "WorkloadDeleted", "Workload is deleted"), "requested"),
        (("Ready", "False", "Evict", "Pod is evicted, because of preempt"), "preempted"),
    ],
)
async def test_a_condition_tells_who_removed_it(history, said, cause):
    story = deleted(conditions=[condition(said[0], 600, *said[1:])])
    await tell(history, *story)
    assert (await history.one(VERDICT))[1] == cause
    assert (await history.one(MESSAGE))[0].startswith(("removed by Kueue", "removed by Volcano"))
    assert may_show_failure(stamped("kubernetes", story)[1])


@pytest.mark.parametrize(
    ("said", "cause", "words"),
    [
        (PREEMPTED, "preempted", "Kueue"),
        ("The ClusterQueue is stopped", "requested", "Kueue"),
        ("The workload is deactivated due to exceeding the maximum execution time", "deadline", "Kueue"),
        (None, "requested", "suspended"),
    ],
)
async def test_a_job_that_is_suspended_tells_why_its_pods_go(history, said, cause, words):
    suspended = job(25, 601, condition("Suspended", 601, reason="JobSuspended"), suspend=True)
    stopped = said and event(15, 600, "Stopped", said, about=JOB, task=None)
    await tell(history, job(1, 0), *deleted(owner=JOB), suspended, stopped)
    assert (await history.one(VERDICT))[1] == cause
    assert words in (await history.one(MESSAGE))[0]


@pytest.mark.parametrize(("deletes", "verdict"), [(0, ("failed", "deadline")), (-10, ("stopped", "requested"))])
async def test_a_job_that_its_cron_job_replaces_has_run_out_of_time(history, deletes, verdict):
    name = f"c-{START // 60}"
    owned = {"ownerReferences": [{"kind": "CronJob", "name": "c", "uid": "c-uid", "controller": True}]}
    said = event(15, 600, "SuccessfulDelete", f"Deleted job c-{START // 60 + deletes}", about=("CronJob", "c"))
    jobs = job(1, 0, name=name, metadata=owned), job(16, 600, name=name, metadata=owned, change="DELETED")
    await tell(history, *jobs, *deleted(owner=("Job", name)), said)
    assert await history.one(VERDICT) == verdict
    assert await history.one(INSTANCE) == verdict


@pytest.mark.parametrize("reason", ["BackoffLimitExceeded", "PodFailurePolicy"])
async def test_a_pod_that_its_job_removes_names_the_one_that_failed(history, reason):
    culprit = pod(12, 598, "Failed", ended(1, 598, 7), owner=JOB, name="shard-1")
    failed = job(30, 603, condition("FailureTarget", 600, reason=reason), condition("Failed", 603), parallelism=2)
    await tell(history, job(1, 0, parallelism=2), *deleted(owner=JOB), failed, culprit)
    assert await history.one(VERDICT + " AND name = 'p'") == ("stopped", "sibling")
    assert "shard-1 failed (exit code 7)" in (await history.one(MESSAGE + " AND name = 'p'"))[0]
    assert await history.one(INSTANCE) == ("failed", "exit_code")
    assert await history.tuples(FAILURES) == [("main", "exit_code")]


async def test_a_pod_deleted_while_its_job_goes_on_is_not_blamed_on_another(history):
    other = pod(12, 598, "Failed", ended(1, 598, 7), owner=JOB, name="shard-1")
    await tell(history, job(1, 0, parallelism=2), other, *deleted(owner=JOB))
    assert await history.one(VERDICT + " AND name = 'p'") == ("stopped", "requested")
