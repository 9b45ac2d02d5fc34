"""One failed request, at each place in a start-up and in a relist, before a real apiserver."""

import ssl

import pytest

from listener.model.entries import Progress
from listener.sources.kubernetes.follow import api
from listener.streams.tasks import Backoff
from tests.sources.kubernetes.follower_support import connected, recording
from tests.support.feed import MemoryFeed
from tests.support.single_faults import assert_no_single_fault_matters
from tests.support.waiting import until
from tools.lab.kubernetes import APISERVER, READER, KubernetesLab

# One of each sort: namespaced and not cached, paged and with heartbeats that are dropped, and found by discovery.
STREAMS = ("events", "nodes", "resourceslices")


@pytest.mark.slow
async def test_no_failed_request_of_a_start_up_or_a_relist_loses_an_object(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "RESOURCES", [r for r in api.RESOURCES if r.plural in STREAMS])
    monkeypatch.setattr(Backoff, "pause", lambda _: 0.02)
    async with KubernetesLab(tmp_path) as lab:
        for name in "abc":
            await lab.post("/api/v1/nodes", {"metadata": {"name": name}})
        about = {"kind": "Pod", "namespace": "default", "name": "a"}
        await lab.post("/api/v1/namespaces/default/events", {"metadata": {"name": "a"}, "involvedObject": about})
        await lab.restart(APISERVER)
        await lab.compact()
        trust = ssl.create_default_context(cafile=lab.authority.certificate)

        for expired in (False, True):

            async def record(url, expired=expired):
                path = tmp_path / f"{url.rpartition(':')[2]}.kubeconfig"
                lab.write_kubeconfig(path, {"token": lab.tokens[READER]}, {"server": url})
                feed = MemoryFeed()
                await feed.put([Progress(stream, "1", 1, 1) for stream in STREAMS if expired])
                async with recording(path, feed, timing={"page_size": 2, "proof_revisions": 0}):
                    await until(lambda: all(feed.last(each) and feed.last(each).until > 1 for each in STREAMS))
                    await connected(feed, *STREAMS)
                assert len(feed.gap_reasons()) == len(STREAMS) * expired
                return feed

            clean = await assert_no_single_fault_matters(lab.url, record, trust=trust)
            assert [len(clean.revisions(kind)) for kind in ("Node", "Event")] == [3, 1]
