"""A restore that the listener meets only after the counter has passed its cursor."""

import pytest

from listener.model.entries import Progress
from tests.sources.kubernetes.follower_support import connected, proven, recording
from tests.support.labs import shared
from tests.support.waiting import until
from tools.lab.kubernetes import APISERVER, KubernetesLab

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from shared(KubernetesLab(tmp_path_factory.mktemp("kubernetes")))


async def create(lab, name):
    spec = {"containers": [{"name": "main", "image": "busybox"}]}
    return (await lab.post(PODS, {"metadata": {"generateName": f"{name}-"}, "spec": spec}))["metadata"]


async def count_up(lab, writes):
    """Move the counter with objects that are not recorded."""
    for _ in range(writes):
        await lab.post("/api/v1/namespaces/default/configmaps", {"metadata": {"generateName": "filler-"}})


@pytest.mark.parametrize("trace", ["a change is undone", "a change precedes the list", "a pod came and went"])
async def test_a_restore_is_noticed_though_its_counter_has_passed_the_cursor(lab, trace):
    await create(lab, "kept")
    backup = await lab.snapshot()
    if trace == "a change precedes the list":
        await count_up(lab, 20)
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
        if trace == "a change is undone":
            await create(lab, "undone")
        await count_up(lab, 20 * (trace == "a pod came and went"))
        await proven(feed)
    passed = await lab.revision()

    await lab.restore(backup)
    if trace != "a change is undone":
        hidden = await create(lab, "hidden")
        if trace == "a pod came and went":
            await lab.delete(f"{PODS}/{hidden['name']}", grace=0)
    await count_up(lab, passed + 5 - await lab.revision())
    async with recording(lab.reader_kubeconfig, feed):
        await until(lambda: feed.resets, 20)
        await proven(feed)
    ((reason, wiped),) = feed.resets
    assert ("restored" in reason, "went back" in reason, wiped) == (True, False, False)


async def test_a_restore_is_noticed_after_a_compaction_and_another_restart(lab):
    pod = await create(lab, "relabelled")
    backup = await lab.snapshot()
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
        await lab.merge(f"{PODS}/{pod['name']}", {"metadata": {"labels": {"undone": "yes"}}})
        await proven(feed)
    await lab.restore(backup)
    await count_up(lab, 20)
    await lab.compact()
    await lab.restart(APISERVER)
    async with recording(lab.reader_kubeconfig, feed):
        await until(lambda: feed.resets, 20)


@pytest.mark.parametrize("bare", [False, True])
async def test_an_ordinary_restart_is_no_restore_and_no_gap_though_the_last_pod_is_gone_and_compacted(lab, bare):
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
        pod = await create(lab, "last")
        await proven(feed)
    if bare:  # As release 0.2.0 stored it.
        last = feed.last("pods")
        await feed.put([Progress("pods", pod["resourceVersion"], last.until, last.until)])
    await lab.delete(f"{PODS}/{pod['name']}", grace=0)
    await lab.compact()
    async with recording(lab.reader_kubeconfig, feed):
        await proven(feed, "pods")
    assert (feed.resets, feed.gap_reasons("pods")) == ([], [])


async def test_a_last_change_with_an_odd_name_is_found_again(lab):
    event = {"metadata": {"name": "a,b=c\\d"}, "involvedObject": {"kind": "Pod", "namespace": "default", "name": "a"}}
    await lab.post("/api/v1/namespaces/default/events", event)
    await count_up(lab, 2)
    await lab.compact()
    async with recording(lab.reader_kubeconfig) as feed:
        await connected(feed)
    async with recording(lab.reader_kubeconfig, feed):
        await proven(feed, "events")
    assert (feed.resets, feed.gap_reasons()) == ([], [])
