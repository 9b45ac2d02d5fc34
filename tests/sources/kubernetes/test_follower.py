"""Following a real apiserver that is in good health."""

import asyncio
import json

import pytest

from listener.model.entries import Form, Listing, Progress, Reject
from tests.sources.kubernetes.follower_support import (
    REQUIRED,
    UNBROKEN,
    connected,
    findings,
    follower,
    grant,
    problem,
    proven,
    recording,
    versions,
)
from tests.support.feed import MemoryFeed
from tests.support.waiting import until

TOPOLOGIES = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "noderesourcetopologies.topology.node.k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"},
    },
    "spec": {
        "group": "topology.node.k8s.io",
        "scope": "Cluster",
        "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
        "versions": [
            {
                "name": "v1alpha2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


async def test_the_shipped_rights_suffice_for_a_paged_list_and_every_later_change(lab, kubelet, namespace):
    early = [await kubelet.create_pod(f"early-{number}", namespace) for number in range(5)]
    async with recording(lab.reader_kubeconfig, timing={"page_size": 2}) as feed:
        await connected(feed, *REQUIRED, "resourceclaims", "resourceslices", "devicetaintrules")
        late = await kubelet.create_pod("late", namespace)
        await late.start()
        await late.event("Unhealthy", "Liveness probe failed")
        await late.exit(3)
        await late.delete()
        await proven(feed)
    [listing] = [listing for listing in feed.of(Listing) if listing.kind == "Pod"]
    assert {pod.uid for pod in early} <= set(listing.each_id())
    assert listing.namespaces is None
    assert all(versions(feed, pod.uid) for pod in early)
    phases = [json.loads(revision.payload)["status"]["phase"] for revision in versions(feed, late.uid)]
    assert phases[:5] == ["Pending", "Pending", "Running", "Running", "Failed"]
    assert versions(feed, late.uid)[-1].form is Form.DELETED
    assert feed.revisions("Event")
    assert "Event" not in {listing.kind for listing in feed.of(Listing)}
    assert feed.marks == {(await lab.get("/api/v1/namespaces/kube-system"))["metadata"]["uid"]}
    assert (feed.gap_reasons(), feed.resets, feed.of(Reject)) == ([], [], [])


async def test_a_quiet_cluster_has_no_gap_across_many_watches_and_a_compaction(lab, namespace):
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
        for number in range(3):
            await lab.post(f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": f"noise-{number}"}})
        await proven(feed)
        await lab.compact()
        await proven(feed)
        await proven(feed)
        assert not any(feed.problems[stream] for stream in REQUIRED)
    assert feed.gap_reasons() == []
    spans = [progress for progress in feed.of(Progress) if progress.stream == "events"]
    assert [span.since for span in spans[1:]] == [span.until for span in spans[:-1]]


async def test_a_restarted_listener_gets_what_came_and_went_meanwhile(lab, kubelet, namespace):
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
    pod = await kubelet.create_pod("brief", namespace)
    await pod.delete()
    async with recording(lab.reader_kubeconfig, feed):
        await proven(feed)
    assert versions(feed, pod.uid)[-1].form is Form.DELETED
    assert len({revision.position for revision in versions(feed, pod.uid)}) == len(versions(feed, pod.uid))
    assert [listing.kind for listing in feed.of(Listing)].count("Pod") == 1
    assert feed.gap_reasons() == []


async def test_a_forbidden_kind_stops_no_other_and_is_retried(lab, kubelet, namespace, tmp_path):
    user = await lab.account()
    await grant(lab, namespace, user, ["pods"])
    inside = await kubelet.create_pod("inside", namespace)
    await kubelet.create_pod(f"outside-{namespace}")
    kubeconfig = lab.write_kubeconfig(tmp_path / "config", {"token": lab.tokens[user]})
    async with recording(kubeconfig, namespaces=(namespace,)) as feed:
        await connected(feed, f"pods/{namespace}")
        assert "kubernetes-rbac.yaml" in await problem(feed, f"jobs/{namespace}", "forbidden")
        await grant(lab, namespace, user, ["jobs"])
        await connected(feed, f"jobs/{namespace}")
    assert {revision.id for revision in feed.revisions("Pod")} == {inside.uid}
    assert [listing.namespaces for listing in feed.of(Listing)] == [[namespace], [namespace]]
    assert feed.marks == set()
    found = await findings(kubeconfig, namespaces=(namespace,))
    assert {subject.partition("/")[0] for subject, finding in found.items() if not finding.ok} == {
        "events",
        "cronjobs",
        "replicasets",
        "logs",
    }


async def test_a_custom_resource_may_come_later_and_go_and_be_nested_absurdly(lab, namespace):
    stream, path = "noderesourcetopologies", "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
    topology = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
    async with recording(lab.reader_kubeconfig, timing=UNBROKEN) as feed:
        await problem(feed, stream, "has no")
        await lab.create(TOPOLOGIES)
        await connected(feed, stream)
        await lab.post(path, {**topology, "metadata": {"name": "fine"}, "zones": []})
        await until(lambda: feed.revisions("NodeResourceTopology"))

        deep = json.dumps({**topology, "metadata": {"name": "deep"}, "zones": "HERE"})
        await lab.call("POST", path, deep.replace('"HERE"', "[" * 5000 + "]" * 5000).encode())
        await until(lambda: feed.of(Reject))
        async with recording(lab.reader_kubeconfig) as second:
            await connected(second, stream)
        assert (len(second.revisions("NodeResourceTopology")), len(second.of(Reject))) == (1, 1)

        await lab.delete(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{TOPOLOGIES['metadata']['name']}")
        await problem(feed, stream, "has no")
    assert feed.revisions("NodeResourceTopology")[-1].form is Form.DELETED


async def test_the_feeds_own_error_passes_through_and_leaves_no_task(lab, namespace):
    class FullFeed(MemoryFeed):
        async def put(self, entries):
            raise OSError("the disk is full")

    failing = follower(lab.reader_kubeconfig)
    with pytest.raises(OSError, match="the disk is full"):
        await failing.follow(FullFeed())
    await failing.close()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_check_passes_with_the_shipped_rights(lab, namespace):
    found = await findings(lab.reader_kubeconfig)
    assert [finding for finding in found.values() if not finding.ok] == []
    assert {"server", "credentials", "logs", *REQUIRED} <= found.keys()
    assert "v1alpha3" in found["devicetaintrules"].detail
