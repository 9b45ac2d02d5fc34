"""The contract's words. They are public and permanent."""

from enum import StrEnum


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    LOST = "lost"
    UNKNOWN = "unknown"


class Role(StrEnum):
    MAIN = "main"
    INIT = "init"
    SIDECAR = "sidecar"
    POST = "post"
    EPHEMERAL = "ephemeral"


class Cause(StrEnum):
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    OOM_KILLED = "oom_killed"
    DISK_LIMIT = "disk_limit"
    UNHEALTHY = "unhealthy"
    DEADLINE = "deadline"
    IMAGE_PULL = "image_pull"
    SETUP_FAILED = "setup_failed"
    START_FAILED = "start_failed"
    UNSCHEDULABLE = "unschedulable"
    REJECTED = "rejected"
    EVICTED = "evicted"
    PREEMPTED = "preempted"
    DRAINED = "drained"
    NODE_TAINT = "node_taint"
    DEVICE_TAINT = "device_taint"
    NODE_LOST = "node_lost"
    REQUESTED = "requested"
    SIBLING = "sibling"
    UNKNOWN = "unknown"

    @property
    def ends_as(self) -> State:
        return _ENDS_AS.get(self, State.FAILED)

    @property
    def is_fault(self) -> bool:
        return self not in (Cause.REQUESTED, Cause.SIBLING)


_ENDS_AS = {
    Cause.PREEMPTED: State.STOPPED,
    Cause.DRAINED: State.STOPPED,
    Cause.NODE_TAINT: State.STOPPED,
    Cause.DEVICE_TAINT: State.STOPPED,
    Cause.REQUESTED: State.STOPPED,
    Cause.SIBLING: State.STOPPED,
    Cause.NODE_LOST: State.LOST,
}
