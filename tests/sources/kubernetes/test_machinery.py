"""The node's machinery and its memory, each beside the look-alike that is the program's own doing."""

import pytest

from listener.sources.kubernetes.follow.logs import may_show_failure
from tests.sources.kubernetes.stories import FAILURES, MESSAGE, RUNS, VERDICT, deleted, ended, on_node, on_pod, tell
from tests.support.history import stamped
from tests.support.payloads import START, container, pod, running, terminated, waiting

UP = pod(2, 1, "Running", container(running(1)), policy="Always")
CREATING = pod(2, 0, "Pending", container(waiting("ContainerCreating")))
REBOOTED = "Node one has been rebooted, boot id: b2"
SYSTEM_OOM = "System OOM encountered, victim process: app, pid: 42"
SANDBOX = "Failed to create pod sandbox: rpc error: code = Unknown desc = "
NO_NETWORK = SANDBOX + 'failed to setup network for sandbox "a1": plugin type="calico" failed (add): refused'
NO_SECRET = 'MountVolume.SetUp failed for volume "v" : secret "s" not found'
MADE_UP = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
OPEN = "SELECT cause, resolved_at IS NULL FROM failures WHERE cluster = 'test' AND kind = 'allocation' ORDER BY at"


def restarted(last, at=1000):
    return pod(30, at, "Running", container(running(at), last, 1), policy="Always")


@pytest.mark.parametrize(
    ("last", "report", "cause"),
    [
        (terminated(1, 990, 255, "Unknown"), None, "node_fault"),
        (terminated(1, 990, 255), None, "exit_code"),
        (terminated(1, 990, 255), (995, "Rebooted", REBOOTED), "node_fault"),
        (terminated(1, 500, 255), (995, "Rebooted", REBOOTED), "exit_code"),
        (terminated(1, 990, 1), (995, "Rebooted", REBOOTED), "exit_code"),
        (terminated(1, 800, 143), (995, "Rebooted", REBOOTED), "node_fault"),
        (terminated(1, 800, 0, "Completed"), (995, "Rebooted", REBOOTED), "node_fault"),
        (terminated(1, 300, 143), (995, "Rebooted", REBOOTED), "exit_code"),
        (terminated(1, 990, 143), (1200, "Rebooted", REBOOTED), "exit_code"),
        (MADE_UP, (995, "Rebooted", REBOOTED), "node_fault"),
        (MADE_UP, (0, "Rebooted", REBOOTED), "unknown"),
        (terminated(1, 990, 137), (991, "SystemOOM", SYSTEM_OOM), "oom_killed"),
        (terminated(1, 990, 137), (900, "SystemOOM", SYSTEM_OOM), "exit_code"),
        (terminated(1, 990, 1), (990, "SystemOOM", SYSTEM_OOM), "exit_code"),
    ],
)
async def test_the_node_explains_only_the_ends_that_it_can_have_caused(history, last, report, cause):
    await tell(history, UP, restarted(last), report and on_node(*report))
    assert await history.tuples(FAILURES) == [("main", cause)]


@pytest.mark.parametrize(
    ("code", "changed_at", "cause"), [(143, 988, "node_fault"), (1, 988, "exit_code"), (137, 500, "exit_code")]
)
async def test_a_new_sandbox_explains_only_the_kill_that_goes_with_it(history, code, changed_at, cause):
    change = on_pod(changed_at, "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")
    await tell(history, UP, change, restarted(terminated(1, 990, code)))
    assert await history.tuples(FAILURES) == [("main", cause)]


async def test_a_reboot_explains_a_pod_that_failed_without_an_exit(history):
    up, lost = pod(2, 1, "Running", container(running(1))), pod(30, 1000, "Failed", container(MADE_UP))
    await tell(history, up, on_node(995, "Rebooted", REBOOTED), lost)
    assert await history.tuples(FAILURES) == [("main", "node_fault")]


