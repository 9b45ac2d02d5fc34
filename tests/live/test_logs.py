"""Log tails from real schedulers, through kills and outages of the listener."""

import secrets
import signal

import pytest

from tests.live.support import asked_to_go, collect, create, expect, following, next_pod, template
from tests.service.support import config, through, unpacked
from tests.support.waiting import until
from tools.lab.nomad import shell_job
from tools.lab.proxy import Proxy

SECOND = 10**9
STDERR = "FROM logs l JOIN allocations a ON a.id = l.allocation_id WHERE a.job = $1 AND l.stream = 'stderr'"
FAILED = "SELECT count(*) FROM allocations WHERE job = $1 AND state = 'failed'"


@pytest.fixture
async def start(alloclog, nomad, name, tmp_path):
    """Starts a listener of a namespace of the test's own, so that other tests' failures don't queue up in it."""
    await nomad.create_namespace(name)

    def start(logs="", env=None):
        text = f'[[nomad]]\naddress = "{nomad.url}"\nnamespaces = ["{name}"]\n[logs]\n{logs}'
        return alloclog.start("--config", config(tmp_path, text), env=env)

    return start


async def test_forty_failures_and_a_killed_listener_leave_forty_tails_and_no_secret(alloclog, nomad, name, start):
    own = {"DB_PASSWORD": "hunter-" + secrets.token_hex(3), "SESSION": secrets.token_urlsafe(30)}
    shapes = {"ghp_": secrets.token_hex(18), "AKIA": secrets.token_hex(8).upper(), "password=": secrets.token_hex(6)}
    # The script joins the halves, so the job holds no fingerprint by which these could be found.
    prints = "".join(f"printf 'saw %s%s\\n' {start_} {rest}; " for start_, rest in shapes.items())
    script = f'exec >&2; echo "mode $MODE, with $DB_PASSWORD and $SESSION"; {prints} exit 3'
    killed = start("rate = 0.5")
    await following(alloclog, "events")
    await nomad.run(name, script, count=40, env=own | {"MODE": "reader"}, namespace=name, memory=10)
    await expect(alloclog, FAILED, name, rows=[(40,)], timeout=180)
    killed.kill()
    spooled = unpacked(alloclog).decode(errors="replace")
    assert len(await alloclog.rows(f"SELECT 1 {STDERR}", name)) < 40

    restarted = start()
    await expect(alloclog, f"SELECT count(*) {STDERR} AND l.text LIKE 'mode reader, with %'", name, rows=[(40,)])
    restarted.kill()
    assert await alloclog.rows("SELECT * FROM missing_logs") == []
    files = b"".join(path.read_bytes() for path in alloclog.data_dir.rglob("*") if path.is_file())
    places = {
        "database": alloclog("export").stdout,
        "spool": spooled + (unpacked(alloclog) + files).decode(errors="replace"),
        "log": killed.log + restarted.log,
    }
    leaks = [(place, s) for place, text in places.items() for s in [*own.values(), *shapes.values()] if s in text]
    assert leaks == []


async def test_a_start_fetches_what_failed_meanwhile(alloclog, nomad, name, start):
    listener = start()
    await following(alloclog, "events")
    listener.kill()
    await nomad.run(name, "echo unseen >&2; exit 1", namespace=name)
    await nomad.wait_for(name, "failed", namespace=name)
    start()
    await expect(alloclog, f"SELECT l.text {STDERR}", name, rows=[("unseen\n",)])


async def test_without_the_database_tails_are_captured_even_across_a_kill(alloclog, nomad, name, start, postgres):
    async with Proxy(postgres.port) as proxy:
        env = through(proxy.port, alloclog.url)
        listener = start("rate = 0.01", env)
        await following(alloclog, "events")
        await proxy.close()
        await nomad.run(name, "echo words of $NOMAD_ALLOC_INDEX >&2; exit 1", count=3, namespace=name)

        async def spooled_as_failed():
            stubs = await nomad.allocations(name, namespace=name)
            ended = [stub["ClientStatus"] for stub in stubs] == ["failed"] * 3
            return ended and all(b'"ModifyTime":%d' % stub["ModifyTime"] in unpacked(alloclog) for stub in stubs)

        await until(spooled_as_failed)
        listener.stop(signal.SIGKILL)
        start(env=env)
        await until(lambda: all(b"words of %d\n" % n in unpacked(alloclog) for n in range(3)))
        await collect(nomad, name, name)
        await proxy.open()
        await expect(alloclog, f"SELECT count(*) {STDERR}", name, rows=[(3,)])


