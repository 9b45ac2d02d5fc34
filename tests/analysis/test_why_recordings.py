"""Post-mortems of what real clusters did."""

import os
import re
from pathlib import Path

import pytest

from listener.wording import why_markdown, why_text
from tests.analysis.asking import first_five, text, why

GOLDEN = Path(__file__).parent / "golden"
# Each with what its first five lines must hold.
FAILURES = {
    "nomad/default/crash-loop": ("worker exited 13", "fatal: shard 13 is locked"),
    "nomad/default/dispatch": ("worker exited 8", "meta.code", "newest instance succeeded"),
    "nomad/default/sibling-killed": ("culprit exited 6",),
    "nomad/default/placement-memory": ("unschedulable", "memory exhausted"),
    "nomad/default/node-drain": ("lab-2 was drained", "a replacement is running"),
    "docker/default/docker-oom-restarts": ("out of memory", "32 MiB", "memory_max"),
    "kubernetes/batch/job-backoff-limit": ("main exited 1", "backoff limit"),
    "kubernetes/batch/preemption-victim": ("preempted by batch/preemption-winner", "priority 1000 against 0"),
    "kubernetes/batch/node-unreachable": ("node_lost", "end inferred"),
    "kubernetes/batch/dra-tolerate-20s": ("gpu-5", "gpu.example.com/unhealthy=ecc:NoExecute", "11:40:58", "20 s"),
    "kubernetes/batch/dra-toleration-ignored": ("gpu-10", "left the toleration out", "1.34.3"),
    "kubernetes/batch/topology-affinity-error": ("asked for cpu 4", "node-0 had cpu 3", "node-1 had cpu 3"),
    "kubelet/real/bad-image": ("image_pull", "report:v9: not found"),
}


@pytest.mark.parametrize("target", FAILURES)
async def test_the_post_mortem_reads_as_its_golden_file(recorded, target):
    """UPDATE_GOLDEN=1 rewrites the files."""
    report = await why(recorded, target)
    path = GOLDEN / f"{target.split('/')[0]}-{target.split('/')[2]}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(why_text.render(report) + "\n")
    assert why_text.render(report) + "\n" == path.read_text()
    assert [words for words in FAILURES[target] if words not in first_five(report)] == []


@pytest.mark.slow
async def test_why_agrees_with_the_views_on_every_allocation(recorded):
    for row in await recorded.rows("SELECT cluster, id, state, cause, blame, message, exit_code FROM allocations"):
        report = await why(recorded, row["id"], row["cluster"])
        told = (report.cluster, report.allocation_id, report.state, report.cause, report.blame, report.message)
        assert (*told, report.exit_code) == tuple(row.values())
        opening = first_five(report)
        assert "\nNext " in opening
        assert not report.cause or f"({report.cause}, blame: {report.blame}" in opening.partition("\n")[0]
        assert report.cause in (None, "requested") or report.failure.cause == report.cause
        assert why_text.render(report).count("\n") < 40
        assert "None" not in why_markdown.render(report, everything=True)


async def test_why_agrees_with_the_views_on_every_instance(recorded):
    sql = """SELECT cluster, id, state, cause FROM job_instances
        WHERE job_kind <> 'Pod' AND (allocations <> 1 OR waited_for IS NOT NULL OR name <> job)"""
    for cluster, instance_id, state, cause in await recorded.tuples(sql):
        report = await why(recorded, instance_id, cluster)
        assert (report.job_instance_id, report.state, report.cause) == (instance_id, state, cause)


async def test_exit_137_alone_is_not_called_out_of_memory(recorded):
    report = await why(recorded, "docker-exit-137")
    assert report.cause == "exit_code"
    assert "memory" not in report.summary
    assert report.exit_meaning.startswith("usually SIGKILL")
    assert "no out-of-memory kill was reported" in report.exit_meaning


async def test_a_deadline_is_told_with_its_length(recorded):
    assert re.match(r"it ran out of time, with a limit of \d+ s", (await why(recorded, "job-deadline")).summary)


async def test_markdown_does_not_quote_its_own_ellipsis(recorded):
    assert ", ...);" in why_markdown.render(await why(recorded, "dispatch"))


async def test_a_failure_that_a_retry_overcame_says_so_in_the_verdict(recorded):
    replaced, restarted = await why(recorded, "job-retry-then-success"), await why(recorded, "restart-then-success")
    assert (replaced.state, replaced.overcome) == ("failed", True)
    assert replaced.summary.endswith("a retry succeeded")
    assert (restarted.state, restarted.cause, restarted.failure.exit_code) == ("succeeded", None, 75)
    assert restarted.summary.startswith("it succeeded; earlier, worker exited 75")


async def test_the_chain_is_followed_to_its_end_from_any_link(recorded):
    ids = [
        i
        for (i,) in await recorded.tuples(
            "SELECT id FROM allocations WHERE job = 'reschedule-chain' ORDER BY queued_at"
        )
    ]
    for own in ids:
        assert [link.id for link in (await why(recorded, own)).chain] == ids
    assert (await why(recorded, "reschedule-chain")).allocation_id == ids[-1]


async def test_a_job_that_never_failed_says_so_and_shows_its_newest_run(recorded):
    report = await why(recorded, "periodic")
    assert "no recorded failure" in report.summary
    assert report.job_instance_id == report.record.newest_instance.id


async def test_a_wait_that_passed_is_told_but_is_not_the_verdict(recorded):
    winner, victim = (
        await why(recorded, "kubernetes/batch/preemption-winner"),
        await why(recorded, "nomad/default/preemption-victim"),
    )
    assert (winner.state, winner.failure, winner.waits[0].cause) == ("succeeded", None, "unschedulable")
    assert (victim.cause, victim.retry) == ("preempted", "its replacement could not be placed")


async def test_a_long_crash_loop_is_folded_unless_all_is_asked_for(recorded):
    assert "10 more; --all shows them" in await text(recorded, "event-cap")
    whole = await text(recorded, "event-cap", everything=True)
    assert "--all" not in whole
    assert all(f"exit {code}:" in whole for code in range(21, 35))


async def test_attempts_that_were_never_shown_are_holes(recorded):
    report = await why(recorded, "fast-crash-loop")
    assert len(report.attempts) + sum(run.unseen_before for run in report.attempts) == report.allocation.restarts + 1
    assert "at least" in report.summary
    assert "never seen" in why_text.render(report)


async def test_the_timeline_merges_task_job_and_node(recorded):
    assert {m.source for m in (await why(recorded, "job-deadline")).timeline if not m.routine} >= {"task", "job"}
    timeline = (await why(recorded, "noexecute-taint")).timeline
    assert ("node", "tainted maintenance=now:NoExecute") in [(m.source, m.message) for m in timeline]
    assert [m.at for m in timeline] == sorted(m.at for m in timeline)


@pytest.mark.parametrize("job", ["cronjob-children", "name-reuse", "job-retry-then-success"])
async def test_runs_of_one_spec_show_no_change(recorded, job):
    assert (await why(recorded, job)).changes.differences == []


async def test_a_service_is_compared_with_what_last_ran_without_failing(recorded):
    changes = (await why(recorded, "deployment-revert")).changes
    assert changes.relation == "ran_before"
    assert [(found.path, found.masked) for found in changes.differences] == [("worker.config.args[1]", True)]
