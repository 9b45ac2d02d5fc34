"""Endings after public reports. The events are written from excerpts, and the right causes are model-labelled."""

import pytest

from tests.sources.nomad.made_up import NO_RESTARTS, STARTED, exited, not_started
from tests.support.payloads import allocation, task_event, task_state

KILLING = task_event(4, "Killing", "Sent interrupt. Waiting 5s before force killing")
EXECUTOR = "failed to launch command with executor: rpc error: code = Unknown desc = "
START = "Failed to start container 92e0c728: API error (500): "


def failed(*events):
    return allocation(20, 900, "failed", {"main": task_state(*events, NO_RESTARTS, failed=True)})


def stopped(why, *events):
    return allocation(20, 9, "complete", {"main": task_state(*events)}, DesiredStatus="stop", DesiredDescription=why)


REPORTS = {
    "https://github.com/hashicorp/nomad/issues/5576": (
        failed(not_started(f"{EXECUTOR}cannot start an already running container")),
        "start_failed",
    ),
    "https://github.com/hashicorp/nomad/issues/19418": (
        failed(
            not_started(
                "failed to set the cpuset cgroup for container: "
                "write /sys/fs/cgroup/cpuset/nomad/shared/cgroup.procs: invalid argument"
            )
        ),
        "node_fault",
    ),
    "https://github.com/hashicorp/nomad/issues/6715": (
        failed(task_event(3, "Task hook failed", "logmon: Unrecognized remote plugin message: ")),
        "node_fault",
    ),
    "https://github.com/docker/for-linux/issues/841": (
        failed(
            not_started(
                f"{START}OCI runtime create failed: applying cgroup configuration for process caused "
                '"mkdir /sys/fs/cgroup/memory/docker/adb62738: cannot allocate memory": unknown'
            )
        ),
        "node_fault",
    ),
    "https://github.com/hashicorp/nomad/issues/20116": (
        failed(
            not_started(
                f"{START}error while creating mount source path '/opt/nomad/data/alloc/"
                "1a50e773-4dde-02b3-32f6-16645c7c2f21/cadvisor/local': mkdir /opt/nomad: read-only file system"
            )
        ),
        "node_fault",
    ),
    "https://github.com/hashicorp/nomad/issues/5296": (
        failed(not_started(f"{START}Bind for 10.0.0.7:31629 failed: port is already allocated")),
        "start_failed",
    ),
    "https://github.com/hashicorp/nomad/issues/2154": (
        failed(not_started("failed to create container: no such image")),
        "image_pull",
    ),
    "https://github.com/hashicorp/nomad/issues/5767": (
        allocation(
            12,
            1,
            "running",
            {
                "main": task_state(
                    task_event(0.9, "Task hook failed", "consul_services: driver doesn't support script checks"),
                    STARTED,
                    state="running",
                )
            },
        ),
        None,
    ),
    "https://github.com/hashicorp/nomad/issues/10430": (
        stopped(
            "alloc not needed due to job update",
            STARTED,
            KILLING,
            exited(5, 0, "executor: error waiting on process: rpc error: code = Canceled"),
        ),
        "requested",
    ),
    "https://github.com/hashicorp/nomad/issues/20431": (
        stopped(
            "alloc is lost since its node is down",
            STARTED,
            KILLING,
            exited(9, 137, "Docker container exited with non-zero exit code: 137"),
        ),
        "node_lost",
    ),
    "https://github.com/Smithx10/nomad-driver-triton/issues/9": (
        failed(STARTED, task_event(4, "Restart Signaled", 'healthcheck: check "ssh" unhealthy'), exited(42, 0)),
        "unhealthy",
    ),
    "https://github.com/hashicorp/nomad/issues/1042": (failed(STARTED, exited(200, 141, signal=13)), "signal"),
}


@pytest.mark.parametrize("url", REPORTS)
async def test_a_reported_ending_gets_its_cause(history, url):
    revision, cause = REPORTS[url]
    await history.add("nomad", revision)
    assert await history.one("SELECT cause FROM allocations") == (cause,)
