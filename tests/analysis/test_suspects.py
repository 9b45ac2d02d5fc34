"""An incident's suspect is named when the numbers bear it out, and only then."""

import random

import pytest

from listener.analysis.incidents import explain
from listener.analysis.snapshot import snapshot
from tests.analysis.asking import why
from tests.analysis.stories import Story

NODES = [f"worker-{n}" for n in range(6)]
JOBS = ["billing", "export", "mailer", "resize"]
DISK = "OSError: [Errno 28] No space left on device"
DOWN = "ConnectionError: could not connect to the ledger: timed out"
BUG = "KeyError: 'tax_region'"


def busy(story, fails, *, start=0, runs=120, nodes=NODES, jobs=JOBS, pause=10):
    """`fails` gives a run's error from its job, its node and its time."""
    chance = random.Random(start)
    for n in range(runs):
        job, node, second = jobs[n % len(jobs)], chance.choice(nodes), start + n * pause
        story.run(job, node, second, fails(job, node, second))


def never(*_):
    return None


def bad_node(story):
    busy(story, lambda job, node, second: DISK if node == "worker-2" and second > 300 else None)
    return "node", "worker-2: "


def two_bad_nodes(story):
    busy(story, lambda job, node, second: DISK if node in ("worker-2", "worker-4") else None)
    return "node", "none of"


def bad_node_under_one_job(story):
    busy(story, lambda job, node, second: DISK if node == "worker-2" else None, jobs=["export"], runs=60)
    return "node", "worker-2: "


def busy_node(story):
    chance = random.Random(1)
    busy(story, lambda *_: BUG if chance.random() < 0.15 else None, nodes=["big"] * 19 + ["small"], jobs=["export"])


def job_that_always_fails_on_its_own_node(story):
    busy(story, never)
    busy(story, lambda *_: BUG, nodes=["gpu-1"], jobs=["train"], runs=20, pause=60)


def one_bad_input_retried_on_one_node(story):
    busy(story, never, jobs=["export"], nodes=NODES[1:])
    for n in range(6):
        story.run("export", NODES[0], 100 + n * 150, BUG, instance="export/dispatch-1800000100-0000abcd")


def new_replicas_fail_while_old_ones_live_on(story):
    story.deploy("shop", kind="service")
    for n in range(20):
        story.run("shop", NODES[1 + n % 5], n, lasts=None)
    for n in range(5):
        story.run("shop", NODES[0], 90_000 + n, DOWN)


def bad_version(story):
    busy(story, never, jobs=["payroll"], runs=30)
    story.deploy("payroll", 400)
    busy(story, lambda *_: BUG, jobs=["payroll"], start=400, runs=4)
    return "change", "4 of its 4 allocations failed this way; version 0 ran 30 times without it"


def bad_version_on_one_node(story):
    busy(story, never, jobs=["payroll"], runs=30)
    story.deploy("payroll", 295)
    busy(story, lambda *_: BUG, jobs=["payroll"], start=295, runs=6, nodes=NODES[:1], pause=1)
    return "change", "version 1 of payroll"


def version_that_fails_now_and_then(story):
    busy(story, never, jobs=["payroll"], runs=80)
    story.deploy("payroll", 900)
    busy(story, lambda job, node, second: BUG if second % 30 == 10 else None, jobs=["payroll"], start=900, runs=30)
    return "change", "10 of its"


def bad_canary(story):
    story.deploy("shop", kind="service")
    for n in range(3):
        story.run("shop", NODES[n], n, lasts=None)
    story.deploy("shop", 7300, kind="service")
    story.run("shop", NODES[4], 7300, BUG)
    return "change", "its first allocation failed this way; version 0 served for 2 h without it"


def resubmitted(story, name, image, second, error=None):
    """A job that has no parent, and is submitted anew for each run."""
    story.deploy(name, second, kind="sysbatch", image=image)
    story.run(name, NODES[0], second, error)


def new_image(story):
    for n in range(12):
        resubmitted(story, "sync", "sync:1" if n < 9 else "sync:2", n * 100, None if n < 9 else BUG)
    return "change", "the image sync:2 of sync, since 08:15 UTC: 3 of its 3 allocations failed this way; before that it"


def same_image_submitted_again(story):
    for n in range(12):
        resubmitted(story, "sync", "sync:1", n * 100, None if n < 9 else BUG)


def version_that_did_well_at_first(story):
    busy(story, never, jobs=["payroll"], runs=30)
    story.deploy("payroll", 400)
    busy(story, lambda job, node, second: DOWN if second >= 440 else None, jobs=["payroll"], start=400, runs=14)