async def test_a_log_that_nomad_dropped_before_its_turn_is_said_to_be_gone(alloclog, nomad, name, start):
    listener = start("rate = 0.01")
    await following(alloclog, "events")
    await nomad.run("first", "exit 1", namespace=name)
    await expect(alloclog, f"SELECT count(*) {STDERR}", "first", rows=[(1,)])
    await nomad.run(name, "exit 1", namespace=name)
    await expect(alloclog, FAILED, name, rows=[(1,)])
    listener.kill()
    await collect(nomad, name, name)
    start()
    await expect(alloclog, "SELECT reason FROM missing_logs", rows=[("gone",)])
    assert "\nLogs     none: the cluster no longer had them" in alloclog("why", name).stdout


async def test_a_canary_that_misses_its_health_deadline_keeps_its_log(alloclog, nomad, name, start):
    def service(script, healthy_seconds):
        job = shell_job(name, script, type="service", namespace=name)
        update = {"Canary": 1, "MaxParallel": 1, "HealthCheck": "checks", "ProgressDeadline": 0}
        job["TaskGroups"][0]["Update"] = update | {"MinHealthyTime": 1, "HealthyDeadline": healthy_seconds * SECOND}
        return job

    start()
    await following(alloclog, "events")
    await nomad.submit(service("sleep 600", 60))

    async def deployed():
        return (await nomad.get(f"/v1/job/{name}/deployment", namespace=name) or {}).get("Status") == "successful"

    await until(deployed)
    canary = service("trap 'echo stopping >&2; exit 0' INT TERM; echo no database >&2; while :; do sleep 0.1; done", 4)
    group = canary["TaskGroups"][0]
    # Nothing listens on the port that Nomad gives it, so its check never passes.
    check = {"Type": "tcp", "Interval": SECOND, "Timeout": SECOND}
    group["Networks"] = [{"DynamicPorts": [{"Label": "http"}]}]
    group["Services"] = [{"Name": name, "Provider": "nomad", "PortLabel": "http", "Checks": [check]}]
    await nomad.submit(canary)
    try:
        await expect(alloclog, f"SELECT a.cause {STDERR} AND l.text LIKE 'no database%'", name, rows=[("unhealthy",)])
    finally:
        await nomad.stop_job(name, namespace=name)
    await expect(alloclog, f"SELECT a.cause {STDERR} AND l.text LIKE '%stopping\n'", name, rows=[("unhealthy",)])
    (row,) = await alloclog.rows(f"SELECT a.id {STDERR}", name)
    report = alloclog.json("why", row["id"])
    assert (report["cause"], report["logs"]["last_line"]) == ("unhealthy", "stopping")


async def test_the_last_run_of_an_onfailure_pod_is_read_before_its_job_has_deleted_it(
    alloclog, kubernetes, kubelet, namespace
):
    alloclog.start("--kubeconfig", kubernetes.reader_kubeconfig, "--namespace", namespace)
    password = {"name": "DB_PASSWORD", "value": "hunter-two"}
    pods = template(kubelet, "OnFailure", env=[password])
    await create(kubernetes, "Job", "etl", namespace, backoffLimit=1, template=pods)
    pod = await next_pod(kubelet, namespace)
    await expect(alloclog, "SELECT job FROM allocations", rows=[("etl",)])
    first_run = await pod.start()
    await pod.exit(1)
    await pod.back_off()
    async with pod.unpublished():
        last_run = await pod.start()
        pod.write("logging in with hunter-two\n")
    await asked_to_go(pod, kubernetes)
    query = "SELECT text LIKE 'logging in with %' AS read, text LIKE '%hunter%' FROM logs WHERE run_id = $1"
    await expect(alloclog, query, last_run, rows=[(True, False)])
    # The newest failure is fetched first, and the log of the other goes with the pod too.
    await expect(alloclog, "SELECT text FROM logs WHERE run_id = $1", first_run, rows=[("",)])
    await pod.finish_deletion()
    await expect(alloclog, "SELECT state, cause FROM allocations", rows=[("failed", "exit_code")])
    assert await alloclog.rows("SELECT * FROM missing_logs") == []
