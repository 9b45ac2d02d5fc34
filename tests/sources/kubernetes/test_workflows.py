"""Pods of workflow tools have a job, a run, a step and an attempt."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from listener.analysis.usage import UsageQuery
from listener.files.reader import RecordFile
from listener.sources.kubernetes.rules.payloads import Metadata
from listener.sources.kubernetes.rules.workflows.matching import part_of
from listener.store import tables
from listener.upkeep.retire import retire
from tests.pipeline.test_order import assert_order_is_irrelevant
from tests.support.history import stamped
from tests.support.payloads import event
from tests.support.workflows import SIX_RUNS, argo, argo_daemon, job, life, owned_by, spark, training
from tests.upkeep.support import assert_true_to_its_revisions, now, prune

ARGO, TEKTON, RAY = "workflows.argoproj.io/", "tekton.dev/", "ray.io/"
AIRFLOW = {"dag_id": "sales", "task_id": "load", "run_id": "manual__1"}
GITLAB = {"job.runner.gitlab.com/id": "7", "job.runner.gitlab.com/name": "test: [a]"}
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/replicatedjob-name": "workers"}


def node(run, path):
    return {ARGO + "workflow": run}, {ARGO + "node-name": run + path}, [("Workflow", run)]


def named(labels, annotations, owners, name="p"):
    metadata = {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": owned_by(*owners)}
    part = part_of(msgspec.convert(metadata, Metadata), ())
    return part and (part.run.job, part.run.name, part.step, part.slot)


@pytest.mark.parametrize(
    ("pod", "wanted"),
    [
        (node("etl-1798538400", ".load(2)"), ("etl", "etl-1798538400", "load", "load")),
        (node("a.b-x7k2p", "[1].each(0:x.csv)(1)[0].put"), ("a.b", "a.b-x7k2p", "each.put", "each(0:x.csv).put")),
        (node("hello-world", "(1)"), ("hello-world", "hello-world", None, "only")),
        (node("dump-pgsql-1798538400", ".onExit"), ("dump-pgsql", "dump-pgsql-1798538400", "onExit", "onExit")),
        ((AIRFLOW | {"map_index": "3"}, {"run_id": "manual:1"}, []), ("sales", "manual:1", "load", "load 3")),
        (({"dag_id": "d", "task_id": "t", "execution_date": "2020"}, {}, []), ("d", "2020", "t", "t")),
        (
            ({"spark-role": "executor", "spark-exec-id": "2"}, {}, [("Pod", "pi-d30f398a1191624d-driver")]),
            ("pi", "pi-d30f398a1191624d", "executor", "executor 2"),
        ),
        (
            ({"sparkoperator.k8s.io/app-name": "pi-1798538400000000000", "spark-role": "driver"}, {}, []),
            ("pi", "pi-1798538400000000000", "driver", "driver"),
        ),
        (
            ({TEKTON + "pipeline": "dump-pgsql", TEKTON + "pipelineRun": "r", TEKTON + "pipelineTask": "a"}, {}, []),
            ("dump-pgsql", "r", "a", None),
        ),
        (
            ({TEKTON + "pipeline": "push-cjz8d", TEKTON + "pipelineRun": "push-cjz8d"}, {}, []),
            ("push", "push-cjz8d", None, None),
        ),
        (({TEKTON + "task": "lint"}, {}, [("TaskRun", "lint-run-1")]), ("lint", "lint-run-1", None, "only")),
        (
            ({RAY + "cluster": "score-29975640-b2c4d", RAY + "node-type": "worker", RAY + "group": "gpu"}, {}, []),
            ("score", "score-29975640", "gpu", None),
        ),
        (({"project.runner.gitlab.com/name": "shop"}, GITLAB, []), ("shop/test: [a]", "7", "test: [a]", None)),
        (({}, {}, [("EphemeralRunner", "arc-9xk2p-runner-b2c4d")]), ("arc", "arc-9xk2p-runner-b2c4d", None, "only")),
        (({TEKTON + "pipelineRun": "r"}, {}, [("StatefulSet", "affinity-assistant-1")]), None),
        (({"actions.github.com/scale-set-name": "arc"}, {}, [("AutoscalingListener", "arc-listener")]), None),
        (({"run_id": "1", "task_id": "t"}, {}, []), None),
    ],
)
def test_a_tools_conventions_give_job_run_step_and_slot(pod, wanted):
    assert named(*pod) == wanted


def test_an_annotation_too_long_for_an_index_is_cut_and_stays_distinct():
    first, second = (named(*node("etl", f".each(0:{'x' * 9000}{end})"))[3] for end in "ab")
    assert first != second
    assert len(first) < 300


def ray(how):
    cluster = {RAY + "cluster": "score-b2c4d", RAY + "node-type": "head"}
    submitter = {RAY + "originated-from-cr-name": "score"}
    return [
        *life("head", 0, 0, None, labels=cluster, owners=[("RayCluster", "score-b2c4d")]),
        job("score", 5, ("RayJob", "score"), submitter),
        *life("submitter", 6, 60, how, labels=submitter, owners=[("Job", "score")]),
    ]


def argo_says(second, message, reason="WorkflowNodeFailed"):
    return event(900, second, reason, message, about=("Workflow", "etl-x7k2p"), task=None)


TERMINATED = "Failed node etl-x7k2p.a: workflow shutdown with strategy:  Terminate"
STORIES = {
    "it is terminated": ([*argo(".a", 0, 60, 143), argo_says(61, TERMINATED)], ("stopped", "requested", 1)),
    "a step answers a stop with an error": (
        [*argo(".a", 0, 60, 1), argo_says(58, "Stopped with strategy 'Stop'", "WorkflowFailed")],
        ("stopped", "requested", 1),
    ),
    "a step had failed before the stop": (
        [*argo(".a", 0, 60, 1), argo_says(61, TERMINATED)],
        ("failed", "exit_code", 1),
    ),
    "an exit handler fails after a stop": (
        [*argo(".onExit", 70, 80, 1), argo_says(61, TERMINATED)],
        ("failed", "exit_code", 1),
    ),
    "its deadline passes": (
        [*argo(".a", 0, 60, 143), argo_says(59, "Failed node etl-x7k2p.a: Step exceeded its deadline")],
        ("failed", "deadline", 1),
    ),
    "a retry succeeds": ([*argo(".a(0)", 0, 9, 1), *argo(".a(1)", 10, 19)], ("succeeded", None, 2)),
    "another turn of a loop is no retry": (
        [*argo(".a(0:x)", 0, 9, 1), *argo(".a(1:y)", 10, 19)],
        ("failed", "exit_code", 2),
    ),
    "the first step to fail for good decides": (
        [*argo(".a", 0, 9, "oom"), *argo(".onExit", 10, 19, 1)],
        ("failed", "oom_killed", 2),
    ),
    "a helper is deleted at the end": (
        [*argo(".a", 1, 9), *life("agent", 0, 12, "deleted", owners=[("Workflow", "etl-x7k2p")])],
        ("succeeded", None, 2),
    ),
    "a daemon is stopped at the end": ([*argo_daemon(0, 20, 143), *argo("[1].a", 5, 19)], ("succeeded", None, 2)),
    "a daemon is killed after a step failed": (
        [*argo_daemon(0, 50, 137), *argo("[1].a", 5, 19, 1)],
        ("failed", "exit_code", 2),
    ),
    "a daemon runs out of memory": ([*argo_daemon(0, 9, "oom"), *argo("[1].a", 5, 19)], ("failed", "oom_killed", 2)),
    "a daemon crashes": ([*argo_daemon(0, 9, 1), *argo("[1].a", 5, 19)], ("failed", "exit_code", 2)),
    "a script only speaks of a daemon": (
        argo_daemon(0, 20, 143, json.dumps({"script": {"source": '{"daemon":true}'}})),
        ("failed", "exit_code", 1),
    ),
    "a step is deleted": ([*argo(".a", 0, 9), *argo(".b", 10, 19, "deleted")], ("stopped", "requested", 2)),
    "the operator's pod fails and the executor's exits 0": (
        life("executor", 0, 20, 0, labels=AIRFLOW | {"kubernetes_executor": "True"})
        + life("operator", 2, 18, 1, labels=AIRFLOW | {"kubernetes_pod_operator": "True"}),
        ("failed", "exit_code", 2),
    ),
    "a driver outlives an executor": ([*spark("driver", 0, 90, 0), *spark(1, 5, 50, "oom")], ("succeeded", None, 2)),
    "a driver fails long after an executor": (
        [*spark("driver", 0, 900, 1), *spark(1, 5, 50, "oom")],
        ("failed", "exit_code", 2),
    ),
    "an executor names only its driver": (
        [*spark("driver", 0, 90, 1), *spark(1, 5, 50, "oom", names_application=False)],
        ("failed", "oom_killed", 2),
    ),
    "the operator submits again": (
        [*spark("driver", 0, 90, 1), *spark(1, 5, 50, "oom"), *spark("driver", 100, 190, 0, submission=2)],
        ("succeeded", None, 3),
    ),
    "a driver is deleted": (
        [*spark("driver", 0, 90, "deleted"), *spark(1, 5, 50, "oom")],
        ("stopped", "requested", 2),
    ),
    "the driver runs elsewhere": (
        life("x-exec-1", 0, 9, "oom", labels={"spark-role": "executor", "spark-app-selector": "s"}),
        ("unknown", None, 1),
    ),
    "a worker fails and the master is deleted": (
        training("PyTorchJob", "master", 0, 0, 60, "deleted") + training("PyTorchJob", "worker", 0, 0, 50, "oom"),
        ("failed", "oom_killed", 2),
    ),
    "parameter servers are deleted": (
        training("TFJob", "ps", 0, 0, 60, "deleted") + training("TFJob", "worker", 0, 0, 50, 0),
        ("succeeded", None, 2),
    ),
    "a launcher's pod learns its run from its Job": (
        [
            job("bert-launcher", 0, ("MPIJob", "bert"), {"training.kubeflow.org/job-role": "launcher"}),
            *life("launcher", 1, 60, 0, owners=[("Job", "bert-launcher")]),
            *training("MPIJob", "worker", 0, 0, 0, None),
        ],
        ("succeeded", None, 2),
    ),
    "a submitter succeeds and its cluster stays": (ray(0), ("succeeded", None, 2)),
    "a submitter fails": (ray(1), ("failed", "exit_code", 2)),
    "a suspended JobSet is deleted": (
        [
            job("w", n, ("JobSet", "train"), JOBSET, change, suspend=True)
            for n, change in enumerate(["ADDED", "DELETED"])
        ],
        ("stopped", "requested", 0),
    ),
    "a runner exits 0": (life("r", 0, 9, 0, owners=[("EphemeralRunner", "arc-runner-b2c4d")]), ("unknown", None, 1)),
    "a build runs out of memory": (life("r", 0, 9, "oom", annotations=GITLAB), ("failed", "oom_killed", 1)),
}


async def test_a_runs_outcome_is_its_steps_last_attempts_or_its_drivers_in_any_order(history):
    found = {}
    for name, (documents, _) in STORIES.items():
        entries = stamped("kubernetes", documents)
        for cluster, ordered in {name: entries, f"{name}, backwards": entries[::-1]}.items():
            await history.store("kubernetes", ordered, cluster=cluster, sizes=lambda: 1)
            query = "SELECT state, cause, allocations FROM job_instances WHERE cluster = $1"
            found[cluster] = await history.tuples(query, cluster)
    assert found == {name: [STORIES[name.removesuffix(", backwards")][1]] for name in found}


async def test_a_daemon_that_argo_stops_is_no_failure_and_its_template_stays_masked(history):
    await history.add("kubernetes", *argo_daemon(0, 20, 143))
    state, cause, document = await history.one("SELECT state, cause, document::text FROM allocations")
    assert (state, cause) == ("stopped", "sibling")
    assert "postgres" not in document
    assert await history.rows("SELECT * FROM failures") == []


async def test_a_run_keeps_what_events_say_of_its_owner_and_its_jobs(history):
    stopped = event(30, 49, "Stopped", "Preempted to accommodate a workload", about=("PyTorchJob", "bert"), task=None)
    refused = event(31, 3, "FailedCreate", "exceeded quota", about=("Job", "w"), task=None)
    await history.add("kubernetes", *training("PyTorchJob", "master", 0, 0, 50, "deleted"), stopped)
    await history.add("kubernetes", job("w", 0, ("JobSet", "train"), JOBSET), refused)
    outcomes = "SELECT job, cause FROM job_instances ORDER BY job"
    assert await history.tuples(outcomes) == [("bert", "preempted"), ("train", "setup_failed")]
    assert await history.one("SELECT job, job_instance_id FROM events WHERE type = 'FailedCreate'") == (
        "train",
        "train-uid",
    )


def six_runs():
    with RecordFile(str(SIX_RUNS)) as file:
        return stamped("kubernetes", [record.document for record in file])


async def test_six_runs_of_each_tool_are_one_job_with_six_instances(history):
    await assert_order_is_irrelevant(history, "kubernetes", six_runs(), range(2))
    query = """
        SELECT job, string_agg(coalesce(cause, state), ' ' ORDER BY submitted_at) FROM job_instances
        WHERE cluster = 'test' GROUP BY job"""
    assert dict(await history.tuples(query)) == {
        "nightly-etl": "succeeded succeeded succeeded exit_code succeeded exit_code",
        "sales_daily": "succeeded succeeded succeeded succeeded succeeded exit_code",
        "sessionize": " ".join(["succeeded oom_killed"] * 3),
        "build-app": " ".join(["succeeded exit_code"] * 3),
        "train": " ".join(["succeeded exit_code"] * 3),
        "shop/unit-tests": " ".join(["unknown"] * 6),
    }
    assert await history.tuples("SELECT DISTINCT blame FROM allocations WHERE namespace = 'gitlab'") == [("none",)]
    flaky = "SELECT {} failed, recovered FROM flaky_{}() WHERE cluster = 'test' AND job = 'nightly-etl'"
    assert await history.tuples(flaky.format("", "jobs")) == [(2, 1)]
    assert await history.tuples(flaky.format("step,", "steps")) == [("transform", 2, 1)]
    period = datetime(2026, 1, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)
    usage = await UsageQuery(*period, by=["step"], clusters=["test"], jobs=["sessionize"]).report(history.connection)
    assert [(row["job"], row["step"], row["allocations"]) for row in usage.dicts()] == [
        ("sessionize", "executor", 12),
        ("sessionize", "driver", 6),
    ]


async def test_runs_are_pruned_as_a_rebuild_would_leave_them_and_at_last_without_a_trace(history, tmp_path):
    stories = ("an executor names only its driver", "a submitter fails", "a suspended JobSet is deleted")
    alone = life("w-0", 1, 9, 0, labels=JOBSET | {"jobset.sigs.k8s.io/jobset-uid": "u"}, owners=[("Job", "unseen")])
    entries = stamped("kubernetes", [*alone, *(each for name in stories for each in STORIES[name][0])]) + six_runs()
    await history.store("kubernetes", entries[:200], sizes=lambda: 20)
    mark = await now(history)
    await history.store("kubernetes", entries[200:])
    outcomes = "SELECT id, job, state, cause, submitted_at FROM job_instances WHERE cluster = 'test'"
    before = set(await history.tuples(outcomes))
    await prune(history, "kubernetes", mark, page=30)
    assert set() < set(await history.tuples(outcomes)) < before
    await assert_true_to_its_revisions(history, "kubernetes")
    await retire(history.connection, "test", tmp_path, history.scrubber, dry_run=False)
    await prune(history, "kubernetes")
    kept = [
        name for name, table in tables.TABLES.items() if table.info["ends"].startswith(("with its a", "with its o"))
    ]
    left = {name: await history.rows(f"SELECT * FROM alloclog_data.{name} WHERE cluster = 'test'") for name in kept}
    assert {name: rows for name, rows in left.items() if rows} == {}
