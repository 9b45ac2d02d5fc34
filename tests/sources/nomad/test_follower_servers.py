"""Servers that restart, lose their quorum, are restored or are wiped."""

import shutil

import pytest

from listener.model import times
from listener.model.entries import Revision
from tests.sources.nomad.followers import IMPATIENT, attempting, overflow, recording, register
from tests.support.waiting import until
from tools.lab.nomad import NomadLab


async def test_a_restarted_server_is_neither_a_gap_nor_a_reset(short_lab, name):
    await overflow(short_lab, name)
    async with recording(short_lab.url) as feed:
        short_lab.kill()
        await feed.problem("connection refused")
        await short_lab.start()
        await register(short_lab, name)
        await feed.caught_up()
    assert feed.has_job(name)
    assert (len(feed.spans), feed.resets, feed.reports[-1]) == (1, [], None)


@pytest.mark.parametrize("unwatched_writes", [False, True])
async def test_a_restore_opens_one_epoch_and_lists_everything_again(short_lab, name, unwatched_writes):
    await register(short_lab, name)
    snapshot = await short_lab.snapshot()
    async with recording(short_lab.url) as feed:
        await register(short_lab, name, meta={"version": "undone"})
        await feed.caught_up()
        if not unwatched_writes:
            await short_lab.restore(snapshot)
            await until(lambda: feed.resets)
    if unwatched_writes:
        await short_lab.restore(snapshot)
        await overflow(short_lab, name)
    for _ in range(2):
        async with recording(short_lab.url, feed):
            await register(short_lab, f"{name}-{len(feed.entries)}")
            await feed.caught_up()
    ((reason, wiped),) = feed.resets
    assert (reason.startswith("Nomad was restored from a snapshot: "), wiped) == (True, False)
    assert not [job for job in feed.objects("Job") if job["ID"] == name][-1]["Meta"]


async def test_a_wiped_cluster_opens_one_epoch_before_any_of_its_frames(tmp_path):
    async with NomadLab(tmp_path, client=False) as lab:
        await register(lab, "before")
        async with recording(lab.url) as feed:
            known = len(feed.entries)
        await lab.wipe()
        await overflow(lab, "after")
        reset = feed.reset

        async def checked_reset(reason, *, wiped):
            assert not [entry for entry in feed.entries[known:] if isinstance(entry, Revision)]
            await reset(reason, wiped=wiped)

        feed.reset = checked_reset
        async with recording(lab.url, feed):
            assert feed.has_job("after-0")
    assert [wiped for _, wiped in feed.resets] == [True]


async def test_wiped_servers_are_told_from_a_restore_though_their_node_stays(tmp_path):
    async with NomadLab(tmp_path) as lab:
        await lab.run("before")
        await lab.wait_for("before", "complete")
        async with recording(lab.url) as feed:
            pass
        data = lab.agents[0].directory / "data"
        node = (data / "client" / "client-id").read_text()
        lab.kill()
        shutil.rmtree(data / "server")
        (data / "client" / "state.db").unlink()
        await lab.start()
        async with recording(lab.url, feed):
            assert feed.listings("Node")[-1].ids == [node]
    ((reason, wiped),) = feed.resets
    assert (reason.startswith("Nomad was wiped: "), wiped) == (True, True)


async def test_failover_leaves_no_gap_and_a_server_without_quorum_proves_nothing(tmp_path):
    async with NomadLab(tmp_path, client=False, servers=3) as lab:
        await register(lab, "first")
        async with recording(lab.urls) as feed:
            lab.agents[0].kill()
            await until(lambda: _registers(lab, "second"))
            await until(lambda: feed.has_job("second"))
            await feed.caught_up()
            lab.agents[2].kill()
            await until(lambda: _leaderless(lab))
            lost = times.now()
            await feed.problem(f"{lab.agents[1].url} has no cluster leader")
            assert feed.proven < lost
            await lab.start()
            await register(lab, "third")
            await feed.caught_up()
    assert feed.has_job("third")
    assert (len(feed.spans), feed.resets) == (1, [])


async def _registers(lab, name):
    try:
        await lab.run(name)
    except OSError:
        return False
    return True


async def _leaderless(lab):
    try:
        return not await lab.get("/v1/status/leader", stale="true")
    except OSError:
        return False


async def test_another_region_is_followed_through_a_local_server(short_lab, tmp_path, name):
    async with NomadLab(tmp_path, client=False, region="far") as far:
        await far.put("/v1/agent/join", address=f"127.0.0.1:{short_lab.agents[0].serf_port}")
        await register(short_lab, name)
        async with recording(short_lab.url, region="far") as feed:
            await register(far, "distant")
            await feed.caught_up()
        keys = (await far.get("/.well-known/jwks.json"))["keys"]
    assert {job["ID"] for job in feed.objects("Job")} == {"distant"}
    assert feed.marks == {f"key:{key['kid']}" for key in keys}


async def test_a_disabled_event_broker_is_named(tmp_path):
    async with (
        NomadLab(tmp_path, client=False, event_broker=False) as lab,
        attempting(lab.url, timing=IMPATIENT) as feed,
    ):
        await feed.problem("enable_event_broker")
    assert None not in feed.reports


async def test_a_restore_that_leaves_no_older_object_is_still_a_gap(quiet_lab, name):
    await register(quiet_lab, f"{name}-kept")
    snapshot = await quiet_lab.snapshot()
    async with recording(quiet_lab.url) as feed:
        await register(quiet_lab, f"{name}-undone")
        await feed.caught_up()
    await quiet_lab.restore(snapshot)
    await overflow(quiet_lab, name)
    async with recording(quiet_lab.url, feed):
        assert feed.has_job(f"{name}-0")
    assert feed.gap_reasons() or feed.resets
    assert f"default/{name}-undone" not in feed.listings("Job")[-1].ids
