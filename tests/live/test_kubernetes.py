"""`alloclog run` on a real control plane, with only the rights that the shipped RBAC grants."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.live.support import asked_to_go, create, emptied, expect, following, next_pod, template
from tests.support.waiting import until
from tools.lab.kubelet import Kubelet

OUTCOMES = "SELECT name, state, cause, exit_code, restarts FROM allocations WHERE namespace = $1 ORDER BY name"
RUNS = "SELECT task, role, attempt, exit_code, cause FROM task_runs WHERE allocation_id = $1 ORDER BY task, attempt"
OUTCOME = "SELECT job, job_kind, state, cause, exit_code FROM allocations WHERE id = $1"
INSTANCES = "SELECT job, job_kind, state, cause, allocations FROM job_instances WHERE namespace = $1 ORDER BY state"


@pytest.fixture(scope="module")
def recorded(shared_alloclog, kubernetes):
    """Recording began after the pods of the namespace `early` had."""

    async def begin():
        async with Kubelet(kubernetes, "node-early") as kubelet:
            await kubernetes.namespace("early")
            for name, ending in {"done": (0,), "oom": (137, "OOMKilled"), "running": ()}.items():
                pod = await kubelet.create_pod(name, "early")
                await pod.start()
                if ending:
                    await pod.exit(*ending)
            shared_alloclog.start("--kubeconfig", kubernetes.reader_kubeconfig)
            await following(shared_alloclog, "pods", "events", "jobs", "cronjobs", "replicasets", "nodes")
            await pod.exit(3)

    asyncio.run(begin())
    return shared_alloclog


async def deletions_stored(alloclog, *pods):
    query = "SELECT count(*) FROM revisions WHERE id = ANY($1) AND form = 'deleted'"
    await expect(alloclog, query, [pod.uid for pod in pods], rows=[(len(pods),)])


async def test_work_from_before_the_listener_outlasts_its_deletion(recorded, kubernetes):
    await kubernetes.delete("/api/v1/namespaces/early/pods")
    query = "SELECT count(*) FROM revisions r JOIN allocations a USING (id) WHERE namespace = $1 AND form = 'deleted'"
    await expect(recorded, query, "early", rows=[(3,)])
    rows = [
        ("done", "succeeded", None, 0, 0),
        ("oom", "failed", "oom_killed", 137, 0),
        ("running", "failed", "exit_code", 3, 0),
    ]
    await expect(recorded, OUTCOMES, "early", rows=rows)


async def test_a_deleted_pod_was_stopped_unless_it_was_stuck(recorded, kubelet, namespace):
    healthy = await kubelet.create_pod("healthy", namespace, restart_policy="Always")
    await healthy.start()
    looping = await kubelet.create_pod("looping", namespace, restart_policy="Always")
    for code in (1, 2):
        await looping.start()
        await looping.exit(code)
        await looping.back_off()
    unpulled = await kubelet.create_pod("unpulled", namespace)
    await unpulled.wait("ErrImagePull", "not found")
    for pod in (healthy, looping, unpulled):
        await pod.delete()
    await deletions_stored(recorded, healthy, looping, unpulled)
    rows = [
        ("healthy", "stopped", "requested", 143, 0),
        ("looping", "failed", "exit_code", 2, 1),
        ("unpulled", "failed", "image_pull", None, 0),
    ]
    await expect(recorded, OUTCOMES, namespace, rows=rows)
    runs = [("main", "main", 0, 1, "exit_code"), ("main", "main", 1, 2, "exit_code")]
    await expect(recorded, RUNS, looping.uid, rows=runs)


async def test_init_sidecar_and_ephemeral_containers_are_tasks(recorded, kubelet, namespace):
    pod = await kubelet.create_pod("all", namespace, init=["migrate"], sidecars=["proxy"])
    await pod.start("proxy")
    await pod.start("migrate")
    await pod.exit(0, container="migrate")
    await pod.start()
    await pod.debug()
    await pod.exit(0, container="debugger")
    await expect(recorded, OUTCOME, pod.uid, rows=[("all", "Pod", "running", None, None)])
    await pod.exit(0)
    await pod.delete()
    await deletions_stored(recorded, pod)
    await expect(recorded, OUTCOME, pod.uid, rows=[("all", "Pod", "succeeded", None, 0)])
    runs = await recorded.rows(RUNS, pod.uid)
    assert [(run["task"], run["role"], run["exit_code"]) for run in runs] == [
        ("debugger", "ephemeral", 0),
        ("main", "main", 0),
        ("migrate", "init", 0),
        ("proxy", "sidecar", 143),
    ]
    assert runs[-1]["cause"] == "sibling"
    assert await recorded.rows("SELECT cause FROM failures WHERE namespace = $1", namespace) == []


async def test_a_job_that_retries_and_is_then_cleaned_up_has_succeeded(recorded, kubernetes, kubelet, namespace):
    spec = {"completions": 1, "ttlSecondsAfterFinished": 0, "template": template(kubelet, "OnFailure")}
    await create(kubernetes, "Job", "etl", namespace, **spec)
    pod = await next_pod(kubelet, namespace)
    for code in (4, 0):
        await pod.start()
        await pod.exit(code)
    await deletions_stored(recorded, pod)
    await expect(recorded, RUNS, pod.uid, rows=[("main", "main", 0, 4, "exit_code"), ("main", "main", 1, 0, None)])
    await expect(recorded, INSTANCES, namespace, rows=[("etl", "Job", "succeeded", None, 1)])


async def test_an_onfailure_pod_that_its_job_deletes_has_failed_and_keeps_its_logs(
    recorded, kubernetes, kubelet, namespace
):
    await create(kubernetes, "Job", "etl", namespace, backoffLimit=2, template=template(kubelet, "OnFailure"))
    pod = await next_pod(kubelet, namespace)
    for attempt in range(2):
        run_id = await pod.start()
        pod.write(f"attempt {attempt}\n")
        await pod.exit(1)
        await pod.back_off()
        await expect(recorded, "SELECT text FROM logs WHERE run_id = $1", run_id, rows=[(f"attempt {attempt}\n",)])
    await pod.start()
    await asked_to_go(pod, kubernetes)
    await pod.finish_deletion()
    await emptied(kubernetes, namespace)
    await deletions_stored(recorded, pod)
    await expect(recorded, OUTCOME, pod.uid, rows=[("etl", "Job", "failed", "exit_code", 1)])
    await expect(recorded, INSTANCES, namespace, rows=[("etl", "Job", "failed", "exit_code", 1)])


async def test_a_pod_that_its_job_times_out_keeps_the_log_that_goes_with_it(recorded, kubernetes, kubelet, namespace):
    await create(kubernetes, "Job", "slow", namespace, template=template(kubelet))
    pod = await next_pod(kubelet, namespace)
    run_id = await pod.start()
    pod.write("still waiting for the lock\n")
    await kubernetes.merge(f"/apis/batch/v1/namespaces/{namespace}/jobs/slow", {"spec": {"activeDeadlineSeconds": 1}})
    await expect(recorded, "SELECT text FROM logs WHERE run_id = $1", run_id, rows=[("still waiting for the lock\n",)])
    await pod.finish_deletion()
    await expect(recorded, OUTCOME, pod.uid, rows=[("slow", "Job", "failed", "deadline", 143)])
    await expect(recorded, INSTANCES, namespace, rows=[("slow", "Job", "failed", "deadline", 1)])


async def test_a_cronjobs_pod_belongs_to_the_cronjob(recorded, kubernetes, kubelet, namespace):
    job = {"spec": {"backoffLimit": 0, "template": template(kubelet)}}
    spec = {"schedule": "* * * * *", "suspend": True, "failedJobsHistoryLimit": 0, "jobTemplate": job}
    await create(kubernetes, "CronJob", "nightly", namespace, **spec)
    # A missed run starts at once, which saves waiting for the next minute.
    path = f"/apis/batch/v1/namespaces/{namespace}/cronjobs/nightly"
    missed = f"{datetime.now(UTC) - timedelta(minutes=2):%Y-%m-%dT%H:%M:00Z}"
    await kubernetes.merge(f"{path}/status", {"status": {"lastScheduleTime": missed}})
    await kubernetes.merge(path, {"spec": {"suspend": False}})
    pod = await next_pod(kubelet, namespace)
    await kubernetes.merge(path, {"spec": {"suspend": True}})
    await pod.start()
    await pod.exit(9)
    await deletions_stored(recorded, pod)
    await expect(recorded, OUTCOME, pod.uid, rows=[("nightly", "CronJob", "failed", "exit_code", 9)])
    query = """
        SELECT i.job, i.state, extract(second FROM scheduled_for) FROM job_instances i
        JOIN allocations a ON a.job_instance_id = i.id WHERE a.id = $1"""
    await expect(recorded, query, pod.uid, rows=[("nightly", "failed", 0)])


async def test_a_changed_secret_is_a_new_version_of_a_deployment(recorded, kubernetes, kubelet, namespace):
    def holding(secret):
        return template(kubelet, "Always", env=[{"name": "PASSWORD", "value": secret}])

    spec = {"selector": {"matchLabels": {"app": "test"}}, "template": holding("canary-one")}
    await create(kubernetes, "Deployment", "web", namespace, **spec)
    old = await next_pod(kubelet, namespace)
    await old.start()
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments/web"
    await kubernetes.merge(path, {"spec": {"template": holding("canary-two")}})
    new = await next_pod(kubelet, namespace)
    await new.start()
    await asked_to_go(old, kubernetes)
    await old.finish_deletion(0)
    await expect(recorded, OUTCOME, old.uid, rows=[("web", "Deployment", "stopped", "requested", 0)])
    await expect(recorded, OUTCOME, new.uid, rows=[("web", "Deployment", "running", None, None)])
    query = """
        SELECT count(DISTINCT v.id) AS versions,
            count(DISTINCT jsonb_path_query_first(v.document, 'strict $.**.env[0].value', silent => true)) AS masks
        FROM allocations a JOIN job_versions v ON v.id = a.job_version_id WHERE a.namespace = $1"""
    await expect(recorded, query, namespace, rows=[(2, 2)])
    assert "canary" not in recorded("export").stdout
    await kubernetes.delete(path)


async def test_secrets_in_events_and_annotations_are_stored_nowhere(recorded, kubernetes, namespace):
    message = 'Liveness probe failed: command timed out: "redis-cli -x canary-probe ping" timed out after 1s'
    event = {
        "metadata": {"name": "probe", "annotations": {"kubernetes.io/change-cause": "app --password canary-cause"}},
        "involvedObject": {"kind": "Pod", "namespace": namespace, "name": "cache", "uid": namespace},
        "reason": "Unhealthy",
        "type": "Warning",
        "message": message,
    }
    await kubernetes.post(f"/api/v1/namespaces/{namespace}/events", event)
    await until(lambda: "redis-cli [masked" in recorded("export").stdout)
    assert "canary" not in recorded("export").stdout


async def test_claims_slices_and_taint_rules_are_stored_as_revisions(recorded, kubernetes, kubelet, namespace):
    pool = {"name": "pool", "generation": 1, "resourceSliceCount": 1}
    specs = {
        "ResourceSlice": {"driver": "gpu.example", "nodeName": kubelet.name, "pool": pool, "devices": [{"name": "a"}]},
        "ResourceClaim": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
        "DeviceTaintRule": {"deviceSelector": {"pool": "pool"}, "taint": {"key": "broken", "effect": "NoSchedule"}},
    }
    for kind, spec in specs.items():
        version = f"resource.k8s.io/{'v1alpha3' if kind == 'DeviceTaintRule' else 'v1'}"
        scope = {"namespace": namespace} if kind == "ResourceClaim" else {}
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": namespace, **scope}, "spec": spec}
        uid = (await kubernetes.create(manifest))["metadata"]["uid"]
        query = "SELECT kind, form, origin FROM revisions WHERE id = $1 ORDER BY position"
        await expect(recorded, query, uid, rows=[(kind, "full", "live")])
        await kubernetes.delete(
            f"/apis/{version}{f'/namespaces/{namespace}' * bool(scope)}/{kind.lower()}s/{namespace}"
        )
        await expect(recorded, query, uid, rows=[(kind, "full", "live"), (kind, "deleted", "live")])


async def test_only_the_named_namespaces_are_recorded(alloclog, kubernetes, kubelet, name):
    other, *named = [await kubernetes.namespace(f"{name}-{letter}") for letter in "abc"]
    alloclog.start("--kubeconfig", kubernetes.reader_kubeconfig, "--namespace", ",".join(named))
    for moment in ("listed", "watched"):
        for namespace in (other, *named):
            await kubelet.create_pod(moment, namespace)
        query = "SELECT cluster, namespace FROM allocations WHERE name = $1 ORDER BY 2"
        await expect(alloclog, query, moment, rows=[("lab", namespace) for namespace in named])
    assert other not in alloclog("export").stdout


async def test_nothing_was_rejected_or_missed(recorded):
    assert await recorded.rows("SELECT error FROM rejects UNION ALL SELECT reason FROM gaps") == []
    recorded("status", "--check")