@pytest.mark.parametrize(
    ("is_deleted", "wanted"), [(False, ("failed", "node_fault")), (True, ("stopped", "requested"))]
)
async def test_a_shutdown_explains_a_jobs_pod_unless_it_had_been_deleted(history, is_deleted, wanted):
    life = deleted() if is_deleted else [pod(20, 602, "Failed", ended(1, 602, 143))]
    await tell(history, *life, on_node(995, "Rebooted", REBOOTED))
    assert await history.one(VERDICT) == wanted


async def test_a_reboot_is_one_failure_however_many_containers_it_ends(history):
    both = [ended(1, 990 + n, 255, "Unknown", name=name) for n, name in enumerate(["web", "cache"])]
    await tell(history, pod(3, 991, "Failed", *both))
    assert await history.tuples(RUNS) == [("node_fault",)] * 2
    assert await history.tuples(FAILURES) == [("web", "node_fault")]


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [
        ("FailedCreatePodSandBox", NO_NETWORK, "node_fault"),
        ("FailedCreatePodSandBox", SANDBOX + "no IP addresses available in range set: 10.0.0.1-10.0.0.9", "node_fault"),
        ("FailedCreatePodSandBox", SANDBOX + "context deadline exceeded", "node_fault"),
        ("FailedCreatePodSandBox", SANDBOX + 'failed to reserve sandbox name "p_ns_0"', "node_fault"),
        ("FailedCreatePodSandBox", SANDBOX + 'failed to get sandbox image "registry/pause:3.9": 401', "node_fault"),
        ("NetworkNotReady", "network is not ready: container runtime network not ready", "node_fault"),
        ("FailedMount", "mkdir /var/lib/kubelet/pods/a: no space left on device", "node_fault"),
        ("FailedCreatePodSandBox", SANDBOX + "container init was OOM-killed (memory limit too low?)", "oom_killed"),
        ("FailedCreatePodSandBox", NO_NETWORK + ": cannot find a network-attachment-definition (x)", "setup_failed"),
        ("FailedCreatePodSandBox", SANDBOX + "sethostname: invalid argument", "setup_failed"),
        ("FailedMount", "MountVolume.MountDevice failed: code = DeadlineExceeded", "setup_failed"),
    ],
)
async def test_what_keeps_a_pod_from_being_set_up_is_told_by_its_words(history, reason, message, cause):
    await tell(history, CREATING, on_pod(60, reason, message, first=2))
    assert await history.one(VERDICT) == ("pending", cause)


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (container(waiting("CreateContainerError", "context deadline exceeded")), "node_fault"),
        (container(waiting("CreateContainerError", "no command specified")), "start_failed"),
        (container(waiting("ErrImagePull", "write /var/lib/containerd/x: no space left on device")), "node_fault"),
        (container(waiting("ErrImagePull", 'Head "https://registry": context deadline exceeded')), "image_pull"),
        (ended(0, 3, 128, "StartError", "failed to create shim task: context deadline exceeded"), "node_fault"),
        (ended(0, 3, 128, "StartError", "namespace path: lstat /proc/0/ns/ipc: no such file"), "node_fault"),
        (ended(0, 3, 128, "StartError", 'sandbox container "a1" is not running'), "node_fault"),
        (ended(0, 3, 128, "StartError", "container init was OOM-killed (memory limit too low?)"), "oom_killed"),
        (ended(0, 3, 128, "StartError", 'exec: "x": executable file not found in $PATH'), "start_failed"),
        (ended(0, 3, 128, "StartError", "nvidia-container-cli: requirement error: cuda>=12.6"), "start_failed"),
        (ended(1, 3, 1, message="write out.csv: no space left on device; context deadline exceeded"), "exit_code"),
    ],
)
async def test_the_runtimes_words_tell_why_a_container_did_not_start(history, status, cause):
    await tell(history, pod(2, 3, "Pending", status))
    assert await history.tuples(FAILURES) == [("main", cause)]


