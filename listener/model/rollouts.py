"""An attempt to bring a job to a version."""

from enum import StrEnum

from listener.model.rows import Row, Table
from listener.model.times import Micros


class RolloutState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Rollout(Row, kw_only=True):
    table = Table("rollouts", ("id",))

    id: str
    namespace: str | None
    job: str | None
    version: int
    job_version_id: str | None
    previous_version_id: str | None
    job_instance_id: str | None = None
    """The instance without which it can't go on. A scheduler may remove both and say nothing of the rollout."""
    started_at: Micros | None
    finished_at: Micros | None = None
    state: RolloutState | None
    """None if it is over, and the recording does not show how it ended."""
    reason: str | None = None
    is_rollback: bool = False
    restores: int | None = None
    """The version that it brings back. Where the scheduler doesn't tell, the view compares the versions' specs."""


ROWS = (Rollout,)
