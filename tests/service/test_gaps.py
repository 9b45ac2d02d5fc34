"""What was missed is said, and a listing repairs the state."""

import asyncio

import pytest

from tests.service.support import Run, begun, closed_gaps, command, gap
from tests.support.waiting import until
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import APISERVER, READER, KubernetesLab
from tools.lab.nomad import NomadLab
from tools.lab.proxy import Proxy


async def state(alloclog, identity, condition):
    query = f"SELECT state, end_inferred, finished_at FROM allocations WHERE id = $1 AND {condition}"
    return (await until(lambda: alloclog.rows(query, identity)))[0]


async def test_an_allocation_that_ends_and_is_collected_beyond_the_buffer_has_an_inferred_end(alloclog, tmp_path):
    async with NomadLab(tmp_path / "nomad", event_buffer_size=10) as lab:
        await lab.run("doomed", "sleep 600", type="service")
        doomed = (await lab.wait_for("doomed", "running"))["ID"]
        async with Run(alloclog, "--nomad", lab.url) as run:
            await state(alloclog, doomed, "state = 'running'")
            await begun(alloclog, run)
            await run.stop()
        await lab.stop_job("doomed")
        await lab.wait_for("doomed", "complete")

        async def collected():
            await lab.collect_garbage()
            return not await lab.get("/v1/allocations")

        await until(collected)
        for number in range(30):
            await lab.run(f"filler-{number}", count=0)
        async with Run(alloclog, "--nomad", lab.url) as run:
            assert "buffer" in await gap(alloclog)
            ended = await state(alloclog, doomed, "state <> 'running'")
            assert await run.metric("gaps_total") == 1
    assert ended["end_inferred"]
    assert ended["finished_at"]


@pytest.mark.slow
async def test_a_quick_restart_leaves_no_gap_and_a_pod_that_vanishes_in_a_410_has_an_inferred_end(alloclog, tmp_path):
    async with KubernetesLab(tmp_path / "kubernetes") as lab, Kubelet(lab) as kubelet, Proxy(lab.port) as proxy:
        server = {"server": f"https://127.0.0.1:{proxy.port}"}
        source = "--kubeconfig", lab.write_kubeconfig(tmp_path / "config", {"token": lab.tokens[READER]}, server)
        pod = await kubelet.create_pod("doomed")
        async with Run(alloclog, *source) as run:
            await state(alloclog, pod.uid, "state = 'pending'")
            await begun(alloclog, run, "lab")
            await run.stop()
        await pod.start()
        async with Run(alloclog, *source) as run:
            await state(alloclog, pod.uid, "state = 'running'")
            assert await closed_gaps(alloclog) == []

            await proxy.close()
            await run.unready("connection refused")
            await pod.delete()
            await lab.compact()
            await lab.restart(APISERVER)
            shown = [(await run.get(path))[1] for path in ("/readyz", "/metrics")]
            shown.append((await command(alloclog, "status")).stdout)
            assert sum("connection refused" in line for line in run.lines("warning")) == 1
            await proxy.open()
            assert "no longer reached back" in await gap(alloclog, "pods")
            ended = await state(alloclog, pod.uid, "state <> 'running'")
            await asyncio.gather(run.ready(), command(alloclog, "check", *source))
            proxy.freeze()
            await run.stop()
            assert "asyncio" not in run.log
            assert lab.tokens[READER] not in "".join([run.log, *shown])
    assert (ended["state"], ended["end_inferred"]) == ("unknown", True)
    assert ended["finished_at"]
