"""A real apiserver that restarts, forgets, or can't be reached."""

import pytest

from listener.model import times
from listener.model.entries import Listing, Progress
from listener.sources.kubernetes.follow.stream import EXPIRED
from tests.sources.kubernetes.follower_support import REQUIRED, connected, problem, proven, recording, versions
from tests.support.feed import MemoryFeed
from tests.support.waiting import until
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import APISERVER, READER, KubernetesLab
from tools.lab.proxy import Proxy


def through(proxy, lab, directory):
    server = {"server": f"https://127.0.0.1:{proxy.port}"}
    return lab.write_kubeconfig(directory / "proxied", {"token": lab.tokens[READER]}, server)


async def test_every_stream_reports_a_server_that_was_never_reached(lab, namespace, tmp_path):
    async with Proxy(lab.port) as proxy:
        await proxy.close()
        async with recording(through(proxy, lab, tmp_path)) as feed:
            for stream in REQUIRED:
                await problem(feed, stream, "connection refused")
            await proxy.open()
            await connected(feed)


async def test_dead_and_cut_connections_lose_nothing_and_prove_nothing(lab, kubelet, namespace, tmp_path):
    impatient = {"answer": 3, "slack": 2}
    async with Proxy(lab.port) as proxy, recording(through(proxy, lab, tmp_path), timing=impatient) as feed:
        await connected(feed)
        proxy.freeze()
        frozen = times.now()
        pod = await kubelet.create_pod("unseen", namespace)
        await problem(feed, "pods", "no answer in time")
        assert feed.last("pods").until <= frozen
        proxy.freeze(new_too=False)
        await until(lambda: versions(feed, pod.uid))
        await proxy.cut()
        await pod.start()
        await proven(feed)
    assert len(versions(feed, pod.uid)) == 3
    assert feed.gap_reasons() == []


async def test_a_restart_leaves_a_gap_only_in_streams_that_missed_something(lab, kubelet, namespace, tmp_path):
    doomed = await kubelet.create_pod("doomed", namespace)
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]}}
    jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
    async with Proxy(lab.port) as proxy, recording(through(proxy, lab, tmp_path)) as feed:
        await proven(feed)
        await proxy.close()
        await doomed.delete()
        await lab.post(jobs, {"metadata": {"name": "came-and-went"}, "spec": {"template": template}})
        await lab.delete(f"{jobs}/came-and-went")
        lab.kill(APISERVER)
        await proxy.open()
        await lab.start()
        await proven(feed)
    assert {progress.stream: progress.gap_reason for progress in feed.of(Progress) if progress.gap_reason} == {
        "pods": EXPIRED,
        "jobs": EXPIRED,
    }
    before, after = (listing for listing in feed.of(Listing) if listing.kind == "Pod")
    assert set(before.each_id()) - set(after.each_id()) == {doomed.uid}
    assert feed.resets == []


async def test_a_cursor_that_etcd_has_compacted_leaves_a_gap(lab, kubelet, namespace):
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
    pod = await kubelet.create_pod("noisy", namespace)
    event = await pod.event("BackOff", "Back-off restarting failed container")
    await lab.compact()
    async with recording(lab.reader_kubeconfig, feed):
        await proven(feed)
    assert feed.gap_reasons() == feed.gap_reasons("events") == [EXPIRED]
    assert event["metadata"]["uid"] in {revision.id for revision in feed.revisions("Event")}


class EpochFeed(MemoryFeed):
    """Keeps only the entries of the current epoch, and remembers those before."""

    async def reset(self, reason, *, wiped):
        self.earlier, self.entries = self.entries, []
        await super().reset(reason, wiped=wiped)


@pytest.mark.slow
async def test_a_restore_and_a_wipe_each_open_one_epoch_before_anything_new_is_put(tmp_path):
    async with KubernetesLab(tmp_path) as lab, Kubelet(lab) as kubelet:
        kept = await kubelet.create_pod("kept")
        backup = await lab.snapshot()
        async with recording(lab.reader_kubeconfig, EpochFeed()) as feed:
            await connected(feed)
            for number in range(60):
                await lab.merge(kept.path, {"metadata": {"labels": {"step": str(number)}}})
            await proven(feed, "pods")

            await lab.restore(backup)
            restored = await kubelet.create_pod("restored")
            await until(lambda: feed.resets)
            await proven(feed)
            assert [wiped for _, wiped in feed.resets] == [False]
            assert {revision.id for revision in feed.revisions("Pod")} == {kept.uid, restored.uid}
            assert restored.uid not in {getattr(entry, "id", None) for entry in feed.earlier}

            await lab.wipe()
            fresh = await kubelet.create_pod("fresh")
            await until(lambda: len(feed.resets) > 1)
            await proven(feed)
            assert [wiped for _, wiped in feed.resets] == [False, True]
            assert {revision.id for revision in feed.revisions("Pod")} == {fresh.uid}
            assert fresh.uid not in {getattr(entry, "id", None) for entry in feed.earlier}
