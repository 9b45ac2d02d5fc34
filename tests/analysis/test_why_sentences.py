"""Sentences of `why` that must not mislead."""

import pytest

from listener.model.dialects import node_fault
from listener.wording import why_text
from tests.analysis.asking import text, why
from tests.analysis.reports.made_up import at, ran
from tests.model.resources import made_up as m
from tests.support import payloads as p


def node(version, second, change="MODIFIED", **conditions):
    status = {
        "conditions": [p.condition(name, at(0), value) for name, value in ({"Ready": "True"} | conditions).items()]
    }
    return p.kubernetes("Node", version, "one", at(second), change, {"creationTimestamp": p.rfc(at(0))}, status=status)


def node_event(reason):
    return p.event(7, at(140), reason, "text", about=("Node", "one"), task=None)


def tainted_device():
    document = m.device_slice(7, 0, "gpu-0")
    taint = {"key": "ecc", "effect": "NoSchedule", "timeAdded": p.rfc(at(0))}
    document["object"]["spec"]["devices"][0]["taints"] = [taint]
    return document


@pytest.mark.parametrize(
    ("more", "trouble"),
    [
        (node_event("Rebooted"), "rebooted"),
        (node_event("SystemOOM"), "out of memory"),
        (node(7, 200, "DELETED"), "removed"),
        (tainted_device(), "host to 1 tainted device"),
    ],
)
async def test_a_node_with_trouble_is_not_said_to_have_none(history, more, trouble):
    await history.add("kubernetes", node(1, 0), ran("p", 100, 3))
    assert "one reported no trouble" in await text(history, "p")
    await history.add("kubernetes", more)
    assert f"one was {trouble}" in await text(history, "p")
    assert "no trouble" not in await text(history, "p")


async def test_a_condition_is_trouble_only_if_its_name_says_so(history):
    healthy = {"EtcdIsVoter": "True", "KernelReady": "True", "SysctlChanged": "True", "DiskPressure": "False"}
    bad = {"KernelDeadlock": "True", "StorageReady": "False"}
    await history.add("kubernetes", node(1, 0, **healthy, **bad), ran("p", 100, 3))
    assert (await why(history, "p")).node.troubles == ["KernelDeadlock", "not StorageReady"]


@pytest.mark.parametrize(("code_elsewhere", "suspected"), [(0, True), (2, False)])
async def test_a_node_that_fails_every_job_that_does_well_elsewhere_is_suspected(history, code_elsewhere, suspected):
    for n, job in enumerate("abc"):
        here = ran(f"{job}-here", 1000 * n, n + 1, job=job)
        await history.add("kubernetes", here, ran(f"{job}-there", 1000 * n + 50, code_elsewhere, job=job, node="two"))
    report = await why(history, "b-here")
    assert ("suspect node one, which fails 3 jobs" in report.summary) == suspected
    assert report.next_step.startswith("check one first") == suspected


@pytest.mark.parametrize(("codes", "alike"), [((2, 3, 4, 5), False), ((1, 1, 1, 1), False), ((7, 7, 7, 7), True)])
async def test_only_like_failures_are_called_alike(history, codes, alike):
    await history.add("kubernetes", *(ran(f"p{n}", n, code) for n, code in enumerate(codes)))
    assert ("failed alike" in (await why(history, "p0")).next_step) == alike


async def test_a_pod_that_is_not_ready_needs_attention(history):
    unready = [p.condition("Ready", 1, "False", "ContainersNotReady", "containers with unready status: [main]")]
    await history.add(
        "kubernetes",
        p.pod(1, 1, "Running", p.container(p.running(1)), conditions=unready),
        p.event(2, 30, "Unhealthy", "Readiness probe failed: 404"),
    )
    report = await why(history, "p")
    assert "it is running; but it is not ready" in report.summary
    assert "readiness probe" in report.next_step
    assert "Probe    Readiness probe failed: 404" in why_text.render(report)


async def test_a_pod_that_is_being_deleted_or_held_by_a_finalizer_says_so(history):
    def pod(version, second, phase, state, **more):
        metadata = {"finalizers": ["example.com/backup"], "deletionGracePeriodSeconds": 30}
        document = p.pod(version, at(second), phase, p.container(state), metadata=metadata, **more)
        document["object"]["metadata"] |= {"creationTimestamp": p.rfc(at(0)), "deletionTimestamp": p.rfc(at(90))}
        return document

    await history.add("kubernetes", pod(1, 60, "Running", p.running(at(1))))
    assert "it is being deleted" in (await why(history, "p")).summary
    ended = p.terminated(at(1), at(70), 143)
    await history.add("kubernetes", pod(2, 70, "Failed", ended), node(3, 60 + 19 * 60))
    report = await why(history, "p")
    assert "held for 19 min by the finalizer example.com/backup" in report.summary
    assert "nothing" not in report.next_step
    await history.add("kubernetes", pod(4, 2000, "Failed", ended, change="DELETED"))
    assert (await why(history, "p")).concern is None


async def test_a_batch_task_that_exits_0_on_a_signal_may_not_have_finished(history):
    events = p.task_event(1, "Started"), p.task_event(9, "Signaling"), p.task_event(10, "Terminated", exit_code=0)
    await history.add("nomad", p.job(10, 0), p.allocation(12, 10, "complete", {"main": p.task_state(*events)}))
    report = await why(history, "web")
    assert "main exited 0 just after it was sent a signal" in report.summary
    assert report.next_step.startswith("check that the work of main is complete")