async def test_a_back_off_does_not_hide_the_full_disk_behind_it(history):
    error = on_pod(3, "Failed", 'Failed to pull image "a": no space left on device', task="main")
    await tell(history, error, pod(20, 9, "Pending", container(waiting("ImagePullBackOff", "Back-off pulling image"))))
    assert await history.tuples(FAILURES) == [("main", "node_fault")]


@pytest.mark.parametrize(("pulled_at", "cause"), [(9, None), (3, "setup_failed")])
async def test_a_pull_after_a_mount_error_shows_that_the_error_is_over(history, pulled_at, cause):
    pull = on_pod(pulled_at, "Pulling", 'Pulling image "a"', task="main", version=16)
    await tell(history, CREATING, on_pod(5, "FailedMount", NO_SECRET), pull)
    assert await history.one(VERDICT) == ("pending", cause)
    assert await history.tuples(OPEN) == [("setup_failed", cause is not None)]


async def test_a_sandbox_error_shows_that_the_volumes_were_mounted(history):
    errors = on_pod(5, "FailedMount", NO_SECRET), on_pod(60, "FailedCreatePodSandBox", NO_NETWORK)
    await tell(history, CREATING, *errors)
    assert await history.tuples(OPEN) == [("setup_failed", False), ("node_fault", True)]


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [("FailedMount", NO_SECRET, "setup_failed"), ("FailedCreatePodSandBox", NO_NETWORK, "node_fault")],
)
@pytest.mark.parametrize("recovers", [False, True])
async def test_an_error_after_the_first_start_is_a_fault_while_it_holds_the_pod_up(
    history, reason, message, cause, recovers
):
    lost = terminated(1, 500, 255, "Unknown")
    down = pod(3, 500, "Running", container(lost), policy="Always")
    await tell(history, UP, down, on_pod(600, reason, message, first=505), recovers and restarted(lost))
    assert await history.tuples(OPEN) == [(cause, not recovers)]
    assert await history.one(VERDICT) == ("running", None if recovers else cause)
    query = "SELECT extract(epoch FROM at) FROM failures WHERE cluster = 'test' AND kind = 'allocation'"
    assert await history.one(query) == (START + 505,)


@pytest.mark.parametrize(
    "later",
    [
        None,
        pod(3, 500, "Running", container(waiting("CrashLoopBackOff"), terminated(1, 500, 1)), policy="Always"),
        pod(3, 50, "Succeeded", ended(1, 50, 0, "Completed")),
    ],
    ids=["running", "in back-off", "finished"],
)
async def test_a_mount_error_that_holds_nothing_up_is_no_fault(history, later):
    await tell(history, UP, later, on_pod(510, "FailedMount", NO_SECRET))
    assert await history.tuples(OPEN) == []


async def test_a_kill_for_memory_is_a_failure_although_the_shell_exits_0(history):
    killed = pod(3, 9, "Succeeded", ended(1, 9, 0, "OOMKilled"))
    await tell(history, killed)
    assert may_show_failure(stamped("kubernetes", [killed])[0])
    assert await history.one(VERDICT) == ("failed", "oom_killed")
    assert "code 0" in (await history.one(MESSAGE))[0]


async def test_an_init_container_that_survives_a_kill_for_memory_holds_nothing_up(history):
    await tell(history, pod(3, 9, "Running", container(running(9)), init=[ended(1, 8, 0, "OOMKilled", name="setup")]))
    assert await history.one(VERDICT) == ("running", None)
    query = "SELECT cause, resolved_at = at FROM failures WHERE cluster = 'test'"
    assert await history.tuples(query) == [("oom_killed", True)]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (terminated(1, 990, 143, "OOMKilled"), "unhealthy"),
        (terminated(1, 990, 137, "OOMKilled"), "oom_killed"),
        (None, "unhealthy"),
    ],
)
async def test_a_probes_kill_explains_any_end_but_a_real_kill_for_memory(history, last, cause):
    kill = on_pod(988, "Killing", "Container main failed liveness probe, will be restarted", task="main")
    await tell(history, UP, kill, restarted(last))
    assert await history.tuples(FAILURES) == [("main", cause)]
