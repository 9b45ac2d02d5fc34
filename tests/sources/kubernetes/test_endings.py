"""A container that exits 0 when the kubelet stops it leaves the pod no reason, only a condition."""

import pytest

from tests.support.payloads import condition, container, pod, running, terminated

PRESSURE = "The node was low on resource: memory. Container {} was using 9Mi, request is 0, has larger consumption."


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Pod was terminated in response to imminent node shutdown.", "drained"),
        ("Pod was preempted by Kubelet to accommodate a critical pod.", "preempted"),
        (PRESSURE.format("shutdown-manager"), "evicted"),
        (PRESSURE.format("preempted-jobs"), "evicted"),
    ],
)
async def test_the_kubelets_words_tell_why_and_a_containers_name_does_not(history, message, cause):
    target = condition("DisruptionTarget", 20, reason="TerminationByKubelet", message=message)
    ended = pod(3, 20, "Succeeded", container(terminated(1, 20, 0, "Completed")), conditions=[target])
    await history.add("kubernetes", pod(2, 1, "Running", container(running(1))), ended)
    assert await history.one("SELECT cause FROM allocations") == (cause,)
