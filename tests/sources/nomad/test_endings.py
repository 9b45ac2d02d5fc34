"""Who ended a task: its program, its node's machinery or a person. Each wording has a look-alike that is not it."""

import itertools

import pytest

from tests.sources.nomad.made_up import NO_RESTARTS, STARTED, exited, not_started
from tests.support.history import assert_same, stamped
from tests.support.payloads import allocation, job, nanos, task_event, task_state

VERDICT = "SELECT state, cause FROM allocations"
RUNS = "SELECT id, coalesce(cause, state) FROM task_runs ORDER BY coalesce(started_at, finished_at)"
FAILURES = "SELECT cause FROM failures ORDER BY at"
NOT_RESTORED = task_event(50, "Failed Restoring Task", "failed to restore task; will not run until server is contacted")
EXECUTOR = "executor: error waiting on process: rpc error: code = Unavailable desc = error reading from server: EOF"
DAEMON = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
NETWORK = 'failed to setup alloc: pre-run hook "network" failed: '
PULLING = task_event(2, "Driver", "Downloading image")
LATE = task_event(300, "Alloc Unhealthy", "Task not running by healthy_deadline of 5m0s")


def alive(*events, index=12, state="running"):
    return allocation(index, 900, state, {"main": task_state(*events, state=state)})


def failed(*events, **fields):
    return allocation(20, 900, "failed", {"main": task_state(*events, NO_RESTARTS, failed=True)}, **fields)


def signalled(second, name):
    return task_event(second, "Signaling", "Task being sent a signal") | {"Details": {"signal": name}}


async def assert_causes(history, cases):
    """Each case is the cause that is wanted, and then the events of an allocation that failed."""
    await history.add("nomad", *(failed(*events, ID=f"a{n:02}") for n, (_, *events) in enumerate(cases)))
    found = await history.tuples("SELECT cause FROM allocations ORDER BY id")
    assert [(*row, case[-1]["DisplayMessage"]) for row, case in zip(found, cases, strict=True)] == [
        (case[0], case[-1]["DisplayMessage"]) for case in cases
    ]


async def test_an_exit_that_the_driver_made_up_is_the_nodes_fault(history):
    exits = [
        ("node_fault", 0, EXECUTOR),
        ("node_fault", -1, EXECUTOR),
        ("node_fault", 0, "unexpected EOF"),
        ("node_fault", -1, DAEMON),
        ("node_fault", 0, "Driver was unable to get the exit code. 20580b8d: No such Container"),
        ("exit_code", -1, None),
        ("exit_code", -1, "Docker container exited with non-zero exit code: -1"),
        ("exit_code", 255, "Docker container exited with non-zero exit code: 255"),
        ("exit_code", 2, "exit status 2"),
        ("oom_killed", 0, "OOM Killed"),
    ]
    await assert_causes(history, [(cause, STARTED, exited(5, code, said)) for cause, code, said in exits])
    assert EXECUTOR in (await history.one("SELECT message FROM failures WHERE allocation_id = 'a00'"))[0]


async def test_a_driver_failure_names_the_image_the_node_or_the_command(history):
    errors = [
        ("image_pull", 'Failed to find docker auth for repo "a/b": docker-credential-ecr-login with input "a" failed'),
        ("image_pull", "rpc error: code = Unknown desc = failed to create image: a:1: not found in local storage"),
        ("image_pull", "Failed to pull `a:1`: context deadline exceeded"),
        ("image_pull", "Failed to pull `a:1`: dial tcp 10.0.0.1:443: connect: connection refused"),
        ("node_fault", "Failed to pull `a:1`: write /var/lib/docker/tmp/GetImageBlob1: no space left on device"),
        ("node_fault", f"Failed to pull `a:1`: {DAEMON}"),
        ("node_fault", 'failed to create container: Post "http://unix.sock/containers": context deadline exceeded'),
        ("node_fault", "failed to start task after driver exited unexpectedly: plugin is shut down"),
        ("node_fault", "driver failed programming external connectivity: (iptables failed: No chain by that name"),
        ("node_fault", "runc create failed: namespace path: lstat /proc/0/ns/net: no such file or directory"),
        ("oom_killed", "runc create failed: container init was OOM-killed (memory limit too low?)"),
        ("start_failed", 'Failed to start container 1: exec: "docker-credential-x": executable file not found'),
        ("start_failed", "error while creating mount source path '/srv/data': mkdir /srv: read-only file system"),
        ("start_failed", "failed to write 1: write /sys/fs/cgroup/cpu/docker/a/cpu.cfs_quota_us: invalid argument"),
        ("start_failed", "failed to create container: bind source path does not exist: /var/run/docker.sock"),
        ("start_failed", "failed to launch command with executor: rpc error: code = Unknown desc = file x not found"),
    ]
    await assert_causes(history, [(cause, not_started(said)) for cause, said in errors])


