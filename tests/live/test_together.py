"""Nomad and Kubernetes in one process, from one config."""

import contextlib
import shutil
import signal
import sqlite3
import tempfile
from urllib.parse import urlsplit

import pytest
import zstandard

from tests.live.support import collect, expect, following
from tests.support.waiting import until
from tools.lab.proxy import Proxy

pytestmark = pytest.mark.slow_after_first

OUTCOMES = "SELECT cluster, job, state, cause, exit_code FROM allocations WHERE namespace = $1 ORDER BY 1, 2"
LOGS = """
    SELECT l.cluster, r.attempt, l.stream, l.text FROM logs l JOIN task_runs r ON r.id = l.run_id
    JOIN allocations a ON a.id = l.allocation_id WHERE a.namespace = $1 AND l.text <> '' ORDER BY 1, 2, 3"""


@pytest.fixture
async def config(nomad, kubernetes, namespace, tmp_path):
    """Records only the test's namespace, which both clusters have."""
    await nomad.create_namespace(namespace)
    path = tmp_path / "alloclog.toml"
    path.write_text(f"""
        [[nomad]]
        name = "farm"
        address = "{nomad.url}"
        namespaces = ["{namespace}"]

        [[kubernetes]]
        name = "cloud"
        kubeconfig = "{kubernetes.reader_kubeconfig}"
        namespaces = ["{namespace}"]
    """)
    return path


@pytest.fixture
def start(alloclog, config, namespace):
    async def start(settings="", *flags, **options):
        config.write_text(config.read_text() + settings)
        listener = alloclog.start("--config", config, *flags, **options)
        await following(alloclog, "events", f"pods/{namespace}", f"events/{namespace}")
        return listener

    return start


@pytest.fixture
def fail(nomad, kubelet, namespace):
    """Have one job fail on each cluster."""

    async def fail(job, code, message="boom"):
        await nomad.run(job, f'echo "$MESSAGE" >&2; exit {code}', namespace=namespace, env={"MESSAGE": message})
        pod = await kubelet.create_pod(job, namespace)
        await pod.start()
        pod.write(f"{message}\n")
        await pod.exit(code)
        await nomad.wait_for(job, "failed", namespace=namespace)
        return pod

    return fail


def spooled(path):
    """From a copy, since the listener has the file locked. One that was torn by a write shows nothing."""
    with tempfile.TemporaryDirectory() as copy, contextlib.suppress(sqlite3.Error, zstandard.ZstdError, OSError):
        for part in path.parent.glob(f"{path.name}*"):
            shutil.copy(part, copy)
        with contextlib.closing(sqlite3.connect(f"{copy}/{path.name}")) as spool:
            return b"".join(zstandard.decompress(batch) for (batch,) in spool.execute("SELECT entries FROM batches"))
    return b""


def failed(**codes):
    return [(cluster, job, "failed", "exit_code", codes[job]) for cluster in ("cloud", "farm") for job in sorted(codes)]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
async def test_a_restart_resumes_with_what_came_and_went_meanwhile(alloclog, nomad, namespace, start, fail, ending):
    listener = await start()
    await fail("before", 1)
    await expect(alloclog, OUTCOMES, namespace, rows=failed(before=1))
    assert listener.stop(ending) == (0 if ending is signal.SIGTERM else -ending)
    await (await fail("meanwhile", 2)).delete()
    await collect(nomad, "meanwhile", namespace)
    await start()
    await fail("later", 3)
    await expect(alloclog, OUTCOMES, namespace, rows=failed(before=1, meanwhile=2, later=3))
    await expect(alloclog, "SELECT count(*) FROM failures", rows=[(6,)])
    await expect(alloclog, "SELECT cluster, stream, reason FROM gaps", rows=[])


