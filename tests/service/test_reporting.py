"""What a listener tells its operator, and what it never tells."""

import asyncio
import json
import re
import signal
import subprocess
from urllib.parse import urlsplit

from tests.service.support import Run, begun, command, config, spooled, stalled, stored, unpacked
from tests.support.recordings import RECORDINGS, records
from tests.support.waiting import until
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import KubernetesLab
from tools.lab.nomad import NomadLab
from tools.lab.proxy import Proxy


async def test_health_metrics_status_and_json_logs_tell_how_recording_goes(alloclog, nomad):
    async with Run(alloclog, "--nomad", nomad.url, "--log-format", "json") as run:
        await begun(alloclog, run)
        nomad.publish(records("nomad/failures-1.11"))
        nomad.register()
        await stored(alloclog, nomad.jobs)
        await run.reaches("revisions_total", len(await alloclog.rows("SELECT FROM revisions")))
        assert await run.metric("failures_total", cause="exit_code") > 0
        assert await run.metric("stream_connected", cluster="nomad", stream="events") == 1
        documented = (RECORDINGS.parents[1] / "docs" / "operating.md").read_text()
        for name in re.findall(r"^# TYPE (alloclog_\w+)", (await run.get("/metrics"))[1], re.MULTILINE):
            assert f"`{name}`" in documented
        (row,) = json.loads((await command(alloclog, "status", "--check", "--format", "json")).stdout)
        assert (row["connected"], row["gaps"], row["rejects"], row["listeners"]) == (True, 0, 0, 1)
        taken = await command(alloclog, "run", "--nomad", nomad.url, "--listen", run.port, status=2)
        assert "cannot listen" in taken.stderr
        await run.stop()
    lines = [json.loads(line) for line in run.log.splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    following = {"message": "following", "cluster": "nomad", "stream": "events"}
    assert any(following.items() <= line.items() for line in lines)
    assert "no listener is running" in (await command(alloclog, "status", "--check", status=1)).stderr


async def test_clusters_that_are_unreachable_frozen_or_refused_hold_up_no_other(alloclog, nomad, tmp_path):
    await command(alloclog, "import", RECORDINGS / "kubernetes/events-k8s-io-v1.ndjson.zst", "--cluster", "taken")
    port = urlsplit(nomad.url).port
    async with Proxy(port) as frozen, Proxy(port) as down, Proxy(port) as also_down:
        frozen.freeze()
        await down.close()
        await also_down.close()
        clusters = {"frozen": frozen.url, "down": f"{down.url},{also_down.url}", "taken": nomad.url, "nomad": nomad.url}
        text = "".join(f'[[nomad]]\nname = "{name}"\naddress = "{url}"\n' for name, url in clusters.items())
        async with Run(alloclog, "--config", config(tmp_path, text)) as run:
            nomad.register(3)
            await stored(alloclog, nomad.jobs)
            await run.says("this cluster is given up")
            await run.unready("down: events:")
            assert "taken: the name" in (await run.get("/readyz"))[1]
            assert "unhealthy: down" in (await command(alloclog, "status", "--check", status=1)).stderr
            assert sum("down/events" in line for line in run.log.splitlines()) == 2, "one for each address"
            await also_down.open()
            await stored(alloclog, nomad.jobs, "down")
            await run.stop()
            assert "asyncio" not in run.log


async def test_no_token_or_password_is_shown_anywhere(alloclog, tmp_path):
    wrong, shown = "c0ffee00-cafe-4bad-8bad-000000c0ffee", []
    token = tmp_path / "token"
    token.write_text(wrong)
    async with NomadLab(tmp_path / "nomad", client=False, acl=True) as lab:
        address = lab.url.replace("://", "://proxy:url-canary@")
        source = "--config", config(tmp_path, f'[[nomad]]\naddress = "{address}"\ntoken_file = "{token}"')

        async def look(status):
            calls = [("status", "--check"), ("check", *source)]
            for done in await asyncio.gather(*(command(alloclog, *call, status=status) for call in calls)):
                shown.extend((done.stdout, done.stderr))
            shown.extend([(await run.get(path))[1] for path in ("/readyz", "/metrics")])
            shown.append(str(await alloclog.rows("SELECT * FROM gaps")))

        async with Run(alloclog, *source) as run:
            await run.unready("token")
            await look(1)
            token.write_text(lab.token)
            await begun(alloclog, run)
            await look(0)
            lab.kill()
            await until(lambda: alloclog.rows("SELECT FROM gaps"))
            await look(1)
            await run.stop()
        password = urlsplit(alloclog.url).password
        env = {"ALLOCLOG_DATABASE_URL": alloclog.url.replace(password, "database-canary")}
        alloclog.environment["ALLOCLOG_DATA_DIR"] = str(tmp_path / "unused")
        refused = await command(alloclog, "run", *source, env=env, status=1)
        assert "authentication failed" in refused.stderr
        everything = "".join([*shown, run.log, refused.stderr, (await command(alloclog, "export")).stdout])
        assert [secret for secret in (wrong, lab.token, password, "canary") if secret in everything] == []


async def test_the_recordings_secrets_reach_neither_the_spool_nor_the_log(alloclog, nomad, tmp_path):
    frames = records("nomad/failures-1.11")
    assert "s3cr3t-canary" in json.dumps(frames)
    async with Run(alloclog, "--nomad", nomad.url, "--config", config(tmp_path, "[mask]\nstrict = true")) as run:
        await begun(alloclog, run)
        async with stalled(alloclog):
            nomad.publish(frames)
            nomad.register()
            await spooled(alloclog, nomad)
            await run.stop(signal.SIGKILL)
    raw = b"".join(path.read_bytes() for path in alloclog.data_dir.rglob("*") if path.is_file())
    assert b"TaskStates" in unpacked(alloclog)
    assert b"s3cr3t-canary" not in raw + unpacked(alloclog) + run.log.encode()


async def test_a_secret_in_the_last_applied_annotation_is_in_no_dump_spool_or_log(alloclog, postgres, tmp_path):
    container = {"name": "main", "image": "app", "args": ["-ps3cr3t"], "env": [{"name": "A", "value": "s3cr3t"}]}
    metadata = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"x": "s3cr3t"})}}
    async with (
        KubernetesLab(tmp_path / "kubernetes") as lab,
        Kubelet(lab) as kubelet,
        Run(alloclog, "--kubeconfig", lab.reader_kubeconfig) as run,
    ):
        await begun(alloclog, run, "lab")
        async with stalled(alloclog):
            await kubelet.create_pod("applied", metadata=metadata, spec={"containers": [container]})
            await until(lambda: b"last-applied-configuration" in unpacked(alloclog))
            spool = unpacked(alloclog)
        await until(lambda: alloclog.rows("SELECT FROM allocations"))
    dump = await asyncio.to_thread(subprocess.check_output, [postgres.programs / "pg_dump", alloclog.url])
    export = (await command(alloclog, "export")).stdout
    assert b"last-applied-configuration" in dump
    assert b"s3cr3t" not in spool + dump + export.encode() + run.log.encode()