def service_that_fails_long_after_its_deployment(story):
    story.deploy("shop", kind="service")
    story.run("shop", NODES[0], 0, lasts=None)
    story.deploy("shop", 900_000, kind="service")
    for n in range(3):
        story.run("shop", NODES[n], 900_000, DOWN, lasts=86_400)


def flaky_job_with_a_new_version(story):
    busy(story, lambda job, node, second: BUG if second % 40_000 == 0 else None, jobs=["payroll"], runs=20, pause=8000)
    story.deploy("payroll", 200_000)
    busy(story, lambda *_: BUG, jobs=["payroll"], start=200_000, runs=2)


def one_failure_of_a_version_that_then_does_well(story):
    busy(story, never, jobs=["payroll"], runs=40)
    story.deploy("payroll", 500)
    busy(story, lambda job, node, second: BUG if second == 500 else None, jobs=["payroll"], start=500, runs=20)


def bad_version_that_was_mended(story):
    found = bad_version(story)
    story.deploy("payroll", 500)
    busy(story, never, jobs=["payroll"], start=500, runs=60)
    return found


def dependency(story):
    busy(story, lambda job, node, second: DOWN if 600 <= second < 800 else None)
    return "shared", "4 jobs began to fail alike on"


def dependency_and_a_stray_failure_long_after(story):
    busy(story, lambda job, node, second: DOWN if 300 <= second < 380 else None, runs=200)
    story.run("reports", NODES[0], 1900, DOWN)
    return "shared", "within 30 s, with no change of theirs to blame: 8 of 8 allocations, and none of 30 before"


def dependency_that_fails_just_after_one_job_changed(story):
    busy(story, never, runs=120)
    story.deploy("billing", 1195)
    busy(story, lambda *_: DOWN, start=1200, runs=16)
    return "shared", "3 jobs began to fail alike"


def bad_version_whose_error_another_job_had_long_before(story):
    story.run("reports", NODES[0], 0, BUG)
    return bad_version(story)[0], "for payroll alone, version 1 of payroll"


def new_version_of_a_job_that_fails_when_another_does(story):
    bad_version(story)
    story.run("reports", NODES[0], 420, BUG)


def dependency_that_fails_in_part(story):
    busy(story, lambda job, node, second: DOWN if second >= 1500 and second % 15 == 0 else None, runs=400, pause=5)
    return "shared", "none of"


def dependency_of_services(story):
    for n, job in enumerate(JOBS):
        story.deploy(job, kind="service")
        story.run(job, NODES[n], 0, DOWN, lasts=5000 + n)
    return "shared", "within 3 s"


def dependency_of_jobs_that_never_ran_before(story):
    busy(story, lambda *_: DOWN, runs=12)
    return "shared", "with no earlier run to compare: 12 of 12 allocations"


def short_outage_on_a_packed_node(story):
    busy(story, never, runs=40)
    busy(story, lambda *_: DOWN, start=500, runs=8, pause=1, nodes=NODES[:1])
    busy(story, never, start=520, runs=40)


def all_jobs_flaky_alike(story):
    chance = random.Random(3)
    busy(story, lambda *_: DOWN if chance.random() < 0.2 else None, runs=300, pause=3)


def common_error_that_hits_three_jobs_by_chance(story):
    for n in range(12):
        story.run(f"other-{n}", NODES[0], n * 4000, DOWN)
    busy(story, never, runs=80, pause=600)
    busy(story, lambda *_: DOWN, start=50_000, runs=3, pause=100)


def common_error_at_the_start_of_a_recording(story):
    for n, job in enumerate(JOBS):
        story.run(job, NODES[n], n * 60, DOWN)
    busy(story, lambda job, node, second: DOWN if second % 1100 == 0 else None, start=900, pause=100)


def common_error_soon_after_the_start_of_a_recording(story):
    busy(story, never, start=-900, runs=4)
    common_error_at_the_start_of_a_recording(story)


def dependency_of_rare_jobs_that_never_ran_before(story):
    for start in range(0, 5000, 1200):
        for n, job in enumerate(JOBS):
            story.run(job, NODES[n], start + n * 60, DOWN)
    return "shared", "with no earlier run to compare: 4 of 4 allocations"


def all_jobs_changed(story):
    busy(story, never, runs=60)
    for job in JOBS:
        story.deploy(job, 700)
    busy(story, lambda *_: BUG, start=700, runs=12)
    return "change", "each of its 4 jobs had just changed"


