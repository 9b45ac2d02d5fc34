"""The words in which Nomad, its drivers and their runtimes report errors, and the cause that each shows.

Task events have no error codes, so their text is the only evidence. Every pattern ignores case.
"""

import re

from listener.model.causes import Cause


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# The driver's plugin, its executor or the container runtime did not answer.
_MACHINERY_DOWN = _any(
    r"executor: error waiting on process",
    r"plugin is shut down",
    r"driver (after it )?exited unexpectedly",
    r"failed to create executor",
    r"rpc error: code = Unavailable",
    r"cannot connect to the docker daemon",
    r"dial unix \S*(docker|podman|containerd)\S*\.sock",
    r"failed to (create (long operations )?docker client|fetch docker daemon info|launch docker logger)",
    r"driver was unable to get the exit code",  # podman
)
# A task's secrets directory is a small tmpfs of its own, which says nothing about the node's disk.
_DISK_FULL = _any(r"(?s:\A(?!.*/secrets/).*no space left on device)", r"there is not enough space on the disk")
_NETWORK_PLUGIN = _any(r"failed to (configure networking|create network) for alloc")
_LOG_COLLECTOR = _any(r"\Alogmon: ")
# The node could not provide what Nomad itself asks for. A limit or a mount that the job gave is the job's own.
_NODE_UNFIT = _any(
    r"(mkdir /sys/fs/cgroup/\S*|/cgroup\.procs): ",
    r"error while creating mount source path '[^']*/alloc/[0-9a-f-]{36}/",
    r"iptables failed: ",  # Docker's own chains are gone, as after a reload of the firewall.
    r"namespace path: lstat /proc/\d+/ns/",  # The container that holds the allocation's network has died.
)
_PULL = _any(
    r"failed to pull",
    r"pull access denied",
    r"unable to pull",
    r"pulling image",
    r"failed to find docker auth for repo",  # A credential helper or an auth file failed.
    r"unable to create local docker image",
    r"unable to open image archive",
    r"the image does not exist",
    r"no such image",  # It was removed between the pull and the start.
    r"failed to create image: ",  # podman, for all that keeps it from getting an image
)
_TOO_LITTLE_MEMORY = _any(r"container init was OOM-killed")  # runc
_TIMEOUT = _any(r"context deadline exceeded", r"Client\.Timeout exceeded", r"code = DeadlineExceeded")

SETUP_ERRORS = ((_DISK_FULL, Cause.NODE_FAULT), (_NETWORK_PLUGIN, Cause.NODE_FAULT), (_LOG_COLLECTOR, Cause.NODE_FAULT))
"""For hooks, templates and artifacts, which talk to other services: a timeout there is not the node's."""
DRIVER_ERRORS = (
    (_DISK_FULL, Cause.NODE_FAULT),
    (_MACHINERY_DOWN, Cause.NODE_FAULT),
    (_NODE_UNFIT, Cause.NODE_FAULT),
    (_PULL, Cause.IMAGE_PULL),
    (_TOO_LITTLE_MEMORY, Cause.OOM_KILLED),
    (_TIMEOUT, Cause.NODE_FAULT),
)
"""For `Driver Failure`. The first match counts, so a pull that times out is the registry's fault."""
EXIT_MESSAGES = (
    (_any(r"\AOOM Killed\Z", r"killed by OOM killer"), Cause.OOM_KILLED),
    (_any(r"exited with non-zero exit code"), Cause.EXIT_CODE),
    (_MACHINERY_DOWN, Cause.NODE_FAULT),
)
"""For the `exit_message` of `Terminated`."""
WAITS = {
    "Driver": (_any(r"\A(downloading|pulling) image", r"image pull progress", r"\Aloading image"), Cause.IMAGE_PULL),
    "Downloading Artifacts": (_any(""), Cause.SETUP_FAILED),
    "Template": (_any(r"\AMissing"), Cause.SETUP_FAILED),
}
"""By type, the events that say what a task waits for before it starts."""

CSI_TIMEOUT = "CSI plugin did not become healthy"
"""Begins the `Restarting` event by which Nomad kills such a plugin. Nomad counts it as one more restart."""
NOT_RUNNING = "Task not running"
"""Begins `Alloc Unhealthy` for a task that had not started by its deadline, or had only just."""

# By the names that `nomad alloc signal` takes, and by Go's, which a template or Vault reports.
SIGNALS = {
    "sighup": 1,
    "sigint": 2,
    "sigquit": 3,
    "sigabrt": 6,
    "sigkill": 9,
    "sigusr1": 10,
    "sigsegv": 11,
    "sigusr2": 12,
    "sigpipe": 13,
    "sigalrm": 14,
    "sigterm": 15,
    "interrupt": 2,
    "quit": 3,
    "killed": 9,
    "terminated": 15,
}
STOP_SIGNALS = frozenset({2, 3, 9, 15})
"""These ask a program to end. The others usually ask it to reload or to report."""


def cause_in(text: str | None, table: tuple[tuple[re.Pattern[str], Cause], ...]) -> Cause | None:
    return next((cause for pattern, cause in table if pattern.search(text)), None) if text else None
