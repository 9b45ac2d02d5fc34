"""What work uses, measured on a real Nomad, and on a real apiserver with a stand-in for metrics-server."""

import asyncio
import shlex
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.live.support import expect, following
from tests.service.support import command, config
from tests.sources.kubernetes.follower_support import grant
from tests.support.command import Alloclog
from tests.support.waiting import until
from tools.lab.metrics_server import MetricsServer, Point
from tools.lab.nomad import NomadLab

MIB = 2**20
SECONDS = 30
SETTING = "publish_allocation_metrics = true"
# It writes down the share of a core that it got, which on a busy machine is less than all.
HOLD = f"""
import sys, time
began, held = time.monotonic(), b"x" * (150 << 20)
while time.monotonic() < began + {SECONDS}: pass
print(time.process_time() / {SECONDS}, file=open(sys.argv[1], "w"))"""
LEAK = f"""
import os, time
held = []
for _ in range({SECONDS}): held.append(b"x" * (5 << 20)); time.sleep(1)
os.kill(os.getpid(), 9)"""
SPIKE = f"""
import os, time
time.sleep({SECONDS - 8}); held = b"x" * (140 << 20); time.sleep(8)
os.kill(os.getpid(), 9)"""


def python(program, *arguments):
    return "exec " + shlex.join([sys.executable, "-S", "-c", program, *map(str, arguments)])


async def usage_finding(alloclog, *source):
    findings = await asyncio.to_thread(alloclog.json, "check", *source, status=None)
    return next((finding["ok"], finding["detail"]) for finding in findings if finding["subject"] == "usage")


async def memory_line(alloclog, name):
    lines = (await command(alloclog, "why", name)).stdout.splitlines()
    return next(line for line in lines if line.startswith("Memory"))


async def test_nomad_tasks_are_measured_through_a_restart_and_beside_a_second_listener(alloclog, tmp_path):
    lab = NomadLab(tmp_path / "nomad")
    lab.agents[0].settings["telemetry"] = {"publish_allocation_metrics": True}
    async with lab:
        with Alloclog(tmp_path / "second", alloclog.url) as second:
            first = alloclog.start("--nomad", lab.url)
            second.start("--nomad", lab.url)
            await following(alloclog, "events")
            for job, script in {"hold": python(HOLD, tmp_path / "share"), "leak": python(LEAK)}.items():
                await lab.run(job, script, memory=200)
            await lab.run("spike", python(SPIKE), memory=200)
            await expect(alloclog, "SELECT count(*) FROM measured_usage", rows=[(3,)])
            first.kill()
            alloclog.start("--nomad", lab.url)
            assert await usage_finding(alloclog, "--nomad", lab.url) == (True, "measured, tried on lab-1")
            ended = "SELECT job FROM measured_usage WHERE last_at > finished_at - interval '{} s' ORDER BY 1"
            await expect(alloclog, ended.format(7), rows=[("hold",), ("leak",), ("spike",)], timeout=2 * SECONDS + 30)
            await expect(
                alloclog, ended.format(2).replace("WHERE", "WHERE job <> 'hold' AND"), rows=[("leak",), ("spike",)]
            )

    hold, leak, spike = await alloclog.rows("SELECT * FROM measured_usage ORDER BY job")
    assert (hold["memory_peak"], hold["memory_kind"]) == (pytest.approx(150 * MIB, rel=0.15), "rss")
    # The samples leave out the first seconds, and other load on the machine comes and goes.
    assert float(hold["cpu_mean"]) == pytest.approx(float((tmp_path / "share").read_text()), abs=0.25)
    assert 3 <= hold["samples"] <= SECONDS // 5 + 3
    assert leak["memory_trend"] == "growing"
    # Of so few samples, the jump can take up half.
    assert spike["memory_trend"] in ("spike", "varying")
    assert "it kept growing" in await memory_line(alloclog, "leak")
    assert "of 200 MiB (resident)" in await memory_line(alloclog, "spike")


async def test_a_client_that_publishes_nothing_gives_no_row_and_its_setting_is_named(alloclog, nomad, name, tmp_path):
    await nomad.create_namespace(name)
    source = "--config", config(tmp_path, f'[[nomad]]\naddress = "{nomad.url}"\nnamespaces = ["{name}"]')
    listener = alloclog.start(*source)
    await following(alloclog, "events")
    await nomad.run(name, f"until [ -e {tmp_path}/go ]; do sleep 0.2; done; kill -9 $$", namespace=name)
    await nomad.wait_for(name, "running", namespace=name)
    ok, detail = await usage_finding(alloclog, *source)
    assert (ok, "no usage is reported by lab-1" in detail, SETTING in detail) == (True, True, True)
    await until(lambda: SETTING in listener.log)
    (tmp_path / "go").touch()
    await expect(alloclog, "SELECT state FROM allocations", rows=[("failed",)])
    assert SETTING in await memory_line(alloclog, name)
    assert await alloclog.rows("SELECT * FROM measured_usage") == []


@pytest.mark.slow
async def test_a_pod_gets_its_own_figures_and_never_those_of_an_earlier_namesake(
    alloclog, kubernetes, kubelet, namespace, tmp_path_factory
):
    async def started(name, seconds_ago):
        pod = await kubelet.create_pod(name, namespace)
        async with pod.unpublished():
            await pod.start()
            at = now - timedelta(seconds=seconds_ago)
            pod.statuses["main"]["state"]["running"]["startedAt"] = f"{at:%Y-%m-%dT%H:%M:%SZ}"
        return pod

    def point(age, seconds_ago, memory):
        at = now - timedelta(seconds=seconds_ago)
        return {"main": Point(at - timedelta(seconds=age), at, age / 4, memory * MIB)}

    now = datetime.now(UTC)
    trust = ssl.create_default_context(cafile=kubernetes.authority.certificate)
    serve, identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), kubernetes.authority.server("stand-in")
    serve.load_cert_chain(identity.certificate, identity.key)
    stranger = await kubernetes.account()
    await grant(kubernetes, namespace, stranger, ["pods/log"], ["get"])
    async with MetricsServer(kubernetes, trust=trust, serve=serve) as server:

        def source(user, url=server.url):
            directory = tmp_path_factory.mktemp("source")
            path = kubernetes.write_kubeconfig(
                directory / "kubeconfig", {"token": kubernetes.tokens[user]}, {"server": url}
            )
            return "--config", config(directory, f'[[kubernetes]]\nkubeconfig = "{path}"\nnamespaces = ["{namespace}"]')

        own = await started("own", 40)
        await started("reborn", 5)
        await started("young", 5)
        scraped = {"own": point(30, 10, 300), "reborn": point(30, 10, 900), "young": point(4, 1, 50)}
        server.scrape({(namespace, name): containers for name, containers in scraped.items()})
        alloclog.start(*source("admin"))
        await following(alloclog, f"pods/{namespace}")

        assert "install metrics-server" in (await usage_finding(alloclog, *source("admin", kubernetes.url)))[1]
        assert "grant list on pods.metrics.k8s.io" in (await usage_finding(alloclog, *source(stranger)))[1]
        await grant(kubernetes, namespace, stranger, ["pods"], ["list"])
        query = "SELECT run_id, memory_peak, memory_kind, cpu_mean::float, samples FROM measured_usage"
        await expect(alloclog, query, rows=[(own.run_id(), 300 * MIB, "working_set", 0.25, 1)])
        assert await usage_finding(alloclog, *source(stranger)) == (True, "can list pods.metrics.k8s.io")
