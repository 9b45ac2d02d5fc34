"""`alloclog run` on a real Nomad."""

import asyncio
import json
import os
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.live.support import collect, expect, following
from tests.support.waiting import until
from tools.lab.nomad import NomadLab, shell_job

OUTCOMES = "SELECT state, cause, exit_code, restarts FROM allocations WHERE job = $1 ORDER BY queued_at"
RUNS = """
    SELECT r.task, r.attempt, r.exit_code, r.cause FROM task_runs r JOIN allocations a ON a.id = r.allocation_id
    WHERE a.job = $1 ORDER BY a.queued_at, r.task, r.attempt, r.id"""
INSTANCES = "SELECT state, cause, allocations FROM job_instances WHERE job = $1 ORDER BY submitted_at"
FIELDS = {
    "id": "ID",
    "name": "Name",
    "namespace": "Namespace",
    "job_id": "JobID",
    "eval_id": "EvalID",
    "node_id": "NodeID",
    "node_name": "NodeName",
    "task_group": "TaskGroup",
    "client_status": "ClientStatus",
    "client_description": "ClientDescription",
    "desired_status": "DesiredStatus",
    "desired_description": "DesiredDescription",
    "create_index": "CreateIndex",
    "modify_index": "ModifyIndex",
    "alloc_modify_index": "AllocModifyIndex",
    "create_time": "CreateTime",
    "modify_time": "ModifyTime",
    "previous_allocation": "PreviousAllocation",
    "allocated_resources": "AllocatedResources",
    "resources": "Resources",
    "shared_resources": "SharedResources",
    "task_resources": "TaskResources",
    "task_states": "TaskStates",
    "metrics": "Metrics",
    "network_status": "NetworkStatus",
    "reschedule_tracker": "RescheduleTracker",
}


@pytest.fixture(scope="module")
def recorded(shared_alloclog, nomad):
    """Recording began after the jobs `early-*` had."""

    async def begin():
        await nomad.run("early-retried", "exit 7", reschedules=1)
        await nomad.run("early-done")
        await nomad.run("early-service", "sleep 600", type="service")
        await nomad.wait_for("early-done", "complete")
        await nomad.wait_for("early-service", "running")
        await retried(nomad, "early-retried")
        # Nomad would otherwise replay their events, and the listing would have nothing to prove.
        await nomad.restore(await nomad.snapshot())
        await nomad.start()
        shared_alloclog.start("--nomad", nomad.url)
        await following(shared_alloclog, "events")

    asyncio.run(begin())
    return shared_alloclog


async def retried(nomad, job):
    async def both_failed():
        return [stub["ClientStatus"] for stub in await nomad.allocations(job)] == ["failed", "failed"]

    await until(both_failed)


async def agrees_with_nomad(alloclog, nomad, job):
    async def as_nomad_has_it(stub):
        allocation = await nomad.get(f"/v1/allocation/{stub['ID']}")
        row = {column: allocation.get(field) or None for column, field in FIELDS.items()}
        for column in ("create_time", "modify_time"):
            row[column] = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=row[column] // 1000)
        return {"cluster": "nomad", **row}

    for patience in reversed(range(100)):
        wanted = [await as_nomad_has_it(stub) for stub in await nomad.allocations(job)]
        rows = await alloclog.rows("SELECT * FROM nomad_allocations WHERE job_id = $1 ORDER BY create_index", job)
        rows = [{column: value or None for column, value in row.items()} for row in rows]
        if rows == wanted or not patience:
            assert rows == wanted
            return rows
        await asyncio.sleep(0.2)
    return None


async def test_work_from_before_the_listener_is_whole_and_outlasts_collection(recorded, nomad):
    for job in ("early-done", "early-service"):
        await agrees_with_nomad(recorded, nomad, job)
    first, second = await agrees_with_nomad(recorded, nomad, "early-retried")
    assert (second["previous_allocation"], bool(second["reschedule_tracker"])) == (first["id"], True)
    assert len(await recorded.rows("SELECT DISTINCT version FROM revisions WHERE id = $1", first["id"])) == 1
    await expect(recorded, OUTCOMES, "early-service", rows=[("running", None, None, 0)])
    await nomad.stop_job("early-service")
    for job in ("early-done", "early-retried", "early-service"):
        await collect(nomad, job)
    await expect(recorded, OUTCOMES, "early-done", rows=[("succeeded", None, 0, 0)])
    await expect(recorded, OUTCOMES, "early-retried", rows=[("failed", "exit_code", 7, 0)] * 2)
    await expect(recorded, INSTANCES, "early-retried", rows=[("failed", "exit_code", 2)])
    await expect(recorded, INSTANCES, "early-service", rows=[("stopped", "requested", 1)])


