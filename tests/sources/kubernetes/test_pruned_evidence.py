"""Retention keeps the evidence that kept verdicts rest on, and lets a living CronJob's old failures go."""

from tests.sources.kubernetes.stories import FAILURES, deleted, job, on_node
from tests.support.payloads import START, container, event, kubernetes, pod, running, terminated
from tests.upkeep.support import assert_true_to_its_revisions, prune


async def test_a_nodes_event_stays_while_a_run_that_it_explains_is_kept(history):
    again = pod(30, 60, "Running", container(running(60), terminated(1, 59, 137), 1), policy="Always")
    await history.add("kubernetes", on_node(59, "SystemOOM", "System OOM encountered"), again)
    await prune(history, "kubernetes")
    await assert_true_to_its_revisions(history, "kubernetes")
    assert await history.tuples(FAILURES) == [("main", "oom_killed")]


async def test_a_living_cron_jobs_refused_and_replaced_runs_are_pruned(history):
    name, cron = f"c-{START // 60}", ("CronJob", "c")
    owned = {"ownerReferences": [{"kind": "CronJob", "name": "c", "uid": "c-uid", "controller": True}]}
    await history.add(
        "kubernetes",
        kubernetes("CronJob", 1, "c", spec={}),
        job(2, 0, name=name, metadata=owned),
        *deleted(owner=("Job", name)),
        event(22, 600, "SuccessfulDelete", f"Deleted job {name}", about=cron),
        job(23, 600, name=name, metadata=owned, change="DELETED"),
        event(24, 601, "FailedCreate", "Error creating job: exceeded quota", about=cron),
    )
    assert await history.tuples(FAILURES) == [(None, "setup_failed"), ("main", "deadline")]
    await prune(history, "kubernetes")
    assert await history.tuples(FAILURES) == []
    assert await history.tuples("SELECT DISTINCT kind FROM revisions") == [("CronJob",)]
    await assert_true_to_its_revisions(history, "kubernetes")
