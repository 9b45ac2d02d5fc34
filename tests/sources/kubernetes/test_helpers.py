"""Helpers don't decide a pod's outcome, and a restart that was asked for is no failure."""

import pytest

from tests.sources.kubernetes.stories import FAILURES, JOB, MESSAGE, RUNS, VERDICT, ended, job, on_pod, tell
from tests.support.payloads import condition, container, pod, running, terminated, waiting

ARGO, TEKTON = ("Workflow", "w"), ("TaskRun", "t")
TOOLS = {
    "Argo": ("main", "database", {"owner": ARGO}),
    "Airflow": ("base", "airflow-xcom-sidecar", {"metadata": {"labels": {"kubernetes_pod_operator": "True"}}}),
    "Istio": ("app", "istio-proxy", {}),
    "Tekton": ("step-build", "sidecar-registry", {"owner": TEKTON}),
}


def pair(tool, version, second, phase, work, helper, **more):
    work_name, helper_name, options = TOOLS[tool]
    options = {name: dict(value) if isinstance(value, dict) else value for name, value in options.items()}
    return pod(version, second, phase, helper | {"name": helper_name}, work | {"name": work_name}, **options | more)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("deleted", [None, 500])
async def test_a_helper_that_is_stopped_after_the_work_succeeded_is_no_failure(history, tool, deleted):
    done = ended(1, 20, 0, "Completed")
    lingers = pair(tool, 2, 20, "Running", done, container(running(1)))
    await tell(history, lingers, pair(tool, 3, 502, "Failed", done, ended(1, 502, 137), deleted=deleted))
    assert await history.one(VERDICT) == ("succeeded", None)
    assert await history.tuples(FAILURES) == []


@pytest.mark.parametrize("tool", TOOLS)
async def test_a_helper_that_really_crashed_first_gives_the_cause(history, tool):
    await tell(history, pair(tool, 3, 20, "Failed", ended(1, 20, 1), ended(1, 10, 137, "OOMKilled")))
    assert await history.one(VERDICT) == ("failed", "oom_killed")


@pytest.mark.parametrize("tool", TOOLS)
async def test_failed_work_is_one_failure_when_its_helper_is_then_stopped(history, tool):
    await tell(history, pair(tool, 3, 20, "Failed", ended(1, 20, 3), ended(1, 20, 143)))
    assert await history.tuples(FAILURES) == [(TOOLS[tool][0], "exit_code")]


@pytest.mark.parametrize("owner", [ARGO, None], ids=["Argo's wait", "an unknown container"])
async def test_another_containers_own_error_counts_after_the_work_succeeded(history, owner):
    code = 1 if owner else 143
    await tell(history, pod(3, 22, "Failed", ended(1, 20, 0), ended(1, 22, code, name="wait"), owner=owner))
    assert await history.one(VERDICT) == ("failed", "exit_code")


@pytest.mark.parametrize("whose", ["pod", "Job"])
async def test_a_deadline_that_ends_only_a_lingering_helper_does_not_fail_the_work(history, whose):
    done = ended(1, 20, 0, "Completed")
    end = {"reason": "DeadlineExceeded"} if whose == "pod" else {"deleted": 600}
    await tell(
        history,
        pair("Istio", 2, 20, "Running", done, container(running(1)), owner=JOB),
        whose == "Job" and job(3, 600, condition("Failed", 600, reason="DeadlineExceeded")),
        pair("Istio", 4, 605, "Failed", done, ended(1, 605, 143), owner=JOB, **end),
    )
    assert await history.one(VERDICT) == ("succeeded", None)
    assert await history.tuples(FAILURES) == []


async def test_a_deadline_that_ends_the_work_and_its_helper_is_the_works_failure(history):
    up = pair("Istio", 2, 1, "Running", container(running(1)), container(running(1)))
    killed = pair("Istio", 4, 605, "Failed", ended(1, 600, 0), ended(1, 605, 0), reason="DeadlineExceeded")
    await tell(history, up, killed)
    assert await history.tuples(FAILURES) == [("app", "deadline")]