async def test_every_field_is_nomads_own_for_work_seen_live(recorded, nomad, name):
    job = shell_job(name, "exit 7", reschedules=1)
    job["TaskGroups"][0]["Networks"] = [{"DynamicPorts": [{"Label": "http"}]}]
    await nomad.submit(job)
    await retried(nomad, name)
    await agrees_with_nomad(recorded, nomad, name)
    query = "SELECT previous_reason, host(addresses[1]) FROM allocations WHERE job = $1 ORDER BY queued_at"
    await expect(recorded, query, name, rows=[(None, "127.0.0.1"), ("retry", "127.0.0.1")])


async def test_each_way_to_fail_keeps_its_runs_and_cause_after_collection(recorded, nomad, name):
    broken = {"Templates": [{"EmbeddedTmpl": "{{ nothing }}", "DestPath": "local/x"}]}
    cases = {
        "loop": ({"script": "exit 2", "restarts": 2}, [(2, "exit_code")] * 3),
        "signal": ({"script": "kill -KILL $$"}, [(137, "signal")]),
        "plain-137": ({"script": "exit 137"}, [(137, "exit_code")]),
        "command": ({"task": {"Config": {"command": "/no/such/program"}}}, [(None, "start_failed")]),
        "template": ({"task": broken}, [(None, "setup_failed")]),
    }
    for case, (options, _) in cases.items():
        await nomad.run(f"{name}-{case}", **options)
    for case in cases:
        await nomad.wait_for(f"{name}-{case}", "failed")
    for case, (_, runs) in cases.items():
        job, (code, cause) = f"{name}-{case}", runs[-1]
        await collect(nomad, job)
        await expect(recorded, RUNS, job, rows=[("main", attempt, *run) for attempt, run in enumerate(runs)])
        await expect(recorded, OUTCOMES, job, rows=[("failed", cause, code, len(runs) - 1)])
        await expect(recorded, INSTANCES, job, rows=[("failed", cause, 1)])
        await expect(recorded, "SELECT cause FROM failures WHERE job = $1", job, rows=[(cause,)] * len(runs))


async def test_a_task_that_succeeds_after_a_restart_has_succeeded(recorded, nomad, name):
    await nomad.run(name, "test -e local/once || { touch local/once; exit 1; }", restarts=1)
    await expect(recorded, RUNS, name, rows=[("main", 0, 1, "exit_code"), ("main", 1, 0, None)])
    await expect(recorded, OUTCOMES, name, rows=[("succeeded", None, 0, 1)])


async def test_a_purge_ends_running_work_and_the_name_can_be_used_again(recorded, nomad, name):
    await nomad.run(name, "sleep 600", type="service")
    await expect(recorded, OUTCOMES, name, rows=[("running", None, None, 0)])
    await nomad.stop_job(name, purge=True)
    await nomad.run(name)
    query = "SELECT state, cause, end_inferred FROM allocations WHERE job = $1 ORDER BY queued_at"
    await expect(recorded, query, name, rows=[("stopped", "requested", True), ("succeeded", None, False)])
    await expect(recorded, INSTANCES, name, rows=[("stopped", "requested", 1), ("succeeded", None, 1)])


async def test_a_batch_job_that_is_run_again_keeps_its_failed_instance(recorded, nomad, name):
    await nomad.run(name, "exit 3")
    await expect(recorded, INSTANCES, name, rows=[("failed", "exit_code", 1)])
    await nomad.run(name, "exit 0")
    await expect(recorded, INSTANCES, name, rows=[("failed", "exit_code", 1), ("succeeded", None, 1)])


async def written(path):
    async def content():
        return path.exists() and path.read_text().strip()

    await until(content)
    return path.read_text()


async def test_a_killed_executor_is_the_nodes_fault(recorded, nomad, name):
    await nomad.run(name, "echo $PPID > local/executor; exec sleep 600")
    allocation = await nomad.wait_for(name, "running")
    agent = nomad.agents[0]
    executor = int(await written(agent.directory / "data/alloc" / allocation["ID"] / "main/local/executor"))
    assert executor in agent.offspring()
    os.kill(executor, signal.SIGKILL)
    query = "SELECT cause, blame, message LIKE '%executor: error waiting on process%' FROM failures WHERE job = $1"
    await expect(recorded, query, name, rows=[("node_fault", "platform", True)])


