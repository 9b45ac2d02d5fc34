"""A hung run, a slow run and a periodic job that stopped succeeding, on a real Nomad."""

import asyncio
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from tests.live.support import expect, following
from tests.service.support import Run
from tests.service.test_webhook import receiver  # noqa: F401
from tests.support.waiting import until
from tools.lab.nomad import shell_job

SUCCESSES = "SELECT count(*) >= $2 FROM job_instances WHERE job = $1 AND namespace = $3 AND state = 'succeeded'"
OVERDUE = "SELECT kind, job, count(*) FROM overdue(namespaces => $1) GROUP BY 1, 2 ORDER BY 1"
STATES = "SELECT state FROM allocations WHERE namespace = $1 AND job = 'etl'"
HEALTH = """
    SELECT r.is_ready FROM readiness r JOIN allocations a ON a.id = r.allocation_id
    WHERE a.namespace = $1 ORDER BY r.valid_from"""
LOGS = """
    SELECT l.text FROM logs l JOIN allocations a ON a.id = l.allocation_id
    WHERE a.namespace = $1 AND a.job = 'etl' AND l.stream = 'stdout' ORDER BY 1"""
USUAL = 7


async def test_each_is_reported_announced_and_explained(alloclog, nomad, name, receiver, tmp_path):  # noqa: F811
    async def dispatch(seconds):
        await nomad.put("/v1/job/etl/dispatch", {"Meta": {"takes": str(seconds)}}, namespace=name)

    def announced():
        return {
            each["kind"] for message in receiver.messages for each in message["overdue"] if each["namespace"] == name
        }

    await nomad.create_namespace(name)
    broken = tmp_path / "broken"
    etl = shell_job("etl", 'echo "waiting $NOMAD_META_takes"; sleep $NOMAD_META_takes', namespace=name)
    periodic = shell_job("backup", f"test ! -e {broken}", namespace=name)
    async with Run(alloclog, "--nomad", nomad.url, env={"ALLOCLOG_WEBHOOK_URL": receiver.url}) as run:
        await following(alloclog, "events")
        try:
            await nomad.submit(etl | {"ParameterizedJob": {"MetaRequired": ["takes"]}})
            await nomad.submit(
                periodic | {"Periodic": {"Enabled": True, "SpecType": "cron", "Spec": "*/10 * * * * * *"}}
            )
            await nomad.submit(shell_job("web", "sleep 600", type="service", namespace=name))
            await nomad.run("first", "sleep 600", namespace=name)
            await dispatch(600)
            await expect(alloclog, STATES, name, rows=[("running",)])
            await asyncio.gather(*(dispatch(seconds) for seconds in (*[USUAL] * 5, 5 * USUAL)))
            await expect(alloclog, SUCCESSES, "backup", 1, name, rows=[(True,)])
            broken.touch()
            await expect(alloclog, SUCCESSES, "etl", 6, name, rows=[(True,)])

            # The slow run was overdue before it ended, and the hung one still is.
            [slow] = await alloclog.rows(
                "SELECT finished_at FROM allocations WHERE namespace = $1 AND labels ->> 'takes' = $2",
                name,
                str(5 * USUAL),
            )
            before = OVERDUE.replace("namespaces => $1", "$2, $1") + " DESC LIMIT 1"
            await expect(
                alloclog, before, [name], slow["finished_at"] - timedelta(seconds=1), rows=[("slow", "etl", 2)]
            )
            await expect(alloclog, OVERDUE, [name], rows=[("no_success", "backup", 1), ("slow", "etl", 1)])
            await expect(alloclog, HEALTH, name, rows=[(False,), (True,)])
            await until(lambda: announced() == {"slow", "no_success"})
            await expect(alloclog, LOGS + " DESC LIMIT 1", name, rows=[("waiting 600\n",)])

            families = text_string_to_metric_families((await run.get("/metrics"))[1])
            own = {
                (s.name, s.labels["job_name"]) for f in families for s in f.samples if s.labels.get("namespace") == name
            }
            assert own == {
                *(("alloclog_job_overdue", job) for job in ("etl", "backup")),
                ("alloclog_job_last_success_timestamp_seconds", "backup"),
            }
        finally:
            for job in await nomad.get("/v1/jobs", namespace=name):
                await nomad.stop_job(job["ID"], namespace=name, purge=True)
