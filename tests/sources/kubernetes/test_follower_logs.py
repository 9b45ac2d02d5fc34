"""Log tails, through the real apiserver from the played kubelet."""

import pytest

from listener.streams.feed import LogRequest
from tests.sources.kubernetes.follower_support import follower
from tests.support.logs import log_of


@pytest.fixture
async def fetch(lab):
    reader = follower(lab.reader_kubeconfig)

    async def fetch(pod, run_id, max_bytes=1000):
        return await log_of(reader, LogRequest(pod.uid, pod.name, pod.namespace, "main", run_id, max_bytes))

    yield fetch
    await reader.close()


async def failed_run(pod, text):
    run_id = await pod.start()
    pod.write(text)
    await pod.exit(1)
    return run_id


async def test_a_run_gets_its_own_log_for_as_long_as_the_kubelet_has_it(kubelet, namespace, fetch):
    pod = await kubelet.create_pod("loop", namespace, restart_policy="Always")
    first = await failed_run(pod, "one\n")
    assert await fetch(pod, first) == {"output": "one\n"}
    await pod.back_off()
    assert await fetch(pod, first) == {"output": "one\n"}
    second = await failed_run(pod, "two\n")
    assert [await fetch(pod, run) for run in (first, second)] == [{"output": "one\n"}, {"output": "two\n"}]
    await pod.restart()
    assert await fetch(pod, first) == "gone"


async def test_a_deleted_pod_never_gets_the_log_of_its_namesake(kubelet, namespace, fetch):
    pod = await kubelet.create_pod("db-0", namespace)
    run_id = await failed_run(pod, "old\n")
    await pod.delete()
    assert await fetch(pod, run_id) == "gone"
    await failed_run(await kubelet.create_pod("db-0", namespace), "new\n")
    assert await fetch(pod, run_id) == "gone"


async def test_a_run_that_the_kubelet_has_not_published_is_not_taken_for_the_last(kubelet, namespace, fetch):
    pod = await kubelet.create_pod("ahead", namespace, restart_policy="Always")
    run_id = await failed_run(pod, "one\n")
    async with pod.unpublished():
        await pod.restart()
        pod.logs[pod.statuses["main"]["containerID"]].append(("2199-01-01T00:00:00.000000001Z", "two\n"))
        with pytest.raises(OSError, match="another run"):
            await fetch(pod, run_id)
    assert await fetch(pod, run_id) == {"output": "one\n"}


@pytest.mark.parametrize(
    ("text", "tail"),
    [("a" * 9 + "\nbbb\nccc\n", "bbb\nccc\n"), ("é" * 9000 + "\n", "éééé\n")],
    ids=["lines", "one line"],
)
async def test_the_tail_is_the_end_and_fits_the_limit(kubelet, namespace, fetch, text, tail):
    pod = await kubelet.create_pod("long", namespace)
    assert await fetch(pod, await failed_run(pod, text), 10) == {"output": tail}


async def test_the_kubelets_error_is_not_a_log(kubelet, namespace, fetch):
    pod = await kubelet.create_pod("evicted", namespace)
    run_id = await failed_run(pod, "lost\n")
    pod.logs.clear()
    assert await fetch(pod, run_id) == "gone"