async def test_set_up_that_the_nodes_network_or_disk_failed_is_the_nodes_fault(history):
    errors = [
        (
            "node_fault",
            "Setup Failure",
            f'{NETWORK}failed to configure networking for alloc: failed to find plugin "a"',
        ),
        ("node_fault", "Setup Failure", f"{NETWORK}failed to create network for alloc: open /var/run/netns: denied"),
        ("node_fault", "Task hook failed", "task_dir: mkdir /opt/nomad/alloc/a: no space left on device"),
        ("node_fault", "Failed Artifact Download", "failed to download artifact: write a: no space left on device"),
        ("setup_failed", "Setup Failure", f'{NETWORK}network hostname "a_b" is not a valid DNS name'),
        ("setup_failed", "Task hook failed", "template: write /opt/nomad/a/main/secrets/1: no space left on device"),
        ("setup_failed", "Task hook failed", "template: no such file local/logmon: x"),
        ("setup_failed", "Failed Artifact Download", "failed to download artifact: context deadline exceeded"),
    ]
    await assert_causes(history, [(cause, task_event(3, kind, said)) for cause, kind, said in errors])


async def test_set_up_that_fails_after_an_agents_restart_explains_a_task_with_no_exit(history):
    error = task_event(150, "Setup Failure", f"{NETWORK}failed to create network for alloc: operation not permitted")
    state = task_state(STARTED, error, task_event(151, "Killing"), failed=True)
    await history.add("nomad", allocation(20, 900, "failed", {"main": state}))
    assert await history.one(VERDICT) == ("failed", "node_fault")
    assert await history.tuples("SELECT cause, message FROM failures") == [("node_fault", error["DisplayMessage"])]


@pytest.mark.parametrize("between", [[NOT_RESTORED], []], ids=["service", "system job"])
async def test_a_second_start_is_a_new_run_and_the_first_fell_to_its_node(history, between):
    await history.add("nomad", alive(STARTED, *between, task_event(60, "Started")))
    assert await history.tuples(RUNS) == [("a1/main/0", "node_fault"), ("a1/main/0.1", "running")]
    assert await history.one("SELECT state, cause, restarts FROM allocations") == ("running", None, 0)
    assert await history.one("SELECT cause, resolved_at IS NOT NULL FROM failures") == ("node_fault", True)


async def test_one_start_with_a_rounded_time_is_one_run(history):
    await history.add("nomad", alive(STARTED), alive(STARTED | {"Time": nanos(1) + 1024}, index=13))
    assert await history.tuples(RUNS) == [("a1/main/0", "running")]


async def test_the_runs_around_reboots_are_the_same_in_any_order(history):
    events = [STARTED, NOT_RESTORED, task_event(60, "Started"), *(signalled(61 + n, "SIGHUP") for n in range(9))]
    events += [task_event(80, "Started"), exited(85, 4), task_event(86, "Restarting"), task_event(90, "Started")]
    revisions = stamped("nomad", [alive(*events[:length], index=12 + length) for length in (2, 11, len(events))])
    for n, order in enumerate(itertools.permutations(revisions)):
        await history.store("nomad", order, cluster=f"c{n}", sizes=lambda: 1)
        assert_same(await history.snapshot(f"c{n}"), await history.snapshot("c0"))
    assert await history.tuples(RUNS.replace("ORDER", "WHERE cluster = 'c0' ORDER")) == [
        ("a1/main/0", "node_fault"),
        ("a1/main/0.1", "node_fault"),
        ("a1/main/0.2", "exit_code"),
        ("a1/main/1", "running"),
    ]


async def test_a_start_that_fails_after_a_reboot_is_a_run_of_its_own(history):
    await history.add("nomad", failed(STARTED, NOT_RESTORED, not_started("Failed to pull `a`: denied", 60)))
    assert await history.tuples(FAILURES) == [("node_fault",), ("image_pull",)]
    assert await history.one(VERDICT) == ("failed", "image_pull")


async def test_a_node_that_was_given_up_before_it_came_back_is_one_failure(history):
    down = {"DesiredStatus": "stop", "DesiredDescription": "alloc is lost since its node is down"}
    back = {"main": task_state(STARTED, NOT_RESTORED, task_event(51, "Killing"))}
    lost = allocation(13, 20, "lost", {"main": task_state(STARTED, state="running")}, **down)
    await history.add("nomad", lost, allocation(14, 52, "complete", back, **down))
    assert await history.one(VERDICT) == ("lost", "node_lost")
    assert await history.tuples(FAILURES) == [("node_lost",)]


