"""A bad version and its rollback, by real schedulers."""

import asyncio
import contextlib

from tests.live.rollouts import Workload
from tests.live.support import expect, following
from tools.lab.nomad import shell_job

SECOND = 10**9
ROLLOUTS = """
    SELECT r.version, r.state, r.is_rollback, r.restored_version, p.version AS previous
    FROM rollouts r LEFT JOIN job_versions p ON p.id = r.previous_version_id
    WHERE r.job = $1 AND r.namespace = $2 AND r.job_version_id IS NOT NULL AND r.started_at IS NOT NULL
        AND (r.finished_at IS NULL) = (r.state = 'running')
    ORDER BY r.version"""
VERSIONS = """
    SELECT v.version, a.state, count(*) FROM allocations a JOIN job_versions v ON v.id = a.job_version_id
    WHERE a.job = $1 AND a.namespace = $2 GROUP BY 1, 2 ORDER BY 1, 2"""
STREAMS = ("deployments", "statefulsets", "daemonsets", "controllerrevisions")


def service(name, script, healthy_after=SECOND // 2):
    job = shell_job(name, script, type="service", env={"PASSWORD": "canary"})
    job["TaskGroups"][0]["Update"] = {
        "MaxParallel": 1,
        "Canary": 1,
        "AutoRevert": True,
        "AutoPromote": True,
        "HealthCheck": "task_states",
        "MinHealthyTime": healthy_after,
        "HealthyDeadline": 120 * SECOND,
        "ProgressDeadline": 0,
    }
    return job


def line(text, label):
    return next(each for each in text.splitlines() if each.startswith(label))


async def test_a_canary_fails_and_nomad_reverts(alloclog, nomad, name):
    alloclog.start("--nomad", nomad.url)
    await following(alloclog, "events")
    await nomad.submit(service(name, "sleep 600"))
    rows = [("0", "succeeded", False, None, None)]
    await expect(alloclog, ROLLOUTS, name, "default", rows=rows)
    # However long it takes to exit, it must not pass for healthy meanwhile.
    await nomad.submit(service(name, "exit 3", healthy_after=60 * SECOND))
    rows += [("1", "failed", False, None, "0"), ("2", "succeeded", True, "0", "1")]
    await expect(alloclog, ROLLOUTS, name, "default", rows=rows)

    text = alloclog("why", name).stdout
    assert text.splitlines()[0].endswith(
        "version 1 failed and was rolled back: main exited 3 (exit_code, blame: workload); "
        "version 0 is serving again, as version 2"
    )
    assert "rolling back to job version 0); rolled back to version 0 at" in line(text, "Rollout")
    assert line(text, "Next").endswith("then roll out again")

    # Scaling up and down again is no rollback. A revert by hand is one, though Nomad gives it a new SubmitTime.
    for count in (2, 1):
        await nomad.put(f"/v1/job/{name}/scale", {"Count": count, "Target": {"Group": "main"}})
        rows.append((str(len(rows)), "succeeded", False, None, str(len(rows) - 1)))
        await expect(alloclog, ROLLOUTS, name, "default", rows=rows)
    await nomad.put(f"/v1/job/{name}/revert", {"JobID": name, "JobVersion": 1})
    await expect(alloclog, f"{ROLLOUTS} OFFSET 5 LIMIT 1", name, "default", rows=[("5", "failed", True, "1", "4")])
    await nomad.stop_job(name, purge=True)
    await expect(alloclog, "SELECT id FROM rollouts WHERE job = $1 AND state = 'running'", name, rows=[])


async def test_each_kind_of_workload_is_rolled_back(alloclog, kubernetes, kubelet, namespace):
    alloclog.start("--kubeconfig", kubernetes.reader_kubeconfig)
    await following(alloclog, "pods", "replicasets", *STREAMS)
    secret = {"env": [{"name": "PASSWORD", "value": "canary"}]}
    kinds = {"web": "Deployment", "db": "StatefulSet", "agent": "DaemonSet"}
    workloads = [
        Workload(kubelet, kind, name, namespace, error=f"KeyError: '{kind}'", container=secret)
        for name, kind in kinds.items()
    ]
    web, db, agent = workloads
    first = ("1", "succeeded", False, None, None)
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, workloads))
        await asyncio.gather(web.break_and_undo(past_deadline=True), agent.break_and_undo(), db.roll_out_bad())
        await expect(
            alloclog, VERSIONS, "db", namespace, rows=[("1", "running", 1), ("1", "stopped", 1), ("2", "running", 1)]
        )
        await db.undo()
        rows = [first, ("2", "cancelled", False, None, "1"), ("3", "running", True, "1", "2")]
        await expect(alloclog, ROLLOUTS, "db", namespace, rows=rows)
        text = alloclog("why", f"{namespace}/db").stdout
        assert "version 2 failed and is being rolled back: main exited 1" in text
        assert line(text, "Next").startswith("Next     delete the pod db-1 if it stays")
        await db.remove_crashed()
        await db.settled()

    for name, outcome, allocations, serving in (
        ("web", "failed", [("1", "running", 2), ("2", "failed", 1)], ""),
        ("db", "cancelled", [("1", "running", 1), ("1", "stopped", 1), ("2", "failed", 1), ("3", "running", 1)], "3"),
        ("agent", "cancelled", [("1", "stopped", 1), ("2", "failed", 1), ("3", "running", 1)], "3"),
    ):
        rows = [first, ("2", outcome, False, None, "1"), ("3", "succeeded", True, "1", "2")]
        await expect(alloclog, ROLLOUTS, name, namespace, rows=rows)
        await expect(alloclog, VERSIONS, name, namespace, rows=allocations)
        text = alloclog("why", f"{namespace}/{name}").stdout
        headline = text.splitlines()[0]
        assert "version 2 failed and was rolled back: main exited 1" in headline
        assert headline.endswith("version 1 is serving" + (f" again, as version {serving}" if serving else ""))
        assert line(text, "Changed").startswith("Changed  main.image shop:1 -> shop:2, against")
    incidents = alloclog.json("incidents", "--namespace", namespace)
    suspects = {each["jobs"][0]: each["suspect"] or "" for each in incidents}
    assert {name: suspect.partition(",")[0] for name, suspect in suspects.items()} == {
        name: f"version 2 of {name}" for name in kinds
    }
    assert all(alloclog.json("why", each["id"])["rolled_back_at"] for each in incidents)
    assert len(alloclog.json("report", "rollouts", "--namespace", namespace)) == 9
    assert len(await alloclog.rows("SELECT id FROM job_versions WHERE namespace = $1", namespace)) == 9
    exported = alloclog("export").stdout
    assert "ControllerRevision" in exported
    assert "canary" not in exported
    await kubernetes.delete(f"/api/v1/namespaces/{namespace}")