def unplaced(name, memory, **spec):
    refused = p.condition("PodScheduled", m.at(1), "False", "Unschedulable", "0/1 nodes: 1 Insufficient memory.")
    status = {"phase": "Pending", "containerStatuses": [], "conditions": [refused]}
    return m.pod(2, 1, m.asks(memory=memory), name=name, spec={"nodeName": None} | spec, status=status)


async def test_a_request_that_no_node_could_meet_is_at_fault(history):
    await history.add("kubernetes", m.node(1, 0, memory="16Gi"), unplaced("huge", "1Ti"), unplaced("large", "16Gi"))
    huge, large = await why(history, "huge"), await why(history, "large")
    assert "at fault: it asks for memory 1024 GiB, and no recorded node has more than 16 GiB" in huge.summary
    assert huge.next_step == "request less memory, or add a larger node"
    assert large.shortfalls == []


async def test_what_was_asked_includes_device_claims(history):
    claims = [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]
    await history.add("kubernetes", unplaced("p", "1Gi", resourceClaims=claims))
    assert (await why(history, "p")).demands == ["main: memory 1Gi", "device claim gpu from the template one-gpu"]


async def test_a_pod_known_only_from_its_events_shows_them(history, alloclog):
    await history.add("kubernetes", p.event(1, 5, "BackOff", "Back-off restarting failed container main"))
    shown = alloclog("why", "ns/p").stdout
    assert shown.startswith("UNKNOWN  test/ns/p: only its events are recorded")
    assert "Latest   main: BackOff: Back-off restarting failed container main" in shown
    assert "None" not in shown


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("Node one has been rebooted, boot id: 1", "was rebooted"),
        ("failed to setup network for sandbox: no IP addresses available in range set", "had no address"),
        ("failed to setup network for sandbox: cni plugin not initialized", "network plugin of {node} failed"),
        ("mkdir /var/lib/containerd/x: no space left on device", "was full"),
        ("failed to create containerd task: context deadline exceeded", "timed out"),
        ("Exit Code: 0: unexpected EOF", "broke off contact"),
        ("Cannot connect to the Docker daemon", "container runtime"),
        ("executor: error waiting on process: rpc error: code = Unavailable", "executor"),
    ],
)
def test_a_node_fault_names_the_part_that_failed(message, words):
    assert words in node_fault(message).words


@pytest.mark.parametrize(("other", "lingers"), [("istio-proxy", True), ("more-work", False)])
async def test_a_pod_with_a_finished_container_is_not_blamed_on_a_readiness_probe(history, other, lingers):
    containers = p.container(p.terminated(1, 9, 0), name="work"), p.container(p.running(1), name=other)
    unready = [p.condition("Ready", 9, "False", "ContainersNotReady")]
    await history.add("kubernetes", p.pod(1, 9, "Running", *containers, conditions=unready))
    report = await why(history, "p")
    assert (f"its work has succeeded, and it is only kept running by {other}" in report.summary) == lingers
    assert "readiness" not in report.next_step


async def test_a_gated_pod_is_not_sent_to_ask_what_it_waits_for(history):
    gated = p.condition("PodScheduled", 0, "False", "SchedulingGated")
    document = p.pod(1, 0, "Pending", conditions=[gated])
    document["object"]["spec"] |= {"nodeName": None, "schedulingGates": [{"name": "example.com/quota"}]}
    await history.add("kubernetes", document)
    report = await why(history, "p")
    assert "example.com/quota" in report.message
    assert report.next_step == "if it stays so, start from what holds it, above"


async def test_a_node_that_fails_other_work_is_not_said_to_have_no_trouble(history):
    lost = p.pod(5, at(110), "Failed", p.container(p.terminated(at(1), at(110), 255, "Unknown")), name="other")
    await history.add("kubernetes", node(1, 0), ran("p", 100, 3), lost)
    shown = await text(history, "p")
    assert "(1 node_fault)" in shown
    assert "no trouble" not in shown


async def test_the_code_of_a_dead_executor_is_not_the_programs_own(history):
    died = p.task_event(9, "Terminated", exit_code=-1, exit_message="executor: error waiting on process: EOF")
    state = p.task_state(p.task_event(1, "Started"), died)
    await history.add("nomad", p.job(10, 0), p.allocation(12, 10, "failed", {"main": state}))
    shown = await text(history, "web")
    assert "a result of the node's fault" in shown
    assert "own code" not in shown


async def test_a_failed_rollout_says_that_the_earlier_instance_still_runs(history):
    def replica_set(version, name, second, replicas):
        owner = {"kind": "Deployment", "name": "web", "uid": "web-uid", "controller": True}
        metadata = {"creationTimestamp": p.rfc(second), "ownerReferences": [owner]}
        spec = {"replicas": replicas, "template": {}}
        return p.kubernetes("ReplicaSet", version, name, second, metadata=metadata, spec=spec, status={})

    stuck = p.container(p.waiting("ErrImagePull"))
    bad = {"owner": ("ReplicaSet", "web-2"), "name": "bad", "policy": "Always"}
    await history.add(
        "kubernetes",
        replica_set(1, "web-1", 0, 1),
        p.pod(2, 1, "Running", p.container(p.running(1)), owner=("ReplicaSet", "web-1"), policy="Always"),
        replica_set(3, "web-2", 100, 1),
        p.pod(4, 101, "Pending", stuck, **bad),
        p.pod(5, 200, "Pending", stuck, deleted=200, change="DELETED", **bad),
    )
    assert "the job's earlier instance web-1 is running" in (await why(history, "web")).retry
