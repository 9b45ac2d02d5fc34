"""Small inputs written after public reports. Their right values are model-labelled."""

import pytest

from tests.sources.kubernetes.stories import JOB, deleted, ended, job, on_node, on_pod, tell
from tests.support.payloads import condition, container, pod, running, terminated, waiting

CREATING = pod(2, 0, "Pending", container(waiting("ContainerCreating")))
UP = pod(2, 1, "Running", container(running(1)))
DONE = ended(1, 20, 0, "Completed")
MADE_UP = container({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}})
EVICTION = condition("DisruptionTarget", 600, reason="EvictionByEvictionAPI", message="Eviction API: evicting")
KAI = condition("DisruptionTarget", 600, reason="PreemptionByScheduler", message="Pod ns/p was preempted by ns/big")
NO_DEVICE = "Pod was rejected: Allocate failed due to no healthy devices present; cannot allocate unhealthy devices"
NO_DRIVER = (
    "error running hook #0: nvidia-container-cli: initialization error: nvml error: driver/library version mismatch"
)
NO_CGROUP = "unable to ensure pod container exists: mkdir /sys/fs/cgroup/memory/kubepods/pod1: cannot allocate memory"
NO_CSI = 'MountVolume.MountDevice failed for volume "v" : driver name x not found in the list of registered CSI drivers'
NO_RUNTIME = 'Failed to create pod sandbox: failed to get sandbox runtime: no runtime for "nvidia" is configured'
SANDBOX_CHANGED = on_pod(80, "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")


def restarted(code):
    return pod(30, 85, "Running", container(running(85), terminated(1, 79, code), 1), policy="Always")


def lingering(helper):
    alive = pod(2, 20, "Running", DONE, container(running(1), name=helper))
    return [alive, pod(3, 602, "Failed", DONE, ended(1, 602, 137, name=helper), deleted=600)]


# The report, its story, the pod's state and cause, and the causes of all failures.
REPORTS = {
    "https://github.com/linkerd/linkerd2/issues/1869": (lingering("linkerd-proxy"), ("succeeded", None), []),
    "https://github.com/hashicorp/vault-helm/issues/527": (lingering("vault-agent"), ("succeeded", None), []),
    "https://github.com/NVIDIA/gpu-operator/issues/898": (
        [pod(2, 3, "Failed", ended(0, 3, 128, "StartError", NO_DRIVER))],
        ("failed", "node_fault"),
        ["node_fault"],
    ),
    # The pod may as well name the wrong RuntimeClass, and its volume the wrong driver.
    "https://github.com/NVIDIA/gpu-operator/issues/730": (
        [CREATING, on_pod(120, "FailedCreatePodSandBox", NO_RUNTIME, first=1)],
        ("pending", "setup_failed"),
        ["setup_failed"],
    ),
    "https://github.com/cubefs/cubefs-csi/issues/51": (
        [CREATING, on_pod(120, "FailedMount", NO_CSI, first=1)],
        ("pending", "setup_failed"),
        ["setup_failed"],
    ),
    "https://github.com/kubernetes/kubernetes/issues/90197": (
        [CREATING, on_pod(320, "FailedCreatePodContainer", NO_CGROUP, first=1)],
        ("pending", "node_fault"),
        ["node_fault"],
    ),
    "https://github.com/justinas/nixos-ha-kubernetes/issues/5": (
        [on_pod(78, "Killing", "Stopping container main", task="main"), SANDBOX_CHANGED, restarted(137)],
        ("running", None),
        ["node_fault"],
    ),
    "https://github.com/apache/yunikorn-core/pull/1000": (
        [*deleted(), on_pod(601, "Informational", "Preempted by a1 from application app-2 in root.batch")],
        ("stopped", "preempted"),
        ["preempted"],
    ),
    "https://github.com/kai-scheduler/KAI-Scheduler/issues/401": (
        deleted(conditions=[KAI]),
        ("stopped", "preempted"),
        ["preempted"],
    ),
    "https://github.com/aws/aws-node-termination-handler/issues/541": (
        [*deleted(conditions=[EVICTION]), on_pod(600, "PodEviction", "Pod evicted due to node drain (node one)")],
        ("stopped", "drained"),
        ["drained"],
    ),
    "https://github.com/kubernetes/website/pull/45135": (
        [*deleted(owner=JOB), job(30, 600, condition("SuccessCriteriaMet", 600, reason="SuccessPolicy"))],
        ("stopped", "sibling"),
        [],
    ),
    "https://github.com/kubernetes/kubernetes/issues/125579": (
        [
            UP,
            on_node(595, "Rebooted", "Node one has been rebooted, boot id: b2"),
            pod(30, 600, "Failed", MADE_UP, reason="UnexpectedAdmissionError", message=NO_DEVICE),
        ],
        ("failed", "node_fault"),
        ["node_fault"],
    ),
    "https://github.com/kubernetes/kubernetes/issues/117955": (
        [
            pod(3, 20, "Succeeded", DONE),
            pod(30, 600, "Failed", DONE, containerStatuses=[], reason="UnexpectedAdmissionError", message=NO_DEVICE),
        ],
        ("succeeded", None),
        [],
    ),
    "https://github.com/kubernetes/kubernetes/issues/22795": (
        [pod(3, 20, "Succeeded", ended(1, 20, 0, "Error"))],
        ("succeeded", None),
        [],
    ),
}


@pytest.mark.parametrize("report", REPORTS)
async def test_a_reported_ending_gets_its_right_verdict(history, report):
    story, verdict, failures = REPORTS[report]
    await tell(history, *story)
    assert await history.one("SELECT state, cause FROM allocations WHERE cluster = 'test'") == verdict
    assert [cause for (cause,) in await history.tuples("SELECT cause FROM failures WHERE cluster = 'test'")] == failures