STORIES = [
    *(bad_node, two_bad_nodes, bad_node_under_one_job, busy_node, job_that_always_fails_on_its_own_node),
    *(one_bad_input_retried_on_one_node, new_replicas_fail_while_old_ones_live_on, bad_version),
    *(bad_version_on_one_node, version_that_fails_now_and_then, bad_canary, version_that_did_well_at_first),
    *(service_that_fails_long_after_its_deployment, flaky_job_with_a_new_version, dependency),
    *(dependency_that_fails_in_part, dependency_of_services, short_outage_on_a_packed_node, all_jobs_flaky_alike),
    *(all_jobs_changed, new_image, same_image_submitted_again, bad_version_that_was_mended),
    *(one_failure_of_a_version_that_then_does_well, common_error_that_hits_three_jobs_by_chance),
    *(dependency_of_jobs_that_never_ran_before, dependency_of_rare_jobs_that_never_ran_before),
    *(common_error_at_the_start_of_a_recording, common_error_soon_after_the_start_of_a_recording),
    *(dependency_and_a_stray_failure_long_after, dependency_that_fails_just_after_one_job_changed),
    *(bad_version_whose_error_another_job_had_long_before, new_version_of_a_job_that_fails_when_another_does),
]


@pytest.mark.parametrize("tell", STORIES, ids=lambda tell: tell.__name__)
async def test_the_suspect(history, tell):
    story = Story()
    kind, words = tell(story) or (None, None)
    await story.store(history)
    found = await history.tuples("SELECT suspect_kind, suspect FROM incidents() ORDER BY last_at")
    assert {each for each, _ in found} == {kind}, found
    assert kind is None or (len(found) == 1 and words in found[0][1]), found


async def test_three_incidents_at_once_each_get_their_own_suspect(history):
    story, chance = Story(), random.Random(5)

    def fails(job, node, second):
        if node == "worker-5" and second > 200:
            return DISK
        return DOWN if 700 <= second < 900 else "TimeoutError: the lock is busy" if chance.random() < 0.05 else None

    busy(story, fails, runs=240, pause=5)
    busy(story, never, jobs=["payroll"], runs=20, nodes=NODES[:5], pause=30)
    story.deploy("payroll", 750)
    busy(story, lambda *_: BUG, jobs=["payroll"], start=750, runs=5, nodes=NODES[:5])
    await story.store(history)
    assert dict(await history.tuples("SELECT error, suspect_kind FROM incidents()")) == {
        DISK: "node",
        DOWN: "shared",
        BUG: "change",
        "TimeoutError: the lock is busy": None,
    }


async def test_a_verdict_that_blames_the_job_names_the_suspect_node_only_for_a_failure_there(history):
    story = Story()
    bad_node_under_one_job(story)
    there, elsewhere = story.run("export", "worker-2", 600, DISK), story.run("export", "worker-3", 610, DISK)
    await story.store(history)
    blamed = "main exited 1 (exit_code, blame: workload)"
    assert (await why(history, there)).summary == f"{blamed}; but suspect node worker-2"
    other = await why(history, elsewhere)
    assert (other.incident.suspect_nodes, other.summary) == (["worker-2"], blamed)


async def test_a_verdict_that_blames_the_job_says_that_other_jobs_failed_alike(history):
    story = Story()
    busy(story, lambda job, node, second: DOWN if 600 <= second < 800 else None)
    hit = story.run("export", "worker-2", 700, DOWN)
    await story.store(history)
    summary = (await why(history, hit)).summary
    assert summary == "main exited 1 (exit_code, blame: workload); but suspect something that several jobs share"


async def test_a_bad_version_with_the_words_of_an_earlier_outage_has_a_suspect_of_its_own(history):
    story = Story()
    busy(story, lambda job, node, second: DOWN if 300 <= second < 380 else None)
    hit = story.run("export", NODES[0], 350, DOWN)
    busy(story, never, jobs=["payroll"], runs=30, pause=20)
    story.deploy("payroll", 700)
    busy(story, lambda *_: DOWN, jobs=["payroll"], start=700, runs=4)
    await story.store(history)
    kind, suspect = await history.one("SELECT suspect_kind, suspect FROM incidents()")
    shared, _, own = suspect.partition("; for payroll alone, ")
    assert (kind, own[:20]) == ("shared", "version 1 of payroll")
    assert shared.startswith("4 jobs began to fail alike on")
    assert "within 30 s" in shared

    payroll, export = await why(history, "payroll"), await why(history, hit)
    assert (payroll.suspect_kind, payroll.suspect, export.suspect_kind) == ("change", own, "shared")
    assert "share" not in payroll.summary + payroll.next_step
    async with snapshot(history.connection) as views:
        assert (await explain(views, export.incident)).example.job != "payroll"


async def test_one_jobs_change_is_no_suspect_for_another_job_of_its_incident(history):
    story = Story()
    bad_version_whose_error_another_job_had_long_before(story)
    await story.store(history)
    assert [(await why(history, job)).suspect_kind for job in ("payroll", "reports")] == ["change", None]
