"""Short stories of a pod, and a way to tell them that also proves their order of arrival irrelevant."""

from tests.support.history import assert_same, stamped
from tests.support.payloads import container, event, kubernetes, pod, running, terminated

JOB = ("Job", "j")
VERDICT = "SELECT state, cause FROM allocations WHERE cluster = 'test'"
MESSAGE = "SELECT message FROM allocations WHERE cluster = 'test'"
FAILURES = "SELECT task, cause FROM failures WHERE cluster = 'test' ORDER BY at, task"
RUNS = "SELECT cause FROM task_runs WHERE cluster = 'test' ORDER BY task, attempt"
INSTANCE = "SELECT state, cause FROM job_instances WHERE cluster = 'test'"
_DERIVED = ("allocations", "task_runs", "failures", "job_instances")


async def tell(history, *documents):
    """Store them at once, and as another cluster one by one, forwards and backwards. All must give the same rows."""
    entries = stamped("kubernetes", documents)
    await history.store("kubernetes", entries)
    assert await history.rows("SELECT error FROM rejects") == []
    wanted = await _derived(history, "test")
    for cluster, order in (("forwards", entries), ("backwards", entries[::-1])):
        await history.store("kubernetes", order, cluster=cluster, sizes=lambda: 1)
        assert_same(await _derived(history, cluster), wanted)


async def _derived(history, cluster):
    query = "SELECT (to_jsonb(v) - 'cluster')::text FROM {} v WHERE cluster = $1"
    return {view: [text for (text,) in await history.tuples(query.format(view), cluster)] for view in _DERIVED}


def job(version, second, *conditions, name="j", change="MODIFIED", metadata=None, status=None, **spec):
    spec |= {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main"}]}}}
    status = {"conditions": list(conditions), **(status or {})}
    return kubernetes("Job", version, name, second, change, metadata, spec=spec, status=status)


def deleted(at=600, **options):
    """A pod that runs, and answers its deletion with 143."""
    early = {name: value for name, value in options.items() if name != "conditions"}
    return [
        pod(10, 1, "Running", container(running(1)), **early),
        pod(20, at, "Running", container(running(1)), deleted=at, **options),
        pod(21, at + 2, "Failed", container(terminated(1, at + 2, 143)), deleted=at, **options),
    ]


def ended(start, end, code, reason="Error", message=None, name="main"):
    state = terminated(start, end, code, reason)
    state["terminated"]["message"] = message
    return container(state, name=name)


def on_pod(second, reason, message, first=None, task=None, version=15):
    return event(version, second, reason, message, first, task=task)


def on_node(second, reason, message):
    return event(16, second, reason, message, about=("Node", "one"), task=None)
