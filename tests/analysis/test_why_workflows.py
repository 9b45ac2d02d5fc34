"""`why` of a workflow tells of its run, and compares a step with itself."""

from tests.analysis.asking import text, why
from tests.support.workflows import SIX_RUNS, argo, life, spark


async def test_why_finds_each_tools_first_cause_and_the_image_that_changed(history):
    await history.import_file(SIX_RUNS, "test")
    wanted = {
        "nightly-etl": ("transform exited 1", "main.image"),
        "sales_daily": ("load_orders exited 1", "base.image"),
        "build-app": ("step-test of test exited 2", "step-test.image"),
        "train": ("workers exited 1", "main.image"),
        "sessionize": (
            "executor 2 ran out of memory, with a limit of 1Gi, and the driver then gave up",
            "spark-kubernetes-executor.image",
        ),
    }
    for job, (summary, path) in wanted.items():
        report = await why(history, job)
        assert report.summary.partition(" (")[0] == summary
        assert [(found.path, found.after.rpartition(":")[2]) for found in report.changes.differences] == [(path, "1.1")]
    printed = await text(history, "sessionize")
    assert "raise spark.executor.memoryOverhead" in printed
    assert "1 was stopped after it" in printed
    report = await why(history, "shop/unit-tests")
    assert (report.state, report.blame) == ("unknown", None)
    assert "can't show whether it succeeded" in report.summary


async def test_an_application_whose_driver_deleted_its_executors_succeeded(history):
    await history.add("kubernetes", *spark("driver", 0, 90, 0), *spark(1, 5, 80, "deleted"))
    report = await why(history, "clicks")
    assert (report.state, report.blame, report.next_step) == ("succeeded", None, "nothing to do")


async def test_an_exit_handler_that_fails_later_is_not_the_cause(history):
    await history.add("kubernetes", *argo(".each(0:a)", 0, 9, "oom"), *argo(".onExit", 10, 19, 1))
    assert (await why(history, "etl")).summary.startswith("each(0:a) ran out of memory")


async def test_what_differs_in_every_run_is_no_change_and_an_executor_is_not_its_operators_pod(history):
    for number in range(4):
        for delay, sort in enumerate(("kubernetes_pod_operator", "kubernetes_executor")):
            labels = {"dag_id": "sales", "task_id": "load", "run_id": f"r{number}", sort: "True"}
            fails = number == 3 and sort == "kubernetes_pod_operator"
            documents = life(f"{sort}{number}", 100 * number + delay, 100 * number + 9, int(fails), labels=labels)
            for document in documents:
                spec = document["object"]["spec"]["containers"][0]
                spec |= {"image": sort, "args": [f"day {number}"], "workingDir": "/new" if fails else "/old"}
            await history.add("kubernetes", *documents)
    assert [found.path for found in (await why(history, "sales")).changes.differences] == ["main.workingDir"]