async def test_masked_log_tails_outlast_the_work(alloclog, nomad, namespace, start, fail):
    await start('[mask]\npatterns = ["tok-[a-z]+"]\n')
    pod = await fail("job", 1, "no postgres://app:canary@db/x for tok-canary")
    query = r"SELECT cluster, stream, regexp_replace(text, '\[masked:.{13}\]', '*', 'g') FROM logs ORDER BY 1, 2"
    text = "no postgres://*@db/x for *\n"
    rows = [("cloud", "output", text), ("farm", "stderr", text), ("farm", "stdout", "")]
    await expect(alloclog, query, rows=rows)
    await pod.delete()
    await collect(nomad, "job", namespace)
    await expect(alloclog, query, rows=rows)
    assert "canary" not in alloclog("export").stdout


async def test_a_listing_captures_the_previous_container_too(alloclog, kubelet, namespace, start):
    pod = await kubelet.create_pod("loop", namespace, restart_policy="Always")
    for text in ("gone\n", "previous\n", "last\n"):
        await pod.start()
        pod.write(text)
        await pod.exit(1)
    await start()
    await expect(
        alloclog, LOGS, namespace, rows=[("cloud", 1, "output", "previous\n"), ("cloud", 2, "output", "last\n")]
    )


async def test_a_run_that_only_an_event_shows_to_have_failed_is_captured(alloclog, kubelet, namespace, start):
    await start()
    pod = await kubelet.create_pod("polite", namespace)
    async with pod.unpublished():
        await pod.start()
        pod.statuses["main"]["state"]["running"]["startedAt"] = "2020-01-01T00:00:00Z"
    pod.write("deadlock\n")
    await pod.event("Killing", "Container main failed liveness probe, will be restarted", warning=False)
    await expect(alloclog, "SELECT type FROM events WHERE allocation_id = $1", pod.uid, rows=[("Killing",)])
    await pod.exit(0)
    await expect(alloclog, LOGS, namespace, rows=[("cloud", 0, "output", "deadlock\n")])


async def test_log_tails_are_captured_while_the_database_is_away(alloclog, nomad, postgres, namespace, start, fail):
    async with Proxy(postgres.port) as proxy:
        url = alloclog.url.replace(f":{urlsplit(alloclog.url).port}/", f":{proxy.port}/")
        await start(env={"ALLOCLOG_DATABASE_URL": url})
        await proxy.close()
        pod = await fail("job", 1, "last words")
        await until(lambda: sum(b"last words" in spooled(path) for path in alloclog.data_dir.rglob("*.sqlite")) == 2)
        await pod.delete()
        await collect(nomad, "job", namespace)
        assert await alloclog.rows(LOGS, namespace) == []
        await proxy.open()
        rows = [("cloud", 0, "output", "last words\n"), ("farm", 0, "stderr", "last words\n")]
        await expect(alloclog, LOGS, namespace, rows=rows)


@pytest.mark.parametrize("how", [["[logs]\nenabled = false\n"], ["", "--no-logs"]], ids=["config", "flag"])
async def test_capture_can_be_turned_off(alloclog, namespace, start, fail, how):
    await start(*how)
    await fail("first", 1)
    await fail("second", 2)
    await expect(alloclog, OUTCOMES, namespace, rows=failed(first=1, second=2))
    assert await alloclog.rows("SELECT text FROM logs") == []


async def test_check_needs_no_access_to_logs_that_are_not_captured(alloclog, kubernetes, tmp_path, name):
    rule = {"apiGroups": ["", "batch", "apps"], "resources": ["*"], "verbs": ["list", "watch"]}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    await kubernetes.create({**rbac, "kind": "ClusterRole", "rules": [rule]})
    user = await kubernetes.account()
    binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": user}]}
    await kubernetes.create({**rbac, "kind": "ClusterRoleBinding", **binding})
    kubeconfig = kubernetes.write_kubeconfig(tmp_path / "kubeconfig", {"token": kubernetes.tokens[user]})

    def failing():
        findings = alloclog.json("check", "--kubeconfig", kubeconfig, status=1)
        return [finding["subject"] for finding in findings if not finding["ok"]] == ["logs"]

    await until(failing)
    (tmp_path / "off.toml").write_text("[logs]\nenabled = false\n")
    alloclog("check", "--kubeconfig", kubeconfig, "--config", tmp_path / "off.toml")
    alloclog("check", "--kubeconfig", kubeconfig, "--no-logs")