async def test_tektons_image_swap_is_no_failure(history):
    swapped = container(terminated(23, 23, 0, "Completed", run=1), terminated(1, 22, 137), 1)
    await tell(history, pair("Tekton", 3, 23, "Succeeded", ended(1, 20, 0, "Completed"), swapped))
    assert await history.tuples(RUNS) == [("sibling",), (None,), (None,)]


@pytest.mark.parametrize("said", [',{"key":"Reason","value":"Skipped","type":3}', ""], ids=["marked", "unmarked"])
async def test_a_step_that_tekton_skipped_is_no_failure(history, said):
    results = '[{"key":"StartedAt","value":"2027-01-15T08:00:01Z","type":3}%s]'
    steps = ended(1, 9, 2, message=results % "", name="step-z"), ended(1, 9, 1, message=results % said, name="step-a")
    await tell(history, pod(3, 9, "Failed", *steps, owner=TEKTON))
    assert await history.tuples(FAILURES) == [("step-z", "exit_code")]
    assert await history.one(MESSAGE) == ("exited with code 2",)


@pytest.mark.parametrize("reason", [None, "Evicted"])
async def test_ties_go_by_the_specs_order(history, reason):
    both = pod(3, 9, "Failed", ended(1, 9, 4, name="z"), ended(1, 9, 5, name="a"), reason=reason)
    both["object"]["status"]["containerStatuses"].reverse()
    await tell(history, both)
    assert await history.one("SELECT exit_code FROM allocations WHERE cluster = 'test'") == (4,)


@pytest.mark.parametrize("exit_seen", [True, False])
async def test_only_the_container_that_triggers_a_restart_rule_has_failed(history, exit_seen):
    removed = {"terminated": {"exitCode": 137, "reason": "RestartingAllContainers"}}
    names = ("trainer", "watcher")
    story = [
        pod(2, 1, "Running", *(container(running(1), name=name) for name in names)),
        pod(3, 50, "Running", container(running(1), name="trainer"), ended(1, 50, 88, name="watcher")),
        pod(4, 52, "Pending", *(container(waiting("RestartingAllContainers"), removed, 1, name) for name in names)),
        pod(5, 55, "Running", *(container(running(55), removed, 1, name) for name in names)),
    ]
    for revision in story:
        revision["object"]["spec"]["containers"][1]["restartPolicyRules"] = [{"action": "RestartAllContainers"}]
    await tell(history, *(story if exit_seen else story[:1] + story[2:]))
    assert await history.tuples(FAILURES) == [("watcher", "exit_code" if exit_seen else "unknown")]
    assert (await history.tuples(RUNS))[0] == ("sibling",)


@pytest.mark.parametrize(
    ("said", "image", "code", "cause"),
    [
        ("Container main resize requires restart", "app:1", 137, "requested"),
        ("Container main definition changed, will be restarted", "app:2", 2, "requested"),
        (None, "app:2", 143, "requested"),
        (None, "app:2", 2, "exit_code"),
        (None, "app:1", 143, "exit_code"),
    ],
)
async def test_a_restart_for_a_resize_or_a_new_image_was_requested(history, said, image, code, cause):
    before = pod(2, 1, "Running", container(running(1)), policy="Always")
    after = pod(20, 60, "Running", container(running(60), terminated(1, 59, code), 1), policy="Always")
    before["object"]["spec"]["containers"][0]["image"] = "app:1"
    after["object"]["spec"]["containers"][0]["image"] = image
    await tell(history, before, said and on_pod(58, "Killing", said, task="main"), after)
    query = "SELECT cause, image FROM task_runs WHERE cluster = 'test' ORDER BY attempt"
    assert await history.tuples(query) == [(cause, "app:1"), (None, image)]
