"""The causes, with all that is said of each. The view `causes`, `why` and the pages are made from this one table."""

from enum import StrEnum
from typing import Literal, NamedTuple, Self

from listener.model.words import State


class Look(NamedTuple):
    """How charts draw a fault. Warm colours blame the workload, yellows the set-up, and cool ones the platform."""

    colour: str
    texture: str
    """One of those in the template patterns.html, so that no two causes differ by colour alone."""
    ink: Literal["light", "dark"]


class _Row(NamedTuple):
    word: str
    blame: Literal["workload", "setup", "platform", "operator", "none", "unknown"]
    description: str
    headline: str
    """What `why` says where the evidence gives nothing more exact. It may name the `{task}` and the `{node}`."""
    advice: str
    """Likewise its next step."""
    ends_as: State = State.FAILED
    look: Look | None = None
    acts: Literal["before the start", "from inside", "from outside"] | None = None
    """How it ends a run, which decides when the log is read: not at all, after a crash, or before a stop."""


class Cause(StrEnum):
    """The words are public and permanent."""

    row: _Row
    ends_as: State
    is_fault: bool

    def __new__(cls, *fields: object) -> Self:
        cause = str.__new__(cls, fields[0])
        cause._value_ = str(fields[0])
        cause.row = _Row._make(fields)
        cause.ends_as = cause.row.ends_as
        cause.is_fault = cause.row.blame not in ("operator", "none")
        return cause

    EXIT_CODE = _Row(
        "exit_code",
        "workload",
        "Exited non-zero, or exited where it had to keep running",
        headline="{task} exited with an error",
        advice="look up what makes {task} exit, in its own logs or code",
        look=Look("#e5484d", "none", "light"),
        acts="from inside",
    )
    SIGNAL = _Row(
        "signal",
        "workload",
        "Ended by a signal that was no part of stopping it",
        headline="{task} was killed by a signal",
        advice="find what sent {task} the signal",
        look=Look("#a8323e", "level", "light"),
        acts="from inside",
    )
    OOM_KILLED = _Row(
        "oom_killed",
        "workload",
        "Ran out of memory",
        headline="{task} ran out of memory",
        advice="raise the memory limit of {task}, or find what made it grow",
        look=Look("#d6409f", "rising", "light"),
        acts="from inside",
    )
    DISK_LIMIT = _Row(
        "disk_limit",
        "workload",
        "Went over its own storage limit",
        headline="it went over its storage limit",
        advice="raise its storage limit, or have it write less",
        look=Look("#a5603c", "grid", "light"),
    )
    UNHEALTHY = _Row(
        "unhealthy",
        "workload",
        "Killed or failed by a probe or health check",
        headline="{task} failed its health check",
        advice="find why the health check of {task} fails",
        look=Look("#f2701d", "dots", "light"),
        acts="from inside",
    )
    DEADLINE = _Row(
        "deadline",
        "workload",
        "Ran out of time",
        headline="it ran out of time",
        advice="find what made it slow, or allow it more time",
        look=Look("#d9758a", "upright", "light"),
        acts="from outside",
    )
    IMAGE_PULL = _Row(
        "image_pull",
        "setup",
        "Its image could not be had",
        headline="the image of {task} could not be pulled",
        advice="check the image's name, the registry, and the node's credentials for it",
        look=Look("#f5b335", "falling", "dark"),
        acts="before the start",
    )
    SETUP_FAILED = _Row(
        "setup_failed",
        "setup",
        "An artifact, template, config, secret, volume or hook failed, or no pod could be created",
        headline="{task} could not be set up",
        advice="mend what the message names",
        look=Look("#e3cd55", "dots", "dark"),
    )
    START_FAILED = _Row(
        "start_failed",
        "setup",
        "The driver or runtime could not start the command",
        headline="{task} could not be started",
        advice="check the command of {task}, and its mounts",
        look=Look("#d0a06a", "level", "dark"),
        acts="before the start",
    )
    UNSCHEDULABLE = _Row(
        "unschedulable",
        "platform",
        "No node fits",
        headline="no node fits",
        advice="relax what the message names, or add a node that fits",
        look=Look("#7c5ce0", "crossed", "light"),
    )
    REJECTED = _Row(
        "rejected",
        "platform",
        "The node refused it",
        headline="{node} refused it",
        advice="compare its requests with what {node} had free, or let it run on another node",
        look=Look("#a54fc9", "waves", "light"),
    )
    EVICTED = _Row(
        "evicted",
        "platform",
        "Evicted under pressure on the node",
        headline="it was evicted under pressure on {node}",
        advice="find what used up {node}, and make the requests of this work cover its real use",
        look=Look("#4a5fd1", "falling", "light"),
        acts="from outside",
    )
    PREEMPTED = _Row(
        "preempted",
        "platform",
        "Made room for other work",
        headline="it was preempted",
        advice="raise its priority, or add capacity",
        ends_as=State.STOPPED,
        look=Look("#b5a3f5", "rising", "dark"),
        acts="from outside",
    )
    DRAINED = _Row(
        "drained",
        "platform",
        "Its node was drained or shut down, or the eviction API removed it",
        headline="it was made to leave {node}",
        advice="check whether the drain of {node} was planned",
        ends_as=State.STOPPED,
        look=Look("#5cc8d7", "upright", "dark"),
        acts="from outside",
    )
    NODE_TAINT = _Row(
        "node_taint",
        "platform",
        "Its node got a taint that it did not tolerate",
        headline="{node} got a taint that it does not tolerate",
        advice="find why {node} was tainted; tolerate the taint only if the work can run under it",
        ends_as=State.STOPPED,
        look=Look("#8cb8ee", "grid", "dark"),
        acts="from outside",
    )
    DEVICE_TAINT = _Row(
        "device_taint",
        "platform",
        "Its device got a taint that it did not tolerate",
        headline="a device that it held on {node} was tainted",
        advice="check the devices of {node}, and what tainted them",
        ends_as=State.STOPPED,
        look=Look("#d9a6f0", "waves", "dark"),
        acts="from outside",
    )
    NODE_LOST = _Row(
        "node_lost",
        "platform",
        "Its node died or was removed",
        headline="{node} was lost",
        advice="check {node}: its machine, its agent and its network",
        ends_as=State.LOST,
        look=Look("#1b7a94", "dashes", "light"),
    )
    NODE_FAULT = _Row(
        "node_fault",
        "platform",
        "The node's own machinery failed it: a reboot, its runtime, an executor, its network plugin or its disk",
        headline="the machinery of {node} failed it",
        advice="check {node}: whether it was restarted, and its runtime, network plugin and disk",
        look=Look("#3aa6a0", "dashes", "dark"),
    )
    REQUESTED = _Row(
        "requested",
        "operator",
        "Stopped, restarted, deleted, scaled down or replaced by an update",
        headline="it was stopped on request",
        advice="nothing, if that was meant; the scheduler does not record who asked",
        ends_as=State.STOPPED,
    )
    SIBLING = _Row(
        "sibling",
        "none",
        "Ended because another task failed or finished",
        headline="it was stopped with another task",
        advice="look at the task that ended first",
        ends_as=State.STOPPED,
    )
    UNKNOWN = _Row(
        "unknown",
        "unknown",
        "No evidence",
        headline="nothing recorded tells why",
        advice="look in the logs of {node} and of the scheduler from that time",
        look=Look("#aab1bd", "crossed", "dark"),
    )
