"""The states and roles that the views show. These words are public and permanent."""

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


class MemoryKind(StrEnum):
    """What a figure of memory counts. The words are public, in the view `measured_usage`."""

    RSS = "rss"
    USAGE = "usage"
    WORKING_SET = "working_set"


class RolloutState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