async def test_an_exit_answers_a_signal_only_if_the_signal_explains_it(history):
    def by_template(name):
        return task_event(5, "Signaling", "Template re-rendered", task_signal=name)

    docker = "Docker container exited with non-zero exit code: 129"
    await assert_causes(
        history,
        [
            ("requested", STARTED, signalled(5, "SIGKILL"), exited(5.1, 137, signal=9)),
            ("requested", STARTED, signalled(5, "SIGTERM"), signalled(6, "SIGHUP"), exited(20, 1)),
            ("requested", STARTED, signalled(5, "SIGHUP"), exited(5.1, 129, docker)),
            ("requested", STARTED, by_template("terminated"), exited(5.1, 143, signal=15)),
            ("signal", STARTED, by_template("hangup"), exited(5.1, 129, signal=1)),
            ("exit_code", STARTED, signalled(5, "SIGHUP"), exited(5.1, 1)),
            ("exit_code", STARTED, signalled(5, "SIGTERM"), exited(800, 1)),
            ("oom_killed", STARTED, signalled(5, "SIGTERM"), exited(6, 137, "OOM Killed")),
        ],
    )
    assert await history.tuples("SELECT FROM failures WHERE allocation_id < 'a04'") == []


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("SIGTERM", ("stopped", "requested", "it was sent SIGTERM by `nomad alloc signal`")),
        ("SIGUSR1", ("succeeded", None, None)),
    ],
)
async def test_a_batch_task_that_exits_0_when_told_to_end_has_not_succeeded(history, name, outcome):
    await history.add(
        "nomad", allocation(12, 7, "complete", {"main": task_state(STARTED, signalled(5, name), exited(6, 0))})
    )
    assert await history.one("SELECT state, cause, message FROM allocations") == outcome


@pytest.mark.parametrize("order", [("zeta", "alpha"), ("alpha", "zeta")])
async def test_of_tasks_that_fail_together_the_first_in_the_spec_is_blamed(history, order):
    codes = {"alpha": 3, "zeta": 4}
    tasks = {name: task_state(STARTED, exited(5, code), NO_RESTARTS, failed=True) for name, code in codes.items()}
    await history.add("nomad", allocation(12, 9, "failed", tasks))
    await history.add("nomad", job(10, 0, tasks=[{"Name": name} for name in order]))
    assert await history.one("SELECT exit_code FROM allocations") == (codes[order[0]],)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([PULLING, LATE], "image_pull"),
        ([task_event(2, "Downloading Artifacts", "Client is downloading artifacts"), LATE], "setup_failed"),
        ([task_event(2, "Task Setup"), LATE], "deadline"),
        (
            [PULLING, task_event(9, "Started"), LATE | {"DisplayMessage": "Services not healthy by deadline: a"}],
            "unhealthy",
        ),
    ],
)
async def test_a_missed_health_deadline_is_blamed_on_what_the_task_waited_for(history, events, cause):
    await history.add("nomad", alive(*events, state="pending"))
    assert await history.tuples(FAILURES) == [(cause,)]
    assert await history.one(VERDICT) == ("pending", cause)


async def test_a_slow_pull_is_over_when_the_task_starts(history):
    await history.add("nomad", alive(PULLING, LATE, task_event(400, "Started")))
    assert await history.one(VERDICT) == ("running", None)
    assert await history.one("SELECT cause, extract(epoch FROM resolved_at - at) FROM failures") == ("image_pull", 100)


async def test_a_csi_plugin_that_misses_its_timeout_is_one_unhealthy_run_in_any_order(history):
    events = []
    for at in (0, 100, 200):
        events += [
            task_event(at + 1, "Started"),
            task_event(at + 31, "Plugin became unhealthy", "Error: CSI plugin failed probe"),
            task_event(at + 32, "Restarting", "CSI plugin did not become healthy before configured 30s health timeout"),
            exited(at + 33, 2),
            task_event(at + 34, "Restarting", "Task restarting in 16s"),
        ]
    for length in (13, 15, 5):
        await history.add("nomad", alive(*events[:length], index=12 + length, state="pending"))
    assert await history.tuples("SELECT cause, exit_code FROM task_runs") == [("unhealthy", 2)] * 3


async def test_the_output_of_job_status_gives_its_allocations(history):
    stub = failed(STARTED, exited(5, 3))["Events"][0]["Payload"]["Allocation"]
    evaluation = {"ID": "e1", "JobID": "web", "TriggeredBy": "job-register"}
    status = {"Summary": {"JobID": "web"}, "Allocations": [stub], "Evaluations": [evaluation], "LatestDeployment": None}
    await history.add("nomad", status)
    assert await history.one(VERDICT) == ("failed", "exit_code")
    assert await history.tuples("SELECT kind FROM revisions ORDER BY 1") == [("Allocation",), ("Evaluation",)]
