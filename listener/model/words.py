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