async def test_a_batch_task_that_exits_0_on_a_signal_was_stopped(recorded, nomad, name):
    await nomad.run(name, "trap 'exit 0' TERM; echo yes > local/ready; while :; do sleep 0.1; done")
    allocation = await nomad.wait_for(name, "running")
    await written(nomad.agents[0].directory / "data/alloc" / allocation["ID"] / "main/local/ready")
    await nomad.put(f"/v1/client/allocation/{allocation['ID']}/signal", {"Signal": "SIGTERM"})
    await expect(recorded, OUTCOMES, name, rows=[("stopped", "requested", 0, 0)])


@pytest.mark.slow
async def test_a_reboot_ends_a_run_by_the_nodes_fault_and_begins_another(alloclog, tmp_path):
    async with NomadLab(tmp_path / "nomad") as nomad:
        alloclog.start("--nomad", nomad.url)
        for kind in ("service", "system"):
            await nomad.run(kind, "sleep 600", type=kind)
        for kind in ("service", "system"):
            await expect(alloclog, RUNS, kind, rows=[("main", 0, None, None)])
        nomad.close()  # The agent, its executors and their tasks all die at once.
        await nomad.start()
        for kind in ("service", "system"):
            await expect(alloclog, RUNS, kind, rows=[("main", 0, None, "node_fault"), ("main", 0, None, None)])
            await expect(alloclog, OUTCOMES, kind, rows=[("running", None, None, 0)])


async def test_work_that_fits_no_node_is_a_failure_without_an_allocation(recorded, nomad, name):
    await nomad.run(name, memory=512_000)
    await expect(
        recorded, "SELECT kind, cause FROM failures WHERE job = $1", name, rows=[("placement", "unschedulable")]
    )
    await nomad.stop_job(name, purge=True)
    await expect(recorded, INSTANCES, name, rows=[("failed", "unschedulable", 0)])


async def test_jobs_of_one_name_stay_apart_in_namespaces_created_later(recorded, nomad, name):
    for code in (1, 2):
        await nomad.create_namespace(f"{name}-{code}")
        await nomad.run(name, f"exit {code}", namespace=f"{name}-{code}")
    query = "SELECT namespace, exit_code FROM allocations WHERE job = $1 ORDER BY 1"
    await expect(recorded, query, name, rows=[(f"{name}-1", 1), (f"{name}-2", 2)])
    await expect(recorded, INSTANCES, name, rows=[("failed", "exit_code", 1)] * 2)


async def test_a_changed_secret_is_a_new_job_version_and_is_stored_nowhere(recorded, nomad, name):
    for count, secret in enumerate(("canary-one", "canary-two"), 1):
        await nomad.run(name, env={"PASSWORD": secret})
        await expect(recorded, OUTCOMES, name, rows=[("succeeded", None, 0, 0)] * count)
    query = """
        SELECT v.version, v.document #>> '{TaskGroups,0,Tasks,0,Env,PASSWORD}' AS password
        FROM allocations a JOIN job_versions v ON v.id = a.job_version_id WHERE a.job = $1 ORDER BY a.queued_at"""
    old, new = await recorded.rows(query, name)
    assert (old["version"], new["version"]) == ("0", "1")
    assert old["password"] != new["password"]
    assert "canary" not in recorded("export").stdout + json.dumps([old, new])


async def test_the_arguments_of_a_program_that_can_t_start_are_stored_nowhere(recorded, nomad, name, tmp_path):
    program = tmp_path / "program"
    program.write_text("not a program")
    config = {"command": str(program), "args": ["-x", "canary-argument"]}
    await nomad.run(name, task={"Config": config, "Meta": {"MYSQLPWD": "canary-meta", "note": "api_key: canary-note"}})
    await expect(recorded, "SELECT cause FROM allocations WHERE job = $1", name, rows=[("start_failed",)])
    assert "canary-argument" in json.dumps((await nomad.wait_for(name, "failed"))["TaskStates"])
    export = recorded("export").stdout
    assert "exec format error" in export
    assert "canary" not in export


async def test_nothing_was_rejected_or_missed(recorded):
    assert await recorded.rows("SELECT error FROM rejects UNION ALL SELECT reason FROM gaps") == []
    recorded("status", "--check")
